//! Local writes: changing many registers in one pass over the tree.

use std::collections::BTreeMap;

use super::Ledger;
use super::node::{Entry, Link, Node};
use super::position::Position;
use super::tree::{Storage, align, deeper, distribute, put_entries, put_parts};
use crate::Result;
use crate::causal::{Author, Commit};
use crate::dag::{Name, RelPath};

/// Something to do for each of some paths, arranged as they are in the folder.
pub struct Edits<T>(BTreeMap<Name, Edit<T>>);

struct Edit<T> {
    own: Option<T>,
    below: Edits<T>,
}

impl<T> Default for Edits<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Drop for Edits<T> {
    fn drop(&mut self) {
        deeper(|| self.0.clear());
    }
}

impl<T> Edits<T> {
    fn into_sorted(mut self) -> Vec<(Name, Edit<T>)> {
        std::mem::take(&mut self.0).into_iter().collect()
    }

    pub fn add(&mut self, dir: &RelPath, edits: impl IntoIterator<Item = (Name, T)>) {
        let here = dir.names().fold(self, |parent, name| &mut parent.slot(name).below);
        for (name, edit) in edits {
            here.slot(name).own = Some(edit);
        }
    }

    fn slot(&mut self, name: Name) -> &mut Edit<T> {
        self.0.entry(name).or_insert_with(|| Edit { own: None, below: Self::default() })
    }
}

impl Ledger {
    /// Lets `edit` write, with the dot of `commit`, to each of the entries in `edits`. If it changes
    /// any, `commit` becomes the author's last. Returns whether it did.
    pub fn write<T>(
        &mut self,
        storage: &mut impl Storage,
        author: &mut Author,
        commit: &Commit,
        edits: Edits<T>,
        mut edit: impl FnMut(&RelPath, &Name, &mut Entry, T),
    ) -> Result<bool> {
        let edits = edits.into_sorted();
        let root = write_at(storage, &Position::ROOT, self.root.as_ref(), edits, &mut edit)?;
        if root == self.root {
            return Ok(false);
        }
        storage.put_commit(commit)?;
        self.vector.extend(commit);
        (self.root, author.last) = (root, Some(commit.dot));
        Ok(true)
    }
}

fn write_at<T>(
    storage: &mut impl Storage,
    at: &Position,
    link: Option<&Link>,
    edits: Vec<(Name, Edit<T>)>,
    edit: &mut impl FnMut(&RelPath, &Name, &mut Entry, T),
) -> Result<Option<Link>> {
    if edits.is_empty() {
        return Ok(link.cloned());
    }
    match storage.load_or_empty(at, link)? {
        Node::Split(mut parts) => {
            for (digit, edits) in distribute(at, edits).into_iter().enumerate() {
                parts[digit] = write_at(storage, &at.part(digit), parts[digit].as_ref(), edits, edit)?;
            }
            put_parts(storage, at, link, parts)
        }
        Node::Leaf(old) => {
            let mut entries = Vec::with_capacity(old.len().max(edits.len()));
            for (name, entry, change) in align(old, edits) {
                let mut entry = entry.unwrap_or_default();
                if let Some(Edit { own, below }) = change {
                    if !below.0.is_empty() {
                        let (child, below) = (at.child(&name), below.into_sorted());
                        let link = deeper(|| write_at(storage, &child, entry.child.as_deref(), below, edit))?;
                        entry.child = link.map(Box::new);
                    }
                    if let Some(own) = own {
                        edit(&at.dir, &name, &mut entry, own);
                    }
                }
                entries.push((name, entry));
            }
            put_entries(storage, at, link, entries)
        }
    }
}
