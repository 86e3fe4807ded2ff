//! The checkout in the store. A directory's records are packed into pages by name key, so that reading
//! a folder is quick, and one change among a million siblings rewrites one page.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::ops::{ControlFlow, RangeInclusive};

use super::record::Record;
use super::sys::Fingerprint;
use crate::dag::{Cbor, Hash, Name, Recipe, RelPath};
use crate::ledger::{Content, Position, Storage, align};
use crate::store::{Rows, Table, Txn, decode, directory_key, split_directory_key};
use crate::{Error, Result};

/// About 7 KB when full.
const MAX_PAGE: usize = 64;
/// A larger file has its recipe stored and is fetched chunk by chunk. Others travel whole, in packs.
pub const LARGE_FILE: u64 = 1 << 20;
pub const ALL_KEYS: RangeInclusive<u64> = 0..=u64::MAX;

/// In ascending order of name.
pub type Records = Vec<(Name, Record)>;

fn page_key(dir: &RelPath, lowest: u64) -> Vec<u8> {
    [dir.sort_key(), &[0], &lowest.to_be_bytes()].concat()
}

fn lowest_of(key: &[u8]) -> Result<u64> {
    key.last_chunk()
        .map(|bytes| u64::from_be_bytes(*bytes))
        .ok_or_else(|| Error::damaged("a key is cut short"))
}

/// The lowest key of the page that would hold `key`.
fn page_for(rows: &impl Rows, dir: &RelPath, key: u64) -> Result<u64> {
    if key == 0 {
        return Ok(0);
    }
    rows.floor(Table::Checkout, &directory_key(dir), &page_key(dir, key))?
        .map_or(Ok(0), |found| lowest_of(&found))
}

fn page(rows: &impl Rows, dir: &RelPath, lowest: u64) -> Result<Records> {
    Ok(rows.value(Table::Checkout, &page_key(dir, lowest))?.unwrap_or_default())
}

/// Visits the pages of `dir` from the one that starts at `first`, still encoded, each with its lowest key.
pub fn pages(
    rows: &impl Rows,
    dir: &RelPath,
    first: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (prefix, first) = (directory_key(dir), page_key(dir, first));
    rows.scan(Table::Checkout, &prefix, &first, &mut |key, page| visit(lowest_of(key)?, page))
}

/// The records of the names in `dir` whose keys are in `keys`.
pub fn records(rows: &impl Rows, dir: &RelPath, keys: RangeInclusive<u64>) -> Result<Records> {
    records_up_to(rows, dir, keys, usize::MAX).map(Option::unwrap_or_default)
}

/// Like [`records`], with `None` if that means reading more than `most`.
pub fn records_up_to(
    rows: &impl Rows,
    dir: &RelPath,
    keys: RangeInclusive<u64>,
    most: usize,
) -> Result<Option<Records>> {
    let mut records = Records::new();
    pages(rows, dir, page_for(rows, dir, *keys.start())?, |lowest, page| {
        if lowest > *keys.end() || records.len() > most {
            return Ok(ControlFlow::Break(()));
        }
        records.append(&mut decode(page)?);
        Ok(ControlFlow::Continue(()))
    })?;
    if records.len() > most {
        return Ok(None);
    }
    if keys != ALL_KEYS {
        records.retain(|(name, _)| keys.contains(&name.key()));
    }
    records.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Some(records))
}

/// Visits every record beneath `dir`, a page at a time, parents first.
pub fn beneath(
    rows: &impl Rows,
    dir: &RelPath,
    mut visit: impl FnMut(RelPath, Records) -> Result<()>,
) -> Result<()> {
    rows.each(Table::Checkout, dir.sort_key(), |key, page| visit(split_directory_key(key)?.0, decode(page)?))
}

/// Finds records one by one, keeping the pages of the last directory.
#[derive(Default)]
pub struct Finder {
    dir: RelPath,
    /// By their lowest keys.
    pages: BTreeMap<u64, Records>,
}

impl Finder {
    /// `rows` must be the same at each call.
    pub fn find(&mut self, rows: &impl Rows, dir: &RelPath, name: &Name) -> Result<Option<&Record>> {
        if self.dir != *dir || self.pages.len() > 128 {
            *self = Self { dir: dir.clone(), pages: BTreeMap::new() };
        }
        let key = name.key();
        if self.at_hand(key, name).is_none() {
            let lowest = page_for(rows, dir, key)?;
            if let btree_map::Entry::Vacant(unread) = self.pages.entry(lowest) {
                unread.insert(page(rows, dir, lowest)?);
            }
        }
        Ok(self.at_hand(key, name))
    }

    fn at_hand(&self, key: u64, name: &Name) -> Option<&Record> {
        let (_, records) = self.pages.range(..=key).next_back()?;
        records.binary_search_by(|(other, _)| other.cmp(name)).ok().map(|index| &records[index].1)
    }
}

/// The record for `path`; an empty one if there is none.
pub fn record(rows: &impl Rows, path: &RelPath) -> Result<Record> {
    let Some((dir, name)) = path.split() else { return Ok(Record::default()) };
    Ok(Finder::default().find(rows, &dir, &name)?.cloned().unwrap_or_default())
}

/// The fingerprint that `dir` had when its records were last known to hold all of its names.
pub fn listing(rows: &impl Rows, dir: &RelPath) -> Result<Option<Fingerprint>> {
    rows.value(Table::Listings, dir.sort_key())
}

pub fn set_listing(txn: &mut Txn<'_>, dir: &RelPath, print: Option<Fingerprint>) -> Result<()> {
    match print {
        Some(print) => txn.put(Table::Listings, dir.sort_key(), &print.encode()),
        None => txn.remove(Table::Listings, dir.sort_key()),
    }
}

pub fn recipe(rows: &impl Rows, hash: Hash) -> Result<Option<Recipe>> {
    rows.value(Table::Recipes, &hash.0)
}

pub fn put_recipe(txn: &mut Txn<'_>, hash: Hash, recipe: &Recipe) -> Result<()> {
    txn.put(Table::Recipes, &hash.0, &recipe.encode())
}

/// The large files that the folder shows, each with a path that shows it.
pub fn large_files(rows: &impl Rows, prefix: &[u8]) -> Result<Vec<(Content, RelPath)>> {
    let mut files = Vec::new();
    rows.each(Table::Holders, prefix, |_, row| decode(row).map(|file| files.push(file)))?;
    Ok(files)
}

/// Changes to records, gathered so that each page is written once. An empty record removes one.
#[derive(Default)]
pub struct Updates {
    waiting: BTreeMap<RelPath, BTreeMap<Name, Record>>,
    count: usize,
    /// Large files that have lost a holder.
    released: BTreeSet<Hash>,
}

impl Updates {
    pub fn set(&mut self, dir: &RelPath, records: impl IntoIterator<Item = (Name, Record)>) {
        let waiting = self.waiting.entry(dir.clone()).or_default();
        self.count -= waiting.len();
        waiting.extend(records);
        self.count += waiting.len();
    }

    pub fn set_one(&mut self, dir: &RelPath, name: Name, record: Record) {
        match self.waiting.get_mut(dir) {
            Some(waiting) => self.count += usize::from(waiting.insert(name, record).is_none()),
            None => self.set(dir, [(name, record)]),
        }
    }

    /// A record as it will be once all that is waiting is written.
    pub fn record(&self, rows: &impl Rows, dir: &RelPath, name: &Name) -> Result<Record> {
        let waiting = self.waiting.get(dir).and_then(|waiting| waiting.get(name));
        waiting.map_or_else(|| record(rows, &dir.join(name)), |record| Ok(record.clone()))
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether it is time to write, for the sake of memory.
    pub fn is_large(&self) -> bool {
        self.count >= 4096
    }

    pub fn spill(&mut self, txn: &mut Txn<'_>) -> Result<()> {
        if self.is_large() { self.write(txn) } else { Ok(()) }
    }

    pub fn write(&mut self, txn: &mut Txn<'_>) -> Result<()> {
        self.count = 0;
        for (dir, changes) in std::mem::take(&mut self.waiting).into_iter().filter(|(_, c)| !c.is_empty()) {
            set_listing(txn, &dir, None)?;
            let mut changes: Vec<_> = changes.into_iter().map(|change| (change.0.key(), change)).collect();
            changes.sort_unstable_by_key(|(key, _)| *key);
            while let Some((highest, _)) = changes.last() {
                let lowest = page_for(txn, &dir, *highest)?;
                let start = changes.partition_point(|(key, _)| *key < lowest);
                self.write_page(
                    txn,
                    &dir,
                    lowest,
                    changes.drain(start..).map(|(_, change)| change).collect(),
                )?;
            }
        }
        Ok(())
    }

    /// Writes all that is waiting, and drops the recipes of files that are no longer here.
    pub fn finish(mut self, txn: &mut Txn<'_>) -> Result<()> {
        self.write(txn)?;
        for hash in self.released {
            if !txn.any(Table::Holders, &hash.0)? {
                txn.remove(Table::Recipes, &hash.0)?;
            }
        }
        Ok(())
    }

    fn write_page(
        &mut self,
        txn: &mut Txn<'_>,
        dir: &RelPath,
        lowest: u64,
        mut changes: Records,
    ) -> Result<()> {
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut records = Records::with_capacity(changes.len());
        for (name, old, new) in align(page(txn, dir, lowest)?, changes) {
            if let Some(new) = &new {
                self.index_large_files(txn, dir, &name, old.as_ref(), new)?;
                if old.as_ref().and_then(Record::directory).is_some() && new.directory().is_none() {
                    txn.remove(Table::Ignores, dir.join(&name).sort_key())?;
                }
            }
            records.extend(new.or(old).filter(|record| !record.is_empty()).map(|record| (name, record)));
        }
        if records.is_empty() {
            return txn.remove(Table::Checkout, &page_key(dir, lowest));
        }
        if records.len() <= MAX_PAGE {
            return txn.put(Table::Checkout, &page_key(dir, lowest), &records.encode());
        }
        let mut keys: Vec<u64> = records.iter().map(|(name, _)| name.key()).collect();
        let mut split: BTreeMap<u64, Records> = BTreeMap::new();
        let records: Vec<_> = keys.iter().copied().zip(records).collect();
        keys.sort_unstable();
        keys[0] = lowest;
        let starts: Vec<u64> =
            keys.iter().copied().step_by(keys.len().div_ceil(keys.len().div_ceil(MAX_PAGE))).collect();
        for (key, record) in records {
            split.entry(starts[starts.partition_point(|&start| start <= key) - 1]).or_default().push(record);
        }
        split.iter().try_for_each(|(start, records)| {
            txn.put(Table::Checkout, &page_key(dir, *start), &records.encode())
        })
    }

    fn index_large_files(
        &mut self,
        txn: &mut Txn<'_>,
        dir: &RelPath,
        name: &Name,
        old: Option<&Record>,
        new: &Record,
    ) -> Result<()> {
        let large = |content: &Content| content.size > LARGE_FILE;
        let key = |content: Content| [&content.hash.0[..], dir.join(name).sort_key()].concat();
        for content in old.into_iter().flat_map(Record::contents).filter(large) {
            self.released.insert(content.hash);
            txn.remove(Table::Holders, &key(content))?;
        }
        (new.contents().filter(large)).try_for_each(|content| {
            txn.put(Table::Holders, &key(content), &(content, dir.join(name)).encode())
        })
    }

    /// Drops the records of `path` and all beneath it. What is there then supersedes nothing, and what
    /// is missing is fetched again.
    pub fn forget(&mut self, txn: &mut Txn<'_>, rows: &impl Rows, path: &RelPath) -> Result<()> {
        if let Some((dir, name)) = path.split() {
            txn.touch(&Position::around(dir.clone(), &name))?;
            self.set(&dir, [(name, Record::default())]);
        }
        beneath(rows, path, |dir, records| {
            self.set(&dir, records.into_iter().map(|(name, _)| (name, Record::default())));
            txn.touch(&Position::of(dir))?;
            self.spill(txn)
        })
    }
}
