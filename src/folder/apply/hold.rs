//! Keeping off what another program is using: an open database, or a file that git has locked.

use crate::dag::{Name, RelPath};
use crate::folder::git::{Locator, Locks};
use crate::folder::sys::{Dir, Lease};
use crate::folder::{Cause, Work, checkout, database};
use crate::ledger::Value;

/// Leave to change one place. It is checked again after the rename, which is undone if it was too late.
#[derive(Default)]
pub struct Hold {
    lease: Option<Lease>,
    locks: Option<Locks>,
}

impl Hold {
    /// For turning `name` in `dir`, which is at `path`, from the first of `values` into the second.
    pub fn take(
        root: &Dir,
        path: &RelPath,
        dir: &Dir,
        name: &Name,
        values: [Option<&Value>; 2],
    ) -> Result<Self, Cause> {
        let locks = Locator::default().on_disk(root, path, name).map(|inside| Locks::of(root, &inside));
        locks.iter().try_for_each(|locks| locks.check(root))?;
        let lease = database::clear(dir, name.as_bytes(), values[0], values[1])?;
        if let (Some(lease), None) = (&lease, values[1]) {
            database::remove_companions(dir, name.as_bytes(), lease);
        }
        Ok(Self { lease, locks })
    }

    /// Fails if a program has turned to the file since. `is_as_seen` says whether it is the one that was
    /// looked at: a copy of one that git has just written must not be left among the refs.
    pub fn confirm(&self, root: &Dir, is_as_seen: impl Fn() -> bool) -> Result<(), Cause> {
        match &self.locks {
            _ if self.lease.as_ref().is_some_and(Lease::is_wanted) => Err(Cause::DatabaseInUse),
            Some(locks) => locks.check(root).and_then(|()| is_as_seen().then_some(()).ok_or(Cause::Changed)),
            None => Ok(()),
        }
    }
}

impl Work<'_> {
    /// A program knows its database's journal by its path, so nothing above one that is open is renamed.
    pub(super) fn holds_a_busy_database(&self, dir: &RelPath) -> bool {
        let (mut busy, Ok(view)) = (false, self.folder.store.view()) else { return true };
        let looked = checkout::beneath(&view, dir, |dir, records| {
            if let Ok(dir) = self.folder.root.descend(&dir) {
                busy = busy
                    || records
                        .iter()
                        .any(|(name, it)| database::clear(&dir, name.as_bytes(), it.value(), None).is_err());
            }
            Ok(())
        });
        busy || looked.is_err()
    }
}
