//! Where a file is cut into chunks. The cuts follow the content, so an edit moves only those near it.
//!
//! A file of at most [`ONE_CHUNK`] bytes is not cut. In a larger one, the first rule that fits decides
//! the next chunk:
//!
//! 1. If the rest starts with [`MIN_CHUNK`] zeros or is all zeros, those zeros are one run, however many.
//! 2. If the rest is at most [`MAX_CHUNK`] bytes, it is the last chunk.
//! 3. Each length from `MIN_CHUNK` to `MAX_CHUNK` ends in four bytes. Read as a little-endian `x`, they
//!    score `x * 0x915f77f5 + 0x34636463` modulo 2^32. The shortest length with the lowest score is a
//!    candidate, and so is each next one that has the same score and is 32 or more beyond the last
//!    candidate. The chunk ends at the candidate whose last 128 bytes have the lowest XXH3-64, and at
//!    the latest of equals.
//!
//! The score is MinCDC's. On its own it fails on a log whose lowest four bytes are on every line: it
//! cuts at the first of them, so by position, and one insertion moves cut after cut.

use memchr::memmem::Finder;
use mincdc::{Cdc, MinCdcHash4};
use xxhash_rust::xxh3::xxh3_64;

/// BLAKE3 fills its widest registers from 16 KiB on.
pub const MIN_CHUNK: usize = 16 << 10;
/// Lengths spread evenly between the bounds, so chunks average about 75 KiB.
pub const MAX_CHUNK: usize = 128 << 10;
/// The largest file that is one chunk and has no recipe.
pub const ONE_CHUNK: usize = MAX_CHUNK;

/// Spelled out, so that a change of the crate's defaults cannot move a cut.
const SCORE: MinCdcHash4 = MinCdcHash4::with_params(0x915f_77f5, 0x3463_6463);
/// About a line of a log, so it takes in a time or a serial number.
const CONTEXT: usize = 128;
/// Bounds the work on data that repeats every few bytes. Few lines are shorter.
const SPACING: usize = 32;

/// The length of the chunk that `rest` starts with, by rules 2 and 3. `rest` reaches the end of the
/// file or holds more than [`MAX_CHUNK`] bytes.
pub(super) fn cut(rest: &[u8]) -> usize {
    if rest.len() <= MAX_CHUNK {
        return rest.len();
    }
    let word = SCORE.window_size();
    let first = MIN_CHUNK - word + SCORE.best_splitpoint(&rest[MIN_CHUNK - word..MAX_CHUNK]);
    // The multiplier is odd, so only equal bytes have equal scores.
    let same_score = Finder::new(&rest[first - word..first]);
    let candidates = std::iter::successors(Some(first), |last| {
        let from = last + SPACING - word;
        Some(from + same_score.find(rest.get(from..MAX_CHUNK)?)? + word)
    });
    candidates.max_by_key(|&end| !xxh3_64(&rest[end - CONTEXT..end])).unwrap_or(first)
}

pub(super) fn leading_zeros(bytes: &[u8]) -> usize {
    // Folding a whole cache line, with no early exit, compiles to vector instructions.
    let is_blank = |line: &&[u8; 64]| line.iter().fold(0, |any, byte| any | byte) == 0;
    let blank = 64 * bytes.as_chunks().0.iter().take_while(is_blank).count();
    blank + bytes[blank..].iter().take_while(|&&byte| byte == 0).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::samples::{log, noise};

    /// Rule 3, word for word, with no vector instructions.
    fn cut_by_the_book(rest: &[u8]) -> usize {
        let score = |len: usize| {
            let x = u32::from_le_bytes(*rest[..len].last_chunk().unwrap());
            x.wrapping_mul(0x915f_77f5).wrapping_add(0x3463_6463)
        };
        let mut candidates = vec![(MIN_CHUNK..=MAX_CHUNK).min_by_key(|&len| score(len)).unwrap()];
        for len in candidates[0]..=MAX_CHUNK {
            if score(len) == score(candidates[0]) && len >= candidates.last().unwrap() + 32 {
                candidates.push(len);
            }
        }
        candidates.into_iter().rev().min_by_key(|&len| xxh3_64(&rest[len - 128..len])).unwrap()
    }

    #[test]
    fn cuts_are_where_the_format_says() {
        let len = MAX_CHUNK + 1;
        for seed in 0..8 {
            let periodic = noise(seed, 1 + 7 * seed as usize).repeat(len);
            for rest in [noise(seed, len), log(seed, len), periodic] {
                assert_eq!(cut(&rest), cut_by_the_book(&rest), "seed {seed}");
            }
        }
    }

    #[test]
    fn zeros_are_counted_to_the_byte() {
        for zeros in 0..200 {
            assert_eq!(leading_zeros(&vec![0; zeros]), zeros);
            assert_eq!(leading_zeros(&[vec![0; zeros], vec![1], vec![0; 99]].concat()), zeros);
        }
    }
}
