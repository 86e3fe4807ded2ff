//! Giving directories their mtimes, once all that a batch does in each is done.
//!
//! Recovery goes through the same plan, so a crash cannot leave the time of our own change to be scanned.

use std::collections::BTreeMap;
use std::io;

use super::swap::is_an_answer;
use crate::Result;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::checkout::Updates;
use crate::folder::sys::{self, Dir};
use crate::ledger::Timestamp;
use crate::store::Rows;

/// Directories above the one at hand that are kept open. Any higher one is stamped early, and perhaps again.
const KEPT_OPEN: usize = 8;

#[derive(Default)]
pub struct Stamps {
    /// With a new mtime, or with `None` to get back the recorded one.
    due: BTreeMap<RelPath, Option<Timestamp>>,
    /// Each is beneath the one before.
    open: Vec<(RelPath, Dir)>,
    /// Whether the batch's file system keeps any time that it is given.
    exact: Option<bool>,
}

impl Stamps {
    pub fn disturb(&mut self, path: &RelPath) {
        if !self.due.contains_key(path) {
            self.due.insert(path.clone(), None);
        }
    }

    pub fn change(&mut self, path: &RelPath, mtime: Timestamp) {
        self.due.insert(path.clone(), Some(mtime));
    }

    /// Takes over the handle through which `path` was changed, which spares opening it again.
    pub fn keep(&mut self, path: &RelPath, dir: Option<Dir>) {
        match dir {
            // Whatever is at the path now is not the directory that the plan was made for.
            None => drop(self.due.remove(path)),
            Some(_)
                if !self.due.contains_key(path) || self.open.last().is_some_and(|(last, _)| last == path) => {
            }
            Some(dir) => self.open.push((path.clone(), dir)),
        }
    }

    /// Stamps the directories that a plan has left for good when it comes to `next`.
    pub fn move_on(&mut self, next: &RelPath, rows: &impl Rows, updates: &mut Updates) -> Result<()> {
        while let Some((path, dir)) = self.open.pop_if(|(path, _)| !next.starts_with(path)) {
            self.stamp(&path, &dir, rows, updates)?;
        }
        if self.open.len() > KEPT_OPEN {
            let (path, dir) = self.open.remove(0);
            self.stamp(&path, &dir, rows, updates)?;
        }
        Ok(())
    }

    pub fn finish(&mut self, root: &Dir, rows: &impl Rows, updates: &mut Updates) -> Result<()> {
        while let Some((path, dir)) = self.open.pop() {
            self.stamp(&path, &dir, rows, updates)?;
        }
        for path in self.due.keys().cloned().collect::<Vec<_>>() {
            match root.descend(&path) {
                Err(error) if is_an_answer(&error) => {}
                dir => self.stamp(&path, &dir.doing(|| format!("open {path}"))?, rows, updates)?,
            }
        }
        Ok(())
    }

    fn stamp(&mut self, path: &RelPath, dir: &Dir, rows: &impl Rows, updates: &mut Updates) -> Result<()> {
        let (new, Some((parent, name))) = (self.due.remove(path).flatten(), path.split()) else {
            return Ok(());
        };
        let mut record = updates.record(rows, &parent, &name)?;
        let Some(shown) = record.directory().filter(|shown| !shown.kept) else { return Ok(()) };
        let (mut shown, mtime) = (shown.clone(), new.unwrap_or(shown.version.mtime));
        let stored = self.set(dir, mtime).doing(|| format!("set the mtime of {path}"))?;
        if (shown.version.mtime, shown.print.mtime) != (mtime, stored) {
            (shown.version.mtime, shown.print.mtime) = (mtime, stored);
            record.main = Some(shown);
            updates.set_one(&parent, name, record);
        }
        Ok(())
    }

    /// Returns the mtime that the directory then has. One that is someone else's keeps its own.
    fn set(&mut self, dir: &Dir, mtime: Timestamp) -> io::Result<Timestamp> {
        let set = sys::set_mtime(dir, mtime).is_ok();
        let exact = *self.exact.get_or_insert_with(|| sys::is_native(dir));
        // Older formats of ext4 and XFS count seconds in 32 bits.
        if set && exact && i32::try_from(mtime.seconds).is_ok() {
            Ok(mtime)
        } else {
            Ok(sys::stat(dir)?.print.mtime)
        }
    }
}
