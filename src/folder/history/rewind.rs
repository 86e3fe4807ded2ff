//! Choosing from history what a restore brings back.

use std::collections::{BTreeMap, HashMap};

use super::{Episode, Logged, Occasion};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::Folder;
use crate::folder::checkout::{self, Finder};
use crate::folder::edit::{Edit, Origin};
use crate::folder::spot::Spot;
use crate::ledger::{Value, Version, VersionId};
use crate::store::View;

/// What the log calls a restore.
pub const RESTORE: &str = "restore";

/// How much of some changes to take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Only what they deleted, where nothing has changed since.
    Deleted,
    /// Only what they displaced, where nothing has changed since.
    Displaced,
    /// Creations, moves and attributes too, where nothing has changed since.
    Untouched,
    /// All of it, whatever has happened since.
    Everything,
}

/// Why a path is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    ChangedSince,
    NotKept,
}

#[derive(Default)]
pub struct Rewind {
    pub edits: Vec<Edit>,
    pub hindered: Vec<(RelPath, Hindrance)>,
    /// The paths that the changes gave a conflict copy, which no rewind takes away.
    pub copied: Vec<RelPath>,
}

/// What a path held before some changes.
enum Former {
    Held(Version),
    /// A file that was then moved, so that no log has its attributes.
    Moved(VersionId),
}

/// What a run of changes comes to.
#[derive(Default)]
struct Net {
    /// Each with what the last change left there.
    paths: BTreeMap<RelPath, (Former, VersionId)>,
    kept: HashMap<VersionId, (Version, Origin)>,
    /// Where files were moved to.
    moved: HashMap<VersionId, Vec<RelPath>>,
}

impl Net {
    fn of(changes: Vec<Logged>) -> Self {
        let (mut net, absent) = (Self::default(), Value::Tombstone.id());
        for change in changes {
            if let Some((version, kept)) = change.displaced().zip(change.kept.clone()) {
                net.kept.insert(version.value.id(), (version.clone(), Origin::History(kept)));
            }
            let Logged { path, event, .. } = change;
            if let Some((from, id)) = event.moved_from.zip(event.after) {
                net.paths.entry(from).or_insert((Former::Moved(id), absent)).1 = absent;
                net.moved.entry(id).or_default().push(path.clone());
            }
            // Removing a conflict copy would discard a version, which is for `resolve` to do.
            if event.copy.is_none() {
                let former = Former::Held(event.before.unwrap_or(Version::ABSENT));
                net.paths.entry(path).or_insert((former, absent)).1 = event.after.unwrap_or(absent);
            }
        }
        net
    }
}

/// The edits that take back `changes`, which are in order, at and beneath `within`.
pub fn rewind(view: &View, changes: Vec<Logged>, within: &RelPath, extent: Extent) -> Result<Rewind> {
    let copied = changes.iter().filter(|it| it.event.copy.is_some() && it.event.after.is_some());
    let mut rewind = Rewind { copied: copied.map(|it| it.path.clone()).collect(), ..Rewind::default() };
    let (mut net, mut finder) = (Net::of(changes), Finder::default());
    let mut shown = |path: &RelPath| -> Result<Version> {
        let Some((dir, name)) = path.split() else { return Ok(Version::ABSENT) };
        let main = finder.find(view, &dir, &name)?.and_then(|record| record.main.as_ref());
        Ok(main.map_or(Version::ABSENT, |shown| shown.version.clone()))
    };
    for (&id, paths) in &net.moved {
        for path in paths {
            let version = shown(path)?;
            if let Some((dir, name)) = path.split().filter(|_| version.value.id() == id) {
                net.kept.insert(id, (version, Origin::Place(Spot::of(&dir, &name, None))));
            }
        }
    }
    for (path, (former, left)) in net.paths.into_iter().filter(|(path, _)| path.starts_with(within)) {
        let now = shown(&path)?;
        let version = match former {
            Former::Held(version) => Some(version),
            Former::Moved(id) if id == now.value.id() => continue,
            Former::Moved(id) => net.kept.get(&id).map(|(version, _)| version.clone()),
        };
        let Some(version) = version else {
            rewind.hindered.push((path, Hindrance::NotKept));
            continue;
        };
        let in_place = version.value == now.value;
        let brings_back = !in_place && version.value != Value::Tombstone;
        let wanted = match extent {
            Extent::Deleted => brings_back && left == Value::Tombstone.id() && now.value == Value::Tombstone,
            Extent::Displaced => brings_back,
            Extent::Untouched | Extent::Everything => version != now,
        };
        let origin =
            net.kept.get(&version.value.id()).filter(|_| !in_place).map(|(_, origin)| origin.clone());
        if !wanted {
            continue;
        } else if extent != Extent::Everything && now.value.id() != left {
            rewind.hindered.extend((!in_place).then_some((path, Hindrance::ChangedSince)));
        } else if version.value.content().is_some() && !in_place && origin.is_none() {
            rewind.hindered.push((path, Hindrance::NotKept));
        } else {
            rewind.edits.push(Edit::new(path, version, origin));
        }
    }
    Ok(rewind)
}

/// The changes at or beneath `within` in all of `episodes`.
pub fn changes_in(folder: &Folder, episodes: &[Episode], within: &RelPath) -> Result<Vec<Logged>> {
    let mut changes = Vec::new();
    for episode in episodes {
        changes.append(&mut episode.changes(folder, within)?);
    }
    Ok(changes)
}

/// The edits that would each bring back one kept version of `path` itself, newest first.
pub fn versions(changes: Vec<Logged>, path: &RelPath) -> Vec<Edit> {
    let kept = changes.into_iter().rev().filter(|change| change.path == *path).filter_map(|change| {
        let version = change.displaced()?.clone();
        Some(Edit::new(change.path, version, Some(Origin::History(change.kept?))))
    });
    kept.collect()
}

/// Brings back what was last displaced at `path`, or beneath it by one sync.
pub fn last_displaced(folder: &Folder, view: &View, path: &RelPath) -> Result<Rewind> {
    let now = checkout::record(view, path)?;
    let is_directory = path.is_root() || now.directory().is_some();
    // Nobody expects `restore .` to replace files that are there.
    let extent = if path.is_root() { Extent::Deleted } else { Extent::Displaced };
    // Restoring a file again takes the restore back. For a directory, it changes nothing more.
    let restore = Occasion::command(RESTORE).peer;
    for episode in folder.episodes()?.iter().rev().filter(|it| !is_directory || it.occasion.peer != restore) {
        let mut changes = episode.changes(folder, path)?;
        if !is_directory {
            // What was at the path comes before its conflict copies.
            let mut own: Vec<_> = changes.iter().filter(|change| change.path == *path).cloned().collect();
            own.sort_by_key(|change| change.event.copy.is_none());
            if let Some(edit) =
                versions(own, path).into_iter().find(|it| now.value() != Some(&it.version.value))
            {
                return Ok(Rewind { edits: vec![edit], ..Rewind::default() });
            }
        }
        // A file that only moved within the directory is still there.
        changes.retain(|change| change.event.moved_from.is_none() || !change.path.starts_with(path));
        if changes.iter().any(|change| change.displaced().is_some() || change.event.moved_from.is_some()) {
            let rewind = rewind(view, changes, path, extent)?;
            if is_directory || !rewind.edits.is_empty() || !rewind.hindered.is_empty() {
                return Ok(rewind);
            }
        }
    }
    Ok(Rewind::default())
}

/// Brings back the directories above `path` that are gone, with the modes that they last had. One that
/// history does not know is left to be implied, and so is private.
pub fn parents(folder: &Folder, view: &View, path: &RelPath) -> Result<Vec<Edit>> {
    let (mut missing, mut edits) = (Vec::new(), Vec::new());
    for dir in path.ancestors().skip(1).filter(|dir| !dir.is_root()) {
        if !view.tree().entry(&dir)?.is_live() {
            missing.push(dir);
        }
    }
    let Some(top) = missing.last().cloned() else { return Ok(edits) };
    for episode in folder.episodes()?.iter().rev() {
        for Logged { path, event, .. } in episode.changes(folder, &top)? {
            let directory = event.before.filter(|before| before.value == Value::Directory);
            if let Some((version, index)) = directory.zip(missing.iter().position(|dir| *dir == path)) {
                edits.push(Edit::new(missing.swap_remove(index), version, None));
            }
        }
        if missing.is_empty() {
            break;
        }
    }
    Ok(edits)
}
