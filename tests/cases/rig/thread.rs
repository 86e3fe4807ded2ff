//! Linux keeps user ids and mounts for each thread, and a process inherits those of the thread that
//! starts it. So one test can change either without touching the tests beside it.

#![allow(unsafe_code, reason = "libc's wrappers would change every thread")]

use std::io;
use std::ptr::null;
use std::thread::ScopedJoinHandle;

const NOBODY: libc::c_long = 65534;

#[track_caller]
pub(super) fn checked(result: impl Into<i64>) -> i64 {
    let result = result.into();
    assert!(result >= 0, "{}", io::Error::last_os_error());
    result
}

pub(super) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn on_own_thread(story: impl FnOnce() + Send) {
    std::thread::scope(|scope| joined(scope.spawn(story)));
}

/// Under root, `story` makes its files and runs the binary as `nobody`. The thread itself keeps its
/// capabilities, so it finds the binary wherever that was built, but a program that it starts has none.
pub fn as_ordinary_user(story: impl FnOnce() + Send) {
    on_own_thread(|| {
        if rustix::process::geteuid().is_root() {
            // SAFETY: the only pointer is to an empty list.
            unsafe {
                checked(libc::prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NO_SETUID_FIXUP as libc::c_ulong));
                checked(libc::syscall(libc::SYS_setgroups, 0, null::<libc::gid_t>()));
                checked(libc::syscall(libc::SYS_setresgid, NOBODY, NOBODY, NOBODY));
                checked(libc::syscall(libc::SYS_setresuid, NOBODY, NOBODY, NOBODY));
            }
        }
        story();
    });
}

/// What `story` mounts is seen by nobody else, and goes when it ends, however it ends.
pub fn with_own_mounts(story: impl FnOnce() + Send) {
    assert!(rustix::process::geteuid().is_root(), "this test mounts disks; `just test-root` runs it as root");
    on_own_thread(|| {
        // SAFETY: the path is a C string, and a change of propagation reads no other argument.
        unsafe {
            checked(libc::unshare(libc::CLONE_NEWNS));
            checked(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()));
        }
        story();
    });
}
