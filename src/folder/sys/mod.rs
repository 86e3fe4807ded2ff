//! Every system call that touches a folder, and everything that is special to Linux.
//!
//! Files are reached only through directory handles, and no symlink is ever followed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use rustix::fs;
use rustix::io::Errno;

use crate::dag::Source;
use crate::ledger::Timestamp;

mod access;
mod accounts;
mod dir;
pub mod heap;
pub mod in_use;
mod locks;
pub mod notify;
pub mod processes;
mod status;

pub use access::{
    ACCESS_ACL, DEFAULT_ACL, Owner, own_group, remove_xattr, set_owner, set_xattr, xattr, xattr_names,
};
pub use accounts::Account;
pub use dir::{Dir, Space};
pub use locks::{Lease, Users, is_locked, is_write_locked, other_users};
pub use status::{Fingerprint, Kind, Stat, set_mode, set_mtime, stat};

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
    read_with(0, file, offset, len, out)
}

/// Like [`read_range`], for bytes that nobody is about to read again. What was not cached does not stay
/// so, which evicts nothing and saves the kernel finding fresh pages. It needs Linux 6.14.
pub fn read_once(file: &File, offset: u64, len: usize, out: &mut Vec<u8>) -> io::Result<()> {
    const RWF_DONTCACHE: libc::c_int = 0x80;
    read_with(RWF_DONTCACHE, file, offset, len, out)
}

/// `flags` are given up where the kernel or the file system refuses them.
#[expect(unsafe_code)]
fn read_with(
    mut flags: libc::c_int,
    file: &File,
    offset: u64,
    len: usize,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let (start, end) = (out.len(), out.len() + len);
    out.reserve(len);
    while out.len() < end {
        let filled = out.len();
        let at = libc::off_t::try_from(offset + (filled - start) as u64).map_err(io::Error::other)?;
        let room =
            libc::iovec { iov_base: out.spare_capacity_mut().as_mut_ptr().cast(), iov_len: end - filled };
        // SAFETY: `room` lies within the spare capacity, and `file` keeps the descriptor open.
        let read = unsafe { libc::preadv2(file.as_raw_fd(), &room, 1, at, flags) };
        match usize::try_from(read).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            // SAFETY: the kernel has filled that many bytes of the spare capacity.
            Ok(read) => unsafe { out.set_len(filled + read) },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if flags != 0 && error.raw_os_error() == Some(libc::EOPNOTSUPP) => flags = 0,
            Err(error) => return Err(error),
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
