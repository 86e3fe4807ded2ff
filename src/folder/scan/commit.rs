//! Turning a scan's findings into commits. Ledger and checkout change in one transaction.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::examine::{Finding, Findings};
use super::guard::Turnover;
use super::repositories::Repositories;
use super::walk::Report;
use crate::dag::cbor::Writer;
use crate::dag::{Domain, RelPath};
use crate::error::Doing;
use crate::folder::attributes::Moves;
use crate::folder::checkout::{self, Updates};
use crate::folder::edit::unheard_deletion;
use crate::folder::flush::Unflushed;
use crate::folder::record::Record;
use crate::folder::select::{Selection, count_shown, pins, stored};
use crate::folder::sys::{self, Fingerprint};
use crate::folder::writes::write_changes;
use crate::folder::{Notice, Work, attributes, git, pending, random};
use crate::ledger::{Edits, Position, Storage, Value};
use crate::store::{Durability, Rows, State, Table, Txn, View};
use crate::{Error, Result};

/// The most names in one commit, which bounds memory.
const COMMIT_NAMES: usize = 4096;
/// A long scan saves its work this often, for as long as nothing has gone, and a peer can then
/// start on it. A shorter scan is over before a round of its own would pay.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// A first scan has no deletion or move to find, so it starts a slow link on its work this soon.
const FIRST_SAVE: Duration = Duration::from_millis(250);

/// In `Table::Notices`, where no path has such a key: a scan was kept in part although it belongs together.
pub const TORN: &[u8] = b"/torn";

pub struct Committer<'a> {
    work: &'a Work<'a>,
    view: &'a View,
    allow_mass_delete: bool,
    pub notices: Vec<Notice>,
    pub repositories: Repositories,
    turnover: Turnover,
    moves: Moves,
    /// Whether a part of the scan should not be kept without the rest.
    indivisible: bool,
    /// Whether it must not be: another file system is mounted, and its files are not all looked at yet.
    remounted: bool,
    batch: Batch,
    unflushed: Unflushed,
}

#[derive(Default)]
struct Batch {
    edits: Edits<(Record, Record)>,
    names: usize,
    /// The changes, for the commit's stamp.
    summary: Writer,
    listings: Vec<(RelPath, Option<Fingerprint>)>,
    forgotten: Vec<RelPath>,
}

impl<'a> Committer<'a> {
    pub fn new(work: &'a Work<'a>, view: &'a View, allow_mass_delete: bool) -> Self {
        let (notices, turnover, batch, unflushed) = Default::default();
        Self {
            work,
            view,
            allow_mass_delete,
            notices,
            repositories: Repositories::default(),
            turnover,
            moves: Moves::default(),
            indivisible: false,
            remounted: false,
            batch,
            unflushed,
        }
    }

    /// Commits reports until there are no more. `finish` then says whether the walk was whole.
    /// A scan with nothing to report writes nothing.
    pub fn run(
        &mut self,
        reports: Receiver<Report>,
        saved: &dyn Fn(),
        mut finish: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut soon = if self.view.state.ledger.root.is_none() { FIRST_SAVE } else { SAVE_EVERY };
        while let Ok(first) = reports.recv() {
            let (began, mut stopped) = (Instant::now(), false);
            let ended = self.work.folder.store.write(Durability::Now, |txn, state| {
                let (mut updates, mut ended) = (Updates::default(), true);
                for report in [first].into_iter().chain(&reports) {
                    self.take(txn, report)?;
                    if self.batch.names + self.batch.listings.len() >= COMMIT_NAMES {
                        self.commit(txn, state, &mut updates)?;
                    }
                    let due = if self.work.progress.is_hurried() { soon } else { SAVE_EVERY };
                    if !self.indivisible && !self.turnover.any_gone() && began.elapsed() > due {
                        ended = false;
                        break;
                    }
                }
                self.commit(txn, state, &mut updates)?;
                updates.finish(txn)?;
                if ended {
                    std::mem::take(&mut self.moves).finish(self.work, self.view, txn, state)?;
                    match finish() {
                        Err(Error::Cancelled) if self.keep_a_part(txn)? => stopped = true,
                        finished => finished?,
                    }
                    // The rest of the scan may find that the files were only moved.
                    self.guard(txn, state).map_err(|held| if stopped { Error::Cancelled } else { held })?;
                }
                // A peer must not hear of a version that a power cut could take from this disk. Nor may
                // the checkout vouch for one, or what the cut leaves would spread as an edit of it.
                let unflushed = std::mem::take(&mut self.unflushed);
                if self.work.folder.is_replica() {
                    unflushed.flush(&self.work.folder.root, &[]).doing(|| "flush the changed files")?;
                }
                Ok(ended)
            })?;
            if ended {
                sys::heap::trim();
                return if stopped { Err(Error::Cancelled) } else { Ok(()) };
            }
            soon = SAVE_EVERY.min(soon * 4);
            saved();
        }
        finish()
    }

    /// Whether to save a scan that was stopped. Half of a move counts as deletions, and a ref may lack
    /// its objects. That is the lesser evil only if time has run out, as it may do on every later run too.
    fn keep_a_part(&self, txn: &mut Txn<'_>) -> Result<bool> {
        let is_divisible = !self.indivisible && !self.turnover.any_gone();
        let is_torn = !is_divisible && self.work.progress.is_cancelled() && !self.remounted;
        if is_torn {
            txn.put(Table::Notices, TORN, &[])?;
        }
        Ok(is_divisible || is_torn)
    }

    fn take(&mut self, txn: &mut Txn<'_>, report: Report) -> Result<()> {
        let Findings { dir, mount, names, forgotten, recipes, specials, moved } = match report {
            Report::Findings(findings) => findings,
            Report::Listing(dir, print) => {
                self.batch.listings.push((dir, print));
                return Ok(());
            }
            Report::Ignores(dir, file) => return stored::set_ignore_file(txn, &dir, file.as_ref()),
        };
        recipes.iter().try_for_each(|(hash, recipe)| checkout::put_recipe(txn, *hash, recipe))?;
        for path in specials {
            txn.put(Table::Notices, path.sort_key(), &[])?;
            self.notices.push(Notice::Special(path));
        }
        // A peer that heard of the new paths first would copy the files that it could rename.
        self.indivisible |= moved;
        self.batch.forgotten.extend(forgotten);
        let wants = &self.work.rules.wants;
        let is_partial = !wants.is_everything() || txn.any(Table::Pins, &[])?;
        for finding @ Finding { name, old, new } in &names {
            let is_tidied = self.repositories.note(&self.work.folder.root, &dir, finding);
            // A ref must not be offered without its objects.
            self.indivisible |= !self.repositories.changed.is_empty();
            // A first scan can have deleted nothing, and would only fill the memory.
            if self.view.state.ledger.root.is_some() && !is_tidied {
                self.turnover.note(old, new);
            }
            let volume = |record: &Record| record.directory().map(|shown| shown.volume);
            let was_directory = volume(old).is_some();
            self.indivisible |= was_directory && volume(old) != volume(new);
            self.remounted |= was_directory && volume(old).flatten() != volume(new).flatten();
            if let Some(made) =
                new.value().and_then(Value::content).filter(|_| is_partial && old.value() != new.value())
            {
                pins::keep(txn, wants, &dir.join(name), made.size)?;
            }
            let version = |record: &Record| record.main.as_ref().map(|shown| shown.version.clone());
            // What gave a directory its new mtime is flushed with that directory.
            let mode = |record: &Record| record.directory().map(|shown| shown.version.mode);
            let is_touch = was_directory && mode(old) == mode(new);
            if (version(old) != version(new) && !is_touch) || old.copies != new.copies {
                self.batch.summary.put(name).put(&version(new));
                self.unflushed.add(&mount, &dir, None);
                for (copy, _) in new.places().filter(|(_, shown)| shown.value().content().is_some()) {
                    self.unflushed.add(&mount, &dir, Some(copy.map_or(name, |copy| &copy.name)));
                }
            }
        }
        self.batch.names += names.len();
        self.batch.edits.add(&dir, names.into_iter().map(|found| (found.name, (found.old, found.new))));
        Ok(())
    }

    fn commit(&mut self, txn: &mut Txn<'_>, state: &mut State, updates: &mut Updates) -> Result<()> {
        let Batch { edits, mut summary, listings, forgotten, .. } = std::mem::take(&mut self.batch);
        for path in &forgotten {
            updates.forget(txn, self.view, path)?;
        }
        let commit = state.author.next(Domain::Stamp.hash(&summary.put(&random()?).0), sys::now().seconds);
        let (mut unsettled, is_unheard) = (Vec::new(), unheard_deletion(state));
        state.ledger.write(txn, &mut state.author, &commit, edits, |dir, name, entry, (old, new)| {
            if is_unheard(entry) && old.value() != new.value() {
                self.turnover.note_return(&new);
                // The count changes only when the scan ends.
                self.indivisible = true;
            }
            let before = entry.register.clone();
            let mut record = write_changes(entry, commit.dot, &old, new);
            let (root, replicated, register) =
                (&self.work.folder.root, self.work.rules.attributes, &mut entry.register);
            git::note_gist(root, (dir, name), [&old, &record], &before, register, commit.dot);
            if !attributes::note(replicated, root, (dir, name), &old, &mut record, register, commit.dot) {
                self.notices.push(Notice::AttributesTooLarge(dir.join(name)));
            }
            if self.view.state.ledger.root.is_some() {
                self.moves.note(replicated, dir, [&old, &record], &before);
            }
            // The ledger notes its own changes.
            if entry.register == before && pending::is_unsettled(entry, &record) {
                unsettled.push(Position::around(dir.clone(), name));
            }
            updates.set_one(dir, name.clone(), record);
        })?;
        unsettled.iter().try_for_each(|at| txn.touch(at))?;
        updates.write(txn)?;
        listings.into_iter().try_for_each(|(dir, print)| checkout::set_listing(txn, &dir, print))
    }

    /// The files that could have been deleted. Those that are left out would only dilute the share.
    fn files_before(&self, deleted: u64) -> Result<u64> {
        if deleted > 0 && Selection::read(self.view, self.work.rules)?.leaves_out() {
            return count_shown(self.view);
        }
        Ok(self.view.state.ledger.tally().files)
    }

    /// Counts deletions since the last sync, so that a look at the status halfway through changes nothing.
    fn guard(&mut self, txn: &mut Txn<'_>, state: &mut State) -> Result<()> {
        let (deleted, returned) = (self.turnover.deleted(), self.turnover.returned());
        let files = self.files_before(deleted)?;
        if self.work.folder.watch.is_some() && deleted > 0 {
            // A watch also sees the files that come and go between two syncs, which are no loss.
            state.deleted = state.deleted.min(state.deleted_of.saturating_sub(files));
        }
        state.count_deletions(files, deleted, returned);
        if deleted > 0 && !self.allow_mass_delete {
            self.work.count_attrition(txn, state, files, deleted)?;
            self.work.rules.guard.check(state)?;
        }
        Ok(())
    }
}
