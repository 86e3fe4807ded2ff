//! What a watch knows between scans, and how each event adds to that.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::focus::Depth;
use super::hints::{Hints, SETTLE};
use super::table::Table;
use crate::dag::{Name, RelPath, STATE_DIR};
use crate::folder::sys::notify::{Change, Event, Inotify, Mounts, WatchId};
use crate::folder::{Problem, Rules};

/// The files in `.puente` that a daemon acts on at once.
const SETTINGS: [&[u8]; 2] = [b"config.toml", b"peers.toml"];

pub struct Heard {
    pub root: PathBuf,
    pub hints: Hints,
    pub table: Table,
    pub mounts: Mounts,
    pub state_dir: Option<WatchId>,
    pub settings_changed: bool,
    /// Whether a new directory may be an old one that was moved.
    pub directory_left: bool,
    /// Trees that give no events. None is inside another.
    pub unwatched: BTreeSet<RelPath>,
    /// When those are next scanned.
    pub poll: Option<Instant>,
    /// Those of the last scan. They are looked at again in the next.
    pub problems: Vec<Problem>,
    /// Those of the last scan.
    pub rules: Option<Rules>,
}

impl Heard {
    pub fn new(root: &Path, mounts: Mounts, state_dir: Option<WatchId>) -> Self {
        let (hints, table, unwatched, problems) = Default::default();
        let mut heard = Self {
            root: root.to_owned(),
            hints,
            table,
            mounts,
            state_dir,
            settings_changed: false,
            directory_left: true,
            unwatched,
            poll: None,
            problems,
            rules: None,
        };
        heard.doubt_everything(Instant::now());
        heard
    }

    pub fn due(&self) -> Option<Instant> {
        self.hints.due().into_iter().chain(self.poll).min()
    }

    pub fn doubt_everything(&mut self, due: Instant) {
        self.hints.add(RelPath::ROOT, Depth::Tree, due);
    }

    /// Takes in all that has happened until now.
    pub fn catch_up(&mut self, inotify: &Inotify) {
        // One time for all, so that both halves of a move fall due together.
        let now = Instant::now();
        let drained = inotify.drain(|event| self.hear(&event, now));
        match drained.and_then(|()| self.mounts.changed()) {
            Ok(points) => points.iter().for_each(|point| {
                self.hints.add(self.inside(point).unwrap_or_default(), Depth::Tree, now + SETTLE);
            }),
            Err(_) => self.doubt_everything(now),
        }
    }

    pub fn inside(&self, path: &Path) -> Option<RelPath> {
        RelPath::parse(path.strip_prefix(&self.root).ok()?.as_os_str().as_bytes()).ok()
    }

    pub fn give_up(&mut self, tree: &RelPath) {
        if !tree.ancestors().any(|above| self.unwatched.contains(&above)) {
            self.unwatched.insert(tree.clone());
        }
    }

    fn hear(&mut self, event: &Event<'_>, now: Instant) {
        match event.change {
            Change::Overflow => {
                self.settings_changed = true;
                self.doubt_everything(now + SETTLE);
            }
            Change::Unwatched => self.table.forget(event.watch),
            _ if Some(event.watch) == self.state_dir => {
                self.settings_changed |= event.name.is_none_or(|name| SETTINGS.contains(&name));
            }
            _ => {
                let watched: Vec<_> = self.table.paths(event.watch).cloned().collect();
                watched.into_iter().for_each(|path| self.hear_at(path, event, now));
            }
        }
    }

    fn hear_at(&mut self, watched: RelPath, event: &Event<'_>, now: Instant) {
        let &Event { change, is_directory, .. } = event;
        self.directory_left |= is_directory && change == Change::MovedOut;
        match event.name.map(|name| (name, Name::new(name))) {
            // The root has no parent to tell of it.
            None if change == Change::Displaced || watched.is_root() => {
                let depth = if change == Change::Displaced { Depth::Tree } else { Depth::Listing };
                self.hints.add(watched, depth, now + SETTLE);
            }
            None => self.hints.hear(watched, change, is_directory, now),
            Some((_, Ok(name))) => self.hints.hear(watched.join(&name), change, is_directory, now),
            Some((name, Err(_))) if name == STATE_DIR.as_bytes() => self.settings_changed = true,
            // Only a listing reports a name that cannot be synced.
            Some((_, Err(_))) => self.hints.add(watched, Depth::Listing, now + SETTLE),
        }
    }
}
