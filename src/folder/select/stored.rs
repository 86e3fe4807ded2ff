//! The rules as the store remembers them.
//!
//! A name that the rules leave out is not kept among the touched ones, or every sync would look at it.
//! So whatever changes a rule here also touches all that the rule can bear on.

use std::collections::BTreeSet;

use super::IgnoreFile;
use crate::Result;
use crate::dag::cbor::Writer;
use crate::dag::{Cbor, Domain, Hash, RelPath};
use crate::folder::Rules;
use crate::ledger::{Position, Storage};
use crate::store::{Durability, Rows, Store, Table, Txn, split_directory_key};

const SETTINGS_KEY: &[u8] = b"selection";

/// Records what the ignore file in `dir` now says, or that there is none.
pub fn set_ignore_file(txn: &mut Txn<'_>, dir: &RelPath, file: Option<&IgnoreFile>) -> Result<()> {
    match file {
        Some(file) => txn.put(Table::Ignores, dir.sort_key(), &file.encode())?,
        None => txn.remove(Table::Ignores, dir.sort_key())?,
    }
    touch_beneath(txn, dir)
}

/// Notices that `[ignore]` or `[want]` has changed since the last work on this store.
pub fn follow_settings(store: &Store, rules: &Rules) -> Result<()> {
    let sum = (!rules.ignore.is_empty() || !rules.wants.is_everything())
        .then(|| Domain::Local.hash(&Writer::default().put(&rules.ignore).put(&rules.wants).0));
    if store.view()?.value::<Hash>(Table::Top, SETTINGS_KEY)? == sum {
        return Ok(());
    }
    store.write(Durability::Later, |txn, _| {
        match sum {
            Some(sum) => txn.put(Table::Top, SETTINGS_KEY, &sum.encode())?,
            None => txn.remove(Table::Top, SETTINGS_KEY)?,
        }
        touch_beneath(txn, &RelPath::ROOT)
    })
}

fn touch_beneath(txn: &mut Txn<'_>, dir: &RelPath) -> Result<()> {
    positions_beneath(txn, dir)?.iter().try_for_each(|at| txn.touch(at))
}

/// The whole of `dir`, and of each directory beneath it in the ledger or the checkout, in order.
pub fn positions_beneath(rows: &impl Rows, dir: &RelPath) -> Result<Vec<Position>> {
    let mut directories = BTreeSet::new();
    for table in [Table::Nodes, Table::Checkout] {
        rows.each(table, dir.sort_key(), |key, _| {
            directories.insert(split_directory_key(key)?.0);
            Ok(())
        })?;
    }
    Ok(directories.into_iter().map(Position::of).collect())
}
