//! Calling a peer through a SOCKS5 proxy, such as Tor's. Only the proxy's own name is ever looked up.

use std::net::TcpStream;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam_channel::RecvTimeoutError;
use tokio_socks::Error as Refusal;
use tokio_socks::tcp::Socks5Stream;

use super::tls::Caller;
use super::{Address, Dialed, Failure, HANDSHAKE_TIMEOUT, Protocol, Target, TransportError, tcp};
use crate::replica::identity::{Identity, PublicId};
use crate::session::stream::Stream;

const DEFAULT_PORT: u16 = 1080;
/// Tor gives up on a circuit by itself after two minutes, and says so.
const CIRCUIT_TIMEOUT: Duration = Duration::from_secs(130);
/// Before each further try. A first circuit to an onion service often fails where the next succeeds.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// No try starts later than this.
const LAST_TRY: Duration = Duration::from_secs(180);

/// `[socks5://][USER:PASSWORD@]HOST[:PORT]`
#[derive(Clone, PartialEq, Eq)]
pub struct Proxy {
    address: Address,
    login: Option<(String, String)>,
}

/// It does not repeat the text, which may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a proxy is written HOST:PORT, or socks5://USER:PASSWORD@HOST:PORT")]
pub struct InvalidProxy;

impl FromStr for Proxy {
    type Err = InvalidProxy;

    fn from_str(text: &str) -> Result<Self, InvalidProxy> {
        let rest = match text.split_once("://") {
            Some(("socks5" | "socks5h", rest)) => rest.strip_suffix('/').unwrap_or(rest),
            Some(_) => return Err(InvalidProxy),
            None => text,
        };
        let (login, host) = rest.rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
        // RFC 1929 gives each a length of one byte.
        let fits =
            |(user, password): &(&str, &str)| [user, password].iter().all(|it| (1..256).contains(&it.len()));
        let login = login.map(|login| login.split_once(':').filter(fits).ok_or(InvalidProxy)).transpose()?;
        let address = format!("{host}:{DEFAULT_PORT}").parse().or_else(|_| host.parse());
        Ok(Self {
            address: address.map_err(|_| InvalidProxy)?,
            login: login.map(|(user, password)| (user.to_owned(), password.to_owned())),
        })
    }
}

impl Proxy {
    /// The text to store, password and all.
    pub fn to_url(&self) -> String {
        let login = self.login.as_ref().map(|(user, password)| format!("{user}:{password}@"));
        format!("socks5://{}{}", login.unwrap_or_default(), self.address)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Tries all of the target's addresses at once, and again those for which the proxy found no way.
pub fn dial(identity: &Identity, target: &Target, proxy: &Proxy) -> Result<Dialed, TransportError> {
    if target.addresses.is_empty() {
        return Err(TransportError::NoAddress);
    }
    let caller = Caller::new(identity, &[target.id], target.purpose).relayed();
    let (reporter, reports) = crossbeam_channel::unbounded();
    // Its end tells the threads that nobody waits for them any more.
    let (_waiting, over) = crossbeam_channel::bounded::<()>(0);
    for address in target.addresses.iter().cloned() {
        let (caller, proxy, reporter, over) = (caller.clone(), proxy.clone(), reporter.clone(), over.clone());
        thread::spawn(move || {
            let pause = |time| over.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let outcome = persist(|| connect(&caller, &proxy, &address), pause);
            reporter.send((address, outcome)).ok();
        });
    }
    drop(reporter);
    let mut failures = Vec::new();
    for (address, outcome) in reports {
        match outcome {
            Ok((peer, stream)) => return Ok(Dialed { stream, peer, protocol: Protocol::Tcp }),
            Err(failure) => failures.push((address, failure)),
        }
    }
    Err(TransportError::dial(failures))
}

/// `pause` waits, and says whether to go on.
fn persist<T>(
    mut attempt: impl FnMut() -> Result<T, Failure>,
    mut pause: impl FnMut(Duration) -> bool,
) -> Result<T, Failure> {
    let (start, mut pauses) = (Instant::now(), PAUSES.into_iter());
    loop {
        match attempt() {
            Err(Failure::NoCircuit(reason))
                if start.elapsed() < LAST_TRY && pauses.next().is_some_and(&mut pause) =>
            {
                tracing::debug!("trying again, as the proxy found no way: {reason}");
            }
            outcome => return outcome,
        }
    }
}

fn connect(caller: &Caller, proxy: &Proxy, address: &Address) -> Result<(PublicId, Stream), Failure> {
    let unusable = |reason: String| Failure::Proxy(format!("{}: {reason}", proxy.address));
    let socket = open(&proxy.address).map_err(|error| unusable(error.to_string()))?;
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let negotiated = runtime.block_on(async {
        let negotiation = async {
            let (socket, to) = (tokio::net::TcpStream::from_std(socket)?, (address.host(), address.port()));
            let tunnel = match &proxy.login {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(socket, to, user, password).await
                }
                None => Socks5Stream::connect_with_socket(socket, to).await,
            };
            Ok(tunnel?.into_inner().into_std()?)
        };
        tokio::time::timeout(CIRCUIT_TIMEOUT, negotiation).await.unwrap_or(Err(Refusal::TtlExpired))
    });
    let tunnel: TcpStream = negotiated.map_err(|refusal| match refusal {
        Refusal::ConnectionRefused => Failure::NotListening,
        Refusal::TtlExpired => Failure::NoCircuit("it timed out".into()),
        Refusal::GeneralSocksServerFailure | Refusal::NetworkUnreachable | Refusal::HostUnreachable => {
            Failure::NoCircuit(refusal.to_string())
        }
        // Tor can be set to use codes of its own for onion services.
        Refusal::UnknownAuthMethod | Refusal::UnknownError => Failure::NoCircuit("it refused".into()),
        Refusal::NoAcceptableAuthMethods
        | Refusal::AuthorizationRequired
        | Refusal::PasswordAuthFailure(_) => unusable("it wants a user name and the right password".into()),
        other => unusable(other.to_string()),
    })?;
    tunnel.set_nonblocking(false)?;
    tcp::greet(caller, tunnel)
}

fn open(proxy: &Address) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::ErrorKind::HostUnreachable.into());
    for remote in proxy.resolve()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&remote, HANDSHAKE_TIMEOUT));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_has_one_stored_form() {
        for (text, url) in [
            ("127.0.0.1:9050", "socks5://127.0.0.1:9050"),
            ("socks5h://[::1]/", "socks5://[::1]:1080"),
            ("socks5://me:p@s:s@gate", "socks5://me:p@s:s@gate:1080"),
        ] {
            assert_eq!(text.parse::<Proxy>().unwrap().to_url(), url);
            assert_eq!(url.parse::<Proxy>(), text.parse());
        }
        for text in ["", "http://gate:8080", "me@gate", "me:@gate", "gate:x"] {
            assert_eq!(text.parse::<Proxy>(), Err(InvalidProxy), "{text}");
        }
    }

    #[test]
    fn only_a_failed_circuit_is_tried_again() {
        for (failure, expected) in [(Failure::NoCircuit(String::new()), 3), (Failure::WrongKey, 1)] {
            let mut tries = 0;
            let attempt = || {
                tries += 1;
                Err::<(), _>(failure.clone())
            };
            assert_eq!(persist(attempt, |_| true), Err(failure.clone()));
            assert_eq!(tries, expected);
        }
    }
}
