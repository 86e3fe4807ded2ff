//! What there is to say about single paths. Neither stops the rest of the work.

use std::{fmt, io};

use crate::dag::RelPath;
use crate::dag::cbor::{cbor_enum, cbor_struct};

/// A path that was not synced. It was left as it was on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub path: RelPath,
    pub cause: Cause,
}
cbor_struct!(Problem { path, cause });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Unreadable(String),
    Unwritable(String),
    Unmounted,
    KeepsChanging,
    /// It changed here between the scan and the apply.
    Changed,
    NameTaken,
    NoSpace,
    NotHeld,
    WrongBytes,
    /// The work stopped before it came to this path.
    Interrupted,
    /// Its bytes have changed and its fingerprint has not.
    Rotten,
    /// A directory that is never synced has its name.
    Excluded,
    /// A file is to replace a directory that cannot be emptied.
    Occupied,
    /// It is an ignore file that cannot be used.
    BadRules(String),
    /// A change needs a name that an ignore rule protects.
    Ignored,
    /// An ignore file that may protect it is pending.
    AwaitsRules,
    NotInBundle,
    BoxFull,
    DatabaseInUse,
    /// A database's journal holds changes, and nobody has it open.
    JournalLeft,
    GitLock(RelPath),
    /// It is a repository in which some changes wait for others.
    GitWaits,
}
cbor_enum!(Cause {
    0 => Unreadable(reason), 1 => Unwritable(reason), 2 => Unmounted, 3 => KeepsChanging, 4 => Changed,
    5 => NameTaken, 6 => NoSpace, 7 => NotHeld, 8 => WrongBytes, 9 => Interrupted, 10 => Rotten,
    11 => Excluded, 12 => Occupied, 20 => BadRules(reason), 21 => Ignored, 22 => AwaitsRules,
    40 => NotInBundle, 42 => BoxFull,
    30 => DatabaseInUse, 31 => JournalLeft, 32 => GitLock(lock), 33 => GitWaits,
});

impl Cause {
    pub fn unreadable(error: impl ToString) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// For errors met while changing the disk.
impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::NoSpace,
            io::ErrorKind::AlreadyExists => Self::NameTaken,
            _ => Self::Unwritable(error.to_string()),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let safe = |reason: &String| crate::dag::printable(reason.as_bytes());
        f.write_str(match self {
            Self::Unreadable(reason) => return write!(f, "cannot be read: {}", safe(reason)),
            Self::Unwritable(reason) => return write!(f, "cannot be written: {}", safe(reason)),
            Self::BadRules(reason) => {
                return write!(f, "{}; nothing else in its directory syncs until then", safe(reason));
            }
            Self::GitLock(lock) => {
                return write!(
                    f,
                    "git is working on it; sync again when it is done, or if none runs, remove {lock}"
                );
            }
            Self::GitWaits => "some of this repository's changes wait until its other files have been synced",
            Self::DatabaseInUse => "a database that is in use; it syncs once the program has closed it",
            Self::JournalLeft => {
                "a database whose -wal or -journal file was left unfinished; it syncs once SQLite has \
                 opened and closed it, as `sqlite3 FILE .tables` does"
            }
            Self::Unmounted => {
                "unavailable, because its file system is not mounted; mount it, or if it is gone for good, \
                 run `puente restore` on this path"
            }
            Self::KeepsChanging => "kept changing while it was read; sync again when it is at rest",
            Self::Changed => "changed during the sync; sync again",
            Self::NameTaken => {
                "something else has this name, or one that this disk cannot tell from it; rename one of them"
            }
            Self::NoSpace => "no space left on the disk; free some and sync again",
            Self::NotHeld => {
                "pending, because the peer cannot supply this version; sync with a replica that has it"
            }
            Self::WrongBytes => {
                "the peer's bytes do not match their hash; if the file is not being written there, \
                 run `puente verify` there"
            }
            Self::Interrupted => "still pending; sync again",
            Self::Rotten => {
                "rotten: its bytes have changed although its size and times have not; \
                 run `puente verify --repair` on that replica"
            }
            Self::Excluded => {
                "the directory of this name holds puente's secret (PUENTE_HOME), and is never synced; \
                 move it out of the folder, or rename the peer's"
            }
            Self::Ignored => "what is here is ignored, and was left alone; lift the rule, or move it away",
            Self::NotInBundle => "pending, because its content has not come yet; a reply tells the peer so",
            Self::BoxFull => {
                "the drop box is full; the rest goes in once its readers have taken what is there"
            }
            Self::AwaitsRules => {
                "left alone until a new .puenteignore above it has arrived; sync with a replica that has that"
            }
            Self::Occupied => {
                "a file is to replace this directory, which still holds something that is not synced; \
                 move that out, and sync again"
            }
        })
    }
}

/// Something to tell the user once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Special(RelPath),
    Restored,
    Forked(String),
    LinkSplit(RelPath),
    /// History had no room for this many of the versions that a sync has just displaced.
    NotKept(u64),
    /// This many files are pending, because the peer leaves them out.
    Awaited(u64),
    /// A bundle from this peer has changes, which were not taken.
    ReadOnly(String),
    /// An object in a drop box was not taken.
    PassedOver {
        object: String,
        reason: String,
    },
    /// Refs were made for the commits of a conflict. Only the first few are named.
    Pinned {
        repository: RelPath,
        refs: Vec<String>,
    },
    AttributesTooLarge(RelPath),
    /// The first of the paths that did not take all of their attributes.
    AttributesUnmet(RelPath),
    /// A conflict that the rules list was not merged.
    Unmerged {
        path: RelPath,
        reason: String,
    },
}
cbor_enum!(Notice {
    0 => Special(path), 1 => Restored, 2 => Forked(replica), 3 => LinkSplit(path), 4 => NotKept(versions),
    20 => Awaited(files), 40 => ReadOnly(peer), 41 => PassedOver { object, reason }, 50 => Unmerged { path, reason },
    30 => Pinned { repository, refs }, 31 => AttributesTooLarge(path), 32 => AttributesUnmet(path),
});

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Special(path) => write!(f, "{path}: skipped, because it is a FIFO, a socket or a device"),
            Self::Restored => f.write_str(
                "this replica was restored or copied, so missing files are fetched again rather than deleted; \
                 if the original is still in use, run `puente id --new` here",
            ),
            Self::Forked(replica) => write!(
                f,
                "replica {} was cloned, or restored from a backup, and every change is kept; \
                 if two copies of it are in use, run `puente id --new` on one of them",
                crate::dag::printable(replica.as_bytes())
            ),
            Self::Pinned { repository, refs } => write!(
                f,
                "{repository}: replicas moved the same ref, and refs/puente keeps each one's commit: {}; \
                 `git merge` or `git reset` to what you want, and then run `puente resolve {repository} --keep mine`",
                crate::dag::printable(refs.join(", ").as_bytes())
            ),
            Self::AttributesTooLarge(path) => write!(
                f,
                "{path}: some xattrs or ACLs are not sent; the limits are 4 KiB for one, and 16 KiB or 64 for a file"
            ),
            Self::AttributesUnmet(path) => write!(
                f,
                "{path}, and maybe more: an owner, ACL or xattr was not set, because an account is unknown or \
                 the disk refuses it; other replicas still get it"
            ),
            Self::Unmerged { path, reason } => {
                write!(f, "{path}: not merged: {}", crate::dag::printable(reason.as_bytes()))
            }
            Self::LinkSplit(path) => write!(f, "{path}: was a hard link, and is now a file of its own"),
            Self::PassedOver { object, reason } => f.write_str(&crate::dag::printable(
                format!("{object} in the drop box was passed over: {reason}").as_bytes(),
            )),
            Self::ReadOnly(peer) => write!(
                f,
                "{} may only read, so the changes in its bundle were not taken",
                crate::dag::printable(peer.as_bytes())
            ),
            Self::Awaited(files) => write!(
                f,
                "the peer's rules leave out {files} of the files that this replica lacks; such files are no error, \
                 and stay pending until a sync with a replica that has them; `puente ls --elsewhere` lists them"
            ),
            Self::NotKept(versions) => write!(
                f,
                "history has no room for {versions} of the versions that this sync replaced or deleted, \
                 so they cannot be restored from it; `disk_percent` under [history] sets its size"
            ),
        }
    }
}
