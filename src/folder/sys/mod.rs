//! Every system call that touches a folder, and everything that is special to Linux.
//!
//! Files are reached only through directory handles, and no symlink is ever followed.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;

use crate::dag::cbor::cbor_struct;
use crate::dag::{RelPath, Source};
use crate::ledger::{MODE_BITS, Timestamp};

mod access;
mod accounts;
pub mod heap;
pub mod in_use;
mod locks;
pub mod notify;
pub mod processes;

pub use access::{
    ACCESS_ACL, DEFAULT_ACL, Owner, own_group, remove_xattr, set_owner, set_xattr, xattr, xattr_names,
};
pub use accounts::Account;
pub use locks::{Lease, Users, is_locked, is_write_locked, other_users};

const PATH_MAX: usize = 4096;
const SETGID: u16 = 0o2000;
const OPEN_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, a FIFO that took a file's place would hang the open.
const OPEN_FILE: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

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

fn stat_at(fd: BorrowedFd<'_>, name: &[u8], flags: AtFlags) -> io::Result<Stat> {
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

pub fn now() -> Timestamp {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    Timestamp { seconds: now.tv_sec, nanos: now.tv_nsec as u32 }
}

/// An empty file that is on no disk.
pub fn memory_file() -> io::Result<File> {
    Ok(fs::memfd_create("puente", fs::MemfdFlags::CLOEXEC)?.into())
}

pub fn is_root_user() -> bool {
    rustix::process::geteuid().is_root()
}

/// How many bytes the whole machine has yet to write out.
pub fn unwritten_bytes() -> Option<u64> {
    let memory = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = |label| memory.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok();
    Some((kib("\nDirty:")? + kib("\nWriteback:")?) << 10)
}

/// How many files this process may have open.
pub fn descriptor_limit() -> usize {
    rustix::process::getrlimit(rustix::process::Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}

/// Whether `open` is on a local file system that keeps inode numbers and modes, and changes a
/// directory's times whenever its names change.
pub fn is_native(open: impl AsFd) -> bool {
    const EXT4_XFS_BTRFS_TMPFS_F2FS_ZFS: [u32; 6] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1];
    fs::fstatfs(open).is_ok_and(|stat| EXT4_XFS_BTRFS_TMPFS_F2FS_ZFS.contains(&(stat.f_type as u32)))
}

/// A number made from the UUID of the file system, on those that give one. Others give a device number,
/// which a reboot can change, or nothing.
pub fn lasting_volume_id(open: impl AsFd) -> io::Result<u64> {
    const EXT4_BTRFS: [u32; 2] = [0xef53, 0x9123_683e];
    let has_one = EXT4_BTRFS.contains(&(fs::fstatfs(&open)?.f_type as u32));
    Ok(if has_one { fs::fstatvfs(open)?.f_fsid } else { 0 })
}

pub fn is_fuse(open: impl AsFd) -> bool {
    fs::fstatfs(open).is_ok_and(|stat| stat.f_type as u32 == 0x6573_5546)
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

/// Asks the kernel to begin writing a file out, so that several flushes can share one wait.
#[expect(unsafe_code)]
pub fn start_writeback(file: &File) {
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Makes `file` share the blocks of `original`, where the file system can. Returns whether it did.
pub fn reflink(file: &File, original: &File) -> bool {
    fs::ioctl_ficlone(file, original).is_ok()
}

/// Makes a range read as zeros, as a hole where the file system has them.
pub fn zero_range(file: &File, offset: u64, len: u64) -> io::Result<()> {
    match fs::fallocate(file, fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE, offset, len) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
            static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
            let end = offset + len;
            (offset..end)
                .step_by(ZEROS.len())
                .try_for_each(|at| file.write_all_at(&ZEROS[..ZEROS.len().min((end - at) as usize)], at))
        }
        other => Ok(other?),
    }
}

/// Appends exactly `len` bytes from `offset` to `out`, without zeroing the room for them first.
pub fn read_range(file: &File, offset: u64, len: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let (start, end) = (out.len(), out.len() + len);
    out.reserve(len);
    while out.len() < end {
        let (filled, at) = (out.len(), offset + (out.len() - start) as u64);
        match rustix::io::pread(file, &mut out.spare_capacity_mut()[..end - filled], at)
            .map(|(read, _)| read.len())
        {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            // SAFETY: the kernel has filled that many bytes of the spare capacity.
            #[expect(unsafe_code)]
            Ok(read) => unsafe { out.set_len(filled + read) },
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

impl Source for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn next_data(&self, offset: u64) -> io::Result<Option<u64>> {
        match fs::seek(self, fs::SeekFrom::Data(offset)) {
            Ok(data) => Ok(Some(data)),
            Err(Errno::NXIO) => Ok(None),
            Err(_) => Ok(Some(offset)),
        }
    }
}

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
