//! The scan: the folder against the checkout, giving writes in the ledger.

mod attrition;
mod belief;
mod commit;
mod displaced;
mod examine;
mod guard;
mod ignoring;
mod listing;
mod look;
mod repositories;
mod walk;
mod watched;

use std::collections::BTreeSet;

pub use belief::{Belief, is_intact};
pub use examine::{Finding, judge};
pub use guard::Guard;
pub use look::Found;

use self::commit::{Committer, TORN};
use self::displaced::Displaced;
use self::walk::{Task, Walker};
use super::select::Ignores;
use super::watch::Sight;
use super::{Notice, Problem, Work, sys};
use crate::Result;
use crate::dag::RelPath;
use crate::error::{Doing, shown};
use crate::ledger::Timestamp;
use crate::store::{Durability, Rows, Table, Trust};

/// Reports that may wait for the committer. Each holds a slice of one directory.
const QUEUED_REPORTS: usize = 32;

#[derive(Debug, Default)]
pub struct Scanned {
    pub problems: Vec<Problem>,
    pub notices: Vec<Notice>,
}

/// What one walk leaves for the next.
#[derive(Default)]
struct Walked {
    /// The latest ctime among the files that a probe found intact.
    latest_intact: Option<Timestamp>,
    /// The git repositories that are yet to be seen at rest.
    repositories: BTreeSet<RelPath>,
}

impl Work<'_> {
    /// Records what has changed in the folder. It fails with `MassDelete`, and records no deletion, if
    /// the guard holds.
    pub fn scan(&self, allow_mass_delete: bool) -> Result<Scanned> {
        self.scan_saving(allow_mass_delete, &|| ())
    }

    /// Like `scan`. A long one calls `saved` each time that it has committed some of its work.
    pub fn scan_saving(&self, allow_mass_delete: bool, saved: &dyn Fn()) -> Result<Scanned> {
        let state = self.folder.store.view()?.state;
        let anchor = self.folder.anchor.as_ref().map_or(state.anchor, |anchor| anchor.sum);
        // Until a scan has seen the rest, no peer must hear of the part that a stopped one kept.
        let is_torn = self.folder.store.view()?.get(Table::Notices, TORN)?.is_some();
        let saved = if is_torn { &|| () } else { saved };
        let believed = state.trust == Trust::Full && anchor == state.anchor;
        let scanned =
            self.with_sight(!believed, &|sight| self.scan_in(sight, anchor, allow_mass_delete, saved));
        let mut scanned = self.conclude_attrition(&scanned, allow_mass_delete).and(scanned)?;
        if is_torn && self.rules.scope.holds(&RelPath::ROOT) {
            self.folder.store.write(Durability::Later, |txn, _| txn.remove(Table::Notices, TORN))?;
        }
        if state.ledger.root.is_some() && self.withdraw_ignored()? {
            scanned.problems = self.scan(allow_mass_delete)?.problems;
        }
        self.follow_merge_rules().map(|()| scanned)
    }

    fn scan_in(
        &self,
        sight: Option<&Sight<'_>>,
        anchor: u64,
        allow_mass_delete: bool,
        saved: &dyn Fn(),
    ) -> Result<Scanned> {
        let (state, mut scanned) = (self.folder.store.view()?.state, Scanned::default());
        let belief = match state.trust {
            Trust::Full if anchor == state.anchor => Belief::Full,
            Trust::Adopting => Belief::None,
            Trust::Full => {
                scanned.notices.push(Notice::Restored);
                let Walked { latest_intact, .. } =
                    self.walk(None, Belief::Probing, true, &|| (), &mut scanned)?;
                let restored_at = self.folder.anchor.as_ref().and_then(|anchor| anchor.laid);
                Belief::EditsFrom(latest_intact.max(restored_at).unwrap_or_default())
            }
        };
        let walked = self.walk(
            sight,
            belief,
            allow_mass_delete,
            if belief == Belief::Full { saved } else { &|| () },
            &mut scanned,
        )?;
        if belief != Belief::Full {
            self.folder.store.write(Durability::Now, |_, state| {
                (state.trust, state.anchor) = (Trust::Full, anchor);
                Ok(())
            })?;
        }
        self.settle_repositories(walked.repositories, allow_mass_delete, &mut scanned)?;
        scanned.problems.sort();
        scanned.problems.dedup();
        Ok(scanned)
    }

    fn walk(
        &self,
        sight: Option<&Sight<'_>>,
        belief: Belief,
        allow_mass_delete: bool,
        saved: &dyn Fn(),
        scanned: &mut Scanned,
    ) -> Result<Walked> {
        if sight.is_some_and(|sight| sight.focus().is_empty()) {
            return Ok(Walked::default());
        }
        let view = self.folder.store.view()?;
        let root = sys::stat(&self.folder.root).doing(|| format!("read {}", shown(&self.folder.path)))?;
        let (path, mount) = (RelPath::ROOT, RelPath::ROOT);
        let whole = sight.is_none_or(|sight| sight.focus().has_tree(&path));
        let ignores = Ignores::local(&self.rules.ignore);
        let root = Task {
            path,
            mount,
            identity: root.identity(),
            belief,
            known: true,
            native: None,
            whole,
            ignores,
        };
        let displaced = match belief {
            Belief::EditsFrom(_) => Displaced::read(self.folder)?,
            _ => Displaced::default(),
        };
        let (sender, reports) = crossbeam_channel::bounded(QUEUED_REPORTS);
        let (mut committer, mut latest_intact) = (Committer::new(self, &view, allow_mass_delete), None);
        std::thread::scope(|scope| {
            let mut walker =
                Some(scope.spawn(|| Walker::new(self, &view, sight, displaced, sender).run(root)));
            committer.run(reports, saved, || {
                let walked = walker.take().map(super::joined);
                // A folder that was swapped in mid-scan looks like deletions.
                self.folder.check_in_place()?;
                if let Some(walked) = walked {
                    (scanned.problems, latest_intact) = walked?;
                }
                Ok(())
            })
        })?;
        scanned.notices.append(&mut committer.notices);
        Ok(Walked { latest_intact, repositories: committer.repositories.changed })
    }
}
