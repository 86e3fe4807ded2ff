//! What differs between two ledgers, by content. Branches with equal content hashes are never opened.

use std::collections::HashMap;

use super::node::{Entry, Node};
use super::position::Position;
use super::read::Tree;
use super::tree::{Nodes, Side, align, deeper};
use super::value::{Value, Version};
use crate::Result;
use crate::dag::RelPath;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    OnlyHere,
    OnlyThere,
    Modified,
    Mode,
    Type,
    /// The file is at the difference's path here, and at `from` there.
    Moved {
        from: RelPath,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub path: RelPath,
    pub change: Change,
    /// The versions that exist on each side: none, one, or several in a conflict.
    pub here: Vec<Version>,
    pub there: Vec<Version>,
}

impl Difference {
    /// Compares names, kinds, modes and bytes. Mtimes do not count.
    pub fn between(path: RelPath, here: Vec<Version>, there: Vec<Version>) -> Option<Self> {
        let all_equal = |same: fn(&Version, &Version) -> bool| {
            here.len() == there.len() && here.iter().zip(&there).all(|(a, b)| same(a, b))
        };
        let kind = |version: &Version| std::mem::discriminant(&version.value);
        let change = match (here.first(), there.first()) {
            (None, None) => return None,
            (Some(_), None) => Change::OnlyHere,
            (None, Some(_)) => Change::OnlyThere,
            (Some(a), Some(b)) if kind(a) != kind(b) => Change::Type,
            _ if !all_equal(|a, b| a.value == b.value) => Change::Modified,
            _ if !all_equal(|a, b| a.mode == b.mode) => Change::Mode,
            _ => return None,
        };
        Some(Self { path, change, here, there })
    }
}

impl Entry {
    /// The versions that exist.
    pub fn versions(&self) -> Vec<Version> {
        self.values()
            .filter(|&value| *value != Value::Tombstone)
            .map(|value| self.register.version(value))
            .collect()
    }
}

/// Every path that differs, in no particular order.
pub fn diff(here: Tree<'_>, there: Tree<'_>) -> Result<Vec<Difference>> {
    let mut differ = Differ { here: here.nodes, there: there.nodes, found: Vec::new() };
    differ.compare(&Position::ROOT, Side::of(here.root), Side::of(there.root))?;
    Ok(differ.found)
}

struct Differ<'a> {
    here: &'a dyn Nodes,
    there: &'a dyn Nodes,
    found: Vec<Difference>,
}

impl Differ<'_> {
    fn compare(&mut self, at: &Position, here: Side<'_>, there: Side<'_>) -> Result<()> {
        let same = here.link().zip(there.link()).is_some_and(|(here, there)| here.content == there.content);
        if same || (here.is_empty() && there.is_empty()) {
            return Ok(());
        }
        match (here.open(self.here, at)?, there.open(self.there, at)?) {
            (Node::Leaf(here), Node::Leaf(there)) => {
                for (name, here, there) in align(here, there).filter(|(_, here, there)| here != there) {
                    let (here, there) = (here.unwrap_or_default(), there.unwrap_or_default());
                    self.found.extend(Difference::between(
                        at.dir.join(&name),
                        here.versions(),
                        there.versions(),
                    ));
                    let sides = (Side::of(here.live_child()), Side::of(there.live_child()));
                    deeper(|| self.compare(&at.child(&name), sides.0, sides.1))?;
                }
            }
            (here, there) => {
                for (digit, (here, there)) in
                    Side::parts(here, at).into_iter().zip(Side::parts(there, at)).enumerate()
                {
                    self.compare(&at.part(digit), here, there)?;
                }
            }
        }
        Ok(())
    }
}

/// Sorts by path, and joins a file that is only here with an equal one that is only there.
pub fn with_moves(mut differences: Vec<Difference>) -> Vec<Difference> {
    // Empty files are all equal, which says nothing about where one came from.
    let identity = |versions: &[Version]| match versions {
        [Version { value: Value::File(content), mode, .. }] if content.size > 0 => Some((*content, *mode)),
        _ => None,
    };
    differences.sort_by(|a, b| a.path.cmp(&b.path));
    let mut sources: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, difference) in differences.iter().enumerate().rev() {
        if let (Change::OnlyThere, Some(file)) = (&difference.change, identity(&difference.there)) {
            sources.entry(file).or_default().push(index);
        }
    }
    let mut moved = vec![false; differences.len()];
    for index in 0..differences.len() {
        if differences[index].change == Change::OnlyHere
            && let Some(source) =
                identity(&differences[index].here).and_then(|file| sources.get_mut(&file)?.pop())
        {
            moved[source] = true;
            differences[index].change = Change::Moved { from: differences[source].path.clone() };
            differences[index].there = std::mem::take(&mut differences[source].there);
        }
    }
    differences.into_iter().zip(moved).filter(|(_, moved)| !moved).map(|(difference, _)| difference).collect()
}
