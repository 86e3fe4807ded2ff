//! Ignore files in the scan. A directory's is read before any name in it is looked at.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use super::walk::{Report, Task, Walker};
use crate::causal::WriterId;
use crate::dag::{Cbor, RelPath};
use crate::folder::select::{IGNORE_FILE, IgnoreFile, Ignores, MAX_LIST, Patterns};
use crate::folder::sys::{Dir, Fingerprint, Kind};
use crate::folder::watch::Depth;
use crate::folder::{Cause, Problem, Work, checkout, random};
use crate::store::{Durability, Rows, State, Table, decode};
use crate::{Error, Result};

enum Fault {
    Mistake(String, Fingerprint),
    Unreadable(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

impl Walker<'_> {
    /// The rules for the names in `dir`, the directory of `task`, and whether its file has changed.
    pub fn ignores_in(&self, task: &Task, dir: &Dir) -> Result<(Ignores, bool)> {
        let stored = self.view.get(Table::Ignores, task.path.sort_key())?;
        let file = match (read(dir), &stored) {
            // A directory that a peer deleted is still here for the sake of what these rules ignore.
            (Ok(None), Some(stored)) if self.is_deleted(&task.path)? => Some(decode(stored)?),
            (Ok(patterns), _) => patterns.map(IgnoreFile::Read),
            (Err(fault), _) => Some(self.unusable(task.path.join(&IGNORE_FILE), fault)?),
        };
        let changed = file.as_ref().map(Cbor::encode) != stored;
        if changed {
            // In case this scan is stopped before it has been everywhere beneath.
            self.work.folder.suspect(&task.path, Depth::Tree);
            self.report(Report::Ignores(task.path.clone(), file.clone()))?;
        }
        Ok((file.map_or_else(|| task.ignores.clone(), |file| task.ignores.with(&task.path, file)), changed))
    }

    fn is_deleted(&self, dir: &RelPath) -> Result<bool> {
        Ok(!dir.is_root() && !self.view.tree().entry(dir)?.is_directory())
    }

    /// A mistake that was made here stops the scan, so it never spreads. One that came from a peer
    /// stops only its directory, so that a peer can also repair it.
    fn unusable(&self, path: RelPath, fault: Fault) -> Result<IgnoreFile> {
        let reason = match fault {
            Fault::Unreadable(error) => format!("cannot be read: {error}"),
            Fault::Mistake(reason, print) => {
                if checkout::record(self.view, &path)?.main.is_none_or(|shown| shown.print != print) {
                    let path = self.work.folder.path.join(OsStr::from_bytes(&path.to_bytes()));
                    return Err(Error::BadFile { path, reason });
                }
                reason
            }
        };
        self.problems.lock().push(Problem { path, cause: Cause::BadRules(reason) });
        Ok(IgnoreFile::Unusable)
    }
}

impl Work<'_> {
    /// A replica that has met nobody can still take back the names that it recorded before they were
    /// ignored, so that no peer learns them or waits for their content. If it does, it must scan again.
    pub(super) fn withdraw_ignored(&self) -> Result<bool> {
        let is_unheard = |state: &State| {
            state.ledger.members.0.is_empty() && state.ledger.vector.writers() == [state.author.writer].into()
        };
        let view = self.folder.store.view()?;
        if !is_unheard(&view.state) {
            return Ok(false);
        }
        let selection = self.selection()?;
        if !selection.has_ignores() || selection.left_out(&view)?.ignored.is_empty() {
            return Ok(false);
        }
        self.folder.store.write(Durability::Now, |txn, state| {
            // A session may have introduced it meanwhile.
            let withdraws = is_unheard(state);
            if withdraws {
                state.give_up_ledger(txn, WriterId(random()?))?;
            }
            Ok(withdraws)
        })
    }
}

fn read(dir: &Dir) -> Result<Option<Patterns>, Fault> {
    let name = IGNORE_FILE.as_bytes();
    let Some(stat) = dir.find(name)? else { return Ok(None) };
    let mistake = |reason: &str| Fault::Mistake(reason.to_owned(), stat.print);
    match stat.kind {
        Kind::Directory => Ok(None),
        Kind::Symlink => Err(mistake("it is a symlink, and none is followed; put a copy of its target here")),
        Kind::Special => Err(mistake("it is not a regular file; remove it")),
        Kind::File => {
            let mut bytes = Vec::new();
            dir.open_file(name)?.take(MAX_LIST as u64 + 1).read_to_end(&mut bytes)?;
            if bytes.len() > MAX_LIST {
                return Err(mistake("it is larger than 256 KiB; use fewer and wider patterns"));
            }
            Patterns::parse(&bytes).map(Some).map_err(|it| mistake(&it.to_string()))
        }
    }
}
