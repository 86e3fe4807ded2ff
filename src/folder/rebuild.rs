//! The way back from a damaged store. Nothing in the old one is believed, and no file is changed.
//!
//! The new store has a new writer and no history, so at its first sync it adopts the peer's ledger.
//! Files that equal a version there are recorded as that version, and any other is kept beside it.

use std::collections::BTreeMap;
use std::path::Path;

use super::checkout::Updates;
use super::history::{admit, batch_numbers, micros_now};
use super::record::{COPY_INFIX, ConflictCopy, CopyName, Record, Shown};
use super::spot::{Area, Spot};
use super::sys::{Dir, Kind};
use super::{Folder, STORE_FILE};
use crate::Result;
use crate::dag::{Name, RelPath, STATE_DIR, digest};
use crate::error::Doing;
use crate::ledger::{Content, Value, Version};
use crate::store::{BatchId, Durability, Trust};

#[derive(Default)]
pub struct Rebuilt {
    /// The old store's name in `.puente`, if there was one.
    pub set_aside: Option<String>,
    /// Batches that were found in the stage, and are now in history.
    pub rescued: u64,
    /// Copies that were kept aside, and whose path could not be told. They stay where they are.
    pub strays: Vec<Spot>,
}

/// The caller holds the replica's lock.
pub fn rebuild(path: &Path, name: &str) -> Result<Rebuilt> {
    let (plain, mut rebuilt) = (Folder::ephemeral(path, &[])?, Rebuilt::default());
    let mut survey =
        Survey { folder: &plain, mounts: Vec::new(), aside: Vec::new(), records: BTreeMap::new() };
    survey.walk();
    // Only the old store knew which of their files are staged, and which are the user's.
    for mount in &survey.mounts {
        let Ok(stage) = plain.area(mount, Area::Stage) else { continue };
        for number in batch_numbers(&stage).doing(|| "read the stage")? {
            admit(&plain, &stage, &BatchId { number, mount: mount.clone() })
                .doing(|| "move a batch to history")?;
            rebuilt.rescued += 1;
        }
    }
    let failed = || "set the damaged store aside";
    let state_dir = plain.root.child(STATE_DIR.as_bytes()).doing(failed)?;
    if state_dir.find(STORE_FILE.as_bytes()).doing(failed)?.is_some() {
        let aside = rebuilt.set_aside.insert(format!("{STORE_FILE}.damaged-{}", micros_now()));
        state_dir.rename(STORE_FILE.as_bytes(), &state_dir, aside.as_bytes()).doing(failed)?;
    }
    Folder::create(path, name)?;
    let Survey { mounts, aside, records, .. } = survey;
    Folder::open(path, &[])?.store.write(Durability::Now, |txn, state| {
        state.trust = Trust::Adopting;
        state.mounts = mounts.into_iter().filter(|mount| !mount.is_root()).collect();
        let mut updates = Updates::default();
        for ((dir, name), record) in records {
            updates.set_one(&dir, name, record);
        }
        updates.finish(txn)
    })?;
    Ok(Rebuilt { strays: aside, ..rebuilt })
}

/// A walk that finds what only the store knew: the mounts, and the conflict copies.
struct Survey<'a> {
    folder: &'a Folder,
    mounts: Vec<RelPath>,
    /// Copies in `.puente/conflicts` whose directory has not been met yet.
    aside: Vec<Spot>,
    records: BTreeMap<(RelPath, Name), Record>,
}

impl Survey<'_> {
    /// What cannot be read is passed over here, and reported by the next scan.
    fn walk(&mut self) {
        let mut waiting = vec![(RelPath::ROOT, None)];
        while let Some((path, parent_device)) = waiting.pop() {
            let Ok(dir) = self.folder.root.descend(&path) else { continue };
            let Ok(stat) = dir.stat(b".") else { continue };
            if stat.is_mount || parent_device != Some(stat.device) {
                self.enter_mount(&path);
            }
            for name in valid_names(&dir) {
                if dir.stat(name.as_bytes()).is_ok_and(|stat| stat.kind == Kind::Directory) {
                    waiting.push((path.join(&name), Some(stat.device)));
                } else if CopyName::could_be(name.as_bytes()) {
                    self.claim(&path, CopyName { name, aside: None });
                }
            }
            let mut aside = std::mem::take(&mut self.aside);
            aside.retain(|spot| {
                !self.claim(&path, CopyName { name: spot.name.clone(), aside: Some(spot.dir.clone()) })
            });
            self.aside = aside;
        }
    }

    fn enter_mount(&mut self, mount: &RelPath) {
        self.mounts.push(mount.clone());
        let names =
            self.folder.area(mount, Area::Conflicts).map(|area| valid_names(&area)).unwrap_or_default();
        self.aside.extend(names.into_iter().map(|name| Spot {
            dir: mount.clone(),
            area: Some(Area::Conflicts),
            name,
        }));
    }

    /// Records `at` as a copy of a name in `dir`, if it is one. A spelling alone never makes it one: the
    /// name of a copy holds the id of its version, and that must be the id of what is in it.
    fn claim(&mut self, dir: &RelPath, at: CopyName) -> bool {
        let spelled = at.name.as_bytes();
        let Some(infix) = memchr::memmem::rfind(spelled, COPY_INFIX) else { return false };
        let Ok(name) = Name::new(&spelled[..infix]) else { return false };
        let (ending, path_tag) =
            (String::from_utf8_lossy(&spelled[infix..]), CopyName::path_tag(dir, &name, at.aside.is_some()));
        if !ending.contains(&path_tag) {
            return false;
        }
        let shown = self.read(&Spot::of(dir, &name, Some(&at)), ending.ends_with(".deleted"));
        let Some(shown) =
            shown.filter(|shown| ending.contains(&format!("-{:.4}{path_tag}", shown.value().id())))
        else {
            return false;
        };
        self.records.entry((dir.clone(), name)).or_default().copies.push(ConflictCopy { at, shown });
        true
    }

    fn read(&self, spot: &Spot, marker: bool) -> Option<Shown> {
        let (dir, name) = (self.folder.dir_of(spot).ok()?, spot.name.as_bytes());
        let stat = dir.stat(name).ok()?;
        let size = stat.print.size;
        let version = match stat.kind {
            Kind::File if marker && size == 0 => Version::ABSENT,
            Kind::File => {
                let hash = digest(&dir.open_file(name).ok()?, size, &|_| ()).ok()?.id;
                Version {
                    value: Value::File(Content { hash, size }),
                    mode: stat.print.mode,
                    mtime: stat.print.mtime,
                }
            }
            Kind::Symlink => Version::bare(Value::Symlink(dir.read_link(name).ok()?)),
            Kind::Directory | Kind::Special => return None,
        };
        Some(Shown::new(version, stat.print, false))
    }
}

fn valid_names(dir: &Dir) -> Vec<Name> {
    dir.names().unwrap_or_default().iter().filter_map(|name| Name::new(name).ok()).collect()
}
