//! Giving space back: tombstones, rows that nothing needs, and the store's free pages.

use super::Work;
use super::checkout;
use super::history::{Occasion, Pruned};
use crate::Error;
use crate::Result;
use crate::causal::WriterId;
use crate::dag::RelPath;
use crate::store::{Durability, Rows, Table, View};

/// Collecting this many tombstones, and more than there are names left, makes the store worth compacting.
const WORTH_SHRINKING: u64 = 10_000;

pub struct Collected {
    pub tombstones: u64,
    pub history: Pruned,
}

/// A member that tombstones are waiting for.
pub struct Holdout {
    pub writer: WriterId,
    pub name: String,
    pub tombstones: u64,
}

/// The members that have not acknowledged every tombstone, those that hold up the most first.
pub fn holdouts(view: &View) -> Result<Vec<Holdout>> {
    let (ledger, mut behind) = (&view.state.ledger, Vec::new());
    for (writer, member) in ledger.members.awaited(view.state.author.writer) {
        if member.acknowledged != ledger.vector {
            let holdout = Holdout { writer, name: member.name.clone(), tombstones: 0 };
            behind.push((holdout, ledger.lineage(view).coverage(&member.acknowledged)?));
        }
    }
    let anyone = !behind.is_empty();
    view.tree().visit(&RelPath::ROOT, &|link| anyone && link.tally.tombstones > 0, &mut |_, entry| {
        for (holdout, coverage) in behind.iter_mut().filter(|_| entry.is_tombstone()) {
            holdout.tombstones +=
                u64::from(entry.register.variants().iter().any(|it| !coverage.covers(it.dot)));
        }
        Ok(())
    })?;
    let mut holdouts: Vec<_> =
        behind.into_iter().map(|(holdout, _)| holdout).filter(|it| it.tombstones > 0).collect();
    holdouts.sort_by_key(|holdout| std::cmp::Reverse(holdout.tombstones));
    Ok(holdouts)
}

impl Work<'_> {
    /// Collects tombstones, prunes history and shrinks the store.
    pub fn gc(&self) -> Result<Collected> {
        self.folder.store.check_pages()?;
        let (history, tombstones) = (self.prune()?, self.collect("gc")?);
        self.drop_orphans()?;
        self.drop_stale_ancestors()?;
        self.forget_ended_conflicts()?;
        self.folder.store.shrink().map(|()| Collected { tombstones, history })
    }

    /// Stops waiting for a member, and returns how many tombstones that freed.
    pub fn retire(&self, writer: WriterId) -> Result<u64> {
        self.folder.store.write(Durability::Now, |_, state| {
            state.ledger.members.0.entry(writer).and_modify(|member| member.set_retired(true));
            Ok(())
        })?;
        self.collect("retire")
    }

    fn collect(&self, command: &str) -> Result<u64> {
        let store = &self.folder.store;
        let collected =
            store.write(Durability::Now, |txn, state| state.ledger.collect(txn, state.author.writer))?;
        self.sweep(collected, &Occasion::command(command)).map(|()| collected)
    }

    /// Drops the records of the tombstones that were just `collected`.
    pub fn sweep(&self, collected: u64, occasion: &Occasion) -> Result<()> {
        if collected == 0 {
            return Ok(());
        }
        self.apply(None, occasion)?;
        let left = self.folder.store.view()?.state.ledger.tally().entries;
        if collected > WORTH_SHRINKING.max(left) { self.folder.store.shrink() } else { Ok(()) }
    }

    /// Recipes of files that never arrived, and the pins and listings of paths that are gone.
    fn drop_orphans(&self) -> Result<()> {
        // A pending file may have nothing else to be put together by.
        let settled = self.pending()?.is_empty();
        self.folder.store.write(Durability::Now, |txn, state| {
            super::select::pins::collect(txn, &state.ledger)?;
            for hash in txn.keys(Table::Recipes, &[])? {
                if settled && !txn.any(Table::Holders, &hash)? {
                    txn.remove(Table::Recipes, &hash)?;
                }
            }
            for key in txn.keys(Table::Listings, &[])? {
                let dir = RelPath::from_sort_key(&key).map_err(Error::damaged)?;
                if !dir.is_root() && checkout::record(txn, &dir)?.directory().is_none() {
                    checkout::set_listing(txn, &dir, None)?;
                }
            }
            Ok(())
        })
    }
}
