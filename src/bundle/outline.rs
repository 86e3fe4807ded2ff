//! The chunks of large files, remembered past their next edit, since a peer may still hold that version.

use std::collections::{BTreeMap, BTreeSet};

use super::ids::Ids;
use super::known::{Holdings, Kind};
use crate::Result;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Cbor, RelPath};
use crate::folder::checkout;
use crate::folder::history::micros_now;
use crate::store::{Durability, Rows, Store, Table, View, decode, directory_key};

/// How many old versions of a file are remembered although no peer has said that it holds them.
/// A bundle with one may still be on its way.
const UNCLAIMED_VERSIONS: usize = 4;

struct Outline {
    /// When it was first remembered.
    micros: u64,
    chunks: Ids,
}
cbor_struct!(Outline { micros, chunks });

fn prefix(path: &RelPath) -> Vec<u8> {
    Kind::Outline.key(&directory_key(path))
}

fn key(path: &RelPath, id: u64) -> Vec<u8> {
    [prefix(path), id.to_be_bytes().into()].concat()
}

/// A key's prefix, and the id.
fn split(key: &[u8]) -> (&[u8], u64) {
    key.split_last_chunk().map_or((key, 0), |(prefix, id)| (prefix, u64::from_be_bytes(*id)))
}

/// The chunks of those versions of the file at `path` that are among `held`.
pub fn chunks_at(rows: &impl Rows, path: &RelPath, held: &Ids) -> Result<Ids> {
    let mut chunks = Ids::default();
    rows.each(Table::Bundles, &prefix(path), |key, row| {
        if held.contains(split(key).1) {
            chunks.add(&decode::<Outline>(row)?.chunks);
        }
        Ok(())
    })?;
    Ok(chunks)
}

/// Remembers the large files that are here now, and forgets those that no peer is likely to hold.
pub fn refresh(store: &Store) -> Result<()> {
    let view = store.view()?;
    let files = checkout::large_files(&view, &[])?;
    let mut new =
        BTreeMap::from_iter(files.iter().map(|(content, path)| (key(path, content.hash.short()), content)));
    let paths = BTreeSet::from_iter(files.iter().map(|(_, path)| prefix(path)));
    let mut old = view.keys(Table::Bundles, &Kind::Outline.key(&[]))?;
    old.retain(|key| new.remove(key).is_none());
    let forgotten = unclaimed(&view, old, &paths)?;
    if new.is_empty() && forgotten.is_empty() {
        return Ok(());
    }
    store.write(Durability::Later, |txn, _| {
        for (key, content) in new {
            let Some(recipe) = checkout::recipe(txn, content.hash)? else { continue };
            let chunks = recipe.chunks().iter().filter_map(|chunk| Some(chunk.hash?.short())).collect();
            txn.put(Table::Bundles, &key, &Outline { micros: micros_now(), chunks }.encode())?;
        }
        forgotten.iter().try_for_each(|key| txn.remove(Table::Bundles, key))
    })
}

/// Those of the `old` keys that can go. `paths` has the prefixes of the large files that are here.
fn unclaimed(view: &View, mut old: Vec<Vec<u8>>, paths: &BTreeSet<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
    if !old.is_empty() {
        view.each(Table::Bundles, &Kind::Holdings.key(&[]), |_, row| {
            decode(row).map(|Holdings { large, .. }| old.retain(|key| !large.contains(split(key).1)))
        })?;
    }
    let mut forgotten = Vec::new();
    for versions in old.chunk_by(|a, b| split(a).0 == split(b).0) {
        let age = |key| Ok((view.value(Table::Bundles, key)?.map(|it: Outline| it.micros), key));
        let mut versions = versions.iter().map(|key| age(key)).collect::<Result<Vec<_>>>()?;
        versions.sort();
        let kept = if paths.contains(split(versions[0].1).0) { UNCLAIMED_VERSIONS } else { 0 };
        forgotten.extend(versions.iter().rev().skip(kept).map(|(_, key)| key.to_vec()));
    }
    Ok(forgotten)
}
