//! A ledger that is put together by hand, so it can break any rule.

use std::collections::HashMap;

use puente::causal::{Commit, Dot, WriterId};
use puente::dag::cbor::Writer;
use puente::dag::{Cbor, Domain, Hash, digest_bytes};
use puente::ledger::{Content, Fact, Link, Node, Value};

pub const DOT: Dot = Dot { writer: WriterId(7), counter: 1, stamp: 7 };

/// A name, what is written about it, and what is beneath it.
pub type Row<'a> = (&'a str, Vec<Fact>, Option<Link>);

pub struct Forgery {
    /// The hash of the node that was added last.
    pub root: Hash,
    pub nodes: HashMap<Hash, Vec<u8>>,
    /// The vector holds all of these.
    pub commits: Vec<Commit>,
    /// The dot of the leaves that are added.
    pub dot: Dot,
    /// The answer to every piece or chunk list that is asked for.
    pub content: Vec<u8>,
}

impl Default for Forgery {
    fn default() -> Self {
        let (root, nodes, content) = Default::default();
        Self { root, nodes, commits: vec![commit(DOT)], dot: DOT, content }
    }
}

impl Forgery {
    /// A ledger of one name.
    pub fn of(name: &str, facts: Vec<Fact>) -> Self {
        let mut forgery = Self::default();
        forgery.leaf(vec![(name, facts, None)]);
        forgery
    }

    pub fn leaf(&mut self, rows: Vec<Row<'_>>) -> Link {
        let mut out = Writer::default();
        out.array(2).put(&vec![self.dot]).array(rows.len());
        for (name, facts, child) in rows {
            let variants = Vec::from_iter(facts.into_iter().map(|fact| (fact, 0u64)));
            out.array(3).bytes(name.as_bytes()).put(&variants).put(&child);
        }
        self.node(out.0)
    }

    pub fn node(&mut self, bytes: Vec<u8>) -> Link {
        let summary = Node::decode(&bytes).map(|node| node.summary()).unwrap_or_default();
        self.root = Domain::State.hash(&bytes);
        self.nodes.insert(self.root, bytes);
        Link { state: self.root, ..summary }
    }

    /// Puts all that is there into `levels` of directories, each with all of `names`.
    pub fn nest(&mut self, levels: usize, names: &[&str]) {
        let mut link = self.node(self.nodes[&self.root].clone());
        for _ in 0..levels {
            link = self.leaf(names.iter().map(|&name| (name, directory(), Some(link.clone()))).collect());
        }
    }
}

pub fn commit(dot: Dot) -> Commit {
    Commit { dot, parent_stamp: 0, name: "mock".into(), time: 0 }
}

pub fn content(bytes: &[u8]) -> Content {
    Content { hash: digest_bytes(bytes).id, size: bytes.len() as u64 }
}

pub fn file(text: &str) -> Vec<Fact> {
    vec![Fact::Value(Value::File(content(text.as_bytes())))]
}

pub fn symlink(target: &str) -> Vec<Fact> {
    vec![Fact::Value(Value::Symlink(target.into()))]
}

pub fn directory() -> Vec<Fact> {
    vec![Fact::Value(Value::Directory)]
}
