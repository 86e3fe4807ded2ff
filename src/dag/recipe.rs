//! A file's chunks in order, and the tree of chunk lists that gives the file its id.
//!
//! A list is the CBOR `[level, [* [len, hash / null]]]`, hashed in [`Domain::ChunkList`]. At level 0
//! an entry is a chunk, and null marks a run of zeros. Higher up it is a list of the level below,
//! with the number of the file's bytes beneath it.
//!
//! Each level is cut into lists from its start. If at most 48 entries remain, they are the last list.
//! Otherwise the list ends with whichever of its 16th to 48th entries has the highest hash, null being
//! lowest, and with the latest of equals. The first level that is one list is the root, and its hash is
//! the file's id.

use std::collections::{BTreeMap, HashMap};

use super::cbor::{Cbor, Invalid, Reader, Writer, cbor_struct};
use super::chunker::{MAX_CHUNK, MIN_CHUNK, ONE_CHUNK};
use super::hash::{Domain, Hash};

/// 1 PiB, holes included: 64 times the largest file on ext4.
pub const MAX_FILE_SIZE: u64 = 1 << 50;
/// About 18 TiB of data. The largest file on ext4 has 16.
pub const MAX_CHUNKS: u64 = 1 << 28;

/// Lists average 32 entries, or 1.2 KB: about what the delta for one small edit costs.
const MIN_LIST: usize = 16;
const MAX_LIST: usize = 48;
/// Seven levels of the shortest lists hold [`MAX_CHUNKS`].
const MAX_LEVEL: u64 = 6;
/// A tree that repeats its lists can describe far more than it holds. It may expand to this many
/// chunks, which is 96 MiB of memory, or 256 GiB of one repeated byte other than zero...
const FREE_EXPANSION: u64 = 1 << 21;
/// ...or to this many for each distinct list, which is 32 copies of the same data.
const EXPANSION_PER_LIST: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub len: u64,
    /// `None` for a run of zeros, which may be longer than [`MAX_CHUNK`].
    pub hash: Option<Hash>,
}
cbor_struct!(Chunk { len, hash });

impl Chunk {
    /// Each chunk with its offset, if the first is at `start`.
    pub(super) fn place(chunks: &[Self], start: u64) -> impl Iterator<Item = (u64, Self)> {
        chunks.iter().scan(start, |at, &chunk| Some((std::mem::replace(at, *at + chunk.len), chunk)))
    }
}

/// The chunks of a file that is larger than [`ONE_CHUNK`]. Encoded as their array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    chunks: Vec<Chunk>,
    size: u64,
    id: Hash,
}

impl Recipe {
    /// Refuses lengths that the chunker never yields, and adjacent runs of zeros.
    pub fn from_chunks(chunks: Vec<Chunk>) -> Result<Self, Invalid> {
        Invalid::unless(chunks.len() as u64 <= MAX_CHUNKS, "a file has more than 2^28 chunks")?;
        check_chunks(&chunks)?;
        let size = total_len(&chunks)?;
        check_size(size)?;
        Ok(Self { id: build_tree(&chunks, |_, _| ()), chunks, size })
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// Each chunk with its offset in the file.
    pub fn placed(&self) -> impl Iterator<Item = (u64, Chunk)> {
        Chunk::place(&self.chunks, 0)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn id(&self) -> Hash {
        self.id
    }

    pub fn lists(&self) -> Lists {
        let mut lists = Lists::default();
        build_tree(&self.chunks, |hash, encoded| drop(lists.0.insert(hash, encoded.into())));
        lists
    }
}

impl Cbor for Recipe {
    fn write(&self, out: &mut Writer) {
        out.put(&self.chunks);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        Self::from_chunks(input.get()?)
    }
}

fn check_size(size: u64) -> Result<(), Invalid> {
    Invalid::unless(size > ONE_CHUNK as u64, "a file of one chunk has no recipe")?;
    Invalid::unless(size <= MAX_FILE_SIZE, "a file is larger than 1 PiB")
}

/// What holds for any consecutive chunks of a file.
fn check_chunks(chunks: &[Chunk]) -> Result<(), Invalid> {
    for chunk in chunks {
        Invalid::unless(chunk.len > 0, "a chunk is empty")?;
        Invalid::unless(chunk.hash.is_none() || chunk.len <= MAX_CHUNK as u64, "a chunk is over 128 KiB")?;
    }
    for [chunk, next] in chunks.array_windows() {
        Invalid::unless(chunk.len >= MIN_CHUNK as u64, "a chunk before the last is under 16 KiB")?;
        Invalid::unless(chunk.hash.or(next.hash).is_some(), "two runs of zeros are adjacent")?;
    }
    Ok(())
}

fn total_len(entries: &[Chunk]) -> Result<u64, Invalid> {
    let total = entries.iter().try_fold(0u64, |sum, entry| sum.checked_add(entry.len));
    total.ok_or(Invalid::new("a file's chunks add up to more than 2^64 bytes"))
}

/// Shows every encoded list to `visit`, and returns the root's hash.
fn build_tree(chunks: &[Chunk], mut visit: impl FnMut(Hash, &[u8])) -> Hash {
    let mut links = build_level(0, chunks, &mut visit);
    let mut level = 0;
    loop {
        if let [Chunk { hash: Some(root), .. }] = links[..] {
            return root;
        }
        level += 1;
        links = build_level(level, &links, &mut visit);
    }
}

/// Cuts one level into lists, and returns the entries of the level above.
fn build_level(level: u64, mut rest: &[Chunk], visit: &mut impl FnMut(Hash, &[u8])) -> Vec<Chunk> {
    let mut links = Vec::new();
    while !rest.is_empty() {
        let lengths = (MIN_LIST..=MAX_LIST).filter(|_| rest.len() > MAX_LIST);
        let len = lengths.max_by_key(|len| rest[len - 1].hash).unwrap_or(rest.len());
        let list = List { level, entries: rest[..len].to_vec() };
        let encoded = list.encode();
        let hash = Domain::ChunkList.hash(&encoded);
        visit(hash, &encoded);
        links.push(Chunk { len: list.entries.iter().map(|entry| entry.len).sum(), hash: Some(hash) });
        rest = &rest[len..];
    }
    links
}

struct List {
    level: u64,
    entries: Vec<Chunk>,
}
cbor_struct!(List { level, entries });

impl List {
    fn parse(encoded: &[u8]) -> Result<Self, Invalid> {
        // An entry takes at most 44 bytes. Checking first keeps a huge list from being decoded.
        Invalid::unless(encoded.len() <= 4 + 44 * MAX_LIST, "a chunk list is too long")?;
        let list = Self::decode(encoded)?;
        Invalid::unless(list.level <= MAX_LEVEL, "chunk lists are nested too deeply")?;
        Invalid::unless((1..=MAX_LIST).contains(&list.entries.len()), "a chunk list is empty or too long")?;
        if list.level == 0 {
            check_chunks(&list.entries)?;
        } else {
            Invalid::unless(list.links().count() == list.entries.len(), "a link to a chunk list is null")?;
        }
        Ok(list)
    }

    fn links(&self) -> impl Iterator<Item = (Hash, Claim)> {
        self.entries.iter().filter_map(|entry| {
            Some((entry.hash?, Claim { len: entry.len, level: Some(self.level.checked_sub(1)?) }))
        })
    }
}

/// What a link says about the list that it names.
#[derive(Clone, Copy, PartialEq)]
struct Claim {
    len: u64,
    /// Unknown for the root.
    level: Option<u64>,
}

impl Claim {
    fn check(self, list: &List) -> Result<(), Invalid> {
        Invalid::unless(
            self.level.is_none_or(|level| level == list.level),
            "a chunk list is at the wrong level",
        )?;
        Invalid::unless(total_len(&list.entries)? == self.len, "the sizes in a chunk list do not add up")
    }
}

/// Encoded chunk lists, by hash.
#[derive(Clone, Debug, Default)]
pub struct Lists(HashMap<Hash, Box<[u8]>>);

impl Lists {
    pub fn get(&self, hash: &Hash) -> Option<&[u8]> {
        self.0.get(hash).map(|encoded| &**encoded)
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }
}

/// Learns a recipe from a peer, given only the file's id and size.
///
/// Each distinct list is held once, and nothing is expanded until the whole tree is known to be within
/// the limits. So memory follows what the peer has really sent.
pub struct Descent {
    id: Hash,
    size: u64,
    held: HashMap<Hash, List>,
    missing: BTreeMap<Hash, Claim>,
}

impl Descent {
    pub fn new(id: Hash, size: u64) -> Self {
        let missing = BTreeMap::from([(id, Claim { len: size, level: None })]);
        Self { id, size, held: HashMap::new(), missing }
    }

    /// Takes all that it can from `known`, and returns every list that is still missing, whether or
    /// not it was returned before. Empty once the tree is complete.
    pub fn wanted(&mut self, known: &Lists) -> Result<Vec<Hash>, Invalid> {
        check_size(self.size)?;
        loop {
            let at_hand: Vec<&[u8]> = self.missing.keys().filter_map(|hash| known.get(hash)).collect();
            if at_hand.is_empty() {
                return Ok(self.missing.keys().copied().collect());
            }
            at_hand.into_iter().try_for_each(|encoded| self.receive(encoded))?;
        }
    }

    /// Takes a wanted list, in any order. One that is already held changes nothing.
    pub fn receive(&mut self, encoded_list: &[u8]) -> Result<(), Invalid> {
        let hash = Domain::ChunkList.hash(encoded_list);
        let Some(claim) = self.missing.get(&hash) else {
            return Invalid::unless(self.held.contains_key(&hash), "a chunk list was not asked for");
        };
        let list = List::parse(encoded_list)?;
        claim.check(&list)?;
        for (child, claim) in list.links() {
            match self.held.get(&child) {
                Some(child) => claim.check(child)?,
                None => {
                    let agrees = *self.missing.entry(child).or_insert(claim) == claim;
                    Invalid::unless(agrees, "two links disagree about one chunk list")?;
                }
            }
        }
        self.missing.remove(&hash);
        self.held.insert(hash, list);
        // An honest tree has fewer lists than this, since all but the last of a level are full enough.
        let most =
            self.size.div_ceil(MIN_CHUNK as u64).min(MAX_CHUNKS) / (MIN_LIST as u64 - 1) + MAX_LEVEL + 1;
        Invalid::unless(
            (self.held.len() + self.missing.len()) as u64 <= most,
            "a file has too many chunk lists",
        )
    }

    pub fn finish(self) -> Result<Recipe, Invalid> {
        Invalid::unless(self.missing.is_empty(), "some chunk lists have not arrived")?;
        let count = self.count(self.id, &mut HashMap::new());
        let allowed = (self.held.len() as u64 * EXPANSION_PER_LIST).clamp(FREE_EXPANSION, MAX_CHUNKS);
        Invalid::unless(count <= allowed, "a few chunk lists expand to too many chunks")?;
        let mut chunks = Vec::with_capacity(count as usize);
        self.expand(self.id, &mut chunks);
        let recipe = Recipe::from_chunks(chunks)?;
        Invalid::unless(recipe.id == self.id, "a file's chunk lists are cut in the wrong places")?;
        Ok(recipe)
    }

    /// The number of chunks beneath a list, visiting each distinct list once. At most 48^7.
    fn count(&self, hash: Hash, counted: &mut HashMap<Hash, u64>) -> u64 {
        let list = &self.held[&hash];
        if list.level == 0 {
            return list.entries.len() as u64;
        }
        if let Some(&count) = counted.get(&hash) {
            return count;
        }
        let count = list.links().map(|(child, _)| self.count(child, counted)).sum();
        counted.insert(hash, count);
        count
    }

    fn expand(&self, hash: Hash, chunks: &mut Vec<Chunk>) {
        let list = &self.held[&hash];
        if list.level == 0 {
            chunks.extend(&list.entries);
        }
        list.links().for_each(|(child, _)| self.expand(child, chunks));
    }
}
