//! The apply: making the disk show the ledger.
//!
//! It runs in passes. In each, one thread walks the touched names and asks for content, workers stage
//! what arrives, and another thread flushes and places finished batches. Whatever a pass could not do
//! is planned again in the next, knowing why.

mod assemble;
mod batch;
mod carry;
mod counts;
mod direct;
mod discard;
mod feed;
mod haul;
mod heritage;
mod hold;
mod layout;
mod missing;
mod needs;
mod place;
mod recipes;
mod renames;
mod room;
mod selecting;
mod setback;
mod sources;
mod stage;
mod stamps;
mod swap;
mod tidy;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use batch::{Action, Change, Group, Site};
pub use counts::Counts;
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
pub(super) use tidy::{partial_hash, partial_name, recover};

use self::feed::{Feed, Here, News};
use self::heritage::Heritage;
use self::needs::Needs;
use self::place::Placed;
use self::setback::Setbacks;
use self::sources::Sources;
use self::stage::Stager;
use self::walk::Walk;
use super::checkout::Updates;
use super::git::Errands;
use super::history::Occasion;
use super::pending::{self, Item, Touched};
use super::plan::Step;
use super::record::{Record, Shown};
use super::select::Selection;
use super::supply::Supplier;
use super::{Cause, Notice, Problem, Work, joined, sys};
use crate::dag::RelPath;
use crate::error::Doing;
use crate::ledger::Position;
use crate::store::{self, Durability, View};
use crate::{Error, Result};

/// Requests that may be under way. At up to 512 KiB each, they keep a long, fast link full.
const QUEUED_JOBS: usize = 128;
/// Far more than any chain of fallbacks needs.
const MAX_PASSES: usize = 32;

#[derive(Debug, Default)]
pub struct Applied {
    pub counts: Counts,
    /// Every path that is still pending, or the directory that holds it up.
    pub problems: Vec<Problem>,
    pub notices: Vec<Notice>,
    /// Whether ignore rules have arrived that may have let more files in, or conflicts that can be merged.
    /// It is also set if the apply has written to the ledger, so that the peer hears of that.
    pub scan_again: bool,
}

enum Passes {
    Done(Applied),
    /// Nothing was changed, because these ignore files must come before all else.
    RulesFirst(Vec<RelPath>),
}

impl Work<'_> {
    /// Applies all that `selection` allows. The ignore files in `tried` do not make it stop.
    fn passes(
        &self,
        selection: &Selection,
        tried: &BTreeSet<RelPath>,
        supplier: Option<&dyn Supplier>,
        occasion: &Occasion,
    ) -> Result<Passes> {
        let (mut setbacks, mut placed) = (Setbacks::default(), Placed::default());
        let (mut pass, mut busy, mut tried_renames, mut retried_names) = (0, true, false, false);
        let mut errands = Errands::default();
        loop {
            let positions = store::touched(&self.folder.store.view()?)?;
            if positions.is_empty() && pass == 0 {
                return Ok(Passes::Done(Applied::default()));
            }
            let mut problems = Vec::new();
            let explain = |dir: &RelPath, item: &Item| {
                problems.extend((!busy).then(|| explain(dir.join(&item.name), item, &setbacks)));
            };
            let (mut needs, unsettled) = self.survey(selection, &positions, &setbacks, explain)?;
            needs.ignore_files.retain(|file| !tried.contains(file));
            if !tried_renames && !needs.ignore_files.is_empty() {
                return Ok(Passes::RulesFirst(needs.ignore_files));
            }
            if errands.run(self, selection, &needs.order, needs.names == 0 || !busy, &mut placed.notices)? {
                busy = true;
                continue;
            }
            if needs.names == 0 || !busy {
                needs.order.explain(&mut problems);
                let view = self.folder.store.view()?;
                view.state
                    .all_mounts()
                    .filter(|_| selection.scope.is_whole() && selection.waiting.is_empty())
                    .for_each(|mount| tidy::purge_partial(self.folder, &mount, |hash| needs.wants(hash)));
                return Ok(Passes::Done(Applied {
                    counts: placed.counts,
                    problems: most_telling(problems),
                    notices: placed.notices,
                    scan_again: errands.wrote,
                }));
            }
            let directories = std::mem::take(&mut needs.directories);
            let mut renames = if std::mem::replace(&mut tried_renames, true) {
                Default::default()
            } else {
                directories.renames()
            };
            drop(directories);
            renames.retain(|to, (from, _)| {
                self.may_rename(selection, from, to) && !self.holds_a_busy_database(from)
            });
            if !renames.is_empty() {
                drop(needs);
                let around = |to: &RelPath| to.split().map(|(dir, name)| Position::around(dir, &name));
                let touched = Touched::new(&renames.keys().filter_map(around).collect::<Vec<_>>());
                let pass_of = Pass { work: self, selection, supplier: None, occasion, first: false };
                // What fails here is tried again file by file.
                pass_of.run(&touched, Needs::renaming(renames), &mut Setbacks::default(), &mut placed)?;
                continue;
            }
            if pass == 0 {
                self.progress.expect(needs.bytes);
                supplier.iter().try_for_each(|supplier| supplier.announce(needs.bytes))?;
            }
            recipes::fetch(self, supplier, &std::mem::take(&mut needs.large), &mut setbacks)?;
            let pass_of = Pass { work: self, selection, supplier, occasion, first: pass == 0 };
            busy = pass_of.run(&Touched::new(&unsettled), needs, &mut setbacks, &mut placed)?;
            pass += 1;
            // A deletion may have freed a name that differs only in case.
            if !busy && !std::mem::replace(&mut retried_names, true) && placed.counts.deleted > 0 {
                setbacks.failed.retain(|_, cause| {
                    busy |= *cause == Cause::NameTaken;
                    *cause != Cause::NameTaken
                });
            }
            busy &= pass < MAX_PASSES;
        }
    }

    /// Finds what is left to do on the disk, and the positions where. Steps that change only a record
    /// are taken at once.
    fn survey(
        &self,
        selection: &Selection,
        touched: &[Position],
        setbacks: &Setbacks,
        mut pending: impl FnMut(&RelPath, &Item) + Send,
    ) -> Result<(Needs, Vec<Position>)> {
        let (store, mut needs, mut updates) = (&self.folder.store, Needs::default(), Updates::default());
        let write = |updates: &mut Updates| {
            store.write(Durability::Later, |txn, _| std::mem::take(updates).finish(txn))
        };
        let view = store.view()?;
        let root = view.state.ledger.root.as_ref();
        let mut unsettled =
            pending::survey(&view, selection, root, &Touched::new(touched), &mut |dir, item, steps| {
                if item.effect(steps).is_some() && !self.went_with_directory(dir, item) {
                    needs.note(dir, item, steps, setbacks);
                    needs.order.note(&self.folder.root, &view, dir, item, steps);
                    pending(dir, item);
                    return Ok(());
                } else if steps.is_empty() {
                    needs.names += 1;
                    return Ok(());
                }
                let main = (!steps.contains(&Step::Forget)).then(Shown::absent);
                updates.set_one(dir, item.name.clone(), Record { main, copies: item.record.copies.clone() });
                if updates.is_large() { write(&mut updates) } else { Ok(()) }
            })?;
        drop(view);
        if !updates.is_empty() {
            write(&mut updates)?;
        }
        if needs.names == 0 && selection.scope.is_whole() && selection.waiting.is_empty() {
            unsettled.clear();
        }
        needs.sort();
        pending::narrow(store, touched, &unsettled).map(|()| (needs, unsettled))
    }
}

/// Why `path` is still pending, said of the highest directory that holds it up.
fn explain(path: RelPath, item: &Item, setbacks: &Setbacks) -> Problem {
    let above = std::iter::successors(Some(path.clone()), |path| path.split().map(|(dir, _)| dir));
    let failed = above.filter_map(|path| setbacks.failed.get_key_value(&path)).last();
    match failed {
        Some((path, cause)) => Problem { path: path.clone(), cause: cause.clone() },
        None if item.is_occupied() => Problem { path, cause: Cause::Occupied },
        None => {
            let cause = item.entry.values().find_map(|value| setbacks.cause_for(value));
            Problem { path, cause: cause.cloned().unwrap_or(Cause::Interrupted) }
        }
    }
}

/// Leaves out repeats, and paths that only wait for one that has a cause of its own.
fn most_telling(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.sort();
    problems.dedup();
    problems.dedup_by(|next, kept| {
        if kept.cause == Cause::Interrupted && next.path.starts_with(&kept.path) {
            std::mem::swap(next, kept);
            return true;
        }
        next.cause == Cause::Interrupted && next.path.starts_with(&kept.path)
    });
    problems
}

struct Pass<'a> {
    work: &'a Work<'a>,
    selection: &'a Selection,
    supplier: Option<&'a dyn Supplier>,
    occasion: &'a Occasion,
    first: bool,
}

impl Pass<'_> {
    /// Returns whether another pass could do more.
    fn run(
        &self,
        touched: &Touched,
        mut needs: Needs,
        setbacks: &mut Setbacks,
        placed: &mut Placed,
    ) -> Result<bool> {
        let (work, view) = (self.work, self.work.folder.store.view()?);
        // A later pass is for what an earlier one failed at, unless it is only the turn of a repository's refs.
        let retries = !self.first && needs.files > needs.order.pointers;
        needs.look_at_home(work.folder, &view, retries || self.supplier.is_none_or(Supplier::is_sparing))?;
        sys::heap::trim();
        let stager =
            Stager { work, supplier: self.supplier, setbacks: Mutex::default(), failure: Mutex::default() };
        let (jobs, queued) = crossbeam_channel::bounded(QUEUED_JOBS);
        let (news, to_place) = crossbeam_channel::bounded(1);
        let queued = Mutex::new(queued);
        // More than there are cores, since some are often waiting for the disk.
        let workers = (rayon::current_num_threads() + 2)
            .min(8)
            .min(1 + needs.names as usize / 16 + (needs.bytes >> 20) as usize);
        let busy = std::thread::scope(|scope| {
            (0..workers).for_each(|_| drop(scope.spawn(|| stager.work_on(&queued))));
            let placer = scope.spawn(|| place_all(&stager, to_place, placed));
            let feed = Feed::new(&stager, self.occasion, jobs, news, view.state.last_batch);
            let busy = self.walk(&stager, &view, setbacks, feed, touched, needs);
            joined(placer);
            busy
        });
        sys::heap::trim();
        let Stager { setbacks: learned, failure, .. } = stager;
        setbacks.absorb(learned.into_inner());
        setbacks.failed.extend(placed.problems.drain(..).map(|problem| (problem.path, problem.cause)));
        failure.into_inner().map_or(busy, Err)
    }

    fn walk(
        &self,
        stager: &Stager<'_>,
        view: &View,
        setbacks: &Setbacks,
        feed: Feed<'_>,
        touched: &Touched,
        needs: Needs,
    ) -> Result<bool> {
        let root = sys::stat(&self.work.folder.root).doing(|| "read the folder")?.print;
        let site = Site { path: RelPath::ROOT, inode: root.inode, mode: root.mode, mtime: None };
        let keeps_deleted = self.first && needs.files > 0;
        let sources = Sources::new(stager, view, setbacks, needs);
        let mut walk = Walk {
            stager,
            view,
            selection: self.selection,
            setbacks,
            feed,
            sources,
            keeps_deleted,
            busy: false,
        };
        let heritage = Heritage::of_directory(&self.work.folder.root).doing(|| "read the folder")?;
        let here = Here { site, mount: RelPath::ROOT, hidden: None, heritage: Arc::new(heritage) };
        let walked = walk.directory(&RelPath::ROOT, Some(&here), view.state.ledger.root.as_ref(), touched);
        let closed = walk.feed.close();
        walked.and(closed).map(|()| walk.busy)
    }
}

/// Places each batch once it is staged. A batch that fails is left for recovery, with those after it.
fn place_all(stager: &Stager<'_>, news: Receiver<News>, placed: &mut Placed) {
    for news in news {
        let (batch, unfinished) = match news {
            News::Closed { batch, unfinished } => (batch, unfinished),
            News::Stretched(mount) => {
                // Through a handle of its own, so that the batch's flush still hears of a failed write.
                let _ = stager.work.folder.root.descend(&mount).and_then(|dir| dir.sync_file_system());
                continue;
            }
        };
        let _ = unfinished.recv();
        let flushed = Arc::into_inner(batch)
            .ok_or(Error::Cancelled)
            .and_then(|batch| batch.flush(stager.work.folder).doing(|| "flush the staged files"));
        if let Err(error) = flushed.and_then(|batch| batch.place(stager.work, placed)) {
            return stager.fail(error);
        }
    }
}
