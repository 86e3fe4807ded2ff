//! Exceptions to the `[want]` rules, one file at a time.

use crate::Result;
use crate::dag::cbor::cbor_enum;
use crate::dag::{Cbor, RelPath};
use crate::ledger::{Position, Storage};
use crate::store::{Rows, Table, Txn};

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
