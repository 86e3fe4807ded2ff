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
    let base = [&b"-wal"[..], b"-shm", b"-journal"].iter().find_map(|suffix| name.strip_suffix(*suffix));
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
    if own.is_wal() || own.bytes.starts_with(JOURNAL) || own.bytes.starts_with(WAL_INDEX) {
        return Ok(true);
    }
    // A journal starts with zeros until it is flushed. A new or encrypted database has no header.
    let blank = own.bytes.starts_with(&[0; 8]);
    Ok(Head::at(dir, base)?.is_some_and(|base| {
        base.bytes == DATABASE || (blank && (is_paged(base.size) || (base.size == 0 && own.size > 0)))
    }))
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
    if !is_database(file, size)? && !(beside_journals && is_paged(size) && has_live_journal(dir, name)?) {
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
    // A peer that lacks the database takes its journal's name for any other.
    if let Some(base) = database_of(name)
        && Head::at(dir, base).is_ok_and(|base| base.is_some_and(|base| base.bytes == DATABASE))
    {
        return Err(Cause::NameTaken);
    }
    let paged = |value: Option<&Value>| value.and_then(Value::content).is_some_and(|it| is_paged(it.size));
    if !paged(old) && !paged(new) {
        return Ok(None);
    }
    let look = || {
        let live = has_live_journal(dir, name)?;
        let Some((file, size)) = old.map_or(Ok(None), |_| open(dir, name))? else {
            return Ok(if live { Err(Cause::JournalLeft) } else { Ok(None) });
        };
        if !live && !is_database(&file, size)? {
            return Ok(Ok(None));
        }
        if sys::is_locked(&file, LOCK_BYTES) {
            return Ok(Err(Cause::DatabaseInUse));
        }
        // A connection that is idle holds no lock, and would go on using the file that we took away.
        io::Result::Ok(match sys::other_users(file)? {
            Users::Some => Err(Cause::DatabaseInUse),
            Users::None(_) if has_live_journal(dir, name)? => Err(Cause::JournalLeft),
            Users::None(lease) => Ok(lease),
        })
    };
    look().map_err(Cause::unreadable)?
}
