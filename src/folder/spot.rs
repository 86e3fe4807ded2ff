//! Finding a place on the disk, and checking what it holds.

use std::fs::File;
use std::io;

use super::Folder;
use super::record::{CopyName, Record, Shown};
use super::sys::{Dir, Kind, Stat};
use crate::dag::{Name, RelPath, STATE_DIR, digest};
use crate::ledger::{Content, Value};

/// The directories in `.puente` that hold users' bytes. A rename cannot cross a mount point, so each
/// file system in the folder has its own `.puente` with these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Batches that are being staged or placed.
    Stage,
    /// Batches that were placed, with what they displaced.
    History,
    /// Content that arrived in part or was not placed, by hash.
    Partial,
    /// Conflict copies that are kept out of the folder.
    Conflicts,
    /// The logs that hooks have yet to hear. Only the folder's root has it.
    Untold,
    /// Content that is carried for other replicas, by hash. Only the root has it.
    Cargo,
}

impl Area {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stage => "stage",
            Self::History => "history",
            Self::Partial => "partial",
            Self::Conflicts => "conflicts",
            Self::Untold => "untold",
            Self::Cargo => "cargo",
        }
    }
}

/// Where some bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    /// The directory, or with an area, the mount point whose `.puente` has it.
    pub dir: RelPath,
    pub area: Option<Area>,
    pub name: Name,
}

impl Spot {
    /// A place of `name` in `dir`: the path itself, or one of its copies.
    pub fn of(dir: &RelPath, name: &Name, copy: Option<&CopyName>) -> Self {
        let name = copy.map_or(name, |copy| &copy.name).clone();
        match copy.and_then(|copy| copy.aside.clone()) {
            Some(mount) => Self { dir: mount, area: Some(Area::Conflicts), name },
            None => Self { dir: dir.clone(), area: None, name },
        }
    }

    /// The place in `record` that shows `content`.
    pub fn showing(dir: &RelPath, name: &Name, record: &Record, content: Content) -> Option<Self> {
        let (copy, _) = record.places().find(|(_, shown)| shown.value().content() == Some(content))?;
        Some(Self::of(dir, name, copy))
    }

    /// The path from the folder's root, with slashes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let area = self.area.map(|area| format!("{STATE_DIR}/{}", area.name())).unwrap_or_default();
        let parts = [&self.dir.to_bytes(), area.as_bytes(), self.name.as_bytes()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&b'/')
    }
}

impl Folder {
    pub fn area(&self, mount: &RelPath, area: Area) -> io::Result<Dir> {
        self.root.descend(mount)?.child(STATE_DIR.as_bytes())?.child(area.name().as_bytes())
    }

    pub fn ensure_area(&self, mount: &RelPath, area: Area) -> io::Result<Dir> {
        self.area(mount, area).or_else(|_| {
            self.root.descend(mount)?.ensure_child(STATE_DIR.as_bytes())?.ensure_child(area.name().as_bytes())
        })
    }

    pub fn dir_of(&self, spot: &Spot) -> io::Result<Dir> {
        match spot.area {
            Some(area) => self.area(&spot.dir, area),
            None => self.root.descend(&spot.dir),
        }
    }

    pub fn open_spot(&self, spot: &Spot) -> io::Result<File> {
        self.dir_of(spot)?.open_file(spot.name.as_bytes())
    }
}

/// Whether `name`, whose `stat` is given, holds `value`. A file is read in full. A marker is an empty file.
pub fn holds(dir: &Dir, name: &[u8], stat: &Stat, value: &Value) -> io::Result<bool> {
    Ok(match (stat.kind, value) {
        (Kind::File, Value::File(content)) => {
            stat.print.size == content.size
                && digest(&dir.open_file(name)?, content.size, &|_| ())?.id == content.hash
        }
        (Kind::File, Value::Tombstone) => stat.print.size == 0,
        (Kind::Symlink, Value::Symlink(target)) => dir.read_link(name)? == *target,
        (kind, value) => kind == Kind::Directory && *value == Value::Directory,
    })
}

/// The `stat` of `name`, if it is still as it was recorded.
pub fn unchanged(dir: &Dir, name: &[u8], shown: &Shown) -> io::Result<Option<Stat>> {
    let Some(stat) = dir.find(name)? else { return Ok(None) };
    if *shown.value() == Value::Directory {
        return Ok((stat.kind == Kind::Directory && stat.print.inode == shown.print.inode).then_some(stat));
    }
    // Renaming another hard link to the file changes its ctime too, so then the bytes decide.
    let same = (shown.trusted && stat.print == shown.print)
        || (shown.print.survived_rename(&stat.print) && holds(dir, name, &stat, shown.value())?);
    Ok(same.then_some(stat))
}
