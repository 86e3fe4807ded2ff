//! A QUIC connection in the shape of a [`Stream`].

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::link::Link;
use crate::session::stream::{Capacity, Sink, Stream};
use crate::transport::gate::{Pending, Slot};

/// Bytes taken from the connection at a time, to be copied out while its lock is free.
const READ_AHEAD: usize = 256 << 10;

/// A server's stream comes with its slot.
pub fn open(link: Arc<Link>, slot: Option<Arc<Slot>>) -> Stream {
    let owner = Arc::new(Owner { link: link.clone(), slot });
    Stream {
        source: Box::new(Source { owner: owner.clone(), pieces: VecDeque::new(), goes_on: true }),
        sink: Box::new(QuicSink(owner)),
        cut: Arc::new(move || link.cut()),
        handshake_round_trips: 1,
    }
}

/// Dropped with the second of the two halves.
struct Owner {
    link: Arc<Link>,
    slot: Option<Arc<Slot>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.link.linger();
        // A caller may be about to exit. A server's driver lives on, and delivers what is left.
        if self.slot.is_none() {
            self.link.await_end();
        }
    }
}

struct Source {
    owner: Arc<Owner>,
    pieces: VecDeque<Bytes>,
    goes_on: bool,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pieces.is_empty() && self.goes_on && !buffer.is_empty() {
            self.goes_on = self.owner.link.read(&mut self.pieces, READ_AHEAD)?;
        }
        let mut filled = 0;
        while let Some(piece) = self.pieces.front_mut().filter(|_| filled < buffer.len()) {
            let len = piece.len().min(buffer.len() - filled);
            piece.copy_to_slice(&mut buffer[filled..filled + len]);
            filled += len;
            self.pieces.pop_front_if(|piece| piece.is_empty());
        }
        Ok(filled)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.owner.link.stop_reading();
    }
}

struct QuicSink(Arc<Owner>);

impl Sink for QuicSink {
    fn send(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        // The send window counts length, but what stays in memory until the ack is capacity.
        if bytes.capacity() / 2 > bytes.len() {
            bytes.shrink_to_fit();
        }
        self.0.link.send(bytes.into())
    }

    fn capacity(&self) -> Capacity {
        self.0.link.capacity()
    }
}

impl Drop for QuicSink {
    fn drop(&mut self) {
        self.0.link.stop_sending();
    }
}

pub struct Unjudged {
    link: Arc<Link>,
    /// Passes to the stream on admission.
    slot: Option<Arc<Slot>>,
}

impl Unjudged {
    pub fn new(link: Arc<Link>, slot: Arc<Slot>) -> Box<Self> {
        Box::new(Self { link, slot: Some(slot) })
    }
}

impl Pending for Unjudged {
    fn admit(mut self: Box<Self>) -> Stream {
        open(self.link.clone(), self.slot.take())
    }
}

impl Drop for Unjudged {
    fn drop(&mut self) {
        if self.slot.is_some() {
            self.link.refuse();
        }
    }
}
