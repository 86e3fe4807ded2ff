//! Reading history back, one sync at a time.

use std::collections::HashMap;
use std::io;

use super::{Event, Log, Occasion, batch_name, batch_numbers, slot_name};
use crate::Result;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::Folder;
use crate::folder::spot::Area;
use crate::folder::sys::Dir;
use crate::ledger::Version;
use crate::store::BatchId;

/// One sync, or other command, that changed the folder.
pub struct Episode {
    pub occasion: Occasion,
    batches: Vec<BatchId>,
}

/// A displaced file that history still has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    pub batch: BatchId,
    pub slot: u32,
}

#[derive(Clone, Debug)]
pub struct Logged {
    pub path: RelPath,
    pub event: Event,
    pub kept: Option<Kept>,
}

impl Logged {
    /// The file or symlink that this change put out of its place. A conflict's marker is neither.
    pub fn displaced(&self) -> Option<&Version> {
        self.event.before.as_ref().filter(|before| self.event.slot.is_some() && before.value.is_leaf())
    }
}

impl Event {
    /// Whether this event, in `dir`, changed `within` or something beneath it.
    pub(super) fn concerns(&self, dir: &RelPath, within: &RelPath) -> bool {
        dir.join(&self.name).starts_with(within)
            || self.moved_from.as_ref().is_some_and(|from| from.starts_with(within))
    }
}

impl Folder {
    /// The history of each file system in the folder that has one and is mounted.
    pub(super) fn histories(&self) -> Result<Vec<(RelPath, Dir)>> {
        let mut histories = Vec::new();
        for mount in self.store.view()?.state.all_mounts() {
            match self.area(&mount, Area::History) {
                Ok(history) => histories.push((mount, history)),
                Err(error) if error.kind() == io::ErrorKind::NotFound || !mount.is_root() => {}
                Err(error) => return Err(error).doing(|| "read history"),
            }
        }
        Ok(histories)
    }

    pub fn open_batch(&self, id: &BatchId) -> io::Result<Dir> {
        self.area(&id.mount, Area::History)?.child(&batch_name(id.number))
    }

    /// Oldest first, also if the clock went back.
    pub fn episodes(&self) -> Result<Vec<Episode>> {
        let mut batches = Vec::new();
        for (mount, history) in self.histories()? {
            for number in batch_numbers(&history).doing(|| "read history")? {
                // A batch that was rescued without its log has only files, for someone to look through.
                if let Ok(log) = history.child(&batch_name(number)).and_then(|batch| Log::open(&batch)) {
                    batches.push((BatchId { number, mount: mount.clone() }, log.occasion));
                }
            }
        }
        batches.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut episodes, mut index) = (Vec::new(), HashMap::new());
        for (id, occasion) in batches {
            let at = *index.entry(occasion.id).or_insert_with(|| {
                episodes.push(Episode { occasion, batches: Vec::new() });
                episodes.len() - 1
            });
            episodes[at].batches.push(id);
        }
        Ok(episodes)
    }
}

impl Episode {
    /// What it changed at or beneath `within`, in order. A log that is cut short gives what it has.
    pub fn changes(&self, folder: &Folder, within: &RelPath) -> Result<Vec<Logged>> {
        let mut changes = Vec::new();
        for id in &self.batches {
            let batch = folder.open_batch(id).doing(|| "read history")?;
            for (dir, events) in Log::open(&batch).doing(|| "read history")?.map_while(io::Result::ok) {
                for event in events.into_iter().filter(|event| event.concerns(&dir, within)) {
                    let slot = event.slot.filter(|&slot| batch.stat(&slot_name(slot)).is_ok());
                    let kept = slot.map(|slot| Kept { batch: id.clone(), slot });
                    changes.push(Logged { path: dir.join(&event.name), event, kept });
                }
            }
        }
        Ok(changes)
    }
}
