//! TLS over TCP, for networks that block UDP.
//!
//! After the handshake the server sends one byte, its verdict on the caller's key.
//! The caller does not wait for it before it sends.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::{AlertDescription, ClientConnection, Connection, ServerConfig, ServerConnection};

use self::stream::Link;
use super::gate::{Entry, Gate, Greeting, Pending};
use super::tls::{self, Caller};
use super::{Failure, HANDSHAKE_TIMEOUT};
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;

mod info;
mod stream;

const ADMITTED: u8 = 1;
const REFUSED: u8 = 0;
/// A fatal `user_canceled` alert in the clear. It turns a caller away at the cost of no handshake.
const BUSY: [u8; 7] = [21, 3, 3, 0, 2, 2, 90];
/// `accept` fails while the process is out of descriptors. Retrying at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// For a caller's first words, and for the whole handshake through a proxy. A round trip through Tor can
/// take seconds, and the server's clock starts before the caller's does.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const RELAYED_TIMEOUT: Duration = Duration::from_secs(60);

pub fn connect(caller: &Caller, remote: SocketAddr) -> Result<(PublicId, Stream), Failure> {
    greet(caller, TcpStream::connect_timeout(&remote, HANDSHAKE_TIMEOUT)?)
}

/// Calls whoever `socket` leads to.
pub fn greet(caller: &Caller, socket: TcpStream) -> Result<(PublicId, Stream), Failure> {
    let relayed = tls::is_relayed(&caller.server_name);
    let name = caller.server_name.clone().try_into().expect("labels make a valid server name");
    let mut tls = ClientConnection::new(caller.config.clone(), name).map_err(failure)?.into();
    let peer = handshake(&mut tls, &socket, |_| if relayed { RELAYED_TIMEOUT } else { HANDSHAKE_TIMEOUT })?;
    Ok((peer, Link::new(socket, tls, None, relayed)?.into_stream()))
}

/// Takes callers until the gate is closed and the socket shut down.
pub fn serve(listener: &TcpListener, config: &Arc<ServerConfig>, gate: &Arc<Gate>) {
    loop {
        let (mut socket, remote) = match listener.accept() {
            _ if gate.is_closed() => return,
            Ok(caller) => caller,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                thread::sleep(ACCEPT_PAUSE);
                continue;
            }
        };
        let Some(entry) = gate.enter() else {
            socket.write_all(&BUSY).ok();
            continue;
        };
        let (config, gate) = (config.clone(), gate.clone());
        let greet = move || match answer(socket, config, entry) {
            Ok((greeting, link)) => gate.announce(greeting, remote, Box::new(Unjudged(Some(link)))),
            Err(failure) => tracing::debug!(%remote, "{failure}"),
        };
        // If no thread can be had, the caller is dropped with the closure.
        thread::Builder::new().spawn(greet).ok();
    }
}

fn answer(socket: TcpStream, config: Arc<ServerConfig>, entry: Entry) -> Result<(Greeting, Link), Failure> {
    let mut tls = ServerConnection::new(config).map_err(failure)?.into();
    let is_relayed = |tls: &Connection| tls::is_relayed(server_name(tls));
    let peer =
        handshake(&mut tls, &socket, |tls| if is_relayed(tls) { RELAYED_TIMEOUT } else { HELLO_TIMEOUT })?;
    let (server_name, relayed) = (server_name(&tls).to_owned(), is_relayed(&tls));
    let greeting = Greeting { peer, server_name, alpn: tls.alpn_protocol().unwrap_or_default().into() };
    drop(entry.handshake);
    Ok((greeting, Link::new(socket, tls, Some(entry.connection), relayed)?))
}

/// What the caller has asked for, so far.
fn server_name(tls: &Connection) -> &str {
    match tls {
        Connection::Server(server) => server.server_name().unwrap_or_default(),
        Connection::Client(_) => "",
    }
}

/// The `patience` is for the whole, so a peer that drips bytes gains no time.
fn handshake(
    tls: &mut Connection,
    mut socket: &TcpStream,
    patience: impl Fn(&Connection) -> Duration,
) -> Result<PublicId, Failure> {
    let start = Instant::now();
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
    loop {
        let progress = tls.process_new_packets();
        // This also sends the alert for an error. If the peer has hung up, what it said is still to be read.
        while tls.wants_write() && tls.write_tls(&mut socket).is_ok() {}
        progress.map_err(failure)?;
        if !tls.is_handshaking() {
            let presented = tls.peer_certificates().and_then(<[_]>::first);
            return presented.and_then(tls::presented_id).ok_or(Failure::WrongKey);
        }
        let left = patience(tls).checked_sub(start.elapsed()).ok_or(Failure::Silent)?;
        socket.set_read_timeout(Some(left))?;
        match tls.read_tls(&mut socket) {
            Ok(0) => return Err(Failure::Handshake("the other side hung up".into())),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
    }
}

fn failure(error: rustls::Error) -> Failure {
    let known = match &error {
        rustls::Error::AlertReceived(AlertDescription::UserCanceled) => Some(Failure::Busy),
        rustls::Error::AlertReceived(alert) => tls::failure(*alert),
        rustls::Error::InvalidCertificate(problem) => tls::failure(problem.clone().into()),
        _ => None,
    };
    known.unwrap_or_else(|| Failure::Handshake(error.to_string()))
}

struct Unjudged(Option<Link>);

impl Unjudged {
    fn judge(&mut self, verdict: u8) -> Option<Stream> {
        let mut stream = self.0.take()?.into_stream();
        // If the caller is gone, the next read says so.
        stream.sink.send(vec![verdict]).ok();
        Some(stream)
    }
}

impl Pending for Unjudged {
    fn admit(mut self: Box<Self>) -> Stream {
        self.judge(ADMITTED).expect("a connection is judged once")
    }
}

impl Drop for Unjudged {
    fn drop(&mut self) {
        self.judge(REFUSED);
    }
}
