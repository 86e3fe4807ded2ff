//! Finding the names whose places do not show their registers. Only touched positions are read.

mod item;
mod touched;

use std::collections::BTreeMap;

pub use item::{Effect, Item, is_unsettled};
use parking_lot::Mutex;
use rayon::prelude::*;
pub use touched::Touched;

use super::Rules;
use super::plan::Step;
use super::select::Selection;
use crate::Result;
use crate::dag::RelPath;
use crate::dag::cbor::cbor_struct;
use crate::ledger::{Link, Nodes, Position, Storage, deeper};
use crate::store::{self, Durability, Rows, Store, Table};

/// With more unsettled names than this, a slice stays touched as a whole.
const FEW_UNSETTLED: usize = 8;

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
