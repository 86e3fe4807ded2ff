//! Reading and setting what `stat` tells of a file.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::is_native;
use crate::dag::cbor::cbor_struct;
use crate::ledger::{MODE_BITS, Timestamp};

const SETGID: u16 = 0o2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// A FIFO, a socket or a device.
    Special,
}

/// What `stat` says about a place. If none of it has changed, neither have the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub size: u64,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
    pub inode: u64,
    pub mode: u16,
}
cbor_struct!(Fingerprint { size, mtime, ctime, inode, mode });

impl Fingerprint {
    /// A rename changes the ctime and nothing else.
    pub fn survived_rename(&self, after: &Self) -> bool {
        *after == Self { ctime: after.ctime, ..*self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub kind: Kind,
    pub print: Fingerprint,
    pub device: u64,
    pub is_mount: bool,
    pub birth: Option<Timestamp>,
    pub links: u32,
    pub user: u32,
    pub group: u32,
    /// The setgid bit, which is never synced and is kept on directories.
    setgid: u16,
}

impl Stat {
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.print.inode)
    }

    pub fn is_setgid(&self) -> bool {
        self.setgid != 0
    }

    /// Chooses what [`set_mode`] keeps.
    pub fn set_setgid(&mut self, setgid: bool) {
        self.setgid = if setgid { SETGID } else { 0 };
    }
}

pub(super) fn stat_at(fd: BorrowedFd<'_>, name: &[u8], flags: AtFlags) -> io::Result<Stat> {
    let flags = flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    let raw = fs::statx(fd, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let time = |time: fs::StatxTimestamp| Timestamp { seconds: time.tv_sec, nanos: time.tv_nsec };
    Ok(Stat {
        kind: match FileType::from_raw_mode(raw.stx_mode.into()) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::Special,
        },
        print: Fingerprint {
            size: raw.stx_size,
            mtime: time(raw.stx_mtime),
            ctime: time(raw.stx_ctime),
            inode: raw.stx_ino,
            mode: raw.stx_mode & MODE_BITS,
        },
        device: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
        is_mount: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        birth: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
        links: raw.stx_nlink,
        user: raw.stx_uid,
        group: raw.stx_gid,
        setgid: raw.stx_mode & SETGID,
    })
}

pub fn stat(open: impl AsFd) -> io::Result<Stat> {
    stat_at(open.as_fd(), b"", AtFlags::EMPTY_PATH)
}

/// Sets the mode of something whose `stat` is `now`. A file system that stores no modes may refuse,
/// which is no error: the checkout keeps the mode in its stead.
pub fn set_mode(open: impl AsFd, now: &Stat, mode: u16) -> io::Result<()> {
    let kept = if now.kind == Kind::Directory { now.setgid } else { 0 };
    match fs::fchmod(&open, Mode::from_raw_mode((mode | kept).into())) {
        Err(Errno::PERM | Errno::NOSYS | Errno::OPNOTSUPP) if !is_native(&open) => Ok(()),
        other => Ok(other?),
    }
}

pub fn set_mtime(open: impl AsFd, mtime: Timestamp) -> io::Result<()> {
    let last_access = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT };
    let last_modification = fs::Timespec { tv_sec: mtime.seconds, tv_nsec: mtime.nanos.into() };
    Ok(fs::futimens(open, &fs::Timestamps { last_access, last_modification })?)
}
