//! QUIC: quinn's state machine, driven by plain threads.
//!
//! One thread for each socket receives and keeps the timers. Whoever changes a connection also sends
//! what that made ready, so a busy sender wakes nobody. Each side sends on one unidirectional stream.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{ClientConfig, ServerConfig};

use self::congestion::Congestion;
use self::driver::Driver;
use self::link::Link;
pub use self::socket::Socket;
use super::Failure;
use super::gate::Gate;
use super::tls::Caller;
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;

mod bbr;
mod congestion;
mod driver;
mod link;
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
    let socket = Arc::new(Socket::new(udp)?);

    let now = Instant::now();
    let congestion = Congestion::new(now);
    let tls = QuicClientConfig::try_from(caller.config.clone()).expect("the provider has AES-128-GCM");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(tuning::transport(remote, &congestion));
    let mut endpoint = tuning::endpoint(None, &socket);
    let (handle, connection) = endpoint
        .connect(now, config, remote, &caller.server_name)
        .map_err(|error| Failure::Network(error.to_string()))?;

    let link = Link::new(connection, congestion, socket.clone(), now);
    Driver::calling(socket, endpoint, handle, link.clone()).spawn()?;
    let peer = link.await_handshake()?;
    Ok((peer, stream::open(link, None)))
}

/// Serves until the gate is closed and the last connection has ended.
pub fn serve(
    socket: Arc<Socket>,
    tls: Arc<rustls::ServerConfig>,
    gate: Arc<Gate>,
) -> io::Result<JoinHandle<()>> {
    let tls = QuicServerConfig::try_from(tls).expect("the provider has AES-128-GCM");
    let config = ServerConfig::with_crypto(Arc::new(tls));
    let endpoint = tuning::endpoint(Some(config.clone()), &socket);
    Driver::serving(socket, endpoint, config, gate).spawn()
}
