//! Loading and storing nodes. The shape of the tree depends only on what it holds: a position is a
//! leaf if it has at most `MAX_LEAF` names, and is split by the next digit of their keys otherwise.

use std::borrow::Cow;

use super::node::{Entries, Entry, Link, MAX_LEAF, Node, Parts};
use super::position::{FAN_OUT, Position};
use crate::causal::{Commit, Commits};
use crate::dag::cbor::Writer;
use crate::dag::{Cbor, Domain, Hash, Name};
use crate::gossip::Board;
use crate::{Error, Result};

/// Encoded nodes, by position.
pub trait Nodes {
    fn node(&self, at: &Position) -> Result<Option<Vec<u8>>>;

    fn load(&self, at: &Position, link: &Link) -> Result<Node> {
        self.load_with_bytes(at, link).map(|(node, _)| node)
    }

    fn load_with_bytes(&self, at: &Position, link: &Link) -> Result<(Node, Vec<u8>)> {
        let damaged = |reason: &dyn std::fmt::Display| Error::damaged(format!("at {}, {reason}", at.dir));
        let bytes = self.node(at)?.ok_or_else(|| damaged(&"a node is missing"))?;
        Ok((Node::named(&bytes, link.state).map_err(|reason| damaged(&reason))?, bytes))
    }

    /// Like `load`, with an empty leaf where there is no link.
    fn load_or_empty(&self, at: &Position, link: Option<&Link>) -> Result<Node> {
        link.map_or(Ok(Node::Leaf(Vec::new())), |link| self.load(at, link))
    }
}

/// Where a ledger is kept. The caller makes a whole change one transaction.
pub trait Storage: Nodes + Commits + Board {
    fn put_node(&mut self, at: &Position, bytes: Option<&[u8]>) -> Result<()>;
    fn put_commit(&mut self, commit: &Commit) -> Result<()>;
    /// Notes that entries at this position have changed.
    fn touch(&mut self, at: &Position) -> Result<()>;
    /// Drops every node, commit and touched position.
    fn clear_ledger(&mut self) -> Result<()>;
}

/// Runs one level of a recursion that is as deep as a path.
pub fn deeper<T>(level: impl FnOnce() -> T) -> T {
    // Long paths are long keys, which make redb's own tree tall and its recursion deep.
    stacker::maybe_grow(1 << 20, 8 << 20, level)
}

/// Sorts `items` into the parts of `at`, keeping their order.
pub(super) fn distribute<T>(at: &Position, items: Vec<(Name, T)>) -> Vec<Vec<(Name, T)>> {
    let mut parts: Vec<_> = (0..FAN_OUT).map(|_| Vec::new()).collect();
    for item in items {
        parts[at.part_for(item.0.key())].push(item);
    }
    parts
}

/// Pairs up two lists that are in ascending order of name.
pub fn align<A, B>(
    a: impl IntoIterator<Item = (Name, A)>,
    b: impl IntoIterator<Item = (Name, B)>,
) -> impl Iterator<Item = (Name, Option<A>, Option<B>)> {
    let (mut a, mut b) = (a.into_iter().peekable(), b.into_iter().peekable());
    std::iter::from_fn(move || {
        let left = a.next_if(|left| b.peek().is_none_or(|right| left.0 <= right.0));
        let right = b.next_if(|right| left.as_ref().is_none_or(|left| left.0 == right.0));
        match (left, right) {
            (Some((name, left)), right) => Some((name, Some(left), right.map(|right| right.1))),
            (None, right) => right.map(|(name, right)| (name, None, Some(right))),
        }
    })
}

/// One side of a comparison: a stored subtree, or those of a leaf's entries that fall at a position.
pub(super) enum Side<'a> {
    Linked(Cow<'a, Link>),
    Entries(Entries),
}

impl<'a> Side<'a> {
    pub fn of(link: Option<&'a Link>) -> Self {
        link.map_or(Self::Entries(Vec::new()), |link| Self::Linked(Cow::Borrowed(link)))
    }

    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Linked(link) => Some(link),
            Self::Entries(_) => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Entries(entries) if entries.is_empty())
    }

    pub fn open(self, nodes: &(impl Nodes + ?Sized), at: &Position) -> Result<Node> {
        match self {
            Self::Linked(link) => nodes.load(at, &link),
            Self::Entries(entries) => Ok(Node::Leaf(entries)),
        }
    }

    /// `node` as if it were split.
    pub fn parts(node: Node, at: &Position) -> Vec<Self> {
        match node {
            Node::Leaf(entries) => distribute(at, entries).into_iter().map(Self::Entries).collect(),
            Node::Split(parts) => parts
                .into_iter()
                .map(|part| part.map_or(Self::of(None), |l| Self::Linked(Cow::Owned(l))))
                .collect(),
        }
    }
}

/// Makes `entries` all that is at `at`, where there was no node or the leaf `old`.
pub(super) fn put_entries(
    storage: &mut impl Storage,
    at: &Position,
    old: Option<&Link>,
    mut entries: Entries,
) -> Result<Option<Link>> {
    entries.retain(|(_, entry)| !entry.is_empty());
    let link = if entries.is_empty() {
        storage.put_node(at, None)?;
        None
    } else if entries.len() <= MAX_LEAF || !at.can_split() {
        Some(put_node(storage, at, old, &Node::Leaf(entries))?)
    } else {
        let mut parts = Parts::new();
        for (digit, part) in distribute(at, entries).into_iter().enumerate() {
            parts.push(if part.is_empty() {
                None
            } else {
                put_entries(storage, &at.part(digit), None, part)?
            });
        }
        Some(put_node(storage, at, old, &Node::Split(parts))?)
    };
    if old.is_none() || old != link.as_ref() {
        storage.touch(at)?;
    }
    Ok(link)
}

/// Makes `parts`, which are stored, all that is at `at`.
pub(super) fn put_parts(
    storage: &mut impl Storage,
    at: &Position,
    old: Option<&Link>,
    parts: Parts,
) -> Result<Option<Link>> {
    let names: u64 = parts.iter().flatten().map(|part| part.names).sum();
    let node = Node::Split(parts);
    if names > MAX_LEAF as u64 {
        // Its parts are touched already. One position that covers them all is less to hold in memory.
        if old.is_none() {
            storage.touch(at)?;
        }
        return put_node(storage, at, old, &node).map(Some);
    }
    let entries = gather(storage, at, &node, &|_| true)?;
    node.links(at).try_for_each(|(part, _)| storage.put_node(&part, None))?;
    put_entries(storage, at, old, entries)
}

fn put_node(storage: &mut impl Storage, at: &Position, old: Option<&Link>, node: &Node) -> Result<Link> {
    let bytes = node.encode();
    let state = Domain::State.hash(&bytes);
    if let Some(old) = old.filter(|old| old.state == state) {
        return Ok(old.clone());
    }
    storage.put_node(at, Some(&bytes))?;
    let summary = node.summary();
    Ok(Link { state, content: content_hash(storage, at, node, summary.live)?, ..summary })
}

/// The content hash follows the shape that the tree would have without its tombstones.
pub(super) fn content_hash(
    nodes: &(impl Nodes + ?Sized),
    at: &Position,
    node: &Node,
    live: u64,
) -> Result<Hash> {
    let mut out = Writer(Vec::with_capacity(4096));
    let entries = match node {
        Node::Leaf(entries) => entries,
        Node::Split(_) if live <= MAX_LEAF as u64 => &gather(nodes, at, node, &|part| part.live > 0)?,
        Node::Split(parts) => {
            out.array(FAN_OUT);
            for part in parts {
                out.put(&part.as_ref().filter(|part| part.live > 0).map(|part| part.content));
            }
            return Ok(Domain::Content.hash(&out.0));
        }
    };
    out.array(live as usize);
    for (name, entry) in entries.iter().filter(|(_, entry)| entry.is_live()) {
        entry.write_content(out.array(3).put(name));
    }
    Ok(Domain::Content.hash(&out.0))
}

/// The content hash of a folder with nothing in it.
pub(super) fn empty_content() -> Hash {
    Domain::Content.hash(&Vec::<Hash>::new().encode())
}

/// The entries of `node`, leaving out the parts that `enter` refuses.
fn gather(
    nodes: &(impl Nodes + ?Sized),
    at: &Position,
    node: &Node,
    enter: &dyn Fn(&Link) -> bool,
) -> Result<Entries> {
    if let Node::Leaf(entries) = node {
        return Ok(entries.clone());
    }
    let mut entries: Vec<(Name, Entry)> = Vec::new();
    for (part, link) in node.links(at).filter(|(_, link)| enter(link)) {
        entries.extend(gather(nodes, &part, &nodes.load(&part, link)?, enter)?);
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}
