//! Hearing of changes: inotify for names and bytes, and the mount table for whole file systems.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{Dir, is_native};

const MOUNT_TABLE: &str = "/proc/self/mountinfo";
const WRITES: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB);

/// Names one inode that is watched, by however many paths.
pub type WatchId = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    /// By a program that may still have the file open.
    Written,
    /// After writing. A memory map is closed when it is unmapped.
    Closed,
    Attributes,
    MovedIn,
    MovedOut,
    Deleted,
    /// What is watched was itself moved, or its file system was unmounted.
    Displaced,
    /// The watch has ended.
    Unwatched,
    /// The kernel's queue was full, and events were dropped.
    Overflow,
}

pub struct Event<'a> {
    pub watch: WatchId,
    /// `None` if it concerns what is watched, and not a name in it.
    pub name: Option<&'a [u8]>,
    pub change: Change,
    pub is_directory: bool,
}

pub struct Inotify {
    queue: OwnedFd,
    /// A handle tells of each change only once, so this one is for waking and no more.
    mounts: File,
    closed: OwnedFd,
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            mounts: File::open(MOUNT_TABLE)?,
            closed: eventfd(0, EventfdFlags::CLOEXEC)?,
        })
    }

    /// Fails with `StorageFull` at the user's limit on watches.
    pub fn watch_directory(&self, dir: &Dir) -> io::Result<WatchId> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        Ok(inotify::add_watch(&self.queue, dir.path_to("."), WRITES | names | WatchFlags::EXCL_UNLINK)?)
    }

    /// Hears of writes through any of the file's names, and of a new or lost name.
    pub fn watch_file(&self, dir: &Dir, name: &[u8]) -> io::Result<WatchId> {
        let path = dir.path_to(".").join(std::ffi::OsStr::from_bytes(name));
        // A watched directory may have taken the name, and must lose none of its events.
        Ok(inotify::add_watch(&self.queue, path, WRITES | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD)?)
    }

    pub fn unwatch(&self, watch: WatchId) {
        // The kernel has ended it already if its inode is gone.
        inotify::remove_watch(&self.queue, watch).ok();
    }

    /// Visits every event that was queued before the call. Later ones cannot keep it from returning.
    pub fn drain(&self, mut visit: impl FnMut(Event<'_>)) -> io::Result<()> {
        let mut left = rustix::io::ioctl_fionread(&self.queue)? as usize;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
        while left > 0 || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                event => event?,
            };
            let (name, flags) = (event.file_name().map(|name| name.to_bytes()), event.events());
            left = left.saturating_sub(size_of::<libc::inotify_event>() + name.map_or(0, <[u8]>::len));
            let is_directory = flags.contains(ReadFlags::ISDIR);
            visit(Event { watch: event.wd(), name, change: change(flags), is_directory });
        }
        Ok(())
    }

    /// Waits for an event or a change of mounts. Returns false once this is closed.
    pub fn wait(&self) -> bool {
        let mut sources = [
            PollFd::new(&self.closed, PollFlags::IN),
            PollFd::new(&self.queue, PollFlags::IN),
            PollFd::new(&self.mounts, PollFlags::PRI),
        ];
        // A signal ends the wait early, which costs only a look.
        poll(&mut sources, None).ok();
        sources[0].revents().is_empty()
    }

    pub fn close(&self) {
        rustix::io::write(&self.closed, &1u64.to_ne_bytes()).ok();
    }
}

fn change(flags: ReadFlags) -> Change {
    let changes = [
        (ReadFlags::QUEUE_OVERFLOW, Change::Overflow),
        (ReadFlags::IGNORED, Change::Unwatched),
        (ReadFlags::UNMOUNT | ReadFlags::MOVE_SELF, Change::Displaced),
        (ReadFlags::CREATE, Change::Created),
        (ReadFlags::DELETE, Change::Deleted),
        (ReadFlags::MOVED_TO, Change::MovedIn),
        (ReadFlags::MOVED_FROM, Change::MovedOut),
        (ReadFlags::MODIFY, Change::Written),
        (ReadFlags::CLOSE_WRITE, Change::Closed),
    ];
    changes.iter().find(|(flag, _)| flags.intersects(*flag)).map_or(Change::Attributes, |&(_, change)| change)
}

/// Whether every change to the file system of `open` passes through this kernel, under the name that a
/// listing gives. On NFS and FUSE a watch can be set, and then hears only of some.
pub fn reports_changes(open: impl AsFd) -> bool {
    const OVERLAY_BCACHEFS: [u32; 2] = [0x794c_7630, 0xca45_1a4e];
    is_native(&open)
        || rustix::fs::fstatfs(open).is_ok_and(|it| OVERLAY_BCACHEFS.contains(&(it.f_type as u32)))
}

/// The mounts that bear on one directory: those inside it, and those that it is in.
pub struct Mounts {
    table: File,
    around: PathBuf,
    /// Each mount point, with the mount's id and device.
    known: BTreeSet<(PathBuf, Vec<u8>)>,
}

impl Mounts {
    pub fn around(dir: &Path) -> io::Result<Self> {
        let mut mounts = Self { table: File::open(MOUNT_TABLE)?, around: dir.into(), known: BTreeSet::new() };
        mounts.read().map(|_| mounts)
    }

    /// The mount points where something has come or gone since the last call.
    pub fn changed(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut table = [PollFd::new(&self.table, PollFlags::PRI)];
        if poll(&mut table, Some(&Timespec::default()))? == 0 { Ok(Vec::new()) } else { self.read() }
    }

    fn read(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut text = Vec::new();
        self.table.rewind().and_then(|()| self.table.read_to_end(&mut text))?;
        let mount = |line: &[u8]| {
            let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').take(5).collect();
            let point = unescape(fields.get(4)?);
            let bears = point.starts_with(&self.around) || self.around.starts_with(&point);
            bears.then(|| (point, fields[..4].join(&b' ')))
        };
        let current = text.split(|&byte| byte == b'\n').filter_map(mount).collect();
        let before = std::mem::replace(&mut self.known, current);
        Ok(before.symmetric_difference(&self.known).map(|(point, _)| point.clone()).collect())
    }
}

/// A path as the tables in `/proc` spell it, with some bytes as a backslash and three octal digits.
pub(super) fn unescape(mut spelled: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = spelled {
        let digits = rest.get(..3).filter(|_| *first == b'\\').and_then(|it| str::from_utf8(it).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        path.push(escaped.unwrap_or(*first));
        spelled = if escaped.is_some() { &rest[3..] } else { rest };
    }
    std::ffi::OsStr::from_bytes(&path).into()
}
