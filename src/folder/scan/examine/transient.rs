//! The names that mean something only on this machine: git's locks, and the journals of databases.

use super::Examiner;
use crate::dag::Name;
use crate::folder::record::Shown;
use crate::folder::scan::Found;
use crate::folder::sys::{Kind, Stat};
use crate::folder::{Cause, Problem, database, git};

impl Examiner<'_> {
    /// What to make of `name`, if it is such a name.
    pub(super) fn transient(&mut self, name: &Name, stat: &Stat, old: Option<&Shown>) -> Option<Found> {
        let (dir, bytes) = (self.reader.dir, name.as_bytes());
        let is_companion = |base: &&[u8]| database::is_companion(dir, bytes, base).unwrap_or(false);
        let Some(base) = database::database_of(bytes).filter(is_companion) else {
            let root = &self.walker.work.folder.root;
            let is_gits = old.is_none_or(|old| old.print != stat.print)
                && git::is_transient(root, &self.task.path, name, stat.kind == Kind::Directory);
            return is_gits.then_some(Found::Vanished);
        };
        self.check_database(base);
        self.outcome.complete = false;
        // One that was recorded while its database was away would get in the way of the peers' own.
        let is_recorded = old.is_some_and(|old| old.value().is_leaf());
        Some(if is_recorded && database::has_header(dir, base) { Found::Gone } else { Found::Vanished })
    }

    /// A journal speaks for its database, whose own file may look unchanged.
    fn check_database(&self, name: &[u8]) {
        let Ok(name) = Name::new(name) else { return };
        if self.ignores.hide(&self.task.path, &name, false) || !self.is_in_scope(&self.task.path, &name) {
            return;
        }
        let cause = database::unfinished(self.reader.dir, name.as_bytes())
            .unwrap_or_else(|error| Some(Cause::unreadable(error)));
        let problem = cause.map(|cause| Problem { path: self.task.path.join(&name), cause });
        self.walker.problems.lock().extend(problem);
    }
}
