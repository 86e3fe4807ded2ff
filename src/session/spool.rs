//! Holds a peer's nodes until they are merged: in memory if they are few, and in a nameless file if not.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use crate::dag::{Cbor, Domain};
use crate::ledger::Position;

/// Enough for the changes of any ordinary sync.
const IN_MEMORY: usize = 2 << 20;

pub struct Spool {
    file: RefCell<SpooledTempFile>,
    /// From a hash of the position to the node's offset and length. The reader checks the node's own hash.
    index: HashMap<[u8; 12], (u64, u32)>,
    end: u64,
}

fn key(at: &Position) -> [u8; 12] {
    let hash = Domain::Local.hash(&at.encode());
    std::array::from_fn(|index| hash.0[index])
}

impl Spool {
    pub fn new(dir: &Path) -> Self {
        Self { file: tempfile::spooled_tempfile_in(IN_MEMORY, dir).into(), index: HashMap::new(), end: 0 }
    }

    /// Every `put` comes before the first `get`.
    pub fn put(&mut self, at: &Position, node: &[u8]) -> io::Result<()> {
        self.file.get_mut().write_all(node)?;
        self.index.insert(key(at), (self.end, node.len() as u32));
        self.end += node.len() as u64;
        Ok(())
    }

    pub fn get(&self, at: &Position) -> io::Result<Option<Vec<u8>>> {
        let Some(&(offset, len)) = self.index.get(&key(at)) else { return Ok(None) };
        let (mut file, mut node) = (self.file.borrow_mut(), vec![0; len as usize]);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut node).map(|()| Some(node))
    }
}
