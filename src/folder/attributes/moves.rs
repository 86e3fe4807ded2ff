//! Taking attributes along when a file is renamed on a replica whose disk does not show them.
//!
//! A scan finds the two halves of a rename in any order, so they are matched once it has committed both.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use super::{Replicated, note};
use crate::Result;
use crate::dag::{Domain, RelPath};
use crate::folder::checkout::{self, Finder, Records, Updates};
use crate::folder::record::{Record, Shown};
use crate::folder::{Work, random, sys};
use crate::ledger::{Attribute, Edits, Register, Value};
use crate::store::{State, Txn, View, decode};

#[derive(Default)]
pub struct Moves {
    /// By inode. It stays empty in a folder that has no attributes.
    left: HashMap<u64, Departure>,
    /// The directories that have a new name.
    entered: BTreeSet<RelPath>,
}

struct Departure {
    shown: Shown,
    attributes: Vec<Attribute>,
}

fn present(record: &Record) -> Option<&Shown> {
    record.main.as_ref().filter(|shown| *shown.value() != Value::Tombstone)
}

impl Moves {
    /// Takes each name that a scan writes, with its register from `before`.
    pub fn note(
        &mut self,
        replicated: Replicated,
        dir: &RelPath,
        [old, new]: [&Record; 2],
        before: &Register,
    ) {
        match (present(old), present(new)) {
            (None, Some(_)) if !self.entered.contains(dir) => drop(self.entered.insert(dir.clone())),
            (Some(shown), None) => {
                let is_on_disk = |attribute: &Attribute| {
                    let mark = shown.marks.as_ref().and_then(|marks| marks.get(&attribute.key, replicated));
                    replicated.covers(&attribute.key) && mark.is_some_and(|mark| mark.met)
                };
                if !before.attributes().all(is_on_disk) {
                    let attributes = before.attributes().cloned().collect();
                    self.left.insert(shown.print.inode, Departure { shown: shown.clone(), attributes });
                }
            }
            _ => {}
        }
    }

    /// Writes the attributes of each file that has left at its new path. `view` is from before the scan.
    pub fn finish(self, work: &Work<'_>, view: &View, txn: &mut Txn<'_>, state: &mut State) -> Result<()> {
        if self.left.is_empty() {
            return Ok(());
        }
        let (mut edits, mut earlier, mut updates) = (Edits::default(), Finder::default(), Updates::default());
        for dir in &self.entered {
            checkout::pages(txn, dir, 0, |_, page| {
                for (name, record) in decode::<Records>(page)? {
                    if let Some(departure) = self.departure_of(&record)
                        && earlier.find(view, dir, &name)?.and_then(present).is_none()
                    {
                        edits.add(dir, [(name, (departure, record))]);
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let commit = state.author.next(Domain::Stamp.hash(&random()?.to_be_bytes()), sys::now().seconds);
        let (replicated, root, dot) = (work.rules.attributes, &work.folder.root, commit.dot);
        state.ledger.write(
            txn,
            &mut state.author,
            &commit,
            edits,
            |dir, name, entry, (from, mut record)| {
                entry.register.clear_attributes();
                for attribute in &from.attributes {
                    entry.register.write_attribute(dot, attribute.clone());
                }
                // What was changed on the disk since then still counts.
                let old = Record::showing(from.shown.clone());
                note(replicated, root, (dir, name), &old, &mut record, &mut entry.register, dot);
                updates.set_one(dir, name.clone(), record);
            },
        )?;
        updates.finish(txn)
    }

    /// An inode that is only used again has another mtime.
    fn departure_of(&self, record: &Record) -> Option<&Departure> {
        let now = present(record)?;
        let is_same =
            |it: &&Departure| it.shown.print.mtime == now.print.mtime && it.shown.value() == now.value();
        self.left.get(&now.print.inode).filter(is_same)
    }
}
