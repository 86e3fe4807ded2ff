//! The one row that every transaction reads.

use std::collections::BTreeSet;

use crate::Result;
use crate::causal::{Author, WriterId};
use crate::dag::RelPath;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::ledger::{Ledger, Storage};

/// How far the next scan may believe the checkout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Full,
    /// The replica gave up its own ledger for that of the first peer it met. Its records only save
    /// reading the files again.
    Adopting,
}
cbor_enum!(Trust { 0 => Full, 1 => Adopting });

/// Names a batch of changes to the disk. Its files are under the `.puente` at the top of `mount`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId {
    /// Microseconds since the Unix epoch when it was begun, raised if need be to keep batches in order.
    pub number: u64,
    pub mount: RelPath,
}
cbor_struct!(BatchId { number, mount });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub ledger: Ledger,
    pub author: Author,
    pub trust: Trust,
    /// Sums up what a restored or copied `.puente` does not keep.
    pub anchor: u64,
    /// Files deleted here since the last sync, and how many there were, for the mass-deletion guard.
    pub deleted: u64,
    pub deleted_of: u64,
    /// Batches whose plan is committed and whose renames may have begun.
    pub placing: Vec<BatchId>,
    pub last_batch: u64,
    /// Mount points in the folder that have held a batch.
    pub mounts: BTreeSet<RelPath>,
}
cbor_struct!(State { ledger, author, trust, anchor, deleted, deleted_of, placing, last_batch, mounts });

impl State {
    pub fn new(author: Author, anchor: u64) -> Self {
        Self {
            ledger: Ledger::default(),
            author,
            trust: Trust::Full,
            anchor,
            deleted: 0,
            deleted_of: 0,
            placing: Vec::new(),
            last_batch: 0,
            mounts: BTreeSet::new(),
        }
    }

    /// Only for a ledger that nobody has heard of. The next scan records the folder again, as `successor`.
    pub fn give_up_ledger(&mut self, storage: &mut impl Storage, successor: WriterId) -> Result<()> {
        storage.clear_ledger()?;
        self.author = Author { writer: successor, name: self.author.name.clone(), last: None };
        let ledger = Ledger { gossip: std::mem::take(&mut self.ledger.gossip), ..Ledger::default() };
        (self.ledger, self.trust, self.deleted) = (ledger, Trust::Adopting, 0);
        Ok(())
    }

    /// False from when a ledger is given up until the next scan. The records then show versions that the
    /// new ledger has never heard of, and an apply would take them for superseded.
    pub fn may_apply(&self) -> bool {
        self.trust != Trust::Adopting
    }

    /// Keeps the guard's count. `files` is how many there were before these changes.
    pub fn count_deletions(&mut self, files: u64, deleted: u64, returned: u64) {
        if self.deleted == 0 && deleted > 0 {
            self.deleted_of = files;
        }
        self.deleted = self.deleted.saturating_sub(returned) + deleted;
    }

    /// The root and the mount points whose `.puente` may hold batches.
    pub fn all_mounts(&self) -> impl Iterator<Item = RelPath> {
        [RelPath::ROOT].into_iter().chain(self.mounts.iter().cloned())
    }
}
