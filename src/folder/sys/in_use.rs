//! Finding the files that programs may have written through a memory map. Such a write changes the
//! file's times, and gives no event until the file is both unmapped and closed.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::notify::unescape;

/// The times change only in a page fault, so a process that has had none needs no second look.
#[derive(Default)]
pub struct InUse {
    /// By the inode of each process's directory, since its id may pass to another.
    seen: HashMap<u64, Process>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Process {
    /// A thread of the kernel, which has no maps. A large machine has thousands.
    Kernel,
    User {
        minor_faults: u64,
        major_faults: u64,
    },
}

impl InUse {
    /// The files beneath `dir` that are open or mapped in a process that may have written to a map since
    /// the last call. Only root sees the processes of other users.
    pub fn since_last_look(&mut self, dir: &Path) -> Vec<PathBuf> {
        let (before, mut files) = (std::mem::take(&mut self.seen), Vec::new());
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = processes.filter_map(|it| Some((it.file_name().to_str()?.parse::<u32>().ok()?, it.ino())));
        let own = std::process::id();
        for (id, inode) in ids.filter(|&(id, _)| id != own) {
            let known = before.get(&inode).copied();
            let Some(process) = known.filter(|&it| it == Process::Kernel).or_else(|| read(id)) else {
                continue;
            };
            if process != Process::Kernel && known != Some(process) {
                files.extend(mapped(id).into_iter().chain(open(id)).filter(|file| file.starts_with(dir)));
            }
            self.seen.insert(inode, process);
        }
        files
    }
}

fn read(process: u32) -> Option<Process> {
    const PF_KTHREAD: u64 = 0x0020_0000;
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The second field is the program's name in parentheses, which may hold anything.
    let fields: Vec<_> = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split(' ').collect();
    let field = |number: usize| fields.get(number - 2)?.parse::<u64>().ok();
    Some(match field(9)? & PF_KTHREAD {
        0 => Process::User { minor_faults: field(10)?, major_faults: field(12)? },
        _ => Process::Kernel,
    })
}

fn mapped(process: u32) -> Vec<PathBuf> {
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let shared = |line: &[u8]| {
        line.split(|&byte| byte == b' ').nth(1).filter(|rights| rights.ends_with(b"s"))?;
        Some(unescape(&line[memchr::memchr(b'/', line)?..]))
    };
    maps.split(|&byte| byte == b'\n').filter_map(shared).collect()
}

fn open(process: u32) -> impl Iterator<Item = PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok())
}
