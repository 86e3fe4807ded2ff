//! Placing a batch: commit its plan, rename, flush, and only then commit the checkout.
//!
//! After a crash the same plan is read again. Nothing more is renamed then: each action is looked for
//! on the disk, and recorded if it happened.

mod act;

use std::io;

use super::batch::{Action, Change, FlushedBatch, Group, PLAN, Site};
use super::carry::{Renamed, carry};
use super::counts::Counts;
use super::stamps::Stamps;
use super::swap::{Snag, Swapper, is_an_answer};
use super::tidy;
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::error::Doing;
use crate::folder::checkout::Updates;
use crate::folder::flush::Unflushed;
use crate::folder::history::{Event, Occasion, start_log};
use crate::folder::record::Record;
use crate::folder::select::pins::{self, Pin};
use crate::folder::sequence::SequenceReader;
use crate::folder::sys::{self, Dir};
use crate::folder::{Cause, Notice, Problem, Work};
use crate::store::Durability;

/// What the owner needs to change a directory.
pub const OWNER_ALL: u16 = 0o700;

#[derive(Default)]
pub struct Placed {
    pub counts: Counts,
    pub problems: Vec<Problem>,
    pub notices: Vec<Notice>,
}

impl FlushedBatch {
    pub fn place(self, work: &Work<'_>, placed: &mut Placed) -> Result<()> {
        work.folder.store.write(Durability::Now, |_, state| {
            state.last_batch = state.last_batch.max(self.id.number);
            state.placing.push(self.id.clone());
            Ok(())
        })?;
        self.settle(work, false, placed)
    }

    /// Carries out a committed plan, or when `recovering`, finds out how much of it was.
    pub fn settle(self, work: &Work<'_>, recovering: bool, placed: &mut Placed) -> Result<()> {
        let failed = || "record the changes to the folder";
        work.folder.store.write(Durability::Now, |txn, state| {
            let mut plan = SequenceReader::open(&self.dir, PLAN).doing(failed)?;
            let occasion: Occasion = plan.header().doing(failed)?;
            let mut log = start_log(&self.dir, &occasion).doing(failed)?;
            let swapper =
                Swapper { root: &work.folder.root, batch: &self, replica: &state.author.name, recovering };
            let (updates, unflushed, events, renamed, discarded) = Default::default();
            let mut placer = Placer {
                work,
                swapper,
                placed,
                updates,
                unflushed,
                events,
                renamed,
                discarded,
                stamps: Stamps::default(),
                source: None,
            };
            while let Some((site, changes)) = plan.next::<Group>().doing(failed)? {
                placer.stamps.move_on(&site.path, txn, &mut placer.updates)?;
                placer.group(&site, changes).doing(|| format!("finish the changes in {}", site.path))?;
                log.push(&(site.path, std::mem::take(&mut placer.events))).doing(failed)?;
                for renamed in std::mem::take(&mut placer.renamed) {
                    let before = work.folder.store.view()?;
                    placer.placed.counts +=
                        carry(&before, txn, &mut placer.updates, &renamed, |events| log.push(events))?;
                }
                placer.updates.spill(txn)?;
            }
            placer.stamps.finish(&work.folder.root, txn, &mut placer.updates)?;
            let log = log.finish().doing(failed)?;
            placer.updates.finish(txn)?;
            let batch = self.dir.open_file(b".").doing(failed)?;
            placer.unflushed.flush(&work.folder.root, &[&log, &batch]).doing(failed)?;
            state.placing.retain(|id| *id != self.id);
            placer.discarded.iter().try_for_each(|path| pins::set(txn, path, Some(Pin::Dropped)))
        })?;
        tidy::close(work, &self.id).doing(|| "move displaced files to history")
    }
}

struct Placer<'a> {
    work: &'a Work<'a>,
    swapper: Swapper<'a>,
    placed: &'a mut Placed,
    updates: Updates,
    unflushed: Unflushed,
    events: Vec<Event>,
    /// Directories whose records have yet to follow them.
    renamed: Vec<Renamed>,
    discarded: Vec<RelPath>,
    stamps: Stamps,
    /// The directory that the last move came from.
    source: Option<(RelPath, Dir)>,
}

/// One name that is being changed.
struct Subject<'a> {
    site: &'a Site,
    /// `None` only in recovery, if the directory is not there.
    dir: Option<&'a Dir>,
    name: Name,
    record: Record,
    merged: bool,
}

impl Placer<'_> {
    /// Fails if the directory is left unlocked, or if recovery cannot tell what happened. The plan must then
    /// be settled again before any scan.
    fn group(&mut self, site: &Site, changes: Vec<Change>) -> io::Result<()> {
        let recovering = self.swapper.recovering;
        let dir = match self.open(site) {
            Ok(dir) => Some(dir),
            Err(Snag::Io(error)) if recovering && !is_an_answer(&error) => return Err(error),
            Err(_) if recovering => None,
            Err(snag) => {
                let cause = Cause::from(snag);
                let problem =
                    |change: &Change| Problem { path: site.path.join(&change.name), cause: cause.clone() };
                self.placed.problems.extend(changes.iter().map(problem));
                return Ok(());
            }
        };
        // The plan holds the real mode, so a crash cannot leave the temporary one to be scanned.
        let locked = dir.as_ref().filter(|_| site.mode & OWNER_ALL != OWNER_ALL && !sys::is_root_user());
        let switch_mode = |from, to| {
            let Some(dir) = locked else { return Ok(()) };
            let stat = sys::stat(dir)?;
            if stat.print.mode == from { sys::set_mode(dir, &stat, to) } else { Ok(()) }
        };
        // If it fails, so do the changes, each with its own problem.
        let _ = switch_mode(site.mode, site.mode | OWNER_ALL);
        self.unflushed.add(&self.swapper.batch.id.mount, &site.path, None);
        match site.mtime {
            Some(mtime) => self.stamps.change(&site.path, mtime),
            None if changes.iter().flat_map(|it| &it.actions).any(Action::renames) => {
                self.stamps.disturb(&site.path)
            }
            None => {}
        }
        for Change { name, record, actions, merged } in changes {
            let mut subject = Subject { site, dir: dir.as_ref(), name, record, merged };
            for action in actions {
                match self.act(&mut subject, action) {
                    Ok(true) => {}
                    Err(Snag::Io(error)) if recovering && !is_an_answer(&error) => return Err(error),
                    Ok(false) | Err(_) if recovering => {}
                    Ok(false) => break,
                    Err(snag) => {
                        self.placed
                            .problems
                            .push(Problem { path: site.path.join(&subject.name), cause: snag.into() });
                        break;
                    }
                }
            }
            self.updates.set_one(&site.path, subject.name, subject.record);
        }
        let relocked = switch_mode(site.mode | OWNER_ALL, site.mode);
        self.stamps.keep(&site.path, dir);
        match relocked {
            // It is someone else's, so we cannot have unlocked it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }

    // RACE: the directory can be moved once it is open. We then write into it at its new place, which
    // the next scan reports. No symlink is followed.
    fn open(&self, site: &Site) -> Result<Dir, Snag> {
        match self.work.folder.root.descend(&site.path) {
            Ok(dir) if sys::stat(&dir)?.print.inode == site.inode => Ok(dir),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied || !is_an_answer(&error) => {
                Err(error.into())
            }
            _ => Err(Cause::Changed.into()),
        }
    }
}
