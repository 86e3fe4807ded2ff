//! The single steps that change a place, each with the look that tells after a crash whether it was taken.

use std::io;

use super::batch::FlushedBatch;
use super::hold::Hold;
use crate::dag::{Name, RelPath};
use crate::folder::Cause;
use crate::folder::history::slot_name;
use crate::folder::record::{COPY_MODE, CopyName, Shown};
use crate::folder::spot::{holds, unchanged};
use crate::folder::sys::{self, Dir, Kind, Stat};
use crate::ledger::{Value, Version};

pub struct Target<'a> {
    /// `None` only in recovery, if the directory is not there.
    pub dir: Option<&'a Dir>,
    /// The directory that the name belongs to, also for a copy that is kept aside.
    pub site: &'a RelPath,
    pub name: &'a Name,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Displaced {
    Nothing,
    /// It is in the slot, on its way to history.
    Kept,
    /// So is this, and it has other names.
    Linked,
    /// It was edited after the last look, and is now a conflict copy of this name.
    Edited(Name),
}

pub struct Swapped {
    pub shown: Option<Shown>,
    pub displaced: Displaced,
}

/// Why a step was not taken.
pub enum Snag {
    Refused(Cause),
    Io(io::Error),
}

impl From<io::Error> for Snag {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Cause> for Snag {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause)
    }
}

impl From<Snag> for Cause {
    fn from(snag: Snag) -> Self {
        match snag {
            Snag::Refused(cause) => cause,
            Snag::Io(error) => error.into(),
        }
    }
}

/// Whether `error` tells how things are on the disk. Any other only says that the disk gave no answer,
/// and recovery must not guess one.
pub fn is_an_answer(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
        || error.raw_os_error() == Some(libc::ELOOP)
}

pub struct Swapper<'a> {
    pub root: &'a Dir,
    pub batch: &'a FlushedBatch,
    pub replica: &'a str,
    pub recovering: bool,
}

impl Swapper<'_> {
    /// Turns a place from `old` into `new`, which is in `slot`. `None` if that did not happen.
    pub fn swap(
        &self,
        target: &Target<'_>,
        slot: u32,
        old: Option<&Shown>,
        new: Option<Shown>,
    ) -> Result<Option<Swapped>, Snag> {
        let (batch, staged, name) = (&self.batch.dir, slot_name(slot), target.name.as_bytes());
        if old.is_none() && new.is_none() {
            return Ok(Some(Swapped { shown: None, displaced: Displaced::Nothing }));
        }
        let mut before = None;
        match target.dir {
            Some(dir) if !self.recovering => {
                before = old
                    .map(|old| unchanged(dir, name, old)?.ok_or(Snag::Refused(Cause::Changed)))
                    .transpose()?;
                let values = [old, new.as_ref()].map(|shown| shown.map(Shown::value));
                let hold = Hold::take(self.root, target.site, dir, target.name, values)?;
                match (old, &new) {
                    (None, _) => {
                        batch.rename(&staged, dir, name).map_err(|error| taken_or(dir, name, error))?
                    }
                    (Some(_), Some(_)) => batch.exchange(&staged, dir, name)?,
                    (Some(_), None) => dir.rename(name, batch, &staged)?,
                }
                let is_as_seen = || before.is_none_or(|before| is_inode(batch, &staged, before.print.inode));
                if let Err(cause) = hold.confirm(self.root, is_as_seen)
                    && self.undo((dir, name), &staged, old.is_some(), new.as_ref()).is_ok()
                {
                    return Err(cause.into());
                }
            }
            _ if self.happened(target, slot, old, new.as_ref())? => {}
            _ => return Ok(None),
        }
        let displaced =
            match old.map_or(Ok(Displaced::Nothing), |old| self.inspect(target, slot, old, before)) {
                Err(error) if self.recovering && !is_an_answer(&error) => return Err(error.into()),
                // If it cannot be inspected it still goes to history, and the place is still recorded.
                inspected => inspected.unwrap_or(Displaced::Kept),
            };
        let shown = new.map(|new| self.after_rename(target.dir, name, new));
        Ok(Some(Swapped { shown, displaced }))
    }

    /// Takes back the rename that has just been made. What a program has put there since then stays.
    fn undo(
        &self,
        (dir, name): (&Dir, &[u8]),
        staged: &[u8],
        replaced: bool,
        new: Option<&Shown>,
    ) -> io::Result<()> {
        let batch = &self.batch.dir;
        let Some(new) = new else { return batch.rename(staged, dir, name) };
        if replaced { batch.exchange(staged, dir, name) } else { dir.rename(name, batch, staged) }?;
        match is_inode(batch, staged, new.print.inode) {
            true => Ok(()),
            false if replaced => batch.exchange(staged, dir, name),
            false => batch.rename(staged, dir, name),
        }
    }

    fn happened(
        &self,
        target: &Target<'_>,
        slot: u32,
        old: Option<&Shown>,
        new: Option<&Shown>,
    ) -> io::Result<bool> {
        let (batch, staged) = (&self.batch.dir, slot_name(slot));
        if let Some(dir) = target.dir {
            batch.settle_exchange(&staged, dir, target.name.as_bytes())?;
        }
        Ok(match (batch.find(&staged)?, new) {
            (None, Some(_)) => true,
            (Some(stat), Some(new)) => {
                let still_staged = new.print.survived_rename(&stat.print)
                    || holds(batch, &staged, &stat, new.value())
                        .or_else(|error| is_an_answer(&error).then_some(false).ok_or(error))?;
                old.is_some() && !still_staged
            }
            (Some(_), None) => true,
            (None, None) => self.edited_copy(target, slot)?.is_some(),
        })
    }

    /// The name is fixed by the slot, so that recovery finds a copy that was made before the crash.
    fn edited_name(&self, target: &Target<'_>, slot: u32) -> Name {
        CopyName::spell(
            target.name,
            self.replica,
            &format!("{:08x}", (self.batch.id.number as u32).wrapping_add(slot)),
            false,
        )
    }

    fn edited_copy(&self, target: &Target<'_>, slot: u32) -> io::Result<Option<Name>> {
        let name = self.edited_name(target, slot);
        Ok(target.dir.map_or(Ok(None), |dir| dir.find(name.as_bytes()))?.map(|_| name))
    }

    /// Looks at what was displaced. `before` is its `stat` from just before, if we have one.
    // RACE: a program that keeps the file open can write to it after this. Those bytes are in history.
    fn inspect(
        &self,
        target: &Target<'_>,
        slot: u32,
        old: &Shown,
        before: Option<Stat>,
    ) -> io::Result<Displaced> {
        let (batch, staged) = (&self.batch.dir, slot_name(slot));
        let Some(stat) = batch.find(&staged)? else {
            return Ok(self.edited_copy(target, slot)?.map_or(Displaced::Nothing, Displaced::Edited));
        };
        let vouched = old.trusted && before.is_some_and(|before| before.print.survived_rename(&stat.print));
        match target.dir {
            Some(dir) if !vouched && !holds(batch, &staged, &stat, old.value())? => {
                if stat.kind == Kind::File && stat.links == 1 {
                    sys::set_mode(batch.open_file(&staged)?, &stat, COPY_MODE)?;
                }
                let name = self.edited_name(target, slot);
                batch.rename(&staged, dir, name.as_bytes()).map(|()| Displaced::Edited(name))
            }
            _ if stat.kind == Kind::File && stat.links > 1 => Ok(Displaced::Linked),
            _ => Ok(Displaced::Kept),
        }
    }

    /// Takes the new ctime, so that the next scan need not read the file, unless anything else has changed.
    fn after_rename(&self, dir: Option<&Dir>, name: &[u8], shown: Shown) -> Shown {
        let stat = dir.filter(|_| !self.recovering).and_then(|dir| dir.stat(name).ok());
        match stat.filter(|stat| shown.print.survived_rename(&stat.print)) {
            Some(stat) => Shown { print: stat.print, ..shown },
            None => shown,
        }
    }

    /// Moves the file that `from` shows to a free name.
    pub fn rename(
        &self,
        from: &Target<'_>,
        (site, dir): (&RelPath, &Dir),
        to: &Name,
        shown: &Shown,
    ) -> io::Result<Option<Shown>> {
        let (source, name) = (from.name.as_bytes(), to.as_bytes());
        let happened = match from.dir {
            Some(old) if !self.recovering => {
                let value = Some(shown.value());
                unchanged(old, source, shown)?.is_some()
                    && Hold::take(self.root, site, dir, to, [None, value]).is_ok()
                    && Hold::take(self.root, from.site, old, from.name, [value, None])
                        .is_ok_and(|_held| old.rename(source, dir, name).is_ok())
            }
            _ => self.recovering && dir.find(name)?.is_some_and(|stat| stat.print.inode == shown.print.inode),
        };
        Ok(happened.then(|| self.after_rename(Some(dir), name, shown.clone())))
    }

    /// Sets the mode and mtime of a file or directory, and returns what it then shows.
    pub fn adjust(&self, dir: &Dir, name: &Name, old: &Shown, version: Version) -> Result<Shown, Snag> {
        let (name, is_file) = (name.as_bytes(), *old.value() != Value::Directory);
        let mut outcome = Ok(());
        if !self.recovering {
            let file = dir.open_file(name)?;
            let stat = sys::stat(&file)?;
            let same = (stat.print.inode, stat.print.mode) == (old.print.inode, old.print.mode);
            if !same || (is_file && unchanged(dir, name, old)?.is_none()) {
                return Err(Cause::Changed.into());
            }
            if is_file && is_rotten(dir, name, &stat, old)? {
                return Err(Cause::Rotten.into());
            }
            if version.mtime != old.version.mtime {
                sys::set_mtime(&file, version.mtime)?;
            }
            if version.mode != old.version.mode {
                outcome = sys::set_mode(&file, &stat, version.mode);
            }
        }
        // An edit could hide between the look and the change, so the next scan reads the file.
        let (now, mut shown) = (dir.stat(name)?.print, Shown { trusted: !is_file, ..old.clone() });
        if now.mode == version.mode || (!self.recovering && outcome.is_ok()) {
            (shown.version.mode, shown.print.mode) = (version.mode, now.mode);
        }
        if is_file && (now.mtime == version.mtime || !self.recovering) {
            (shown.version.mtime, shown.print.mtime) = (version.mtime, now.mtime);
        }
        match outcome {
            Err(error) if shown.version == old.version => Err(error.into()),
            _ => Ok(shown),
        }
    }
}

fn is_inode(dir: &Dir, name: &[u8], inode: u64) -> bool {
    dir.stat(name).is_ok_and(|stat| stat.print.inode == inode)
}

/// Whether a file's bytes differ although its fingerprint vouches for them. Once its mode or mtime is
/// set, a scan would take them for an edit.
fn is_rotten(dir: &Dir, name: &[u8], stat: &Stat, shown: &Shown) -> Result<bool, Snag> {
    if !shown.trusted || stat.print != shown.print {
        return Ok(false);
    }
    let sound = match holds(dir, name, stat, shown.value()) {
        Err(error) if error.raw_os_error() == Some(libc::EIO) => false,
        read => read.map_err(Cause::unreadable)?,
    };
    if dir.stat(name)?.print == shown.print { Ok(!sound) } else { Err(Cause::Changed.into()) }
}

/// A file that appeared since the scan is found by the next one. Anything else that takes the name stays.
fn taken_or(dir: &Dir, name: &[u8], error: io::Error) -> Cause {
    let mut listed = false;
    let appeared = error.kind() == io::ErrorKind::AlreadyExists
        && dir.stat(name).is_ok_and(|stat| stat.kind != Kind::Special)
        && (sys::is_native(dir) || (dir.list(|other| listed |= other == name).is_ok() && listed));
    if appeared { Cause::Changed } else { error.into() }
}
