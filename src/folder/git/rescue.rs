//! Keeping what another replica removed from a repository without having seen all the work in it: objects
//! that it pruned, or the whole repository.
//!
//! That work may rest on them. They are written again, so they also return to the replica that removed them.

use std::collections::{BTreeMap, HashMap};

use data_encoding::HEXLOWER;

use super::layout::{Inside, Part};
use super::packs::PackIndex;
use super::refs::Refs;
use crate::Result;
use crate::causal::WriterId;
use crate::dag::{Domain, Name, RelPath};
use crate::folder::pending::{self, Touched};
use crate::folder::record::{Record, Shown};
use crate::folder::select::Selection;
use crate::folder::sys::{self, Dir};
use crate::folder::writes::write_changes;
use crate::folder::{Work, random};
use crate::ledger::{Edits, Link, Value};
use crate::store::{self, Durability, View};

/// A name that is to be removed.
struct Leaving {
    dir: RelPath,
    name: Name,
    record: Record,
    /// Whether whoever removed it had seen all that the repository holds.
    informed: bool,
}

impl Work<'_> {
    /// Call before anything is removed from a repository that a peer has deleted or moved. Returns whether it
    /// stays, which it does if that left refs or objects behind.
    pub(super) fn rescue_repository(&self, selection: &Selection, repository: &RelPath) -> Result<bool> {
        let view = self.folder.store.view()?;
        if !(Refs { work: self, view: &view, repository }).holds_work()? {
            return Ok(false);
        }
        let leaving = leaving(&view, selection, repository, |_, value| *value != Value::Tombstone)?;
        self.write_again(leaving.into_values().filter(|it| !it.informed).collect())
    }

    /// Call once the repository's new packs are in place. Returns whether anything was kept.
    pub(super) fn rescue_objects(&self, selection: &Selection, repository: &RelPath) -> Result<bool> {
        let is_object = |inside: &Inside, value: &Value| inside.part() == Part::Object && value.is_leaf();
        let view = self.folder.store.view()?;
        let leaving = leaving(&view, selection, repository, is_object)?;
        if leaving.values().all(|it| it.informed)
            || (Refs { work: self, view: &view, repository }).is_gone()?
        {
            return Ok(false);
        }
        let packs =
            self.folder.root.descend(repository).and_then(|dir| dir.child(b"objects")?.child(b"pack"));
        let mut packs = packs.ok().map(|dir| Packs::new(dir, |path| !leaving.contains_key(path)));
        let needed = leaving
            .into_iter()
            .filter(|(inside, it)| !it.informed && !packs.as_mut().is_some_and(|packs| packs.cover(inside)));
        self.write_again(needed.map(|(_, it)| it).collect())
    }

    fn write_again(&self, kept: Vec<Leaving>) -> Result<bool> {
        if kept.is_empty() {
            return Ok(false);
        }
        let mut edits = Edits::default();
        for Leaving { dir, name, record, .. } in kept {
            edits.add(&dir, [(name, record)]);
        }
        self.folder.store.write(Durability::Now, |txn, state| {
            let commit = state.author.next(Domain::Stamp.hash(&random()?.to_be_bytes()), sys::now().seconds);
            state.ledger.write(txn, &mut state.author, &commit, edits, |_, _, entry, record| {
                write_changes(entry, commit.dot, &Record::showing(Shown::absent()), record);
            })
        })
    }
}

/// Those that `matter`, by their paths in the repository. There are none if all of it is going.
fn leaving(
    view: &View,
    selection: &Selection,
    repository: &RelPath,
    matter: impl Fn(&Inside, &Value) -> bool + Sync,
) -> Result<BTreeMap<Vec<u8>, Leaving>> {
    let (entry, mut leaving) = (view.tree().entry(repository)?, BTreeMap::new());
    let Some(link) = entry.live_child() else { return Ok(leaving) };
    let mut touched = store::touched(view)?;
    touched.retain(|at| at.dir.starts_with(repository));
    pending::survey(
        view,
        selection,
        view.state.ledger.root.as_ref(),
        &Touched::new(&touched),
        &mut |dir, item, _| {
            let Some(path) = dir.join(&item.name).strip_prefix(repository) else { return Ok(()) };
            let inside = Inside { path: path.to_bytes(), repository: repository.clone() };
            if !item.entry.is_live() && item.record.value().is_some_and(|value| matter(&inside, value)) {
                let informed =
                    item.entry.register.writes().any(|(_, dot)| has_seen_all(view, dot.writer, link));
                let (dir, name, record) = (dir.clone(), item.name.clone(), item.record.clone());
                leaving.insert(inside.path, Leaving { dir, name, record, informed });
            }
            Ok(())
        },
    )?;
    Ok(leaving)
}

/// Whether `writer` has acknowledged all that others wrote beneath `link`. In a conflict, git sees only
/// one version of each file.
fn has_seen_all(view: &View, writer: WriterId, link: &Link) -> bool {
    let seen =
        |other| view.state.ledger.members.0.get(&writer).map_or(0, |it| it.acknowledged.counter(other));
    link.tally.conflicts == 0
        && link.newest.iter().all(|(&other, &newest)| other == writer || newest <= seen(other))
}

/// The packs that stay.
struct Packs {
    dir: Dir,
    staying: Vec<PackIndex>,
    /// Whether they hold all that each leaving pack does.
    covered: HashMap<Vec<u8>, bool>,
}

impl Packs {
    const PLACE: &[u8] = b"objects/pack/";

    fn new(dir: Dir, stays: impl Fn(&[u8]) -> bool) -> Self {
        let names = dir.names().unwrap_or_default();
        let stems = names.iter().filter(|name| stays(&[Self::PLACE, name].concat()));
        let staying =
            stems.filter_map(|name| PackIndex::open(&dir, name.strip_suffix(b".idx")?).ok()).collect();
        Self { dir, staying, covered: HashMap::new() }
    }

    /// Whether nothing is lost with the file at `path`.
    fn cover(&mut self, path: &[u8]) -> bool {
        let mut holds = |id: &[u8]| self.staying.iter_mut().any(|pack| pack.holds(id));
        let Some(name) = path.strip_prefix(Self::PLACE) else {
            let hex = path.strip_prefix(b"objects/").unwrap_or_default().iter().filter(|&&byte| byte != b'/');
            return HEXLOWER.decode(&hex.copied().collect::<Vec<_>>()).is_ok_and(|id| holds(&id));
        };
        let stem = name.split(|&byte| byte == b'.').next().unwrap_or(name);
        *self.covered.entry(stem.to_vec()).or_insert_with(|| {
            PackIndex::open(&self.dir, stem).is_ok_and(|mut pack| {
                (0..=u8::MAX).all(|first| pack.ids(first).is_ok_and(|mut ids| ids.all(&mut holds)))
            })
        })
    }
}
