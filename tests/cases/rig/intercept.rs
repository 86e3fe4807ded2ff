//! Stopping the unmodified binary at its system calls, with a seccomp listener. It needs no privilege.
//! A test can then fail a call, kill the process, or change the disk at an exact moment.

#![allow(unsafe_code, reason = "seccomp has no safe wrapper among our dependencies")]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::event::{PollFd, PollFlags, poll};

use super::thread::{checked, joined};

/// Each call with the argument that is its descriptor, and the one that is a name beneath that.
const CALLS: &[(libc::c_long, &str, usize, Option<usize>)] = &[
    (libc::SYS_openat, "open", 0, Some(1)),
    (libc::SYS_openat2, "open", 0, Some(1)),
    (libc::SYS_getdents64, "list", 0, None),
    (libc::SYS_statx, "stat", 0, Some(1)),
    (libc::SYS_pread64, "read", 0, None),
    (libc::SYS_preadv2, "read", 0, None),
    (libc::SYS_write, "write", 0, None),
    (libc::SYS_pwrite64, "write", 0, None),
    (libc::SYS_writev, "write", 0, None),
    (libc::SYS_copy_file_range, "write", 2, None),
    (libc::SYS_ftruncate, "truncate", 0, None),
    (libc::SYS_fallocate, "allocate", 0, None),
    (libc::SYS_fsync, "flush", 0, None),
    (libc::SYS_fdatasync, "flush", 0, None),
    (libc::SYS_syncfs, "flush", 0, None),
    (libc::SYS_fchmod, "chmod", 0, None),
    (libc::SYS_fchmodat, "chmod", 0, Some(1)),
    (libc::SYS_utimensat, "touch", 0, None),
    (libc::SYS_mkdirat, "mkdir", 0, Some(1)),
    (libc::SYS_symlinkat, "symlink", 1, Some(2)),
    (libc::SYS_linkat, "link", 2, Some(3)),
    (libc::SYS_unlinkat, "remove", 0, Some(1)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, "rename", 0, Some(1)),
    (libc::SYS_renameat2, "rename", 0, Some(1)),
];

/// A system call that is about to be made.
#[derive(Debug)]
pub struct Call {
    pub name: &'static str,
    pub path: PathBuf,
    /// Where a rename goes.
    pub target: Option<PathBuf>,
    /// Whether it is a rename with a flag, which not every file system takes.
    pub flagged: bool,
}

impl Call {
    pub fn changes(&self, dir: &Path) -> bool {
        !matches!(self.name, "open" | "list" | "stat" | "read") && self.path.starts_with(dir)
    }

    pub fn renames(&self, path: &Path) -> bool {
        self.name == "rename" && (self.path == path || self.target.as_deref() == Some(path))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Fail(i32),
    /// `kill -9`, before the call is made.
    Kill,
}

/// Runs `story`. Each call by a process that it starts waits for `judge`.
pub fn intercept<T: Send>(mut judge: impl FnMut(&Call) -> Verdict, story: impl FnOnce() -> T + Send) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        let story = scope.spawn(move || {
            sender.send(listen()).unwrap();
            story()
        });
        let listener = receiver.recv().unwrap();
        while let Some(notice) = next(&listener) {
            let verdict = describe(&notice).map_or(Verdict::Allow, |call| judge(&call));
            answer(&listener, &notice, verdict);
        }
        joined(story)
    })
}

/// Runs `story`, and `meddle` just before the first call that `moment` picks, which must come.
pub fn at_first<T: Send>(
    moment: impl Fn(&Call) -> bool,
    meddle: impl FnOnce() -> Verdict,
    story: impl FnOnce() -> T + Send,
) -> T {
    let mut meddle = Some(meddle);
    let result = intercept(|call| meddle.take_if(|_| moment(call)).map_or(Verdict::Allow, |it| it()), story);
    assert!(meddle.is_none(), "the moment never came");
    result
}

/// Filters this thread, and all that it starts from now on.
fn listen() -> OwnedFd {
    let op = |code: u32, k: u32, skip_if_not: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_not,
        k,
    };
    let mut filter = vec![op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (number, ..) in CALLS {
        filter.push(op(libc::BPF_JMP | libc::BPF_JEQ, *number as u32, 1));
        filter.push(op(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    }
    filter.push(op(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, which returns a descriptor that nothing else owns.
    unsafe {
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize));
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_seccomp, mode, flags, &program)) as i32)
    }
}

/// `None` once every filtered thread has ended.
fn next(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    loop {
        let mut polled = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut polled, None).is_ok() && polled[0].revents().contains(PollFlags::HUP) {
            return None;
        }
        // SAFETY: the notice is plain numbers, and is the type that this request fills.
        unsafe {
            let mut notice = std::mem::zeroed();
            // It fails if the caller was killed in the meantime.
            if polled[0].revents().contains(PollFlags::IN)
                && libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) == 0
            {
                return Some(notice);
            }
        }
    }
}

/// `None` for the test's own calls, and for those that go through no handle.
fn describe(notice: &libc::seccomp_notif) -> Option<Call> {
    let (thread, args) = (notice.pid, notice.data.args);
    if Path::new(&format!("/proc/self/task/{thread}")).exists() {
        return None;
    }
    let place = |descriptor: usize, name: Option<usize>| {
        let dir = fs::read_link(format!("/proc/{thread}/fd/{}", args[descriptor] as i32)).ok()?;
        let Some(name) = name else { return Some(dir) };
        let mut bytes = [0; 512];
        File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, args[name]).ok()?;
        Some(dir.join(&*String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?)))
    };
    let &(number, name, descriptor, beneath) =
        CALLS.iter().find(|call| call.0 == libc::c_long::from(notice.data.nr))?;
    let creates = number == libc::SYS_openat && args[2] as i32 & libc::O_CREAT != 0;
    Some(Call {
        name: if creates { "create" } else { name },
        path: place(descriptor, beneath)?,
        target: (name == "rename").then(|| place(2, Some(3))).flatten(),
        flagged: number == libc::SYS_renameat2 && args[4] != 0,
    })
}

fn answer(listener: &OwnedFd, notice: &libc::seccomp_notif, verdict: Verdict) {
    let (error, flags) = match verdict {
        Verdict::Allow => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Verdict::Fail(errno) => (-errno, 0),
        Verdict::Kill => (-libc::EINTR, 0),
    };
    let mut response = libc::seccomp_notif_resp { id: notice.id, val: 0, error, flags };
    // SAFETY: the response is the type that this request reads. A caller that has died needs none.
    unsafe {
        if verdict == Verdict::Kill {
            libc::kill(notice.pid as i32, libc::SIGKILL);
        }
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }
}
