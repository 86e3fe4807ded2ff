//! The thread behind a socket: it routes packets to their connections, and keeps their timers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{io, mem};

use bytes::BytesMut;
use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, Incoming, ServerConfig, Transmit};
use quinn_udp::RecvMeta;

use super::congestion::Congestion;
use super::link::Link;
use super::socket::{Inbox, Socket};
use super::stream::Unjudged;
use super::tuning;
use crate::transport::gate::{Entry, Gate, Slot};

pub struct Driver {
    socket: Arc<Socket>,
    endpoint: Endpoint,
    links: BTreeMap<ConnectionHandle, Driven>,
    server: Option<Server>,
    /// For packets that belong to no connection.
    reply: Vec<u8>,
}

struct Server {
    config: ServerConfig,
    gate: Arc<Gate>,
}

struct Driven {
    link: Arc<Link>,
    place: Place,
}

/// What a connection holds under the server's limits.
#[derive(Default)]
enum Place {
    Handshaking(Entry),
    /// Shared with the stream, so that the slot is free only when both are done.
    Open {
        _slot: Arc<Slot>,
    },
    #[default]
    None,
}

impl Driver {
    pub fn calling(
        socket: Arc<Socket>,
        endpoint: Endpoint,
        handle: ConnectionHandle,
        link: Arc<Link>,
    ) -> Self {
        let links = [(handle, Driven { link, place: Place::None })].into();
        Self { socket, endpoint, links, server: None, reply: Vec::new() }
    }

    pub fn serving(socket: Arc<Socket>, endpoint: Endpoint, config: ServerConfig, gate: Arc<Gate>) -> Self {
        Self {
            socket,
            endpoint,
            links: BTreeMap::new(),
            server: Some(Server { config, gate }),
            reply: Vec::new(),
        }
    }

    pub fn spawn(self) -> io::Result<JoinHandle<()>> {
        thread::Builder::new().name("quic".into()).spawn(|| self.run())
    }

    fn run(mut self) {
        let socket = self.socket.clone();
        let mut inbox = Inbox::default();
        loop {
            let fault = socket.take_fault().filter(|_| self.server.is_none());
            // An error overtakes the packets that came before it, and those may hold the peer's last words.
            let mut more = true;
            while more {
                let now = Instant::now();
                more = socket.receive(&mut inbox, |meta, packet| self.route(meta, packet, now))
                    && fault.is_some();
            }
            let (deadline, any_open) = self.tend(fault);
            if !any_open && self.server.as_ref().is_none_or(|server| server.gate.is_closed()) {
                return;
            }
            socket.wait(deadline);
        }
    }

    fn route(&mut self, meta: &RecvMeta, packet: BytesMut, now: Instant) {
        self.reply.clear();
        let reply = match self.endpoint.handle(now, meta.addr, meta.dst_ip, None, packet, &mut self.reply) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(driven) = self.links.get(&handle) {
                    driven.link.receive(event);
                }
                None
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.answer(incoming, now),
            Some(DatagramEvent::Response(reply)) => Some(reply),
            None => None,
        };
        if let Some(reply) = reply {
            self.socket.send(&reply, &self.reply);
        }
    }

    /// Starts a handshake, or returns the packet that says why not.
    fn answer(&mut self, incoming: Incoming, now: Instant) -> Option<Transmit> {
        let Server { config, gate } = self.server.as_ref()?;
        if gate.is_crowded() && !incoming.remote_address_validated() && incoming.may_retry() {
            return self.endpoint.retry(incoming, &mut self.reply).ok();
        }
        let Some(entry) = gate.enter().filter(|_| !gate.is_closed()) else {
            return Some(self.endpoint.refuse(incoming, &mut self.reply));
        };
        let congestion = Congestion::new(now);
        let mut config = config.clone();
        config.transport_config(tuning::transport(incoming.remote_address(), &congestion));
        match self.endpoint.accept(incoming, now, &mut self.reply, Some(Arc::new(config))) {
            Ok((handle, connection)) => {
                let link = Link::new(connection, congestion, self.socket.clone(), now);
                self.links.insert(handle, Driven { link, place: Place::Handshaking(entry) });
                None
            }
            Err(error) => error.response,
        }
    }

    /// Lets every connection act. Returns when to do so again, and whether any is still open.
    fn tend(&mut self, mut fault: Option<io::Error>) -> (Option<Instant>, bool) {
        let (mut deadline, mut any_open) = (None, false);
        self.links.retain(|&handle, Driven { link, place }| {
            let status = link.tend(fault.take(), |event| self.endpoint.handle_event(handle, event));
            *place = match (mem::take(place), &self.server) {
                (Place::Handshaking(entry), Some(server)) if status.established => {
                    drop(entry.handshake);
                    let slot = Arc::new(entry.connection);
                    if let Some((greeting, remote)) = link.greeting() {
                        server.gate.announce(greeting, remote, Unjudged::new(link.clone(), slot.clone()));
                    }
                    Place::Open { _slot: slot }
                }
                (place, _) => place,
            };
            if !status.open {
                *place = Place::None;
            }
            any_open |= status.open;
            deadline = deadline.into_iter().chain(status.deadline).min();
            !status.drained
        });
        (deadline, any_open)
    }
}
