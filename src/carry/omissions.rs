//! The content that a peer leaves out by its own account, and that is not worth asking it for. Pure.

use super::holdings::{Holdings, MAX_MANIFEST, Manifest};
use super::{Live, Marks};
use crate::Result;
use crate::causal::{Coverage, WriterId};
use crate::gossip::{Topic, said_by};
use crate::store::View;

pub struct Omissions {
    marks: Marks,
    covered: Coverage,
    cargo: Manifest,
}

impl Omissions {
    /// A post on one of these may show that the peer has come to hold something after all.
    pub const TOPICS: [Topic; 2] = [Topic::EXCEPTIONS, Topic::CARGO];

    /// `None` if the peer has no `[want]` rules, or carries more than it can tell of.
    pub fn of(view: &View, peer: WriterId) -> Result<Option<Self>> {
        let Holdings { as_of, marks } = Holdings::of(view.into(), peer)?;
        if marks.rules.is_everything() {
            return Ok(None);
        }
        let cargo: Manifest = said_by(view, Topic::CARGO, peer)?.unwrap_or_default();
        let covered = view.state.ledger.lineage(view).coverage(&as_of.vector)?;
        Ok((cargo.len() < MAX_MANIFEST).then_some(Self { marks, covered, cargo }))
    }

    pub fn has(&self, live: Live<'_>) -> bool {
        live.dots().all(|dot| self.covered.covers(dot))
            && self.marks.rules_out(live.path, live.content)
            && !self.cargo.contains(&live.content.hash.short())
    }
}
