//! History: what each batch changed, and the files that it displaced.
//!
//! A placed batch is a directory in `.puente/history`. It holds a log, and each displaced file under
//! the number of its slot. Nothing here depends on the store, so history outlives a damaged one.

mod prune;
mod read;
pub mod rewind;
pub mod untold;
mod usage;

use std::io;

pub use prune::Pruned;
pub use read::{Episode, Kept, Logged};

use self::usage::Usage;
use super::Folder;
use super::record::CopyName;
use super::sequence::{SequenceReader, SequenceWriter};
use super::spot::Area;
use super::sys::Dir;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Domain, Name, RelPath};
use crate::ledger::{Version, VersionId};
use crate::store::BatchId;

pub const LOG: &[u8] = b"log";

/// The sync, or other command, that a batch belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occasion {
    /// Microseconds since the Unix epoch when it began.
    pub id: u64,
    /// The peer's name, or the command's in parentheses.
    pub peer: String,
}
cbor_struct!(Occasion { id, peer });

impl Occasion {
    pub fn now(peer: &str) -> Self {
        Self { id: micros_now(), peer: peer.to_owned() }
    }

    /// For a command that changes the folder by itself. No peer can have such a name.
    pub fn command(name: &str) -> Self {
        Self::now(&format!("({name})"))
    }
}

/// What people call the occasion with this id. Times begin alike, so they would make poor prefixes.
pub fn label(occasion: u64) -> String {
    format!("{:.12}", Domain::Local.hash(&occasion.to_be_bytes()))
}

pub fn micros_now() -> u64 {
    u64::try_from(super::sys::now().as_nanos() / 1000).unwrap_or(0)
}

/// One change to one place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: Name,
    /// Set if the place is a conflict copy.
    pub copy: Option<CopyName>,
    /// `None` if there was nothing.
    pub before: Option<Version>,
    pub after: Option<VersionId>,
    /// Where `before` is kept, if it was displaced.
    pub slot: Option<u32>,
    pub moved_from: Option<RelPath>,
    /// Whether a merge took the place of `before`.
    pub merged: bool,
}
cbor_struct!(Event { name, copy, before, after, slot, moved_from, merged });

impl Event {
    /// At the path itself, with nothing said yet.
    pub fn at(name: Name) -> Self {
        Self { name, copy: None, before: None, after: None, slot: None, moved_from: None, merged: false }
    }
}

/// Events in one directory.
pub type Events = (RelPath, Vec<Event>);

/// A batch's directory is named by its number, so names sort by age.
pub fn batch_name(number: u64) -> Vec<u8> {
    format!("{number:016x}").into_bytes()
}

/// The numbers of the batches in the stage or in history, oldest first.
pub fn batch_numbers(area: &Dir) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    let number =
        |name: &[u8]| u64::from_str_radix(str::from_utf8(name).ok().filter(|it| it.len() == 16)?, 16).ok();
    area.list(|name| numbers.extend(number(name)))?;
    numbers.sort_unstable();
    Ok(numbers)
}

/// Moves a batch from the stage to history.
pub(super) fn admit(folder: &Folder, stage: &Dir, id: &BatchId) -> io::Result<()> {
    let (history, name) = (folder.ensure_area(&id.mount, Area::History)?, batch_name(id.number));
    // First, since a count that is too high is put right before anything is pruned for it.
    Usage::add(&history, &stage.child(&name)?);
    stage.rename(&name, &history, &name)
}

/// ext4 searches a directory block name by name. With longer names a block holds fewer, and staging a
/// file takes a third less time.
pub fn slot_name(slot: u32) -> Vec<u8> {
    format!("{slot:032}").into_bytes()
}

fn is_slot(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_digit)
}

pub(super) fn start_log(batch: &Dir, occasion: &Occasion) -> io::Result<SequenceWriter> {
    let mut log = SequenceWriter::create(batch, LOG)?;
    log.push(occasion).map(|()| log)
}

/// A batch's log.
pub struct Log {
    pub occasion: Occasion,
    reader: SequenceReader,
}

impl Log {
    pub fn open(batch: &Dir) -> io::Result<Self> {
        Self::read(SequenceReader::open(batch, LOG)?)
    }

    fn read(mut reader: SequenceReader) -> io::Result<Self> {
        Ok(Self { occasion: reader.header()?, reader })
    }
}

impl Iterator for Log {
    type Item = io::Result<Events>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reader.next().transpose()
    }
}
