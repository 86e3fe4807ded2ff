//! Small files that come in pieces, over several trips. An apply takes such a file only whole, so the
//! pieces wait in the store.

use super::known::Kind;
use super::record::Stretch;
use crate::Result;
use crate::dag::Cbor;
use crate::dag::cbor::cbor_struct;
use crate::store::{Durability, Rows, Store, Table};

/// Nothing in it is checked until the apply has it all.
pub struct Scrap {
    pub missing: Vec<Stretch>,
    /// As long as the file.
    pub bytes: Vec<u8>,
}
cbor_struct!(Scrap { missing, bytes });

fn key(id: u64) -> Vec<u8> {
    Kind::Scrap.key(&id.to_be_bytes())
}

impl Scrap {
    pub fn new(size: u64) -> Self {
        Self { missing: vec![(0, size)], bytes: vec![0; size as usize] }
    }

    pub fn read(rows: &impl Rows, id: u64) -> Result<Option<Self>> {
        rows.value(Table::Bundles, &key(id))
    }

    pub fn keep(&self, store: &Store, id: u64) -> Result<()> {
        store.write(Durability::Later, |txn, _| txn.put(Table::Bundles, &key(id), &self.encode()))
    }

    /// A piece that is not within the file is left out.
    pub fn add(&mut self, start: u64, piece: &[u8]) {
        let end = start.saturating_add(piece.len() as u64);
        let Some(place) = self.bytes.get_mut(start as usize..end as usize) else { return };
        place.copy_from_slice(piece);
        let around = |&(from, to): &Stretch| [(from, to.min(start)), (from.max(end), to)];
        self.missing = self.missing.iter().flat_map(around).filter(|(from, to)| from < to).collect();
    }
}

/// The content of which there are pieces, in ascending order.
pub fn ids(rows: &impl Rows) -> Result<Vec<u64>> {
    let keys = rows.keys(Table::Bundles, &Kind::Scrap.key(&[]))?;
    Ok(keys.iter().filter_map(|key| key.last_chunk().copied().map(u64::from_be_bytes)).collect())
}

pub fn discard(store: &Store, ids: &[u64]) -> Result<()> {
    store.write(Durability::Later, |txn, _| {
        ids.iter().try_for_each(|&id| txn.remove(Table::Bundles, &key(id)))
    })
}
