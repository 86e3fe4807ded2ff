//! The part of a folder that one scan looks at. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::dag::{Name, RelPath};
use crate::folder::record::CopyName;

/// How much to look at, from a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Name,
    /// Also every name in it.
    Listing,
    /// Also all that is beneath it.
    Tree,
}

/// It holds the directories above all that it holds, so that a scan still comes down from the root.
#[derive(Debug, Default)]
pub struct Focus {
    /// The directories to enter, each with the names to look at, or `None` for all.
    entered: BTreeMap<RelPath, Option<BTreeSet<Name>>>,
    trees: BTreeSet<RelPath>,
}

impl Focus {
    pub fn add(&mut self, path: &RelPath, depth: Depth) {
        if depth > Depth::Name {
            self.entered.insert(path.clone(), None);
        }
        if depth == Depth::Tree {
            self.trees.insert(path.clone());
        }
        for (dir, name) in path.ancestors().filter_map(|path| path.split()) {
            let names = self.entered.entry(dir).or_insert_with(|| Some(BTreeSet::new()));
            match names {
                // Only the record of some other name can tell whether this is a conflict copy.
                Some(_) if CopyName::could_be(name.as_bytes()) => *names = None,
                Some(names) => drop(names.insert(name)),
                None => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entered.is_empty()
    }

    pub fn enters(&self, dir: &RelPath) -> bool {
        self.entered.contains_key(dir)
    }

    /// The names to look at in a directory that is entered, unless that is all of them.
    pub fn names_in(&self, dir: &RelPath) -> Option<&BTreeSet<Name>> {
        self.entered.get(dir)?.as_ref()
    }

    /// Whether the scan looks at `path`.
    pub fn covers(&self, path: &RelPath) -> bool {
        let is_named = |(dir, name): (RelPath, Name)| {
            self.entered.get(&dir).is_some_and(|names| names.as_ref().is_none_or(|it| it.contains(&name)))
        };
        path.split().is_some_and(is_named) || path.ancestors().any(|above| self.has_tree(&above))
    }

    pub fn has_tree(&self, path: &RelPath) -> bool {
        self.trees.contains(path)
    }

    pub fn trees(&self) -> impl Iterator<Item = &RelPath> {
        self.trees.iter()
    }

    /// The paths that are looked at by name.
    pub fn named(&self) -> impl Iterator<Item = RelPath> {
        self.entered.iter().flat_map(|(dir, names)| names.iter().flatten().map(|name| dir.join(name)))
    }
}
