//! A QUIC connection in the shape of a blocking [`Stream`].

use std::io::{self, Read};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::{Buf, Bytes};
use quinn::RecvStream;
use tokio::sync::mpsc;

use super::link::{CUT, Ends, Hold, Link};
use crate::session::stream::{Capacity, Sink, Stream};
use crate::transport::capacity;
use crate::transport::error::Ended;
use crate::transport::gate::Slot;

/// Packets taken from the connection at a time, to be copied out while its lock is free.
const READ_AHEAD: usize = 192;

pub fn open(link: Arc<Link>, ends: Ends, side: Side) -> Stream {
    let weak = Arc::downgrade(&link);
    let owner = Arc::new(Owner { link, _in_use: ends.in_use, _side: side });
    let pieces = vec![Bytes::new(); READ_AHEAD];
    Stream {
        source: Box::new(Source { incoming: None, pieces, unread: 0..0, owner: owner.clone() }),
        sink: Box::new(QuicSink { outbox: ends.outbox, owner }),
        cut: Arc::new(move || weak.upgrade().iter().for_each(|link| link.close(CUT, Ended::Cut))),
        handshake_round_trips: 1,
    }
}

/// Dropped with the second of the two halves, and last of its fields.
struct Owner {
    link: Arc<Link>,
    /// Goes before the side, which may wait for the close that this starts.
    _in_use: Hold,
    _side: Side,
}

pub enum Side {
    /// A caller may be about to exit, so it waits for the thread that delivers its last bytes.
    Caller(Option<JoinHandle<()>>),
    /// A server's thread lives on.
    Server { _slot: Arc<Slot> },
}

impl Drop for Side {
    fn drop(&mut self) {
        if let Self::Caller(thread) = self {
            thread.take().map(JoinHandle::join);
        }
    }
}

struct Source {
    /// quinn offers the peer's stream only when its first packet has come.
    incoming: Option<RecvStream>,
    pieces: Vec<Bytes>,
    unread: Range<usize>,
    owner: Arc<Owner>,
}

impl Source {
    /// Waits for pieces, and returns how many came: none at the end of the stream.
    fn receive(&mut self) -> Result<usize, Ended> {
        let link = &self.owner.link;
        let received = link.runtime.block_on(async {
            let incoming = match &mut self.incoming {
                Some(incoming) => incoming,
                none => none.insert(link.connection.accept_uni().await?),
            };
            incoming.read_chunks(&mut self.pieces).await
        });
        match received.map_err(|_| link.ended().unwrap_or(Ended::Cut)) {
            Ok(Some(count)) => Ok(count),
            Ok(None) | Err(Ended::Closed) => Ok(0),
            Err(ended) => Err(ended),
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && !buffer.is_empty() {
            self.unread = 0..self.receive()?;
        }
        let mut filled = 0;
        while filled < buffer.len() && !self.unread.is_empty() {
            let piece = &mut self.pieces[self.unread.start];
            let len = piece.len().min(buffer.len() - filled);
            piece.copy_to_slice(&mut buffer[filled..filled + len]);
            filled += len;
            if piece.is_empty() {
                // Even empty, it would keep its whole batch of packets in memory.
                mem::take(piece);
                self.unread.start += 1;
            }
        }
        Ok(filled)
    }
}

impl Drop for Source {
    /// Dropping the peer's stream tells it to stop, so one that has not come yet is dropped when it does.
    fn drop(&mut self) {
        if self.incoming.is_none() {
            let connection = self.owner.link.connection.clone();
            self.owner.link.runtime.spawn(async move { drop(connection.accept_uni().await) });
        }
    }
}

struct QuicSink {
    outbox: mpsc::Sender<Vec<u8>>,
    owner: Arc<Owner>,
}

/// Neither method waits for the connection's lock, which a busy connection holds nearly all the time.
impl Sink for QuicSink {
    fn send(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        // The send window counts length, but what stays in memory until the ack is capacity.
        if bytes.capacity() / 2 > bytes.len() {
            bytes.shrink_to_fit();
        }
        let link = &self.owner.link;
        if !link.is_closed_here() && self.outbox.blocking_send(bytes).is_ok() {
            return Ok(());
        }
        Err(link.ended().unwrap_or(Ended::Closed).into())
    }

    fn capacity(&self) -> Capacity {
        let Link { remote, congestion, .. } = &*self.owner.link;
        congestion.inspect(|model| capacity(*remote, model.capacity(), model.min_rtt(), model.delivered()))
    }
}
