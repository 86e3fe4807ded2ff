//! Holding streams to a rate.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::stream::{Capacity, Sink, Stream};
use crate::Result;
use crate::folder::Progress;

/// In bytes a second. Below this, a slice would take so long that a cut went unnoticed.
pub const LEAST_RATE: u64 = 1000;
/// Bytes pass in slices that take this long, so that the streams take turns and the link sees no bursts.
const SLICE: Duration = Duration::from_millis(20);
/// Unused time is made up for this far back, or each late wake-up would lower the rate.
const CREDIT: Duration = Duration::from_millis(100);

/// A rate for each direction, which all streams that it wraps share. The default is no limit.
#[derive(Clone, Default)]
pub struct Throttle {
    sending: Arc<Pace>,
    receiving: Arc<Pace>,
}

impl Throttle {
    pub fn new(rate: Option<u64>) -> Self {
        let throttle = Self::default();
        throttle.sending.set(rate);
        throttle.receiving.set(rate);
        throttle
    }

    pub fn rate(&self) -> Option<u64> {
        self.sending.rate()
    }

    /// For a peer that asks for it. Its slow reading alone would leave our transport to fill its
    /// window at full speed, and our compressor to think the link fast.
    pub fn limit_sending(&self, rate: Option<u64>) {
        self.sending.set(rate);
    }

    /// Waits until `bytes` may have gone out by some other way than a wrapped stream.
    pub fn await_sending(&self, bytes: usize, progress: &Progress) -> Result<()> {
        self.sending.await_passage(bytes, progress)
    }

    pub fn await_receiving(&self, bytes: usize, progress: &Progress) -> Result<()> {
        self.receiving.await_passage(bytes, progress)
    }

    pub fn wrap(&self, stream: Stream) -> Stream {
        let (is_cut, cut) = (Arc::new(AtomicBool::new(false)), stream.cut);
        let paced = |pace: &Arc<Pace>| Gate { pace: pace.clone(), is_cut: is_cut.clone() };
        Stream {
            source: Box::new(Paced(stream.source, paced(&self.receiving))),
            sink: Box::new(Paced(stream.sink, paced(&self.sending))),
            cut: Arc::new(move || {
                is_cut.store(true, Relaxed);
                cut();
            }),
            ..stream
        }
    }
}

#[derive(Default)]
struct Pace {
    /// Zero for no limit.
    rate: AtomicU64,
    /// When the bytes that have passed so far are paid for.
    paid_at: Mutex<Option<Instant>>,
}

impl Pace {
    fn set(&self, rate: Option<u64>) {
        self.rate.store(rate.map_or(0, |rate| rate.max(LEAST_RATE)), Relaxed);
    }

    fn rate(&self) -> Option<u64> {
        Some(self.rate.load(Relaxed)).filter(|&rate| rate > 0)
    }

    fn await_passage(&self, bytes: usize, progress: &Progress) -> Result<()> {
        let Some(rate) = self.rate() else { return Ok(()) };
        (0..bytes).step_by(slice(rate)).try_for_each(|passed| {
            thread::sleep(self.charge(slice(rate).min(bytes - passed), rate, Instant::now()));
            progress.check()
        })
    }

    /// How long to wait for the passage of `bytes`.
    fn charge(&self, bytes: usize, rate: u64, now: Instant) -> Duration {
        let (mut paid_at, earliest) = (self.paid_at.lock(), now.checked_sub(CREDIT).unwrap_or(now));
        let from = paid_at.map_or(now, |paid_at| paid_at.max(earliest));
        paid_at.insert(from + Duration::from_secs_f64(bytes as f64 / rate as f64)).duration_since(now)
    }
}

fn slice(rate: u64) -> usize {
    (rate as f64 * SLICE.as_secs_f64()) as usize
}

struct Gate {
    pace: Arc<Pace>,
    is_cut: Arc<AtomicBool>,
}

impl Gate {
    /// Once the stream is cut, what is left in its buffers passes at once.
    fn rate(&self) -> Option<u64> {
        self.pace.rate().filter(|_| !self.is_cut.load(Relaxed))
    }

    fn pass(&self, bytes: usize) {
        if let Some(rate) = self.rate() {
            thread::sleep(self.pace.charge(bytes, rate, Instant::now()));
        }
    }
}

struct Paced<T>(T, Gate);

impl Read for Paced<Box<dyn Read + Send>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.1.rate().map_or(buffer.len(), |rate| slice(rate).min(buffer.len()));
        self.0.read(&mut buffer[..most]).inspect(|&read| self.1.pass(read))
    }
}

impl Sink for Paced<Box<dyn Sink>> {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let Some(rate) = self.1.rate() else { return self.0.send(bytes) };
        bytes.chunks(slice(rate)).try_for_each(|slice| {
            self.1.pass(slice.len());
            self.0.send(slice.to_vec())
        })
    }

    fn note_saving(&mut self, bytes: usize) {
        self.0.note_saving(bytes);
    }

    fn capacity(&self) -> Capacity {
        match (self.1.pace.rate(), self.0.capacity()) {
            (None, link) => link,
            (Some(rate), Capacity::BytesPerSecond(link)) => Capacity::BytesPerSecond(rate.min(link)),
            (Some(rate), _) => Capacity::BytesPerSecond(rate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_queue_for_the_rate_and_a_pause_earns_little() {
        let (pace, start) = (Pace::default(), Instant::now());
        let wait = |bytes, second| pace.charge(bytes, 1000, start + Duration::from_secs(second)).as_millis();
        assert_eq!([wait(500, 0), wait(1500, 0), wait(1000, 1)], [500, 2000, 2000]);
        assert_eq!(wait(1000, 60), 900);
    }
}
