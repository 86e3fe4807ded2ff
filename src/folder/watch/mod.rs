//! Watching a folder, so that a scan need look only where something has happened.
//!
//! Events are hints. They decide where a scan looks and never what it finds, and whatever cannot be
//! vouched for is scanned. The scan sets each watch itself, before it looks at the directory.

mod focus;
mod heard;
mod hints;
mod sight;
mod table;

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

pub use focus::Depth;
pub use hints::SETTLE;
use parking_lot::Mutex;
pub use sight::{Sight, poll_interval};

use self::heard::Heard;
use super::Folder;
use super::sys::in_use::InUse;
use super::sys::notify::{Inotify, Mounts};
use crate::dag::{RelPath, STATE_DIR};

/// In a storm of events, they are read in batches this far apart.
const BREATH: Duration = Duration::from_millis(2);

pub struct Watch {
    shared: Arc<Shared>,
    in_use: Mutex<InUse>,
}

struct Shared {
    inotify: Inotify,
    heard: Mutex<Heard>,
    wake: Box<dyn Fn(Stir) + Send + Sync>,
}

/// Why a watch calls its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stir {
    /// A scan is due sooner than [`Watch::due`] said.
    Changes,
    /// The settings or the peer list may have changed.
    Settings,
}

/// How much of a folder is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub watches: u64,
    /// Trees that give no events, and are scanned instead.
    pub unwatched: u64,
    /// Paths that the last scan could not record.
    pub problems: u64,
}

impl Folder {
    /// From the second scan on, each looks only where events point.
    pub fn start_watching(&mut self, wake: impl Fn(Stir) + Send + Sync + 'static) -> io::Result<()> {
        let inotify = Inotify::new()?;
        let state_dir = self.root.child(STATE_DIR.as_bytes()).and_then(|dir| inotify.watch_directory(&dir));
        let heard = Heard::new(&self.path, Mounts::around(&self.path)?, state_dir.ok());
        let shared = Arc::new(Shared { inotify, heard: Mutex::new(heard), wake: Box::new(wake) });
        let listening = shared.clone();
        thread::Builder::new().name("watch".into()).spawn(move || {
            while listening.inotify.wait() {
                listening.update(|heard| heard.catch_up(&listening.inotify));
                thread::sleep(BREATH);
            }
        })?;
        self.watch = Some(Watch { shared, in_use: Mutex::default() });
        Ok(())
    }

    /// Makes the next scan look at `path`, which was found to differ from its record.
    pub fn suspect(&self, path: &RelPath, depth: Depth) {
        if let Some(watch) = &self.watch {
            watch.shared.update(|heard| heard.hints.add(path.clone(), depth, Instant::now()));
        }
    }
}

impl Watch {
    /// When a scan will next have something to look at.
    pub fn due(&self) -> Option<Instant> {
        self.shared.heard.lock().due()
    }

    pub fn coverage(&self) -> Coverage {
        let heard = self.shared.heard.lock();
        let [watches, unwatched, problems] =
            [heard.table.len(), heard.unwatched.len(), heard.problems.len()].map(|count| count as u64);
        Coverage { watches, unwatched, problems }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.inotify.close();
    }
}

impl Shared {
    /// Makes a change, and tells the owner what it must know of that.
    fn update<T>(&self, change: impl FnOnce(&mut Heard) -> T) -> T {
        let mut heard = self.heard.lock();
        let before = heard.due();
        let outcome = change(&mut heard);
        let sooner = heard.due().is_some_and(|due| before.is_none_or(|before| due < before));
        let settings = std::mem::take(&mut heard.settings_changed);
        drop(heard);
        for (stir, _) in [(Stir::Changes, sooner), (Stir::Settings, settings)].iter().filter(|it| it.1) {
            (self.wake)(*stir);
        }
        outcome
    }
}
