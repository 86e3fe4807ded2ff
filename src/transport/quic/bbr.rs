//! A model of the path, after BBR: send at the rate that it delivers, and keep its queue short.
//!
//! Loss alone does not slow it, so radio links stay usable. Loss that is heavy, or that comes with a long
//! queue, makes it back off as TCP does. No I/O and no clock: events come in, a rate and a window come out.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub const PACKET: u64 = 1500;
/// More than TCP's ten packets, but paced. It carries most small syncs in one round trip,
/// and still fits in the pipe and queue of 1 Mbit/s at 600 ms.
pub const INITIAL_WINDOW: u64 = 64 * PACKET;
/// Holds the packets between two acks, with some to spare.
const MIN_WINDOW: u64 = 20 * PACKET;
/// How long an ack may be held up by a timer or a busy processor. On a LAN it outweighs the round trip.
const ACK_JITTER: Duration = Duration::from_millis(3);

/// The least pacing gain that doubles the rate each round, 4 ln 2.
const STARTUP_GAIN: f64 = 2.77;
/// One round probes for more, the next drains the queue that this made, and six cruise.
const CYCLE: [f64; 8] = [1.25, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
/// In units of the pipe. BBR's 2 would just overflow the common queue of one round trip.
const WINDOW_GAIN: f64 = 1.75;
/// The bandwidth is the best of this many rounds, which spans a cycle.
const BANDWIDTH_ROUNDS: usize = 10;
/// As in BBR: how long a minimum round trip is believed, and how long it takes to measure anew.
const MIN_RTT_LIFE: Duration = Duration::from_secs(10);
const PROBE_RTT_TIME: Duration = Duration::from_millis(200);
/// A round that loses more than this share, and more than a few packets, overflowed a queue.
/// At 1% random loss, about one round in 500 does so by chance, at worst.
const HEAVY_LOSS: (f64, u64) = (0.03, 8 * PACKET);
/// How long the best rate stands for the link's capacity.
const CAPACITY_LIFE: Duration = Duration::from_secs(5);
/// Bounds the memory for a peer that never acknowledges. Beyond it, some sends give no sample.
const MAX_FLIGHTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Doubling, until the bandwidth has stayed near `plateau` for some rounds.
    Startup {
        plateau: f64,
        rounds: u32,
    },
    Cycle {
        step: usize,
        since: Instant,
    },
    /// Holding back, so that the queue empties and shows the true round trip.
    ProbeRtt {
        until: Instant,
    },
}

/// How far delivery had come at some moment.
#[derive(Clone, Copy)]
struct Progress {
    bytes: u64,
    at: Instant,
    /// When the newest of those bytes had been sent.
    sent_at: Instant,
}

/// A batch of packets on its way.
struct Flight {
    sent_at: Instant,
    before: Progress,
    /// The sender had run out of data, so a low rate says nothing about the path.
    app_limited: bool,
}

#[derive(Clone, Copy, Default)]
struct Round {
    /// Bytes delivered when it began. It ends with the ack of a packet sent after that.
    start: u64,
    lost: u64,
    /// A loss came with a long queue, so it was hardly a random one.
    lost_in_queue: bool,
    most_in_flight: u64,
    best_rate: f64,
    /// Some sample was limited by the path alone.
    saturated: bool,
}

pub struct Bbr {
    mode: Mode,
    delivered: Progress,
    flights: VecDeque<Flight>,
    /// When the newest packet in the current ack was sent.
    newest_acked: Option<Instant>,
    /// Sends are app-limited until more than this is delivered.
    app_limited_until: u64,
    is_idle: bool,
    round: Round,
    /// The best rate of each recent round, in bytes a second.
    rates: VecDeque<f64>,
    min_rtt: Option<(Duration, Instant)>,
    last_rtt: Duration,
    lost_since_probe: bool,
    /// The bytes in flight that the path has been seen to bear.
    ceiling: u64,
    capacity: (f64, Instant),
    window: u64,
}

impl Bbr {
    pub fn new(now: Instant) -> Self {
        Self {
            mode: Mode::Startup { plateau: 0.0, rounds: 0 },
            delivered: Progress { bytes: 0, at: now, sent_at: now },
            flights: VecDeque::new(),
            newest_acked: None,
            app_limited_until: 0,
            is_idle: true,
            round: Round::default(),
            rates: VecDeque::new(),
            min_rtt: None,
            last_rtt: Duration::ZERO,
            lost_since_probe: false,
            ceiling: u64::MAX,
            capacity: (0.0, now),
            window: INITIAL_WINDOW,
        }
    }

    pub fn window(&self) -> u64 {
        self.window
    }

    /// In bytes a second, and never zero.
    pub fn pacing_rate(&self) -> f64 {
        let rate = match self.mode {
            Mode::Startup { .. } => {
                let first_guess = INITIAL_WINDOW as f64 / self.rtt().as_secs_f64();
                let gain = if self.has_queue() { CYCLE[0] } else { STARTUP_GAIN };
                gain * self.bandwidth().max(first_guess)
            }
            Mode::Cycle { step, .. } => CYCLE[step] * self.bandwidth(),
            Mode::ProbeRtt { .. } => self.bandwidth(),
        };
        rate.max(2.0 * PACKET as f64)
    }

    /// The link's rate in bytes a second, once it has been filled.
    pub fn capacity(&self) -> Option<u64> {
        match self.mode {
            // Startup goes on for some rounds after a queue has shown that the link is full.
            // On a LAN, such a queue is more likely to wait for a processor.
            Mode::Startup { rounds, .. } => {
                let is_full = rounds > 0 || (self.round.saturated && self.has_queue());
                (is_full && self.rtt() > ACK_JITTER).then(|| self.bandwidth() as u64)
            }
            Mode::Cycle { .. } | Mode::ProbeRtt { .. } => Some(self.capacity.0 as u64),
        }
    }

    /// Without a sample, nothing suggests that it is short.
    pub fn min_rtt(&self) -> Duration {
        self.min_rtt.map_or(Duration::MAX, |(rtt, _)| rtt)
    }

    pub fn delivered(&self) -> u64 {
        self.delivered.bytes
    }

    pub fn sent(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_idle) {
            // The pause is no part of the next sample.
            (self.delivered.at, self.delivered.sent_at) = (now, now);
        }
        if self.flights.len() < MAX_FLIGHTS {
            let app_limited = self.delivered.bytes <= self.app_limited_until;
            self.flights.push_back(Flight { sent_at: now, before: self.delivered, app_limited });
        }
    }

    /// One packet of an ack. [`Self::end_of_ack`] follows the last.
    pub fn acked(&mut self, sent_at: Instant, bytes: u64) {
        self.delivered.bytes += bytes;
        self.newest_acked = self.newest_acked.max(Some(sent_at));
    }

    pub fn end_of_ack(&mut self, now: Instant, in_flight: u64, out_of_data: bool) {
        let Some(sent_at) = self.newest_acked.take() else { return };
        (self.delivered.at, self.delivered.sent_at) = (now, sent_at);
        self.is_idle = in_flight == 0;
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
        if out_of_data || matches!(self.mode, Mode::ProbeRtt { .. }) {
            self.app_limited_until = self.delivered.bytes + in_flight;
        }
        self.sample_rtt(now, now.saturating_duration_since(sent_at));
        self.sample_rate(now, sent_at);
        self.step(now, in_flight);
        self.size_window();
    }

    pub fn lost(&mut self, now: Instant, bytes: u64, nothing_gets_through: bool) {
        self.round.lost += bytes;
        self.lost_since_probe = true;
        self.round.lost_in_queue |= self.has_long_queue();
        if nothing_gets_through {
            // After an outage the path may be another one, so start over, gently.
            *self = Self { delivered: self.delivered, ceiling: MIN_WINDOW, ..Self::new(now) };
            self.round.start = self.delivered.bytes;
            self.size_window();
        }
    }

    fn is_starting(&self) -> bool {
        matches!(self.mode, Mode::Startup { .. })
    }

    fn bandwidth(&self) -> f64 {
        self.rates.iter().copied().fold(self.round.best_rate, f64::max)
    }

    /// Before the first sample it is tiny, so that the handshake is not paced.
    fn rtt(&self) -> Duration {
        self.min_rtt.map_or(Duration::ZERO, |(rtt, _)| rtt).max(Duration::from_micros(10))
    }

    fn has_queue(&self) -> bool {
        self.last_rtt > self.rtt() * 9 / 8 + ACK_JITTER
    }

    /// Longer than our own probing makes it.
    fn has_long_queue(&self) -> bool {
        self.last_rtt > self.rtt() * 4 / 3 + ACK_JITTER
    }

    /// The bytes that fill the path `gain` times over.
    fn pipe(&self, gain: f64) -> u64 {
        (self.bandwidth() * (gain * self.rtt().as_secs_f64() + ACK_JITTER.as_secs_f64())) as u64
    }

    fn sample_rtt(&mut self, now: Instant, rtt: Duration) {
        self.last_rtt = rtt;
        // A sample near the minimum confirms it, so a flow alone on a clean link never has to probe.
        // After a loss it does not: the minimum may itself include another flow's standing queue.
        let confirms = !self.has_queue() && !self.lost_since_probe;
        let (least, seen) = self.min_rtt.get_or_insert((rtt, now));
        *least = rtt.min(*least);
        if confirms {
            *seen = now;
        } else if now.saturating_duration_since(*seen) > MIN_RTT_LIFE {
            let probe = Mode::ProbeRtt { until: now + 2 * rtt + PROBE_RTT_TIME };
            (*least, *seen, self.lost_since_probe) = (rtt, now, false);
            if !self.is_starting() {
                self.mode = probe;
            }
        }
    }

    fn sample_rate(&mut self, now: Instant, sent_at: Instant) {
        // The newest batch stays, as the next ack may cover more of it.
        while self.flights.pop_front_if(|flight| flight.sent_at < sent_at).is_some() {}
        let Some(&Flight { before, app_limited, .. }) = self.flights.front().filter(|f| f.sent_at == sent_at)
        else {
            return;
        };
        // Acks can bunch up, but data cannot arrive faster than it was sent.
        let interval =
            now.saturating_duration_since(before.at).max(sent_at.saturating_duration_since(before.sent_at));
        let rate = (self.delivered.bytes - before.bytes) as f64 / interval.max(self.rtt()).as_secs_f64();
        self.round.best_rate = self.round.best_rate.max(rate);
        self.round.saturated |= !app_limited;
        if before.bytes >= self.round.start {
            self.end_round(now);
        }
    }

    fn end_round(&mut self, now: Instant) {
        let bandwidth = self.bandwidth();
        let round =
            std::mem::replace(&mut self.round, Round { start: self.delivered.bytes, ..Round::default() });
        if round.saturated || round.best_rate >= bandwidth {
            if self.rates.len() == BANDWIDTH_ROUNDS {
                self.rates.pop_front();
            }
            self.rates.push_back(round.best_rate);
            if bandwidth >= self.capacity.0 || now.saturating_duration_since(self.capacity.1) > CAPACITY_LIFE
            {
                self.capacity = (bandwidth, now);
            }
        }

        let sent = self.delivered.bytes - round.start + round.lost;
        let is_heavy = round.lost > HEAVY_LOSS.1.max((HEAVY_LOSS.0 * sent as f64) as u64);
        let overflowed = is_heavy || round.lost_in_queue;
        if overflowed {
            // Cubic's factor. The floor keeps a link with heavy random loss full, and yields in a shared queue.
            let floor_gain = if round.lost_in_queue { 0.75 } else { 1.25 };
            let floor = (floor_gain * bandwidth * self.rtt().as_secs_f64()) as u64;
            self.ceiling = (round.most_in_flight.min(self.window) * 7 / 10).max(floor).max(MIN_WINDOW);
        } else if self.is_starting() {
            self.ceiling = self.ceiling.saturating_mul(2);
        } else if self.window == self.ceiling {
            // Beside other flows it grows about as TCP's window does, and on a free link much faster.
            self.ceiling += if self.has_queue() { PACKET } else { self.ceiling / 32 };
        }

        if let Mode::Startup { plateau, rounds } = self.mode {
            self.mode = match bandwidth >= 1.25 * plateau {
                true => Mode::Startup { plateau: bandwidth, rounds: 0 },
                false if !round.saturated => self.mode,
                false if overflowed || self.has_long_queue() || rounds == 2 => {
                    Mode::Cycle { step: 1, since: now }
                }
                false => Mode::Startup { plateau, rounds: rounds + 1 },
            };
        }
    }

    fn step(&mut self, now: Instant, in_flight: u64) {
        match self.mode {
            Mode::Cycle { step, since } => {
                let rounds = now.saturating_duration_since(since).div_duration_f64(self.rtt() + ACK_JITTER);
                // Draining ends when the queue is gone, or has proved to be someone else's.
                let is_done = if CYCLE[step] < 1.0 {
                    in_flight <= self.pipe(1.0) || rounds > 3.0
                } else {
                    rounds > 1.0
                };
                if is_done {
                    self.mode = Mode::Cycle { step: (step + 1) % CYCLE.len(), since: now };
                }
            }
            Mode::ProbeRtt { until } if now >= until => self.mode = Mode::Cycle { step: 0, since: now },
            Mode::Startup { .. } | Mode::ProbeRtt { .. } => {}
        }
    }

    fn size_window(&mut self) {
        let wanted = match self.mode {
            Mode::Startup { .. } if self.has_queue() => self.pipe(WINDOW_GAIN).max(self.window),
            // It may run ahead of the measured rate, which lags by a round, but at most doubles in one.
            Mode::Startup { .. } => (self.pipe(WINDOW_GAIN) + INITIAL_WINDOW / 2)
                .max(INITIAL_WINDOW)
                .min(INITIAL_WINDOW + self.delivered.bytes),
            Mode::Cycle { .. } => self.pipe(WINDOW_GAIN),
            Mode::ProbeRtt { .. } => self.pipe(0.5),
        };
        self.window = wanted.min(self.ceiling).max(MIN_WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends for 20 simulated seconds through a queue of one round trip, losing every `lose_every`th
    /// packet. Returns the share of the link that was used, and the share of packets that overflowed.
    fn simulate(megabits: f64, rtt_ms: u64, lose_every: u64) -> (f64, f64) {
        let (rate, rtt) = (megabits * 125e3, Duration::from_millis(rtt_ms));
        let time_at = |rate: f64| Duration::from_secs_f64(PACKET as f64 / rate);
        let start = Instant::now();
        let (mut model, mut next_send, mut link_free) = (Bbr::new(start), start, start);
        // When the sender learns a packet's fate, when it was sent, and whether it arrived.
        let mut fates = VecDeque::from([(start, start - rtt, true)]);
        let (mut sent, mut overflowed) = (0, 0);
        for now in (0..400_000).map(|tick| start + Duration::from_micros(50) * tick) {
            while let Some((_, sent_at, arrived)) = fates.pop_front_if(|fate| fate.0 <= now) {
                if arrived {
                    model.acked(sent_at, PACKET);
                    model.end_of_ack(now, fates.len() as u64 * PACKET, false);
                } else {
                    model.lost(now, PACKET, false);
                }
            }
            if now >= next_send && (fates.len() as u64 + 1) * PACKET <= model.window() {
                model.sent(now);
                sent += 1;
                next_send = next_send.max(now - time_at(rate)) + time_at(model.pacing_rate());
                let has_room = link_free <= now + rtt;
                let arrives = has_room && sent % lose_every != 0;
                overflowed += u64::from(!has_room);
                link_free = link_free.max(now) + if arrives { time_at(rate) } else { Duration::ZERO };
                fates.push_back((link_free + rtt, now, arrives));
            }
        }
        let capacity = model.capacity().unwrap() as f64;
        assert!((0.9..1.1).contains(&(capacity / rate)), "{capacity} for {rate}");
        (model.delivered() as f64 / (20.0 * rate), overflowed as f64 / sent as f64)
    }

    #[test]
    fn fills_a_link_without_flooding_it() {
        for (megabits, rtt_ms, lose_every) in
            [(100.0, 50, u64::MAX), (100.0, 50, 100), (100.0, 50, 20), (1.0, 600, u64::MAX), (20.0, 200, 100)]
        {
            let (used, overflowed) = simulate(megabits, rtt_ms, lose_every);
            assert!(used > 0.9 && overflowed < 0.005, "{megabits} Mbit/s, {rtt_ms} ms: {used}, {overflowed}");
        }
    }
}
