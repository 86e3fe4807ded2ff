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
//! a copy starts only where several in a row agree. About one copy in 65,536 still runs a piece too far,
//! so **the caller must check the result's hash**, and on a mismatch fetch the bytes whole.

use std::array;

use super::cbor::{Cbor, Invalid, Reader, Writer, cbor_struct};

/// 2^64 divided by the golden ratio, which spreads near values far apart.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const WORD: usize = 4;
/// The bytes that are hashed in one step. A piece's length is a multiple of it.
const STRIDE: usize = 4 * WORD;
/// Below this, a tag costs more than the compressed text that it saves.
const MIN_PIECE: usize = 64;
/// Only a base of many megabytes gets here. It bounds what a peer's signature can make us hash.
const MAX_PIECE: usize = 4096;
/// The most pairs of an offset and a piece for which two tags, 32 bits, are proof enough: if nothing at
/// all matches, one such delta in 256 is wrong.
const MAX_PAIRS_FOR_TWO_TAGS: usize = 1 << 24;

/// Short hashes of a base's pieces. The default is that of an empty base.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    base_len: usize,
    piece_len: usize,
    tags: Vec<[u8; 2]>,
}

impl Signature {
    pub fn of(base: &[u8]) -> Self {
        let piece_len = piece_len(base.len());
        let tags = base.chunks(piece_len).map(|piece| tag(hash(piece)).to_le_bytes()).collect();
        Self { base_len: base.len(), piece_len, tags }
    }

    /// How many pieces from `first` on `new` starts with, and their length in bytes.
    fn run(&self, first: usize, new: &[u8]) -> (usize, usize) {
        let (mut pieces, mut len) = (0, 0);
        for &expected in &self.tags[first..] {
            let piece_len = self.piece_len.min(self.base_len - (first + pieces) * self.piece_len);
            match new.get(len..len + piece_len) {
                Some(piece) if tag(hash(piece)).to_le_bytes() == expected => {}
                _ => break,
            }
            pieces += 1;
            len += piece_len;
        }
        (pieces, len)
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
        out.bytes(self.tags.as_flattened());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.array_of(3)?;
        let (base_len, piece_len) = (input.get::<u32>()? as usize, input.get::<u32>()? as usize);
        let usable = (STRIDE..=MAX_PIECE).contains(&piece_len) && piece_len.is_multiple_of(STRIDE);
        Invalid::unless(usable, "a signature's piece length is not a multiple of 16 up to 4,096")?;
        let (tags, odd) = input.bytes()?.as_chunks();
        let complete = odd.is_empty() && tags.len() == base_len.div_ceil(piece_len);
        Invalid::unless(complete, "a signature does not have one tag for each piece")?;
        Ok(Self { base_len, piece_len, tags: tags.to_vec() })
    }
}

/// Short pieces cost tags, and long ones cost literals around each edit. The sum is least near the
/// square root of the base's length.
fn piece_len(base_len: usize) -> usize {
    base_len.isqrt().next_multiple_of(STRIDE).clamp(MIN_PIECE, MAX_PIECE)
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
pub fn encode(signature: &Signature, new: &[u8], out: &mut Vec<u8>) {
    if signature.tags.len().saturating_mul(new.len()) <= MAX_PAIRS_FOR_TWO_TAGS {
        encode_with(&Index::<2>::of(signature), new, out);
    } else {
        encode_with(&Index::<3>::of(signature), new, out);
    }
}

fn encode_with<const TAGS: usize>(index: &Index<'_, TAGS>, mut new: &[u8], out: &mut Vec<u8>) {
    let (mut steps, mut literals) = (Vec::new(), Vec::new());
    let mut next_piece = 0;
    // Most files start as they did, and that one guess needs only one tag.
    let mut found = Some((0, 0));
    while let Some((skipped, first)) = found {
        let (pieces, len) = index.signature.run(first, &new[skipped..]);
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
    out.extend((index.signature.piece_len as u64, steps).encode());
    literals.into_iter().for_each(|bytes| out.extend_from_slice(bytes));
}

/// Finds the places in a base where `TAGS` given tags stand in a row.
struct Index<'a, const TAGS: usize> {
    signature: &'a Signature,
    /// The key of each row of whole pieces, and its first piece. Sorted.
    rows: Vec<(u64, usize)>,
    /// A bit for the low bits of each key. It turns nearly every offset away with one load.
    filter: Vec<u64>,
}

impl<'a, const TAGS: usize> Index<'a, TAGS> {
    fn of(signature: &'a Signature) -> Self {
        let whole = &signature.tags[..signature.base_len / signature.piece_len];
        let keys = whole.array_windows().map(|row| Self::key(row.map(u16::from_le_bytes)));
        // A blank stretch matches at every offset, so its tags prove nothing. It compresses well anyway.
        let is_varied = |first: usize| {
            let with_neighbours = &whole[first.saturating_sub(1)..whole.len().min(first + TAGS + 1)];
            with_neighbours.array_windows().all(|[a, b]| a != b)
        };
        let mut rows: Vec<_> = keys.zip(0..).filter(|&(_, first)| is_varied(first)).collect();
        rows.sort_unstable();
        // With 256 bits a row, false hits cost less than the rolling does. 128 KiB stay in cache.
        let mut filter = vec![0; (4 * rows.len()).next_power_of_two().min(1 << 14)];
        for &(key, _) in &rows {
            let (slot, bit) = Self::filter_bit(&filter, key);
            filter[slot] |= bit;
        }
        Self { signature, rows, filter }
    }

    fn key(tags: [u16; TAGS]) -> u64 {
        tags.into_iter().fold(0, |key, tag| key << 16 | u64::from(tag))
    }

    fn filter_bit(filter: &[u64], key: u64) -> (usize, u64) {
        ((key / 64) as usize & (filter.len() - 1), 1 << (key % 64))
    }

    /// The first piece of a row with this key: of several, the next from `near` on.
    #[inline]
    fn find(&self, key: u64, near: usize) -> Option<usize> {
        let (slot, bit) = Self::filter_bit(&self.filter, key);
        if self.filter[slot] & bit == 0 {
            return None;
        }
        let (before, after) = self.rows.split_at(self.rows.partition_point(|&row| row < (key, near)));
        after.first().into_iter().chain(before.last()).find(|row| row.0 == key).map(|row| row.1)
    }

    /// The first offset in `new` at which a row of the base starts, and that row's first piece.
    fn search(&self, new: &[u8], near: usize) -> Option<(usize, usize)> {
        let piece_len = self.signature.piece_len;
        let last = new.len().checked_sub(TAGS * piece_len).filter(|_| !self.rows.is_empty())?;
        let oldest_weight = MULTIPLIER.wrapping_pow((piece_len / WORD) as u32);
        // A hash rolls by a word, so each offset within a word has hashes of its own.
        let mut lanes = [[0; TAGS]; WORD];
        for at in 0..=last {
            let hashes = &mut lanes[at % WORD];
            if at < WORD {
                *hashes = array::from_fn(|n| hash(&new[at + n * piece_len..][..piece_len]));
            } else {
                let word_before = |n: usize| new[..at + n * piece_len].last_chunk().map_or(0, word);
                for (n, hash) in hashes.iter_mut().enumerate() {
                    let kept = hash.wrapping_sub(word_before(n).wrapping_mul(oldest_weight));
                    *hash = kept.wrapping_add(word_before(n + 1)).wrapping_mul(MULTIPLIER);
                }
            }
            if let Some(first) = self.find(Self::key(hashes.map(tag)), near) {
                return Some((at, first));
            }
        }
        None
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
    let (piece_len, steps): (u16, Vec<Step>) = input.get()?;
    let mut literals = input.0;
    // These sums of 64-bit numbers cannot overflow 128 bits.
    let (piece_len, mut at) = (i128::from(piece_len), 0);
    for step in steps {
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
    use proptest::sample::Index;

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
        let cases: [(&str, &[u8], Vec<u8>, usize); 8] = [
            ("unchanged", &base, base.clone(), 600),
            ("insertion", &base, [front, &added, back].concat(), 1200),
            ("deletion", &base, [front, &back[777..]].concat(), 1200),
            ("swapped halves", &base, [back, front].concat(), 1200),
            ("append", &base, [&base[..], &added].concat(), 700),
            ("large log", &large, [&large[..99_999], &added, &large[99_999..]].concat(), 9000),
            ("no base", &[], base.clone(), base.len() + 12),
            ("emptied", &base, Vec::new(), 600),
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
            edits in prop::collection::vec((any::<Index>(), 0..500usize, 0..500usize), 0..6),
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
            let step = |(literals, jump, pieces)| Step { literals: literals as u64, jump, pieces: pieces as u64 };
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
