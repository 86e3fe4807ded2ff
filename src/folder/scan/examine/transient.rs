//! The names that mean something only on this machine: git's locks, and the journals of databases.

use super::Examiner;
use crate::dag::Name;
use crate::folder::record::Shown;
use crate::folder::sys::{Kind, Stat};
use crate::folder::{Cause, Problem, database, git};

impl Examiner<'_> {
    /// A journal also speaks for its database, whose own file may look unchanged.
    pub(super) fn is_transient(&self, name: &Name, stat: &Stat, old: Option<&Shown>) -> bool {
        if old.is_some_and(|old| old.print == stat.print) {
            return false;
        }
        let (dir, bytes) = (self.reader.dir, name.as_bytes());
        let is_companion = |base: &&[u8]| database::is_companion(dir, bytes, base).unwrap_or(false);
        let Some(base) = database::database_of(bytes).filter(is_companion) else {
            let root = &self.walker.work.folder.root;
            return git::is_transient(root, &self.task.path, name, stat.kind == Kind::Directory);
        };
        if let Ok(base) = Name::new(base)
            && !self.ignores.hide(&self.task.path, &base, false)
            && self.is_in_scope(&self.task.path, &base)
        {
            let cause = database::unfinished(dir, base.as_bytes())
                .unwrap_or_else(|error| Some(Cause::unreadable(error)));
            self.walker
                .problems
                .lock()
                .extend(cause.map(|cause| Problem { path: self.task.path.join(&base), cause }));
        }
        true
    }
}
