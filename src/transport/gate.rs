//! What every connection passes on its way in: the limits, and then the owner's decision.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tls::{Purpose, Replicas};
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;

/// A caller beyond either limit is told at once that the server is busy.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Connections in any state, over both protocols.
    pub connections: usize,
    /// Those of them that have proved no key yet.
    pub handshakes: usize,
}

impl Default for Limits {
    /// Room for a hundred peers whose cron fires in the same second, well inside the usual 1,024 open files.
    fn default() -> Self {
        Self { connections: 128, handshakes: 100 }
    }
}

/// A caller who has proved its key, and waits to hear whether it is trusted. Dropping this refuses it.
pub struct Incoming {
    /// The replica that it asks for.
    pub replica: PublicId,
    pub peer: PublicId,
    pub remote: SocketAddr,
    pub purpose: Purpose,
    pending: Box<dyn Pending>,
}

impl Incoming {
    pub fn admit(self) -> Stream {
        self.pending.admit()
    }

    /// The caller's first read fails with [`PermissionDenied`](std::io::ErrorKind::PermissionDenied).
    pub fn refuse(self) {}
}

/// A connection that is refused when dropped.
pub trait Pending: Send {
    fn admit(self: Box<Self>) -> Stream;
}

/// What a finished handshake established.
pub struct Greeting {
    pub peer: PublicId,
    pub server_name: String,
    pub alpn: Vec<u8>,
}

pub struct Gate {
    replicas: Arc<Replicas>,
    limits: Limits,
    connections: Arc<AtomicUsize>,
    handshakes: Arc<AtomicUsize>,
    /// `None` once closed.
    arrivals: Mutex<Option<Sender<Incoming>>>,
    closing: Notify,
}

impl Gate {
    pub fn new(replicas: Arc<Replicas>, limits: Limits, arrivals: Sender<Incoming>) -> Self {
        let (connections, handshakes) = Default::default();
        Self {
            replicas,
            limits,
            connections,
            handshakes,
            arrivals: Mutex::new(Some(arrivals)),
            closing: Notify::new(),
        }
    }

    pub fn enter(&self) -> Option<Entry> {
        Some(Entry {
            connection: Slot::take(&self.connections, self.limits.connections)?,
            handshake: Slot::take(&self.handshakes, self.limits.handshakes)?,
        })
    }

    /// Whether so many handshakes are open that some may come from forged addresses.
    pub fn is_crowded(&self) -> bool {
        self.handshakes.load(Ordering::Relaxed) > self.limits.handshakes / 2
    }

    pub fn is_empty(&self) -> bool {
        self.connections.load(Ordering::Relaxed) == 0
    }

    pub fn announce(&self, greeting: Greeting, remote: SocketAddr, pending: Box<dyn Pending>) {
        let replica = self.replicas.named(&greeting.server_name);
        let (Some(&(replica, _)), Some(purpose)) = (replica, Purpose::from_alpn(&greeting.alpn)) else {
            return;
        };
        let remote = SocketAddr::new(remote.ip().to_canonical(), remote.port());
        if let Some(arrivals) = &*self.arrivals.lock() {
            arrivals.send(Incoming { replica, peer: greeting.peer, remote, purpose, pending }).ok();
        }
    }

    pub fn close(&self) {
        self.arrivals.lock().take();
        self.closing.notify_waiters();
    }

    pub async fn closed(&self) {
        // Made before the check, so that it hears of a close just after it.
        let closing = self.closing.notified();
        if !self.is_closed() {
            closing.await;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.arrivals.lock().is_none()
    }
}

pub struct Entry {
    pub connection: Slot,
    pub handshake: Slot,
}

/// One place under a limit, given back when dropped.
pub struct Slot(Arc<AtomicUsize>);

impl Slot {
    fn take(taken: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let slot = Self(taken.clone());
        (taken.fetch_add(1, Ordering::Relaxed) < limit).then_some(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
