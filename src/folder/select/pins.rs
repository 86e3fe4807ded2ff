//! Exceptions to the `[want]` rules, one file at a time.

use std::collections::BTreeMap;

use super::{Holding, Listed, Wants};
use crate::dag::cbor::cbor_enum;
use crate::dag::{Cbor, RelPath};
use crate::folder::Work;
use crate::ledger::{Ledger, Position, Storage};
use crate::store::{Durability, Rows, Table, Txn};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// Every version of it is fetched. It was made here, or asked for.
    Kept,
    /// None is. It was dropped.
    Dropped,
}
cbor_enum!(Pin { 0 => Kept, 1 => Dropped });

pub fn get(rows: &impl Rows, path: &RelPath) -> Result<Option<Pin>> {
    rows.value(Table::Pins, path.sort_key())
}

/// Pins the file at `path`, or with `None` leaves it to the rules. The next apply looks at it again.
/// No file is removed.
pub fn set(txn: &mut Txn<'_>, path: &RelPath, pin: Option<Pin>) -> Result<()> {
    match pin {
        Some(pin) => txn.put(Table::Pins, path.sort_key(), &pin.encode())?,
        None => txn.remove(Table::Pins, path.sort_key())?,
    }
    path.split().map_or(Ok(()), |(dir, name)| txn.touch(&Position::around(dir, &name)))
}

/// Sees to it that a file which is here stays up to date, whatever the rules say of it.
pub fn keep(txn: &mut Txn<'_>, wants: &Wants, path: &RelPath, size: u64) -> Result<()> {
    let skipped = get(txn, path)?.map_or_else(|| !wants.wants(path, size), |pin| pin == Pin::Dropped);
    if skipped { set(txn, path, Some(Pin::Kept)) } else { Ok(()) }
}

impl Work<'_> {
    /// Keeps every file at and beneath `paths` that is not ignored. Returns each, with whether it is missing.
    pub fn keep(&self, paths: &[RelPath]) -> Result<BTreeMap<RelPath, bool>> {
        let (selection, view, mut files) = (self.selection()?, self.folder.store.view()?, BTreeMap::new());
        self.folder.store.write(Durability::Now, |txn, _| {
            let mut visit = |file: Listed| {
                if let Some(size) = file.size().filter(|_| file.holding != Holding::Ignored) {
                    keep(txn, &self.rules.wants, &file.path, size)?;
                    files.insert(file.path, file.holding.is_missing());
                }
                Ok(())
            };
            paths.iter().try_for_each(|path| selection.list(&view, path, &mut visit))
        })?;
        Ok(files)
    }
}

/// Forgets the pins of files that no longer exist.
pub fn collect(txn: &mut Txn<'_>, ledger: &Ledger) -> Result<()> {
    for key in txn.keys(Table::Pins, &[])? {
        let path = RelPath::from_sort_key(&key).map_err(Error::damaged)?;
        if !ledger.tree(&*txn).entry(&path)?.is_live() {
            txn.remove(Table::Pins, &key)?;
        }
    }
    Ok(())
}
