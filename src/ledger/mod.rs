//! The ledger: a Merkle DAG of every path's current versions, with the causal history. Every replica
//! holds all of it. This module does no I/O of its own.

mod ancestry;
mod attribute;
mod audit;
mod collect;
mod diff;
mod gist;
mod memory;
mod merge;
mod node;
mod position;
mod read;
mod register;
mod tree;
mod value;
mod write;

pub use ancestry::{Ancestor, Ancestry, Making, NoBase, Past};
pub use attribute::{Attribute, Key, XATTR_NAMESPACE};
pub use audit::audit;
pub use diff::{Change, Difference, diff, with_moves};
pub use gist::Gist;
pub use memory::Memory;
pub use merge::Snapshot;
pub use node::{Entries, Entry, Link, MAX_LEAF, MAX_MERGED_VARIANTS, Node, Tally};
pub use position::{FAN_OUT, Position};
pub use read::{Tree, descend, leaves, leaves_from};
pub use register::{Fact, Mode, Register, Variant};
pub use tree::{Nodes, Storage, align, deeper};
pub use value::{Content, MODE_BITS, Timestamp, Value, Version, VersionId};
pub use write::Edits;

use crate::causal::{Commits, Lineage, Member, Members, Vector, WriterId};
use crate::dag::cbor::cbor_struct;
use crate::dag::{Domain, Hash};
use crate::gossip::Gossip;

/// The top of a ledger. Its nodes, commits and posts are in a [`Storage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub root: Option<Link>,
    pub vector: Vector,
    pub members: Members,
    pub gossip: Gossip,
}
cbor_struct!(Ledger { root, vector, members, gossip });

impl Ledger {
    pub fn state_hash(&self) -> Hash {
        self.root.as_ref().map_or_else(|| Domain::State.hash(&[]), |root| root.state)
    }

    pub fn content_hash(&self) -> Hash {
        self.root.as_ref().map_or_else(tree::empty_content, |root| root.content)
    }

    pub fn tally(&self) -> Tally {
        self.root.as_ref().map(|root| root.tally).unwrap_or_default()
    }

    pub fn tree<'a>(&'a self, nodes: &'a dyn Nodes) -> Tree<'a> {
        Tree { nodes, root: self.root.as_ref() }
    }

    /// Takes in what is said of one member.
    pub fn learn(&mut self, commits: &dyn Commits, writer: WriterId, heard: &Member) -> crate::Result<()> {
        self.members.learn(Lineage { commits, heads: &self.vector }, writer, heard)
    }

    pub fn lineage<'a>(&'a self, commits: &'a dyn Commits) -> Lineage<'a> {
        Lineage { commits, heads: &self.vector }
    }
}
