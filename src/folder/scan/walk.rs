//! Walking the folder on all cores, and comparing each directory with its records.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::belief::Belief;
use super::displaced::Displaced;
use super::examine::{Examiner, Findings};
use super::listing::Listing;
use crate::dag::{Name, RelPath};
use crate::folder::checkout::{self, ALL_KEYS, Records};
use crate::folder::record::{CopyName, within_a_tick};
use crate::folder::select::{IgnoreFile, Ignores};
use crate::folder::sys::{self, Dir, Fingerprint, Stat};
use crate::folder::watch::Sight;
use crate::folder::{Cause, Problem, Work};
use crate::ledger::{Timestamp, align};
use crate::store::View;
use crate::{Error, Result};

/// A large directory is shared among threads in slices of about this many names.
const SLICE: usize = 256;
/// A thread holds a directory and a file open. The rest is left for a second scan and all else.
const DESCRIPTORS_PER_THREAD: usize = 16;

/// Twice as many threads as cores, since on a cold cache half of them wait for the disk.
static POOL: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| {
    let threads =
        (sys::descriptor_limit() / DESCRIPTORS_PER_THREAD).clamp(1, 2 * rayon::current_num_threads());
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok()
});

pub enum Report {
    Findings(Findings),
    /// What to remember of a directory's fingerprint, after all of its findings.
    Listing(RelPath, Option<Fingerprint>),
    /// A directory's ignore file is not as the store has it.
    Ignores(RelPath, Option<IgnoreFile>),
}

/// A directory to scan.
pub struct Task {
    pub path: RelPath,
    /// The top of its file system.
    pub mount: RelPath,
    /// Its device and inode when its parent was scanned.
    pub identity: (u64, u64),
    pub belief: Belief,
    /// Whether the checkout had it as a directory, with this inode.
    pub known: bool,
    pub native: Option<bool>,
    /// Whether all beneath it is looked at, whatever a watch says.
    pub whole: bool,
    /// The rules from above it.
    pub ignores: Ignores,
}

impl Task {
    fn is_whole_in(&self, sight: &Sight<'_>) -> bool {
        !self.known || self.belief != Belief::Full || sight.focus().has_tree(&self.path)
    }
}

pub struct Walker<'a> {
    pub work: &'a Work<'a>,
    pub view: &'a View,
    pub sight: Option<&'a Sight<'a>>,
    /// Empty, except in the first scan of a restored replica.
    pub displaced: Displaced,
    pub reports: Sender<Report>,
    pub problems: Mutex<Vec<Problem>>,
    /// The latest ctime among the files that a probe found intact.
    pub latest_intact: Mutex<Option<Timestamp>>,
    failure: Mutex<Option<Error>>,
    stopped: AtomicBool,
    /// Recorded directories by inode, read only if a new one is met.
    directories: OnceLock<HashMap<u64, RelPath>>,
}

impl<'a> Walker<'a> {
    pub fn new(
        work: &'a Work<'a>,
        view: &'a View,
        sight: Option<&'a Sight<'a>>,
        displaced: Displaced,
        reports: Sender<Report>,
    ) -> Self {
        let (problems, latest_intact, failure) = Default::default();
        Self {
            work,
            view,
            sight,
            displaced,
            reports,
            problems,
            latest_intact,
            failure,
            stopped: false.into(),
            directories: OnceLock::new(),
        }
    }

    pub fn run(self, root: Task) -> Result<(Vec<Problem>, Option<Timestamp>)> {
        match &*POOL {
            Some(pool) => pool.scope(|scope| self.spawn(scope, root)),
            None => rayon::scope(|scope| self.spawn(scope, root)),
        }
        self.failure
            .into_inner()
            .map_or(Ok((self.problems.into_inner(), self.latest_intact.into_inner())), Err)
    }

    fn spawn<'s>(&'s self, scope: &rayon::Scope<'s>, task: Task) {
        scope.spawn(move |scope| {
            if !self.stopped.load(Relaxed)
                && let Err(error) = self.directory(scope, &task)
            {
                self.stopped.store(true, Relaxed);
                self.failure.lock().get_or_insert(error);
            }
        });
    }

    pub fn report(&self, report: Report) -> Result<()> {
        // The receiver leaves only when it fails, and its error is the one that is shown.
        self.reports.send(report).map_err(|_| Error::Cancelled)
    }

    fn directory<'s>(&'s self, scope: &rayon::Scope<'s>, task: &Task) -> Result<()> {
        let began = sys::now();
        let (dir, stat, narrow) = match self.open(task) {
            Ok(opened) => opened,
            Err(cause) => return self.unreadable(task, cause),
        };
        let native = task.native.unwrap_or_else(|| sys::is_native(&dir));
        let remembered = checkout::listing(self.view, &task.path)?;
        let is_as_listed = |ignores: &Ignores| {
            native && task.belief == Belief::Full && remembered == Some(ignores.stamp(stat.print))
        };
        // One that was listed under these rules had no ignore file of its own.
        let (ignores, are_new) = if is_as_listed(&task.ignores) {
            (task.ignores.clone(), false)
        } else {
            self.ignores_in(task, &dir)?
        };
        let narrow = narrow.filter(|_| !are_new);
        let named = narrow.and_then(|sight| sight.names_in(&task.path, &dir));
        let listing = if let Some(named) = named {
            Some(Listing::look_up(&dir, named))
        } else if is_as_listed(&ignores) {
            None
        } else {
            match Listing::read(&dir, &stat) {
                Ok(listing) => Some(listing),
                Err(error) => return self.unreadable(task, Cause::unreadable(error)),
            }
        };
        let moved_from = if task.known { None } else { self.recorded_directory(stat.print.inode) };
        let (complete, changed) = (AtomicBool::new(true), AtomicBool::new(false));
        let examine =
            |names: &mut dyn Iterator<Item = (Name, bool, Option<_>)>, moved: Records| -> Result<_> {
                self.work.progress.check()?;
                let mut examiner = Examiner::new(self, task, &ignores, &dir, &stat, listing.as_ref(), moved);
                for (name, listed, record) in names.take_while(|_| self.work.progress.check().is_ok()) {
                    examiner.examine(name, listed, record.unwrap_or_default())?;
                }
                // What was read before a stop is reported all the same.
                let outcome = examiner.finish()?;
                self.work.progress.check()?;
                complete.fetch_and(outcome.complete, Relaxed);
                changed.fetch_or(outcome.changed, Relaxed);
                for below in outcome.subdirectories {
                    let native = (below.mount == task.mount).then_some(native);
                    let whole = narrow.is_none_or(|sight| below.is_whole_in(sight));
                    if whole || narrow.is_some_and(|sight| sight.focus().enters(&below.path)) {
                        self.spawn(scope, Task { native, whole, ..below });
                    }
                }
                Ok(outcome.copies)
            };
        // A name that looks like a copy waits until the records that could claim it have been seen.
        let (copies, doubtful) = (Mutex::new(HashSet::new()), Mutex::new(Vec::new()));
        let moved_conflicts = Mutex::new(Records::new());
        let examine_slice = |keys: RangeInclusive<u64>| -> Result<()> {
            let records = checkout::records(self.view, &task.path, keys.clone())?;
            let moved =
                moved_from.map(|from| checkout::records(self.view, from, keys.clone())).transpose()?;
            for conflict in moved.iter().flatten().filter(|(_, record)| !record.copies.is_empty()) {
                moved_conflicts.lock().push(conflict.clone());
            }
            let listed =
                listing.iter().flat_map(|listing| listing.names(keys.clone())).map(|name| (name, ()));
            let mut names = align(listed, records).filter_map(|(name, listed, record)| {
                let recorded = record
                    .as_ref()
                    .and_then(|record| record.value())
                    .is_some_and(|value| *value != crate::ledger::Value::Tombstone);
                if listed.is_some() && !recorded && CopyName::could_be(name.as_bytes()) {
                    doubtful.lock().push((name, record));
                    return None;
                }
                Some((name, if listing.is_some() { listed.is_some() } else { recorded }, record))
            });
            examine(&mut names, moved.unwrap_or_default()).map(|found| copies.lock().extend(found))
        };
        if let Some(named) = named {
            let keys = BTreeSet::from_iter(named.iter().map(Name::key));
            return keys.into_par_iter().try_for_each(|key| examine_slice(key..=key));
        }
        match self.slices(task, &stat, listing.as_ref())? {
            slices if slices.len() == 1 => examine_slice(ALL_KEYS)?,
            slices => slices.into_par_iter().try_for_each(examine_slice)?,
        }
        let (copies, mut doubtful) = (copies.into_inner(), doubtful.into_inner());
        doubtful.retain(|(name, _)| !copies.contains(name));
        if !doubtful.is_empty() {
            let mut moved = moved_conflicts.into_inner();
            moved.sort_by(|a, b| a.0.cmp(&b.0));
            examine(&mut doubtful.into_iter().map(|(name, record)| (name, true, record)), moved)?;
        }
        for reason in listing.iter().flat_map(|listing| &listing.refused) {
            complete.store(false, Relaxed);
            self.problems.lock().push(Problem { path: task.path.clone(), cause: Cause::unreadable(reason) });
        }
        let settled = native && task.belief != Belief::Probing && !within_a_tick(stat.print.ctime, began);
        let print = (settled && complete.into_inner()).then(|| ignores.stamp(stat.print));
        if print != remembered || changed.into_inner() {
            self.report(Report::Listing(task.path.clone(), print))?;
        }
        Ok(())
    }

    /// Opens the directory by its path, so that a deep tree needs no more descriptors than a flat one.
    /// The sight is returned if it can say where to look in this directory.
    fn open(&self, task: &Task) -> Result<(Dir, Stat, Option<&Sight<'_>>), Cause> {
        let opened = self.work.folder.root.descend(&task.path).and_then(|dir| {
            let narrow = self.sight.filter(|sight| sight.watch_directory(&task.path, &dir) && !task.whole);
            Ok((sys::stat(&dir)?, dir, narrow))
        });
        match opened {
            Ok((stat, dir, narrow)) if stat.identity() == task.identity => Ok((dir, stat, narrow)),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Cause::unreadable(error)),
            _ if !task.mount.is_root() => Err(Cause::Unmounted),
            _ => Err(Cause::Changed),
        }
    }

    fn unreadable(&self, task: &Task, cause: Cause) -> Result<()> {
        self.problems.lock().push(Problem { path: task.path.clone(), cause });
        if matches!(task.belief, Belief::Full | Belief::Probing) {
            return Ok(());
        }
        self.report(Report::Findings(Findings { forgotten: vec![task.path.clone()], ..Findings::new(task) }))
    }

    /// Ranges of name keys that cover a directory.
    fn slices(
        &self,
        task: &Task,
        stat: &Stat,
        listing: Option<&Listing>,
    ) -> Result<Vec<RangeInclusive<u64>>> {
        let mut starts = listing.map(|listing| listing.slice_starts(SLICE)).unwrap_or_default();
        // Only a hint, but one that spares small directories a second look at their pages.
        let may_be_large = listing.is_some() || stat.print.size > 8192;
        if may_be_large && starts.is_empty() {
            let mut pages = 0;
            checkout::pages(self.view, &task.path, 0, |lowest, _| {
                pages += 1;
                starts.extend((pages % 8 == 0).then_some(lowest));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let ends = starts.iter().map(|start| start - 1).chain([u64::MAX]);
        Ok([0].iter().chain(&starts).zip(ends).map(|(&start, end)| start..=end).collect())
    }

    /// Where the checkout has the directory with this inode. It is only a place to look for fingerprints.
    fn recorded_directory(&self, inode: u64) -> Option<&RelPath> {
        if self.sight.is_some_and(|sight| !sight.expects_moves()) {
            return None;
        }
        let read = || {
            let mut directories = HashMap::new();
            let _ = checkout::beneath(self.view, &RelPath::ROOT, |dir, records| {
                let found =
                    records.iter().filter_map(|(name, r)| Some((r.directory()?.print.inode, dir.join(name))));
                directories.extend(found);
                Ok(())
            });
            directories
        };
        self.directories.get_or_init(read).get(&inode)
    }
}
