//! Spotting directories that were moved, so that each takes one rename. Pure.
//!
//! A wrong guess is safe. Nothing in a deleted directory is live, its records go along with it, and the
//! next pass puts right whatever differs from the ledger at the new path.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use xxhash_rust::xxh3::xxh3_64;

use crate::dag::cbor::Writer;
use crate::dag::{Name, RelPath};
use crate::folder::pending::Item;
use crate::folder::plan::Step;
use crate::folder::record::Shown;
use crate::ledger::{Value, Version};

/// Fewer files are moved one by one, which needs no pass of its own.
const WORTH_A_RENAME: u64 = 16;

/// Sums up the files straight in one directory, in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Contents {
    files: u64,
    sum: u64,
}

impl Contents {
    fn add(&mut self, name: &Name, version: &Version) {
        let mut both = Writer::default();
        both.put(name).put(&version.value);
        (self.files, self.sum) = (self.files + 1, self.sum.wrapping_add(xxh3_64(&both.0)));
    }
}

/// A directory's new path, with its old path and record.
pub type Renames = BTreeMap<RelPath, (RelPath, Shown)>;

#[derive(Default)]
pub struct Directories {
    leaving: BTreeMap<RelPath, (Contents, Shown)>,
    arriving: BTreeMap<RelPath, Contents>,
    mounts: Vec<RelPath>,
}

impl Directories {
    /// Takes each name that has steps, parents first.
    pub fn note(&mut self, dir: &RelPath, item: &Item, steps: &[Step]) {
        let stays = |shown: &Shown| item.entry.is_directory() || shown.kept || !item.record.copies.is_empty();
        match (&item.record.main, steps) {
            (Some(shown), _) if shown.volume.is_some() => self.mounts.push(dir.join(&item.name)),
            (Some(shown), _) if *shown.value() == Value::Directory && !stays(shown) => {
                self.leaving.insert(dir.join(&item.name), (Contents::default(), shown.clone()));
            }
            (Some(shown), _) if shown.value().is_leaf() => {
                self.leaving
                    .get_mut(dir)
                    .into_iter()
                    .for_each(|(files, _)| files.add(&item.name, &shown.version));
            }
            (_, [Step::Show(version)]) if version.value == Value::Directory => {
                self.arriving.insert(dir.join(&item.name), Contents::default());
            }
            (_, [Step::Show(version)]) => {
                self.arriving.get_mut(dir).into_iter().for_each(|files| files.add(&item.name, version))
            }
            _ => {}
        }
    }

    /// Pairs directories in which at least half of the files are the same. No path is within another.
    pub fn renames(&self) -> Renames {
        let mut by_contents: HashMap<Contents, Vec<&RelPath>> = HashMap::new();
        for (path, (contents, _)) in self.leaving.iter().rev().filter(|(_, (contents, _))| contents.files > 0)
        {
            by_contents.entry(*contents).or_default().push(path);
        }
        let mut votes: BTreeMap<(RelPath, RelPath), u64> = BTreeMap::new();
        for (to, contents) in &self.arriving {
            if let Some(from) = by_contents.get_mut(contents).and_then(Vec::pop) {
                *votes.entry(self.topmost(from.clone(), to.clone())).or_default() += contents.files;
            }
        }
        let mut votes = Vec::from_iter(votes.into_iter().filter(|(_, files)| *files >= WORTH_A_RENAME));
        votes.sort_by_key(|(_, files)| std::cmp::Reverse(*files));
        let (mut renames, mut taken) = (Renames::new(), BTreeSet::new());
        for ((from, to), files) in votes {
            let beneath = self.leaving.range(&from..).take_while(|(path, _)| path.starts_with(&from));
            let mostly = 2 * files >= beneath.map(|(_, (contents, _))| contents.files).sum();
            let holds_a_mount = self.mounts.iter().any(|mount| mount.starts_with(&from));
            if mostly && !holds_a_mount && is_apart(&taken, &from) && is_apart(&taken, &to) {
                taken.extend([from.clone(), to.clone()]);
                renames.insert(to, (from.clone(), self.leaving[&from].1.clone()));
            }
        }
        renames
    }

    /// Goes up from two equal directories for as long as their parents have moved with them.
    fn topmost(&self, mut from: RelPath, mut to: RelPath) -> (RelPath, RelPath) {
        while let Some(((old_parent, old_name), (new_parent, new_name))) = from.split().zip(to.split())
            && old_name == new_name
            && self.leaving.contains_key(&old_parent)
            && self.arriving.contains_key(&new_parent)
        {
            (from, to) = (old_parent, new_parent);
        }
        (from, to)
    }
}

/// Whether `path` is neither within nor around any of `others`, of which none is within another.
fn is_apart(others: &BTreeSet<RelPath>, path: &RelPath) -> bool {
    others.range(..=path).next_back().is_none_or(|before| !path.starts_with(before))
        && others.range(path..).next().is_none_or(|after| !after.starts_with(path))
}
