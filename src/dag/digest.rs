//! Reads a file, cuts it and hashes it, on all cores.
//!
//! A chunk depends only on where it starts. So a large file is split into segments, and each is cut
//! on the guess that a chunk starts where the segment does. The guess is nearly always wrong, but
//! within a few chunks its cuts fall in with the true ones. One pass then follows the true cuts into
//! each segment until they meet. The result is that of cutting from start to end.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rayon::prelude::*;

use super::chunker::{self, MAX_CHUNK, MIN_CHUNK, ONE_CHUNK};
use super::hash::{Domain, Hash};
use super::recipe::{Chunk, Recipe};

/// Stays in a core's L2 cache between the read, the cut and the hash.
const BUFFER: usize = 512 << 10;
/// Joining two segments cuts about two chunks again, which is 1% of this.
const MIN_SEGMENT: u64 = 16 << 20;
/// Enough to keep any machine busy. A huge hole costs one call for each.
const MAX_SEGMENTS: u64 = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest {
    pub id: Hash,
    /// `None` for a file of at most [`ONE_CHUNK`] bytes.
    pub recipe: Option<Recipe>,
}

/// The segments of a file that have been cut, by their starts.
pub type Guesses = BTreeMap<u64, Vec<Chunk>>;

/// The bytes of one file.
pub trait Source: Sync {
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()>;

    /// The start of the next data at or after `offset`, or `None` if only a hole remains.
    /// `Some(offset)` is always a correct answer.
    fn next_data(&self, offset: u64) -> io::Result<Option<u64>>;
}

impl Source for &[u8] {
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), buf)
    }

    fn next_data(&self, offset: u64) -> io::Result<Option<u64>> {
        Ok(Some(offset))
    }
}

pub fn digest_bytes(bytes: &[u8]) -> Digest {
    if bytes.len() <= ONE_CHUNK {
        return one_chunk(bytes);
    }
    digest(&bytes, bytes.len() as u64, &|_| ()).expect("memory is readable, and within a recipe's limits")
}

/// Digests the first `size` bytes of `source`. `progress` is told of each further stretch that is
/// done, from any thread; the lengths add up to `size`.
pub fn digest(source: &impl Source, size: u64, progress: &(dyn Fn(u64) + Sync)) -> io::Result<Digest> {
    if size <= ONE_CHUNK as u64 {
        let digest = one_chunk(Cutter::new(source, size).bytes_at(0)?);
        progress(size);
        return Ok(digest);
    }
    digest_on(source, size, &mut Guesses::new(), &|| false, progress)
}

/// Like [`digest`] for a file of many chunks, of which `guesses` are known. Once `stop` says so it begins no
/// further segment, and fails as `Interrupted`. `guesses` then has all that is done.
pub fn digest_on(
    source: &impl Source,
    size: u64,
    guesses: &mut Guesses,
    stop: &(dyn Fn() -> bool + Sync),
    progress: &(dyn Fn(u64) + Sync),
) -> io::Result<Digest> {
    let chunks =
        cut_in_segments(source, size, MIN_SEGMENT.max(size / MAX_SEGMENTS), guesses, stop, progress)?;
    let recipe =
        Recipe::from_chunks(chunks).map_err(|why| io::Error::new(io::ErrorKind::FileTooLarge, why))?;
    Ok(Digest { id: recipe.id(), recipe: Some(recipe) })
}

fn one_chunk(bytes: &[u8]) -> Digest {
    Digest { id: Domain::Chunk.hash(bytes), recipe: None }
}

fn cut_in_segments(
    source: &dyn Source,
    size: u64,
    segment_len: u64,
    guesses: &mut Guesses,
    stop: &(dyn Fn() -> bool + Sync),
    progress: &(dyn Fn(u64) + Sync),
) -> io::Result<Vec<Chunk>> {
    let segments: Vec<Range<u64>> =
        (0..size.div_ceil(segment_len)).map(|n| n * segment_len..size.min((n + 1) * segment_len)).collect();
    let fresh: Vec<(u64, Vec<Chunk>)> = segments
        .par_iter()
        .filter(|segment| !guesses.contains_key(&segment.start) && !stop())
        .map(|segment| Ok((segment.start, Cutter::new(source, size).guess(segment, progress)?)))
        .collect::<io::Result<_>>()?;
    guesses.extend(fresh);
    if guesses.len() < segments.len() {
        return Err(io::ErrorKind::Interrupted.into());
    }
    let guesses = Vec::from_iter(std::mem::take(guesses).into_values());

    let mut cutter = Cutter::new(source, size);
    let mut chunks: Vec<Chunk> = Vec::with_capacity(guesses.iter().map(Vec::len).sum());
    let mut at = 0;
    for (segment, guess) in segments.into_iter().zip(guesses) {
        let mut guess = Chunk::place(&guess, segment.start).peekable();
        while at < segment.end {
            while guess.next_if(|&(start, _)| start < at).is_some() {}
            let chunk = match guess.next_if(|&(start, _)| start == at) {
                Some((_, chunk)) => chunk,
                None => cutter.chunk_at(at, segment.end)?,
            };
            at += chunk.len;
            match chunks.last_mut() {
                Some(run) if run.hash.is_none() && chunk.hash.is_none() => run.len += chunk.len,
                _ => chunks.push(chunk),
            }
        }
    }
    Ok(chunks)
}

thread_local! {
    /// Taken while in use, not borrowed: a task that rayon nests on this thread finds it empty and
    /// makes its own.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Finds the chunk at any offset of a file, through a buffer that slides along it.
struct Cutter<'a> {
    source: &'a dyn Source,
    size: u64,
    buffer: Vec<u8>,
    /// The part of the file that `buffer` starts with.
    held: Range<u64>,
}

impl<'a> Cutter<'a> {
    fn new(source: &'a dyn Source, size: u64) -> Self {
        let spare = SPARE_BUFFER.take();
        let buffer = if spare.is_empty() { vec![0; BUFFER] } else { spare };
        Self { source, size, buffer, held: 0..0 }
    }

    /// The chunks that start in `segment`, if one starts where it does.
    fn guess(&mut self, segment: &Range<u64>, progress: &dyn Fn(u64)) -> io::Result<Vec<Chunk>> {
        let mut chunks = Vec::new();
        let mut at = segment.start;
        while at < segment.end {
            let chunk = self.chunk_at(at, segment.end)?;
            progress(chunk.len.min(segment.end - at));
            at += chunk.len;
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    /// The chunk that starts at `start`. A run of zeros stops at `limit` if enough zeros follow to
    /// start another there, so that no segment reads far into the next.
    fn chunk_at(&mut self, start: u64, limit: u64) -> io::Result<Chunk> {
        let horizon = self.size.min(limit + MIN_CHUNK as u64);
        let zeros_end = self.skip_zeros(start, horizon)?;
        if zeros_end == horizon {
            return Ok(Chunk { len: limit - start, hash: None });
        }
        if zeros_end - start >= MIN_CHUNK as u64 {
            return Ok(Chunk { len: zeros_end - start, hash: None });
        }
        let rest = self.bytes_at(start)?;
        let bytes = &rest[..chunker::cut(rest)];
        Ok(Chunk { len: bytes.len() as u64, hash: Some(Domain::Chunk.hash(bytes)) })
    }

    /// The offset of the first byte from `at` on that is not zero, or `horizon` if that comes first.
    fn skip_zeros(&mut self, mut at: u64, horizon: u64) -> io::Result<u64> {
        loop {
            if at < horizon && !self.held.contains(&at) {
                at = self.source.next_data(at)?.map_or(horizon, |data| data.max(at));
            }
            if at >= horizon {
                return Ok(horizon);
            }
            let bytes = self.bytes_at(at)?;
            let zeros = chunker::leading_zeros(bytes);
            at += zeros as u64;
            if zeros < bytes.len() {
                return Ok(at.min(horizon));
            }
        }
    }

    /// The file from `at` on: more than [`MAX_CHUNK`] bytes, or all that remain.
    fn bytes_at(&mut self, at: u64) -> io::Result<&[u8]> {
        if at < self.held.start || self.held.end < self.size.min(at + MAX_CHUNK as u64 + 1) {
            let kept = if self.held.contains(&at) { self.held_from(at) } else { 0..0 };
            let len = (self.size - at).min(BUFFER as u64);
            self.buffer.copy_within(kept.clone(), 0);
            self.source.read_exact_at(&mut self.buffer[kept.len()..len as usize], at + kept.len() as u64)?;
            self.held = at..at + len;
        }
        Ok(&self.buffer[self.held_from(at)])
    }

    fn held_from(&self, at: u64) -> Range<usize> {
        (at - self.held.start) as usize..(self.held.end - self.held.start) as usize
    }
}

impl Drop for Cutter<'_> {
    fn drop(&mut self) {
        SPARE_BUFFER.set(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use proptest::prelude::*;

    use super::*;
    use crate::dag::samples::{log, noise, seeded};

    /// Data at the given offsets, and holes elsewhere.
    #[derive(Default)]
    struct Sparse {
        extents: Vec<(u64, Vec<u8>)>,
        bytes_read: AtomicU64,
    }

    impl Source for Sparse {
        fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
            self.bytes_read.fetch_add(buf.len() as u64, Relaxed);
            buf.fill(0);
            for (start, data) in &self.extents {
                let from = data.get(offset.saturating_sub(*start) as usize..).unwrap_or_default();
                let to = buf.get_mut(start.saturating_sub(offset) as usize..).unwrap_or_default();
                let len = from.len().min(to.len());
                to[..len].copy_from_slice(&from[..len]);
            }
            Ok(())
        }

        fn next_data(&self, offset: u64) -> io::Result<Option<u64>> {
            let extent = self.extents.iter().find(|(start, data)| offset < start + data.len() as u64);
            Ok(extent.map(|(start, _)| offset.max(*start)))
        }
    }

    /// The chunker's rules, applied from start to end.
    fn cut_in_order(mut rest: &[u8]) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        while !rest.is_empty() {
            let zeros = chunker::leading_zeros(rest);
            let is_run = zeros >= MIN_CHUNK.min(rest.len());
            let bytes = rest.split_off(..if is_run { zeros } else { chunker::cut(rest) }).unwrap();
            chunks
                .push(Chunk { len: bytes.len() as u64, hash: (!is_run).then(|| Domain::Chunk.hash(bytes)) });
        }
        chunks
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn neither_segments_nor_holes_change_the_chunks(
            parts in prop::collection::vec(
                (0..5u8, prop_oneof![1..9usize, MIN_CHUNK - 1..MIN_CHUNK + 2, 1..300_000usize]),
                1..10,
            ),
            segment_len in prop_oneof![Just(MIN_CHUNK as u64), 10_000..700_000u64],
        ) {
            let (mut written, mut sparse) = (Vec::new(), Sparse::default());
            for (kind, len) in parts {
                let at = written.len() as u64;
                let data = match kind {
                    0 => noise(at, len),
                    1 => log(at, len),
                    2 => vec![7; len],
                    _ => vec![0; len],
                };
                written.extend(&data);
                sparse.extents.extend((kind < 4).then_some((at, data)));
            }
            for source in [&&written[..] as &dyn Source, &sparse] {
                let done = AtomicU64::new(0);
                let progress = |len| _ = done.fetch_add(len, Relaxed);
                let chunks = cut_in_segments(source, written.len() as u64, segment_len, &mut Guesses::new(), &|| false, &progress).unwrap();
                prop_assert_eq!(chunks, cut_in_order(&written));
                prop_assert_eq!(done.into_inner(), written.len() as u64);
            }
        }
    }

    #[test]
    fn the_holes_of_a_huge_file_are_not_read() {
        let extents = [0, 40 << 30, (70 << 30) + 5].map(|at| (at, noise(at, 5000))).to_vec();
        let file = Sparse { extents, ..Sparse::default() };
        let recipe = digest(&file, 100 << 30, &|_| ()).unwrap().recipe.unwrap();
        assert_eq!((recipe.size(), recipe.chunks().len()), (100 << 30, 6));
        assert!(file.bytes_read.into_inner() < 4 << 20);
    }

    #[test]
    fn a_digest_that_is_stopped_again_and_again_cuts_each_segment_once() {
        let (bytes, mut guesses, done) = (noise(3, 1 << 20), Guesses::new(), AtomicU64::new(0));
        let mut run = || {
            let begun = AtomicU64::new(0);
            let (stop, progress) =
                (|| begun.fetch_add(1, Relaxed) > 0, |len| _ = done.fetch_add(len, Relaxed));
            cut_in_segments(&&bytes[..], 1 << 20, 1 << 18, &mut guesses, &stop, &progress).ok()
        };
        assert_eq!([run(), run(), run(), run()], [None, None, None, Some(cut_in_order(&bytes))]);
        assert_eq!(done.into_inner(), 1 << 20);
    }

    #[test]
    fn a_file_that_has_shrunk_is_an_error() {
        for size in [100, 1 << 20] {
            let error = digest(&&noise(0, size - 1)[..], size as u64, &|_| ()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn a_digest_inside_another_on_the_same_thread_disturbs_neither() {
        let (outer, inner) = (noise(1, 1 << 20), noise(2, 1 << 18));
        let expected = digest_bytes(&inner);
        let nested = |_| assert_eq!(digest_bytes(&inner), expected);
        assert_eq!(digest(&&outer[..], 1 << 20, &nested).unwrap(), digest_bytes(&outer));
    }
}
