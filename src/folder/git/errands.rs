//! What one apply writes to the ledger for the sake of repositories, between its passes.

use std::collections::BTreeSet;

use super::Order;
use super::refs::Refs;
use crate::Result;
use crate::dag::RelPath;
use crate::folder::select::Selection;
use crate::folder::{Notice, Work};

/// Each is run at most once for a repository.
#[derive(Default)]
pub struct Errands {
    kept: BTreeSet<RelPath>,
    rescued: BTreeSet<RelPath>,
    changed: BTreeSet<RelPath>,
    settled: BTreeSet<RelPath>,
    pinned: BTreeSet<RelPath>,
    /// Whether the peer has something to hear of.
    pub wrote: bool,
}

impl Errands {
    /// Call after each survey. `ending` says that no pass would follow. Returns whether to survey again.
    pub fn run(
        &mut self,
        work: &Work<'_>,
        selection: &Selection,
        order: &Order,
        ending: bool,
        notices: &mut Vec<Notice>,
    ) -> Result<bool> {
        self.changed.extend(order.repositories.iter().cloned());
        let mut wrote = false;
        for repository in order.ending.iter().filter(|&it| !ending && self.kept.insert(it.clone())) {
            wrote |= work.rescue_repository(selection, repository)?;
        }
        for repository in order.pruning().filter(|&it| !ending && self.rescued.insert(it.clone())) {
            wrote |= work.rescue_objects(selection, repository)?;
        }
        for repository in self.changed.iter().filter(|&it| ending && self.settled.insert(it.clone())) {
            let refs = Refs { work, view: &work.folder.store.view()?, repository };
            wrote |= refs.settle_remains()? || refs.settle_packed()?;
        }
        let is_last = ending && !wrote;
        for repository in self.changed.iter().filter(|&it| is_last && self.pinned.insert(it.clone())) {
            let notice = work.pin_commits(repository)?;
            wrote |= notice.is_some();
            notices.extend(notice);
        }
        self.wrote |= wrote;
        Ok(wrote)
    }
}
