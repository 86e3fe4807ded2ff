//! What can stop a whole command. A failure on one path is a `Problem` instead, and stops nothing else.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::bundle::BundleError;
use crate::dag::{Invalid, printable};
use crate::replica::identity::IdentityError;
use crate::replica::peers::Unwelcome;
use crate::transport::TransportError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("{} is not a replica; nothing was changed", shown(.0))]
    NotAReplica(PathBuf),
    #[error("{} is already a replica; nothing was changed", shown(.0))]
    AlreadyAReplica(PathBuf),
    #[error("{} was moved, replaced or unmounted while it was open; nothing was changed", shown(.0))]
    FolderReplaced(PathBuf),
    #[error("{} is in use by another puente process", shown(.0))]
    Locked(PathBuf),
    #[error("{} is already being served", shown(.0))]
    AlreadyServed(PathBuf),
    #[error("{} is on both sides; nothing was changed", shown(.0))]
    SameFolder(PathBuf),
    #[error("{} lies inside {}; nothing was changed", shown(inner), shown(outer))]
    Nested { outer: PathBuf, inner: PathBuf },
    #[error(
        "{} overlaps {}, the directory of the peer {peer}; nothing was changed",
        shown(new),
        shown(listed)
    )]
    OverlapsPeer { new: PathBuf, listed: PathBuf, peer: String },
    #[error("the secret in {} is not the one that this replica was made with", shown(home))]
    WrongSecret { home: PathBuf, made_with: PathBuf },
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// A file that people edit has a mistake. The reason names the line.
    #[error("{}: {reason}", shown(path))]
    BadFile { path: PathBuf, reason: String },
    #[error("the store has format {found}, and this program reads format {supported}; nothing was changed")]
    StoreVersion { found: u64, supported: u64 },
    #[error("the peer speaks protocol {theirs}, and this program speaks {ours}; nothing was changed")]
    ProtocolVersion { theirs: u64, ours: u64 },
    #[error("the replica's store is damaged: {0}")]
    Damaged(String),
    #[error("the peer sent something invalid, which was refused: {0}")]
    Protocol(Invalid),
    #[error("{0}")]
    Disconnected(io::Error),
    #[error("the peer stopped: {0}")]
    PeerFailed(String),
    #[error("{deleted} of the {of} files of replica {replica} are gone; nothing was deleted")]
    MassDelete { replica: String, deleted: u64, of: u64 },
    #[error("{0}; nothing was changed")]
    Unwelcome(Unwelcome),
    /// The peer's word for [`Self::Unwelcome`].
    #[error("the peer refused this replica: {0}")]
    Refused(String),
    #[error("the {name} hook {reason}")]
    Hook { name: &'static str, reason: String },
    #[error("another user could change the hooks in {}, so nothing was run or synced", shown(.0))]
    UnsafeHooks(PathBuf),
    #[error("stopped before the work was done; what had arrived is kept")]
    Cancelled,
}

impl Error {
    pub fn damaged(reason: impl ToString) -> Self {
        Self::Damaged(reason.to_string())
    }

    pub fn protocol(reason: &'static str) -> Self {
        Self::Protocol(Invalid::new(reason))
    }
}

/// A path on this machine, safe to print.
pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// Says what was being done when I/O failed, in words that follow "cannot".
pub trait Doing<T> {
    fn doing<S: Into<String>>(self, action: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing<S: Into<String>>(self, action: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|source| Error::Io { action: action().into(), source: source.into() })
    }
}
