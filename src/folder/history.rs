//! History: what each batch changed, and the files that it displaced.
//!
//! A placed batch is a directory in `.puente/history`. It holds a log, and each displaced file under
//! the number of its slot. Nothing here depends on the store, so history outlives a damaged one.

use std::io;

use super::record::CopyName;
use super::sequence::{SequenceReader, SequenceWriter};
use super::sys::Dir;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Name, RelPath};
use crate::ledger::{Version, VersionId};

pub const LOG: &[u8] = b"log";

/// The sync, or other command, that a batch belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occasion {
    /// Microseconds since the Unix epoch when it began.
    pub id: u64,
    /// The peer's name, or the command's.
    pub peer: String,
}
cbor_struct!(Occasion { id, peer });

impl Occasion {
    pub fn now(peer: &str) -> Self {
        Self { id: micros_now(), peer: peer.to_owned() }
    }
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
}
cbor_struct!(Event { name, copy, before, after, slot, moved_from });

/// Events in one directory.
pub type Events = (RelPath, Vec<Event>);

/// A batch's directory is named by its number, so names sort by age.
pub fn batch_name(number: u64) -> Vec<u8> {
    format!("{number:016x}").into_bytes()
}

pub fn slot_name(slot: u32) -> Vec<u8> {
    slot.to_string().into_bytes()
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
        let mut reader = SequenceReader::open(batch, LOG)?;
        Ok(Self { occasion: reader.header()?, reader })
    }
}

impl Iterator for Log {
    type Item = io::Result<Events>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reader.next().transpose()
    }
}
