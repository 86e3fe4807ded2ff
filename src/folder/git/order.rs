//! The order in which a repository's changes are applied, so that it is sound wherever they stop.
//!
//! Each turn is a pass of its own, so it is durable before the next begins, and a turn that cannot be
//! finished holds back those after it.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::layout::{ESSENTIALS, Inside, Locator, Part, is_on_disk};
use crate::dag::{Name, RelPath};
use crate::folder::pending::Item;
use crate::folder::plan::Step;
use crate::folder::sys::Dir;
use crate::folder::{Cause, Problem};
use crate::ledger::Value;
use crate::store::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Objects,
    Pointers,
    /// After `packed-refs`, which may be taking over from a loose ref.
    PointersGone,
    ObjectsGone,
}

/// The sizes of a `HEAD` that holds an id, in SHA-1 and SHA-256.
const DETACHED: [u64; 2] = [41, 65];

/// `None` if the steps can be taken at any time.
fn turn(inside: &Inside, item: &Item, steps: &[Step]) -> Option<Turn> {
    let new =
        steps.iter().find_map(|step| if let Step::Show(new) = step { Some(&new.value) } else { None })?;
    let old = item.record.value().filter(|old| **old != Value::Tombstone);
    match (inside.part(), old, new) {
        (Part::Other, ..)
        | (_, _, Value::Directory)
        | (_, None | Some(Value::Directory), Value::Tombstone) => None,
        (Part::Object, _, Value::Tombstone) => Some(Turn::ObjectsGone),
        (Part::Object, ..) => Some(Turn::Objects),
        // Without it git would not know the repository, and would use one around it.
        (_, None, Value::File(new)) if inside.path == b"HEAD" && !DETACHED.contains(&new.size) => None,
        (_, Some(Value::Directory), _) | (_, _, Value::Tombstone) => Some(Turn::PointersGone),
        _ => Some(Turn::Pointers),
    }
}

/// Whose turn it is, in each repository that has changes pending.
#[derive(Default)]
pub struct Order {
    locator: Mutex<Locator>,
    turns: BTreeMap<RelPath, Turn>,
    pub(super) repositories: BTreeSet<RelPath>,
    /// Those that are about to lose what makes them a repository.
    pub(super) ending: BTreeSet<RelPath>,
    /// The files that have a later turn than objects do.
    pub pointers: u64,
}

impl Order {
    /// A repository may be only in the ledger so far, or only on the disk by now.
    pub fn locate(&self, root: &Dir, view: &View, dir: &RelPath, name: &Name) -> Option<Inside> {
        self.locator.lock().locate(dir, name, |candidate| {
            let is_live = |name| view.tree().entry(&candidate.join(&name)).is_ok_and(|entry| entry.is_live());
            ESSENTIALS.iter().all(|name| Name::new(name).is_ok_and(is_live)) || is_on_disk(root, candidate)
        })
    }

    /// Takes every name that is pending.
    pub fn note(&mut self, root: &Dir, view: &View, dir: &RelPath, item: &Item, steps: &[Step]) {
        let Some(inside) = self.locate(root, view, dir, &item.name) else { return };
        self.repositories.insert(inside.repository.clone());
        // A detached `HEAD` stays if a commit has moved it.
        if matches!(&inside.path[..], b"HEAD" | b"config") && !item.entry.is_live() {
            self.ending.insert(inside.repository.clone());
        }
        if let Some(turn) = turn(&inside, item, steps) {
            self.pointers += u64::from(turn == Turn::Pointers);
            self.turns.entry(inside.repository).and_modify(|first| *first = turn.min(*first)).or_insert(turn);
        }
    }

    pub fn must_wait(&self, inside: &Inside, item: &Item, steps: &[Step]) -> bool {
        let now = self.turns.get(&inside.repository);
        turn(inside, item, steps).zip(now).is_some_and(|(turn, now)| turn > *now)
    }

    /// Names a repository once for all the paths in it that only wait.
    pub fn explain(&self, problems: &mut [Problem]) {
        for problem in problems.iter_mut().filter(|problem| problem.cause == Cause::Interrupted) {
            if let Some(path) = problem.path.ancestors().find(|above| self.turns.contains_key(above)) {
                *problem = Problem { path, cause: Cause::GitWaits };
            }
        }
    }

    /// Those in which objects are about to be removed.
    pub(super) fn pruning(&self) -> impl Iterator<Item = &RelPath> {
        self.turns.iter().filter(|(_, turn)| **turn == Turn::ObjectsGone).map(|(repository, _)| repository)
    }
}
