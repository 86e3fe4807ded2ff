//! Checking what earlier runs have left in a partial file. The check of a huge one can be stopped, and the
//! next run goes on from there.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use crate::dag::{Domain, Hash, Source};
use crate::folder::bookmark::{self, WORTH_A_BOOKMARK};
use crate::folder::sys::{self, Dir, Stat};

/// Leaves a bookmark when it is dropped, which must come after the last write to the file.
pub struct Arrived {
    area: Dir,
    name: Vec<u8>,
    file: File,
    /// The offsets of the chunks that were found right. Nothing is written over those.
    checked: BTreeSet<u64>,
    next_data: Option<u64>,
    buffer: Vec<u8>,
}

impl Arrived {
    /// `stat` is that of the file as the last run left it.
    pub fn new(area: &Dir, name: &[u8], file: &File, stat: &Stat) -> io::Result<Self> {
        Ok(Self {
            checked: bookmark::take(&area.child(b"..")?, stat).unwrap_or_default(),
            area: area.child(b".")?,
            name: name.to_vec(),
            file: file.try_clone()?,
            next_data: Some(0),
            buffer: Vec::new(),
        })
    }

    /// Whether a chunk is in place. They are asked for in order.
    pub fn has(&mut self, offset: u64, len: u64, hash: Hash) -> bool {
        if self.checked.contains(&offset) {
            return true;
        }
        let file = &self.file;
        self.next_data = self
            .next_data
            .and_then(|data| if data < offset { file.next_data(offset).ok()? } else { Some(data) });
        self.buffer.clear();
        self.next_data.is_some_and(|data| data < offset + len)
            && sys::read_range(file, offset, len as usize, &mut self.buffer).is_ok()
            && Domain::Chunk.hash(&self.buffer) == hash
            && self.checked.insert(offset)
    }
}

impl Drop for Arrived {
    fn drop(&mut self) {
        // A file that was finished has left the area.
        if let (Ok(stat), Ok(state_dir)) = (self.area.stat(&self.name), self.area.child(b".."))
            && stat.print.size > WORTH_A_BOOKMARK
            && sys::stat(&self.file).is_ok_and(|own| own.identity() == stat.identity())
        {
            bookmark::leave(&state_dir, &stat, &self.checked);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn what_was_checked_is_not_read_again_unless_the_file_has_changed() {
        let temporary = tempfile::tempdir().unwrap();
        std::fs::create_dir(temporary.path().join("partial")).unwrap();
        let area = Dir::open(&temporary.path().join("partial")).unwrap();
        let file = area.open_for_update(b"f").unwrap();
        file.write_all_at(b"ab", 0).and_then(|()| file.set_len(2 * WORTH_A_BOOKMARK)).unwrap();
        let open = || Arrived::new(&area, b"f", &file, &sys::stat(&file).unwrap()).unwrap();
        let hash = Domain::Chunk.hash(b"a");
        let mut first = open();
        assert!(first.has(0, 1, hash) && !first.has(1, 1, hash));
        drop(first);
        assert_eq!(open().checked, [0].into());
        file.write_all_at(b"x", 0).and_then(|()| file.set_len(3 * WORTH_A_BOOKMARK)).unwrap();
        assert!(!open().has(0, 1, hash));
    }
}
