//! Where each chunk of a large file will come from. Pure.

use std::collections::HashMap;
use std::ops::Range;

use crate::dag::{Hash, Recipe};

/// One worker's job, and one request. Small enough to stay in cache between the check and the write.
const SEGMENT: u64 = 512 << 10;
/// How far a delta's base reaches to either side of where the bytes are expected.
const MARGIN: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Zeros,
    /// An earlier attempt left it in place, and it has been checked.
    Present,
    /// It should be in place, since the file began as a clone of the first source.
    Cloned,
    /// It is in another file here.
    Local {
        source: usize,
        offset: u64,
    },
    /// It comes earlier in this file.
    Repeat {
        offset: u64,
    },
    /// `base` is the part of the first source that it seems to replace.
    Remote {
        base: Range<u64>,
    },
    /// The supplier lacks it, so the file cannot be finished in this run.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub offset: u64,
    pub len: u64,
    /// Indexes into the recipe.
    pub chunks: Range<usize>,
    pub origin: Origin,
}

impl Segment {
    /// Whether filling it takes room on the disk.
    pub fn is_written(&self) -> bool {
        !matches!(self.origin, Origin::Zeros | Origin::Present | Origin::Cloned | Origin::Absent)
    }
}

/// `sources` are files that are here. The first is the one that the new file most resembles.
pub fn layout(
    recipe: &Recipe,
    sources: &[&Recipe],
    cloned: bool,
    mut present: impl FnMut(u64, u64, Hash) -> bool,
    offered: impl Fn(u64) -> bool,
) -> Vec<Segment> {
    let mut known: HashMap<u64, (usize, u64)> = HashMap::new();
    for (source, recipe) in sources.iter().enumerate().rev() {
        known.extend(
            recipe.placed().filter_map(|(offset, chunk)| Some((chunk.hash?.short(), (source, offset)))),
        );
    }
    let mut fetched = HashMap::new();
    let mut segments: Vec<Segment> = Vec::new();
    for (index, (offset, chunk)) in recipe.placed().enumerate() {
        let origin = match chunk.hash {
            None => Origin::Zeros,
            Some(hash) if present(offset, chunk.len, hash) => {
                fetched.insert(hash.short(), offset);
                Origin::Present
            }
            Some(hash) => match (known.get(&hash.short()), *fetched.entry(hash.short()).or_insert(offset)) {
                (Some(&at), _) if cloned && at == (0, offset) => Origin::Cloned,
                (Some(&(source, offset)), _) => Origin::Local { source, offset },
                (None, first) if first < offset => Origin::Repeat { offset: first },
                (None, _) if offered(offset) => Origin::Remote { base: 0..0 },
                (None, _) => Origin::Absent,
            },
        };
        match segments.last_mut() {
            Some(last) if last.len + chunk.len <= SEGMENT && last.continuation() == origin => {
                (last.len, last.chunks.end) = (last.len + chunk.len, index + 1);
            }
            _ => segments.push(Segment { offset, len: chunk.len, chunks: index..index + 1, origin }),
        }
    }
    if let Some(base) = sources.first() {
        choose_bases(&mut segments, base.size());
    }
    segments
}

impl Segment {
    /// The origin that the next chunk must have to join this segment.
    fn continuation(&self) -> Origin {
        match self.origin {
            Origin::Local { source, offset } => Origin::Local { source, offset: offset + self.len },
            Origin::Repeat { offset } => Origin::Repeat { offset: offset + self.len },
            ref other => other.clone(),
        }
    }

    /// Where this segment is in the first source, if it comes from there.
    fn in_base(&self) -> Option<u64> {
        match self.origin {
            Origin::Cloned => Some(self.offset),
            Origin::Local { source: 0, offset } => Some(offset),
            _ => None,
        }
    }
}

/// What is missing between two stretches of the old file has probably replaced what lay between them.
fn choose_bases(segments: &mut [Segment], base_size: u64) {
    let (mut start, mut old_end, mut new_end) = (0, 0, 0);
    while start < segments.len() {
        let len = segments[start..].iter().take_while(|segment| segment.in_base().is_none()).count();
        let next = segments.get(start + len).and_then(|next| Some((next.in_base()?, next.offset, next.len)));
        let gap_end = next.map(|(old, ..)| old).filter(|&old| old >= old_end).unwrap_or(base_size);
        for segment in &mut segments[start..start + len] {
            if let Origin::Remote { base } = &mut segment.origin {
                let expected = old_end + (segment.offset - new_end);
                let clip = |at: u64| at.clamp(old_end, gap_end);
                *base = clip(expected.saturating_sub(MARGIN))..clip(expected + segment.len + MARGIN);
            }
        }
        if let Some((old, new, len)) = next {
            (old_end, new_end) = (old + len, new + len);
        }
        start += len + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::{Chunk, Domain};

    const K: u64 = 100_000;

    /// One chunk for each letter; a dot is zeros.
    fn recipe(letters: &str) -> Recipe {
        let chunk = |letter| Chunk { len: K, hash: (letter != b'.').then(|| Domain::Chunk.hash(&[letter])) };
        Recipe::from_chunks(letters.bytes().map(chunk).collect()).unwrap()
    }

    #[test]
    fn only_new_chunks_are_fetched_each_once_against_what_they_replace() {
        let sources = [&recipe("abcde"), &recipe("yz")];
        let segments = layout(&recipe("abXe.Xz"), &sources, false, |_, _, _| false, |_| true);
        assert_eq!(
            segments.into_iter().map(|segment| (segment.len / K, segment.origin)).collect::<Vec<_>>(),
            [
                (2, Origin::Local { source: 0, offset: 0 }),
                (1, Origin::Remote { base: 2 * K..4 * K }),
                (1, Origin::Local { source: 0, offset: 4 * K }),
                (1, Origin::Zeros),
                (1, Origin::Repeat { offset: 2 * K }),
                (1, Origin::Local { source: 1, offset: K }),
            ]
        );
    }
}
