//! The ordered byte stream that a session runs on. All calls block.

use std::io::{self, Read};
use std::sync::Arc;

pub struct Stream {
    pub source: Box<dyn Read + Send>,
    pub sink: Box<dyn Sink>,
    /// Cuts the stream: calls that are blocked in either half, on either side, return.
    pub cut: Arc<dyn Fn() + Send + Sync>,
    /// Round trips that it took to open the stream.
    pub handshake_round_trips: u64,
}

/// The sending half. Dropping it ends the stream.
pub trait Sink: Send {
    /// Queues `bytes`, and waits while the transport's buffer is full.
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()>;

    /// What the link can carry, however fast or slowly the peer reads.
    fn capacity(&self) -> Capacity;

    /// Hears that compression took this many bytes off what is sent next. A transport that cannot see its
    /// link needs that to tell a slow link from a slow peer.
    fn note_saving(&mut self, _bytes: usize) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    /// Both ends are on this machine, or the link has outrun all that it was given.
    Unlimited,
    BytesPerSecond(u64),
    Unknown,
}

impl Capacity {
    /// Whether the link carries bytes faster than two cores could work out deltas of small files.
    pub fn is_ample(self) -> bool {
        matches!(self, Self::Unlimited | Self::BytesPerSecond(200_000_000..))
    }
}
