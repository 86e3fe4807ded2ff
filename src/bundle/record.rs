//! What the frames of a bundle say. `proto/bundle.cddl` has their shapes and their order.

use std::collections::BTreeMap;

use super::ids::Ids;
use crate::dag::cbor::{Writer, cbor_enum, cbor_struct};
use crate::dag::{Chunk, Domain, Hash};
use crate::folder::select::Wants;
use crate::replica::identity::PublicId;
use crate::session::message::{Offer, Part};

/// Sums up all that a bundle says, apart from its content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stance {
    /// The same for two replicas whose ledgers and gossip are equal.
    pub ledger: Hash,
    /// Changes with the content that the replica is waiting for.
    pub needs: Hash,
}
cbor_struct!(Stance { ledger, needs });

impl Stance {
    pub fn of(offer: &Offer, needs: Hash) -> Self {
        let mut ledger = Writer::default();
        ledger.put(&offer.root).put(&offer.vector).put(&offer.gossip).put(&offer.topics);
        Self { ledger: Domain::Gossip.hash(&ledger.0), needs }
    }
}

/// Names one of a writer's bundles. The default is before its first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub serial: u64,
    pub stance: Stance,
}
cbor_struct!(Receipt { serial, stance });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub writer: PublicId,
    /// Above that of every bundle that the writer has made or taken. It never orders versions.
    pub serial: u64,
    /// Each with the latest of its own bundles that the writer has taken.
    pub readers: BTreeMap<PublicId, Receipt>,
    pub offer: Offer,
    pub needs: Hash,
    /// False for a mere acknowledgement, which is not acknowledged in its turn.
    pub asks: bool,
}
cbor_struct!(Head { writer, serial, readers, offer, needs, asks });

impl Head {
    pub fn receipt(&self) -> Receipt {
        Receipt { serial: self.serial, stance: Stance::of(&self.offer, self.needs) }
    }
}

/// The start and the end of some bytes of a file.
pub type Stretch = (u64, u64);

/// What else decides which content a replica is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub wants: Wants,
    /// Files that have begun to arrive, each with what is missing.
    pub begun: BTreeMap<u64, Vec<Stretch>>,
    /// Large files that are superseded, and stay until their successors arrive.
    pub outgoing: Ids,
    /// The peers that may only read, whose content would not be taken.
    pub read_only: Ids,
}
cbor_struct!(Needs { wants, begun, outgoing, read_only });

/// How [`Needs::read_only`] names a replica.
pub(super) fn short(id: PublicId) -> u64 {
    Hash(id.0).short()
}

/// Some bytes in a block: a whole file of up to 1 MiB, a piece of one, or a run of a larger one's chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// The start of the file's hash.
    pub id: u64,
    /// Set for all but a whole file.
    pub offset: Option<u64>,
    pub len: u32,
}
cbor_struct!(Item { id, offset, len });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Head(Box<Head>),
    /// The writer's, over the header and every record so far.
    Signature(Vec<u8>),
    Part(Part),
    /// A [`Mark`](super::stock::Mark) for each of the next file values in the snapshot.
    Marks(Vec<u8>),
    Needs(Box<Needs>),
    /// The next chunks of a large file's recipe.
    Recipe {
        id: u64,
        chunks: Vec<Chunk>,
    },
    /// The next frame is no record, but these items' bytes.
    Block(Vec<Item>),
    End,
}
cbor_enum!(Record {
    0 => Head(head), 1 => Signature(signature), 2 => Part(part), 3 => Marks(marks), 4 => Needs(needs),
    5 => Recipe { id, chunks }, 6 => Block(items), 7 => End,
});
