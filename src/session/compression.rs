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
/// The levels in use, each with the compressed bytes a second that it yields from source code on one
/// core of a recent server. Only the ratios matter once there is a measurement.
const LEVELS: [(i32, f64); 7] =
    [(1, 120e6), (3, 75e6), (5, 32e6), (6, 22e6), (8, 14e6), (12, 6e6), (17, 0.7e6)];
/// zstd's own default, for a link that has not been measured.
const DEFAULT_LEVEL: i32 = 3;
/// A level is taken up if it could fill the link this many times over, and kept while it can fill it at all.
const HEADROOM: f64 = 1.6;
/// Beyond 2 Gbit/s, the cores do more good moving bytes than shrinking them.
const FAST_LINK: f64 = 250e6;
/// The work that a measurement remembers: about as long as the transport's buffer can feed a link.
const MEMORY: Duration = Duration::from_millis(300);
/// A shorter frame cannot win back the longer header and the flush.
const MIN_FRAME: usize = 64;

/// The level for the next frame, or `None` to send it as it is. `pace` is how fast the compressor has
/// lately been yielding bytes, as a multiple of the figures in [`LEVELS`].
fn choose_level(capacity: Capacity, pace: f64, current: Option<i32>) -> Option<i32> {
    let link = match capacity {
        Capacity::Unlimited => return None,
        Capacity::Unknown => return current.or(Some(DEFAULT_LEVEL)),
        Capacity::BytesPerSecond(rate) => rate as f64,
    };
    let sustained = LEVELS
        .into_iter()
        .rev()
        .find(|&(level, output)| output * pace >= link * if Some(level) == current { 1.0 } else { HEADROOM });
    // The lowest level pays even on a link that it cannot fill, since each byte stands for several.
    sustained.or((link < FAST_LINK).then_some(LEVELS[0])).map(|(level, _)| level)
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
struct Pace {
    predicted: f64,
    taken: f64,
}

impl Default for Pace {
    fn default() -> Self {
        // As if the prediction had held for a while, so that one odd frame decides nothing.
        let prior = MEMORY.as_secs_f64() / 4.0;
        Self { predicted: prior, taken: prior }
    }
}

impl Pace {
    fn record(&mut self, level: i32, output: usize, taken: Duration) {
        let rate = LEVELS.iter().find(|known| known.0 == level).map_or(f64::INFINITY, |known| known.1);
        let kept = (-taken.div_duration_f64(MEMORY)).exp();
        self.predicted = self.predicted * kept + output as f64 / rate;
        self.taken = self.taken * kept + taken.as_secs_f64();
    }

    fn get(&self) -> f64 {
        self.predicted / self.taken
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
    pace: Pace,
}

impl Compressor {
    /// The level that suits this frame, if it is worth compressing.
    pub fn level_for(&self, frame: &[u8], capacity: Capacity) -> Option<i32> {
        let level = choose_level(capacity, self.pace.get(), self.level)?;
        (frame.len() >= MIN_FRAME && !looks_random(frame)).then_some(level)
    }

    /// Appends the compressed frame to `out`.
    pub fn compress(&mut self, frame: &[u8], level: i32, out: &mut Vec<u8>) -> io::Result<Coding> {
        let failed = |code| io::Error::other(format!("zstd failed: {}", zstd_safe::get_error_name(code)));
        let context = self.context.get_or_insert_with(CCtx::create);
        let coding =
            if self.level.replace(level) == Some(level) { Coding::Continues } else { Coding::Starts };
        if coding == Coding::Starts {
            tracing::debug!(level, pace = self.pace.get(), "compressing");
            context.reset(ResetDirective::SessionAndParameters).map_err(failed)?;
            for parameter in parameters(level) {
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
        self.pace.record(level, out.len() - start, began.elapsed());
        Ok(coding)
    }
}

fn parameters(level: i32) -> Vec<CParameter> {
    let mut parameters = vec![CParameter::CompressionLevel(level), CParameter::WindowLog(WINDOW_LOG)];
    if level > 8 {
        // These levels' own tables take 40 MiB or more. Capped, they take 12 at most.
        parameters.extend([CParameter::HashLog(20), CParameter::ChainLog(21)]);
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
