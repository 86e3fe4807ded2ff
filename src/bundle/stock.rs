//! What a replica holds of its own snapshot. It takes one mark for each file, in the snapshot's order, so
//! it compresses to almost nothing whether nearly all is held or nearly none.

use super::carrier::Carrier;
use super::ids::Ids;
use super::known::Holdings;
use super::record::{Needs, short};
use super::scraps::{self, Scrap};
use crate::causal::Coverage;
use crate::dag::cbor::Writer;
use crate::dag::{Domain, Hash, RelPath};
use crate::folder::Work;
use crate::folder::checkout::{Finder, LARGE_FILE};
use crate::folder::select::Selection;
use crate::ledger::{Content, Entry, Tree, Value};
use crate::store::View;
use crate::{Error, Result};

/// These keep [`Needs`] within a frame. What is past them is sent again whole.
const MAX_BEGUN: usize = 1024;
const MAX_STRETCHES: usize = 256;
const MAX_OUTGOING: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Held = 0,
    Wanted = 1,
    Unwanted = 2,
}

/// Visits each distinct file value of each path, in the order of the marks.
pub fn each_file(
    tree: Tree<'_>,
    mut visit: impl FnMut(&RelPath, &Entry, Content) -> Result<()>,
) -> Result<()> {
    tree.visit(&RelPath::ROOT, &|_| true, &mut |path, entry| {
        entry
            .register
            .values()
            .filter_map(Value::content)
            .try_for_each(|content| visit(&path, entry, content))
    })
}

pub struct Stock {
    /// This replica, as [`Needs::read_only`] would name it.
    pub holder: u64,
    pub marks: Vec<u8>,
    pub needs: Needs,
    /// For the stance.
    pub needs_hash: Hash,
    /// All content in the snapshot, and what is here of it. Empty files need no sending.
    pub live: Ids,
    pub held: Ids,
    /// The large files that are here only to be carried.
    pub carried: Vec<(Content, RelPath)>,
}

impl Stock {
    pub fn take(carrier: &Carrier<'_>, work: &Work<'_>, view: &View) -> Result<Self> {
        let scraps = Ids::from(scraps::ids(view)?);
        let read_only = carrier.read_only.iter().copied().map(short).collect();
        let (selection, mut finder) = (Selection::read(view, work.rules)?, Finder::default());
        let mut needs = Needs { wants: work.rules.wants.clone(), read_only, ..Needs::default() };
        let (mut marks, mut held, mut wanted, mut unwanted, mut outgoing) =
            <(Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
        let (cargo, mut carried) = (work.folder.cargo(), Vec::new());
        let stowed = Ids::from_iter(work.folder.stowed().iter().map(|file| file.hash));
        each_file(view.tree(), |path, _, content| {
            let Some((dir, name)) = path.split() else { return Ok(()) };
            let record = finder.find(view, &dir, &name)?.filter(|record| !record.is_ignored());
            let shown = || record.iter().flat_map(|record| record.contents());
            let id = content.hash.short();
            let mark = if shown().any(|shown| shown == content) {
                held.extend((content.size > 0).then_some(id));
                Mark::Held
            } else if selection.wants(view, path, content.size)? {
                wanted.push(id);
                outgoing.extend(shown().filter(|old| old.size > LARGE_FILE).map(|old| old.hash.short()));
                Mark::Wanted
            } else {
                unwanted.push(id);
                Mark::Unwanted
            };
            if mark != Mark::Held && cargo.contains(&id) {
                held.push(id);
                carried.extend((content.size > LARGE_FILE).then(|| (content, path.clone())));
            } else if needs.begun.len() < MAX_BEGUN {
                let missing = if content.size > LARGE_FILE && (mark == Mark::Wanted || stowed.contains(id)) {
                    work.missing_of(view, content)?
                } else if mark != Mark::Held && scraps.contains(id) {
                    // One that is whole and was not placed may be wrong.
                    Scrap::read(view, id)?.map(|scrap| scrap.missing).filter(|missing| !missing.is_empty())
                } else {
                    None
                };
                needs.begun.extend(missing.map(|missing| (id, coarsen(missing))));
            }
            marks.push(mark as u8);
            Ok(())
        })?;
        needs.outgoing = outgoing.into_iter().take(MAX_OUTGOING).collect();
        let (held, wanted, unwanted) = (Ids::from(held), Ids::from(wanted), Ids::from(unwanted));
        let mut summed = Writer::default();
        // A replica that was restored has another anchor, and must say again where it stands.
        summed.put(&needs).put(&wanted).put(&unwanted).put(&view.state.anchor);
        let live = held.iter().chain(wanted.iter()).chain(unwanted.iter()).collect();
        let (holder, needs_hash) = (short(carrier.identity.id()), Domain::Gossip.hash(&summed.0));
        Ok(Self { holder, marks, needs, needs_hash, live, held, carried })
    }
}

/// Joins the last stretches if there are too many. The first stay exact, so each trip gains something.
fn coarsen(mut missing: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    if let Some(&(_, end)) = missing.last().filter(|_| missing.len() > MAX_STRETCHES) {
        missing.truncate(MAX_STRETCHES);
        missing[MAX_STRETCHES - 1].1 = end;
    }
    missing
}

impl Holdings {
    /// What a peer holds of our own `tree`, if it has fetched all that it has `acknowledged`.
    pub fn inferred(tree: Tree<'_>, acknowledged: &Coverage, needs: Needs) -> Result<Self> {
        let (mut held, mut large) = (Vec::new(), Vec::new());
        each_file(tree, |path, entry, content| {
            let mut writes = entry.register.writes().filter(|(value, _)| value.content() == Some(content));
            if writes.any(|(_, dot)| acknowledged.covers(dot)) && needs.wants.wants(path, content.size) {
                held.push(content.hash.short());
                large.extend((content.size > LARGE_FILE).then(|| content.hash.short()));
            }
            Ok(())
        })?;
        Ok(Self { held: held.into(), large: large.into(), needs, ..Self::default() })
    }

    /// What a peer says with the `marks` for its snapshot.
    pub fn stated(tree: Tree<'_>, marks: &[u8], needs: Needs) -> Result<Self> {
        let (mut marks, misfit) = (marks.iter(), || Error::protocol("its marks do not fit its snapshot"));
        let known = |&byte| [Mark::Held, Mark::Wanted, Mark::Unwanted].get(usize::from(byte)).copied();
        let (mut held, mut asked, mut declined, mut wanted) = <(Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
        let mut large = Vec::from_iter(needs.outgoing.iter());
        each_file(tree, |path, _, content| {
            let (id, by_rule) = (content.hash.short(), || needs.wants.wants(path, content.size));
            match marks.next().and_then(known).ok_or_else(misfit)? {
                Mark::Held => {
                    held.push(id);
                    large.extend((content.size > LARGE_FILE).then_some(id));
                }
                Mark::Wanted if by_rule() => wanted.push(id),
                Mark::Wanted => asked.push(id),
                Mark::Unwanted => declined.extend(by_rule().then_some(id)),
            }
            Ok(())
        })?;
        if marks.len() > 0 {
            return Err(misfit());
        }
        let (mut held, mut declined) = (Ids::from(held), Ids::from(declined));
        let (wanted, asked) = (Ids::from(wanted), Ids::from(asked));
        declined.retain(|id| !wanted.contains(id));
        // Where it has not managed to copy a file of its own, the same content must be sent.
        held.retain(|id| !wanted.contains(id) && !asked.contains(id));
        Ok(Self { held, large: large.into(), asked, declined, needs, ..Self::default() })
    }
}
