//! Checking a whole ledger: each node against its hash, and each link against what lies beneath it.

use super::node::{Link, Node};
use super::position::Position;
use super::read::Tree;
use super::tree::{Nodes, content_hash, deeper};
use crate::causal::Dot;
use crate::{Error, Result};

/// Returns how many nodes there are. `known` says whether the ledger's vector covers a dot.
pub fn audit(tree: Tree<'_>, known: &dyn Fn(Dot) -> bool) -> Result<usize> {
    tree.root.map_or(Ok(0), |root| audit_at(tree.nodes, &Position::ROOT, root, known))
}

fn audit_at(nodes: &dyn Nodes, at: &Position, link: &Link, known: &dyn Fn(Dot) -> bool) -> Result<usize> {
    let damaged = |reason| Err(Error::damaged(format!("at {}, {reason}", at.dir)));
    let node = nodes.load(at, link)?;
    let summary = node.summary();
    if *link
        != (Link { state: link.state, content: content_hash(nodes, at, &node, summary.live)?, ..summary })
    {
        return damaged("a link does not match its node");
    }
    if let Node::Leaf(entries) = &node
        && !entries.iter().flat_map(|(_, entry)| entry.register.variants()).all(|variant| known(variant.dot))
    {
        return damaged("a version has no commit");
    }
    node.links(at)
        .try_fold(1, |count, (below, link)| Ok(count + deeper(|| audit_at(nodes, &below, link, known))?))
}
