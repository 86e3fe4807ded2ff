//! The steps of a sync that are the same whether the peer is connected or has sent a bundle.

use std::collections::BTreeSet;

use super::Party;
use super::message::{Open, Purpose};
use crate::Result;
use crate::causal::{Author, WriterId};
use crate::folder::apply::Applied;
use crate::folder::history::{Occasion, Pruned};
use crate::folder::scan::Scanned;
use crate::folder::supply::Supplier;
use crate::folder::watch::Depth;
use crate::folder::{Cause, Notice, Problem, Work};
use crate::store::Durability;

impl Party<'_> {
    /// Scans for a peer that is not waiting.
    pub fn scan_at_leisure(&self, allow_mass_delete: bool) -> Result<Scanned> {
        self.scan(&Open { allow_mass_delete, ..Open::plain(Purpose::Sync) }, &|| ())
    }

    /// Fetches what this replica keeps or carries, and brings its posts up to date.
    /// Leaves out the problems that the scan has `named`. History is trimmed here, while the peer can
    /// still hear what it had no room for.
    pub fn apply(
        &self,
        peer: WriterId,
        supplier: &dyn Supplier,
        occasion: &Occasion,
        named: &[Problem],
    ) -> Result<Applied> {
        let work = self.work()?;
        work.accept_requests(Some(peer))?;
        let mut applied = work.apply(Some(supplier), occasion)?;
        work.excuse_requested(&mut applied.problems)?;
        applied.problems.extend(work.take_on_cargo(peer, supplier)?);
        work.tend(Some(peer))?;
        work.folder.name_obstacles(&mut applied.problems)?;
        for changed in applied.problems.iter().filter(|problem| problem.cause == Cause::Changed) {
            work.folder.suspect(&changed.path, Depth::Tree);
        }
        let named: BTreeSet<_> = named.iter().collect();
        applied.problems.retain(|problem| !named.contains(problem) || problem.cause == Cause::Changed);
        work.keep_ancestors()?;
        if applied.counts.total() > 0 {
            trim_history(&work, occasion, &mut applied);
            applied.scan_again |= work.has_merges_to_try()?;
        }
        Ok(applied)
    }

    /// Merges the listed conflicts. That takes their versions off the disk, so it must wait until the
    /// peer has fetched them. What stays pending is left for the next apply to name.
    pub fn merge_listed(&self, occasion: &Occasion) -> Result<Applied> {
        if self.rules.merges.is_empty() {
            return Ok(Applied::default());
        }
        let work = self.work()?;
        let mut applied = work.merge_listed(occasion)?;
        if applied.counts.total() > 0 {
            trim_history(&work, occasion, &mut applied);
        }
        Ok(applied)
    }

    /// Comes before versions are offered, since each may then become a common ancestor.
    pub fn keep_ancestors(&self) -> Result<()> {
        if self.rules.merges.is_empty() { Ok(()) } else { self.work()?.keep_ancestors() }
    }

    /// Starts the guard's count again, now that a peer has every deletion up to the last commit of `taken`.
    /// If there has been a later commit, the count stands.
    pub fn clear_deletions(&self, taken: &Author) -> Result<()> {
        self.folder.store.write(Durability::Later, |_, state| {
            if *taken == state.author {
                state.deleted = 0;
            }
            Ok(())
        })
    }
}

fn trim_history(work: &Work<'_>, occasion: &Occasion, applied: &mut Applied) {
    match work.prune_if_due(occasion) {
        Ok(Pruned { fresh: 0, .. }) => {}
        Ok(Pruned { fresh, .. }) => applied.notices.push(Notice::NotKept(fresh)),
        // The changes are made, and the next sync tries again.
        Err(error) => tracing::warn!("{error}"),
    }
}
