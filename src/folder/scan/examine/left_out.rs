//! The names that a scan does not look at, and those that it looks at again after they were ignored.

use super::{Examiner, Finding, Findings};
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::folder::checkout;
use crate::folder::record::{Record, Shown};
use crate::folder::scan::walk::Report;
use crate::folder::scan::{Belief, Found};
use crate::folder::sys::Kind;
use crate::ledger::Value;

impl Examiner<'_> {
    /// Deals with `name` if it is ignored or out of scope. Only a scan that believes the checkout can
    /// leave a part of it for later.
    pub(super) fn passes_over(&mut self, name: &Name, listed: bool, record: &Record) -> Result<bool> {
        if !self.is_in_scope(&self.task.path, name) {
            self.claim_copies(record);
            self.outcome.complete = false;
            return Ok(true);
        }
        let ignored = self.is_ignored(name, listed, record);
        if ignored {
            self.claim_copies(record);
            self.mark_ignored(name, record)?;
        }
        Ok(ignored)
    }

    pub(super) fn is_in_scope(&self, dir: &RelPath, name: &Name) -> bool {
        let scope = &self.walker.work.rules.scope;
        scope.is_whole() || self.task.belief != Belief::Full || scope.reaches(&dir.join(name))
    }

    /// Keeps conflict copies from being taken for new files.
    fn claim_copies(&mut self, record: &Record) {
        let beside = record.copies.iter().filter(|copy| copy.at.aside.is_none());
        self.outcome.copies.extend(beside.map(|copy| copy.at.name.clone()));
    }

    fn is_ignored(&self, name: &Name, listed: bool, record: &Record) -> bool {
        if self.ignores.is_empty() {
            return false;
        }
        if self.listing.is_none() && record.copies.is_empty() {
            // The directory and its rules are as they were when this was recorded.
            return record.is_ignored();
        }
        let [as_file, as_directory] = [false, true].map(|it| self.ignores.hide(&self.task.path, name, it));
        let is_directory = || match listed.then(|| self.reader.dir.stat(name.as_bytes())) {
            Some(Ok(stat)) => stat.kind == Kind::Directory,
            _ => record.directory().is_some(),
        };
        if as_file != as_directory && is_directory() { as_directory } else { as_file }
    }

    /// The record stays, unless this scan may believe no record that it cannot confirm.
    fn mark_ignored(&mut self, name: &Name, record: &Record) -> Result<()> {
        let Some(shown) = &record.main else { return Ok(()) };
        let path = || self.task.path.join(name);
        match self.task.belief {
            Belief::Full | Belief::Lifted if !shown.ignored => {
                // These are reported first, so a directory is never marked without all that is in it.
                checkout::beneath(self.walker.view, &path(), |dir, records| {
                    let names = records.into_iter().map(|(name, record)| marked(name, record)).collect();
                    self.walker.report(Report::Findings(Findings { dir, names, ..Findings::new(self.task) }))
                })?;
                self.findings.names.push(marked(name.clone(), record.clone()));
            }
            Belief::Full | Belief::Lifted | Belief::Probing => {}
            Belief::EditsFrom(_) | Belief::None => {
                self.findings.forgotten.push(path());
                self.findings.names.push(unwritten(name.clone(), Record { main: None, ..record.clone() }));
            }
        }
        Ok(())
    }

    /// Sets the belief for a name that is not ignored, and clears the mark on one that was.
    pub(super) fn lift(&mut self, old: Option<&Shown>, found: Found) -> Found {
        let marked = old.filter(|old| old.ignored);
        let lifted = marked.is_some() && self.task.belief == Belief::Full;
        self.belief = if lifted { Belief::Lifted } else { self.task.belief };
        match (marked.filter(|_| self.belief != Belief::Probing), found) {
            (Some(old), Found::Unchanged) => Found::Present(Shown { ignored: false, ..old.clone() }),
            (Some(old), Found::Gone) if *old.value() == Value::Tombstone => Found::Present(Shown::absent()),
            (_, found) => found,
        }
    }

    /// Whether a name that has gone with its directory was ignored, and so is not deleted.
    pub(super) fn is_spared(&self, dir: &RelPath, name: &Name, record: &Record) -> bool {
        record.main.as_ref().is_some_and(|shown| {
            shown.ignored || self.ignores.hide(dir, name, *shown.value() == Value::Directory)
        })
    }
}

fn marked(name: Name, mut record: Record) -> Finding {
    record.main.iter_mut().for_each(|shown| shown.ignored = true);
    unwritten(name, record)
}

/// Changes a record, and writes nothing to the ledger.
fn unwritten(name: Name, record: Record) -> Finding {
    Finding { name, old: record.clone(), new: record }
}
