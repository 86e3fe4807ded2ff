//! The mass-deletion guard. It acts in the scan, so held deletions never enter the ledger.

use crate::folder::record::Record;
use crate::ledger::Value;
use crate::store::State;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    /// Deleting more than this share of the files, from 0 to 1, and more than `files`, is held.
    pub share: f64,
    pub files: u64,
    /// So is deleting every one of at least this many.
    pub all_of: u64,
}

impl Default for Guard {
    fn default() -> Self {
        Self { share: 0.5, files: 20, all_of: 5 }
    }
}

impl Guard {
    /// Judges the deletions since the last sync. A replica that has never synced has nothing to delete from.
    pub fn check(&self, state: &State) -> Result<()> {
        self.check_count(state, state.deleted, state.deleted_of)
    }

    pub(super) fn check_count(&self, state: &State, deleted: u64, of: u64) -> Result<()> {
        let of = of.max(deleted);
        if !state.ledger.members.0.is_empty() && self.holds(deleted, of) {
            return Err(Error::MassDelete { replica: state.author.name.clone(), deleted, of });
        }
        Ok(())
    }

    fn holds(&self, deleted: u64, of: u64) -> bool {
        (deleted > self.files && deleted as f64 > of as f64 * self.share)
            || (deleted > 0 && deleted >= of && of >= self.all_of.max(1))
    }
}

/// The files that one scan found gone, and those that it found new, by version.
#[derive(Default)]
pub(super) struct Turnover {
    gone: Vec<u64>,
    new: Vec<u64>,
    /// The new ones that are at a path whose deletion no peer has heard of.
    back: Vec<u64>,
}

impl Turnover {
    pub fn note(&mut self, old: &Record, new: &Record) {
        let (old, new) = (old.value().filter(|old| old.is_leaf()), new.value());
        match (old, new) {
            (old, Some(new)) if new.is_leaf() => self.new.extend((old != Some(new)).then(|| key(new))),
            (Some(old), Some(_)) => self.gone.push(key(old)),
            _ => {}
        }
    }

    pub fn note_return(&mut self, new: &Record) {
        self.back.extend(new.value().filter(|new| new.is_leaf()).map(key));
    }

    pub fn any_gone(&self) -> bool {
        !self.gone.is_empty()
    }

    /// How many files are gone and did not turn up elsewhere.
    pub fn deleted(&mut self) -> u64 {
        unmatched(&mut self.gone, &mut self.new)
    }

    /// How many deleted files are back. One that was only moved back had never been counted.
    pub fn returned(&mut self) -> u64 {
        unmatched(&mut self.back, &mut self.gone)
    }
}

fn key(value: &Value) -> u64 {
    value.content().map_or_else(|| value.id().0, |content| content.hash.short())
}

/// How many of `these` are left once each of `others` has taken away one that equals it.
fn unmatched(these: &mut [u64], others: &mut [u64]) -> u64 {
    if these.is_empty() {
        return 0;
    }
    these.sort_unstable();
    others.sort_unstable();
    let mut others = others.iter().peekable();
    let left = these.iter().filter(|&this| {
        while others.next_if(|&other| other < this).is_some() {}
        others.next_if_eq(&this).is_none()
    });
    left.count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_of_many_or_all_of_a_few_is_held() {
        let held = |(deleted, of)| Guard::default().holds(deleted, of);
        assert_eq!([(21, 41), (5, 5), (600, 1000)].map(held), [true; 3]);
        assert_eq!([(21, 42), (20, 21), (4, 4), (0, 0)].map(held), [false; 4]);
    }

    #[test]
    fn moved_files_do_not_count() {
        let mut turnover = Turnover { gone: vec![7, 3, 3, 9], new: vec![9, 1, 3], back: vec![9, 1] };
        assert_eq!((turnover.deleted(), turnover.returned()), (2, 1));
    }
}
