//! The guard's memory in a watched folder, where deletions reach peers a few at a time.

use super::guard::Guard;
use crate::dag::Cbor;
use crate::dag::cbor::cbor_struct;
use crate::folder::{Work, sys};
use crate::store::{Durability, Rows, State, Table, Txn};
use crate::{Error, Result};

const KEY: &[u8] = b"attrition";
/// A run of deletions ends after an hour with none, or a day after it began.
const PAUSE_SECONDS: u64 = 3600;
const LONGEST_SECONDS: u64 = 24 * 3600;

/// How far a run of deletions has shrunk the folder. New files make up for lost ones, so churn adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Attrition {
    lost: u64,
    /// The files that there were when the run began.
    of: u64,
    /// In seconds since the Unix epoch.
    began: u64,
    last: u64,
    /// Waiting does not release what the guard holds.
    held: bool,
}
cbor_struct!(Attrition { lost, of, began, last, held });

impl Attrition {
    /// Adds a scan that has found `deleted` of the `files` gone.
    fn after(self, files: u64, deleted: u64, now: u64) -> Self {
        let lost = self.lost.min(self.of.saturating_sub(files));
        let is_over = now.abs_diff(self.last) > PAUSE_SECONDS || now.abs_diff(self.began) > LONGEST_SECONDS;
        if lost == 0 || (is_over && !self.held) {
            return Self { lost: deleted, of: files, began: now, last: now, held: false };
        }
        Self { lost: lost + deleted, last: now, held: false, ..self }
    }

    fn check(&self, guard: &Guard, state: &State) -> Result<()> {
        guard.check_count(state, self.lost, self.of)
    }
}

impl Work<'_> {
    /// Counts a scan's deletions towards the run, in its transaction. `files` is how many there were before.
    pub(super) fn count_attrition(
        &self,
        txn: &mut Txn<'_>,
        state: &State,
        files: u64,
        deleted: u64,
    ) -> Result<()> {
        let before: Attrition = txn.value(Table::Top, KEY)?.unwrap_or_default();
        // What was held stays so if the daemon is stopped.
        if self.folder.watch.is_none() && !before.held {
            return Ok(());
        }
        let after = before.after(files, deleted, sys::now().seconds.unsigned_abs());
        after.check(&self.rules.guard, state)?;
        txn.put(Table::Top, KEY, &after.encode())
    }

    /// Remembers that the guard holds. A run ends once the user has allowed it, or brought the files back.
    pub(super) fn conclude_attrition<T>(&self, scanned: &Result<T>, allowed: bool) -> Result<()> {
        let store = &self.folder.store;
        let Some(run) = store.view()?.value::<Attrition>(Table::Top, KEY)? else { return Ok(()) };
        match scanned {
            // What is held may lie outside the scope.
            Ok(_) if (allowed || run.held) && self.rules.scope.is_whole() => {
                store.write(Durability::Now, |txn, _| txn.remove(Table::Top, KEY))
            }
            Err(Error::MassDelete { .. }) if !run.held => store.write(Durability::Now, |txn, _| {
                txn.put(Table::Top, KEY, &Attrition { held: true, ..run }.encode())
            }),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is lost after scans that each find `deleted` files gone, `seconds` apart, as `created` come.
    fn lost(scans: u64, seconds: u64, deleted: u64, created: u64) -> u64 {
        let files = |scan| 1000 + scan * created - scan * deleted;
        (0..scans)
            .fold(Attrition::default(), |run, scan| run.after(files(scan), deleted, scan * seconds))
            .lost
    }

    #[test]
    fn a_slow_removal_adds_up_but_churn_and_months_of_tidying_do_not() {
        assert_eq!(lost(600, 60, 1, 0), 600);
        assert_eq!(lost(100_000, 60, 5, 5), 5);
        assert_eq!(lost(90, 24 * 3600, 10, 0), 10);
    }

    #[test]
    fn what_is_held_outlasts_any_wait() {
        let held = Attrition { lost: 400, of: 1000, began: 0, last: 0, held: true };
        assert_eq!(held.after(600, 200, 1 << 30).lost, 600);
    }
}
