//! Removing files with no write and no history. It is a batch like any other, so a crash leaves each file
//! either recorded and there, or forgotten and gone, and one that was edited at the last moment is kept.

use std::collections::BTreeMap;

use super::batch::{Action, Batch, Change, Site};
use super::place::Placed;
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::error::Doing;
use crate::folder::checkout::{self, Finder};
use crate::folder::history::Occasion;
use crate::folder::{Cause, Problem, Work, sys};
use crate::store::View;

/// Marks a batch whose slots are emptied once it is recorded.
pub fn occasion() -> Occasion {
    Occasion::command("drop")
}

impl Work<'_> {
    /// Removes the files at `paths` for good, and pins them as dropped. Returns those that stay.
    pub fn discard<'p>(&self, paths: impl Iterator<Item = &'p RelPath>) -> Result<Vec<Problem>> {
        let (view, occasion) = (self.folder.store.view()?, occasion());
        let mut mounts: BTreeMap<RelPath, BTreeMap<RelPath, Vec<Name>>> = BTreeMap::new();
        let mut dirs: BTreeMap<RelPath, Vec<Name>> = BTreeMap::new();
        paths.filter_map(RelPath::split).for_each(|(dir, name)| dirs.entry(dir).or_default().push(name));
        for (dir, names) in dirs {
            mounts.entry(mount_of(&view, &dir)?).or_default().insert(dir, names);
        }
        let (mut placed, mut last_batch, mut finder) =
            (Placed::default(), view.state.last_batch, Finder::default());
        for (mount, dirs) in mounts {
            let batch = Batch::begin_after(self.folder, &mut last_batch, &mount, &occasion)?;
            for (ticket, (dir, names)) in dirs.into_iter().enumerate() {
                let mut changes = Vec::new();
                for name in names {
                    let record = finder.find(&view, &dir, &name)?.cloned().unwrap_or_default();
                    if record.copies.is_empty() {
                        changes.push(Change {
                            name,
                            record,
                            actions: vec![Action::Discard { slot: batch.new_slot() }],
                            merged: false,
                        });
                    } else {
                        placed.problems.push(Problem { path: dir.join(&name), cause: Cause::Interrupted });
                    }
                }
                batch.add(ticket, (self.site(&view, dir)?, changes));
            }
            batch.flush(self.folder).doing(|| "flush the plan")?.place(self, &mut placed)?;
        }
        Ok(placed.problems)
    }

    fn site(&self, view: &View, path: RelPath) -> Result<Site> {
        let (inode, mode) = match checkout::record(view, &path)?.directory() {
            Some(shown) => (shown.print.inode, shown.version.mode),
            None => sys::stat(&self.folder.root)
                .map(|it| (it.print.inode, it.print.mode))
                .doing(|| "read the folder")?,
        };
        Ok(Site { path, inode, mode, mtime: None })
    }
}

/// The top of the file system that `dir` was recorded on.
fn mount_of(view: &View, dir: &RelPath) -> Result<RelPath> {
    for above in dir.ancestors() {
        if checkout::record(view, &above)?.directory().is_some_and(|shown| shown.volume.is_some()) {
            return Ok(above);
        }
    }
    Ok(RelPath::ROOT)
}
