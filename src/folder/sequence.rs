//! Files and messages that are a sequence of parts, each after its length in four little-endian bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use super::sys::Dir;
use crate::dag::{Cbor, Invalid};

/// In place of a length: there is no such part.
const MISSING: u32 = u32::MAX;

/// Appends the part that `fill` writes, or a missing one if it fails.
pub fn push_part(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
    let start = out.len();
    out.extend_from_slice(&MISSING.to_le_bytes());
    match fill(out).ok().and_then(|()| u32::try_from(out.len() - start - 4).ok()) {
        Some(len) => out[start..start + 4].copy_from_slice(&len.to_le_bytes()),
        None => out.truncate(start + 4),
    }
}

/// Takes the next part from `input`.
pub fn take_part<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Invalid> {
    let cut_short = || Invalid::new("an answer is cut short");
    let (len, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    match u32::from_le_bytes(*len) {
        MISSING => Ok(None),
        len => input.split_off(..len as usize).map(Some).ok_or_else(cut_short),
    }
}

/// Writes a file whose parts are CBOR items.
pub struct SequenceWriter(BufWriter<File>);

impl SequenceWriter {
    pub fn create(dir: &Dir, name: &[u8]) -> io::Result<Self> {
        let file = dir.open_for_update(name)?;
        // Truncating an empty file would make ext4 write it out on closing.
        if file.metadata()?.len() > 0 {
            file.set_len(0)?;
        }
        Ok(Self(BufWriter::with_capacity(64 << 10, file)))
    }

    pub fn push(&mut self, item: &impl Cbor) -> io::Result<()> {
        let bytes = item.encode();
        self.0.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.0.write_all(&bytes)
    }

    /// Returns the file, written but not flushed.
    pub fn finish(self) -> io::Result<File> {
        self.0.into_inner().map_err(io::IntoInnerError::into_error)
    }
}

pub struct SequenceReader(BufReader<File>);

impl SequenceReader {
    pub fn open(dir: &Dir, name: &[u8]) -> io::Result<Self> {
        dir.open_file(name).map(|file| Self(BufReader::new(file)))
    }

    pub fn next<T: Cbor>(&mut self) -> io::Result<Option<T>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut len, mut bytes) = ([0; 4], Vec::new());
        self.0.read_exact(&mut len)?;
        (&mut self.0).take(u32::from_le_bytes(len).into()).read_to_end(&mut bytes)?;
        T::decode(&bytes).map(Some).map_err(|reason| io::Error::new(io::ErrorKind::InvalidData, reason))
    }

    /// The item that must come first.
    pub fn header<T: Cbor>(&mut self) -> io::Result<T> {
        self.next()?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}
