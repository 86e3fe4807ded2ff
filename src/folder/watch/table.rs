//! Which paths each watch stands for. Hard links and bind mounts give one inode several. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::focus::Focus;
use crate::dag::RelPath;
use crate::folder::sys::notify::WatchId;

#[derive(Clone, Copy)]
struct Row {
    id: WatchId,
    is_file: bool,
    /// The scan that last met it.
    scan: u64,
}

#[derive(Default)]
pub struct Table {
    by_path: BTreeMap<Arc<RelPath>, Row>,
    by_id: BTreeSet<(WatchId, Arc<RelPath>)>,
    /// Watches that have lost a path since the last sweep.
    bereft: Vec<WatchId>,
    pub files: usize,
    scan: u64,
}

impl Table {
    pub fn len(&self) -> usize {
        self.by_path.len()
    }

    pub fn has(&self, path: &RelPath) -> bool {
        self.by_path.contains_key(path)
    }

    pub fn paths(&self, id: WatchId) -> impl Iterator<Item = &RelPath> {
        let from = self.by_id.range((id, Arc::default())..);
        from.take_while(move |(other, _)| *other == id).map(|(_, path)| &**path)
    }

    pub fn begin_scan(&mut self) {
        self.scan += 1;
    }

    /// Returns whether the path was not watched by this watch before.
    pub fn insert(&mut self, path: &RelPath, id: WatchId, is_file: bool) -> bool {
        if let Some(row) = self.by_path.get_mut(path).filter(|row| row.id == id) {
            row.scan = self.scan;
            return false;
        }
        self.remove(path);
        let path = Arc::new(path.clone());
        self.by_id.insert((id, path.clone()));
        self.by_path.insert(path, Row { id, is_file, scan: self.scan });
        self.files += usize::from(is_file);
        true
    }

    fn remove(&mut self, path: &RelPath) {
        if let Some((path, row)) = self.by_path.remove_entry(path) {
            self.by_id.remove(&(row.id, path));
            self.files -= usize::from(row.is_file);
            self.bereft.push(row.id);
        }
    }

    pub fn forget(&mut self, id: WatchId) {
        self.paths(id).cloned().collect::<Vec<_>>().iter().for_each(|path| self.remove(path));
    }

    /// Drops the paths that the scan would have met if they were still there and not ignored. Returns the
    /// watches that now stand for none.
    pub fn sweep(&mut self, focus: &Focus) -> Vec<WatchId> {
        let beneath = focus.trees().flat_map(|tree| {
            self.by_path.range::<RelPath, _>(tree..).take_while(move |(path, _)| path.starts_with(tree))
        });
        let named = focus.named().filter_map(|path| self.by_path.get_key_value(&path));
        let unmet =
            beneath.chain(named.filter(|(_, row)| row.is_file)).filter(|(_, row)| row.scan != self.scan);
        unmet.map(|(path, _)| path.clone()).collect::<Vec<_>>().iter().for_each(|path| self.remove(path));
        let bereft = std::mem::take(&mut self.bereft);
        bereft.into_iter().filter(|&id| self.paths(id).next().is_none()).collect()
    }
}
