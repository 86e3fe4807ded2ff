//! Finding the names whose places do not show their registers. Only touched positions are read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::plan::{Step, plan};
use super::record::{Record, Shown};
use super::select::{Allowance, Selection, Within};
use super::{Rules, attributes, checkout};
use crate::Result;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::{Name, RelPath};
use crate::ledger::{
    Attribute, Entries, Entry, FAN_OUT, Link, Nodes, Position, Storage, Timestamp, Value, align, deeper,
    leaves_from,
};
use crate::store::{self, Durability, Rows, Store, Table};

/// Names are handed over about this many at a time, in order, so that similar files travel together.
const SLICE: usize = 1024;
/// With more unsettled names than this, a slice stays touched as a whole.
const FEW_UNSETTLED: usize = 8;

pub struct Item {
    pub name: Name,
    pub entry: Entry,
    pub record: Record,
    pub allowance: Allowance,
}

impl Item {
    /// The steps that the selection allows. Content that is not wanted is planned for as content that
    /// cannot be had, so what it supersedes stays.
    pub fn plan(&self, have: impl Fn(&Value) -> bool) -> Vec<Step> {
        match self.allowance {
            Allowance::Later | Allowance::Ignored => Vec::new(),
            _ => plan(&self.entry, &self.record, |value| self.wants(value) && have(value)),
        }
    }

    pub fn wants(&self, value: &Value) -> bool {
        match self.allowance {
            Allowance::Later | Allowance::Ignored => false,
            allowance => value.content().is_none_or(|it| allowance.fetches(it.size) || self.shows(value)),
        }
    }

    pub fn shows(&self, value: &Value) -> bool {
        self.record.places().any(|(_, shown)| shown.value() == value)
    }

    fn is_put_off(&self) -> bool {
        self.allowance == Allowance::Later && is_unsettled(&self.entry, &self.record)
    }

    fn is_allowed(&self) -> bool {
        !matches!(self.allowance, Allowance::Later | Allowance::Ignored)
    }

    /// The mtime that a directory is to get.
    pub fn due_mtime(&self) -> Option<Timestamp> {
        due_mtime(&self.entry, &self.record).filter(|_| self.is_allowed())
    }

    /// The owners, ACLs and xattrs that what is at the path is to get.
    pub fn due_attributes(&self) -> Vec<Attribute> {
        if self.is_allowed() { due_attributes(&self.entry, &self.record) } else { Vec::new() }
    }

    /// Whether there is something to do that takes no step.
    fn needs_care(&self) -> bool {
        self.is_occupied() || self.due_mtime().is_some() || !self.due_attributes().is_empty()
    }

    /// Whether a file is to have the name of a directory that could not be emptied. There is no step to
    /// take then, and yet the name is pending.
    pub fn is_occupied(&self) -> bool {
        self.record.directory().is_some_and(|shown| shown.kept)
            && !self.entry.is_directory()
            && self.entry.values().any(|value| value.is_leaf() && self.wants(value))
    }

    /// Whether its one version is a merge, and its places still show what went before.
    pub fn awaits_merge(&self) -> bool {
        let is_new = |value: &Value| self.record.value() != Some(value) || !self.record.copies.is_empty();
        let register = &self.entry.register;
        register.values().any(|value| register.is_merge(value) && is_new(value)) && !self.entry.in_conflict()
    }

    /// `None` if the name is not pending: `steps` change only its record, or only a directory's mtime is due.
    pub fn effect(&self, steps: &[Step]) -> Option<Effect> {
        let adjusted = || (!self.due_attributes().is_empty()).then_some(Effect::Adjust);
        if self.is_occupied() {
            Some(Effect::Update)
        } else {
            Effect::of(&self.record, steps).or_else(adjusted)
        }
    }
}

/// Whether an apply with no selection would have something to do for a name.
pub fn is_unsettled(entry: &Entry, record: &Record) -> bool {
    !plan(entry, record, |_| true).is_empty()
        || due_mtime(entry, record).is_some()
        || !due_attributes(entry, record).is_empty()
}

fn due_mtime(entry: &Entry, record: &Record) -> Option<Timestamp> {
    let shown = record.directory().filter(|shown| !shown.kept && entry.is_directory())?;
    entry.register.directory_mtime().filter(|&mtime| mtime != shown.version.mtime)
}

/// A pending path's old file gets none.
fn due_attributes(entry: &Entry, record: &Record) -> Vec<Attribute> {
    let is_live =
        |shown: &&Shown| shown.marks.is_some() && entry.values().any(|value| value == shown.value());
    record
        .main
        .as_ref()
        .filter(is_live)
        .map(|shown| attributes::due(&entry.register, shown))
        .unwrap_or_default()
}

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

    fn append_all(&self, positions: &mut Vec<Position>) {
        positions.extend_from_slice(&self.here);
        self.below.values().for_each(|below| deeper(|| below.append_all(positions)));
    }

    /// The touched positions of `dir`, and those of the subdirectories to go through, without overlap.
    fn positions(&self, dir: &RelPath) -> Vec<Position> {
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

/// Joins ranges that are in order where they touch.
fn joined(ranges: impl Iterator<Item = RangeInclusive<u64>>) -> Vec<RangeInclusive<u64>> {
    let mut joined: Vec<RangeInclusive<u64>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if last.end().checked_add(1) == Some(*range.start()) => {
                *last = *last.start()..=*range.end()
            }
            _ => joined.push(range),
        }
    }
    joined
}

pub type Unsettled<'a> = &'a mut (dyn FnMut(&RelPath, &Item, &[Step]) -> Result<()> + Send);

/// Visits each name that has steps left to take or needs other care. Returns positions that cover those names, and
/// the ones that `selection` puts off.
/// Directories are read on all cores, and visited one at a time, each before those beneath it.
pub fn survey(
    rows: &(impl Rows + Nodes + Sync),
    selection: &Selection,
    root: Option<&Link>,
    touched: &Touched,
    visit: Unsettled<'_>,
) -> Result<Vec<Position>> {
    let found = Mutex::new((visit, Vec::new()));
    survey_directory(rows, selection, &RelPath::ROOT, root, touched, &found)?;
    let (_, mut unsettled) = found.into_inner();
    unsettled.sort();
    unsettled.dedup_by(|next, kept| kept.contains(next));
    Ok(unsettled)
}

fn survey_directory(
    rows: &(impl Rows + Nodes + Sync),
    selection: &Selection,
    dir: &RelPath,
    link: Option<&Link>,
    touched: &Touched,
    found: &Mutex<(Unsettled<'_>, Vec<Position>)>,
) -> Result<()> {
    if selection.ignores(dir, true) {
        return Ok(());
    }
    if !selection.scope.reaches(dir) {
        touched.append_all(&mut found.lock().1);
        return Ok(());
    }
    let (mut links, mut unsettled, mut mostly_unsettled) = (BTreeMap::new(), Vec::new(), true);
    touched.slices(rows, selection, dir, link, &mut |items, positions| {
        let planned = items.iter().map(|item| (item, item.plan(|_| true)));
        let planned: Vec<_> =
            planned.filter(|(item, steps)| !steps.is_empty() || item.needs_care()).collect();
        if !planned.is_empty() {
            let (visit, _) = &mut *found.lock();
            planned.iter().try_for_each(|(item, steps)| visit(dir, item, steps))?;
        }
        let left = planned.iter().map(|(item, _)| *item).chain(items.iter().filter(|it| it.is_put_off()));
        let left: Vec<&Item> = left.collect();
        if left.len() > FEW_UNSETTLED {
            unsettled.extend(positions);
        } else {
            mostly_unsettled = false;
            unsettled.extend(left.iter().map(|item| Position::around(dir.clone(), &item.name)));
        }
        let children = items.into_iter().filter_map(|item| Some((item.name, item.entry.child?)));
        links.extend(children.filter(|(name, _)| touched.below.contains_key(name)));
        Ok(())
    })?;
    found.lock().1.extend(if mostly_unsettled { touched.positions(dir) } else { unsettled });
    touched.below.par_iter().try_for_each(|(name, below)| {
        let link = links.get(name).map(|link| &**link);
        deeper(|| survey_directory(rows, selection, &dir.join(name), link, below, found))
    })
}

/// Replaces the touched positions `before` with those that a survey left `unsettled`.
pub fn narrow(store: &Store, before: &[Position], unsettled: &[Position]) -> Result<()> {
    if before == unsettled {
        return Ok(());
    }
    store.write(Durability::Later, |txn, _| {
        txn.clear(Table::Touched)?;
        unsettled.iter().try_for_each(|at| txn.touch(at))
    })
}

/// What a sync does to one path, as people would say it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Create,
    Update,
    Delete,
    /// Only the mode, the mtime or another attribute changes.
    Adjust,
    /// A conflict copy appears.
    Conflict,
    /// A conflict copy goes.
    Resolve,
}
cbor_enum!(Effect { 0 => Create, 1 => Update, 2 => Delete, 3 => Adjust, 4 => Conflict, 5 => Resolve });

impl Effect {
    /// `None` if the steps change only the record.
    pub fn of(record: &Record, steps: &[Step]) -> Option<Self> {
        let exists = record.value().is_some_and(|value| *value != Value::Tombstone);
        let added = steps.iter().find(|step| matches!(step, Step::AddCopy(_)));
        added.into_iter().chain(steps).find_map(|step| match step {
            Step::Show(version) if version.value == Value::Tombstone => exists.then_some(Self::Delete),
            Step::Show(_) => Some(if exists { Self::Update } else { Self::Create }),
            Step::Adjust(_) => Some(Self::Adjust),
            Step::AddCopy(_) => Some(Self::Conflict),
            Step::RemoveCopy(_) => Some(Self::Resolve),
            Step::Forget => None,
        })
    }
}

/// A path that does not show what the ledger holds yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub path: RelPath,
    pub effect: Effect,
}
cbor_struct!(Pending { path, effect });

/// The pending paths in `rows`, in order, and the positions that were and remain touched.
fn list(
    rows: &(impl Rows + Nodes + Sync),
    rules: &Rules,
    root: Option<&Link>,
) -> Result<(Vec<Pending>, [Vec<Position>; 2])> {
    let (touched, mut pending) = (store::touched(rows)?, Vec::new());
    let selection = Selection::read(rows, rules)?;
    let unsettled = survey(rows, &selection, root, &Touched::new(&touched), &mut |dir, item, steps| {
        pending.extend(item.effect(steps).map(|effect| Pending { path: dir.join(&item.name), effect }));
        Ok(())
    })?;
    pending.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((pending, [touched, unsettled]))
}

/// The pending paths in a view, or in a transaction that has merged but not committed.
pub fn pending_in(
    rows: &(impl Rows + Nodes + Sync),
    rules: &Rules,
    root: Option<&Link>,
) -> Result<Vec<Pending>> {
    list(rows, rules, root).map(|(pending, _)| pending)
}

impl super::Work<'_> {
    pub fn pending(&self) -> Result<Vec<Pending>> {
        let view = self.folder.store.view()?;
        let (pending, [touched, unsettled]) = list(&view, self.rules, view.state.ledger.root.as_ref())?;
        narrow(&self.folder.store, &touched, &unsettled).map(|()| pending)
    }
}
