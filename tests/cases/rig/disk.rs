//! Real file systems in image files. Use them only inside `with_own_mounts`.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getegid, geteuid};
use tempfile::NamedTempFile;

use super::thread::checked;

pub struct Disk {
    pub image: NamedTempFile,
    pub at: PathBuf,
    kind: &'static str,
}

/// What a power cut takes.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// The names and attributes reach the disk, and the bytes that were not flushed do not.
    UnflushedBytes = 1,
    AllUnflushed = 2,
}

#[track_caller]
fn as_root(command: &mut Command) {
    let output = command.uid(0).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

impl Disk {
    /// Makes a file system and mounts it on `at`.
    pub fn new(kind: &'static str, mebibytes: u64, at: &Path) -> Self {
        let disk = Self { image: NamedTempFile::new().unwrap(), at: at.to_owned(), kind };
        disk.image.as_file().set_len(mebibytes << 20).unwrap();
        let options: &[&str] = if kind == "ext4" { &["-m0", "-b4096", "-i4096"] } else { &[] };
        // All are born in the same second, so that only their UUIDs differ.
        as_root(
            Command::new(format!("mkfs.{kind}"))
                .env("E2FSPROGS_FAKE_TIME", "1700000000")
                .args(options)
                .arg(disk.image.path()),
        );
        disk.mount();
        if kind == "ext4" {
            fs::remove_dir(at.join("lost+found")).unwrap();
        }
        if kind != "exfat" {
            chown(at, Some(geteuid().as_raw()), Some(getegid().as_raw())).unwrap();
        }
        disk
    }

    pub fn mount(&self) {
        fs::create_dir_all(&self.at).unwrap();
        let (kind, options) = match self.kind {
            // Without ext4's kindness to programs that rename before they flush, or its timer.
            "ext4" => ("ext4", "loop,noauto_da_alloc,data=writeback,commit=600"),
            "exfat" => ("exfat-fuse", "loop"),
            kind => (kind, "loop"),
        };
        as_root(Command::new("mount").args(["-t", kind, "-o", options]).arg(self.image.path()).arg(&self.at));
    }

    pub fn unmount(&self) {
        // A process that another test is starting holds a copy of our descriptors until its exec.
        let unmounted = |_| Command::new("umount").arg(&self.at).uid(0).output().unwrap().status.success();
        assert!((0..2000).any(unmounted), "{:?} stays busy", self.at);
    }

    /// Takes the disk away from under the programs that use it.
    pub fn detach(&self) {
        as_root(Command::new("umount").arg("--lazy").arg(&self.at));
    }

    pub fn flush(&self) {
        rustix::fs::syncfs(File::open(&self.at).unwrap()).unwrap();
    }

    /// Nothing more reaches the image until [`Self::reboot`].
    #[allow(unsafe_code, reason = "the shutdown request has no safe wrapper")]
    pub fn cut_power(&self, loss: Loss) {
        const SHUTDOWN: u32 = 0x8004_587d;
        let root = File::open(&self.at).unwrap();
        let device = |path: &Path| rustix::fs::stat(path).unwrap().st_dev;
        assert_ne!(device(&self.at), device(self.at.parent().unwrap()), "only our own disk may be shut down");
        // SAFETY: the request reads one `u32`.
        checked(unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN as _, &(loss as u32)) });
    }

    pub fn reboot(&self) {
        self.unmount();
        self.mount();
    }

    pub fn free(&self) -> u64 {
        self.flush();
        let stat = rustix::fs::statvfs(&self.at).unwrap();
        stat.f_bavail * stat.f_frsize
    }

    /// Takes all but `left` bytes with a file that no sync sees. Emptying it gives them back.
    pub fn fill(&self, left: u64) -> File {
        let mut ballast = tempfile::tempfile_in(&self.at).unwrap();
        // A flush frees what was only reserved.
        for _ in 0..3 {
            while ballast.write_all(&[1; 4096]).is_ok() {}
            self.flush();
        }
        ballast.set_len(ballast.metadata().unwrap().len() - left).unwrap();
        self.flush();
        ballast
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // It fails if the story left the disk unmounted.
        Command::new("umount").arg("--lazy").arg(&self.at).uid(0).output().ok();
    }
}
