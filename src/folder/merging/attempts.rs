//! Which conflicts a sync tries to merge. One that would not merge is tried again only when its versions
//! or its rule change, so a standing conflict costs no reading and runs no program.

use xxhash_rust::xxh3::xxh3_64;

use super::{Merged, Method, Unmerged};
use crate::Result;
use crate::dag::{Cbor, RelPath};
use crate::folder::apply::Applied;
use crate::folder::checkout::Finder;
use crate::folder::history::Occasion;
use crate::folder::{Notice, Work};
use crate::ledger::{Entry, Value};
use crate::store::{Durability, Rows, Table, View};

/// Tells one attempt at a path from another.
fn attempt(method: &Method, entry: &Entry) -> u64 {
    xxh3_64(format!("{method:?} {:?}", entry.register.writes().collect::<Vec<_>>()).as_bytes())
}

fn reason(view: &View, path: &RelPath, attempt: u64) -> Result<Option<String>> {
    let failed: Option<(u64, String)> = view.value(Table::Unmerged, path.sort_key())?;
    Ok(failed.filter(|(tried, _)| *tried == attempt).map(|(_, reason)| reason))
}

impl Work<'_> {
    /// The listed conflicts whose versions are all here and have not been tried, in order of path.
    fn untried(&self) -> Result<Vec<(RelPath, u64)>> {
        let (view, mut untried) = (self.folder.store.view()?, Vec::new());
        let (selection, mut finder) = (self.selection()?, Finder::default());
        view.tree().visit(&RelPath::ROOT, &|link| link.tally.conflicts > 0, &mut |path, entry| {
            let Some(method) = entry.in_conflict().then(|| self.rules.merges.automatic(&path)).flatten()
            else {
                return Ok(());
            };
            let Some((dir, name)) = path.split() else { return Ok(()) };
            let (attempt, record) = (attempt(method, entry), finder.find(&view, &dir, &name)?);
            let is_shown = |value: &Value| {
                record.iter().flat_map(|record| record.places()).any(|(_, shown)| shown.value() == value)
            };
            let selected = selection.scope.holds(&path) && !selection.ignores(&path, false);
            if selected && entry.values().all(is_shown) && reason(&view, &path, attempt)?.is_none() {
                untried.push((path, attempt));
            }
            Ok(())
        })?;
        untried.sort();
        Ok(untried)
    }

    pub fn has_merges_to_try(&self) -> Result<bool> {
        Ok(!self.rules.merges.is_empty() && !self.untried()?.is_empty())
    }

    /// Merges the conflicts that the rules list. Each that stays gets a notice, once.
    pub fn merge_listed(&self, occasion: &Occasion) -> Result<Applied> {
        let untried = if self.rules.merges.is_empty() { Vec::new() } else { self.untried()? };
        let paths: Vec<_> = untried.iter().map(|(path, _)| path.clone()).collect();
        let Merged { mut applied, left, .. } = self.merge(&paths, occasion)?;
        if left.is_empty() {
            return Ok(applied);
        }
        self.folder.store.write(Durability::Later, |txn, _| {
            for (path, attempt) in untried {
                let Some(unmerged) = left.get(&path) else { continue };
                if !matches!(unmerged, Unmerged::Io(_)) {
                    txn.put(Table::Unmerged, path.sort_key(), &(attempt, unmerged.to_string()).encode())?;
                }
                applied.notices.push(Notice::Unmerged { path, reason: unmerged.to_string() });
            }
            Ok(applied)
        })
    }

    /// Why the last sync did not merge the conflict at `path`, if it tried.
    pub fn why_unmerged(&self, path: &RelPath) -> Result<Option<String>> {
        let Some(method) = self.rules.merges.automatic(path) else { return Ok(None) };
        let view = self.folder.store.view()?;
        reason(&view, path, attempt(method, &view.tree().entry(path)?))
    }

    pub(in crate::folder) fn forget_ended_conflicts(&self) -> Result<()> {
        let view = self.folder.store.view()?;
        self.folder.store.write(Durability::Later, |txn, _| {
            view.each(Table::Unmerged, &[], |key, _| match RelPath::from_sort_key(key) {
                Ok(path) if view.tree().entry(&path)?.in_conflict() => Ok(()),
                _ => txn.remove(Table::Unmerged, key),
            })
        })
    }
}
