//! Carrying records along with a directory that was renamed.

use std::io;

use super::counts::Counts;
use crate::Result;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::checkout::{self, Updates};
use crate::folder::history::{Event, Events};
use crate::folder::record::{Record, Shown};
use crate::ledger::{Position, Storage, Value};
use crate::store::{Txn, View};

pub struct Renamed {
    pub from: RelPath,
    pub to: RelPath,
    /// The directory's own going, for the log.
    pub left: Events,
}

/// Moves the records that were beneath the directory `before`. The log reads as if each file had moved by itself.
pub fn carry(
    before: &View,
    txn: &mut Txn<'_>,
    updates: &mut Updates,
    Renamed { from, to, left }: &Renamed,
    mut log: impl FnMut(&Events) -> io::Result<()>,
) -> Result<Counts> {
    let mut counts = Counts::default();
    checkout::beneath(before, from, |old_dir, mut records| {
        let new_dir = to.concat(&old_dir.strip_prefix(from).unwrap_or_default());
        records.retain(|(_, record)| record.value() != Some(&Value::Tombstone) || !record.copies.is_empty());
        let (mut arrived, mut left) = (Vec::new(), Vec::new());
        for (name, record) in &records {
            let Some(shown) = record.main.as_ref().filter(|shown| *shown.value() != Value::Tombstone) else {
                continue;
            };
            let event = Event::at(name.clone());
            let moved_from = shown.value().is_leaf().then(|| old_dir.join(name));
            match moved_from {
                Some(_) => counts.moved += 1,
                None => left.push(Event { before: Some(shown.version.clone()), ..event.clone() }),
            }
            arrived.push(Event { after: Some(shown.value().id()), moved_from, ..event });
        }
        updates
            .set(&old_dir, records.iter().map(|(name, _)| (name.clone(), Record::showing(Shown::absent()))));
        updates.set(&new_dir, records);
        // What the ledger does not have at the new path must be found, and removed.
        txn.touch(&Position::of(new_dir.clone()))?;
        log(&(new_dir, arrived)).and_then(|()| log(&(old_dir, left))).doing(|| "log a move")?;
        updates.spill(txn)
    })?;
    log(left).map(|()| counts).doing(|| "log a move")
}
