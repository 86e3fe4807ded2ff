//! The small files in `.puente`: reading them, replacing them whole, and locking.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, fchmod, fstat};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use super::toml_text::parse;
use crate::dag::STATE_DIR;
use crate::error::{Doing, shown};
use crate::folder::sys::{self, Dir};
use crate::{Error, Result};

/// An open `.puente`.
pub struct StateDir {
    path: PathBuf,
    dir: Dir,
}

/// Whether a write must outlast a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flush {
    Yes,
    No,
}

impl StateDir {
    pub(super) fn find(root: &Path) -> Result<Option<Self>> {
        let path = root.join(STATE_DIR);
        match Dir::open(root).and_then(|root| root.child(STATE_DIR.as_bytes())) {
            Ok(dir) => Ok(Some(Self { path, dir })),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(error).doing(|| format!("open {}", shown(&path))),
        }
    }

    pub(super) fn create(root: &Path) -> Result<Self> {
        let path = root.join(STATE_DIR);
        let dir = Dir::open(root).and_then(|root| root.ensure_child(STATE_DIR.as_bytes()));
        let dir = dir.doing(|| format!("create {}", shown(&path)))?;
        // It may have been there already. A disk that stores no modes refuses, and is usable all the same.
        fchmod(&dir, Mode::RWXU).ok();
        Ok(Self { path, dir })
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Whether its owner has all the rights of this process, so that a command named in it may be run.
    pub fn is_ours(&self) -> bool {
        fstat(&self.dir).is_ok_and(|dir| [0, rustix::process::geteuid().as_raw()].contains(&dir.st_uid))
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        Ok(self.dir.find(name.as_bytes()).doing(|| self.action("find", name))?.is_some())
    }

    pub(super) fn read_text(&self, name: &str) -> Result<Option<String>> {
        // By path, since a settings file may well be a symlink into /etc.
        let bytes = match std::fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.doing(|| self.action("read", name))?,
        };
        String::from_utf8(bytes).map(Some).map_err(|error| {
            let line =
                error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            self.mistake(name, format!("line {line}: it is not UTF-8 text; save it as UTF-8"))
        })
    }

    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read_text(name)?
            .map(|text| parse(&text).map_err(|reason| self.mistake(name, reason)))
            .transpose()
    }

    pub(super) fn mistake(&self, name: &str, reason: String) -> Error {
        Error::BadFile { path: self.path.join(name), reason }
    }

    pub(super) fn write(&self, name: &str, value: &impl Serialize, flush: Flush) -> Result<()> {
        let text = toml::to_string(value).map_err(io::Error::other).doing(|| self.action("write", name))?;
        self.write_text(name, &text, flush)
    }

    /// A reader sees the old text or the new. The caller holds a lock that covers this file.
    pub(super) fn write_text(&self, name: &str, text: &str, flush: Flush) -> Result<()> {
        let write = || {
            let draft = format!("{name}.new");
            let mut file = self.open_for_update(&draft)?;
            file.set_len(0)?;
            file.write_all(text.as_bytes())?;
            if flush == Flush::Yes {
                file.sync_data()?;
            }
            self.dir.rename_over(draft.as_bytes(), &self.dir, name.as_bytes())?;
            if flush == Flush::Yes { self.dir.sync() } else { Ok(()) }
        };
        write().doing(|| self.action("write", name))
    }

    /// Waits for a lock that is only ever held for one small write.
    pub(super) fn lock_for_edit(&self) -> Result<File> {
        const NAME: &str = "edit.lock";
        let locked = self.open_for_update(NAME).and_then(|file| file.lock().map(|()| file));
        locked.doing(|| self.action("lock", NAME))
    }

    pub(super) fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let locked = self.open_for_update(name).and_then(|file| match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        locked.doing(|| self.action("lock", name))
    }

    /// Waits only for those who look whether anyone has it.
    pub(super) fn share_lock(&self, name: &str) -> io::Result<File> {
        self.open_for_update(name).and_then(|file| file.lock_shared().map(|()| file))
    }

    fn open_for_update(&self, name: &str) -> io::Result<File> {
        let file = self.dir.open_for_update(name.as_bytes())?;
        // Otherwise one `sudo puente peer add` would shut the owner's server out of its own peer list.
        if sys::is_root_user() && sys::stat(&file)?.links == 1 {
            let owner = fstat(&self.dir)?;
            fchown(&file, Some(owner.st_uid), Some(owner.st_gid)).ok();
        }
        Ok(file)
    }

    fn action(&self, verb: &str, name: &str) -> String {
        format!("{verb} {}", shown(&self.path.join(name)))
    }
}

/// A path in TOML, which has no byte strings: text if it is UTF-8, and otherwise a list of bytes.
pub(super) mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Spelling {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => text.serialize(serializer),
            None => path.as_os_str().as_bytes().serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
