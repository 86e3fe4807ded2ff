//! The content that this replica carries for others. A file has its hash for a name only once it is whole,
//! checked and durable, so the directory needs no index.

use std::collections::BTreeSet;
use std::io;

use super::Folder;
use super::apply::{partial_hash, partial_name};
use super::spot::{Area, Spot};
use crate::dag::{Hash, Name, RelPath, digest};

/// Ends the name of a file that has not all arrived.
pub(super) const UNFINISHED: &[u8] = b".part";

/// A file in the cargo area.
pub struct Stowed {
    /// The start of its hash.
    pub hash: u64,
    pub bytes: u64,
    name: Vec<u8>,
}

impl Spot {
    /// Where this content is if it is carried.
    pub fn in_cargo(hash: Hash) -> Self {
        let name = Name::new(&partial_name(hash)).expect("hex digits are a name");
        Self { dir: RelPath::ROOT, area: Some(Area::Cargo), name }
    }
}

impl Folder {
    /// The starts of the hashes of all that is carried whole.
    pub fn cargo(&self) -> BTreeSet<u64> {
        let names = self.area(&RelPath::ROOT, Area::Cargo).and_then(|area| area.names()).unwrap_or_default();
        names.iter().filter_map(|name| partial_hash(name)).collect()
    }

    /// Those, and the files that have arrived in part.
    pub fn stowed(&self) -> Vec<Stowed> {
        let Ok(area) = self.area(&RelPath::ROOT, Area::Cargo) else { return Vec::new() };
        let stowed = |name: Vec<u8>| {
            let hash = partial_hash(name.strip_suffix(UNFINISHED).unwrap_or(&name))?;
            Some(Stowed { hash, bytes: area.stat(&name).ok()?.print.size, name })
        };
        area.names().unwrap_or_default().into_iter().filter_map(stowed).collect()
    }

    /// Reads a whole file, and says whether it differs from its hash. One that cannot be read may be sound.
    pub fn has_rotted(&self, file: &Stowed) -> bool {
        let read =
            || digest(&self.area(&RelPath::ROOT, Area::Cargo)?.open_file(&file.name)?, file.bytes, &|_| ());
        !file.name.ends_with(UNFINISHED) && read().is_ok_and(|read| partial_name(read.id) != file.name)
    }

    pub fn unstow(&self, file: &Stowed) -> io::Result<()> {
        self.area(&RelPath::ROOT, Area::Cargo)?.remove_file(&file.name)
    }
}
