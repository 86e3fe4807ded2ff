//! One folder with its ledger, settings and identity.

pub mod address;
mod card;
mod config;
pub mod contact;
pub mod identity;
mod init;
mod location;
pub mod peers;
pub mod revocation;
mod state_dir;
pub mod ticket;
mod toml_text;
mod turn;
pub mod whereabouts;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use config::{Hook, Hooks, parse_duration};
pub use init::{Initialised, NAME_RULE, default_name};
pub use state_dir::StateDir;

use self::card::Card;
use self::identity::{Home, Identity, PublicId};
use crate::causal::WriterId;
use crate::error::{Doing, shown};
use crate::folder::Folder;
use crate::{Error, Result};

const LOCK_FILE: &str = "lock";

/// A directory that was found to be a replica. Its settings and peers need no lock, and are read
/// from the disk each time.
#[derive(Clone, Debug)]
pub struct Replica {
    path: PathBuf,
    card: Card,
}

impl Replica {
    /// The replica whose root is `path`, if there is one.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let Some(state_dir) = StateDir::find(path)? else { return Ok(None) };
        // A mount point inside a folder has a `.puente` for staging, but no card.
        let Some(card) = Card::read(&state_dir)? else { return Ok(None) };
        Ok(Some(Self { path: real_path(path)?, card }))
    }

    pub fn at(path: &Path) -> Result<Self> {
        Self::find(path)?.ok_or_else(|| Error::NotAReplica(path.to_owned()))
    }

    /// This replica as it is now, unless another has taken its place.
    pub fn in_place(&self) -> Result<Self> {
        let found = Self::at(&self.path)?;
        if found.id() == self.id() { Ok(found) } else { Err(Error::FolderReplaced(found.path)) }
    }

    /// The innermost replica that holds the directory `start`. One that does not exist is in none.
    pub fn discover(start: &Path) -> Result<Option<Self>> {
        if !start.is_dir() {
            return Self::find(start);
        }
        real_path(start)?.ancestors().find_map(|dir| Self::find(dir).transpose()).transpose()
    }

    /// Absolute, and free of symlinks.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &str {
        &self.card.name
    }

    pub fn id(&self) -> PublicId {
        self.card.id
    }

    pub fn state_dir(&self) -> Result<StateDir> {
        StateDir::find(&self.path)?.ok_or_else(|| Error::NotAReplica(self.path.clone()))
    }

    /// The private key, which only the network needs.
    pub fn identity(&self) -> Result<Identity> {
        let home = Home::locate()?;
        let identity = home.identity(&self.card.salt)?;
        if identity.id() != self.id() {
            return Err(Error::WrongSecret {
                home: home.path().to_owned(),
                made_with: self.card.home.clone(),
            });
        }
        Ok(identity)
    }

    /// The directory with its secret: this user's if that fits, or else the one that it was made with.
    pub fn home(&self) -> PathBuf {
        let own = self.identity().ok().and_then(|_| Home::locate().ok()?.path().canonicalize().ok());
        own.unwrap_or_else(|| self.card.home.clone())
    }

    /// Takes the replica's lock, unless another process or thread has it.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        Ok(self.state_dir()?.try_lock(LOCK_FILE)?.map(|file| Lock { replica: self.clone(), file }))
    }
}

/// The right to open a replica's store. The kernel takes it back when the process ends.
pub struct Lock {
    replica: Replica,
    file: File,
}

impl Lock {
    pub fn open(self) -> Result<Held> {
        // The folder may be opened by another user than the one whose secret lies in it.
        let excluded = [secret_dirs(), vec![self.replica.card.home.clone()]].concat();
        let folder = Folder::open(&self.replica.path, &excluded)?;
        Ok(Held { replica: self.replica, folder, _lock: self.file })
    }
}

/// A replica whose store is open.
pub struct Held {
    pub replica: Replica,
    pub folder: Folder,
    /// Last, so that the store is closed before the lock is released.
    _lock: File,
}

impl Held {
    /// Every writer that this replica is, or has heard of. Two replicas that have one in common
    /// share history.
    pub fn writers(&self) -> Result<BTreeSet<WriterId>> {
        let state = self.folder.store.view()?.state;
        let mut writers = state.ledger.vector.writers();
        writers.extend(state.ledger.members.0.keys().chain([&state.author.writer]));
        Ok(writers)
    }
}

/// The directories that no scan may enter, because they hold this user's secret.
pub fn secret_dirs() -> Vec<PathBuf> {
    Home::locate().iter().map(|home| home.path().to_owned()).collect()
}

/// `path` without symlinks or dots, also where its last names do not exist yet.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(real_path(parent)?.join(name))
        }
        (found, _) => found.doing(|| format!("find {}", shown(path))),
    }
}

/// Refuses two real paths if one holds the other: each sync would copy the folder into itself again.
pub fn check_apart(here: &Path, there: &Path) -> Result<()> {
    use std::os::unix::fs::MetadataExt;
    // Inodes also see through bind mounts.
    let inode = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let holds = |outer: &Path, inner: &Path| {
        let root = inode(outer);
        inner.starts_with(outer) || (root.is_some() && inner.ancestors().any(|dir| inode(dir) == root))
    };
    let nested = |outer: &Path, inner: &Path| Error::Nested { outer: outer.into(), inner: inner.into() };
    match (holds(here, there), holds(there, here)) {
        (false, false) => Ok(()),
        (true, true) => Err(Error::SameFolder(here.to_owned())),
        (true, false) => Err(nested(here, there)),
        (false, true) => Err(nested(there, here)),
    }
}
