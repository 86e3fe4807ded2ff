//! The second-level delta: new bytes, told in terms of a base that only the receiver has.
//!
//! The receiver splits the base into pieces of one length, the last perhaps shorter, and sends a
//! **signature**: the CBOR `[base length, piece length, tags]`, with a little-endian 16-bit tag for each
//! piece. To get a tag, pad the piece with zeros to a multiple of 16 bytes, start with `h = 0`, and for
//! each little-endian 32-bit word `w` set `h = (h + w) * 0x9e3779b97f4a7c15` modulo 2^64. The tag is
//! the top 16 bits of `h`.
//!
//! The sender answers with a **delta**: the CBOR `[piece length, [* [literals, jump, pieces]]]`, and
//! then all literal bytes together. Each step takes that many literal bytes, moves `jump` pieces on from
//! where the last step ended in the base, and copies that many pieces. The remaining literals come last.
//!
//! As in rsync, the hash rolls, so pieces are found at any offset. As in zsync, tags can be short because
//! a copy starts only where several in a row agree. Each end of a copy still runs too far once in 65,536,
//! so **the caller must check the result's hash**, and on a mismatch fetch the bytes whole.

use std::array;
use std::ops::Range;

use super::cbor::{Cbor, Invalid, Reader, Writer, cbor_struct};

/// 2^64 divided by the golden ratio, which spreads near values far apart.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const WORD: usize = 4;
/// The bytes that are hashed in one step. A piece's length is a multiple of it.
const STRIDE: usize = 4 * WORD;
/// Below this, a tag costs about as much as the compressed text that it saves.
const MIN_PIECE: usize = 64;
/// Above what any base gets. It bounds what a peer's signature can make us hash for one offset.
const MAX_PIECE: usize = 4096;
/// The most pairs of an offset and a piece for which two tags, 32 bits, are proof enough. If every pair
/// were tried in vain, one such delta in 64 would be wrong; between two Linux releases one in 3,000 is.
const MAX_PAIRS_FOR_TWO_TAGS: usize = 1 << 26;
/// A search tries every offset for this many pieces, and then skips this fraction of the way it has come.
/// On source code that costs under 1% more bytes, and it passes over unrelated data three times as fast.
const PATIENCE: usize = 32;

/// Short hashes of a base's pieces. The default is that of an empty base.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    base_len: usize,
    piece_len: usize,
    tags: Vec<u16>,
}

impl Signature {
    pub fn of(base: &[u8]) -> Self {
        let piece_len = piece_len(base.len());
        let tags = base.chunks(piece_len).map(|piece| tag(hash(piece))).collect();
        Self { base_len: base.len(), piece_len, tags }
    }

    /// The length of this piece, if `new` starts with it.
    fn matches(&self, piece: usize, new: &[u8]) -> Option<usize> {
        let expected = *self.tags.get(piece)?;
        let len = self.piece_len.min(self.base_len - piece * self.piece_len);
        (tag(hash(new.get(..len)?)) == expected).then_some(len)
    }

    /// How many pieces from `first` on `new` starts with, and their length in bytes.
    fn run(&self, first: usize, new: &[u8]) -> (usize, usize) {
        let (mut pieces, mut len) = (0, 0);
        while let Some(more) = self.matches(first + pieces, &new[len..]) {
            pieces += 1;
            len += more;
        }
        (pieces, len)
    }

    /// Moves an offset in `new`, and the piece that is there, back for as long as they match.
    fn trace_back(&self, new: &[u8], (mut at, mut piece): (usize, usize)) -> (usize, usize) {
        while piece > 0
            && at >= self.piece_len
            && self.matches(piece - 1, &new[at - self.piece_len..]).is_some()
        {
            at -= self.piece_len;
            piece -= 1;
        }
        (at, piece)
    }
}

impl Default for Signature {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl Cbor for Signature {
    fn write(&self, out: &mut Writer) {
        out.array(3).put(&(self.base_len as u64)).put(&(self.piece_len as u64));
        out.bytes(&self.tags.iter().flat_map(|tag| tag.to_le_bytes()).collect::<Vec<_>>());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.array_of(3)?;
        let (base_len, piece_len) = (input.get::<u32>()? as usize, input.get::<u32>()? as usize);
        let usable = (STRIDE..=MAX_PIECE).contains(&piece_len) && piece_len.is_multiple_of(STRIDE);
        Invalid::unless(usable, "a signature's piece length is not a multiple of 16 up to 4,096")?;
        let (tags, odd) = input.bytes()?.as_chunks();
        let complete = odd.is_empty() && tags.len() == base_len.div_ceil(piece_len);
        Invalid::unless(complete, "a signature does not have one tag for each piece")?;
        Ok(Self { base_len, piece_len, tags: tags.iter().copied().map(u16::from_le_bytes).collect() })
    }
}

/// Short pieces cost tags, and long ones cost literals around each edit. A longer base tends to have more
/// edits, so its pieces grow slowly: 128 bytes at 12 KiB, 192 at 64 KiB and 544 at 4 MiB. The rule was
/// fitted to the files that differ between Linux 6.1 and 6.12.
fn piece_len(base_len: usize) -> usize {
    (12 * base_len.isqrt().isqrt()).next_multiple_of(STRIDE).clamp(MIN_PIECE, MAX_PIECE)
}

fn word(bytes: &[u8; WORD]) -> u64 {
    u32::from_le_bytes(*bytes).into()
}

fn hash(piece: &[u8]) -> u64 {
    // Four words at a time, so that only one multiplication in five waits for the one before.
    let absorb = |hash: u64, stride: &[u8; STRIDE]| {
        let terms = stride.as_chunks().0.iter().zip([4, 3, 2, 1].map(|n| MULTIPLIER.wrapping_pow(n)));
        let sum = terms.fold(0u64, |sum, (bytes, weight)| sum.wrapping_add(word(bytes).wrapping_mul(weight)));
        hash.wrapping_mul(const { MULTIPLIER.wrapping_pow(4) }).wrapping_add(sum)
    };
    let (strides, rest) = piece.as_chunks();
    let hash = strides.iter().fold(0, absorb);
    if rest.is_empty() { hash } else { absorb(hash, &array::from_fn(|n| rest.get(n).copied().unwrap_or(0))) }
}

fn tag(hash: u64) -> u16 {
    (hash >> 48) as u16
}

struct Step {
    literals: u64,
    jump: i64,
    pieces: u64,
}
cbor_struct!(Step { literals, jump, pieces });

/// Appends the delta that turns the signature's base into `new`.
pub fn encode(signature: &Signature, mut new: &[u8], out: &mut Vec<u8>) {
    let index = Index::of(signature, new.len());
    let (mut steps, mut literals) = (Vec::new(), Vec::new());
    let mut next_piece = 0;
    // Most files start as they did, and that one guess needs only one tag.
    let mut found = Some((0, 0));
    while let Some((skipped, first)) = found {
        let (pieces, len) = signature.run(first, &new[skipped..]);
        if pieces > 0 {
            let jump = first as i64 - next_piece as i64;
            steps.push(Step { literals: skipped as u64, jump, pieces: pieces as u64 });
            literals.push(&new[..skipped]);
            new = &new[skipped + len..];
            next_piece = first + pieces;
        }
        found = index.search(new, next_piece);
    }
    literals.push(new);
    out.extend((signature.piece_len as u64, steps).encode());
    literals.into_iter().for_each(|bytes| out.extend_from_slice(bytes));
}

/// Finds the rows of a base: two or three whole pieces, one after the other, at which a copy may start.
struct Index<'a> {
    signature: &'a Signature,
    row_len: usize,
    /// The first two tags of each row, and its first piece. Sorted.
    rows: Vec<([u16; 2], usize)>,
    /// A bit for each tag that starts a row. It turns nearly every offset away with one load.
    starts: [u64; 1 << 10],
}

impl<'a> Index<'a> {
    fn of(signature: &'a Signature, new_len: usize) -> Self {
        let whole = &signature.tags[..signature.base_len / signature.piece_len];
        let row_len = if whole.len().saturating_mul(new_len) <= MAX_PAIRS_FOR_TWO_TAGS { 2 } else { 3 };
        let mut index = Self { signature, row_len, rows: Vec::new(), starts: [0; _] };
        for (first, row) in whole.windows(row_len).enumerate() {
            // A blank stretch matches at every offset, so its tags prove nothing. It compresses well anyway.
            let with_neighbours = &whole[first.saturating_sub(1)..whole.len().min(first + row_len + 1)];
            if with_neighbours.array_windows().all(|[a, b]| a != b) {
                index.rows.push(([row[0], row[1]], first));
                index.starts[usize::from(row[0] / 64)] |= 1 << (row[0] % 64);
            }
        }
        index.rows.sort_unstable();
        index
    }

    /// An early offset in `new` at which a row starts, and that row's first piece.
    fn search(&self, new: &[u8], near: usize) -> Option<(usize, usize)> {
        let piece_len = self.signature.piece_len;
        let last = new.len().checked_sub(self.row_len * piece_len).filter(|_| !self.rows.is_empty())?;
        let mut from = 0;
        while from <= last {
            // A piece's worth of offsets meets every alignment, so it finds any copy that passes over it.
            // The longer nothing matches, the further apart such probes are, and a find is traced back.
            let to = (from + piece_len).max(PATIENCE * piece_len);
            if let Some(found) = self.probe(new, from..to.min(last + 1), near) {
                return Some(self.signature.trace_back(new, found));
            }
            from = to + to / PATIENCE;
        }
        None
    }

    /// Tries each of `offsets`, and up to three more.
    fn probe(&self, new: &[u8], offsets: Range<usize>, near: usize) -> Option<(usize, usize)> {
        let piece_len = self.signature.piece_len;
        let oldest_weight = MULTIPLIER.wrapping_pow((piece_len / WORD) as u32);
        // A hash rolls by a word, so each offset within a word has a hash of its own.
        let mut hashes: [u64; WORD] = array::from_fn(|lane| hash(&new[offsets.start + lane..][..piece_len]));
        for at in offsets.step_by(WORD) {
            let leaving: &[u8; 2 * WORD] = new[at..].first_chunk()?;
            let entering: &[u8; 2 * WORD] = new[at + piece_len..].first_chunk()?;
            for (lane, hash) in hashes.iter_mut().enumerate() {
                let tag = tag(*hash);
                if self.starts[usize::from(tag / 64)] & 1 << (tag % 64) != 0
                    && let Some(first) = self.row_at(tag, &new[at + lane..], near)
                {
                    return Some((at + lane, first));
                }
                let kept =
                    hash.wrapping_sub(word(leaving[lane..].first_chunk()?).wrapping_mul(oldest_weight));
                *hash = kept.wrapping_add(word(entering[lane..].first_chunk()?)).wrapping_mul(MULTIPLIER);
            }
        }
        None
    }

    /// The first piece of a row that `new` starts with: of several, one close to `near`.
    #[cold]
    fn row_at(&self, first_tag: u16, new: &[u8], near: usize) -> Option<usize> {
        let piece_len = self.signature.piece_len;
        let row = new.get(..self.row_len * piece_len)?;
        let key = [first_tag, tag(hash(&row[piece_len..2 * piece_len]))];
        let (before, after) = self.rows.split_at(self.rows.partition_point(|&entry| entry < (key, near)));
        let closest = after.first().into_iter().chain(before.last());
        let is_whole =
            |first| self.row_len == 2 || self.signature.matches(first + 2, &row[2 * piece_len..]).is_some();
        closest.filter(|entry| entry.0 == key).map(|entry| entry.1).find(|&first| is_whole(first))
    }
}

/// Appends the `len` bytes that `delta` makes of `base`, or nothing if it is refused.
pub fn apply(base: &[u8], delta: &[u8], len: usize, out: &mut Vec<u8>) -> Result<(), Invalid> {
    let start = out.len();
    let mut room = len;
    let outcome = replay(base, delta, |bytes| {
        room = room.checked_sub(bytes.len()).ok_or(Invalid::new("a delta yields too many bytes"))?;
        out.extend_from_slice(bytes);
        Ok(())
    });
    outcome
        .and(Invalid::unless(room == 0, "a delta yields too few bytes"))
        .inspect_err(|_| out.truncate(start))
}

/// Hands each stretch of the result to `emit`.
fn replay(
    base: &[u8],
    delta: &[u8],
    mut emit: impl FnMut(&[u8]) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let mut input = Reader(delta);
    input.array_of(2)?;
    let (piece_len, count): (u16, _) = (input.get()?, input.array()?);
    // The steps are read twice, first to find their end, so that none has to be kept.
    let mut steps = Reader(input.0);
    (0..count).try_for_each(|_| input.get::<Step>().map(drop))?;
    let mut literals = input.0;
    // These sums of 64-bit numbers cannot overflow 128 bits.
    let (piece_len, mut at) = (i128::from(piece_len), 0);
    for _ in 0..count {
        let step: Step = steps.get()?;
        let taken = usize::try_from(step.literals).ok().and_then(|len| literals.split_off(..len));
        emit(taken.ok_or(Invalid::new("a delta has too few literal bytes"))?)?;
        let start = at + i128::from(step.jump) * piece_len;
        at = start + i128::from(step.pieces) * piece_len;
        let inside = 0 <= start && start < at && at - piece_len < base.len() as i128;
        Invalid::unless(inside, "a delta copies from outside its base")?;
        emit(&base[start as usize..base.len().min(at as usize)])?;
    }
    emit(literals)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dag::samples::{log, noise, seeded};

    /// Takes `new` across as two peers would, and returns the bytes of the signature and the delta.
    fn cost(base: &[u8], new: &[u8]) -> usize {
        let signature = Signature::of(base).encode();
        let (mut delta, mut result) = (b"before".to_vec(), b"before".to_vec());
        encode(&Signature::decode(&signature).unwrap(), new, &mut delta);
        let delta = delta.strip_prefix(b"before").unwrap();
        apply(base, delta, new.len(), &mut result).unwrap();
        assert!(result.strip_prefix(b"before") == Some(new));
        signature.len() + delta.len()
    }

    #[test]
    fn an_edit_costs_little_more_than_its_size() {
        let (base, added, large) = (noise(1, 65_537), noise(2, 100), log(3, 4 << 20));
        let (front, back) = base.split_at(30_001);
        let cases: [(&str, &[u8], Vec<u8>, usize); 9] = [
            ("unchanged", &base, base.clone(), 720),
            ("insertion", &base, [front, &added, back].concat(), 1200),
            ("deletion", &base, [front, &back[777..]].concat(), 1200),
            ("swapped halves", &base, [back, front].concat(), 1200),
            ("append", &base, [&base[..], &added].concat(), 900),
            ("large log", &large, [&large[..99_999], &added, &large[99_999..]].concat(), 17_000),
            ("long insertion", &base, [front, &large[..99_000], back].concat(), 99_000 + 1200),
            ("no base", &[], base.clone(), base.len() + 12),
            ("emptied", &base, Vec::new(), 720),
        ];
        for (name, base, new, most) in cases {
            assert!(cost(base, &new) <= most, "{name}: {}", cost(base, &new));
        }
    }

    #[test]
    fn tags_are_what_the_format_says() {
        for len in 0..70usize {
            let mut padded = noise(0, len);
            padded.resize(len.next_multiple_of(16), 0);
            let absorb = |h: u64, w| h.wrapping_add(word(w)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            assert_eq!(hash(&padded[..len]), padded.as_chunks().0.iter().fold(0, absorb));
        }
    }

    #[test]
    fn malformed_signatures_are_refused() {
        for (base_len, piece_len, tag_bytes) in
            [(0u32, 0u32, 0), (9, 20, 2), (9, 8192, 2), (65, 64, 2), (64, 64, 3)]
        {
            let mut out = Writer::default();
            out.array(3).put(&base_len).put(&piece_len).bytes(&vec![0; tag_bytes]);
            assert!(Signature::decode(&out.0).is_err(), "{base_len} {piece_len} {tag_bytes}");
        }
    }

    fn extreme() -> impl Strategy<Value = i64> {
        prop_oneof![6 => -1..4i64, 1 => Just(i64::MAX), 1 => Just(i64::MIN)]
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_edits_come_through(
            kind in 0..3usize,
            len in 0..20_000usize,
            edits in prop::collection::vec((any::<prop::sample::Index>(), 0..500usize, 0..500usize), 0..6),
        ) {
            let base = &[noise(1, len), log(1, len), vec![0; len]][kind];
            let mut new = base.clone();
            for (at, removed, added) in edits {
                let at = at.index(new.len() + 1);
                new.splice(at..new.len().min(at + removed), log(at as u64, added));
            }
            cost(base, &new);
        }

        #[test]
        fn a_hostile_delta_yields_the_stated_length_or_nothing(
            piece_len in prop_oneof![0..3u16, Just(u16::MAX)],
            steps in prop::collection::vec((extreme(), extreme(), extreme()), 0..3),
            literals in 0..6usize,
        ) {
            let step = |(taken, jump, pieces)| Step { literals: taken as u64, jump, pieces: pieces as u64 };
            let steps: Vec<Step> = steps.into_iter().map(step).collect();
            let delta = [(piece_len, steps).encode(), vec![1; literals]].concat();
            for len in 0..12 {
                let mut out = vec![9];
                let added = apply(b"hello", &delta, len, &mut out).map_or(0, |()| len);
                prop_assert_eq!(out.len(), 1 + added);
            }
        }
    }
}
