//! Why a peer could not be reached, and why an open stream ended.

use std::net::SocketAddr;
use std::{fmt, io};

use super::ssh::SshError;
use super::{Address, HANDSHAKE_TIMEOUT, InvalidAddress, InvalidProxy, SILENCE_LIMIT};

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("the peer has no address")]
    NoAddress,
    #[error(transparent)]
    BadAddress(#[from] InvalidAddress),
    #[error(transparent)]
    BadProxy(#[from] InvalidProxy),
    #[error("the peer has no address, and does not answer on the local network")]
    NotNearby,
    #[error(transparent)]
    Ssh(SshError),
    /// One failure for each address, the most telling first.
    #[error("{}", Each(.0))]
    Dial(Vec<(Address, Failure)>),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
}

impl TransportError {
    pub(super) fn dial(mut failures: Vec<(Address, Failure)>) -> Self {
        failures.sort_by(|a, b| b.1.cmp(&a.1));
        Self::Dial(failures)
    }

    /// The most telling reason why a dial failed.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Dial(failures) => failures.first().map(|(_, failure)| failure),
            _ => None,
        }
    }

    /// Whether the peer is out of reach, turned us away or has the wrong key. Any other error
    /// is a fault in the set-up.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::NotNearby => true,
            Self::Ssh(error) => error.is_unreachable(),
            _ => self.failure().is_some_and(|failure| !matches!(failure, Failure::Version | Failure::Onion)),
        }
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoAddress => "give it one with `puente peer add NAME ID HOST:PORT`",
            Self::BadAddress(_) => "correct it with `puente peer add NAME ID HOST:PORT`",
            Self::BadProxy(_) => "correct it with `puente peer add NAME ID ADDR --proxy HOST:PORT`",
            Self::NotNearby => {
                "check that `puente serve` runs there with `discovery = true`, and that firewalls open UDP port 5353"
            }
            Self::Ssh(error) => error.hint(),
            Self::Dial(_) => self.failure().unwrap_or(&Failure::Silent).hint(),
            Self::Listen { source, .. } if source.kind() == io::ErrorKind::AddrInUse => {
                "one `puente serve` can take several folders; or choose another port with --listen"
            }
            Self::Listen { .. } => "give --listen an address of this machine, and a port above 1023",
        }
    }
}

struct Each<'a>(&'a [(Address, Failure)]);

impl fmt::Display for Each<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(address, failure)| format!("{address}: {failure}"));
        write!(f, "cannot connect to {}", each.collect::<Vec<_>>().join("; nor to "))
    }
}

/// Why one address did not lead to the peer. The later a variant, the further the attempt got.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Failure {
    #[error("an onion name needs a proxy")]
    Onion,
    #[error("{0}")]
    Unresolved(String),
    #[error("{0}")]
    Network(String),
    #[error("cannot use the proxy {0}")]
    Proxy(String),
    #[error("the proxy found no way there: {0}")]
    NoCircuit(String),
    #[error("no answer in {} s", HANDSHAKE_TIMEOUT.as_secs())]
    Silent,
    #[error("connection refused")]
    NotListening,
    #[error("the handshake failed: {0}")]
    Handshake(String),
    #[error("the server has too many connections")]
    Busy,
    #[error("the server there does not have the expected key")]
    WrongKey,
    #[error("the server speaks another version of the protocol")]
    Version,
}

impl Failure {
    fn hint(&self) -> &'static str {
        match self {
            Self::Onion => {
                "give the peer Tor's proxy, with `puente peer add NAME ID ADDR --proxy 127.0.0.1:9050`"
            }
            Self::Proxy(_) => {
                "check that the proxy runs there, and speaks SOCKS5; the peer was not called directly"
            }
            Self::NoCircuit(_) => {
                "check the address, and that the peer is on; a new onion service takes minutes to appear"
            }
            Self::Unresolved(_) => "check the spelling of the host name, and that DNS works",
            Self::Network(_) => "check the address, and that this machine is online",
            Self::Silent => "check that the peer is on, and that its firewall opens this port for UDP or TCP",
            Self::NotListening => "start `puente serve` on the peer, or check the port",
            Self::Handshake(_) => "check that it is `puente serve` that listens on this port",
            Self::Busy => "try again later",
            Self::WrongKey => {
                "check that it serves the right folder, and compare `puente id` there with `puente peer list` here"
            }
            Self::Version => "run the same release of puente on both sides",
        }
    }

    /// Whether the server itself said so, and would say the same over another protocol.
    pub(super) fn is_final(&self) -> bool {
        *self >= Self::Busy
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::NotListening,
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => Self::Silent,
            _ => Self::Network(error.to_string()),
        }
    }
}

/// Why a stream carries no more, in the same words over every transport.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Ended {
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer refused this replica's key")]
    Refused,
    #[error("the connection was cut")]
    Cut,
    #[error("the peer has not answered for {} s", SILENCE_LIMIT.as_secs())]
    Vanished,
    #[error("the connection broke: {0}")]
    Broken(Failure),
}

impl From<Ended> for io::Error {
    fn from(ended: Ended) -> Self {
        let kind = match ended {
            Ended::Closed => io::ErrorKind::BrokenPipe,
            Ended::Refused => io::ErrorKind::PermissionDenied,
            Ended::Cut => io::ErrorKind::ConnectionAborted,
            Ended::Vanished => io::ErrorKind::TimedOut,
            Ended::Broken(_) => io::ErrorKind::ConnectionReset,
        };
        Self::new(kind, ended)
    }
}
