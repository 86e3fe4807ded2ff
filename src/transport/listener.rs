//! One port that takes QUIC and TCP for any number of replicas.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Receiver;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::gate::{Gate, Incoming, Limits};
use super::tls::Replicas;
use super::{DEFAULT_PORT, TransportError, quic, tcp};
use crate::replica::identity::Identity;

pub struct Listener {
    address: SocketAddr,
    gate: Arc<Gate>,
    arrivals: Receiver<Incoming>,
    tcp: Arc<TcpListener>,
    threads: Vec<JoinHandle<()>>,
}

impl Listener {
    /// Without an address, listens on the default port of every IPv4 and IPv6 address.
    pub fn bind(address: Option<SocketAddr>, identities: &[Identity]) -> Result<Self, TransportError> {
        Self::bind_with(address, identities, Limits::default())
    }

    pub fn bind_with(
        address: Option<SocketAddr>,
        identities: &[Identity],
        limits: Limits,
    ) -> Result<Self, TransportError> {
        let address = address.unwrap_or_else(|| match socket(AddressFamily::INET6, SocketType::DGRAM) {
            Ok(_) => (Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into(),
            Err(_) => (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into(),
        });
        Self::start(address, Replicas::new(identities), limits)
            .map_err(|source| TransportError::Listen { address, source })
    }

    pub(super) fn start(address: SocketAddr, replicas: Arc<Replicas>, limits: Limits) -> io::Result<Self> {
        let (tcp, udp) = bind_both(address)?;
        let tls = replicas.server_config();
        let secret = replicas.reset_secret(udp.local_addr()?);
        let (announce, arrivals) = crossbeam_channel::unbounded();
        let mut listener = Self {
            address: tcp.local_addr()?,
            gate: Arc::new(Gate::new(replicas, limits, announce)),
            arrivals,
            tcp: Arc::new(tcp),
            threads: Vec::new(),
        };
        listener.threads.push(quic::serve(udp, tls.clone(), listener.gate.clone(), secret.as_deref())?);
        let (tcp, gate) = (listener.tcp.clone(), listener.gate.clone());
        listener
            .threads
            .push(thread::Builder::new().name("tcp".into()).spawn(move || tcp::serve(&tcp, &tls, &gate))?);
        Ok(listener)
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for a caller who has proved its key. Returns `None` once the listener is closed.
    pub fn accept(&self) -> Option<Incoming> {
        self.arrivals.recv().ok()
    }

    /// Takes no more callers. Streams that were admitted go on.
    pub fn close(&self) {
        self.gate.close();
        self.arrivals.try_iter().for_each(Incoming::refuse);
        // This wakes the thread that waits in `accept`. It fails only if it was done before.
        net::shutdown(&self.tcp, net::Shutdown::Both).ok();
    }
}

impl Drop for Listener {
    /// Frees the port at once if no connection is open, and otherwise when the last one ends.
    fn drop(&mut self) {
        self.close();
        if self.gate.is_empty() {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

fn bind_both(address: SocketAddr) -> io::Result<(TcpListener, UdpSocket)> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    // The port that the kernel picks for TCP may be taken for UDP.
    let mut retries = if address.port() == 0 { 16 } else { 0 };
    loop {
        let tcp = socket(family, SocketType::STREAM)?;
        sockopt::set_socket_reuseaddr(&tcp, true)?;
        net::bind(&tcp, &address)?;
        net::listen(&tcp, libc::SOMAXCONN)?;
        let tcp = TcpListener::from(tcp);

        let udp = socket(family, SocketType::DGRAM)?;
        match net::bind(&udp, &tcp.local_addr()?) {
            Ok(()) => return Ok((tcp, udp.into())),
            Err(_) if retries > 0 => retries -= 1,
            Err(error) => return Err(error.into()),
        }
    }
}

/// An IPv6 socket takes IPv4 too, whatever the system's default.
fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    if family == AddressFamily::INET6 {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    Ok(socket)
}
