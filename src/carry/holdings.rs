//! Who was last known to hold which content, and when. Pure.
//!
//! Each replica posts the vector that it had, and which of the versions under that vector it held. This
//! only informs people and guides requests. No copy is ever removed on its word.

use std::collections::{BTreeMap, BTreeSet};

use super::{Known, Live, Marks};
use crate::Result;
use crate::causal::{Coverage, Vector, WriterId};
use crate::dag::cbor::cbor_struct;
use crate::gossip::{Topic, body, said, said_by};

/// Posted apart from the marks, which are larger and change less often.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AsOf {
    pub vector: Vector,
    /// Unix seconds on the holder's clock, for display only.
    pub time: i64,
}
cbor_struct!(AsOf { vector, time });

/// What a replica says that it holds in its folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub as_of: AsOf,
    pub marks: Marks,
}

impl Holdings {
    /// Nothing, if `writer` has not said.
    pub fn of(known: Known<'_>, writer: WriterId) -> Result<Self> {
        let as_of = said_by(known.posts, Topic::HOLDINGS, writer)?.unwrap_or_default();
        Ok(Self { as_of, marks: said_by(known.posts, Topic::EXCEPTIONS, writer)?.unwrap_or_default() })
    }

    /// Whether the two differ in more than their time.
    pub fn differs_from(&self, other: &Self) -> bool {
        (&self.as_of.vector, &self.marks) != (&other.as_of.vector, &other.marks)
    }

    pub fn bodies(&self) -> [(Topic, Vec<u8>); 2] {
        [(Topic::HOLDINGS, body(&self.as_of)), (Topic::EXCEPTIONS, body(&self.marks))]
    }
}

/// The starts of the hashes of the content that a replica carries for others.
pub type Manifest = BTreeSet<u64>;
/// As many as fit in a post.
pub const MAX_MANIFEST: usize = 100_000;

/// How and when a replica was last known to have a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub writer: WriterId,
    pub time: i64,
    /// It is outside the replica's folder, on its way to another.
    pub carried: bool,
}

struct Holder {
    holdings: Holdings,
    covered: Coverage,
    cargo: Manifest,
}

/// What every other replica that is not retired was last known to hold.
pub struct Holders<'a> {
    known: Known<'a>,
    holders: BTreeMap<WriterId, Holder>,
}

impl<'a> Holders<'a> {
    pub fn read(known: Known<'a>) -> Result<Self> {
        let mut writers = BTreeSet::from_iter(said::<AsOf>(known.posts, Topic::HOLDINGS)?.into_keys());
        writers.extend(known.ledger.members.0.keys());
        let holder = |writer| {
            let holdings = Holdings::of(known, writer)?;
            let covered = known.lineage().coverage(&holdings.as_of.vector)?;
            let cargo = said_by(known.posts, Topic::CARGO, writer)?.unwrap_or_default();
            Ok((writer, Holder { holdings, covered, cargo }))
        };
        let others = writers.into_iter().filter(|&writer| writer != known.me && !known.is_retired(writer));
        Ok(Self { known, holders: others.map(holder).collect::<Result<_>>()? })
    }

    pub fn sighting(&self, writer: WriterId, live: Live<'_>) -> Result<Option<Sighting>> {
        let Some(Holder { holdings, covered, cargo }) = self.holders.get(&writer) else { return Ok(None) };
        let seen = |time, carried| Some(Sighting { writer, time, carried });
        if live.dots().any(|dot| covered.covers(dot)) && holdings.marks.has(live.path, live.content) {
            return Ok(seen(holdings.as_of.time, false));
        }
        // It wrote this version after it last said what it holds.
        if let Some(dot) = live.dots().find(|&dot| dot.writer == writer && !covered.covers(dot)) {
            return Ok(seen(self.known.commits.known_commit(dot)?.time, false));
        }
        Ok(seen(holdings.as_of.time, true).filter(|_| cargo.contains(&live.content.hash.short())))
    }

    pub fn sightings(&self, live: Live<'_>) -> impl Iterator<Item = Result<Sighting>> {
        self.holders.keys().filter_map(move |&writer| self.sighting(writer, live).transpose())
    }

    /// Whether `writer` was last known to have this in its folder.
    pub fn shows(&self, writer: WriterId, live: Live<'_>) -> Result<bool> {
        Ok(self.sighting(writer, live)?.is_some_and(|it| !it.carried))
    }

    pub fn is_shown_anywhere(&self, live: Live<'_>) -> Result<bool> {
        self.sightings(live).try_fold(false, |any, seen| Ok(any || !seen?.carried))
    }
}
