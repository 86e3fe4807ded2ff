//! Making changes durable with as little waiting as will do.

use std::collections::BTreeSet;
use std::io;

use super::sys::Dir;
use crate::dag::{Name, RelPath};

/// Up to this many things are flushed one by one. Flushing a whole file system is quicker for more,
/// but it also waits for other programs' writes.
pub const FEW: usize = 24;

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

    pub fn flush(self, root: &Dir) -> io::Result<()> {
        let flush_one = |(dir, file): &(RelPath, Option<Name>)| {
            let dir = root.descend(dir)?;
            file.as_ref().map_or_else(|| dir.sync(), |file| dir.open_file(file.as_bytes())?.sync_all())
        };
        if !self.everything && self.few.len() <= FEW {
            match self.few.iter().try_for_each(flush_one) {
                // What has gone or cannot be opened since is covered below. A failed write is not.
                Err(error)
                    if error.raw_os_error() != Some(libc::EIO)
                        && error.kind() != io::ErrorKind::StorageFull => {}
                done => return done,
            }
        }
        self.mounts.iter().try_for_each(|mount| root.descend(mount)?.sync_file_system())
    }
}
