//! The apply: making the disk show the ledger.
//!
//! It runs in passes. In each, one thread walks the touched names and asks for content, workers stage
//! what arrives, and another thread flushes and places finished batches. Whatever a pass could not do
//! is planned again in the next, knowing why.

mod arrived;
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
mod pass;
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

pub use batch::{Action, Change, Group, Site};
pub use counts::Counts;
pub(super) use tidy::{partial_hash, partial_name, recover};

use self::needs::Needs;
use self::pass::Pass;
use self::place::Placed;
use self::renames::{Directories, Renames};
use self::setback::Setbacks;
use super::checkout::Updates;
use super::git::Errands;
use super::history::Occasion;
use super::pending::{self, Item, Touched};
use super::plan::Step;
use super::record::{Record, Shown};
use super::select::Selection;
use super::supply::Supplier;
use super::{Cause, Notice, Problem, Work};
use crate::Result;
use crate::dag::RelPath;
use crate::ledger::Position;
use crate::store::{self, Durability};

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
                self.purge_partial(selection, &needs)?;
                return Ok(Passes::Done(Applied {
                    counts: placed.counts,
                    problems: most_telling(problems),
                    notices: placed.notices,
                    scan_again: errands.wrote,
                }));
            }
            let directories = std::mem::take(&mut needs.directories);
            let renames = self
                .renames(selection, (!std::mem::replace(&mut tried_renames, true)).then_some(directories));
            if !renames.is_empty() {
                drop(needs);
                self.rename_directories(selection, renames, occasion, &mut placed)?;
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
                let failed = setbacks.failed.len();
                setbacks.failed.retain(|_, cause| *cause != Cause::NameTaken);
                busy = setbacks.failed.len() < failed;
            }
            busy &= pass < MAX_PASSES;
        }
    }

    /// The moved directories that can each be renamed whole.
    fn renames(&self, selection: &Selection, directories: Option<Directories>) -> Renames {
        let mut renames = directories.map(|it| it.renames()).unwrap_or_default();
        renames.retain(|to, (from, _)| {
            self.may_rename(selection, from, to) && !self.holds_a_busy_database(from)
        });
        renames
    }

    /// What fails here is tried again file by file.
    fn rename_directories(
        &self,
        selection: &Selection,
        renames: Renames,
        occasion: &Occasion,
        placed: &mut Placed,
    ) -> Result<()> {
        let around = |to: &RelPath| to.split().map(|(dir, name)| Position::around(dir, &name));
        let touched = Touched::new(&renames.keys().filter_map(around).collect::<Vec<_>>());
        let pass = Pass { work: self, selection, supplier: None, occasion, first: false };
        pass.run(&touched, Needs::renaming(renames), &mut Setbacks::default(), placed).map(drop)
    }

    /// Removes the partial content that no path needs, if `needs` speaks for the whole folder.
    fn purge_partial(&self, selection: &Selection, needs: &Needs) -> Result<()> {
        if selection.scope.is_whole() && selection.waiting.is_empty() {
            for mount in self.folder.store.view()?.state.all_mounts() {
                tidy::purge_partial(self.folder, &mount, |hash| needs.wants(hash));
            }
        }
        Ok(())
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
