//! Asking to drop files, and dropping those that others have confirmed. [`super::drops`] has the argument.

use super::drops::{Assurance, Intent, intents_of_others};
use super::holdings::Holders;
use super::{Errands, Known, Live, Shelf};
use crate::Result;
use crate::causal::WriterId;
use crate::dag::RelPath;
use crate::folder::select::{IGNORE_FILE, Selection};
use crate::folder::{Problem, Work, random};

/// Why a file stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    InConflict,
    /// It is ignored here, so it may have changed unseen.
    Ignored,
    /// It is an ignore file. Without it, what it hides would be sent.
    HoldsRules,
    /// No other replica is known to hold this version.
    OnlyCopy,
    /// This replica holds it, and is waiting to drop it too.
    AlsoDropping(WriterId),
    /// This replica was last known to hold it, and has not confirmed that.
    Unconfirmed(WriterId),
    /// It came after the question was asked, or the question had no room for it.
    NotAsked,
}

impl Refusal {
    /// Whether an answer to the question that stands could still let the file go.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::OnlyCopy | Self::AlsoDropping(_) | Self::Unconfirmed(_))
    }

    /// What keeps the file at `path` whatever the others say.
    fn by_rules(selection: &Selection, path: &RelPath) -> Option<Self> {
        if selection.ignores(path, false) {
            Some(Self::Ignored)
        } else {
            path.names().next_back().is_some_and(|name| name == *IGNORE_FILE).then_some(Self::HoldsRules)
        }
    }
}

#[derive(Default)]
pub struct Dropped {
    /// Each with its size, and the replica that confirmed it.
    pub files: Vec<(RelPath, u64, WriterId)>,
    pub refused: Vec<(RelPath, Refusal)>,
    pub problems: Vec<Problem>,
}

impl Work<'_> {
    /// Durably asks the others to confirm the files at and beneath `top`. An intent that names them all
    /// already keeps its nonce, since its answers may be on their way. Returns how many files it names.
    pub fn intend_to_drop(&self, top: &RelPath) -> Result<u64> {
        let view = self.folder.store.view()?;
        let (known, mut shelf) = (Known::from(&view), Shelf::new(&view));
        let standing = Errands::read(&view, &view.state)?.intents.into_iter().find(|it| it.top == *top);
        let (selection, mut here, mut named) = (self.selection()?, 0, true);
        let fresh = Intent::new(known, top, random()?, &mut |live| {
            let held = shelf.has(live)? && Refusal::by_rules(&selection, live.path).is_none();
            here += u64::from(held);
            named &= !held || standing.as_ref().is_some_and(|it| it.names(live));
            Ok(held)
        })?;
        let intent = standing.filter(|_| named).map_or(fresh, |it| Intent { asked: it.asked + 1, ..it });
        Errands::save(&self.folder.store, |errands| {
            errands.intents.retain(|other| other.top != *top);
            errands.intents.extend((here > 0).then_some(intent));
            if !errands.fits() {
                errands.intents.pop();
            }
        })?;
        Ok(here)
    }

    /// Withdraws the intents at and beneath `top`, and returns how many there were.
    pub fn withdraw_intents(&self, top: &RelPath) -> Result<usize> {
        Errands::save(&self.folder.store, |it| {
            it.intents.extract_if(.., |it| it.top.starts_with(top)).count()
        })
    }

    /// Removes the confirmed files at and beneath `top`. It follows a scan under this `Work`. The intent
    /// stands for any that could still be confirmed.
    pub fn drop_confirmed(&self, top: &RelPath) -> Result<Dropped> {
        let mut dropped = self.judge_drops(top)?;
        dropped.problems = self.discard(dropped.files.iter().map(|(path, ..)| path))?;
        dropped.problems.sort();
        let failed = |path: &RelPath| dropped.problems.binary_search_by(|it| it.path.cmp(path)).is_ok();
        dropped.files.retain(|(path, ..)| !failed(path));
        if dropped.refused.iter().all(|(_, why)| !why.may_pass()) {
            self.withdraw_intents(top)?;
        }
        self.tend(None).map(|()| dropped)
    }

    fn judge_drops(&self, top: &RelPath) -> Result<Dropped> {
        let view = self.folder.store.view()?;
        let (known, mut shelf, mut dropped) = (Known::from(&view), Shelf::new(&view), Dropped::default());
        let intent = Errands::read(&view, &view.state)?.intents.into_iter().find(|it| it.top == *top);
        let assurance = intent.as_ref().map(|intent| Assurance::of(known, intent)).transpose()?;
        let (holders, others) = (Holders::read(known)?, intents_of_others(known)?);
        let refusal = |live: Live<'_>| -> Result<Refusal> {
            let seen = holders.sightings(live).collect::<Result<Vec<_>>>()?;
            let mut holders =
                seen.iter().filter(|it| !it.carried && known.is_active(it.writer)).map(|it| it.writer);
            let stays = |holder: &WriterId| !others.iter().any(|(by, it)| by == holder && it.names(live));
            Ok(match (holders.clone().find(stays), holders.next()) {
                _ if live.entry.in_conflict() => Refusal::InConflict,
                (_, None) => Refusal::OnlyCopy,
                _ if !intent.as_ref().is_some_and(|it| it.names(live)) => Refusal::NotAsked,
                (Some(holder), _) => Refusal::Unconfirmed(holder),
                (None, Some(holder)) => Refusal::AlsoDropping(holder),
            })
        };
        let selection = self.selection()?;
        known.each_live(top, |live| {
            let confirmer = assurance.as_ref().and_then(|it| it.confirmer(live));
            match (Refusal::by_rules(&selection, live.path), confirmer) {
                _ if !shelf.has(live)? => {}
                // One that is only beneath a named directory was not meant.
                (Some(why), _) => dropped.refused.extend((live.path == top).then(|| (top.clone(), why))),
                (None, Some(by)) => dropped.files.push((live.path.clone(), live.content.size, by)),
                (None, None) => dropped.refused.push((live.path.clone(), refusal(live)?)),
            }
            Ok(())
        })?;
        dropped.files.sort();
        dropped.refused.sort_by(|a, b| a.0.cmp(&b.0));
        dropped.refused.dedup();
        Ok(dropped)
    }
}
