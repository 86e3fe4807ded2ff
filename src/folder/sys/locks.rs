//! Finding out whether other programs use a file, without getting in their way.

#![expect(unsafe_code, reason = "rustix has neither leases nor ranges of locks")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, StatxFlags};

/// From `<fcntl.h>`. The libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Whether anyone has a lock on some of `bytes`. No lock is taken.
pub fn is_locked(file: &File, bytes: Range<i64>) -> bool {
    would_wait(file, bytes, libc::F_WRLCK)
}

pub fn is_write_locked(file: &File, bytes: Range<i64>) -> bool {
    would_wait(file, bytes, libc::F_RDLCK)
}

fn would_wait(file: &File, bytes: Range<i64>, kind: libc::c_int) -> bool {
    // SAFETY: a `flock` is plain numbers, and is the type that this request reads and fills.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &mut lock) == 0
            && libc::c_int::from(lock.l_type) != libc::F_UNLCK
    }
}

/// A file that nobody else has open. Whoever opens it waits until this is dropped.
pub struct Lease(File);

impl Lease {
    /// Whether someone is waiting to open the file.
    pub fn is_wanted(&self) -> bool {
        control(&self.0, libc::F_GETLEASE, 0).is_ok_and(|kind| kind != libc::F_WRLCK)
    }
}

pub enum Users {
    /// There is no lease for one who neither owns the file nor is root, nor on some file systems.
    None(Option<Lease>),
    Some,
}

/// Whether other processes have `file` open.
pub fn other_users(file: File) -> io::Result<Users> {
    // A wanted lease raises SIGIO, which would end this process. SIGURG is ignored.
    control(&file, F_SETSIG, libc::SIGURG)?;
    let refusal = match control(&file, libc::F_SETLEASE, libc::F_WRLCK) {
        Ok(_) => return Ok(Users::None(Some(Lease(file)))),
        Err(error) => error.kind(),
    };
    let identity = super::stat(&file)?.identity();
    // Our own descriptors keep a lease from us too, such as one through which a peer is being served.
    if refusal == io::ErrorKind::WouldBlock && descriptors(Path::new("/proc/self"), identity) <= 1 {
        return Ok(Users::Some);
    }
    let is_other = |entry: &std::fs::DirEntry| {
        let id = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        id.is_some_and(|id| id != std::process::id())
    };
    let mut others = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_other);
    Ok(if others.any(|it| descriptors(&it.path(), identity) > 0) { Users::Some } else { Users::None(None) })
}

/// How often a process has a file open, as far as we may know.
fn descriptors(process: &Path, identity: (u64, u64)) -> usize {
    // A network mount that has died must not be asked.
    let stat = |path| fs::statx(fs::CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok();
    let open = std::fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    open.filter_map(|entry| stat(entry.path()))
        .filter(|it| (fs::makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino) == identity)
        .count()
}

fn control(file: &File, request: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the requests made here take a number, and `file` keeps the descriptor open.
    match unsafe { libc::fcntl(file.as_raw_fd(), request, argument) } {
        -1 => Err(io::Error::last_os_error()),
        answer => Ok(answer),
    }
}
