//! Writing a file past the page cache. That takes a tenth of the CPU time, leaves nothing for
//! the flush to wait for, and keeps one large file from evicting everything else.
//!
//! Such writes must be aligned and chunks are not, so bytes gather in windows, and whoever completes a
//! window writes it. A window that will never be complete goes through the cache.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;

use crate::dag::ranges::joined;

/// A smaller file goes through the cache, which lets many share one request to the disk.
const WORTH_DIRECT: usize = 128 << 10;
/// No device asks for more.
const ALIGNMENT: usize = 4096;

/// A huge file's windows are large enough for a disk's full speed. Others leave less of their end to the cache.
fn window_len(file_len: u64) -> u64 {
    if file_len < 64 << 20 { 512 << 10 } else { 2 << 20 }
}

/// `len` aligned bytes of `buffer`, which grows if need be.
fn aligned(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len + ALIGNMENT {
        *buffer = vec![0; len + ALIGNMENT];
    }
    let start = buffer.as_ptr().addr().next_multiple_of(ALIGNMENT) - buffer.as_ptr().addr();
    &mut buffer[start..][..len]
}

/// A file system may refuse a direct write that it would take through the cache.
fn write_aligned(direct: &File, cached: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    match direct.write_all_at(bytes, offset) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => cached.write_all_at(bytes, offset),
        written => written,
    }
}

/// Writes all of a new file. `open_direct` gives a second handle to it.
pub fn write_whole(file: &File, bytes: &[u8], open_direct: impl FnOnce() -> Option<File>) -> io::Result<()> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let Some(direct) = (bytes.len() >= WORTH_DIRECT).then(open_direct).flatten() else {
        return file.write_all_at(bytes, 0);
    };
    let (blocks, rest) = bytes.split_at(bytes.len() - bytes.len() % ALIGNMENT);
    BUFFER.with_borrow_mut(|buffer| {
        let copy = aligned(buffer, blocks.len());
        copy.copy_from_slice(blocks);
        write_aligned(&direct, file, copy, 0)
    })?;
    file.write_all_at(rest, blocks.len() as u64)
}

struct Window {
    buffer: Vec<u8>,
    len: usize,
    /// The parts that have arrived.
    filled: Vec<Range<usize>>,
}

impl Window {
    fn bytes(&mut self) -> &mut [u8] {
        aligned(&mut self.buffer, self.len)
    }

    fn is_complete(&self) -> bool {
        self.filled.iter().map(Range::len).sum::<usize>() == self.len
    }
}

#[derive(Default)]
struct Windows {
    open: HashMap<u64, Window>,
    /// Buffers to use again, since fresh memory costs as much as the write.
    spare: Vec<Vec<u8>>,
}

pub struct DirectWriter {
    cached: File,
    direct: File,
    window_len: u64,
    /// In ascending order: the stretches that will be written, each byte once.
    planned: Vec<Range<u64>>,
    windows: Mutex<Windows>,
}

impl DirectWriter {
    /// Both handles are to the same file. `planned` is in ascending order.
    pub fn new(cached: File, direct: File, planned: impl Iterator<Item = Range<u64>>) -> Self {
        let planned = joined(planned);
        let window_len = window_len(planned.last().map_or(0, |last| last.end));
        Self { cached, direct, window_len, planned, windows: Mutex::default() }
    }

    pub fn write_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let start = offset - offset % self.window_len;
            let (part, rest) = bytes.split_at(bytes.len().min((start + self.window_len - offset) as usize));
            let stretch =
                self.planned.get(self.planned.partition_point(|range| range.end < start + self.window_len));
            if stretch.is_some_and(|range| range.start <= start) {
                self.gather(start, (offset - start) as usize, part)?;
            } else {
                self.cached.write_all_at(part, offset)?;
            }
            (bytes, offset) = (rest, offset + part.len() as u64);
        }
        Ok(())
    }

    fn gather(&self, start: u64, at: usize, part: &[u8]) -> io::Result<()> {
        let mut windows = self.windows.lock();
        let Windows { open, spare } = &mut *windows;
        let window = open.entry(start).or_insert_with(|| Window {
            buffer: spare.pop().unwrap_or_default(),
            len: self.window_len as usize,
            filled: Vec::new(),
        });
        window.bytes()[at..][..part.len()].copy_from_slice(part);
        window.filled.push(at..at + part.len());
        let Some(mut window) = window.is_complete().then(|| open.remove(&start)).flatten() else {
            return Ok(());
        };
        drop(windows);
        let written = write_aligned(&self.direct, &self.cached, window.bytes(), start);
        self.windows.lock().spare.push(window.buffer);
        written
    }

    /// Says that `range` will not come after all. What has arrived around it is written, so that it need
    /// not be sent again, and so that many gaps cannot fill the memory.
    pub fn skip(&self, range: Range<u64>) {
        let mut windows = self.windows.lock();
        for (start, mut window) in windows.open.extract_if(|&start, _| start < range.end) {
            self.salvage(start, &mut window);
        }
    }

    /// The next attempt checks every chunk, so a failure here costs only their transfer.
    fn salvage(&self, start: u64, window: &mut Window) {
        for part in std::mem::take(&mut window.filled) {
            let _ = self.cached.write_all_at(&window.bytes()[part.clone()], start + part.start as u64);
        }
    }

    /// Whether every byte that was given has been written.
    pub fn is_drained(&self) -> bool {
        self.windows.lock().open.is_empty()
    }
}

impl Drop for DirectWriter {
    fn drop(&mut self) {
        self.skip(0..u64::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::samples::noise;

    #[test]
    fn bytes_land_where_they_belong_in_any_order_and_around_gaps() {
        let (file, mut expected) = (tempfile::tempfile().unwrap(), noise(1, 9_000_000));
        let parts: Vec<Range<u64>> = (0..18).map(|n| n * 500_000..(n + 1) * 500_000).collect();
        let (unplanned, failed) = (1, 14);
        let planned = parts.iter().enumerate().filter(|(n, _)| *n != unplanned).map(|(_, part)| part.clone());
        let writer = DirectWriter::new(file.try_clone().unwrap(), file.try_clone().unwrap(), planned);
        for (n, part) in parts.iter().enumerate().rev() {
            let bytes = &mut expected[part.start as usize..part.end as usize];
            if n == unplanned || n == failed {
                bytes.fill(0)
            } else {
                writer.write_at(bytes, part.start).unwrap()
            }
        }
        assert!(!writer.is_drained());
        drop(writer);
        let mut written = vec![0; expected.len()];
        file.read_exact_at(&mut written, 0).unwrap();
        assert!(written == expected);
    }
}
