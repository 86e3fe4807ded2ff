//! A replica's state, in redb. Values are plain bytes in our own versioned encoding.

mod backend;
mod ledger;
mod posts;
mod rows;
mod state;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use ledger::{directory_key, split_directory_key, touched};
use parking_lot::RwLock;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
pub use rows::{Rows, Table, decode};
pub use state::{BatchId, State, Trust};

use self::backend::LazyFile;
use self::rows::{Bytes, HasTable, guarded, with_checksum};
use crate::dag::Cbor;
use crate::error::Doing;
use crate::gossip::Posts;
use crate::{Error, Result};

/// Names the encodings, the hash and the chunker.
pub const FORMAT: u64 = 1;
const ROWS: TableDefinition<Bytes, Bytes> = TableDefinition::new("rows");
const FORMAT_KEY: &[u8] = b"format";
const STATE_KEY: &[u8] = b"state";
/// The kernel caches the file as well, so this need hold little more than the upper pages.
const CACHE_BYTES: usize = 4 << 20;

pub struct Store {
    /// Locked for writing only to compact or check.
    database: RwLock<Database>,
    file: Option<LazyFile>,
    failed: AtomicBool,
}

/// When a transaction reaches the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Now,
    /// With the next durable one, or on closing. For work that can be done again.
    Later,
    /// It is rolled back: a dry run.
    Never,
}

impl Store {
    /// Makes a store in `file`, which is empty, or in memory.
    pub fn create(file: Option<File>, state: &State) -> Result<Self> {
        let store = Self::with_backend(file)?;
        store.transact(Durability::Now, |txn| {
            txn.put(Table::Top, FORMAT_KEY, &FORMAT.encode())?;
            txn.put(Table::Top, STATE_KEY, &state.encode())
        })?;
        Ok(store)
    }

    /// The caller holds the replica's lock.
    pub fn open(file: File) -> Result<Self> {
        let store = Self::with_backend(Some(file))?;
        match store.rows()?.value(Table::Top, FORMAT_KEY)? {
            Some(FORMAT) => Ok(store),
            Some(found) => Err(Error::StoreVersion { found, supported: FORMAT }),
            None => Err(Error::damaged("it names no format")),
        }
    }

    fn with_backend(file: Option<File>) -> Result<Self> {
        let file = file.map(LazyFile::new).transpose().doing(|| "open the replica's store")?;
        let repaired = Arc::new(AtomicBool::new(false));
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_repair_callback({
            let repaired = repaired.clone();
            move |_| repaired.store(true, Ordering::Relaxed)
        });
        let database = guarded(|| match file.clone() {
            Some(file) => builder.create_with_backend(file),
            None => builder.create_with_backend(redb::backends::InMemoryBackend::new()),
        })?;
        let store = Self { database: RwLock::new(database), file, failed: AtomicBool::new(false) };
        if repaired.load(Ordering::Relaxed) {
            // Saves repairing again at each start. On a full disk the first write reports the failure.
            let _ = store.release();
        }
        Ok(store)
    }

    fn release(&self) -> Result<()> {
        self.file.iter().try_for_each(LazyFile::release).doing(|| "write to the replica's store")
    }

    /// Whether a write has failed. redb then refuses all use until the store is opened again.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// The rows as they are now, without the [`State`], which takes long to read where there are many members.
    pub fn glance(&self) -> Result<impl Rows + Posts + use<>> {
        self.rows()
    }

    fn rows(&self) -> Result<ReadRows> {
        let txn = guarded(|| self.database.read().begin_read())?;
        guarded(|| txn.open_table(ROWS)).map(ReadRows)
    }

    /// The store as it is now. Later transactions do not change it.
    pub fn view(&self) -> Result<View> {
        let rows = self.rows()?;
        Ok(View { state: read_state(&rows)?, rows })
    }

    /// Runs `change` as one transaction, which is rolled back if it fails.
    pub fn write<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Txn<'_>, &mut State) -> Result<T>,
    ) -> Result<T> {
        self.transact(durability, |txn| {
            let mut state = read_state(txn)?;
            let result = change(txn, &mut state)?;
            txn.put(Table::Top, STATE_KEY, &state.encode()).map(|()| result)
        })
    }

    fn transact<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Txn<'_>) -> Result<T>,
    ) -> Result<T> {
        let result = self.release().and_then(|()| {
            let mut txn = guarded(|| self.database.read().begin_write())?;
            if durability == Durability::Later {
                guarded(|| txn.set_durability(redb::Durability::None))?;
            }
            let result = change(&mut Txn(guarded(|| txn.open_table(ROWS))?))?;
            match durability {
                Durability::Now | Durability::Later => guarded(|| txn.commit())?,
                Durability::Never => guarded(|| txn.abort())?,
            }
            Ok(result)
        });
        self.failed.fetch_or(matches!(result, Err(Error::Io { .. })), Ordering::Relaxed);
        result
    }

    /// Checks redb's own pages, which hold what no row does, such as the free space. It is skipped
    /// while a view is open.
    pub fn check_pages(&self) -> Result<()> {
        let sound = guarded(|| match self.database.write().check_integrity() {
            Err(redb::DatabaseError::TransactionInProgress) => Ok(true),
            other => other,
        })?;
        if sound { Ok(()) } else { Err(Error::damaged("a page does not match its checksum")) }
    }

    /// Gives free space back to the file system, unless a view is open.
    pub fn shrink(&self) -> Result<()> {
        // Compacting a damaged file may never end.
        self.check_pages()?;
        self.release()?;
        guarded(|| match self.database.write().compact(redb::CompactionMode::Maximum) {
            Err(redb::CompactionError::TransactionInProgress) => Ok(()),
            other => other.map(drop),
        })
    }
}

fn read_state(rows: &impl Rows) -> Result<State> {
    rows.value(Table::Top, STATE_KEY)?.ok_or_else(|| Error::damaged("its top row is missing"))
}

struct ReadRows(redb::ReadOnlyTable<Bytes, Bytes>);

impl HasTable for ReadRows {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes> {
        &self.0
    }
}

/// The store at one moment.
pub struct View {
    pub state: State,
    rows: ReadRows,
}

impl HasTable for View {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes> {
        &self.rows.0
    }
}

impl View {
    pub fn tree(&self) -> crate::ledger::Tree<'_> {
        self.state.ledger.tree(self)
    }
}

pub struct Txn<'a>(redb::Table<'a, Bytes, Bytes>);

impl HasTable for Txn<'_> {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes> {
        &self.0
    }
}

impl Txn<'_> {
    pub fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        let key = table.key(key);
        guarded(|| self.0.insert(&key[..], &with_checksum(&key, value)[..]).map(drop))
    }

    pub fn remove(&mut self, table: Table, key: &[u8]) -> Result<()> {
        guarded(|| self.0.remove(&table.key(key)[..]).map(drop))
    }

    pub fn clear(&mut self, table: Table) -> Result<()> {
        let (first, end) = ([table as u8], [table as u8 + 1]);
        guarded(|| self.0.retain_in(&first[..]..&end[..], |_, _| false))
    }
}
