//! A ledger's storage in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::position::Position;
use super::tree::{Nodes, Storage};
use crate::Result;
use crate::causal::{Commit, Commits, Dot};
use crate::gossip::{Board, Post, Posts, Slot, Topic};

/// For driving the ledger without a disk: simulations, fuzzing and benchmarks.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub nodes: BTreeMap<Position, Vec<u8>>,
    pub commits: BTreeMap<Dot, Commit>,
    pub touched: BTreeSet<Position>,
    pub posts: BTreeMap<Slot, Post>,
}

impl Nodes for Memory {
    fn node(&self, at: &Position) -> Result<Option<Vec<u8>>> {
        Ok(self.nodes.get(at).cloned())
    }
}

impl Commits for Memory {
    fn commit(&self, dot: Dot) -> Result<Option<Commit>> {
        Ok(self.commits.get(&dot).cloned())
    }
}

impl Posts for Memory {
    fn post(&self, slot: &Slot) -> Result<Option<Post>> {
        Ok(self.posts.get(slot).cloned())
    }

    fn each_post(&self, topic: Topic, visit: &mut dyn FnMut(Post) -> Result<()>) -> Result<()> {
        self.posts.values().filter(|post| post.slot.topic == topic).cloned().try_for_each(visit)
    }
}

impl Board for Memory {
    fn put_post(&mut self, post: &Post) -> Result<()> {
        self.posts.insert(post.slot.clone(), post.clone());
        Ok(())
    }
}

impl Storage for Memory {
    fn put_node(&mut self, at: &Position, bytes: Option<&[u8]>) -> Result<()> {
        match bytes {
            Some(bytes) => self.nodes.insert(at.clone(), bytes.to_vec()),
            None => self.nodes.remove(at),
        };
        Ok(())
    }

    fn put_commit(&mut self, commit: &Commit) -> Result<()> {
        self.commits.insert(commit.dot, commit.clone());
        Ok(())
    }

    fn touch(&mut self, at: &Position) -> Result<()> {
        self.touched.insert(at.clone());
        Ok(())
    }

    fn clear_ledger(&mut self) -> Result<()> {
        *self = Self { posts: std::mem::take(&mut self.posts), ..Self::default() };
        Ok(())
    }
}
