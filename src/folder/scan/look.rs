//! Looking at one place on the disk.

use std::fs::File;
use std::io;

use crate::dag::digest::digest_on;
use crate::dag::{Digest, Hash, Recipe, STATE_DIR, digest};
use crate::folder::bookmark::{self, WORTH_A_BOOKMARK};
use crate::folder::checkout::LARGE_FILE;
use crate::folder::database::{self, Reading};
use crate::folder::record::{Shown, within_a_tick};
use crate::folder::sys::{self, Dir, Fingerprint, Kind, Stat};
use crate::folder::{Cause, Work, volume_at};
use crate::ledger::{Content, Value, Version};

/// A file that is being written gets this many chances to hold still.
const ATTEMPTS: usize = 3;

pub enum Found {
    Unchanged,
    Present(Shown),
    /// The parent was listed in full and lacks this name. Only this can become a deletion.
    Gone,
    /// It was listed, and has gone or changed its kind since. The next scan will see.
    Vanished,
    Unreadable(Cause),
}

impl From<io::Error> for Found {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Vanished,
            _ => Self::Unreadable(Cause::unreadable(error)),
        }
    }
}

/// The mode and mtime count as changed only if the disk's have, so what a disk cannot store never
/// comes back as an edit.
fn version(value: Value, stat: &Stat, old: Option<&Shown>) -> Version {
    let old = old.filter(|old| std::mem::discriminant(old.value()) == std::mem::discriminant(&value));
    let mode =
        old.filter(|old| old.print.mode == stat.print.mode).map_or(stat.print.mode, |old| old.version.mode);
    let mtime = old
        .filter(|old| old.print.mtime == stat.print.mtime)
        .map_or(stat.print.mtime, |old| old.version.mtime);
    match value {
        Value::File(_) | Value::Directory => Version { value, mode, mtime },
        Value::Symlink(_) | Value::Tombstone => Version::bare(value),
    }
}

/// Looks at a directory itself, not at what is in it.
pub fn directory(parent: &Dir, parent_device: u64, name: &[u8], stat: &Stat, old: Option<&Shown>) -> Found {
    let is_mount = stat.is_mount || stat.device != parent_device;
    let volume = match is_mount.then(|| volume_at(&parent.child(name)?)).transpose() {
        Ok(volume) => volume,
        Err(error) => return error.into(),
    };
    let old = old.filter(|old| *old.value() == Value::Directory);
    if let Some(old) = old {
        if old.volume.is_some() && volume.is_none() {
            return Found::Unreadable(Cause::Unmounted);
        }
        // A change in a kept directory may have emptied it, so its removal is tried again.
        let traits = |print: &Fingerprint| (print.inode, print.mode, print.mtime);
        let same = traits(&old.print) == traits(&stat.print) && old.volume == volume;
        if same && (!old.kept || old.print == stat.print) {
            return Found::Unchanged;
        }
    }
    // A mode that locks us out is a problem here, and would become one on every replica.
    if let Err(error) = parent.child(name).and_then(|dir| dir.stat(b".")) {
        return error.into();
    }
    Found::Present(Shown { volume, ..Shown::new(version(Value::Directory, stat, old), stat.print, true) })
}

pub struct Reader<'a> {
    pub dir: &'a Dir,
    pub work: &'a Work<'a>,
    /// As in [`super::listing::Listing::journals`].
    pub journals: bool,
    /// Those of the large files that were read.
    pub recipes: Vec<(Hash, Recipe)>,
}

impl Reader<'_> {
    /// Looks at a file or a symlink. `moved` is its record from before its directory was moved.
    pub fn leaf(&mut self, name: &[u8], stat: Stat, old: Option<&Shown>, moved: Option<&Shown>) -> Found {
        let vouches =
            |shown: &&Shown| shown.trusted && shown.print == stat.print && *shown.value() != Value::Directory;
        if old.as_ref().is_some_and(vouches) {
            return Found::Unchanged;
        }
        if let Some(moved) = moved.filter(vouches) {
            return Found::Present(Shown { ignored: false, ..moved.clone() });
        }
        self.read(name, stat, old).unwrap_or_else(Found::from)
    }

    fn read(&mut self, name: &[u8], mut stat: Stat, old: Option<&Shown>) -> io::Result<Found> {
        if stat.kind == Kind::Symlink {
            // A link's target never changes, so its inode vouches for it.
            let value = Value::Symlink(self.dir.read_link(name)?);
            return Ok(Found::Present(Shown::new(Version::bare(value), stat.print, true)));
        }
        let file = self.dir.open_file(name)?;
        // A database can be in use for months, and each scan would read it for nothing.
        if stat.print.size > LARGE_FILE
            && let Reading::Waits(cause) =
                database::classify(self.dir, name, &file, stat.print.size, self.journals)?
        {
            return Ok(Found::Unreadable(cause));
        }
        for _ in 0..ATTEMPTS {
            let (size, began) = (stat.print.size, sys::now());
            let read = match self.digest(&file, &stat) {
                Err(stopped) if stopped.kind() == io::ErrorKind::Interrupted => return Err(stopped),
                read => read,
            };
            let reading = database::classify(self.dir, name, &file, size, self.journals)?;
            if let Reading::Waits(cause) = reading {
                return Ok(Found::Unreadable(cause));
            }
            let after = sys::stat(&file)?;
            if after.kind != Kind::File {
                return Ok(Found::Vanished);
            }
            let still = after.print == stat.print;
            // A log that only grows never holds still, but its start does.
            let grew =
                reading == Reading::Plain && after.print.inode == stat.print.inode && after.print.size > size;
            match read {
                Ok(read)
                    if still
                        || (grew && digest(&file, size, &|_| ()).is_ok_and(|again| again.id == read.id)) =>
                {
                    self.recipes
                        .extend(read.recipe.filter(|_| size > LARGE_FILE).map(|recipe| (read.id, recipe)));
                    let version = version(Value::File(Content { hash: read.id, size }), &stat, old);
                    return Ok(Found::Present(Shown::new(
                        version,
                        stat.print,
                        !within_a_tick(stat.print.ctime, began),
                    )));
                }
                Err(error) if still => return Err(error),
                _ => stat = after,
            }
        }
        Ok(Found::Unreadable(Cause::KeepsChanging))
    }

    /// A huge file is left in the middle if the work is stopped, and the next scan goes on from there.
    fn digest(&self, file: &File, stat: &Stat) -> io::Result<Digest> {
        let (Work { folder, progress, .. }, size, began) = (self.work, stat.print.size, sys::now());
        let advance = |bytes| progress.advance(0, bytes);
        if size <= WORTH_A_BOOKMARK {
            return digest(file, size, &advance);
        }
        let state_dir = folder.root.child(STATE_DIR.as_bytes()).ok().filter(|_| folder.is_replica());
        let mut guesses = state_dir.as_ref().and_then(|dir| bookmark::take(dir, stat)).unwrap_or_default();
        digest_on(file, size, &mut guesses, &|| progress.check().is_err(), &advance).inspect_err(|_| {
            if let Some(dir) = state_dir.filter(|_| !within_a_tick(stat.print.ctime, began)) {
                bookmark::leave(&dir, stat, &guesses);
            }
        })
    }
}
