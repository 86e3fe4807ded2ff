//! What two offers mean, and serving a snapshot. No I/O.

use std::collections::BTreeSet;

use super::hearsay;
use super::message::{Offer, Part, Root, Want};
use crate::causal::{Author, Commits, Vector};
use crate::dag::{Cbor, Domain};
use crate::gossip::{Posts, Topic};
use crate::ledger::{Ledger, Link, Node, Nodes, Position, descend};
use crate::{Error, Result};

/// Nodes go out in parts of about this many bytes, and commits and members this many at a time.
const PART_BYTES: usize = 256 << 10;
const PART_COMMITS: usize = 4096;
const PART_MEMBERS: usize = 16;
/// The most positions, writers or slots in one `Want`.
pub const MAX_WANTS: usize = 1024;

impl Offer {
    /// `applied` says that the disk shows the whole ledger.
    pub fn of(ledger: &Ledger, me: &Author, applied: bool, takes: bool) -> Self {
        let acknowledged =
            ledger.members.0.get(&me.writer).is_some_and(|member| member.acknowledged == ledger.vector);
        // Sessions that were cut can bring every acknowledgement, and never come to collecting.
        let collectable = ledger.tally().tombstones > 0
            && ledger.members.awaited(me.writer).all(|(_, member)| member.acknowledged == ledger.vector);
        Self {
            writer: me.writer,
            name: me.name.clone(),
            root: ledger.root.as_ref().map(|root| Root { state: root.state, content: root.content }),
            vector: ledger.vector.clone(),
            gossip: Domain::Gossip.hash(&ledger.members.encode()),
            topics: ledger.gossip.sums.clone(),
            met: !ledger.members.0.is_empty(),
            settled: applied && acknowledged && !collectable,
            takes,
            scanning: false,
        }
    }

    /// Enough of the root's link to merge or compare by.
    pub fn link(&self) -> Option<Link> {
        self.root.map(|Root { state, content }| Link { state, content, ..Link::default() })
    }

    pub fn same_ledger(&self, other: &Self) -> bool {
        self.root == other.root && self.vector == other.vector
    }

    /// Whether a sync between the two would change nothing.
    pub fn in_step(&self, other: &Self) -> bool {
        self.same_ledger(other)
            && self.gossip == other.gossip
            && self.topics == other.topics
            && self.settled
            && other.settled
    }

    /// Whether this side may adopt once its scan is done, so that nobody must hear of its commits yet.
    pub fn may_adopt(&self, other: &Self) -> bool {
        self.scanning && !self.met && other.met
    }

    /// Whether this side gives up its ledger for the other's, and then scans again. Its files are then
    /// recorded as the versions that they equal, and do not outlive an edit or a delete of those.
    pub fn adopts(&self, other: &Self) -> bool {
        let unknown_there = other.vector.counter(self.writer) == 0;
        self.takes && !self.met && other.met && self.root.is_some() && unknown_there
    }
}

/// A ledger at the moment of its offer.
pub struct Served<'a> {
    pub ledger: &'a Ledger,
    pub nodes: &'a dyn Nodes,
    pub commits: &'a dyn Commits,
    pub posts: &'a dyn Posts,
}

/// What is sent unasked.
#[derive(Clone, Debug, Default)]
pub struct Push {
    /// Commits and nodes go if they are news to this.
    pub vector: Vector,
    pub members: bool,
    /// The posts on these go.
    pub topics: BTreeSet<Topic>,
    /// Whether the reader can ask for more, so that a large post need only be named.
    pub can_ask: bool,
}

impl Push {
    /// The whole snapshot, with all its gossip.
    pub fn everything(ledger: &Ledger) -> Self {
        Self { members: true, topics: ledger.gossip.sums.keys().copied().collect(), ..Self::default() }
    }
}

pub type Sender<'a> = &'a mut dyn FnMut(Part) -> Result<()>;

impl Served<'_> {
    /// Sends, unasked, what a peer lacks, so that depth costs it no round trips.
    pub fn push(&self, push: &Push, send: Sender<'_>) -> Result<()> {
        let vector = &push.vector;
        let commits = self.ledger.lineage(self.commits).news_for(vector)?;
        commits.chunks(PART_COMMITS).try_for_each(|commits| send(Part::Commits(commits.to_vec())))?;
        let members = Vec::from_iter(self.ledger.members.0.clone().into_iter().filter(|_| push.members));
        members.chunks(PART_MEMBERS).try_for_each(|members| send(Part::Members(members.to_vec())))?;
        hearsay::push(self.posts, push, send)?;
        let mut out = NodeSender::new(send);
        if let Some(root) = &self.ledger.root {
            self.subtree(Position::ROOT, root, &|link| link.is_news_to(vector), &mut out)?;
        }
        out.finish()
    }

    pub fn answer(&self, want: &Want, send: Sender<'_>) -> Result<()> {
        if want.nodes.len().max(want.writers.len()).max(want.posts.len()) > MAX_WANTS {
            return Err(Error::protocol("it asks for too many nodes at once"));
        }
        for &writer in &want.writers {
            let commits = self.ledger.lineage(self.commits).beyond(writer, std::iter::empty())?;
            commits.chunks(PART_COMMITS).try_for_each(|commits| send(Part::Commits(commits.to_vec())))?;
        }
        for slot in &want.posts {
            self.posts.post(slot)?.into_iter().try_for_each(|post| send(Part::Posts(vec![post])))?;
        }
        let mut out = NodeSender::new(send);
        for (at, whole) in &want.nodes {
            let Some(bytes) = self.nodes.node(at)? else { continue };
            let node = whole.then(|| Node::decode(&bytes)).transpose().map_err(Error::damaged)?;
            out.push(at.clone(), bytes)?;
            for (below, link) in node.iter().flat_map(|node| node.links(at)) {
                self.subtree(below, link, &|_| true, &mut out)?;
            }
        }
        out.finish()
    }

    fn subtree(
        &self,
        at: Position,
        link: &Link,
        enter: &dyn Fn(&Link) -> bool,
        out: &mut NodeSender<'_>,
    ) -> Result<()> {
        descend(self.nodes, at, link, enter, &mut |at, _, bytes| out.push(at.clone(), bytes))
    }
}

struct NodeSender<'a> {
    send: Sender<'a>,
    nodes: Vec<(Position, Vec<u8>)>,
    bytes: usize,
}

impl<'a> NodeSender<'a> {
    fn new(send: Sender<'a>) -> Self {
        Self { send, nodes: Vec::new(), bytes: 0 }
    }

    fn push(&mut self, at: Position, node: Vec<u8>) -> Result<()> {
        self.bytes += at.dir.sort_key().len() + node.len();
        self.nodes.push((at, node));
        if self.bytes < PART_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        if self.nodes.is_empty() { Ok(()) } else { (self.send)(Part::Nodes(std::mem::take(&mut self.nodes))) }
    }

    fn finish(mut self) -> Result<()> {
        self.flush().and_then(|()| (self.send)(Part::End))
    }
}
