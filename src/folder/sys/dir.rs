//! An open directory, and all that is done to the names in it.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::is_native;
use super::status::{Kind, Stat, stat_at};
use crate::dag::RelPath;

const PATH_MAX: usize = 4096;
const OPEN_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, a FIFO that took a file's place would hang the open.
const OPEN_FILE: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Bytes on a file system.
pub struct Space {
    pub available: u64,
    pub total: u64,
}

/// An open directory.
#[derive(Debug)]
pub struct Dir(File);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Dir {
    /// Opens a path that the user gave. Only here are symlinks followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OPEN_DIRECTORY, Mode::empty())?.into()))
    }

    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self(fs::openat(self, name, OPEN_DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?.into()))
    }

    /// Like `child`, making a private directory first if there is none.
    pub fn ensure_child(&self, name: &[u8]) -> io::Result<Self> {
        match self.make_dir(name, 0o700) {
            Ok(()) => self.sync()?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        self.child(name)
    }

    /// Opens a directory at any depth, holding at most two descriptors.
    pub fn descend(&self, path: &RelPath) -> io::Result<Self> {
        let bytes = path.to_bytes();
        let (mut rest, mut reached) = (&bytes[..], None);
        while rest.len() >= PATH_MAX {
            let cut = rest[..PATH_MAX].iter().rposition(|&b| b == b'/').ok_or(Errno::NAMETOOLONG)?;
            reached = Some(reached.as_ref().unwrap_or(self).beneath(&rest[..cut])?);
            rest = &rest[cut + 1..];
        }
        reached.as_ref().unwrap_or(self).beneath(if rest.is_empty() { b"." } else { rest })
    }

    fn beneath(&self, path: &[u8]) -> io::Result<Self> {
        match fs::openat2(self, path, OPEN_DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            // Kernels before 5.6 lack the call, and some sandboxes forbid it.
            Err(Errno::NOSYS | Errno::PERM) => {
                path.split(|&b| b == b'/').try_fold(self.child(b".")?, |d, n| d.child(n))
            }
            opened => Ok(Self(opened?.into())),
        }
    }

    /// A short path to `name` in this directory, for calls that take no handle, such as `bind`.
    pub fn path_to(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }

    pub fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        stat_at(self.as_fd(), name, AtFlags::empty())
    }

    /// Like `stat`, with `None` for a name that is not there.
    pub fn find(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match self.stat(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// The bytes that `name` takes on the disk, which for a sparse file is less than its size.
    pub fn footprint(&self, name: &[u8]) -> io::Result<u64> {
        Ok(fs::statx(self, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BLOCKS)?
            .stx_blocks
            .saturating_mul(512))
    }

    /// Visits every name but `.` and `..`. Only one listing of a handle may run at a time.
    pub fn list(&self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        fs::seek(self, fs::SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut entries = fs::RawDir::new(self, &mut buffer);
        while let Some(entry) = entries.next() {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(name),
            }
        }
        Ok(())
    }

    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        self.list(|name| names.push(name.to_vec())).map(|()| names)
    }

    /// Reading through it leaves the atime alone where we have that right, which saves writing the inode.
    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        match fs::openat(self, name, OPEN_FILE | OFlags::NOATIME, Mode::empty()) {
            Err(Errno::PERM) => Ok(fs::openat(self, name, OPEN_FILE, Mode::empty())?.into()),
            opened => Ok(opened?.into()),
        }
    }

    /// Opens a private file for reading and writing, making it if need be.
    pub fn open_for_update(&self, name: &[u8]) -> io::Result<File> {
        Ok(fs::openat(self, name, OPEN_FILE | OFlags::RDWR | OFlags::CREATE, Mode::from_raw_mode(0o600))?
            .into())
    }

    /// Opens a file for writes that bypass the page cache, where the file system is known to do that well.
    pub fn open_direct(&self, name: &[u8]) -> Option<File> {
        let flags = OPEN_FILE | OFlags::WRONLY | OFlags::DIRECT;
        is_native(self).then(|| fs::openat(self, name, flags, Mode::empty()).ok().map(File::from)).flatten()
    }

    /// Makes a new file. The umask applies to `mode`.
    pub fn create_file(&self, name: &[u8], mode: u16) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(mode.into()))?.into())
    }

    /// The umask applies to `mode`.
    pub fn make_dir(&self, name: &[u8], mode: u16) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::from_raw_mode(mode.into()))?)
    }

    pub fn make_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    pub fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::empty())?)
    }

    pub fn remove_dir(&self, name: &[u8]) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::REMOVEDIR)?)
    }

    /// Renames over whatever is at the target. Never use it on a user's file.
    pub fn rename_over(&self, name: &[u8], to: &Self, target: &[u8]) -> io::Result<()> {
        Ok(fs::renameat(self, name, to, target)?)
    }

    /// Renames, unless something is at the target.
    pub fn rename(&self, name: &[u8], to: &Self, target: &[u8]) -> io::Result<()> {
        match fs::renameat_with(self, name, to, target, RenameFlags::NOREPLACE) {
            // RACE: NFS and some FUSE mounts have no such flag. There, a file that is created between
            // the look and the rename is replaced.
            Err(Errno::INVAL | Errno::NOSYS) => match to.find(target)? {
                Some(_) => Err(Errno::EXIST.into()),
                None => self.rename_over(name, to, target),
            },
            other => Ok(other?),
        }
    }

    /// Swaps `name` here with `target` in `to`. Where the file system cannot, it takes three steps,
    /// and [`Self::settle_exchange`] must follow a crash.
    pub fn exchange(&self, name: &[u8], to: &Self, target: &[u8]) -> io::Result<()> {
        match fs::renameat_with(self, name, to, target, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOSYS) => {
                let aside = aside(name);
                // A link keeps the target in place throughout. Without links it is missing for a moment.
                let is_file = self.stat(name)?.kind != Kind::Directory;
                if !is_file || fs::linkat(to, target, self, &aside[..], AtFlags::empty()).is_err() {
                    to.rename_over(target, self, &aside)?;
                }
                let renamed = self.rename_over(name, to, target);
                self.settle_exchange(name, to, target).and(renamed)
            }
            other => Ok(other?),
        }
    }

    /// Completes an exchange in steps if `name` has moved, and undoes it otherwise.
    pub fn settle_exchange(&self, name: &[u8], to: &Self, target: &[u8]) -> io::Result<()> {
        let aside = aside(name);
        let Some(old) = self.find(&aside)? else { return Ok(()) };
        match (self.find(name)?, to.find(target)?) {
            (Some(_), None) => self.rename_over(&aside, to, target),
            (Some(_), Some(there)) if there.identity() == old.identity() => self.remove_file(&aside),
            _ => self.rename_over(&aside, self, name),
        }
    }

    /// Flushes this directory's names.
    pub fn sync(&self) -> io::Result<()> {
        match fs::fsync(self) {
            // Some network file systems flush names by themselves, and refuse the call.
            Err(Errno::INVAL | Errno::NOSYS) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Flushes the whole file system, other programs' writes included.
    pub fn sync_file_system(&self) -> io::Result<()> {
        Ok(fs::syncfs(self)?)
    }

    pub fn space(&self) -> io::Result<Space> {
        let stat = fs::fstatvfs(self)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        // Some FUSE mounts report no size at all.
        let available = if stat.f_blocks == 0 { u64::MAX } else { bytes(stat.f_bavail) };
        Ok(Space { available, total: bytes(stat.f_blocks) })
    }
}

fn aside(name: &[u8]) -> Vec<u8> {
    [name, b".old"].concat()
}
