//! The store's file. Opening and closing redb writes and flushes several times even if nothing
//! changed, so those writes are held in memory until the first real one, and dropped if none comes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::{BackendError, StorageBackend};

#[derive(Debug)]
enum Operation {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

#[derive(Debug)]
struct Held {
    /// The length of the file itself.
    len: u64,
    operations: Vec<Operation>,
}

#[derive(Clone, Debug)]
pub struct LazyFile {
    file: Arc<File>,
    held: Arc<RwLock<Option<Held>>>,
}

impl LazyFile {
    pub fn new(file: File) -> io::Result<Self> {
        let held = Held { len: file.metadata()?.len(), operations: Vec::new() };
        Ok(Self { file: Arc::new(file), held: Arc::new(RwLock::new(Some(held))) })
    }

    /// Carries out what was held, in order and with its flushes, and holds nothing from now on.
    pub fn release(&self) -> io::Result<()> {
        let mut held = self.held.write();
        for operation in held.iter().flat_map(|held| &held.operations) {
            match operation {
                Operation::Write(offset, bytes) => self.file.write_all_at(bytes, *offset)?,
                Operation::SetLen(len) => self.file.set_len(*len)?,
                Operation::Sync => self.file.sync_data()?,
            }
        }
        *held = None;
        Ok(())
    }

    fn hold_or(
        &self,
        hold: impl FnOnce() -> Operation,
        act: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(held) = &mut *self.held.write() {
            held.operations.push(hold());
            return Ok(());
        }
        act(&self.file)
    }
}

impl Held {
    fn current_len(&self) -> u64 {
        self.operations.iter().fold(self.len, |len, operation| match operation {
            Operation::SetLen(len) => *len,
            Operation::Write(..) | Operation::Sync => len,
        })
    }

    fn read(&self, file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        if end > self.current_len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let index = |at: u64| (at.clamp(offset, end) - offset) as usize;
        let (stored, beyond) = out.split_at_mut(index(self.len));
        file.read_exact_at(stored, offset)?;
        beyond.fill(0);
        for operation in &self.operations {
            match operation {
                Operation::Write(at, bytes) => {
                    let overlap = &mut out[index(*at)..index(at + bytes.len() as u64)];
                    if !overlap.is_empty() {
                        overlap
                            .copy_from_slice(&bytes[offset.saturating_sub(*at) as usize..][..overlap.len()]);
                    }
                }
                Operation::SetLen(len) => out[index(*len)..].fill(0),
                Operation::Sync => {}
            }
        }
        Ok(())
    }
}

impl StorageBackend for LazyFile {
    fn len(&self) -> Result<u64, BackendError> {
        match &*self.held.read() {
            Some(held) => Ok(held.current_len()),
            None => Ok(self.file.metadata()?.len()),
        }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        match &*self.held.read() {
            Some(held) => Ok(held.read(&self.file, offset, out)?),
            None => Ok(self.file.read_exact_at(out, offset)?),
        }
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.hold_or(|| Operation::SetLen(len), |file| file.set_len(len))?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.hold_or(|| Operation::Sync, File::sync_data)?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self
            .hold_or(|| Operation::Write(offset, bytes.to_vec()), |file| file.write_all_at(bytes, offset))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_writes_are_read_back_but_reach_the_file_only_on_release() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"abcdef", 0).unwrap();
        let lazy = LazyFile::new(file.try_clone().unwrap()).unwrap();
        lazy.set_len(4).unwrap();
        lazy.set_len(8).unwrap();
        lazy.write(0, b"XY").unwrap();
        lazy.write(6, b"ZW").unwrap();
        let read = || {
            let mut out = [9; 6];
            lazy.read(1, &mut out).unwrap();
            out
        };
        assert_eq!((&read(), file.metadata().unwrap().len()), (b"Ycd\0\0Z", 6));
        lazy.release().unwrap();
        assert_eq!((&read(), file.metadata().unwrap().len()), (b"Ycd\0\0Z", 8));
    }
}
