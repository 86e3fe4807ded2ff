//! Scanning git repositories while git is at work in them.
//!
//! A walk can pass `objects` before a commit and `refs` after it. So a repository in which it found a
//! change is walked again, until that finds none.

use std::collections::BTreeSet;

use super::examine::Finding;
use super::{Belief, Scanned};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::git::{Locator, Part};
use crate::folder::sys::Dir;
use crate::folder::{Rules, Work};
use crate::ledger::Value;

/// Where git never rests, the last walk takes in only the objects, which are then all that the refs need.
const WALKS: usize = 3;

/// The repositories in which a walk has found something that depends on something else.
#[derive(Default)]
pub struct Repositories {
    locator: Locator,
    pub changed: BTreeSet<RelPath>,
    /// The last directory that had a file gone, and whether git may have packed its files.
    packed: Option<(RelPath, bool)>,
}

impl Repositories {
    /// Returns whether this is a file that `git gc` has tidied away, which is no loss to guard against.
    pub fn note(&mut self, root: &Dir, dir: &RelPath, Finding { name, old, new }: &Finding) -> bool {
        let Some(inside) =
            (old.value() != new.value()).then(|| self.locator.on_disk(root, dir, name)).flatten()
        else {
            return false;
        };
        let is_gone = new.value() == Some(&Value::Tombstone) && old.value().is_some_and(Value::is_leaf);
        if inside.part() == Part::Pointer || (inside.part() == Part::Object && is_gone) {
            self.changed.insert(inside.repository.clone());
        }
        self.packed.take_if(|(last, _)| last != dir);
        is_gone && self.packed.get_or_insert_with(|| (dir.clone(), inside.may_be_packed(root))).1
    }
}

impl Work<'_> {
    pub(super) fn settle_repositories(
        &self,
        mut changed: BTreeSet<RelPath>,
        allow_mass_delete: bool,
        scanned: &mut Scanned,
    ) -> Result<()> {
        let objects = RelPath::parse(b"objects").unwrap_or_default();
        for walk in 1..=WALKS {
            changed.retain(|repository| self.rules.scope.holds(repository));
            if changed.is_empty() {
                break;
            }
            let part =
                |repository: RelPath| if walk < WALKS { repository } else { repository.concat(&objects) };
            let rules = Rules { scope: changed.into_iter().map(part).collect(), ..self.rules.clone() };
            let mut again = Scanned::default();
            changed = self
                .under(&rules)
                .walk(None, Belief::Full, allow_mass_delete, &|| (), &mut again)?
                .repositories;
            scanned.problems.append(&mut again.problems);
            scanned.notices.append(&mut again.notices);
        }
        Ok(())
    }
}
