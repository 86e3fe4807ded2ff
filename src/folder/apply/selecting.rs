//! What the apply does for the sake of the selection, around its passes.
//!
//! An ignore file that arrives may protect files that the same sync would change. So such files are
//! placed first and read by a scan, and only then is the rest planned.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind::{NotADirectory, NotFound};

use super::needs::deleted_content;
use super::{Applied, Passes};
use crate::dag::{Name, RelPath};
use crate::folder::history::Occasion;
use crate::folder::pending::{self, Effect, Item, Touched};
use crate::folder::select::{Scope, Selection, pins};
use crate::folder::supply::Supplier;
use crate::folder::watch::Depth;
use crate::folder::{Cause, Problem, Work, checkout};
use crate::store::{self, Durability};
use crate::{Error, Result};

impl Work<'_> {
    pub fn selection(&self) -> Result<Selection> {
        Selection::read(&self.folder.store.view()?, self.rules)
    }

    /// Changes the disk to show the ledger, as far as the content is at home or `supplier` has it.
    /// After an error, all that had arrived is in place or kept for the next run.
    pub fn apply(&self, supplier: Option<&dyn Supplier>, occasion: &Occasion) -> Result<Applied> {
        let (mut total, mut tried, mut waiting) = (Applied::default(), BTreeSet::new(), Vec::new());
        while self.folder.store.view()?.state.may_apply() {
            let mut selection = self.selection()?;
            selection.waiting.clone_from(&waiting);
            self.keep_moved_files(&selection)?;
            let files = match self.passes(&selection, &tried, supplier, occasion)? {
                Passes::Done(mut applied) => {
                    self.name_ignored_obstacles(&selection, &mut applied.problems);
                    applied.problems.extend(self.held_back(&selection)?);
                    return Ok(total.and(applied));
                }
                Passes::RulesFirst(files) => outermost(&files),
            };
            tried.extend(files.iter().cloned());
            selection.scope = files.iter().cloned().collect();
            let Passes::Done(mut placed) = self.passes(&selection, &tried, supplier, occasion)? else {
                continue;
            };
            // The last passes meet these again, and name them.
            let failed: Scope = placed.problems.drain(..).map(|problem| problem.path).collect();
            total = total.and(placed);
            total.scan_again |= selection.has_ignores();
            let read = self.read_rules(&files, &mut total)?;
            let unread = files.iter().filter(|file| !read || (!failed.is_whole() && failed.holds(file)));
            waiting.extend(unread.filter_map(|file| Some(file.split()?.0)));
        }
        Ok(total)
    }

    /// Scans, and returns whether the guard let it.
    fn read_rules(&self, files: &[RelPath], total: &mut Applied) -> Result<bool> {
        // A watch would first let them settle.
        files.iter().for_each(|file| self.folder.suspect(file, Depth::Name));
        let last_commit = || self.folder.store.view().map(|view| view.state.author.last);
        let before = last_commit()?;
        let mut scanned = match self.scan(false) {
            Err(Error::MassDelete { .. }) => {
                total.scan_again = true;
                return Ok(false);
            }
            scanned => scanned?,
        };
        scanned.problems.retain(|problem| matches!(problem.cause, Cause::BadRules(_)));
        total.problems = scanned.problems;
        total.notices.append(&mut scanned.notices);
        total.scan_again |= last_commit()? != before;
        Ok(true)
    }

    /// Whether a deleted name was ignored when an apply removed its directory. No scan comes by there, so
    /// its record still shows it.
    pub(super) fn went_with_directory(&self, dir: &RelPath, item: &Item) -> bool {
        item.record.is_ignored()
            && !item.entry.is_live()
            && self.folder.root.descend(dir).is_err_and(|it| matches!(it.kind(), NotFound | NotADirectory))
    }

    /// The changes that wait for an ignore file.
    fn held_back(&self, selection: &Selection) -> Result<Vec<Problem>> {
        let mut pending = if selection.waiting.is_empty() { Vec::new() } else { self.pending()? };
        pending.retain(|it| it.effect != Effect::Create && selection.waits(&it.path));
        Ok(pending.into_iter().map(|it| Problem { path: it.path, cause: Cause::AwaitsRules }).collect())
    }

    /// A rule that is only for directories can hide one here whose name a peer has given to a file.
    /// No scan would record it.
    fn name_ignored_obstacles(&self, selection: &Selection, problems: &mut [Problem]) {
        for Problem { path, cause } in problems.iter_mut().filter(|it| it.cause == Cause::Changed) {
            if selection.has_ignores() && selection.ignores(path, self.folder.root.descend(path).is_ok()) {
                *cause = Cause::Ignored;
            }
        }
    }

    /// Pins the new path of each file here that a peer has moved to where it is not wanted. Otherwise
    /// only its deletion would arrive.
    fn keep_moved_files(&self, selection: &Selection) -> Result<()> {
        if !selection.is_partial() {
            return Ok(());
        }
        let (view, everything) = (self.folder.store.view()?, selection.with_all_content());
        let (root, touched) = (view.state.ledger.root.as_ref(), Touched::new(&store::touched(&view)?));
        let (mut leaving, mut arriving) = (HashSet::new(), Vec::new());
        pending::survey(&view, &everything, root, &touched, &mut |_, item, steps| {
            leaving.extend(deleted_content(item, steps).map(|content| content.hash.short()));
            Ok(())
        })?;
        if leaving.is_empty() {
            return Ok(());
        }
        pending::survey(&view, &everything, root, &touched, &mut |dir, item, steps| {
            let staged = steps.iter().filter_map(|step| step.staged()?.value.content());
            let moved = staged.filter(|content| leaving.contains(&content.hash.short()));
            arriving.extend(moved.map(|content| (dir.join(&item.name), content.size)));
            Ok(())
        })?;
        self.folder.store.write(Durability::Later, |txn, _| {
            arriving.iter().try_for_each(|(path, size)| pins::keep(txn, &self.rules.wants, path, *size))
        })
    }

    /// Whether the directory `from` can be renamed whole: nothing in it is ignored, there or at `to`.
    pub(super) fn may_rename(&self, selection: &Selection, from: &RelPath, to: &RelPath) -> bool {
        let is_clear = |old: &RelPath| {
            let new = to.concat(&old.strip_prefix(from)?);
            let rules = [(selection.ignores_in(old)?, old), (selection.ignores_in(&new)?, &new)];
            let names = self.folder.root.descend(old).and_then(|dir| dir.names()).ok()?;
            let hidden = |name: Name| {
                rules
                    .iter()
                    .any(|(ignores, dir)| ignores.hide(dir, &name, true) || ignores.hide(dir, &name, false))
            };
            Some(!names.iter().filter_map(|name| Name::new(name).ok()).any(hidden))
        };
        let all_clear = || -> Result<bool> {
            let mut clear = is_clear(from) == Some(true);
            checkout::beneath(&self.folder.store.view()?, from, |dir, records| {
                let mut directories = records.iter().filter(|(_, record)| record.directory().is_some());
                clear = clear && directories.all(|(name, _)| is_clear(&dir.join(name)) == Some(true));
                Ok(())
            })?;
            Ok(clear)
        };
        selection.scope.holds(to) && (!selection.has_ignores() || all_clear().unwrap_or(false))
    }
}

impl Applied {
    pub(in crate::folder) fn and(mut self, mut later: Self) -> Self {
        later.counts += self.counts;
        later.problems.append(&mut self.problems);
        later.notices.append(&mut self.notices);
        later.scan_again |= self.scan_again;
        later
    }
}

/// Those of the ignore files that no other can ignore.
fn outermost(files: &[RelPath]) -> Vec<RelPath> {
    let directories: HashSet<RelPath> = files.iter().filter_map(|file| Some(file.split()?.0)).collect();
    let is_outermost = |file: &&RelPath| !file.ancestors().skip(2).any(|dir| directories.contains(&dir));
    files.iter().filter(is_outermost).cloned().collect()
}
