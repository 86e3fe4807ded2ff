//! One pass over the touched part of the folder, depth first.

mod change;

use std::sync::Arc;

use super::batch::Site;
use super::feed::{Feed, Here};
use super::heritage::Heritage;
use super::setback::{Setback, Setbacks};
use super::sources::Sources;
use super::stage::Stager;
use crate::dag::RelPath;
use crate::folder::checkout::LARGE_FILE;
use crate::folder::git::Inside;
use crate::folder::pending::{Item, Touched};
use crate::folder::plan::Step;
use crate::folder::record::{Record, Shown};
use crate::folder::select::{Allowance, Selection};
use crate::folder::{Cause, database, volume_at};
use crate::ledger::{Link, Value, deeper};
use crate::store::View;
use crate::{Error, Result};

pub struct Walk<'a> {
    pub stager: &'a Stager<'a>,
    pub view: &'a View,
    pub selection: &'a Selection,
    /// From earlier passes.
    pub setbacks: &'a Setbacks,
    pub feed: Feed<'a>,
    pub sources: Sources<'a>,
    /// Whether deleted files stay for this pass, so that new ones can be moved or copied from them.
    pub keeps_deleted: bool,

    /// Whether the pass did anything or put anything off.
    pub busy: bool,
}

/// What came of one name.
enum Outcome {
    Queued,
    /// A directory is being made for it.
    Entered(Here),
    /// Something is left for a later pass or run.
    Left,
}

impl Walk<'_> {
    /// Walks `dir`. `here` is `None` if it is not on the disk. Returns whether every step was queued.
    pub fn directory(
        &mut self,
        dir: &RelPath,
        here: Option<&Here>,
        link: Option<&Link>,
        touched: &Touched,
    ) -> Result<bool> {
        let (mut complete, mut subdirectories) = (true, Vec::new());
        touched.slices(self.view, self.selection, dir, link, &mut |items, _| {
            self.stager.work.progress.check()?;
            if self.stager.has_failed() {
                return Err(Error::Cancelled);
            }
            for item in items {
                if touched.below.contains_key(&item.name) {
                    subdirectories.push(item);
                } else if item.due_mtime().is_some() {
                    complete &= self.subdirectory(dir, here, &item, &Touched::default())?;
                } else {
                    complete &= !matches!(self.name(dir, here, &item)?, Outcome::Left);
                }
            }
            Ok(())
        })?;
        subdirectories.sort_by(|a, b| a.name.cmp(&b.name));
        let mut items = subdirectories.into_iter().peekable();
        for (name, below) in &touched.below {
            let unknown = || Item {
                name: name.clone(),
                entry: Default::default(),
                record: Record::default(),
                allowance: Allowance::ALL,
            };
            let item = items.next_if(|item| item.name == *name).unwrap_or_else(unknown);
            complete &= deeper(|| self.subdirectory(dir, here, &item, below))?;
        }
        Ok(complete)
    }

    fn subdirectory(
        &mut self,
        dir: &RelPath,
        here: Option<&Here>,
        item: &Item,
        touched: &Touched,
    ) -> Result<bool> {
        let (path, link) = (dir.join(&item.name), item.entry.child.as_deref());
        if self.setbacks.failed.contains_key(&path) || !self.selection.scope.reaches(&path) {
            return Ok(false);
        }
        let Some((parent, shown)) = here.zip(item.record.directory()) else {
            let outcome = self.name(dir, here, item)?;
            let inside = if let Outcome::Entered(inside) = &outcome { Some(inside) } else { None };
            return Ok(self.directory(&path, inside, link, touched)? && !matches!(outcome, Outcome::Left));
        };
        let heritage = match self.open(&path, shown) {
            Ok(heritage) => Arc::new(heritage),
            Err(cause) => {
                self.fail(path, &Value::Directory, cause.into());
                return Ok(false);
            }
        };
        let mount = if shown.volume.is_some() { path.clone() } else { parent.mount.clone() };
        let mut inside = Here {
            site: Site {
                path: path.clone(),
                inode: shown.print.inode,
                mode: shown.version.mode,
                mtime: item.due_mtime(),
            },
            mount,
            hidden: None,
            heritage,
        };
        if !item.entry.is_directory() {
            return Ok(self.directory(&path, Some(&inside), link, touched)?
                && !matches!(self.name(dir, here, item)?, Outcome::Left));
        }
        // A tighter mode comes before the files that it is to hide.
        inside.site.mode = item.entry.register.mode(&Value::Directory).unwrap_or(inside.site.mode);
        self.name(dir, here, item)?;
        match inside.site.mtime.map_or(Ok(()), |_| self.feed.visit(&inside)) {
            // A mount that takes no batch is no problem until there is more than a time to set.
            Err(Error::Io { .. }) if !inside.mount.is_root() => {}
            visited => visited?,
        }
        self.directory(&path, Some(&inside), link, touched)
    }

    /// Checks that a recorded directory is still on its file system, and reads what it passes on.
    fn open(&self, path: &RelPath, shown: &Shown) -> Result<Heritage, Cause> {
        let dir = self.stager.work.folder.root.descend(path);
        let is_mounted =
            |volume| dir.as_ref().is_ok_and(|dir| volume_at(dir).is_ok_and(|found| found == volume));
        if !shown.volume.is_none_or(is_mounted) {
            return Err(Cause::Unmounted);
        }
        // One that cannot be opened may still have a mode to take. Any change within it fails by itself.
        dir.map_or(Ok(Heritage::default()), |dir| Ok(Heritage::of_directory(&dir)?))
    }

    fn fail(&mut self, path: RelPath, value: &Value, setback: Setback) -> Outcome {
        self.stager.setbacks.lock().note(path, value, setback);
        Outcome::Left
    }

    fn name(&mut self, dir: &RelPath, here: Option<&Here>, item: &Item) -> Result<Outcome> {
        let steps = item.plan(|value| self.setbacks.cause_for(value).is_none());
        let is_lacking = |value| item.wants(value) && self.setbacks.cause_for(value).is_some();
        if steps.is_empty() && item.due_attributes().is_empty() {
            return Ok(if item.entry.values().any(is_lacking) { Outcome::Left } else { Outcome::Queued });
        }
        let failed =
            !self.setbacks.failed.is_empty() && self.setbacks.failed.contains_key(&dir.join(&item.name));
        let Some(here) = here.filter(|_| !failed) else { return Ok(Outcome::Left) };
        if self
            .repository(dir, item)
            .is_some_and(|inside| self.sources.needs.order.must_wait(&inside, item, &steps))
        {
            return Ok(Outcome::Left);
        }
        if let Err(cause) = self.check_database(dir, item, &steps) {
            return Ok(self.fail(dir.join(&item.name), &Value::Tombstone, cause.into()));
        }
        self.busy = true;
        if self.keeps_deleted && self.sources.needs.could_use(item, &steps) {
            return Ok(Outcome::Left);
        }
        self.change(here, item, steps)
    }

    fn repository(&self, dir: &RelPath, item: &Item) -> Option<Inside> {
        self.sources.needs.order.locate(&self.stager.work.folder.root, self.view, dir, &item.name)
    }

    /// Spares staging a large database at each sync, only to find it still in use when it is placed.
    fn check_database(&self, dir: &RelPath, item: &Item, steps: &[Step]) -> Result<(), Cause> {
        let old = item.record.value().filter(|old| old.content().is_some_and(|it| it.size > LARGE_FILE));
        if old.is_none() || !matches!(steps, [Step::Show(_)]) {
            return Ok(());
        }
        let dir = self.stager.work.folder.root.descend(dir);
        dir.map_or(Ok(()), |dir| database::clear(&dir, item.name.as_bytes(), old, None).map(drop))
    }
}
