//! Who takes part, and what each has acknowledged. This is gossip: it lies outside the root hash.
//!
//! Nothing here is needed for safety. Waiting for acknowledgements only keeps an edit against a
//! delete visible as a conflict, so a member may be retired, or return, at any time.

use std::collections::BTreeMap;

use super::dot::{Vector, WriterId, is_replica_name};
use super::lineage::Lineage;
use crate::dag::cbor::cbor_struct;
use crate::{Error, Result};

/// Retired members count too. All are read in every transaction.
pub const MAX_MEMBERS: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// It has merged at least this.
    pub acknowledged: Vector,
    /// Rises by one at each retirement and each return, so it is odd while the member is retired.
    pub standing: u64,
}
cbor_struct!(Member { name, acknowledged, standing });

impl Member {
    pub fn is_retired(&self) -> bool {
        self.standing % 2 == 1
    }

    pub fn set_retired(&mut self, retired: bool) {
        self.standing = self.standing.saturating_add(u64::from(retired != self.is_retired()));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members(pub BTreeMap<WriterId, Member>);
cbor_struct!(Members(_));

impl Members {
    /// Takes in what is said of one member. An acknowledgement of commits that we lack waits for a
    /// later session, since it cannot be compared yet.
    pub fn learn(&mut self, lineage: Lineage<'_>, writer: WriterId, heard: &Member) -> Result<()> {
        if !is_replica_name(&heard.name) {
            return Err(Error::protocol("a member has a bad replica name"));
        }
        if self.0.len() >= MAX_MEMBERS && !self.0.contains_key(&writer) {
            return Err(Error::protocol("there are too many members"));
        }
        let known = self
            .0
            .entry(writer)
            .or_insert_with(|| Member { acknowledged: Vector::default(), ..heard.clone() });
        known.standing = known.standing.max(heard.standing);
        if heard.name > known.name {
            known.name.clone_from(&heard.name);
        }
        if known.acknowledged != heard.acknowledged && lineage.knows_all(&heard.acknowledged)? {
            known.acknowledged = lineage.join(&known.acknowledged, &heard.acknowledged)?;
        }
        known.acknowledged.check_size()
    }

    /// The members other than `me` that tombstones wait for.
    pub fn awaited(&self, me: WriterId) -> impl Iterator<Item = (WriterId, &Member)> {
        self.0
            .iter()
            .filter(move |(writer, member)| **writer != me && !member.is_retired())
            .map(|(writer, member)| (*writer, member))
    }
}
