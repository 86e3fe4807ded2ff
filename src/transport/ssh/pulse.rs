//! Signs of life from the caller. By default sshd takes hours to notice a client that has vanished, and
//! the far side would keep its lock for as long. The caller needs none in return: ssh has its own.
//!
//! The caller's bytes travel in pieces, each after its length in four big-endian bytes. An empty piece
//! says only that it is there.

use std::io::{self, Read};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::session::stream::{Capacity, Sink};

pub const INTERVAL: Duration = Duration::from_secs(15);
/// Six have been missed, which is a long time also for Tor.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(90);
/// Up to this many bytes are copied behind their length, to leave in one packet.
const SMALL_PIECE: usize = 16 << 10;

pub struct Beating {
    sink: Arc<Mutex<Box<dyn Sink>>>,
    /// Its end stops the thread.
    _alive: Sender<()>,
}

impl Beating {
    pub fn new(sink: Box<dyn Sink>, interval: Duration) -> io::Result<Self> {
        let (sink, (alive, ended)) = (Arc::new(Mutex::new(sink)), crossbeam_channel::bounded(0));
        let shared = Arc::downgrade(&sink);
        thread::Builder::new().name("pulse".into()).spawn(move || {
            let beat = || shared.upgrade().is_some_and(|sink| sink.lock().send(vec![0; 4]).is_ok());
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) && beat() {}
        })?;
        Ok(Self { sink, _alive: alive })
    }
}

impl Sink for Beating {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes();
        let mut sink = self.sink.lock();
        if bytes.len() <= SMALL_PIECE {
            return sink.send([&length[..], &bytes].concat());
        }
        sink.send(length.into())?;
        sink.send(bytes)
    }

    fn note_saving(&mut self, bytes: usize) {
        self.sink.lock().note_saving(bytes);
    }

    fn capacity(&self) -> Capacity {
        self.sink.lock().capacity()
    }
}

/// Joins the pieces again, and reads no further than it must.
pub struct Joined<R>(io::Take<R>);

impl<R: Read> Joined<R> {
    pub fn new(source: R) -> Self {
        Self(source.take(0))
    }
}

impl<R: Read> Read for Joined<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.limit() == 0 && !buffer.is_empty() {
            let mut length = [0; 4];
            match self.0.get_mut().read_exact(&mut length) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
                read => read?,
            }
            self.0.set_limit(u32::from_be_bytes(length).into());
        }
        self.0.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::samples::noise;
    use crate::transport::pipe;

    #[test]
    fn beats_come_in_a_silence_and_are_no_part_of_the_stream() {
        let (near, mut far) = pipe::pair();
        let mut sink = Beating::new(near.sink, Duration::from_micros(100)).unwrap();
        let (mut beat, mut joined) = ([1; 4], Vec::new());
        far.source.read_exact(&mut beat).unwrap();
        assert_eq!(beat, [0; 4]);

        let pieces = [noise(1, 10), Vec::new(), noise(2, 100_000)];
        pieces.iter().for_each(|piece| sink.send(piece.clone()).unwrap());
        drop(sink);
        Joined::new(far.source).read_to_end(&mut joined).unwrap();
        assert!(joined == pieces.concat());
    }
}
