//! Bringing back files that were deleted here, and that only peers still hold.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::checkout::{self, Updates};
use super::edit::{Edit, last_heard, unheard_deletion};
use super::record::{Record, Shown};
use super::select::pins;
use super::spot::Spot;
use super::sys::{self, Dir};
use super::{Folder, Work, volume_at};
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::ledger::{Entry, Position, Storage, Tree, Value, Version};
use crate::store::{Durability, View};

/// What is on the disk where a record says that something is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Here,
    Missing,
    Unmounted,
    /// Something else is there, or it cannot be read. So nothing is known of what is beneath it.
    Unknown,
}

impl Work<'_> {
    /// Takes back the deletions at and beneath `within` that no scan has recorded, such as those that
    /// the guard held. Their paths become pending.
    ///
    /// A missing mount is given up only if it is `within` itself.
    pub fn revive(&self, within: &RelPath) -> Result<()> {
        let view = self.folder.store.view()?;
        let mut search = Search {
            folder: self.folder,
            missing: Vec::new(),
            lost: Vec::new(),
            closed: BTreeSet::new(),
            unshared: unshared(&view, within)?,
        };
        let mut dir = RelPath::ROOT;
        for name in within.names() {
            let (path, opened) = (dir.join(&name), self.folder.root.descend(&dir).ok());
            match search.look(&dir, opened.as_ref(), name, checkout::record(&view, &path)?) {
                Presence::Here | Presence::Missing => dir = path,
                Presence::Unmounted if path == *within => return self.give_up_mount(&view, path),
                Presence::Unmounted | Presence::Unknown => return Ok(()),
            }
        }
        checkout::beneath(&view, within, |dir, records| {
            if !dir.ancestors().any(|it| search.closed.contains(&it)) {
                let opened = self.folder.root.descend(&dir).ok();
                for (name, record) in records {
                    search.look(&dir, opened.as_ref(), name, record);
                }
            }
            self.progress.check()
        })?;
        if !search.missing.iter().any(|(dir, name, _)| dir.join(name).starts_with(within)) {
            return Ok(());
        }
        // A scan would not record these while the guard holds. They still count towards it.
        if !search.lost.is_empty() {
            self.write_edits(&view, search.lost.iter(), &[])?;
        }
        self.folder.store.write(Durability::Now, |txn, _| {
            let mut updates = Updates::default();
            for (dir, name, record) in search.missing {
                txn.touch(&Position::around(dir.clone(), &name))?;
                if !self.rules.wants.is_everything() {
                    let path = dir.join(&name);
                    let lost = checkout::record(&view, &path)?.value().and_then(Value::content);
                    lost.map_or(Ok(()), |lost| pins::keep(txn, &self.rules.wants, &path, lost.size))?;
                }
                updates.set_one(&dir, name, record);
                updates.spill(txn)?;
            }
            updates.finish(txn)
        })
    }

    fn give_up_mount(&self, view: &View, mount: RelPath) -> Result<()> {
        self.folder.store.write(Durability::Now, |txn, state| {
            state.mounts.retain(|other| !other.starts_with(&mount));
            state.placing.retain(|batch| !batch.mount.starts_with(&mount));
            let mut updates = Updates::default();
            updates.forget(txn, view, &mount)?;
            updates.finish(txn)
        })
    }
}

/// The files at and beneath `within` whose bytes have never left this replica.
fn unshared(view: &View, within: &RelPath) -> Result<BTreeSet<RelPath>> {
    let (me, heard, mut paths) = (view.state.author.writer, last_heard(&view.state), BTreeSet::new());
    view.tree().visit(
        within,
        &|link| link.newest.get(&me).is_some_and(|&it| it > heard),
        &mut |path, entry| {
            let mut files = entry.register.writes().filter(|(value, _)| value.content().is_some()).peekable();
            let unshared =
                files.peek().is_some() && files.all(|(_, dot)| dot.writer == me && dot.counter > heard);
            paths.extend(unshared.then_some(path));
            Ok(())
        },
    )?;
    Ok(paths)
}

struct Search<'a> {
    folder: &'a Folder,
    /// Each with the record that leaves out its missing places.
    missing: Vec<(RelPath, Name, Record)>,
    /// The missing files that no peer can have in this version.
    lost: Vec<Edit>,
    /// Directories not to look beneath.
    closed: BTreeSet<RelPath>,
    unshared: BTreeSet<RelPath>,
}

impl Search<'_> {
    /// `opened` is `dir`, unless that is missing.
    fn look(&mut self, dir: &RelPath, opened: Option<&Dir>, name: Name, mut record: Record) -> Presence {
        let shown = record.main.as_ref().filter(|shown| *shown.value() != Value::Tombstone && !shown.ignored);
        let Some(shown) = shown else {
            return Presence::Unknown;
        };
        let presence = presence(opened, &name, shown);
        match presence {
            // It would be pending for ever. Once it is deleted, a peer may have an earlier version.
            Presence::Missing if self.unshared.contains(&dir.join(&name)) => {
                self.lost.push(Edit::new(dir.join(&name), Version::ABSENT, None));
                self.missing.push((dir.clone(), name, Record { main: Some(Shown::absent()), ..record }));
            }
            Presence::Missing => {
                // A missing copy would otherwise be taken for a resolution.
                record.copies.retain(|copy| {
                    let dir = self.folder.dir_of(&Spot::of(dir, &name, Some(&copy.at)));
                    !dir.and_then(|dir| dir.stat(copy.at.name.as_bytes()))
                        .is_err_and(|it| it.kind() == ErrorKind::NotFound)
                });
                self.missing.push((dir.clone(), name, Record { main: None, ..record }));
            }
            Presence::Unmounted | Presence::Unknown => drop(self.closed.insert(dir.join(&name))),
            Presence::Here => {}
        }
        presence
    }
}

fn presence(dir: Option<&Dir>, name: &Name, shown: &Shown) -> Presence {
    let Ok(stat) = dir.map_or(Ok(None), |dir| dir.find(name.as_bytes())) else { return Presence::Unknown };
    let opens = |dir: &Dir| dir.child(name.as_bytes()).and_then(sys::stat).is_ok();
    match stat {
        _ if shown.volume.is_some()
            && shown.volume != dir.and_then(|dir| volume_at(&dir.child(name.as_bytes()).ok()?).ok()) =>
        {
            Presence::Unmounted
        }
        None => Presence::Missing,
        Some(_) if *shown.value() == Value::Directory && !dir.is_some_and(opens) => Presence::Unknown,
        Some(_) => Presence::Here,
    }
}

/// Paths whose deletion is in the ledger, in order.
#[derive(Default)]
pub struct Deleted(BTreeSet<RelPath>);

impl Deleted {
    /// Those at and beneath `within`, with the deleted directories above it. `only_unheard` leaves out
    /// the deletions that came from a peer or have reached one.
    pub fn find(view: &View, within: &RelPath, only_unheard: bool) -> Result<Self> {
        let (mut deleted, mut files, is_unheard) =
            (BTreeSet::new(), Vec::new(), unheard_deletion(&view.state));
        view.tree().visit(&RelPath::ROOT, &|link| link.tally.tombstones > 0, &mut |path, entry| {
            if !path.starts_with(within) && !within.starts_with(&path) {
            } else if entry.is_tombstone() && (!only_unheard || is_unheard(entry)) {
                deleted.insert(path);
            } else if entry.child.is_some() && entry.is_live() && !entry.is_directory() {
                files.push(path);
            }
            Ok(())
        })?;
        // A directory that was replaced by a file has no place to come back to.
        deleted.retain(|path| !files.iter().any(|file| path.starts_with(file)));
        Ok(if deleted.iter().any(|path| path.starts_with(within)) { Self(deleted) } else { Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The edits that bring back those that a peer with the ledger `theirs` still has.
    pub fn held_in(&self, theirs: Tree<'_>, within: &RelPath) -> Result<Vec<Edit>> {
        let mut edits = Vec::new();
        let mut take = |path: RelPath, entry: &Entry| {
            let version = self.0.contains(&path).then(|| entry.versions().into_iter().next()).flatten();
            edits.extend(version.map(|version| Edit::new(path, version, None)));
            Ok(())
        };
        // The link to a peer's root has only its hashes, so its counts cannot guide the walk.
        theirs.visit(within, &|_| true, &mut take)?;
        if theirs.entry(within)?.is_live() {
            for above in self.0.iter().take_while(|path| *path < within) {
                take(above.clone(), &theirs.entry(above)?)?;
            }
        }
        edits.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(edits)
    }
}
