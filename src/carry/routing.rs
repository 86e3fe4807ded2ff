//! What the open requests ask two replicas to pass between them. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::holdings::Holders;
use super::requests::{Docket, Dockets, Open};
use super::ways::Ways;
use super::{Known, Live};
use crate::Result;
use crate::causal::WriterId;

pub struct Routing<'a> {
    known: Known<'a>,
    open: Vec<Open>,
    pub(super) ways: Ways,
    pub holders: Holders<'a>,
}

impl<'a> Routing<'a> {
    /// `None` if no request is open, which is cheap to find. `peer` is the replica that we are syncing with.
    pub fn read(known: Known<'a>, own: Docket, peer: Option<WriterId>) -> Result<Option<Self>> {
        let open = Dockets::read(known, own)?.open(known);
        if open.is_empty() {
            return Ok(None);
        }
        let mut ways = Ways::read(known)?;
        peer.into_iter().for_each(|peer| ways.link(known.me, peer));
        Ok(Some(Self { known, open, ways, holders: Holders::read(known)? }))
    }

    pub fn reaching(&self, replica: WriterId) -> impl Iterator<Item = &Open> {
        self.open.iter().filter(move |open| self.ways.reaches(open, replica))
    }

    /// Visits the versions of a request that its destination is not known to have.
    pub fn each_undelivered(&self, open: &Open, mut visit: impl FnMut(Live<'_>) -> Result<()>) -> Result<()> {
        self.known.each_live(&open.request.path, |live| {
            if self.holders.shows(open.request.to, live)? { Ok(()) } else { visit(live) }
        })
    }

    /// Visits the versions that `taker` should get from `giver`, to keep or to carry, and is not known to
    /// have. One of the two is this replica, which checks for itself what it has.
    pub fn each_due(
        &self,
        pair @ [_, taker]: [WriterId; 2],
        mut visit: impl FnMut(Live<'_>) -> Result<()>,
    ) -> Result<()> {
        for open in self.reaching(taker) {
            let mut verdicts: BTreeMap<BTreeSet<WriterId>, bool> = BTreeMap::new();
            self.each_undelivered(open, |live| {
                let holders = self.holders.sightings(live).map(|it| Ok(it?.writer)).collect::<Result<_>>()?;
                let is_due = |holders: &BTreeSet<_>| {
                    taker == open.request.to
                        || (!holders.contains(&taker) && self.ways.is_on_the_way(open, pair, holders))
                };
                if *verdicts.entry(holders).or_insert_with_key(is_due) { visit(live) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}
