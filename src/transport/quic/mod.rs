//! QUIC, by quinn. Each side sends on one unidirectional stream.
//!
//! Every socket has a thread with a tokio runtime of its own, which no caller of this module sees.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint, ServerConfig, TokioRuntime};
use tokio::runtime::{self, Runtime};

use self::congestion::Congestion;
use self::link::{CUT, Link};
pub use self::server::serve;
use self::socket::Socket;
use self::stream::Side;
use super::Failure;
use super::error::Ended;
use super::tls::Caller;
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;

mod bbr;
mod congestion;
mod link;
mod server;
mod socket;
mod stream;
mod tuning;

pub fn connect(caller: &Caller, remote: SocketAddr) -> Result<(PublicId, Stream), Failure> {
    let udp = match remote {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    // Only a connected socket hears of ICMP errors.
    udp.connect(remote)?;
    let remote = udp.peer_addr()?;
    let (runtime, socket, endpoint) = open(udp, None)?;

    let congestion = Congestion::new(socket.clone());
    let tls = QuicClientConfig::try_from(caller.config.clone()).expect("the provider has AES-128-GCM");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(tuning::transport(remote, &congestion));
    let (link, ends, carry) = runtime.block_on(async {
        let connecting = endpoint
            .connect_with(config, remote, &caller.server_name)
            .map_err(|error| Failure::Network(error.to_string()))?;
        tokio::select! {
            biased;
            established = Link::establish(connecting, congestion) => established,
            fault = socket.fault() => Err(fault.into()),
        }
    })?;
    let peer = link.peer().ok_or(Failure::WrongKey)?;

    let watched = link.clone();
    runtime.spawn(async move {
        // Routes come and go under an open connection, but a closed port means that the server is gone.
        while socket.fault().await.kind() != io::ErrorKind::ConnectionRefused {}
        watched.close(CUT, Ended::Broken(Failure::NotListening));
    });
    let thread = run(runtime, carry)?;
    Ok((peer, stream::open(link, ends, Side::Caller(Some(thread)))))
}

/// A server comes with its secret for [`tuning::endpoint`].
fn open(
    udp: UdpSocket,
    server: Option<(ServerConfig, Option<&[u8]>)>,
) -> io::Result<(Runtime, Arc<Socket>, Endpoint)> {
    let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let _context = runtime.enter();
    let (socket, (server, secret)) = (Socket::new(udp)?, server.unzip());
    let endpoint = Endpoint::new_with_abstract_socket(
        tuning::endpoint(secret.flatten()),
        server,
        socket.clone(),
        Arc::new(TokioRuntime),
    )?;
    Ok((runtime, socket, endpoint))
}

/// The runtime ends with `work`. Nothing waits for closed connections to drain, which takes three timeouts.
fn run(runtime: Runtime, work: impl Future<Output = ()> + Send + 'static) -> io::Result<JoinHandle<()>> {
    // A task takes its turn with quinn's. The future given to `block_on` would wait for dozens of them.
    let task = runtime.spawn(work);
    thread::Builder::new().name("quic".into()).spawn(move || drop(runtime.block_on(task)))
}
