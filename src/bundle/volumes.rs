//! A bundle as files: `FILE`, and if that is full `FILE.002`, `FILE.003` and so on. Joined, they are the stream.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::seal::ANY_FORMAT;
use crate::folder::sys::{self, Dir};

/// The largest file that FAT32 holds.
pub const FAT32_FILE: u64 = u32::MAX as u64;
/// The disk is told to start on each this many bytes, so that the flush has little to wait for.
const WRITEBACK: u64 = 8 << 20;

/// The first volume has the index zero.
pub fn volume_path(first: &Path, index: usize) -> PathBuf {
    match index {
        0 => first.to_owned(),
        _ => first.with_added_extension(format!("{:03}", index + 1)),
    }
}

/// Open files, each with where it ends in the stream.
pub struct Volumes(Vec<(File, u64)>);

impl Volumes {
    pub fn open(first: &Path) -> io::Result<Self> {
        let (mut volumes, mut end) = (Vec::new(), 0);
        loop {
            let path = volume_path(first, volumes.len());
            if !volumes.is_empty() && !path.is_file() {
                return Ok(Self(volumes));
            }
            let file = File::open(path)?;
            end += file.metadata()?.len();
            volumes.push((file, end));
        }
    }

    pub(super) fn single(file: File, len: u64) -> Self {
        Self(vec![(file, len)])
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        self.0.iter().map(|(file, end)| Ok((file.try_clone()?, *end))).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn read_exact_at(&self, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let index = self.0.partition_point(|(_, end)| *end <= offset);
            let (file, end) = self.0.get(index).ok_or(ErrorKind::UnexpectedEof)?;
            let start = index.checked_sub(1).map_or(0, |before| self.0[before].1);
            let (here, rest) = bytes.split_at_mut((end - offset).min(bytes.len() as u64) as usize);
            file.read_exact_at(here, offset - start)?;
            (offset, bytes) = (offset + here.len() as u64, rest);
        }
        Ok(())
    }

    /// Any volume may be the last, since later ones can be left from a longer bundle.
    pub(super) fn ends_at(&self, offset: u64) -> bool {
        self.0.iter().any(|(_, end)| *end == offset)
    }
}

/// Writes volumes under hidden names. They get their own only when all are whole and durable.
pub struct VolumeWriter {
    first: PathBuf,
    volume_size: u64,
    volumes: usize,
    /// The last of them, with its length.
    open: Option<(File, u64)>,
}

impl VolumeWriter {
    pub fn create(first: &Path, volume_size: u64) -> io::Result<Self> {
        let mut writer = Self { first: first.to_owned(), volume_size, volumes: 0, open: None };
        writer.begin_volume().map(|()| writer)
    }

    /// The name is always the same, so that the next run clears up after one that was killed.
    fn draft(&self, index: usize) -> PathBuf {
        let mut name = OsString::from(".");
        name.extend([self.first.file_name().unwrap_or_default(), ".puente-draft".as_ref()]);
        volume_path(&self.first.with_file_name(name), index)
    }

    fn flush_volume(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |(file, _)| file.sync_all())
    }

    fn begin_volume(&mut self) -> io::Result<()> {
        self.flush_volume()?;
        remove_from(self.volumes, |index| self.draft(index));
        self.open = Some((File::create_new(self.draft(self.volumes))?, 0));
        self.volumes += 1;
        Ok(())
    }

    /// Returns the volumes' paths.
    pub fn finish(mut self) -> io::Result<Vec<PathBuf>> {
        self.flush_volume()?;
        if is_bundle(&self.first) {
            remove_from(self.volumes, |index| volume_path(&self.first, index));
        }
        let paths = Vec::from_iter((0..self.volumes).map(|index| volume_path(&self.first, index)));
        for (index, path) in paths.iter().enumerate().rev() {
            fs::rename(self.draft(index), path)?;
        }
        Dir::open(self.first.parent().unwrap_or(&self.first))?.sync().map(|()| paths)
    }
}

fn is_bundle(path: &Path) -> bool {
    let mut start = [0; ANY_FORMAT.len()];
    File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok() && start == ANY_FORMAT
}

/// What cannot be removed only takes space.
fn remove_from(first: usize, path: impl Fn(usize) -> PathBuf) {
    let _ = (first..).try_for_each(|index| fs::remove_file(path(index)));
}

impl Write for VolumeWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some((file, len)) = self.open.as_mut().filter(|(_, len)| *len < self.volume_size) else {
            return self.begin_volume().and_then(|()| self.write(bytes));
        };
        let written = match file.write(&bytes[..(self.volume_size - *len).min(bytes.len() as u64) as usize]) {
            // A small stick has no room for both this trip and the last, and to lose a bundle costs only time.
            Err(error) if error.kind() == ErrorKind::StorageFull && is_bundle(&self.first) => {
                fs::remove_file(&self.first).map_err(|_| error)?;
                remove_from(1, |index| volume_path(&self.first, index));
                return self.write(bytes);
            }
            written => written?,
        };
        let before = std::mem::replace(len, *len + written as u64);
        if before / WRITEBACK != *len / WRITEBACK {
            sys::start_writeback(file);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for VolumeWriter {
    fn drop(&mut self) {
        remove_from(0, |index| self.draft(index));
    }
}
