//! Gathering a peer's whole snapshot, and taking it in. Equal branches are never opened, and every node
//! is checked against its parent's link as it arrives.

use std::collections::BTreeMap;

use super::hearsay::{Hearsay, hear_own};
use super::message::{Done, Offer, Part, Want};
use super::offer::{MAX_WANTS, Served};
use super::spool::Spool;
use crate::causal::{Author, Commit, Dot, Member, Unconnected, Vector, WriterId};
use crate::dag::{Cbor, Domain, Hash, Invalid};
use crate::error::Doing;
use crate::gossip::Posts;
use crate::ledger::{Ledger, Link, Node, Nodes, Position, Snapshot, Storage, Tally, Tree, descend};
use crate::{Error, Result};

/// The most names in a ledger, tombstones included: fifty times the largest folders in use.
pub const MAX_ENTRIES: u64 = 1 << 28;
/// The most memory for commits, gossip and the positions of nodes that are still to come.
const MAX_HELD_BYTES: usize = 256 << 20;
/// About what one of those takes, apart from its path or name.
const HELD_BYTES: usize = 160;

/// The peer, as the gathering sees it.
pub trait PartSource {
    fn want(&mut self, want: Want) -> Result<()>;
    /// The next part of the push, and after its end, of the answer to each want.
    fn part(&mut self) -> Result<Part>;
}

/// How much of the peer's snapshot is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Its gossip only.
    Members,
    Nodes,
    /// Its nodes, and the commits that connect its vector to ours.
    Everything,
}

impl Need {
    /// A snapshot that is older than ours has nothing to merge. One that is as old may have collected more.
    pub fn to_merge(ours: &Served<'_>, our_offer: &Offer, theirs: &Offer) -> Result<Self> {
        let older = theirs.vector != our_offer.vector
            && ours.ledger.lineage(ours.commits).knows_all(&theirs.vector)?;
        Ok(if older || our_offer.same_ledger(theirs) { Self::Members } else { Self::Everything })
    }
}

/// A peer's snapshot. The nodes that it shares with ours are read from ours.
pub struct Gathered<'a> {
    ours: &'a dyn Nodes,
    our_posts: &'a dyn Posts,
    offer: &'a Offer,
    root: Option<Link>,
    need: Need,
    spool: Spool,
    commits: BTreeMap<Dot, Commit>,
    members: BTreeMap<WriterId, Member>,
    pub(super) hearsay: Hearsay,
    /// The nodes that are still to come, each with what its parent says of it.
    expected: BTreeMap<Position, (Hash, Option<Tally>)>,
    held_bytes: usize,
}

pub fn gather<'a>(
    ours: &Served<'a>,
    offer: &'a Offer,
    need: Need,
    spool: Spool,
    source: &mut dyn PartSource,
) -> Result<Gathered<'a>> {
    let (commits, members, hearsay, expected) = Default::default();
    let mut gathered = Gathered {
        ours: ours.nodes,
        our_posts: ours.posts,
        offer,
        root: offer.link(),
        need,
        spool,
        commits,
        members,
        hearsay,
        expected,
        held_bytes: 0,
    };
    if let Some(root) = offer.root.filter(|_| need != Need::Members) {
        gathered.expect(Position::ROOT, root.state, None)?;
    }
    gathered.receive(source)?;
    for posts in Vec::from_iter(gathered.hearsay.awaited.clone()).chunks(MAX_WANTS) {
        source.want(Want { posts: posts.to_vec(), ..Want::default() })?;
        gathered.receive(source)?;
    }
    let mut asked = Vec::new();
    while need == Need::Everything
        && let Err(Unconnected(writer)) =
            ours.ledger.lineage(ours.commits).lacking(&offer.vector, &gathered.commits)?
    {
        if asked.contains(&writer) {
            return Err(Error::protocol("its commits do not connect to a known one"));
        }
        asked.push(writer);
        source.want(Want { writers: vec![writer], ..Want::default() })?;
        gathered.receive(source)?;
    }
    while !gathered.expected.is_empty() {
        let level: Vec<Position> = gathered.expected.keys().cloned().collect();
        for nodes in gathered.wants(&level)?.chunks(MAX_WANTS) {
            source.want(Want { nodes: nodes.to_vec(), ..Want::default() })?;
            gathered.receive(source)?;
        }
        if level.iter().any(|at| gathered.expected.contains_key(at)) {
            return Err(Error::protocol("it does not have a node that its root links to"));
        }
    }
    Ok(gathered)
}

impl Gathered<'_> {
    fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held_bytes += HELD_BYTES + bytes;
        if self.held_bytes > MAX_HELD_BYTES {
            Err(Error::protocol("its snapshot is past the limits"))
        } else {
            Ok(())
        }
    }

    fn expect(&mut self, at: Position, state: Hash, tally: Option<Tally>) -> Result<()> {
        if self.ours.node(&at)?.is_none_or(|ours| Domain::State.hash(&ours) != state) {
            self.hold(at.dir.sort_key().len())?;
            self.expected.insert(at, (state, tally));
        }
        Ok(())
    }

    fn receive(&mut self, source: &mut dyn PartSource) -> Result<()> {
        loop {
            match source.part()? {
                Part::Commits(commits) => commits.into_iter().try_for_each(|commit| {
                    self.hold(commit.name.len()).map(|()| drop(self.commits.insert(commit.dot, commit)))
                })?,
                Part::Members(members) => members.into_iter().try_for_each(|(writer, member)| {
                    let bytes = member.name.len() + member.acknowledged.0.len() * size_of::<Dot>();
                    self.hold(bytes).map(|()| drop(self.members.insert(writer, member)))
                })?,
                Part::Nodes(nodes) => {
                    nodes.iter().try_for_each(|(at, bytes)| self.receive_node(at, bytes))?
                }
                Part::Posts(posts) => posts.into_iter().try_for_each(|post| {
                    self.hold(post.encode().len())?;
                    self.hearsay.note_post(self.our_posts, post)
                })?,
                Part::Headings(headings) => headings.iter().try_for_each(|heading| {
                    self.hold(heading.slot.subject.len())?;
                    self.hearsay.note_heading(self.our_posts, heading)
                })?,
                Part::End => return Ok(()),
            }
        }
    }

    /// A node that is not expected is one that we have, or a guess that missed.
    fn receive_node(&mut self, at: &Position, bytes: &[u8]) -> Result<()> {
        let Some((state, tally)) = self.expected.remove(at) else { return Ok(()) };
        self.held_bytes -= HELD_BYTES + at.dir.sort_key().len();
        let node = Node::open(bytes, at, state)
            .and_then(|node| check(&node, at, tally).map(|()| node))
            .map_err(Error::Protocol)?;
        self.spool.put(at, bytes).doing(|| "keep the peer's nodes")?;
        node.links(at).try_for_each(|(below, link)| self.expect(below, link.state, Some(link.tally)))
    }

    /// Asks for `level`, and for all that is probably beneath: the whole subtree where we have nothing,
    /// and elsewhere the positions at which we have news for the peer, since those differ for certain.
    fn wants(&self, level: &[Position]) -> Result<Vec<(Position, bool)>> {
        let mut wants = Vec::new();
        for at in level {
            let ours = self.ours.node(at)?;
            wants.push((at.clone(), ours.is_none()));
            let ours = ours
                .map(|bytes| Node::open(&bytes, at, Domain::State.hash(&bytes)))
                .transpose()
                .map_err(Error::damaged)?;
            for (below, link) in ours.iter().flat_map(|node| node.links(at)) {
                descend(
                    self.ours,
                    below,
                    link,
                    &|link| link.is_news_to(&self.offer.vector),
                    &mut |at, _, _| {
                        wants.push((at.clone(), false));
                        Ok(())
                    },
                )?;
            }
        }
        Ok(wants)
    }

    pub fn tree(&self) -> Tree<'_> {
        Tree { nodes: self, root: self.root.as_ref() }
    }

    /// Takes in only what a read-only peer says of itself.
    pub fn absorb_own(&self, storage: &mut impl Storage, ledger: &mut Ledger) -> Result<()> {
        hear_own(storage, ledger, (self.offer.writer, true), self.hearsay.news())
    }

    /// Merges the snapshot into `ledger` as it is now, and takes in the gossip. Returns the commits that
    /// fork a writer's history.
    pub fn absorb(
        &self,
        storage: &mut impl Storage,
        ledger: &mut Ledger,
        me: &Author,
    ) -> Result<Vec<Commit>> {
        let Offer { writer, name, vector, .. } = self.offer;
        let mut forks = Vec::new();
        if self.need == Need::Everything {
            forks = ledger.merge(
                storage,
                &Snapshot { root: self.root.as_ref(), vector, nodes: self, commits: &self.commits },
            )?;
        }
        for (writer, member) in &self.members {
            ledger.learn(storage, *writer, member)?;
        }
        self.hearsay.absorb(storage, &mut ledger.gossip)?;
        acknowledge(storage, ledger, me.writer, &me.name, &Vector::default())?;
        acknowledge(storage, ledger, *writer, name, vector).map(|()| forks)
    }
}

impl Nodes for Gathered<'_> {
    fn node(&self, at: &Position) -> Result<Option<Vec<u8>>> {
        self.spool
            .get(at)
            .doing(|| "read the peer's nodes")?
            .map_or_else(|| self.ours.node(at), |node| Ok(Some(node)))
    }
}

/// A subtree's size is known from its top, so one that would never end is refused at once.
fn check(node: &Node, at: &Position, claimed: Option<Tally>) -> Result<(), Invalid> {
    let tally = node.summary().tally;
    Invalid::unless(claimed.is_none_or(|claimed| claimed == tally), "a link miscounts what is beneath it")?;
    Invalid::unless(tally.entries <= MAX_ENTRIES, "the ledger has more than 268 million names")?;
    match node {
        Node::Leaf(entries) => entries.iter().try_for_each(|(name, _)| at.dir.check_room_for(name)),
        Node::Split(_) => Invalid::unless(tally.entries > 0, "a split node is empty"),
    }
}

/// Notes that a member which is taking part has merged `vector`.
pub fn acknowledge(
    storage: &impl Storage,
    ledger: &mut Ledger,
    writer: WriterId,
    name: &str,
    vector: &Vector,
) -> Result<()> {
    ledger.learn(
        storage,
        writer,
        &Member { name: name.to_owned(), acknowledged: vector.clone(), standing: 0 },
    )?;
    ledger.members.0.entry(writer).and_modify(|member| member.set_retired(false));
    Ok(())
}

/// Ends a round: records what each side acknowledged, and collects the tombstones that this frees.
/// Both sides do the same, so they stay equal. Returns how many were collected.
pub fn conclude(
    storage: &mut impl Storage,
    ledger: &mut Ledger,
    me: WriterId,
    sides: [(&Offer, &Done); 2],
) -> Result<u64> {
    for (offer, done) in sides {
        acknowledge(storage, ledger, offer.writer, &offer.name, &done.vector)?;
    }
    ledger.collect(storage, me)
}
