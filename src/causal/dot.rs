//! Commits and the dots that name them.

use std::collections::BTreeSet;
use std::fmt;

use crate::dag::cbor::{Writer, cbor_struct};
use crate::dag::{Domain, Hash};
use crate::{Error, Result};

/// The most heads in a vector: one for each replica that ever wrote, and one more for each fork.
pub const MAX_HEADS: usize = 8192;

/// Random, and made at `init`. A restored or cloned replica shares it with its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(pub u64);
cbor_struct!(WriterId(_));

impl WriterId {
    /// Reads what `Display` writes.
    pub fn from_hex(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for WriterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Names one commit. A restored or cloned replica reuses counters, but never stamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dot {
    pub writer: WriterId,
    pub counter: u64,
    pub stamp: u64,
}
cbor_struct!(Dot { writer, counter, stamp });

/// One batch of local writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub dot: Dot,
    /// Zero for a writer's first commit.
    pub parent_stamp: u64,
    /// The replica's name, for display only.
    pub name: String,
    /// Unix seconds on the writer's clock, for display only.
    pub time: i64,
}
cbor_struct!(Commit { dot, parent_stamp, name, time });

impl Commit {
    pub fn parent(&self) -> Option<Dot> {
        let Dot { writer, counter, .. } = self.dot;
        (counter > 1).then(|| Dot { writer, counter: counter - 1, stamp: self.parent_stamp })
    }
}

/// Replica names become part of file names and are printed as they are, so they are kept plain.
pub fn is_replica_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// A replica as a writer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    pub writer: WriterId,
    pub name: String,
    /// Its own last commit, which it extends even after it learns of a fork.
    pub last: Option<Dot>,
}
cbor_struct!(Author { writer, name, last });

impl Author {
    /// The commit that would come next. `unique` must differ between any two clones that write.
    pub fn next(&self, unique: Hash, time: i64) -> Commit {
        let (counter, parent_stamp) = self.last.map_or((1, 0), |last| (last.counter + 1, last.stamp));
        let mut seed = Writer::default();
        seed.put(&parent_stamp).put(&unique).put(&time);
        let dot = Dot { writer: self.writer, counter, stamp: Domain::Stamp.hash(&seed.0).short() };
        Commit { dot, parent_stamp, name: self.name.clone(), time }
    }
}

/// A version vector: the heads of each writer's tree of commits. A writer that never forked has one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vector(pub BTreeSet<Dot>);
cbor_struct!(Vector(_));

impl Vector {
    /// A vector never shrinks, and must fit in a message for as long as the ledger lives.
    pub fn check_size(&self) -> Result<()> {
        if self.0.len() <= MAX_HEADS { Ok(()) } else { Err(Error::protocol("a vector has too many writers")) }
    }

    /// The heads of one writer, lowest counter first.
    pub fn heads_of(&self, writer: WriterId) -> impl DoubleEndedIterator<Item = Dot> {
        let bound = |n| Dot { writer, counter: n, stamp: n };
        self.0.range(bound(0)..=bound(u64::MAX)).copied()
    }

    /// The highest counter of `writer`, or zero.
    pub fn counter(&self, writer: WriterId) -> u64 {
        self.heads_of(writer).next_back().map_or(0, |head| head.counter)
    }

    pub fn writers(&self) -> BTreeSet<WriterId> {
        self.0.iter().map(|head| head.writer).collect()
    }

    /// Adds a commit that is new, and whose parent is covered.
    pub fn extend(&mut self, commit: &Commit) {
        if let Some(parent) = commit.parent() {
            self.0.remove(&parent);
        }
        self.0.insert(commit.dot);
    }
}
