//! Taking content on for others, and letting it go.

use std::collections::{BTreeMap, BTreeSet};

use super::errands::view_if_requests;
use super::holdings::Holders;
use super::routing::Routing;
use super::{Errands, Known, Live, Shelf};
use crate::Result;
use crate::causal::WriterId;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::supply::Supplier;
use crate::folder::{Folder, Problem, Work};
use crate::ledger::Content;
use crate::store::View;

#[derive(Clone, Copy, Debug, Default)]
pub struct Freed {
    pub files: u64,
    pub bytes: u64,
    /// Files that are still carried.
    pub kept: u64,
}

impl<'a> Routing<'a> {
    pub fn of(view: &'a View, peer: Option<WriterId>) -> Result<Option<Self>> {
        Self::read(view.into(), Errands::read(view, &view.state)?.docket, peer)
    }
}

/// Visits what this replica should take from `giver` to carry it, and has not got.
fn each_to_carry(
    folder: &Folder,
    view: &View,
    routing: &Routing<'_>,
    giver: WriterId,
    mut visit: impl FnMut(Live<'_>) -> Result<()>,
) -> Result<()> {
    let (me, mut shelf, cargo) = (view.state.author.writer, Shelf::new(view), folder.cargo());
    let own =
        Vec::from_iter(routing.reaching(me).map(|open| &open.request).filter(|request| request.to == me));
    routing.each_due([giver, me], |live| {
        let fetched = own.iter().any(|request| live.path.starts_with(&request.path));
        if fetched
            || live.content.size == 0
            || cargo.contains(&live.content.hash.short())
            || shelf.has(live)?
        {
            return Ok(());
        }
        visit(live)
    })
}

/// Whether some neighbour is known to have content that this replica should carry.
pub fn has_cargo_to_fetch(folder: &Folder, view: &View) -> Result<bool> {
    let Some(routing) = Routing::of(view, None)? else { return Ok(false) };
    let mut any = false;
    for giver in routing.ways.neighbours(view.state.author.writer) {
        each_to_carry(folder, view, &routing, giver, |live| {
            routing.holders.sighting(giver, live).map(|seen| any |= seen.is_some())
        })?;
    }
    Ok(any)
}

impl Work<'_> {
    /// What this replica should take from `giver` to carry it, and has not got.
    fn to_carry(&self, giver: WriterId) -> Result<Vec<(RelPath, Content)>> {
        let Some(view) = view_if_requests(&self.folder.store)? else { return Ok(Vec::new()) };
        let Some(routing) = Routing::of(&view, Some(giver))? else { return Ok(Vec::new()) };
        let mut due = BTreeMap::new();
        each_to_carry(self.folder, &view, &routing, giver, |live| {
            due.insert((live.path.clone(), live.content.hash), live.content);
            Ok(())
        })?;
        Ok(due.into_iter().map(|((path, _), content)| (path, content)).collect())
    }

    /// Fetches it. What the giver lacks is no problem: it may be on its way there.
    pub fn take_on_cargo(&self, giver: WriterId, supplier: &dyn Supplier) -> Result<Vec<Problem>> {
        let due = if self.rules.scope.is_whole() { self.to_carry(giver)? } else { Vec::new() };
        if due.is_empty() { Ok(Vec::new()) } else { self.haul(supplier, &due) }
    }

    /// Frees the content that no open request still needs, unless no other replica is known to have it, and
    /// any that has rotted, so that it is fetched again.
    pub fn free_cargo(&self) -> Result<Freed> {
        let stowed = self.folder.stowed();
        if stowed.is_empty() {
            return Ok(Freed::default());
        }
        let needed = self.needed_cargo(&stowed.iter().map(|file| file.hash).collect())?;
        let mut freed = Freed::default();
        for file in stowed {
            self.progress.check()?;
            if needed.contains(&file.hash) && !self.folder.has_rotted(&file) {
                freed.kept += 1;
            } else {
                self.folder.unstow(&file).doing(|| "free the content that was carried")?;
                (freed.files, freed.bytes) = (freed.files + 1, freed.bytes + file.bytes);
            }
        }
        self.post_cargo().map(|()| freed)
    }

    fn needed_cargo(&self, stowed: &BTreeSet<u64>) -> Result<BTreeSet<u64>> {
        let view = self.folder.store.view()?;
        let (known, mut shelf, mut needed) = (Known::from(&view), Shelf::new(&view), BTreeSet::new());
        let is_stowed = |live: Live<'_>| stowed.contains(&live.content.hash.short());
        if let Some(routing) = Routing::of(&view, None)? {
            for open in routing.reaching(known.me) {
                routing.each_undelivered(open, |live| {
                    needed.extend((is_stowed(live) && !shelf.has(live)?).then(|| live.content.hash.short()));
                    Ok(())
                })?;
            }
        }
        let holders = Holders::read(known)?;
        known.each_live(&RelPath::ROOT, |live| {
            if is_stowed(live) && !shelf.has(live)? && !holders.is_shown_anywhere(live)? {
                needed.insert(live.content.hash.short());
            }
            Ok(())
        })?;
        Ok(needed)
    }
}
