//! Ancestry among commits. The work grows with how far two vectors are apart, not with their age.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::dot::{Commit, Dot, Vector, WriterId, is_replica_name};
use crate::{Error, Result};

/// All the commits that a replica's vector covers, and no others.
pub trait Commits {
    fn commit(&self, dot: Dot) -> Result<Option<Commit>>;

    /// A commit that the ledger refers to.
    fn known_commit(&self, dot: Dot) -> Result<Commit> {
        self.commit(dot)?.ok_or_else(|| Error::damaged("a commit is missing"))
    }
}

/// A replica's causal history.
#[derive(Clone, Copy)]
pub struct Lineage<'a> {
    pub commits: &'a dyn Commits,
    pub heads: &'a Vector,
}

/// The offered commits do not lead from this writer's head back to a known one.
#[derive(Debug)]
pub struct Unconnected(pub WriterId);

/// Which of a lineage's commits some vector covers.
pub struct Coverage {
    vector: Vector,
    /// For forked writers only. On a single chain the counter decides.
    beyond: HashSet<Dot>,
}

impl Coverage {
    /// `dot` must be in the lineage that this was made from.
    pub fn covers(&self, dot: Dot) -> bool {
        dot.counter <= self.vector.counter(dot.writer) && !self.beyond.contains(&dot)
    }
}

impl Lineage<'_> {
    pub fn knows_all(&self, vector: &Vector) -> Result<bool> {
        for &head in vector.0.difference(&self.heads.0) {
            if self.commits.commit(head)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The commits of `writer` that are not among `heads` and their ancestors, newest first.
    pub fn beyond(&self, writer: WriterId, heads: impl Iterator<Item = Dot>) -> Result<Vec<Commit>> {
        let (mut ours, mut covered) =
            (BTreeSet::from_iter(self.heads.heads_of(writer)), BTreeSet::from_iter(heads));
        let mut beyond = Vec::new();
        while let Some(dot) = ours.pop_last() {
            while let Some(&later) = covered.last().filter(|&&later| later > dot) {
                covered.pop_last();
                covered.extend(self.commits.commit(later)?.and_then(|commit| commit.parent()));
            }
            if !covered.contains(&dot) {
                let commit = self.commits.known_commit(dot)?;
                ours.extend(commit.parent());
                beyond.push(commit);
            }
        }
        Ok(beyond)
    }

    /// The commits that a peer at `theirs` probably lacks. A higher counter is taken to extend our
    /// chain; where it is a fork instead, the peer finds a gap and asks for the writer's whole tree.
    pub fn news_for(&self, theirs: &Vector) -> Result<Vec<Commit>> {
        let mut news = Vec::new();
        for writer in self.heads.writers() {
            let ahead = theirs.counter(writer) > self.heads.counter(writer);
            let assumed = self.heads.heads_of(writer).next_back().filter(|_| ahead);
            news.extend(self.beyond(writer, theirs.heads_of(writer).chain(assumed))?);
        }
        Ok(news)
    }

    /// The commits that `theirs` covers and this lineage lacks, parents first, taken from `offered`.
    pub fn lacking(
        &self,
        theirs: &Vector,
        offered: &BTreeMap<Dot, Commit>,
    ) -> Result<Result<Vec<Commit>, Unconnected>> {
        let mut lacking = BTreeMap::new();
        for &head in &theirs.0 {
            let mut next = Some(head);
            while let Some(dot) = next
                && !lacking.contains_key(&dot)
                && self.commits.commit(dot)?.is_none()
            {
                let Some(commit) = offered.get(&dot) else { return Ok(Err(Unconnected(dot.writer))) };
                if dot.counter == 0 || !is_replica_name(&commit.name) {
                    return Err(Error::protocol("a commit has a bad counter or replica name"));
                }
                lacking.insert(dot, commit.clone());
                next = commit.parent();
            }
        }
        Ok(Ok(lacking.into_values().collect()))
    }

    /// Every head of `vector` must be in this lineage.
    pub fn coverage(&self, vector: &Vector) -> Result<Coverage> {
        let mut beyond = HashSet::new();
        for writer in vector.writers() {
            if self.heads.heads_of(writer).count() > 1 {
                beyond.extend(self.beyond(writer, vector.heads_of(writer))?.iter().map(|commit| commit.dot));
            }
        }
        Ok(Coverage { vector: vector.clone(), beyond })
    }

    /// The least vector that covers both. Every head of each must be in this lineage.
    pub fn join(&self, a: &Vector, b: &Vector) -> Result<Vector> {
        let (in_a, in_b) = (self.coverage(a)?, self.coverage(b)?);
        let from_a = a.0.iter().filter(|&&head| b.0.contains(&head) || !in_b.covers(head));
        let from_b = b.0.iter().filter(|&&head| !in_a.covers(head));
        Ok(Vector(from_a.chain(from_b).copied().collect::<BTreeSet<_>>()))
    }
}
