//! Which objects a pack holds, from its index. See gitformat-pack(5).

use std::fs::File;
use std::io;

use crate::folder::sys::{self, Dir};

const VERSION_2: &[u8] = b"\xfftOc\0\0\0\x02";
/// After the header and the fan-out table.
const IDS_START: usize = 8 + 256 * 4;
/// That of a pack with 200 million objects. An index that claims more is damaged.
const LARGEST_BUCKET: usize = 16 << 20;

pub struct PackIndex {
    file: File,
    id_len: usize,
    /// For each first byte, how many ids start with it or a lower one.
    ends: Vec<u32>,
    /// The ids that were last read, which all start with this byte.
    bucket: (Option<u8>, Vec<u8>),
}

impl PackIndex {
    /// `stem` is `pack-HASH`. The hash is as long as the ids are.
    pub fn open(dir: &Dir, stem: &[u8]) -> io::Result<Self> {
        let (file, mut head) = (dir.open_file(&[stem, b".idx"].concat())?, Vec::new());
        dir.stat(&[stem, b".pack"].concat())?;
        sys::read_range(&file, 0, IDS_START, &mut head)?;
        let id_len = stem.rsplit(|&byte| byte == b'-').next().map_or(0, |hash| hash.len() / 2);
        let table = head.strip_prefix(VERSION_2).filter(|_| matches!(id_len, 20 | 32));
        let ends =
            table.ok_or(io::ErrorKind::InvalidData)?.as_chunks().0.iter().map(|end| u32::from_be_bytes(*end));
        Ok(Self { file, id_len, ends: ends.collect(), bucket: (None, Vec::new()) })
    }

    /// The ids that start with `first`, in order.
    pub fn ids(&mut self, first: u8) -> io::Result<std::slice::ChunksExact<'_, u8>> {
        if self.bucket.0 != Some(first) {
            let start = first.checked_sub(1).map_or(0, |before| self.ends[usize::from(before)]) as usize;
            let len =
                (self.ends[usize::from(first)] as usize).checked_sub(start).map(|ids| ids * self.id_len);
            let len = len.filter(|&len| len <= LARGEST_BUCKET).ok_or(io::ErrorKind::InvalidData)?;
            self.bucket = (None, Vec::new());
            sys::read_range(&self.file, (IDS_START + start * self.id_len) as u64, len, &mut self.bucket.1)?;
            self.bucket.0 = Some(first);
        }
        Ok(self.bucket.1.chunks_exact(self.id_len))
    }

    /// Quick for ids that come in order.
    pub fn holds(&mut self, id: &[u8]) -> bool {
        if id.len() != self.id_len || self.ids(id[0]).is_err() {
            return false;
        }
        match self.id_len {
            20 => self.bucket.1.as_chunks::<20>().0.binary_search_by(|other| other[..].cmp(id)).is_ok(),
            _ => self.bucket.1.as_chunks::<32>().0.binary_search_by(|other| other[..].cmp(id)).is_ok(),
        }
    }
}
