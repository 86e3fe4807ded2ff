//! Rows of plain bytes in one redb table. A key starts with its table's number, and a value ends with
//! a checksum, since redb verifies its own only when it repairs.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use redb::ReadableTable;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::dag::Cbor;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub enum Table {
    /// The format version, and the [`State`](super::State).
    Top = 0,
    /// Position to encoded node.
    Nodes = 1,
    /// Dot to commit.
    Commits = 2,
    /// Positions where the disk may not show what the ledger holds.
    Touched = 3,
    /// Directory and lowest name key to a page of records.
    Checkout = 4,
    /// Directory to its fingerprint when the checkout last knew all of its names.
    Listings = 5,
    /// Large file's hash to its recipe.
    Recipes = 6,
    /// Large file's hash and a path that shows it.
    Holders = 7,
    /// What has been said once already.
    Notices = 8,
    /// Paths and values of files that rotted, and wait for good bytes.
    Rotten = 9,
    /// Directory to its ignore file, as the last scan read it.
    Ignores = 10,
    /// Path to its exception from the rules on what is fetched.
    Pins = 11,
    /// Slot to post.
    Posts = 20,
    /// Path that a request is to bring here, to the pin that it had before.
    Requested = 21,
    /// What is known of peers from bundles, by a kind that `bundle` gives.
    Bundles = 40,
    /// Path and version id to the compressed bytes of a version that may be an ancestor in a merge.
    Ancestors = 50,
    /// Path to the list of those that it has.
    AncestorLists = 51,
    /// Paths with a version to keep once it is shown.
    AncestorsDue = 52,
    /// Path to the last attempt at merging it, and why that failed.
    Unmerged = 53,
}

impl Table {
    pub(super) fn key(self, key: &[u8]) -> Vec<u8> {
        [&[self as u8], key].concat()
    }
}

pub(super) type Bytes = &'static [u8];
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>;

/// Reading, in a view or in a transaction.
pub trait Rows {
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the rows from `first` on whose keys start with `prefix`, in order.
    fn scan(&self, table: Table, prefix: &[u8], first: &[u8], visit: Visit<'_>) -> Result<()>;

    /// The greatest key that starts with `prefix` and is at most `last`.
    fn floor(&self, table: Table, prefix: &[u8], last: &[u8]) -> Result<Option<Vec<u8>>>;

    fn value<T: Cbor>(&self, table: Table, key: &[u8]) -> Result<Option<T>> {
        self.get(table, key)?.map(|bytes| decode(&bytes)).transpose()
    }

    fn each(
        &self,
        table: Table,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(table, prefix, prefix, &mut |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    fn keys(&self, table: Table, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        self.each(table, prefix, |key, _| {
            keys.push(key.to_vec());
            Ok(())
        })?;
        Ok(keys)
    }

    fn any(&self, table: Table, prefix: &[u8]) -> Result<bool> {
        let mut found = false;
        self.scan(table, prefix, prefix, &mut |_, _| {
            found = true;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }
}

pub fn decode<T: Cbor>(stored: &[u8]) -> Result<T> {
    T::decode(stored).map_err(Error::damaged)
}

/// Gives [`Rows`] to whatever holds a redb table.
pub trait HasTable {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes>;
}

impl<T: HasTable> Rows for T {
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = table.key(key);
        let row = guarded(|| self.table().get(&key[..]))?;
        row.map(|row| verified(&key, bytes(&row)?).map(Vec::from)).transpose()
    }

    fn scan(&self, table: Table, prefix: &[u8], first: &[u8], visit: Visit<'_>) -> Result<()> {
        let (prefix, first) = (table.key(prefix), table.key(first));
        let mut rows = guarded(|| self.table().range(&first[..]..))?;
        while let Some((key, value)) = guarded(|| rows.next().transpose())?
            && let key = bytes(&key)?
            && key.starts_with(&prefix)
            && visit(&key[1..], verified(key, bytes(&value)?)?)?.is_continue()
        {}
        Ok(())
    }

    fn floor(&self, table: Table, prefix: &[u8], last: &[u8]) -> Result<Option<Vec<u8>>> {
        let (prefix, last) = (table.key(prefix), table.key(last));
        let row = guarded(|| self.table().range(&prefix[..]..=&last[..])?.next_back().transpose())?;
        row.map(|(key, _)| Ok(bytes(&key)?.get(1..).unwrap_or_default().to_vec())).transpose()
    }
}

/// Even this slices a page by offsets that are read from it.
fn bytes<'a>(stored: &'a redb::AccessGuard<'_, Bytes>) -> Result<&'a [u8]> {
    guarded(|| Ok::<_, redb::Error>(stored.value()))
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(value, xxh3_64(key)).to_le_bytes()
}

pub(super) fn with_checksum(key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &checksum(key, value)].concat()
}

fn verified<'a>(key: &[u8], stored: &'a [u8]) -> Result<&'a [u8]> {
    match stored.split_last_chunk() {
        Some((value, sum)) if *sum == checksum(key, value) => Ok(value),
        _ => Err(Error::damaged("a row does not match its checksum")),
    }
}

/// Calls redb, which may panic on a file that was altered behind its back.
pub(super) fn guarded<T, E: Into<redb::Error>>(call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};
    let failed = |source| Error::Io { action: "use the replica's store".into(), source };
    match quietly(call).map(|result| result.map_err(Into::into)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(redb::Error::Io(source))) if !matches!(source.kind(), InvalidData | UnexpectedEof) => {
            Err(failed(source))
        }
        Ok(Err(redb::Error::PreviousIo)) => {
            Err(failed(std::io::Error::other("an earlier write to it failed")))
        }
        Ok(Err(other)) => Err(Error::damaged(other)),
        Err(_) => Err(Error::damaged("a page is malformed")),
    }
}

/// Catches a panic in `call`, and keeps its message from the user. Other panics are printed as ever.
fn quietly<T>(call: impl FnOnce() -> T) -> std::thread::Result<T> {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !EXPECTED.get() {
                print(panic);
            }
        }));
    });
    let before = EXPECTED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    EXPECTED.set(before);
    result
}
