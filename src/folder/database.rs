//! SQLite databases. One is synced only while its main file is the whole of it, so no journal need
//! ever travel, and none can meet another version of its database.
//!
//! The formats and locks are those of sqlite.org's `fileformat2`, `walformat` and `lockingv3`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Cause;
use super::sys::{self, Dir, Kind, Lease, Users};
use crate::dag::RelPath;
use crate::ledger::Value;

const DATABASE: &[u8] = b"SQLite format 3\0";
const JOURNAL: &[u8] = &[0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];
/// The last byte gives the byte order of its checksums.
const WAL: [&[u8]; 2] = [&[0x37, 0x7f, 0x06, 0x82], &[0x37, 0x7f, 0x06, 0x83]];
const SUFFIXES: [&[u8]; 3] = [b"-wal", b"-shm", b"-journal"];
const WAL_HEADER: u64 = 32;
const WAL_INDEX: &[u8] = &3_007_000_u32.to_ne_bytes();
const SMALLEST_PAGE: u64 = 512;
/// The pending, reserved and shared locks.
const LOCK_BYTES: Range<i64> = 0x4000_0000..0x4000_0200;

/// Whether a file of this size could be a database. It spares nearly all files any other look.
fn is_paged(size: u64) -> bool {
    size > 0 && size.is_multiple_of(SMALLEST_PAGE)
}

/// The database that SQLite would keep a file of this name for.
pub fn database_of(name: &[u8]) -> Option<&[u8]> {
    let super_journal = || {
        let (start, serial) = name.split_last_chunk::<9>()?;
        start.strip_suffix(b"-mj").filter(|_| serial.iter().all(u8::is_ascii_hexdigit))
    };
    let base = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(*suffix));
    base.or_else(super_journal).filter(|base| !matches!(*base, b"" | b"." | b".."))
}

/// Where SQLite would keep changes that are not yet in a database at `path`.
pub fn journals_of(path: &RelPath) -> impl Iterator<Item = RelPath> {
    let journal = |suffix: &[u8]| RelPath::parse(&[&path.to_bytes(), suffix].concat()).ok();
    [&b"-wal"[..], b"-journal"].into_iter().filter_map(journal)
}

/// A regular file's size, and its first bytes padded with zeros.
struct Head {
    size: u64,
    bytes: [u8; 16],
}

impl Head {
    fn of(file: &File, size: u64) -> io::Result<Self> {
        let mut bytes = [0; 16];
        file.read_at(&mut bytes, 0).map(|_| Self { size, bytes })
    }

    fn at(dir: &Dir, name: &[u8]) -> io::Result<Option<Self>> {
        open(dir, name)?.map(|(file, size)| Self::of(&file, size)).transpose()
    }

    fn is_wal(&self) -> bool {
        WAL.iter().any(|magic| self.bytes.starts_with(magic))
    }

    /// Whether it is that of a journal, a WAL or a WAL's index.
    fn is_sqlites(&self) -> bool {
        self.is_wal() || self.bytes.starts_with(JOURNAL) || self.bytes.starts_with(WAL_INDEX)
    }

    /// A journal starts with zeros until it is flushed, and once it is spent.
    fn is_blank(&self) -> bool {
        self.bytes.starts_with(&[0; 8])
    }
}

/// A regular file and its size, if there is one.
fn open(dir: &Dir, name: &[u8]) -> io::Result<Option<(File, u64)>> {
    let opened = dir.stat(name).and_then(|stat| {
        (stat.kind == Kind::File).then(|| Ok((dir.open_file(name)?, stat.print.size))).transpose()
    });
    match opened {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        other => other,
    }
}

/// Whether `name` is one of the files that SQLite keeps beside the database `base`, and not a user's
/// `travel-journal`.
pub fn is_companion(dir: &Dir, name: &[u8], base: &[u8]) -> io::Result<bool> {
    let Some(own) = Head::at(dir, name)? else { return Ok(false) };
    if own.is_sqlites() {
        return Ok(true);
    }
    // A super-journal holds only names.
    let is_plausible = own.is_blank() || name[base.len()..].starts_with(b"-mj");
    let Some((file, size)) = open(dir, base)?.filter(|_| is_plausible) else { return Ok(false) };
    // A new database has no header yet.
    Ok(is_database(&file, size)? || (size == 0 && sys::is_locked(&file, LOCK_BYTES)))
}

/// Whether `name` starts as a database does.
pub fn has_header(dir: &Dir, name: &[u8]) -> bool {
    Head::at(dir, name).is_ok_and(|head| head.is_some_and(|head| head.bytes == DATABASE))
}

/// Removes the spent journals of a database that is about to leave `name`, as SQLite may at any time.
/// Left behind, they would pass for a user's files. The lease shows that nobody needs them. It also makes
/// any open of the database wait, ours included.
pub fn remove_companions(dir: &Dir, name: &[u8], _: &Lease) {
    for companion in SUFFIXES.map(|suffix| [name, suffix].concat()) {
        if Head::at(dir, &companion).is_ok_and(|head| head.is_some_and(|it| it.is_sqlites() || it.is_blank()))
        {
            dir.remove_file(&companion).ok();
        }
    }
}

/// Whether a journal holds a part of the database `name`, or would be played into one that came there.
fn has_live_journal(dir: &Dir, name: &[u8]) -> io::Result<bool> {
    let head = |suffix: &[u8]| Head::at(dir, &[name, suffix].concat());
    Ok(head(b"-wal")?.is_some_and(|wal| wal.is_wal() && wal.size > WAL_HEADER)
        || head(b"-journal")?.is_some_and(|journal| journal.bytes.starts_with(JOURNAL)))
}

/// Why the open `file` is not the whole of its database now.
fn incomplete(dir: &Dir, name: &[u8], file: &File) -> io::Result<Option<Cause>> {
    let live = has_live_journal(dir, name)?;
    // A writer need not keep a journal.
    let in_use = if live { sys::is_locked(file, LOCK_BYTES) } else { sys::is_write_locked(file, LOCK_BYTES) };
    Ok(if in_use { Some(Cause::DatabaseInUse) } else { live.then_some(Cause::JournalLeft) })
}

/// Why the database `name` may have changes that its main file does not show.
pub fn unfinished(dir: &Dir, name: &[u8]) -> io::Result<Option<Cause>> {
    open(dir, name)?.map_or(Ok(None), |(file, _)| incomplete(dir, name, &file))
}

fn is_database(file: &File, size: u64) -> io::Result<bool> {
    Ok(is_paged(size) && (Head::of(file, size)?.bytes == DATABASE || sys::is_locked(file, LOCK_BYTES)))
}

/// What a file that is being read turns out to be.
#[derive(PartialEq, Eq)]
pub enum Reading {
    Plain,
    /// A database that was whole, if it has not changed since the read began.
    Whole,
    Waits(Cause),
}

/// Call between reading `file` and checking its fingerprint. A transaction that ends before this look
/// changes the file, and one that has not ended is found by it.
/// `beside_journals` says that some name in the directory looks like a journal's.
pub fn classify(
    dir: &Dir,
    name: &[u8],
    file: &File,
    size: u64,
    beside_journals: bool,
) -> io::Result<Reading> {
    if !(is_database(file, size)? || (beside_journals && is_paged(size) && has_live_journal(dir, name)?)) {
        return Ok(Reading::Plain);
    }
    Ok(incomplete(dir, name, file)?.map_or(Reading::Whole, Reading::Waits))
}

/// Clears `name` for being turned from `old` into `new`. A lease keeps a database from being opened
/// meanwhile, so drop it soon.
pub fn clear(
    dir: &Dir,
    name: &[u8],
    old: Option<&Value>,
    new: Option<&Value>,
) -> Result<Option<Lease>, Cause> {
    // No journal is ever recorded, so a file that only has the name of one means nothing to a closed database.
    let beside = database_of(name).filter(|base| has_header(dir, base));
    let paged = |value: Option<&Value>| value.and_then(Value::content).is_some_and(|it| is_paged(it.size));
    match beside {
        Some(base) => reserve(dir, base, true),
        None if paged(old) || paged(new) => reserve(dir, name, old.is_some()),
        None => return Ok(None),
    }
    .map_err(Cause::unreadable)?
}

/// Finds whether a database at `name`, which may be `occupied`, is in use or unfinished.
fn reserve(dir: &Dir, name: &[u8], occupied: bool) -> io::Result<Result<Option<Lease>, Cause>> {
    let live = has_live_journal(dir, name)?;
    let Some((file, size)) = (if occupied { open(dir, name)? } else { None }) else {
        return Ok(if live { Err(Cause::JournalLeft) } else { Ok(None) });
    };
    if !live && !is_database(&file, size)? {
        return Ok(Ok(None));
    }
    if sys::is_locked(&file, LOCK_BYTES) {
        return Ok(Err(Cause::DatabaseInUse));
    }
    // A connection that is idle holds no lock, and would go on using the file that we took away.
    Ok(match sys::other_users(file)? {
        Users::Some => Err(Cause::DatabaseInUse),
        Users::None(_) if has_live_journal(dir, name)? => Err(Cause::JournalLeft),
        Users::None(lease) => Ok(lease),
    })
}
