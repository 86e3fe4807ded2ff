//! Writing a large file past the page cache. That takes a tenth of the CPU time, leaves nothing for
//! the flush to wait for, and keeps one large file from evicting everything else.
//!
//! Such writes must be aligned and chunks are not, so bytes gather in windows, and whoever completes a
//! window writes it. A window that will never be complete goes through the cache.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;

/// Large enough for a disk's full speed. A few are in memory at a time.
const WINDOW: u64 = 2 << 20;
/// No device asks for more.
const ALIGNMENT: usize = 4096;

struct Window {
    buffer: Vec<u8>,
    /// The parts that have arrived.
    filled: Vec<Range<usize>>,
}

impl Window {
    fn bytes(&mut self) -> &mut [u8] {
        let start = self.buffer.as_ptr().addr().next_multiple_of(ALIGNMENT) - self.buffer.as_ptr().addr();
        &mut self.buffer[start..][..WINDOW as usize]
    }

    fn is_complete(&self) -> bool {
        self.filled.iter().map(Range::len).sum::<usize>() as u64 == WINDOW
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
    /// In ascending order: the stretches that will be written, each byte once.
    planned: Vec<Range<u64>>,
    windows: Mutex<Windows>,
}

impl DirectWriter {
    /// Both handles are to the same file. `planned` is in ascending order.
    pub fn new(cached: File, direct: File, planned: impl Iterator<Item = Range<u64>>) -> Self {
        let mut joined: Vec<Range<u64>> = Vec::new();
        for range in planned {
            match joined.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => joined.push(range),
            }
        }
        Self { cached, direct, planned: joined, windows: Mutex::default() }
    }

    pub fn write_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let start = offset - offset % WINDOW;
            let (part, rest) = bytes.split_at(bytes.len().min((start + WINDOW - offset) as usize));
            let stretch = self.planned.get(self.planned.partition_point(|range| range.end < start + WINDOW));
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
            buffer: spare.pop().unwrap_or_else(|| vec![0; WINDOW as usize + ALIGNMENT]),
            filled: Vec::new(),
        });
        window.bytes()[at..][..part.len()].copy_from_slice(part);
        window.filled.push(at..at + part.len());
        let Some(mut window) = window.is_complete().then(|| open.remove(&start)).flatten() else {
            return Ok(());
        };
        drop(windows);
        let written = match self.direct.write_all_at(window.bytes(), start) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.cached.write_all_at(window.bytes(), start)
            }
            written => written,
        };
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
