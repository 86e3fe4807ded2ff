//! What a sync reports when a side leaves paths or content out.

use std::collections::HashSet;

use super::{Report, Side};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::select::Selection;
use crate::folder::{Cause, Notice, Rules};
use crate::ledger::{Ledger, Nodes};
use crate::store::{Durability, Rows, Store, Table};

/// No path's key is this, since those end with a NUL.
const TOLD_KEY: &[u8] = b"awaited";

impl Report {
    /// Notes what `ledger` comes to under our rules.
    pub(crate) fn take_stock(
        &mut self,
        rows: &(impl Rows + Nodes),
        ledger: &Ledger,
        rules: &Rules,
    ) -> Result<()> {
        let selection = Selection::read(rows, rules)?;
        self.here.conflicts = selection.count_conflicts(rows, ledger)?;
        self.here.leaves_out = selection.leaves_out();
        for path in rules.scope.paths() {
            let entry = ledger.tree(rows).entry(path)?;
            if !entry.is_empty() && !selection.ignores(path, entry.is_directory()) {
                self.known.insert(path.clone());
            }
        }
        Ok(())
    }

    /// Content that one side leaves out by choice is no problem of the other's: no sync between the two
    /// could bring it. It stays pending there.
    pub(super) fn excuse(&mut self) {
        let troubled = |side: &Side| HashSet::from_iter(side.problems.iter().map(|it| it.path.clone()));
        if self.here.leaves_out || self.there.leaves_out {
            let (here, there) = (troubled(&self.here), troubled(&self.there));
            self.here.excuse(self.there.leaves_out, &there);
            self.there.excuse(self.here.leaves_out, &here);
        }
    }

    /// Says once in a replica's life that a sync can succeed and leave files pending.
    pub(crate) fn tell_of_awaited(&mut self, store: &Store) -> Result<()> {
        if self.here.awaited == 0 || store.view()?.get(Table::Notices, TOLD_KEY)?.is_some() {
            return Ok(());
        }
        self.here.notices.push(Notice::Awaited(self.here.awaited));
        store.write(Durability::Later, |txn, _| txn.put(Table::Notices, TOLD_KEY, &[]))
    }
}

impl Side {
    /// A peer that wanted a file and lacks it has a problem of its own there, among the `troubled` paths.
    fn excuse(&mut self, peer_leaves_out: bool, troubled: &HashSet<RelPath>) {
        let before = self.problems.len();
        self.problems.retain(|problem| {
            let is_lacking = problem.cause == Cause::NotHeld && peer_leaves_out;
            !is_lacking || problem.path.ancestors().any(|path| troubled.contains(&path))
        });
        self.awaited = self.awaited.saturating_add((before - self.problems.len()) as u64);
    }
}
