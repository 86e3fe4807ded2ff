//! The nodes of the ledger's Merkle DAG, and their encoding.

use std::collections::{BTreeMap, BTreeSet};

use super::position::{FAN_OUT, Position};
use super::register::{Register, Variant};
use super::value::Value;
use crate::causal::{Dot, Vector, WriterId};
use crate::dag::cbor::{Reader, Writer, cbor_struct};
use crate::dag::{Cbor, Domain, Hash, Invalid, Name};

/// A position with more names than this is split. A full leaf is about 6 KB, which keeps the nodes
/// on one edit's path within a connection's first flight or two.
pub const MAX_LEAF: usize = 64;
/// Far more concurrent versions of one path, and writers, than any fleet has.
const MAX_VARIANTS: usize = 4096;
/// A merge leaves room for local writes.
pub const MAX_MERGED_VARIANTS: usize = MAX_VARIANTS / 2;
const MAX_DOTS: usize = MAX_LEAF * MAX_VARIANTS;

/// Counts over a whole subtree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Names of every kind.
    pub entries: u64,
    /// Files and symlinks.
    pub files: u64,
    pub conflicts: u64,
    pub tombstones: u64,
}
cbor_struct!(Tally { entries, files, conflicts, tombstones });

impl Tally {
    /// A peer's counts can be anything.
    fn add(&mut self, other: Self) {
        self.entries = self.entries.saturating_add(other.entries);
        self.files = self.files.saturating_add(other.files);
        self.conflicts = self.conflicts.saturating_add(other.conflicts);
        self.tombstones = self.tombstones.saturating_add(other.tombstones);
    }
}

/// Names a node, and sums up what lies beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// The hash of the node's encoding. It drives `sync`.
    pub state: Hash,
    /// Covers names, kinds, modes and bytes only, so unrelated replicas can be compared.
    pub content: Hash,
    /// The names at this position, and how many of them exist.
    pub names: u64,
    pub live: u64,
    pub tally: Tally,
    /// Each writer's highest counter in the subtree.
    pub newest: BTreeMap<WriterId, u64>,
}
cbor_struct!(Link { state, content, names, live, tally, newest });

impl Link {
    /// Whether a replica at `vector` lacks something here. A fork can hide news, so this only guides
    /// what is sent ahead.
    pub fn is_news_to(&self, vector: &Vector) -> bool {
        self.newest.iter().any(|(&writer, &counter)| counter > vector.counter(writer))
    }

    fn note(&mut self, writer: WriterId, counter: u64) {
        let newest = self.newest.entry(writer).or_default();
        *newest = counter.max(*newest);
    }

    fn add_subtree(&mut self, other: &Self) {
        self.tally.add(other.tally);
        other.newest.iter().for_each(|(&writer, &counter)| self.note(writer, counter));
    }
}

/// What the ledger holds for one name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub register: Register,
    /// The names beneath it, tombstones included.
    pub child: Option<Box<Link>>,
}

impl Entry {
    pub fn is_empty(&self) -> bool {
        self.register.is_empty() && self.child.is_none()
    }

    /// A directory exists while it has a live variant or a live descendant.
    pub fn is_directory(&self) -> bool {
        self.live_child().is_some() || self.register.holds(&Value::Directory)
    }

    pub fn live_child(&self) -> Option<&Link> {
        self.child.as_deref().filter(|child| child.live > 0)
    }

    /// The distinct values that a disk should show, in ascending order. A directory hides a tombstone,
    /// since deleting one decides nothing about what is in it.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let directory = self.is_directory();
        let others = self.register.values().filter(move |value| value.is_leaf() || !directory);
        directory.then_some(&Value::Directory).into_iter().chain(others)
    }

    pub fn is_live(&self) -> bool {
        self.values().any(|value| *value != Value::Tombstone)
    }

    pub fn in_conflict(&self) -> bool {
        self.values().nth(1).is_some()
    }

    /// Whether the register is only kept to tell other replicas of a deletion.
    pub fn is_tombstone(&self) -> bool {
        !self.register.is_empty() && !self.is_live()
    }

    /// Writes what the content hash covers.
    pub(super) fn write_content(&self, out: &mut Writer) {
        let values = || self.values().filter(|&value| *value != Value::Tombstone);
        out.array(values().count());
        for value in values() {
            out.array(2).put(value).put(&self.register.mode(value));
        }
        out.put(&self.live_child().map(|child| child.content));
    }
}

/// In ascending order of name.
pub type Entries = Vec<(Name, Entry)>;
/// One for each hex digit.
pub type Parts = Vec<Option<Link>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Leaf(Entries),
    Split(Parts),
}

impl Node {
    /// Decodes the node that `state` names.
    pub(super) fn named(bytes: &[u8], state: Hash) -> Result<Self, Invalid> {
        Invalid::unless(Domain::State.hash(bytes) == state, "a node does not match its hash")?;
        Self::decode(bytes)
    }

    /// Decodes a peer's node that `state` names, and checks that it belongs at `at`.
    pub fn open(bytes: &[u8], at: &Position, state: Hash) -> Result<Self, Invalid> {
        let node = Self::named(bytes, state)?;
        match &node {
            Self::Leaf(entries) => {
                let holds = at.holder();
                Invalid::unless(entries.iter().all(|(name, _)| holds(name)), "a name is in the wrong node")?;
            }
            Self::Split(_) => Invalid::unless(at.can_split(), "a directory is split too often")?,
        }
        Ok(node)
    }

    /// The nodes straight below this one.
    pub fn links<'a>(
        &'a self,
        at: &'a Position,
    ) -> Box<dyn DoubleEndedIterator<Item = (Position, &'a Link)> + 'a> {
        match self {
            Self::Leaf(entries) => Box::new(
                entries
                    .iter()
                    .filter_map(|(name, entry)| entry.child.as_deref().map(|l| (at.child(name), l))),
            ),
            Self::Split(parts) => Box::new(
                parts
                    .iter()
                    .enumerate()
                    .filter_map(|(digit, part)| part.as_ref().map(|l| (at.part(digit), l))),
            ),
        }
    }

    /// This node's link, without its hashes.
    pub fn summary(&self) -> Link {
        let mut link = Link::default();
        match self {
            Self::Leaf(entries) => {
                for (_, entry) in entries {
                    link.names += 1;
                    link.live += u64::from(entry.is_live());
                    link.tally.add(Tally {
                        entries: 1,
                        files: entry.register.values().any(Value::is_leaf).into(),
                        conflicts: entry.in_conflict().into(),
                        tombstones: entry.is_tombstone().into(),
                    });
                    entry.register.variants().iter().for_each(|v| link.note(v.dot.writer, v.dot.counter));
                    entry.child.iter().for_each(|child| link.add_subtree(child));
                }
            }
            Self::Split(parts) => {
                for part in parts.iter().flatten() {
                    link.names = link.names.saturating_add(part.names);
                    link.live = link.live.saturating_add(part.live);
                    link.add_subtree(part);
                }
            }
        }
        link
    }
}

/// A leaf lists its dots once, and variants refer to them by index.
impl Cbor for Node {
    fn write(&self, out: &mut Writer) {
        let entries = match self {
            Self::Leaf(entries) => entries,
            Self::Split(parts) => {
                out.array(1).put(parts);
                return;
            }
        };
        let mut dots = BTreeSet::new();
        dots.extend(
            entries.iter().flat_map(|(_, entry)| entry.register.variants()).map(|variant| variant.dot),
        );
        let dots = Vec::from_iter(dots);
        out.array(2).put(&dots).array(entries.len());
        for (name, entry) in entries {
            out.array(3).put(name).array(entry.register.variants().len());
            for variant in entry.register.variants() {
                let index = dots.partition_point(|dot| *dot < variant.dot) as u64;
                out.array(2 + usize::from(variant.ancestry.is_some())).put(&variant.fact).put(&index);
                variant.ancestry.iter().for_each(|ancestry| ancestry.write(out));
            }
            out.put(&entry.child);
        }
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        match input.array()? {
            1 => {
                input.array_of(FAN_OUT)?;
                (0..FAN_OUT).map(|_| input.get()).collect::<Result<_, _>>().map(Self::Split)
            }
            2 => read_leaf(input).map(Self::Leaf),
            _ => Err(Invalid::new("unknown kind of node")),
        }
    }
}

fn read_leaf(input: &mut Reader<'_>) -> Result<Entries, Invalid> {
    let dots: Vec<Dot> = at_most(input, MAX_DOTS, Dot::read)?;
    let mut used = vec![false; dots.len()];
    let entries = at_most(input, MAX_LEAF, |input| {
        input.array_of(3)?;
        let name: Name = input.get()?;
        let variants = at_most(input, MAX_VARIANTS, |input| {
            let fields = input.array()?;
            Invalid::unless(matches!(fields, 2 | 3), "an array has the wrong number of fields")?;
            let (fact, index): (_, u32) = (input.get()?, input.get()?);
            let dot = *dots.get(index as usize).ok_or(Invalid::new("a variant names no dot"))?;
            used[index as usize] = true;
            Ok(Variant { fact, dot, ancestry: (fields == 3).then(|| input.get()).transpose()? })
        })?;
        Ok((name, Entry { register: Register::new(variants)?, child: input.get()? }))
    })?;
    Invalid::unless(
        dots.is_sorted_by(|a, b| a < b) && !used.contains(&false),
        "a leaf's dots are not canonical",
    )?;
    Invalid::unless(entries.is_sorted_by(|a, b| a.0 < b.0), "names are repeated or out of order")?;
    Invalid::unless(
        !entries.is_empty() && !entries.iter().any(|(_, e)| e.is_empty()),
        "a leaf or entry is empty",
    )?;
    Ok(entries)
}

fn at_most<'a, T>(
    input: &mut Reader<'a>,
    limit: usize,
    item: impl FnMut(&mut Reader<'a>) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    Invalid::unless(Reader(input.0).array()? <= limit, "a node holds too many names or versions")?;
    input.list(item)
}
