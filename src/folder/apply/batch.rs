//! A batch: changes that are staged together, flushed together and placed together.
//!
//! Its directory in `.puente/stage` holds the plan and numbered slots. A slot holds what was staged
//! until it is placed, and then whatever that displaced.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::heritage::Heritage;
use crate::Result;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::{Name, RelPath};
use crate::error::Doing;
use crate::folder::Folder;
use crate::folder::attributes::Replicated;
use crate::folder::flush::flush_tree;
use crate::folder::history::{Occasion, batch_name, micros_now};
use crate::folder::record::{CopyName, Record, Shown};
use crate::folder::sequence::SequenceWriter;
use crate::folder::spot::Area;
use crate::folder::sys::Dir;
use crate::ledger::{Attribute, Timestamp, Version};
use crate::store::{BatchId, Durability};

pub const PLAN: &[u8] = b"plan";

/// One step on the disk. `copy` is `None` for the path itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// With no slot, it was staged inside its new directory, and is placed with that.
    Put {
        copy: Option<CopyName>,
        slot: Option<u32>,
        shown: Shown,
    },
    Remove {
        copy: Option<CopyName>,
        slot: u32,
    },
    /// Renames a file or a whole directory that is leaving its own path.
    Move {
        from: RelPath,
        shown: Shown,
    },
    Adjust(Version),
    Forget,
    /// Removes a file for good, and its record with it. It is no deletion.
    Discard {
        slot: u32,
    },
    /// Sets owners, ACLs or xattrs.
    Give {
        under: Replicated,
        attributes: Vec<Attribute>,
    },
}
cbor_enum!(Action {
    0 => Put { copy, slot, shown }, 1 => Remove { copy, slot }, 2 => Move { from, shown }, 3 => Adjust(version), 4 => Forget,
    5 => Discard { slot }, 6 => Give { under, attributes },
});

impl Action {
    /// Whether it changes the names in its directory, and so the mtime.
    pub fn renames(&self) -> bool {
        !matches!(self, Self::Put { slot: None, .. } | Self::Adjust(_) | Self::Forget | Self::Give { .. })
    }
}

/// What to do for one name, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: Name,
    /// As it was when the change was planned.
    pub record: Record,
    pub actions: Vec<Action>,
    /// Whether it brings in a merge.
    pub merged: bool,
}
cbor_struct!(Change { name, record, actions, merged });

/// A directory that changes are made in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub path: RelPath,
    /// Whatever else is found at the path is left alone.
    pub inode: u64,
    pub mode: u16,
    /// Set if it is to end with another mtime than its record has.
    pub mtime: Option<Timestamp>,
}
cbor_struct!(Site { path, inode, mode, mtime });

/// The plan is an [`Occasion`] and then these. A new directory is put before what is in it, and an old
/// one is removed after.
pub type Group = (Site, Vec<Change>);

/// A batch that is being staged.
pub struct Batch {
    pub id: BatchId,
    pub dir: Dir,
    slots: AtomicU32,
    plan: Mutex<Plan>,
}

/// Groups finish staging in any order, and are written in the order of their tickets.
struct Plan {
    writer: io::Result<SequenceWriter>,
    next: usize,
    early: BTreeMap<usize, Group>,
    actions: usize,
}

/// A batch whose staged files and plan are durable.
pub struct FlushedBatch {
    pub id: BatchId,
    pub dir: Dir,
}

impl Batch {
    /// Begins a batch on `mount` with a number above `last`, which it then is.
    pub fn begin_after(
        folder: &Folder,
        last: &mut u64,
        mount: &RelPath,
        occasion: &Occasion,
    ) -> Result<Self> {
        if !mount.is_root() && !folder.store.view()?.state.mounts.contains(mount) {
            folder.store.write(Durability::Now, |_, state| Ok(state.mounts.insert(mount.clone())))?;
        }
        *last = micros_now().max(*last + 1);
        let id = BatchId { number: *last, mount: mount.clone() };
        Self::begin(folder, id, occasion).doing(|| format!("stage files in {mount}/.puente"))
    }

    fn begin(folder: &Folder, id: BatchId, occasion: &Occasion) -> io::Result<Self> {
        let (stage, name) = (folder.ensure_area(&id.mount, Area::Stage)?, batch_name(id.number));
        stage.make_dir(&name, 0o700)?;
        let dir = stage.child(&name)?;
        Heritage::clear(&dir)?;
        let mut writer = SequenceWriter::create(&dir, PLAN)?;
        writer.push(occasion)?;
        let plan = Plan { writer: Ok(writer), next: 0, early: BTreeMap::new(), actions: 0 };
        Ok(Self { id, dir, slots: AtomicU32::new(0), plan: Mutex::new(plan) })
    }

    pub fn new_slot(&self) -> u32 {
        self.slots.fetch_add(1, Relaxed)
    }

    /// Each ticket from zero up must be used once.
    pub fn add(&self, ticket: usize, group: Group) {
        let plan = &mut *self.plan.lock();
        plan.actions += group.1.len();
        plan.early.insert(ticket, group);
        while let Some(group) = plan.early.remove(&plan.next) {
            plan.next += 1;
            if let Ok(writer) = &mut plan.writer
                && (!group.1.is_empty() || group.0.mtime.is_some())
                && let Err(error) = writer.push(&group)
            {
                plan.writer = Err(error);
            }
        }
    }

    pub fn flush(self, folder: &Folder) -> io::Result<FlushedBatch> {
        let plan = self.plan.into_inner();
        plan.writer?.finish()?;
        flush_tree(&folder.area(&self.id.mount, Area::Stage)?, &self.dir, plan.actions)?;
        Ok(FlushedBatch { id: self.id, dir: self.dir })
    }
}
