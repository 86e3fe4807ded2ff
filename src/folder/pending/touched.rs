//! Reading the names at the touched positions, a slice at a time.

use std::collections::BTreeMap;

use super::Item;
use crate::Result;
use crate::dag::ranges::joined;
use crate::dag::{Name, RelPath};
use crate::folder::checkout;
use crate::folder::record::Record;
use crate::folder::select::{Selection, Within};
use crate::ledger::{Entries, Entry, FAN_OUT, Link, Nodes, Position, align, deeper, leaves_from};
use crate::store::Rows;

/// Names are handed over about this many at a time, in order, so that similar files travel together.
const SLICE: usize = 1024;

/// The touched positions of one directory and those beneath it.
#[derive(Default)]
pub struct Touched {
    here: Vec<Position>,
    pub below: BTreeMap<Name, Touched>,
}

impl Drop for Touched {
    fn drop(&mut self) {
        deeper(|| self.below.clear());
    }
}

impl Touched {
    pub fn new(positions: &[Position]) -> Self {
        let mut top = Self::default();
        for run in positions.chunk_by(|a, b| a.dir == b.dir) {
            let dir = run[0].dir.names().fold(&mut top, |parent, name| parent.below.entry(name).or_default());
            dir.here.extend_from_slice(run);
        }
        top
    }

    /// One position, for a look at its own directory.
    pub fn only(at: Position) -> Self {
        Self { here: vec![at], below: BTreeMap::new() }
    }

    pub(super) fn append_all(&self, positions: &mut Vec<Position>) {
        positions.extend_from_slice(&self.here);
        self.below.values().for_each(|below| deeper(|| below.append_all(positions)));
    }

    /// The touched positions of `dir`, and those of the subdirectories to go through, without overlap.
    pub(super) fn positions(&self, dir: &RelPath) -> Vec<Position> {
        let mut positions = self.here.clone();
        positions.extend(self.below.keys().map(|name| Position::around(dir.clone(), name)));
        positions.sort();
        positions.dedup_by(|next, kept| kept.contains(next));
        positions
    }

    /// Visits the touched names of `dir`, whose link is `link`, in slices, each with the positions it covers.
    pub fn slices(
        &self,
        rows: &(impl Rows + Nodes),
        selection: &Selection,
        dir: &RelPath,
        link: Option<&Link>,
        visit: VisitSlice<'_>,
    ) -> Result<()> {
        let within = selection.within(rows, dir);
        let mut emit = |entries, positions| emit_slice(rows, &within, entries, positions, visit);
        let (mut entries, mut positions) = (Entries::new(), Vec::new());
        let wanted = self.positions(dir);
        if wanted.is_empty() {
            return Ok(());
        }
        leaves_from(rows, &Position::of(dir.clone()), link, &wanted, &mut |at, mut leaf| {
            entries.append(&mut leaf);
            positions.push(at.clone());
            if entries.len() < SLICE {
                Ok(())
            } else {
                emit(std::mem::take(&mut entries), std::mem::take(&mut positions))
            }
        })?;
        if positions.is_empty() { Ok(()) } else { emit(entries, positions) }
    }
}

type VisitSlice<'a> = &'a mut dyn FnMut(Vec<Item>, Vec<Position>) -> Result<()>;

/// Pairs the entries at `positions` with their records. Where the ledger has dropped names there can be
/// any number of records, and the slice is then cut smaller.
fn emit_slice<R: Rows + Nodes>(
    rows: &R,
    within: &Within<'_, R>,
    mut entries: Entries,
    mut positions: Vec<Position>,
    visit: VisitSlice<'_>,
) -> Result<()> {
    let mut records = Vec::new();
    for keys in joined(positions.iter().map(Position::keys)) {
        let most = if positions[0].can_split() {
            (4 * SLICE).saturating_sub(records.len()).max(SLICE)
        } else {
            usize::MAX
        };
        let Some(mut more) = checkout::records_up_to(rows, &positions[0].dir, keys, most)? else {
            if let [only] = &positions[..] {
                positions = (0..FAN_OUT).map(|digit| only.part(digit)).collect();
            }
            let later = positions.split_off(positions.len() / 2);
            let (first, second) =
                entries.into_iter().partition(|(name, _)| name.key() < *later[0].keys().start());
            drop(records);
            return emit_slice(rows, within, first, positions, visit)
                .and_then(|()| emit_slice(rows, within, second, later, visit));
        };
        records.append(&mut more);
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    records.sort_by(|a, b| a.0.cmp(&b.0));
    let item = |(name, entry, record): (_, Option<Entry>, Option<Record>)| {
        let (entry, record) = (entry.unwrap_or_default(), record.unwrap_or_default());
        Ok(Item { allowance: within.allowance(&name, &entry, &record)?, name, entry, record })
    };
    visit(align(entries, records).map(item).collect::<Result<_>>()?, positions)
}
