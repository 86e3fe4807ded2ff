//! What a link can carry, judged from the outside: by how fast ssh empties its pipe. No I/O.
//!
//! Between two moments at which the pipe was full, ssh took exactly what was written. A peer that is
//! slow to read looks like a slow link, and the slower the better its data compress. So the best recent
//! sample counts, and on a fast link some are taken with compression off.

use std::time::{Duration, Instant};

use crate::session::stream::Capacity;

/// Twice ssh's window, within which it takes bytes at any speed.
const SAMPLE_BYTES: u64 = 4 << 20;
/// On a slow link a sample ends sooner, once it spans several of the steps in which that window opens.
const SLOW_SAMPLE: (Duration, u64) = (Duration::from_secs(1), 256 << 10);
const MEMORY: Duration = Duration::from_secs(30);
/// From this rate up, a trial of this many plain bytes costs well under a second.
const TRIAL_RATE: u64 = 30_000_000;
const TRIAL_BYTES: u64 = 24 << 20;
/// After this long with nothing to send, the link has stood idle.
const IDLE: Duration = Duration::from_secs(1);
/// A link that takes this much and is never full outruns its sender.
const NEVER_FULL: u64 = 16 << 20;

#[derive(Default)]
pub struct Meter {
    written: u64,
    last_write: Option<Instant>,
    /// When the open sample began, and `written` then.
    since: Option<(Instant, u64)>,
    /// The best rate, and when the first sample that it stands for was taken.
    best: Option<(u64, Instant)>,
    /// What `written` is at the end of the trial, if there has been one since then.
    trial_end: Option<u64>,
}

impl Meter {
    pub fn resume(&mut self, now: Instant) {
        self.since.take_if(|_| self.last_write.is_some_and(|last| now - last > IDLE));
    }

    pub fn wrote(&mut self, bytes: usize, now: Instant) {
        self.written += bytes as u64;
        self.last_write = Some(now);
        if self.has_outrun_sender() {
            self.forget_stale(now);
        }
    }

    pub fn full(&mut self, now: Instant) {
        let (start, before) = *self.since.get_or_insert((now, self.written));
        let (time, bytes) = (now - start, self.written - before);
        if bytes >= SAMPLE_BYTES || (time >= SLOW_SAMPLE.0 && bytes >= SLOW_SAMPLE.1) {
            self.record((bytes as f64 / time.as_secs_f64()) as u64, now);
            self.since = Some((now, self.written));
        }
    }

    fn record(&mut self, rate: u64, now: Instant) {
        self.forget_stale(now);
        let (best, _) = self.best.get_or_insert((rate, now));
        *best = rate.max(*best);
        if rate >= TRIAL_RATE {
            self.trial_end.get_or_insert(self.written + TRIAL_BYTES);
        }
    }

    fn forget_stale(&mut self, now: Instant) {
        if self.best.take_if(|(_, first)| now - *first > MEMORY).is_some() {
            self.trial_end = None;
        }
    }

    fn has_outrun_sender(&self) -> bool {
        self.written - self.since.map_or(0, |(_, before)| before) > NEVER_FULL
    }

    /// A wrong guess of "unlimited" corrects itself: the sender stops compressing, and the pipe fills.
    pub fn capacity(&self) -> Capacity {
        match self.best {
            _ if self.trial_end.is_some_and(|end| self.written < end) => Capacity::Unlimited,
            Some((rate, _)) => Capacity::BytesPerSecond(rate),
            None if self.has_outrun_sender() => Capacity::Unlimited,
            None => Capacity::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps a link of this rate full for a while.
    fn saturate(meter: &mut Meter, now: &mut Instant, rate: usize, seconds: u32) {
        meter.resume(*now);
        for _ in 0..seconds * 100 {
            meter.full(*now);
            *now += Duration::from_millis(10);
            meter.wrote(rate / 100, *now);
        }
    }

    fn is_about(capacity: Capacity, rate: u64) -> bool {
        matches!(capacity, Capacity::BytesPerSecond(measured) if measured.abs_diff(rate) < rate / 100)
    }

    #[test]
    fn a_full_pipe_gives_the_rate_of_the_link_and_a_slow_reader_does_not_lower_it() {
        for rate in [125_000, 12_500_000] {
            let (mut meter, mut now) = (Meter::default(), Instant::now());
            saturate(&mut meter, &mut now, rate, 5);
            assert!(is_about(meter.capacity(), rate as u64));
            saturate(&mut meter, &mut now, rate / 2, 10);
            assert!(is_about(meter.capacity(), rate as u64));
            saturate(&mut meter, &mut now, rate / 2, 30);
            assert!(is_about(meter.capacity(), rate as u64 / 2), "a lasting change counts");
        }
    }

    #[test]
    fn a_fast_link_is_tried_without_compression() {
        let (mut meter, mut now) = (Meter::default(), Instant::now());
        meter.full(now);
        now += Duration::from_millis(100);
        meter.wrote(5_000_000, now);
        meter.full(now);
        assert_eq!(meter.capacity(), Capacity::Unlimited);
        saturate(&mut meter, &mut now, 300_000_000, 1);
        assert!(is_about(meter.capacity(), 300_000_000));
    }

    #[test]
    fn a_link_that_never_fills_is_taken_for_a_fast_one() {
        let mut meter = Meter::default();
        meter.wrote(1 << 20, Instant::now());
        assert_eq!(meter.capacity(), Capacity::Unknown);
        meter.wrote(16 << 20, Instant::now());
        assert_eq!(meter.capacity(), Capacity::Unlimited);
    }
}
