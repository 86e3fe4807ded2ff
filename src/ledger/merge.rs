//! Merging a peer's snapshot. The result is a pure function of the two ledgers: commutative,
//! associative and idempotent.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Ledger;
use super::node::{Entries, Entry, Link, MAX_MERGED_VARIANTS, Node, Parts};
use super::position::Position;
use super::tree::{Nodes, Side, Storage, align, deeper, put_entries, put_parts};
use crate::causal::{Commit, Coverage, Dot, Vector};
use crate::dag::Cbor;
use crate::{Error, Result};

/// A peer's ledger at one moment, with every node under its root at hand.
pub struct Snapshot<'a> {
    pub root: Option<&'a Link>,
    pub vector: &'a Vector,
    pub nodes: &'a dyn Nodes,
    /// At least those commits under `vector` that we lack.
    pub commits: &'a BTreeMap<Dot, Commit>,
}

impl Ledger {
    /// Returns the commits that fork their writer's history, which only a restored or cloned replica makes.
    pub fn merge(&mut self, storage: &mut impl Storage, theirs: &Snapshot<'_>) -> Result<Vec<Commit>> {
        let new = self.lineage(storage).lacking(theirs.vector, theirs.commits)?;
        let new = new.map_err(|_| Error::protocol("its commits do not connect to a known one"))?;
        let (mut vector, mut forks) = (self.vector.clone(), Vec::new());
        for commit in &new {
            let extends_a_head = commit.parent().is_some_and(|parent| vector.0.contains(&parent));
            if !extends_a_head && vector.counter(commit.dot.writer) > 0 {
                forks.push(commit.clone());
            }
            vector.extend(commit);
            storage.put_commit(commit)?;
        }
        vector.check_size()?;
        let coverage = crate::causal::Lineage { commits: storage, heads: &vector }.coverage(theirs.vector)?;
        let new = new.iter().map(|commit| commit.dot).collect();
        let mut merger = Merger { storage, theirs: theirs.nodes, new, coverage, checked: HashMap::new() };
        self.root = merger.merge(&Position::ROOT, Side::of(self.root.as_ref()), Side::of(theirs.root))?;
        self.vector = vector;
        Ok(forks)
    }
}

/// What a merge stores must be fit to read back and to send on, also after later local writes.
fn check_size(entries: &Entries) -> Result<()> {
    /// Half a frame.
    const MAX_BYTES: usize = 8 << 20;
    /// This many are within that, whatever they hold.
    const FEW: usize = 1024;
    let variants = || entries.iter().map(|(_, entry)| entry.register.variants().len());
    let fits = variants().sum::<usize>() <= FEW
        || (variants().all(|count| count <= MAX_MERGED_VARIANTS)
            && Node::Leaf(entries.clone()).encode().len() <= MAX_BYTES);
    if fits { Ok(()) } else { Err(Error::protocol("some paths would have too many versions")) }
}

struct Merger<'a, S> {
    storage: &'a mut S,
    theirs: &'a dyn Nodes,
    /// What their vector covers and ours does not.
    new: HashSet<Dot>,
    coverage: Coverage,
    /// The dots met in their nodes, and whether our vector covers each.
    checked: HashMap<Dot, bool>,
}

impl<S: Storage> Merger<'_, S> {
    fn merge(&mut self, at: &Position, ours: Side<'_>, theirs: Side<'_>) -> Result<Option<Link>> {
        let old = ours.link().cloned();
        let same = old.as_ref().zip(theirs.link()).is_some_and(|(ours, theirs)| ours.state == theirs.state);
        if same || (ours.is_empty() && theirs.is_empty()) {
            return Ok(old);
        }
        match (ours.open(self.storage, at)?, theirs.open(self.theirs, at)?) {
            (Node::Leaf(ours), Node::Leaf(theirs)) => {
                let entries = self.merge_entries(at, ours, theirs)?;
                check_size(&entries)?;
                put_entries(self.storage, at, old.as_ref(), entries)
            }
            (ours, theirs) => {
                let mut parts = Parts::new();
                for (ours, theirs) in Side::parts(ours, at).into_iter().zip(Side::parts(theirs, at)) {
                    parts.push(self.merge(&at.part(parts.len()), ours, theirs)?);
                }
                put_parts(self.storage, at, old.as_ref(), parts)
            }
        }
    }

    fn merge_entries(&mut self, at: &Position, ours: Entries, theirs: Entries) -> Result<Entries> {
        let mut merged = Vec::with_capacity(ours.len().max(theirs.len()));
        for (name, ours, theirs) in align(ours, theirs) {
            let (ours, theirs) = (ours.unwrap_or_default(), theirs.unwrap_or_default());
            let mut child = None;
            if ours.child.is_some() || theirs.child.is_some() {
                let sides = (Side::of(ours.child.as_deref()), Side::of(theirs.child.as_deref()));
                child = deeper(|| self.merge(&at.child(&name), sides.0, sides.1))?.map(Box::new);
            }
            let mut register = ours.register;
            if register != theirs.register {
                let mut last = None;
                for variant in
                    theirs.register.variants().iter().filter(|v| last.replace(v.dot) != Some(v.dot))
                {
                    self.check(variant.dot)?;
                }
                register = register.merge(
                    theirs.register,
                    |dot| self.checked[&dot],
                    |dot| self.coverage.covers(dot),
                );
            }
            merged.push((name, Entry { register, child }));
        }
        Ok(merged)
    }

    /// A variant that its own vector does not cover could never be superseded.
    fn check(&mut self, dot: Dot) -> Result<()> {
        if !self.checked.contains_key(&dot) {
            if !self.coverage.covers(dot) || self.storage.commit(dot)?.is_none() {
                return Err(Error::protocol("it holds a version that its vector does not cover"));
            }
            self.checked.insert(dot, !self.new.contains(&dot));
        }
        Ok(())
    }
}
