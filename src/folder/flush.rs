//! Making changes durable with as little waiting as will do.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use super::sys::{self, Dir, Kind};
use crate::dag::{Name, RelPath};
use crate::ledger::deeper;

/// Flushing a whole file system is one wait instead of many, but it also waits for other programs'
/// writes. So up to this many things are flushed one by one, unless there is little to wait for.
const FEW: usize = 24;
const LITTLE_UNWRITTEN: u64 = 4 << 20;

fn is_better_one_by_one(dir: &Dir, things: usize) -> bool {
    things <= FEW
        && !(sys::is_native(dir) && sys::unwritten_bytes().is_some_and(|bytes| bytes < LITTLE_UNWRITTEN))
}

/// Whether a failure to flush one thing leaves the whole file system to try. What has gone or cannot
/// be opened is covered by that. A failed write is not.
fn is_final(outcome: &io::Result<()>) -> bool {
    let failed_write = |error: &io::Error| {
        error.raw_os_error() == Some(libc::EIO) || error.kind() == io::ErrorKind::StorageFull
    };
    outcome.as_ref().err().is_none_or(failed_write)
}

/// Flushes `dir`, which holds about that many `things`, with its name in `parent`.
pub fn flush_tree(parent: &Dir, dir: &Dir, things: usize) -> io::Result<()> {
    // FUSE does not pass a flush of the whole file system on to its server.
    if is_better_one_by_one(dir, things) || sys::is_fuse(dir) {
        let outcome = each_file(dir, &|file| {
            sys::start_writeback(file);
            Ok(())
        });
        let outcome = outcome.and_then(|()| each_file(dir, &File::sync_all)).and_then(|()| parent.sync());
        if is_final(&outcome) {
            return outcome;
        }
    }
    dir.sync_file_system()
}

/// Visits every file and directory in a tree.
fn each_file(dir: &Dir, visit: &dyn Fn(&File) -> io::Result<()>) -> io::Result<()> {
    for name in dir.names()? {
        match dir.stat(&name)?.kind {
            Kind::Directory => deeper(|| each_file(&dir.child(&name)?, visit))?,
            Kind::File => visit(&dir.open_file(&name)?)?,
            Kind::Symlink | Kind::Special => {}
        }
    }
    visit(&dir.open_file(b".")?)
}

/// What in the folder must be flushed.
#[derive(Default)]
pub struct Unflushed {
    /// Directories, and files in them. Past [`FEW`], only the mounts count.
    few: BTreeSet<(RelPath, Option<Name>)>,
    mounts: BTreeSet<RelPath>,
    everything: bool,
}

impl Unflushed {
    pub fn add(&mut self, mount: &RelPath, dir: &RelPath, file: Option<&Name>) {
        if !self.mounts.contains(mount) {
            self.mounts.insert(mount.clone());
        }
        if self.few.len() <= FEW {
            self.few.insert((dir.clone(), file.cloned()));
        }
    }

    /// Flushes whole file systems, for changes that have no path in the folder.
    pub fn add_everything(&mut self, mount: &RelPath) {
        self.add(mount, mount, None);
        self.everything = true;
    }

    /// `also` are flushed too. They are on a file system that something was added from.
    pub fn flush(self, root: &Dir, also: &[&File]) -> io::Result<()> {
        let flush_one = |(dir, file): &(RelPath, Option<Name>)| {
            let dir = root.descend(dir)?;
            file.as_ref().map_or_else(|| dir.sync(), |file| dir.open_file(file.as_bytes())?.sync_all())
        };
        if !self.everything && (self.mounts.is_empty() || is_better_one_by_one(root, self.few.len())) {
            let outcome = self.few.iter().try_for_each(flush_one);
            let outcome = outcome.and_then(|()| also.iter().try_for_each(|file| file.sync_all()));
            if is_final(&outcome) {
                return outcome;
            }
        }
        self.mounts.iter().try_for_each(|mount| root.descend(mount)?.sync_file_system())
    }
}
