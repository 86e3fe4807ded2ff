//! Choosing where each file's bytes come from: home first, and then the peer.

use std::collections::HashSet;
use std::sync::Arc;

use super::assemble::Assembly;
use super::feed::{Feed, Here};
use super::layout::Origin;
use super::needs::{Needs, old_file};
use super::recipes::Donors;
use super::room::Room;
use super::setback::{Setback, Setbacks};
use super::stage::{Job, Source, Stager, read_whole};
use super::tidy::partial_name;
use crate::Result;
use crate::dag::RelPath;
use crate::dag::delta::Signature;
use crate::folder::Cause;
use crate::folder::checkout::{self, LARGE_FILE};
use crate::folder::pending::Item;
use crate::folder::spot::{Area, Spot};
use crate::folder::supply::Piece;
use crate::ledger::Content;
use crate::store::View;

/// A file this large is fetched only once in a pass. Its duplicates wait, and are copied from it.
const WORTH_WAITING: u64 = 32 << 10;
/// A smaller base cannot save more than its signature costs.
const WORTH_A_DELTA: u64 = 512;

/// What came of looking for a source.
pub enum Choice {
    /// With the piece to ask for, if any.
    Found(Source, Option<Piece>),
    /// The next pass will find it at home.
    Later,
    Failed(Setback),
}

pub struct Sources<'a> {
    stager: &'a Stager<'a>,
    view: &'a View,
    setbacks: &'a Setbacks,
    pub needs: Needs,
    donors: Donors,
    fetching: HashSet<u64>,
    room: Room,
    assemblies: u64,
}

impl<'a> Sources<'a> {
    pub fn new(stager: &'a Stager<'a>, view: &'a View, setbacks: &'a Setbacks, needs: Needs) -> Self {
        let (donors, fetching, room) = Default::default();
        Self { stager, view, setbacks, needs, donors, fetching, room, assemblies: 0 }
    }

    pub fn choose(
        &mut self,
        feed: &mut Feed<'_>,
        here: &Here,
        item: &Item,
        content: Content,
    ) -> Result<Choice> {
        if content.size > LARGE_FILE {
            return self.assemble(feed, here, item, content);
        }
        let dir = &here.site.path;
        let local = Spot::showing(dir, &item.name, &item.record, content)
            .or_else(|| self.needs.at_home(content).cloned());
        let source = match local.filter(|_| self.setbacks.allows_local(content.hash)) {
            _ if content.size == 0 => Choice::Found(Source::Nothing, None),
            Some(spot) => Choice::Found(Source::Local(spot), None),
            None if !self.can_ask(dir, item, content) => return Ok(Choice::Failed(Cause::NotHeld.into())),
            None if self.waits_for_twin(content) => return Ok(Choice::Later),
            None => self.remote(dir, item, content),
        };
        Ok(if self.take_room(&here.mount, content.size) {
            source
        } else {
            Choice::Failed(Cause::NoSpace.into())
        })
    }

    fn can_ask(&self, dir: &RelPath, item: &Item, content: Content) -> bool {
        (self.stager.supplier)
            .is_some_and(|peer| !(peer.may_omit() && peer.omits(&dir.join(&item.name), &item.entry, content)))
    }

    /// Whether this pass is fetching `content` for another path, from which the next can copy it.
    fn waits_for_twin(&mut self, content: Content) -> bool {
        let waits = content.size >= WORTH_WAITING
            && !self.setbacks.waited.contains(&content.hash)
            && !self.fetching.insert(content.hash.short());
        if waits {
            self.stager.setbacks.lock().waited.insert(content.hash);
        }
        waits
    }

    fn uses_delta(&self, content: Content) -> bool {
        self.setbacks.allows_delta(content.hash)
            && self.stager.supplier.is_some_and(|supplier| !supplier.is_local())
    }

    fn remote(&self, dir: &RelPath, item: &Item, content: Content) -> Choice {
        let mut piece = Piece::new(item.name.clone(), content, 0, content.size);
        let worthwhile =
            |old: Content| old.size.min(content.size) >= WORTH_A_DELTA && old.size <= 4 * LARGE_FILE;
        let mut bytes = Vec::new();
        let base = old_file(dir, item).filter(|(spot, old)| {
            worthwhile(*old)
                && self.uses_delta(content)
                && !self.stager.supplier.is_some_and(|supplier| supplier.has_ample_link())
                && read_whole(self.stager.work, spot, *old, &mut bytes).is_ok()
        });
        piece.base = base.as_ref().map(|_| Signature::of(&bytes));
        Choice::Found(Source::Remote(base), Some(piece))
    }

    /// Queues the segments of a large file.
    fn assemble(
        &mut self,
        feed: &mut Feed<'_>,
        here: &Here,
        item: &Item,
        content: Content,
    ) -> Result<Choice> {
        let (folder, dir) = (self.stager.work.folder, &here.site.path);
        let Some(recipe) =
            checkout::recipe(self.view, content.hash)?.filter(|recipe| recipe.size() == content.size)
        else {
            return Ok(Choice::Failed(Cause::NotHeld.into()));
        };
        let permit = feed.wait_for_descriptors()?;
        let mut donors = Vec::new();
        if self.setbacks.allows_local(content.hash) {
            donors = self.donors.find(folder, self.view, &recipe, old_file(dir, item).as_ref())?;
        }
        let mut name = partial_name(content.hash);
        if !self.fetching.insert(content.hash.short()) {
            if donors.first().is_none_or(|donor| donor.recipe.id() != content.hash) {
                return Ok(Choice::Later);
            }
            self.assemblies += 1;
            name.extend(format!(".{}", self.assemblies).bytes());
        }
        let offered = |offset| self.stager.supplier.is_none_or(|it| it.may_have(content, offset));
        let started = folder
            .ensure_area(&here.mount, Area::Partial)
            .and_then(|area| Assembly::start(area, name, recipe, donors, offered, self.stager.work.progress));
        self.stager.work.progress.check()?;
        let (assembly, segments) = match started {
            Ok((assembly, segments)) => (Arc::new(assembly), segments),
            Err(error) => return Ok(Choice::Failed(error.into())),
        };
        if !self.take_room(
            &here.mount,
            segments.iter().filter(|it| it.is_written()).map(|segment| segment.len).sum(),
        ) {
            return Ok(Choice::Failed(Cause::NoSpace.into()));
        }
        let (report, setbacks) = crossbeam_channel::bounded(1);
        let (repeats, others): (Vec<_>, _) =
            segments.into_iter().partition(|s| matches!(s.origin, Origin::Repeat { .. }));
        // All that can be had is kept for a later run, and only then does one absent segment fail the file.
        let (absent, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|s| s.origin == Origin::Absent);
        for segment in others.into_iter().chain(absent.into_iter().take(1)) {
            self.stager.work.progress.check()?;
            // One wrong delta spoils only its segment, but any other failure would be met again.
            if let Ok(setback) = setbacks.try_recv() {
                let hopeless = matches!(setback, Setback::Failed(_));
                let _ = report.try_send(setback);
                if hopeless {
                    break;
                }
            }
            let mut pieces = Vec::new();
            if matches!(segment.origin, Origin::Remote { .. }) {
                let base = self
                    .uses_delta(content)
                    .then(|| assembly.base(&segment))
                    .flatten()
                    .map(|base| Signature::of(&base));
                pieces.push(Piece {
                    base,
                    ..Piece::new(item.name.clone(), content, segment.offset, segment.len)
                });
            }
            let delta = pieces.iter().any(|piece| piece.base.is_some());
            feed.send(
                dir.clone(),
                pieces,
                Job::Segment { assembly: assembly.clone(), segment, delta, setbacks: report.clone() },
            )?;
        }
        Ok(Choice::Found(Source::Assembled { assembly, repeats, setbacks, _permit: permit }, None))
    }

    fn take_room(&mut self, mount: &RelPath, bytes: u64) -> bool {
        self.room.take(self.stager.work.folder, mount, bytes)
    }
}
