//! The user's disk. `scan` turns changes on it into writes in the ledger, and `apply` makes it show
//! what the ledger holds.

mod anchor;
pub mod apply;
pub mod attributes;
mod bookmark;
pub mod cargo;
pub mod checkout;
pub mod conflict;
mod database;
pub mod edit;
mod flush;
pub mod gc;
mod git;
pub mod history;
pub mod merging;
mod obstacle;
pub mod pending;
pub mod plan;
mod problem;
pub mod program;
mod progress;
pub mod rebuild;
pub mod record;
pub mod resolve;
pub mod revive;
pub mod scan;
pub mod select;
mod sequence;
pub mod spot;
pub mod supply;
pub mod sys;
pub mod verify;
pub mod watch;
pub mod writes;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
pub use problem::{Cause, Notice, Problem};
pub use progress::{Phase, Progress, Reading};

use self::anchor::Anchor;
use self::sys::{Dir, Stat};
use crate::causal::{Author, WriterId};
use crate::dag::cbor::Writer;
use crate::dag::{Domain, STATE_DIR};
use crate::error::{Doing, shown};
use crate::store::{State, Store};
use crate::{Error, Result};

pub const STORE_FILE: &str = "store.redb";
/// Each sync that is waiting for the replica shares a lock on this.
pub const QUEUE_FILE: &str = "queue.lock";

/// The settings that bear on the disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub guard: scan::Guard,
    /// Keeps conflict copies in `.puente/conflicts` instead of beside their paths.
    pub copies_aside: bool,
    pub history_days: u64,
    /// The most of the disk that history may take, from 0 to 1.
    pub history_share: f64,
    /// What there are hooks for.
    pub interests: Vec<history::untold::Interest>,
    /// Ignore rules that are not synced.
    pub ignore: select::Patterns,
    pub wants: select::Wants,
    pub merges: merging::Merges,
    pub attributes: attributes::Replicated,
    /// Set for one sync, and never by the settings.
    pub scope: select::Scope,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            guard: scan::Guard::default(),
            copies_aside: false,
            history_days: 30,
            history_share: 0.1,
            interests: Vec::new(),
            ignore: Default::default(),
            wants: Default::default(),
            merges: Default::default(),
            attributes: Default::default(),
            scope: Default::default(),
        }
    }
}

/// A folder with its store. The caller holds the replica's lock.
pub struct Folder {
    pub path: PathBuf,
    pub root: Dir,
    pub store: Store,
    /// As in [`State::anchor`], for the files that are open now. A folder with no `.puente` has none.
    anchor: Option<Anchor>,
    /// Directories that are never synced, whatever they are called.
    excluded: Vec<(u64, u64)>,
    /// Set in a daemon. Without one, every scan looks at everything.
    pub watch: Option<watch::Watch>,
    work: Mutex<()>,
    /// How many wait for `work`.
    waiting: AtomicUsize,
}

/// The right to scan, merge and apply. Whatever a crash left unfinished has been finished.
pub struct Work<'a> {
    pub folder: &'a Folder,
    pub rules: &'a Rules,
    pub progress: &'a Progress,
    /// `None` if it is borrowed from another.
    _exclusive: Option<MutexGuard<'a, ()>>,
}

impl Work<'_> {
    fn under<'b>(&'b self, rules: &'b Rules) -> Work<'b> {
        Work { folder: self.folder, rules, progress: self.progress, _exclusive: None }
    }
}

impl Folder {
    /// Makes an empty store in the `.puente` of `path`, in place of any that is there.
    pub fn create(path: &Path, name: &str) -> Result<()> {
        let failed = || format!("make a store in {}", shown(path));
        let state_dir = Dir::open(path).and_then(|root| root.child(STATE_DIR.as_bytes())).doing(failed)?;
        let file = state_dir.open_for_update(STORE_FILE.as_bytes()).doing(failed)?;
        file.set_len(0).doing(failed)?;
        let anchor = Anchor::create(&state_dir).doing(failed)?;
        Store::create(Some(file), &State::new(new_author(name)?, anchor.sum))?;
        state_dir.sync().doing(failed)
    }

    /// `excluded` names directories that hold secrets, in case they lie within the folder.
    pub fn open(path: &Path, excluded: &[PathBuf]) -> Result<Self> {
        let failed = || format!("open the replica at {}", shown(path));
        let root = Dir::open(path).doing(failed)?;
        let state_dir = root.child(STATE_DIR.as_bytes()).doing(failed)?;
        if state_dir.find(STORE_FILE.as_bytes()).doing(failed)?.is_none_or(|file| file.print.size == 0) {
            return Err(Error::damaged("its file is missing or empty"));
        }
        let anchor = Anchor::open(&state_dir).doing(failed)?;
        let store = Store::open(state_dir.open_for_update(STORE_FILE.as_bytes()).doing(failed)?)?;
        let excluded = [excluded, &[path.join(STATE_DIR)]].concat();
        Ok(Self::new(path, root, store, Some(anchor), &excluded))
    }

    /// A plain directory, with its state in memory. It can only be scanned.
    pub fn ephemeral(path: &Path, excluded: &[PathBuf]) -> Result<Self> {
        let root = Dir::open(path).doing(|| format!("open {}", shown(path)))?;
        let store = Store::create(None, &State::new(new_author("directory")?, 0))?;
        Ok(Self::new(path, root, store, None, excluded))
    }

    /// This folder as a plain directory.
    pub fn stand_in(&self) -> Result<Self> {
        Ok(Self { excluded: self.excluded.clone(), ..Self::ephemeral(&self.path, &[])? })
    }

    pub fn is_replica(&self) -> bool {
        self.anchor.is_some()
    }

    fn new(path: &Path, root: Dir, store: Store, anchor: Option<Anchor>, excluded: &[PathBuf]) -> Self {
        let excluded = excluded.iter().filter_map(|dir| identity_at(dir)).collect();
        Self {
            path: path.to_owned(),
            root,
            store,
            anchor,
            excluded,
            watch: None,
            work: Mutex::new(()),
            waiting: 0.into(),
        }
    }

    /// False once the folder is no longer at its path, or its store has failed. Open it again then.
    pub fn is_usable(&self) -> bool {
        self.check_in_place().is_ok() && !self.store.has_failed()
    }

    fn check_in_place(&self) -> Result<()> {
        let store_file = self.path.join(STATE_DIR).join(STORE_FILE);
        let in_place = identity_at(&self.path) == sys::stat(&self.root).ok().as_ref().map(Stat::identity)
            && self.anchor.as_ref().is_none_or(|anchor| identity_at(&store_file) == Some(anchor.store_file));
        if in_place { Ok(()) } else { Err(Error::FolderReplaced(self.path.clone())) }
    }

    /// Runs `job` while no work is done on this folder, and without using its store.
    pub fn undisturbed<T>(&self, job: impl FnOnce() -> T) -> T {
        let _exclusive = self.work.lock();
        job()
    }

    /// Whether some work waits for the work that is being done.
    pub fn is_awaited(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// Whether a sync waits for this process to let go of the replica.
    pub fn has_queue(&self) -> bool {
        let queue =
            self.root.child(STATE_DIR.as_bytes()).and_then(|dir| dir.open_file(QUEUE_FILE.as_bytes()));
        queue.is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    fn await_others(&self, progress: &Progress) -> Result<MutexGuard<'_, ()>> {
        self.waiting.fetch_add(1, Relaxed);
        let exclusive = loop {
            match (self.work.try_lock_for(progress::POLL), progress.check()) {
                (Some(exclusive), _) => break Ok(exclusive),
                (None, Err(cancelled)) => break Err(cancelled),
                (None, Ok(())) => {}
            }
        };
        self.waiting.fetch_sub(1, Relaxed);
        exclusive
    }

    /// Waits for other work on this folder to end.
    pub fn work<'a>(&'a self, rules: &'a Rules, progress: &'a Progress) -> Result<Work<'a>> {
        let work = Work { folder: self, rules, progress, _exclusive: Some(self.await_others(progress)?) };
        self.check_in_place()?;
        if self.is_replica() {
            apply::recover(&work)?;
            select::stored::follow_settings(&self.store, rules)?;
        }
        Ok(work)
    }
}

fn identity_at(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Tells the file system that is mounted on `dir` from another. Every ext4 has the same inode at its top,
/// and two that were made in one second, as a script makes them, have the same birth time.
fn volume_at(dir: &Dir) -> std::io::Result<u64> {
    Ok(lasting_identity(&[sys::stat(dir)?]) ^ sys::lasting_volume_id(dir)?)
}

/// Sums up what a copy of these files would not keep, and a reboot would.
fn lasting_identity(files: &[Stat]) -> u64 {
    let mut out = Writer::default();
    for file in files {
        out.put(&file.print.inode).put(&file.birth);
    }
    Domain::Local.hash(&out.0).short()
}

pub fn random() -> Result<u64> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string())).doing(|| "get random bytes")
}

pub fn new_author(name: &str) -> Result<Author> {
    Ok(Author { writer: WriterId(random()?), name: name.to_owned(), last: None })
}

/// A thread's result. Its panic continues here.
pub(crate) fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
