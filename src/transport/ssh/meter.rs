//! What a link can carry, judged from the outside: by how fast ssh empties its pipe. No I/O.
//!
//! A peer that is slow to read looks like a slow link, and the slower the better its data compress. The
//! two differ in one thing: without compression, the slow peer gets its files just as fast. So unless the
//! rate is slow and steady, as only a link's is, some bytes are sent plain, and the outcome decides.

use std::time::{Duration, Instant};

use crate::session::stream::Capacity;

/// The pipe and ssh's window, which take this much at any speed.
const BUFFERED: u64 = 3 << 20;
const SAMPLE_BYTES: u64 = 4 << 20;
/// On a slow link a sample ends sooner, once it spans several of the steps in which that window opens.
const SLOW_SAMPLE: (Duration, u64) = (Duration::from_secs(1), 256 << 10);
/// A link that takes this much and is never full outruns its sender.
const NEVER_FULL: u64 = 16 << 20;
/// After this long with nothing to send, the link has stood idle.
const IDLE: Duration = Duration::from_secs(1);
/// How long a verdict stands.
const MEMORY: Duration = Duration::from_secs(30);
/// The samples that a verdict needs, and the most that a trial gets.
const SAMPLES: u32 = 3;
const TRIAL_SAMPLES: u32 = 6;
/// Bytes a second. Below this, a trial would take seconds.
const TOO_SLOW_TO_TRY: f64 = 3e6;
/// Above 100 Mbit/s. A slower link always has its data compressed.
const SLOW: f64 = 16e6;
/// Above 1 Gbit/s. A faster link never has: ssh itself is the limit there.
const FAST: f64 = 140e6;
/// Compression is kept if it moves files this many times as fast.
const WORTHWHILE: f64 = 1.5;

/// Bytes so far: as they were written, and as they were before compression.
#[derive(Clone, Copy, Default)]
struct Count {
    wire: u64,
    plain: u64,
}

/// The samples of one phase, in bytes a second. Whatever else limits a sample lowers it, so the best counts.
#[derive(Clone, Copy, Debug, Default)]
struct Rates {
    samples: u32,
    best: f64,
    worst: f64,
    best_plain: f64,
}

impl Rates {
    fn add(&mut self, wire: f64, plain: f64) {
        self.worst = if self.samples == 0 { wire } else { self.worst.min(wire) };
        (self.best, self.best_plain) = (self.best.max(wire), self.best_plain.max(plain));
        self.samples += 1;
    }

    fn is_a_slow_link(&self) -> bool {
        self.best < TOO_SLOW_TO_TRY || (self.best < SLOW && self.worst > 0.85 * self.best)
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Measuring,
    /// Compression is off, and had these rates.
    Trying(Rates),
    /// The verdict, and when it was reached.
    Compressed(Instant),
    Plain(Instant),
}

#[derive(Default)]
pub struct Meter {
    count: Count,
    last_write: Option<Instant>,
    /// The bytes written when the link last stood idle, or a trial began.
    resumed_at: u64,
    /// Where the open sample began.
    since: Option<(Instant, Count)>,
    rates: Rates,
    phase: Phase,
}

impl Meter {
    pub fn resume(&mut self, now: Instant) {
        if self.last_write.is_some_and(|last| now - last > IDLE) {
            self.await_buffers();
        }
    }

    /// No sample begins until the buffers hold only what is written from now on.
    fn await_buffers(&mut self) {
        (self.since, self.resumed_at) = (None, self.count.wire);
    }

    /// Compression has saved this much of what is about to be written.
    pub fn saved(&mut self, bytes: usize) {
        self.count.plain += bytes as u64;
    }

    pub fn wrote(&mut self, bytes: usize, now: Instant) {
        self.count.wire += bytes as u64;
        self.count.plain += bytes as u64;
        self.last_write = Some(now);
        match self.since {
            None if self.count.wire - self.resumed_at >= BUFFERED => self.since = Some((now, self.count)),
            Some((_, before)) if self.count.wire - before.wire >= NEVER_FULL => self.end_sample(now, false),
            _ => {}
        }
    }

    pub fn full(&mut self, now: Instant) {
        let Some((start, before)) = self.since else { return };
        let bytes = self.count.wire - before.wire;
        if bytes >= SAMPLE_BYTES || (now - start >= SLOW_SAMPLE.0 && bytes >= SLOW_SAMPLE.1) {
            self.end_sample(now, true);
        }
    }

    /// A sample that has not `filled` the pipe says only that the link was not the limit.
    fn end_sample(&mut self, now: Instant, filled: bool) {
        let Some((start, before)) = self.since.replace((now, self.count)) else { return };
        let rate = |bytes: u64| bytes as f64 / (now - start).as_secs_f64();
        let (wire, plain) = (rate(self.count.wire - before.wire), rate(self.count.plain - before.plain));
        if matches!(self.phase, Phase::Compressed(then) | Phase::Plain(then) if now - then > MEMORY) {
            // The next verdict rests on later samples, since this one may not have been compressed.
            (self.phase, self.rates) = (Phase::Measuring, Rates::default());
            return;
        }
        if !filled && wire < TOO_SLOW_TO_TRY && matches!(self.phase, Phase::Measuring) {
            return;
        }
        self.rates.add(wire, plain);
        if let Some(next) = self.next_phase(now, filled) {
            tracing::debug!(?next, rates = ?self.rates, "measured ssh");
            self.phase = next;
            if matches!(next, Phase::Trying(_)) {
                self.await_buffers();
            }
        }
    }

    fn next_phase(&mut self, now: Instant, filled: bool) -> Option<Phase> {
        let rates = self.rates;
        match self.phase {
            Phase::Measuring if rates.best >= FAST => Some(Phase::Plain(now)),
            Phase::Measuring if !filled => Some(Phase::Trying(std::mem::take(&mut self.rates))),
            Phase::Measuring if rates.samples < SAMPLES && rates.best < SLOW => None,
            Phase::Measuring if rates.is_a_slow_link() => Some(Phase::Compressed(now)),
            // Nothing is being saved, so a trial would show nothing.
            Phase::Measuring if rates.best_plain < WORTHWHILE * rates.best => Some(Phase::Compressed(now)),
            Phase::Measuring => Some(Phase::Trying(std::mem::take(&mut self.rates))),
            Phase::Trying(compressed) => {
                let keeps_up = rates.best >= SLOW && WORTHWHILE * rates.best > compressed.best_plain;
                let is_over = rates.samples >= if rates.best < SLOW { SAMPLES - 1 } else { TRIAL_SAMPLES };
                let is_plain = keeps_up || !filled || rates.best >= FAST;
                if is_plain { Some(Phase::Plain(now)) } else { is_over.then_some(Phase::Compressed(now)) }
            }
            Phase::Plain(_) if !filled || rates.best >= SLOW => {
                self.rates = Rates::default();
                None
            }
            // Several slow samples in a row: the link has become the limit.
            Phase::Plain(_) => (rates.samples >= SAMPLES).then_some(Phase::Compressed(now)),
            Phase::Compressed(_) => None,
        }
    }

    pub fn capacity(&self) -> Capacity {
        match self.phase {
            Phase::Trying(_) | Phase::Plain(_) => Capacity::Unlimited,
            // The compressor keeps the level that it has.
            _ if self.rates.samples == 0 => Capacity::Unknown,
            _ => Capacity::BytesPerSecond(self.rates.best as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: f64 = 1e6;

    /// Sends data that shrink `ratio` times for 20 s, to a peer whose pace varies up to `disk`. Returns the
    /// share of that time without compression.
    fn send(meter: &mut Meter, now: &mut Instant, link: f64, disk: f64, ratio: f64) -> f64 {
        let mut plain_ticks = 0;
        for tick in 0..2000 {
            let is_plain = meter.capacity() == Capacity::Unlimited;
            let (ratio, disk) = (if is_plain { 1.0 } else { ratio }, disk * [1.0, 0.7][tick / 70 % 2]);
            let wire = link.min(disk / ratio) / 100.0;
            plain_ticks += u32::from(is_plain);
            meter.full(*now);
            *now += Duration::from_millis(10);
            meter.saved((wire * (ratio - 1.0)) as usize);
            meter.wrote(wire as usize, *now);
        }
        f64::from(plain_ticks) / 2000.0
    }

    #[test]
    fn data_are_compressed_only_where_that_is_faster() {
        for (name, link, disk, ratio, plain_share) in [
            ("1 Mbit/s", 0.125, 300.0, 6.0, 0.0..=0.0),
            ("100 Mbit/s", 12.5, 300.0, 6.0, 0.0..=0.0),
            ("100 Mbit/s, and a slow disk", 12.5, 40.0, 6.0, 0.0..=0.06),
            ("a gigabit", 117.0, 400.0, 6.0, 0.0..=0.02),
            ("a gigabit, and logs", 117.0, 400.0, 30.0, 0.0..=0.02),
            ("a gigabit, and photos", 117.0, 400.0, 1.0, 0.0..=0.0),
            ("a gigabit, and a slow disk", 117.0, 40.0, 6.0, 0.85..=1.0),
            ("ssh is the limit", 200.0, 400.0, 6.0, 0.98..=1.0),
            ("the disk is the limit", 400.0, 120.0, 6.0, 0.95..=1.0),
        ] {
            let share = send(&mut Meter::default(), &mut Instant::now(), link * MB, disk * MB, ratio);
            assert!(plain_share.contains(&share), "{name}: {share}");
        }
    }

    #[test]
    fn the_verdict_follows_a_change_of_link() {
        let (mut meter, mut now) = (Meter::default(), Instant::now());
        for link in [400.0, 12.5] {
            send(&mut meter, &mut now, link * MB, 300.0 * MB, 6.0);
        }
        assert!(matches!(meter.capacity(), Capacity::BytesPerSecond(12_400_000..12_600_000)));
    }

    #[test]
    fn a_link_that_never_fills_is_not_taken_for_a_slow_one() {
        for (rate, expected) in [(1.0, Capacity::Unknown), (8.0, Capacity::Unlimited)] {
            let (mut meter, mut now) = (Meter::default(), Instant::now());
            for _ in 0..100 {
                now += Duration::from_secs_f64(1.0 / rate);
                meter.wrote(MB as usize, now);
            }
            assert_eq!(meter.capacity(), expected);
        }
    }

    #[test]
    fn what_the_buffers_take_is_no_sample() {
        let (mut meter, now) = (Meter::default(), Instant::now());
        for millisecond in 0..6 {
            meter.full(now + Duration::from_millis(millisecond));
            meter.wrote(1 << 20, now + Duration::from_millis(millisecond));
        }
        assert_eq!(meter.capacity(), Capacity::Unknown);
    }
}
