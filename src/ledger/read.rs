//! Looking things up in a ledger. Every node is checked against its parent's link on the way.

use super::node::{Entries, Entry, Link, Node};
use super::position::Position;
use super::tree::{Nodes, deeper};
use crate::Result;
use crate::dag::RelPath;

/// The nodes under one root.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub nodes: &'a dyn Nodes,
    pub root: Option<&'a Link>,
}

impl Tree<'_> {
    /// The entry for `path`; an empty one if the ledger has none. The root's entry has only a child.
    pub fn entry(&self, path: &RelPath) -> Result<Entry> {
        let mut entry = Entry { child: self.root.cloned().map(Box::new), ..Entry::default() };
        let mut dir = RelPath::ROOT;
        for name in path.names() {
            let mut found = Entry::default();
            leaves(
                self.nodes,
                &Position::around(dir.clone(), &name),
                entry.child.as_deref(),
                &mut |_, entries| {
                    found = entries
                        .into_iter()
                        .find(|(other, _)| *other == name)
                        .map(|e| e.1)
                        .unwrap_or_default();
                    Ok(())
                },
            )?;
            (entry, dir) = (found, dir.join(&name));
        }
        Ok(entry)
    }

    /// Visits `path` and the entries beneath it, skipping the subtrees that `enter` refuses.
    /// A directory comes before its contents; names in a large one are not in order.
    pub fn visit(
        &self,
        path: &RelPath,
        enter: &dyn Fn(&Link) -> bool,
        visit: &mut dyn FnMut(RelPath, &Entry) -> Result<()>,
    ) -> Result<()> {
        let entry = self.entry(path)?;
        if !path.is_root() && !entry.is_empty() {
            visit(path.clone(), &entry)?;
        }
        let Some(link) = entry.child else { return Ok(()) };
        descend(self.nodes, Position::of(path.clone()), &link, enter, &mut |at, node, _| match node {
            Node::Leaf(entries) => {
                entries.iter().try_for_each(|(name, entry)| visit(at.dir.join(name), entry))
            }
            Node::Split(_) => Ok(()),
        })
    }
}

/// Takes a node with its position and its encoding.
pub type VisitNode<'a> = &'a mut dyn FnMut(&Position, &Node, Vec<u8>) -> Result<()>;

/// Visits the node at `at` and those below it, parents first, skipping the links that `enter` refuses.
pub fn descend(
    nodes: &dyn Nodes,
    at: Position,
    link: &Link,
    enter: &dyn Fn(&Link) -> bool,
    visit: VisitNode<'_>,
) -> Result<()> {
    if !enter(link) {
        return Ok(());
    }
    let (node, bytes) = nodes.load_with_bytes(&at, link)?;
    visit(&at, &node, bytes)?;
    node.links(&at).try_for_each(|(below, link)| deeper(|| descend(nodes, below, link, enter, visit)))
}

/// Visits the names at `wanted`, given the link of its whole directory, a leaf's worth at a time.
/// The positions visited cover `wanted` exactly, also where the ledger has nothing.
pub fn leaves(
    nodes: &dyn Nodes,
    wanted: &Position,
    directory: Option<&Link>,
    visit: &mut dyn FnMut(&Position, Entries) -> Result<()>,
) -> Result<()> {
    leaves_from(nodes, &Position::of(wanted.dir.clone()), directory, std::slice::from_ref(wanted), visit)
}

/// Like [`leaves`], for several positions within `at` that are in order and do not overlap.
pub fn leaves_from(
    nodes: &dyn Nodes,
    at: &Position,
    link: Option<&Link>,
    wanted: &[Position],
    visit: &mut dyn FnMut(&Position, Entries) -> Result<()>,
) -> Result<()> {
    let level = at.digits().len();
    let whole = matches!(wanted, [only] if only.digits().len() <= level);
    match nodes.load_or_empty(at, link)? {
        Node::Leaf(entries) if whole => visit(at, entries),
        Node::Leaf(entries) => wanted.iter().try_for_each(|within| {
            let holds = within.holder();
            visit(within, entries.iter().filter(|(name, _)| holds(name)).cloned().collect())
        }),
        Node::Split(parts) if whole => (parts.iter().enumerate())
            .try_for_each(|(digit, part)| leaves_from(nodes, &at.part(digit), part.as_ref(), wanted, visit)),
        Node::Split(parts) => {
            wanted.chunk_by(|a, b| a.digits()[level] == b.digits()[level]).try_for_each(|run| {
                let digit = usize::from(run[0].digits()[level]);
                leaves_from(nodes, &at.part(digit), parts[digit].as_ref(), run, visit)
            })
        }
    }
}
