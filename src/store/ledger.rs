//! The ledger's nodes and commits as rows.

use super::Txn;
use super::rows::{HasTable, Rows, Table};
use crate::causal::{Commit, Commits, Dot};
use crate::dag::{Cbor, RelPath};
use crate::ledger::{Nodes, Position, Storage};
use crate::{Error, Result};

/// The prefix of the keys that belong to `dir` itself. No name is empty, so these sort before those of
/// its subdirectories, and the whole subtree shares the prefix `dir.sort_key()`.
pub fn directory_key(dir: &RelPath) -> Vec<u8> {
    [dir.sort_key(), &[0]].concat()
}

/// The directory of a key made by [`directory_key`], and what follows it.
pub fn split_directory_key(key: &[u8]) -> Result<(RelPath, &[u8])> {
    let end = (0..key.len()).find(|&at| key[at] == 0 && (at == 0 || key[at - 1] == 0));
    let end = end.ok_or_else(|| Error::damaged("a key names no directory"))?;
    Ok((RelPath::from_sort_key(&key[..end]).map_err(Error::damaged)?, &key[end + 1..]))
}

fn position_key(at: &Position) -> Vec<u8> {
    [at.dir.sort_key(), &[0], at.digits()].concat()
}

fn dot_key(dot: Dot) -> Vec<u8> {
    [dot.writer.0, dot.counter, dot.stamp].map(u64::to_be_bytes).concat()
}

/// The positions where the disk may not show what the ledger holds, in order and without overlap.
pub fn touched(rows: &impl Rows) -> Result<Vec<Position>> {
    let mut positions: Vec<Position> = Vec::new();
    rows.each(Table::Touched, &[], |key, _| {
        let (dir, digits) = split_directory_key(key)?;
        let at = Position::new(dir, digits).map_err(Error::damaged)?;
        if !positions.last().is_some_and(|last| last.contains(&at)) {
            positions.push(at);
        }
        Ok(())
    })?;
    Ok(positions)
}

impl<T: HasTable> Nodes for T {
    fn node(&self, at: &Position) -> Result<Option<Vec<u8>>> {
        self.get(Table::Nodes, &position_key(at))
    }
}

impl Commits for super::View {
    fn commit(&self, dot: Dot) -> Result<Option<Commit>> {
        self.value(Table::Commits, &dot_key(dot))
    }
}

impl Commits for Txn<'_> {
    fn commit(&self, dot: Dot) -> Result<Option<Commit>> {
        self.value(Table::Commits, &dot_key(dot))
    }
}

impl Storage for Txn<'_> {
    fn put_node(&mut self, at: &Position, bytes: Option<&[u8]>) -> Result<()> {
        match bytes {
            Some(bytes) => self.put(Table::Nodes, &position_key(at), bytes),
            None => self.remove(Table::Nodes, &position_key(at)),
        }
    }

    fn put_commit(&mut self, commit: &Commit) -> Result<()> {
        self.put(Table::Commits, &dot_key(commit.dot), &commit.encode())
    }

    fn touch(&mut self, at: &Position) -> Result<()> {
        self.put(Table::Touched, &position_key(at), &[])
    }

    fn clear_ledger(&mut self) -> Result<()> {
        [Table::Nodes, Table::Commits, Table::Touched].into_iter().try_for_each(|table| self.clear(table))
    }
}
