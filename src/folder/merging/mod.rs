//! Ending conflicts by merging their versions.
//!
//! A merge is an [`Edit`] like a resolution: it supersedes only versions that are shown here, and what it
//! displaces goes to history. A file that is edited meanwhile is left alone, and is merged again later.

mod ancestors;
mod attempts;
mod combine;
mod external;
mod inputs;
mod rules;

use std::collections::BTreeMap;

use bytes::Bytes;
pub use combine::{Side, combine, value_of};
pub use external::{External, read_result};
pub use inputs::Inputs;
pub use rules::{Merges, Method, Rule, extension};

use super::Work;
use super::apply::Applied;
use super::conflict::Conflict;
use super::edit::{Edit, Origin, Superseded};
use super::history::Occasion;
use crate::Result;
use crate::dag::RelPath;
use crate::ledger::{Entry, NoBase, Register, Timestamp, Value, Version};
use crate::merge::Refusal;
use crate::store::View;

/// Results are held in memory until they are written, which is done by the batch.
const BATCH_BYTES: u64 = 12 << 20;
const BATCH_FILES: usize = 4096;

/// Why a conflict is left as it is.
#[derive(Debug, thiserror::Error)]
pub enum Unmerged {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("a version is a deletion, a symlink or a directory")]
    NotFiles,
    #[error("a version has not arrived")]
    Pending,
    #[error("the versions have no common ancestor")]
    Unrelated,
    #[error("the versions have no single latest common ancestor")]
    Uncertain,
    #[error("the versions' common ancestor is not kept here; ancestors are kept for what [merge] lists")]
    NotKept,
    #[error("its driver {0}")]
    Driver(String),
    #[error("a version could not be read or copied: {0}")]
    Io(#[from] std::io::Error),
}

impl From<NoBase> for Unmerged {
    fn from(no_base: NoBase) -> Self {
        match no_base {
            NoBase::Unrelated => Self::Unrelated,
            NoBase::Uncertain => Self::Uncertain,
            NoBase::NotKept => Self::NotKept,
        }
    }
}

#[derive(Default)]
pub struct Merged {
    /// What each path that was merged is to show.
    pub done: BTreeMap<RelPath, Value>,
    pub left: BTreeMap<RelPath, Unmerged>,
    pub applied: Applied,
}

impl Work<'_> {
    /// Merges what it can of the conflicts at `paths`, which are in order.
    pub fn merge(&self, mut paths: &[RelPath], occasion: &Occasion) -> Result<Merged> {
        let mut merged = Merged::default();
        while !paths.is_empty() {
            let view = self.folder.store.view()?;
            let (inputs, mut edits, mut bytes) = (Inputs::new(self.folder, &view, paths), Vec::new(), 0);
            let mut entries = conflicted(&view, &paths[..paths.len().min(BATCH_FILES)])?;
            while bytes < BATCH_BYTES
                && edits.len() < BATCH_FILES
                && let Some(path) = paths.split_off_first()
            {
                let entry = entries.remove(path).map_or_else(|| view.tree().entry(path), Ok)?;
                let conflict = Conflict::at(&view, path.clone(), &entry)?;
                let outcome = self.merge_one(&inputs, &conflict, &entry.register);
                // A driver that was stopped has not failed.
                self.progress.check()?;
                match outcome {
                    Ok(result) => {
                        bytes += result.len() as u64;
                        edits.push(replace_all(&conflict, result, true));
                    }
                    Err(unmerged) => _ = merged.left.insert(path.clone(), unmerged),
                }
            }
            if !edits.is_empty() {
                merged.done.extend(edits.iter().map(|edit| (edit.path.clone(), edit.version.value.clone())));
                merged.applied = merged.applied.and(self.edit(&edits, None, occasion)?);
            }
        }
        Ok(merged)
    }

    fn merge_one(
        &self,
        inputs: &Inputs<'_>,
        conflict: &Conflict,
        register: &Register,
    ) -> Result<Bytes, Unmerged> {
        let (path, mut sides) = (&conflict.path, inputs.sides(conflict, register)?);
        let method = self.rules.merges.method(path);
        sides.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        let driver = |base: &[u8], sides: [&[u8]; 2]| match &method {
            Method::BuiltIn(driver) => Ok(driver.merge(base, sides)?),
            Method::External(external) => external.merge(self, path, base, sides),
        };
        combine(
            sides,
            |early, late| inputs.leads_to(early, late),
            |version| inputs.ancestor(path, version),
            driver,
        )
    }
}

/// The entries of those `paths` that are in conflict. One walk reads each node once, however many it holds.
fn conflicted(view: &View, paths: &[RelPath]) -> Result<BTreeMap<RelPath, Entry>> {
    let mut entries = BTreeMap::new();
    view.tree().visit(&RelPath::ROOT, &|link| link.tally.conflicts > 0, &mut |path, entry| {
        if entry.in_conflict() && paths.binary_search(&path).is_ok() {
            entries.insert(path, entry.clone());
        }
        Ok(())
    })?;
    Ok(entries)
}

/// The edit that puts `bytes` in the place of all the versions, which are files and are shown.
pub fn replace_all(conflict: &Conflict, bytes: Bytes, by_driver: bool) -> Edit {
    let versions = conflict.variants.iter().map(|variant| &variant.version);
    let latest = versions.max_by_key(|version| version.mtime).cloned().unwrap_or(Version::ABSENT);
    // The same on every replica, and new also to a program that compares whole seconds.
    let mtime = Timestamp { seconds: latest.mtime.seconds.saturating_add(1), ..latest.mtime };
    let version = Version { value: value_of(&bytes), mtime, ..latest };
    let also = Superseded { copies: true, pending: Vec::new(), by_driver };
    Edit { also, ..Edit::new(conflict.path.clone(), version, Some(Origin::Bytes(bytes))) }
}
