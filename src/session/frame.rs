//! Frames: whole messages on a byte stream, compressed when that pays.
//!
//! A frame starts with a big-endian 32-bit word. Its low 30 bits are the message's length, at most
//! [`MAX_FRAME`], and its top two say what follows:
//!
//! | Bits | What follows |
//! |---|---|
//! | 0 | the message |
//! | 1 | a 32-bit big-endian count, and that many bytes that start a new zstd frame (RFC 8878) |
//! | 2 | the same, but the bytes continue the latest zstd frame |
//!
//! The zstd bytes end on a block boundary and yield exactly the message. A zstd frame is never ended,
//! only replaced, and its window is at most 8 MiB. Plain messages are no part of its history.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};

use super::compression::{Coding, Compressor, Decompressor, damaged};
use super::stream::{Capacity, Sink};

/// Four times the largest pack of files.
pub const MAX_FRAME: usize = 16 << 20;
const LENGTH_BITS: u32 = 30;
/// Two packs or more, so that the compressor has work while the next is read from disk.
const MAX_QUEUED: usize = 2 << 20;
/// A session's first bytes go out plain, from the calling thread. An idle session sends no more, so it
/// starts neither a thread nor zstd. Any transport takes this much without waiting.
const DIRECT_BYTES: u64 = 2 << 10;
/// Shorter frames are copied together, because a transport handles a few long writes best.
const GATHER: usize = 32 << 10;

fn header(coding: Coding, len: usize) -> [u8; 4] {
    ((coding as u32) << LENGTH_BITS | len as u32).to_be_bytes()
}

fn check_len(len: usize, kind: ErrorKind) -> io::Result<()> {
    if len <= MAX_FRAME {
        return Ok(());
    }
    Err(io::Error::new(kind, format!("a frame of {len} bytes is over the limit of 16 MiB")))
}

/// The sending half. Dropping it ends the stream as [`Self::finish`] does, but does not wait.
pub struct FrameWriter(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    sent: AtomicU64,
    capacity: Mutex<Capacity>,
}

struct Queue {
    /// Here until the thread starts and takes it.
    sink: Option<Box<dyn Sink>>,
    /// Each with whether to try compressing it.
    frames: VecDeque<(Vec<u8>, bool)>,
    /// The memory that `frames` takes.
    bytes: usize,
    closed: bool,
    /// Set once the sink is dropped.
    outcome: Option<io::Result<()>>,
}

impl Queue {
    fn weight(frame: &Vec<u8>) -> usize {
        frame.len() + size_of_val(frame)
    }

    /// The sink's error, for each caller that comes after it.
    fn failure(&self) -> io::Result<()> {
        match &self.outcome {
            Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
            _ => Ok(()),
        }
    }
}

impl FrameWriter {
    pub fn new(sink: Box<dyn Sink>) -> Self {
        let capacity = Mutex::new(sink.capacity());
        let queue =
            Queue { sink: Some(sink), frames: VecDeque::new(), bytes: 0, closed: false, outcome: None };
        Self(Arc::new(Shared {
            queue: Mutex::new(queue),
            changed: Condvar::new(),
            sent: AtomicU64::new(0),
            capacity,
        }))
    }

    /// Queues a frame, and waits while the queue is full. If the stream fails later, a later call says so.
    pub fn send(&self, frame: Vec<u8>) -> io::Result<()> {
        self.queue(frame, true)
    }

    /// Like `send`, for a frame that is known not to compress. A side that sends only those needs no
    /// compressor, and its peer no window.
    pub fn send_plain(&self, frame: Vec<u8>) -> io::Result<()> {
        self.queue(frame, false)
    }

    fn queue(&self, frame: Vec<u8>, compressible: bool) -> io::Result<()> {
        check_len(frame.len(), ErrorKind::InvalidInput)?;
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while(&mut queue, |queue| queue.bytes >= MAX_QUEUED && !queue.closed);
        queue.failure()?;
        if queue.closed {
            return Err(io::Error::new(ErrorKind::BrokenPipe, "the stream has already ended"));
        }
        if let Some(mut sink) = queue.sink.take() {
            if self.bytes_sent() + frame.len() as u64 <= DIRECT_BYTES {
                let bytes = [&header(Coding::Plain, frame.len())[..], &frame].concat();
                match self.0.transmit(&mut *sink, bytes) {
                    Ok(()) => queue.sink = Some(sink),
                    failed => self.0.end(&mut queue, failed),
                }
                return queue.failure();
            }
            let shared = Arc::clone(&self.0);
            let spawned = thread::Builder::new().name("frames".into()).spawn(move || {
                let outcome = shared.drain(sink);
                shared.end(&mut shared.queue.lock(), outcome);
            });
            if let Err(error) = spawned {
                self.0.end(&mut queue, Err(error));
                return queue.failure();
            }
        }
        queue.bytes += Queue::weight(&frame);
        queue.frames.push_back((frame, compressible));
        self.0.changed.notify_all();
        Ok(())
    }

    /// Ends the stream, and waits until the transport has taken all that was queued.
    pub fn finish(&self) -> io::Result<()> {
        self.close();
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while(&mut queue, |queue| queue.outcome.is_none());
        queue.failure()
    }

    /// The bytes handed to the transport so far, headers included.
    pub fn bytes_sent(&self) -> u64 {
        self.0.sent.load(Relaxed)
    }

    /// What the link could carry when the last frame went out.
    pub fn capacity(&self) -> Capacity {
        *self.0.capacity.lock()
    }

    fn close(&self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        if queue.sink.take().is_some() {
            queue.outcome = Some(Ok(()));
        }
        self.0.changed.notify_all();
    }
}

impl Drop for FrameWriter {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    /// The thread's work: sends frames until the queue is closed and empty.
    fn drain(&self, mut sink: Box<dyn Sink>) -> io::Result<()> {
        let mut compressor = Compressor::default();
        let mut gathered = Vec::new();
        loop {
            let Some((frame, compressible)) = self.next_frame(gathered.is_empty()) else {
                if gathered.is_empty() {
                    return Ok(());
                }
                self.transmit(&mut *sink, mem::take(&mut gathered))?;
                continue;
            };
            let (is_long, capacity) = (frame.len() >= GATHER, sink.capacity());
            *self.capacity.lock() = capacity;
            if compressible && let Some(level) = compressor.level_for(&frame, capacity) {
                if is_long {
                    // What is ready does not wait for the compressor.
                    self.transmit(&mut *sink, mem::take(&mut gathered))?;
                }
                let before = gathered.len();
                append_compressed(&mut compressor, &frame, level, &mut gathered)?;
                sink.note_saving(frame.len().saturating_sub(gathered.len() - before));
            } else {
                gathered.extend(header(Coding::Plain, frame.len()));
                if is_long {
                    self.transmit(&mut *sink, mem::replace(&mut gathered, frame))?;
                } else {
                    gathered.extend(frame);
                }
            }
            if is_long || gathered.len() >= GATHER {
                self.transmit(&mut *sink, mem::take(&mut gathered))?;
            }
        }
    }

    fn next_frame(&self, wait: bool) -> Option<(Vec<u8>, bool)> {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| wait && queue.frames.is_empty() && !queue.closed);
        let frame = queue.frames.pop_front()?;
        queue.bytes -= Queue::weight(&frame.0);
        self.changed.notify_all();
        Some(frame)
    }

    fn transmit(&self, sink: &mut dyn Sink, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // Counted first, so that the count is never behind a reply to these bytes.
        self.sent.fetch_add(bytes.len() as u64, Relaxed);
        sink.send(bytes)
    }

    fn end(&self, queue: &mut Queue, outcome: io::Result<()>) {
        queue.closed = true;
        queue.frames.clear();
        queue.outcome = Some(outcome);
        self.changed.notify_all();
    }
}

fn append_compressed(
    compressor: &mut Compressor,
    frame: &[u8],
    level: i32,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let start = out.len();
    out.extend([0; 8]);
    let coding = compressor.compress(frame, level, out)?;
    let count = (out.len() - start - 8) as u32;
    out[start..start + 8].copy_from_slice([header(coding, frame.len()), count.to_be_bytes()].as_flattened());
    // The transport counts lengths, so spare capacity would be memory that nothing bounds.
    out.shrink_to_fit();
    Ok(())
}

/// The receiving half.
pub struct FrameReader {
    source: BufReader<Counted>,
    decompressor: Decompressor,
}

impl FrameReader {
    pub fn new(source: Box<dyn Read + Send>) -> Self {
        // A read that is longer than the buffer bypasses it, so a long plain frame is not copied.
        let source = BufReader::with_capacity(GATHER, Counted { source, count: Arc::default() });
        Self { source, decompressor: Decompressor::default() }
    }

    /// The next frame, or `None` if the stream ended between frames.
    pub fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let header = self.read_word()?;
        let len = (header % (1 << LENGTH_BITS)) as usize;
        check_len(len, ErrorKind::InvalidData)?;
        let codings = [Coding::Plain, Coding::Starts, Coding::Continues];
        match codings.into_iter().find(|&coding| coding as u32 == header >> LENGTH_BITS) {
            Some(Coding::Plain) => self.read_plain(len).map(Some),
            Some(coding) => self.read_compressed(coding, len).map(Some),
            None => Err(io::Error::new(ErrorKind::InvalidData, "the peer sent an unknown kind of frame")),
        }
    }

    /// Counts the bytes taken from the transport, headers included.
    pub fn bytes_received(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.source.get_ref().count)
    }

    fn read_plain(&mut self, len: usize) -> io::Result<Vec<u8>> {
        // `Read` takes only initialised memory. Asked for this way, fresh pages need no second zeroing.
        let mut frame = vec![0; len];
        self.fill(&mut frame).map(|()| frame)
    }

    fn read_compressed(&mut self, coding: Coding, len: usize) -> io::Result<Vec<u8>> {
        let count = self.read_word()?;
        let mut input = (&mut self.source).take(count.into());
        let frame = self.decompressor.decompress(coding, &mut input, len)?;
        match input.limit() {
            0 if frame.len() == len => Ok(frame),
            0 => Err(damaged("it is shorter than its header says")),
            _ => Err(cut_short()),
        }
    }

    fn read_word(&mut self) -> io::Result<u32> {
        let mut word = [0; 4];
        self.fill(&mut word).map(|()| u32::from_be_bytes(word))
    }

    fn fill(&mut self, buf: &mut [u8]) -> io::Result<()> {
        let read = self.source.read_exact(buf);
        read.map_err(|error| if error.kind() == ErrorKind::UnexpectedEof { cut_short() } else { error })
    }
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the stream ended in the middle of a frame")
}

struct Counted {
    source: Box<dyn Read + Send>,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.source.read(buf) {
                // `fill_buf` would pass a signal on as a failure.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return read.inspect(|&len| _ = self.count.fetch_add(len as u64, Relaxed)),
            }
        }
    }
}

#[cfg(test)]
mod tests;
