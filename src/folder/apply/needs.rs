//! What a pass will need, and which of it is already at home.

use std::collections::HashMap;
use std::sync::Arc;

use super::renames::{Directories, Renames};
use super::setback::Setbacks;
use super::tidy::partial_hash;
use crate::Result;
use crate::dag::cbor::Writer;
use crate::dag::{Cbor, Name, RelPath};
use crate::folder::Folder;
use crate::folder::checkout::{self, LARGE_FILE};
use crate::folder::git::Order;
use crate::folder::pending::Item;
use crate::folder::plan::Step;
use crate::folder::record::Shown;
use crate::folder::select::IGNORE_FILE;
use crate::folder::spot::{Area, Spot};
use crate::ledger::{Content, Value, Version};
use crate::store::{Rows, Table, View};

/// Looking for a smaller file at home costs about as much as fetching it.
const WORTH_FINDING: u64 = 256;
/// Reading one record costs about as much as fetching this many bytes.
const BYTES_PER_RECORD: u64 = 16;

/// Bounds memory. Files past this many are copied rather than moved, unless their directory is renamed.
const MAX_LEAVING: usize = 200_000;

/// A large file that is wanted.
pub struct Large {
    pub path: RelPath,
    pub content: Content,
    /// The file that it replaces.
    pub old: Option<(Spot, Content)>,
}

/// A file whose path is being deleted. The record is kept encoded, since there can be many.
struct Leaving {
    dir: Arc<RelPath>,
    name_and_shown: Box<[u8]>,
}

#[derive(Default)]
pub struct Needs {
    /// Names with steps that can be taken.
    pub names: u64,
    pub files: u64,
    pub bytes: u64,
    pub large: Vec<Large>,
    /// The starts of the hashes of the content that is wanted.
    wanted: Vec<u64>,
    leaving: HashMap<u64, Vec<Leaving>>,
    last_dir: Arc<RelPath>,
    at_home: HashMap<u64, Spot>,
    /// The bytes that have no old version to be a delta against.
    new_bytes: u64,
    pub directories: Directories,
    pub order: Order,
    /// Set for a pass that only renames these directories.
    pub renames: Renames,
    /// The ignore files that are to be made, replaced or removed.
    pub ignore_files: Vec<RelPath>,
}

fn version_key(version: &Version) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&version.encode())
}

/// The file at the path, which a new version is likely to resemble.
pub fn old_file(dir: &RelPath, item: &Item) -> Option<(Spot, Content)> {
    Some((Spot::of(dir, &item.name, None), item.record.value()?.content()?))
}

/// The content of a file that is not empty, if all that is to be done is to delete it.
pub fn deleted_content(item: &Item, steps: &[Step]) -> Option<Content> {
    let [Step::Show(version), ..] = steps else { return None };
    let plain = version.value == Value::Tombstone && item.record.copies.is_empty();
    item.record.value()?.content().filter(|content| plain && content.size > 0)
}

impl Needs {
    pub fn note(&mut self, dir: &RelPath, item: &Item, steps: &[Step], setbacks: &Setbacks) {
        self.names += 1;
        self.directories.note(dir, item, steps);
        if item.name == *IGNORE_FILE && steps.iter().any(|step| matches!(step, Step::Show(_))) {
            self.ignore_files.push(dir.join(&item.name));
        }
        for content in steps.iter().filter_map(|step| step.staged()?.value.content()) {
            self.wanted.extend((content.size > 0).then(|| content.hash.short()));
            if setbacks.missing.contains_key(&content.hash) {
                continue;
            }
            (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(content.size));
            if item.record.value().and_then(Value::content).is_none() {
                self.new_bytes = self.new_bytes.saturating_add(content.size);
            }
            if content.size > LARGE_FILE {
                self.large.push(Large { path: dir.join(&item.name), content, old: old_file(dir, item) });
            }
        }
        if deleted_content(item, steps).is_some()
            && self.leaving.len() < MAX_LEAVING
            && let Some(shown) = &item.record.main
        {
            if *self.last_dir != *dir {
                self.last_dir = Arc::new(dir.clone());
            }
            let mut encoded = Writer::default();
            encoded.array(2).put(&item.name).put(shown);
            let leaving = Leaving { dir: self.last_dir.clone(), name_and_shown: encoded.0.into() };
            self.leaving
                .entry(version_key(&shown.version))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(leaving);
        }
    }

    /// Call once every name is noted.
    pub fn sort(&mut self) {
        self.wanted.sort_unstable();
    }

    pub fn wants(&self, hash: u64) -> bool {
        self.wanted.binary_search(&hash).is_ok()
    }

    /// Whether the steps delete a file that a wanted one could be moved or copied from, or share chunks with.
    pub fn could_use(&self, item: &Item, steps: &[Step]) -> bool {
        let donates = |content: Content| content.size > LARGE_FILE && self.new_bytes > LARGE_FILE;
        deleted_content(item, steps)
            .is_some_and(|content| self.wants(content.hash.short()) || donates(content))
    }

    pub fn renaming(renames: Renames) -> Self {
        Self { renames, ..Self::default() }
    }

    /// Looks for the wanted content in the partial and cargo areas and, if that is worth the time or `thorough`
    /// is set, in the whole checkout.
    pub fn look_at_home(&mut self, folder: &Folder, view: &View, thorough: bool) -> Result<()> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        // A file that replaces another is more often an edit than a duplicate, and then costs little.
        let worthwhile = thorough
            || self.new_bytes.saturating_add(self.bytes / 8) / BYTES_PER_RECORD
                > view.state.ledger.tally().files;
        let worth_finding = |content: &Content| thorough || content.size >= WORTH_FINDING;
        if worthwhile && view.any(Table::Checkout, &[])? {
            checkout::beneath(view, &RelPath::ROOT, |dir, records| {
                for (name, record) in &records {
                    for (copy, shown) in record.places() {
                        if let Some(hash) = shown
                            .value()
                            .content()
                            .filter(worth_finding)
                            .map(|c| c.hash.short())
                            .filter(|&hash| self.wants(hash))
                        {
                            self.at_home.entry(hash).or_insert_with(|| Spot::of(&dir, name, copy));
                        }
                    }
                }
                Ok(())
            })?;
        }
        let partial = view.state.all_mounts().map(|mount| (mount, Area::Partial));
        for (mount, area) in partial.chain([(RelPath::ROOT, Area::Cargo)]) {
            for name in folder.area(&mount, area).and_then(|area| area.names()).unwrap_or_default() {
                if let (Some(hash), Ok(name)) =
                    (partial_hash(&name).filter(|&hash| self.wants(hash)), Name::new(&name))
                {
                    self.at_home.entry(hash).or_insert(Spot { dir: mount.clone(), area: Some(area), name });
                }
            }
        }
        Ok(())
    }

    pub fn at_home(&self, content: Content) -> Option<&Spot> {
        self.at_home.get(&content.hash.short())
    }

    /// Claims a file that is leaving its path and is exactly `version`, mode and mtime included.
    pub fn claim(&mut self, version: &Version) -> Option<(RelPath, Shown)> {
        if self.leaving.is_empty() {
            return None;
        }
        let leaving = self.leaving.get_mut(&version_key(version))?.pop()?;
        let (name, shown): (Name, Shown) = Cbor::decode(&leaving.name_and_shown).ok()?;
        (shown.version == *version).then(|| (leaving.dir.join(&name), shown))
    }
}
