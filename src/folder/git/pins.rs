//! Pins: refs under `refs/puente` that keep every side of a conflict in reach, and from being pruned.
//!
//! They are synced like any ref. A name holds the start of its id, so no two replicas disagree on one.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::PINS;
use super::refs::{Refs, loose_ref};
use crate::Result;
use crate::causal::{Commit, Dot};
use crate::dag::{RelPath, printable};
use crate::folder::conflict::Variant;
use crate::folder::edit::{Edit, Origin};
use crate::folder::{Notice, Work, sys};
use crate::ledger::{Value, Version};
use crate::store::View;

/// The most of a ref's name that goes into a pin's.
const LONGEST_STEM: usize = 150;

/// An id in SHA-256, and its newline.
const LONGEST_LOOSE: u64 = 65;
/// How many pins a notice names.
const NAMED: usize = 6;

/// A ref as one replica has it.
struct Tip {
    name: Vec<u8>,
    id: String,
    replica: String,
}

impl Tip {
    /// `None` unless `id` is one, which that of a symbolic ref is not.
    fn new(name: &[u8], id: &[u8], written: &Commit) -> Option<Self> {
        let id = str::from_utf8(id).ok().filter(|id| matches!(id.len(), 40 | 64))?;
        let tip = || Self { name: name.to_vec(), id: id.to_owned(), replica: written.name.clone() };
        (id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !name.starts_with(PINS)).then(tip)
    }

    /// `refs/puente/REPLICA-BRANCH-ID`, in characters that git and every shell take.
    fn pin(&self) -> Vec<u8> {
        let short = [&b"refs/heads/"[..], b"refs/"].iter().find_map(|start| self.name.strip_prefix(*start));
        let stem = [self.replica.as_bytes(), b"-", short.unwrap_or(&self.name)].concat();
        let plain = |&byte: &u8| if byte.is_ascii_alphanumeric() || byte == b'_' { byte } else { b'-' };
        let stem: Vec<u8> = stem.iter().take(LONGEST_STEM).map(plain).collect();
        [PINS, &stem, b"-", &self.id.as_bytes()[..10]].concat()
    }
}

impl Refs<'_> {
    fn loose(&self, name: &[u8], variant: &Variant) -> Option<Tip> {
        variant.version.value.content().filter(|content| content.size <= LONGEST_LOOSE)?;
        Tip::new(name, self.lines(variant).next()?.trim_ascii(), variant.commits.first()?)
    }

    /// The tips that git cannot see on every replica, and the names of the pins that are packed.
    fn disputed(&self) -> Result<(Vec<Tip>, BTreeSet<Vec<u8>>)> {
        let (mut tips, mut pinned, mut contested) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (name, conflict) in self.contested()? {
            tips.extend(conflict.variants.iter().filter_map(|variant| self.loose(&name, variant)));
            contested.insert(name);
        }
        let lists = self.versions(b"packed-refs")?;
        // Only if the list is in conflict itself is it held in memory.
        let rivals = lists.iter().filter(|_| lists.len() > 1).map(|list| self.packed(list).collect());
        let rivals: Vec<BTreeMap<_, _>> = rivals.collect();
        let loose = self.loose_names()?;
        for (list, written) in lists.iter().filter_map(|list| Some((list, list.commits.first()?))) {
            for (name, id) in self.packed(list) {
                let mut disputed =
                    contested.contains(&name) || rivals.iter().any(|it| it.get(&name) != Some(&id));
                // One side packed its commit, and the other's loose ref now hides it with no conflict.
                let is_hidden = loose.contains(&name) && !self.has_moved_from(&name, &id)?;
                for variant in if is_hidden { self.versions(&name)? } else { Vec::new() } {
                    if variant.commits.iter().all(|it| are_concurrent(self.view, it.dot, written.dot))
                        && let Some(tip) = self.loose(&name, &variant).filter(|tip| tip.id.as_bytes() != id)
                    {
                        tips.push(tip);
                        disputed = true;
                    }
                }
                tips.extend(Tip::new(&name, &id, written).filter(|_| disputed));
                pinned.extend(Some(name).filter(|name| name.starts_with(PINS)));
            }
        }
        Ok((tips, pinned))
    }

    fn loose_names(&self) -> Result<BTreeSet<Vec<u8>>> {
        let mut names = BTreeSet::new();
        self.view.tree().visit(&self.path(b"refs"), &|link| link.tally.files > 0, &mut |path, entry| {
            names.extend(
                path.strip_prefix(self.repository).filter(|_| entry.is_live()).map(|it| it.to_bytes()),
            );
            Ok(())
        })?;
        Ok(names)
    }
}

/// Whether neither writer has acknowledged the other's write.
fn are_concurrent(view: &View, a: Dot, b: Dot) -> bool {
    let has_seen = |reader: Dot, dot: Dot| {
        let member = view.state.ledger.members.0.get(&reader.writer);
        member.is_some_and(|member| member.acknowledged.counter(dot.writer) >= dot.counter)
    };
    a.writer != b.writer && !has_seen(a, b) && !has_seen(b, a)
}

impl Work<'_> {
    /// Writes the pins that `repository` lacks to the ledger, with their bytes at home for the apply.
    pub(super) fn pin_commits(&self, repository: &RelPath) -> Result<Option<Notice>> {
        let view = self.folder.store.view()?;
        let refs = Refs { work: self, view: &view, repository };
        let (tips, mut pinned) = refs.disputed()?;
        let (mut edits, mut names) = (Vec::new(), Vec::new());
        // Pins may be read and written by whoever may do so to other refs.
        let directory = view.tree().entry(&refs.path(b"refs"))?.register.version(&Value::Directory);
        let (mode, mtime) = (directory.mode & 0o666, sys::now());
        for tip in tips {
            let (pin, (bytes, content)) = (tip.pin(), loose_ref(tip.id.as_bytes()));
            if pinned.insert(pin.clone()) && !view.tree().entry(&refs.path(&pin))?.is_live() {
                let version = Version { value: Value::File(content), mode, mtime };
                edits.push(Edit::new(refs.path(&pin), version, Some(Origin::Bytes(bytes.into()))));
                names.push(printable(&pin));
            }
        }
        if edits.is_empty() {
            return Ok(None);
        }
        let home = refs.path(&PINS[..PINS.len() - 1]);
        if !view.tree().entry(&home)?.is_directory() {
            edits.push(Edit::new(home, Version { mtime, ..directory }, None));
        }
        self.write_all(&view, &edits)?;
        names.sort();
        names.truncate(NAMED);
        Ok(Some(Notice::Pinned { repository: repository.clone(), refs: names }))
    }
}
