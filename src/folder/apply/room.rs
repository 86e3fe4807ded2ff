//! The disk-space guard: what would not fit is not begun.

use std::collections::HashMap;

use crate::dag::RelPath;
use crate::folder::{Folder, sys};

/// What a file takes on the disk beyond its bytes: the rest of its last block, its name and its records.
const OVERHEAD: u64 = 4096 + 512;

/// What is kept free for the store and for other programs.
fn reserve(total: u64) -> u64 {
    (total / 50).clamp(512 << 10, 32 << 20)
}

/// Bytes that may still be written on each file system.
#[derive(Default)]
pub struct Room(HashMap<RelPath, u64>);

impl Room {
    /// Returns whether there was room for a file of this many `bytes`.
    pub fn take(&mut self, folder: &Folder, mount: &RelPath, bytes: u64) -> bool {
        let measure = || {
            let space = folder.root.descend(mount).and_then(|dir| dir.space());
            space.map_or(u64::MAX, |sys::Space { available, total }| available.saturating_sub(reserve(total)))
        };
        let room = match self.0.get_mut(mount) {
            Some(room) => room,
            None => self.0.entry(mount.clone()).or_insert(measure()),
        };
        room.checked_sub(bytes + OVERHEAD).map(|left| *room = left).is_some()
    }
}
