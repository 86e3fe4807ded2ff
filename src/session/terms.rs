//! What each side does in a round. Both work it out alike from the two offers. No I/O.

use super::gather::{Need, acknowledge};
use super::message::Offer;
use super::offer::{Push, Served};
use crate::causal::{Vector, WriterId};
use crate::gossip::differing;
use crate::ledger::Storage;
use crate::store::State;
use crate::{Error, Result};

/// The terms of one round, from our side.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub ours: &'a Offer,
    pub theirs: &'a Offer,
    /// False in a dry run.
    pub syncs: bool,
}

impl Terms<'_> {
    fn we_adopt(&self) -> bool {
        self.syncs && self.ours.adopts(self.theirs)
    }

    fn they_adopt(&self) -> bool {
        self.syncs && self.theirs.adopts(self.ours)
    }

    /// Such a round changes no disk. Both sides scan again, and another round follows.
    pub fn is_adoption(&self) -> bool {
        self.we_adopt() || self.they_adopt()
    }

    /// Whether another round follows in any case.
    pub fn is_preliminary(&self) -> bool {
        self.is_adoption() || self.ours.scanning || self.theirs.scanning
    }

    /// `None` if nothing is pushed.
    pub fn push(&self) -> Option<Push> {
        let vector = || if self.they_adopt() { Vector::default() } else { self.theirs.vector.clone() };
        (self.theirs.takes && !self.we_adopt() && !self.ours.may_adopt(self.theirs)).then(|| Push {
            vector: vector(),
            members: self.ours.gossip != self.theirs.gossip,
            topics: differing(&self.ours.topics, &self.theirs.topics),
            can_ask: true,
        })
    }

    /// How much of their snapshot to gather. `None` if they push nothing.
    pub fn need(&self, ours: &Served<'_>) -> Result<Option<Need>> {
        if self.we_adopt() {
            return Ok(Some(Need::Everything));
        }
        let takes = self.ours.takes && !self.they_adopt() && !self.theirs.may_adopt(self.ours);
        takes.then(|| Need::to_merge(ours, self.ours, self.theirs)).transpose()
    }

    /// Whether this is the first that anyone will remember of us. If so, [`Self::introduce`] must be
    /// durable before the push.
    pub fn introduces(&self) -> bool {
        self.syncs && !self.ours.met && !self.we_adopt() && !self.ours.may_adopt(self.theirs)
    }

    /// Makes us a member, so that this ledger and writer are never given up. The peer may keep our versions
    /// although we merge nothing from it, and only this ledger can tell it of their edits and deletions.
    /// Its tombstones will also wait for this writer.
    pub fn introduce(&self, storage: &impl Storage, state: &mut State) -> Result<()> {
        // Another session has given up the ledger that was offered.
        if state.author.writer != self.ours.writer {
            return Err(Error::Cancelled);
        }
        // No peer had what was deleted before now.
        state.deleted = 0;
        acknowledge(storage, &mut state.ledger, self.ours.writer, &self.ours.name, &Vector::default())
    }

    /// Gives up our ledger if we adopt theirs. Nobody has heard of its commits, and as the writer
    /// `successor` we make none that could be mistaken for them.
    pub fn make_way(&self, storage: &mut impl Storage, state: &mut State, successor: WriterId) -> Result<()> {
        // Another session may have met someone since the offer.
        if self.we_adopt() && state.ledger.members.0.is_empty() {
            state.give_up_ledger(storage, successor)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::Author;
    use crate::ledger::{Ledger, Memory};

    fn offer(writer: u64, met: bool, scanning: bool) -> Offer {
        let author = Author { writer: WriterId(writer), name: "a".into(), last: None };
        Offer { met, scanning, ..Offer::of(&Ledger::default(), &author, false, !scanning) }
    }

    #[test]
    fn an_unfinished_scan_is_shared_unless_its_replica_may_yet_adopt() {
        let (ledger, memory) = (Ledger::default(), Memory::default());
        let served = Served { ledger: &ledger, nodes: &memory, commits: &memory, posts: &memory };
        for (scanner_met, other_met, shared) in
            [(true, true, true), (true, false, true), (false, false, true), (false, true, false)]
        {
            let (scanner, other) = (offer(1, scanner_met, true), offer(2, other_met, false));
            let here = Terms { ours: &scanner, theirs: &other, syncs: true };
            let there = Terms { ours: &other, theirs: &scanner, syncs: true };
            assert_eq!((here.push().is_some(), there.need(&served).unwrap().is_some()), (shared, shared));
            assert_eq!(here.introduces(), shared && !scanner_met);
            assert!(there.push().is_none() && here.need(&served).unwrap().is_none());
            assert!(here.is_preliminary() && there.is_preliminary());
        }
    }
}
