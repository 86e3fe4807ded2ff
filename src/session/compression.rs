//! One zstd stream across frames, at the highest level that still keeps the link full.
//!
//! Each frame is flushed, so it can be read as soon as it arrives, and may refer to the frames before
//! it. zstd keeps one level for a whole stream, so a change of level abandons the stream and starts
//! another. That forgets the history, which is why [`choose_level`] is slow to change its mind.

use std::io::{self, BufRead};
use std::time::{Duration, Instant};

use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::ZSTD_e_flush;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::stream::Capacity;

/// 8 MiB of history, on each side. The reader refuses a stream that asks for more.
const WINDOW_LOG: u32 = 23;
/// A side that only asks for content sends no frame this long. Until one does, a stream keeps 256 KiB of
/// history and a low level, which saves both sides most of their memory.
const BULK: usize = 8 << 10;
const NARROW_WINDOW_LOG: u32 = 18;
/// The levels in use, and the speed of each on the Linux source tree, on one core of a recent server.
const LEVELS: [(i32, Speed); 7] = [
    (1, Speed { input: 650e6, output: 114e6 }),
    (3, Speed { input: 470e6, output: 74e6 }),
    (5, Speed { input: 250e6, output: 36e6 }),
    (6, Speed { input: 157e6, output: 21.5e6 }),
    (8, Speed { input: 102e6, output: 13.5e6 }),
    (12, Speed { input: 64e6, output: 8.4e6 }),
    (16, Speed { input: 10e6, output: 1.2e6 }),
];
/// zstd's own default, for a link that has not been measured.
const DEFAULT_LEVEL: i32 = 3;
/// A level is taken up if it could fill the link this many times over, and kept while it can fill it at
/// all. That leaves a third of the core to the rest of the sync, and keeps changes of level rare.
const HEADROOM: f64 = 1.6;
/// Compression competes for cores with the work that feeds it, so it must beat the link by this much.
const MIN_GAIN: f64 = 2.5;
/// The work that a measurement remembers: about as long as the transport's buffer can feed a link.
const MEMORY: Duration = Duration::from_millis(300);
/// Nothing is measured while compression is off, so after this long it gets another try.
const RETRY: Duration = Duration::from_secs(5);
/// A shorter frame cannot win back the longer header and the flush.
const MIN_FRAME: usize = 64;

/// Bytes a second into and out of the compressor, or the ratio of two such speeds.
#[derive(Clone, Copy, Debug)]
struct Speed {
    input: f64,
    output: f64,
}

/// The level for the next frame, or `None` to send it as it is. `pace` is the compressor's recent speed,
/// as a multiple of that in [`LEVELS`].
fn choose_level(capacity: Capacity, pace: Speed, current: Option<i32>) -> Option<i32> {
    let link = match capacity {
        Capacity::Unlimited => return None,
        Capacity::Unknown => return current.or(Some(DEFAULT_LEVEL)),
        Capacity::BytesPerSecond(rate) => rate as f64,
    };
    let fills_link = |&(level, speed): &(i32, Speed)| {
        speed.output * pace.output >= link * if Some(level) == current { 1.0 } else { HEADROOM }
    };
    // The lowest level can pay on a link that it does not fill, since each byte stands for several.
    let beats_link = |(_, speed): &(i32, Speed)| speed.input * pace.input >= link * MIN_GAIN;
    LEVELS.into_iter().rfind(fills_link).or(Some(LEVELS[0]).filter(beats_link)).map(|(level, _)| level)
}

/// Whether a sample of the frame has every byte value about equally often, as compressed and encrypted
/// data do. It takes microseconds, where zstd would take most of a millisecond to find out.
fn looks_random(frame: &[u8]) -> bool {
    const STRIPES: usize = 128;
    const STRIPE: usize = 128;
    const SAMPLE: usize = STRIPES * STRIPE;
    if frame.len() < SAMPLE {
        return false;
    }
    let mut counts = [0; 256];
    for stripe in frame.chunks_exact(frame.len() / STRIPES).take(STRIPES) {
        stripe[..STRIPE].iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    }
    // Pearson's chi-squared. Random bytes score 255, give or take 23; with 3% of text among them, over 500.
    let expected = SAMPLE / 256;
    counts.iter().map(|&count: &usize| count.abs_diff(expected).pow(2)).sum::<usize>() / expected < 500
}

/// Compares the time that recent frames took with what [`LEVELS`] predicts. It is wall time, so a busy
/// machine counts as a slow one.
struct Meter {
    /// Seconds, as are the next two. All three fade over [`MEMORY`].
    taken: f64,
    predicted_from_input: f64,
    predicted_from_output: f64,
    updated: Instant,
}

impl Default for Meter {
    fn default() -> Self {
        // As if the prediction had held for a while, so that one odd frame decides nothing.
        let prior = MEMORY.as_secs_f64() / 4.0;
        Self {
            taken: prior,
            predicted_from_input: prior,
            predicted_from_output: prior,
            updated: Instant::now(),
        }
    }
}

impl Meter {
    fn record(&mut self, level: i32, input: usize, output: usize, taken: Duration) {
        let (_, speed) =
            LEVELS.into_iter().find(|known| known.0 == level).expect("a level comes from the table");
        let kept = (-taken.div_duration_f64(MEMORY)).exp();
        self.taken = self.taken * kept + taken.as_secs_f64();
        self.predicted_from_input = self.predicted_from_input * kept + input as f64 / speed.input;
        self.predicted_from_output = self.predicted_from_output * kept + output as f64 / speed.output;
        self.updated = Instant::now();
    }

    fn pace(&self) -> Speed {
        Speed {
            input: self.predicted_from_input / self.taken,
            output: self.predicted_from_output / self.taken,
        }
    }
}

/// How a frame's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Plain = 0,
    /// The start of a zstd stream, which replaces any earlier one.
    Starts = 1,
    Continues = 2,
}

#[derive(Default)]
pub(super) struct Compressor {
    context: Option<CCtx<'static>>,
    /// The level of the open stream.
    level: Option<i32>,
    has_bulk: bool,
    meter: Meter,
}

impl Compressor {
    /// The level that suits this frame, if it is worth compressing.
    pub fn level_for(&mut self, frame: &[u8], capacity: Capacity) -> Option<i32> {
        if frame.len() >= BULK && !std::mem::replace(&mut self.has_bulk, true) {
            self.level = None;
        }
        let level = choose_level(capacity, self.meter.pace(), self.level);
        let level = level.map(|level| if self.has_bulk { level } else { level.min(DEFAULT_LEVEL) });
        if level.is_none() && self.meter.updated.elapsed() > RETRY {
            self.meter = Meter::default();
        }
        level.filter(|_| frame.len() >= MIN_FRAME && !looks_random(frame))
    }

    /// Appends the compressed frame to `out`.
    pub fn compress(&mut self, frame: &[u8], level: i32, out: &mut Vec<u8>) -> io::Result<Coding> {
        let failed = |code| io::Error::other(format!("zstd failed: {}", zstd_safe::get_error_name(code)));
        let context = self.context.get_or_insert_with(CCtx::create);
        let coding =
            if self.level.replace(level) == Some(level) { Coding::Continues } else { Coding::Starts };
        if coding == Coding::Starts {
            tracing::debug!(level, pace = ?self.meter.pace(), "compressing");
            context.reset(ResetDirective::SessionAndParameters).map_err(failed)?;
            for parameter in parameters(level, if self.has_bulk { WINDOW_LOG } else { NARROW_WINDOW_LOG }) {
                context.set_parameter(parameter).map_err(failed)?;
            }
        }
        let (began, start) = (Instant::now(), out.len());
        let mut input = InBuffer::around(frame);
        loop {
            out.reserve(zstd_safe::compress_bound(frame.len() - input.pos()));
            let mut output = OutBuffer::around_pos(out, out.len());
            if context.compress_stream2(&mut output, &mut input, ZSTD_e_flush).map_err(failed)? == 0 {
                break;
            }
        }
        self.meter.record(level, frame.len(), out.len() - start, began.elapsed());
        Ok(coding)
    }
}

fn parameters(level: i32, window_log: u32) -> Vec<CParameter> {
    let mut parameters = vec![CParameter::CompressionLevel(level), CParameter::WindowLog(window_log)];
    if level > 8 {
        // These levels' own tables take over 30 MiB. Capped, the whole context stays under 20.
        parameters.extend([CParameter::HashLog(if level > 12 { 19 } else { 20 }), CParameter::ChainLog(21)]);
    }
    parameters
}

#[derive(Default)]
pub(super) struct Decompressor(Option<DCtx<'static>>);

impl Decompressor {
    /// Reads all of `input`, which must yield exactly `len` bytes.
    pub fn decompress(&mut self, coding: Coding, mut input: impl BufRead, len: usize) -> io::Result<Vec<u8>> {
        let failed = |code| damaged(zstd_safe::get_error_name(code));
        if coding == Coding::Starts {
            let context = self.0.get_or_insert_with(DCtx::create);
            context.reset(ResetDirective::SessionOnly).map_err(failed)?;
            context.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).map_err(failed)?;
        }
        let context = self.0.as_mut().ok_or_else(|| damaged("it continues a stream that never started"))?;
        // The spare byte shows a frame that yields too much, and lets zstd empty its own buffer.
        let mut frame = Vec::with_capacity(len + 1);
        loop {
            let mut bytes = InBuffer::around(input.fill_buf()?);
            if bytes.src.is_empty() {
                return Ok(frame);
            }
            let filled = frame.len();
            context
                .decompress_stream(&mut OutBuffer::around_pos(&mut frame, filled), &mut bytes)
                .map_err(failed)?;
            let used = bytes.pos();
            input.consume(used);
            if frame.len() > len {
                return Err(damaged("it is longer than its header says"));
            }
        }
    }
}

pub(super) fn damaged(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer sent a damaged compressed frame: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::samples::{log, noise};

    #[test]
    fn the_level_follows_the_link_and_the_pace() {
        let mbit = |rate: u64| Capacity::BytesPerSecond(rate * 125_000);
        let cases = [
            ("one machine", Capacity::Unlimited, (1.0, 1.0), Some(6), None),
            ("a new link", Capacity::Unknown, (1.0, 1.0), None, Some(3)),
            ("a satellite", mbit(1), (1.0, 1.0), None, Some(16)),
            ("a home uplink", mbit(20), (1.0, 1.0), None, Some(12)),
            ("100 Mbit/s", mbit(100), (1.0, 1.0), None, Some(6)),
            ("a dip keeps the level", mbit(100), (0.7, 0.7), Some(6), Some(6)),
            ("but would not earn it", mbit(100), (0.7, 0.7), Some(5), Some(5)),
            ("data that shrinks 20 times", mbit(100), (1.3, 0.4), Some(6), Some(3)),
            ("data that shrinks 4 times", mbit(100), (0.9, 1.6), Some(6), Some(8)),
            ("a gigabit", mbit(1000), (1.0, 1.0), None, Some(1)),
            ("a gigabit and a slow core", mbit(1000), (0.15, 0.15), Some(1), None),
            ("ten gigabits", mbit(10_000), (1.0, 1.0), Some(1), None),
        ];
        for (name, capacity, (input, output), current, expected) in cases {
            assert_eq!(choose_level(capacity, Speed { input, output }, current), expected, "{name}");
        }
    }

    #[test]
    fn the_meter_settles_on_the_recent_pace() {
        let mut meter = Meter::default();
        (0..300).for_each(|_| meter.record(1, 6_500_000, 570_000, Duration::from_millis(10)));
        let Speed { input, output } = meter.pace();
        assert!((input - 1.0).abs() < 0.01 && (output - 0.5).abs() < 0.01, "{input} {output}");
    }

    #[test]
    fn only_noise_looks_random() {
        assert!((0..20).all(|seed| looks_random(&noise(seed, 16_384 + 9999 * seed as usize))));
        assert!(!looks_random(&[noise(0, 950_000), log(0, 50_000)].concat()));
        assert!(!looks_random(&[]));
    }

    #[test]
    fn no_level_takes_more_than_20_mib() {
        for (level, _) in LEVELS {
            let mut compressor = Compressor::default();
            compressor.compress(&log(0, 999), level, &mut Vec::new()).unwrap();
            assert!(compressor.context.unwrap().sizeof() <= 20 << 20, "level {level}");
        }
    }
}
