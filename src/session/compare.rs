//! Comparing two folders, here or across a connection. No file changes and nothing is merged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Party;
use super::connection::Connection;
use super::gather::{Need, gather};
use super::message::{Done, Message, Note, Offer};
use super::offer::Push;
use super::provider::Task;
use crate::dag::{RelPath, digest_bytes};
use crate::folder::conflict::conflicts;
use crate::folder::pending::Effect;
use crate::folder::select::{LeftOut, Selection};
use crate::folder::spot::Spot;
use crate::folder::supply::{MAX_REQUEST_BYTES, Piece, Request, Supplier, take_part};
use crate::folder::{Folder, Phase, Problem, checkout, sys};
use crate::ledger::{self, Content, Difference, Tree, Value, Version};
use crate::store::View;
use crate::{Error, Result};

/// How the history here stands to the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Names, kinds, modes and bytes are all the same.
    Equal,
    Ahead,
    Behind,
    Diverged,
    /// They share no history.
    Unrelated,
}

pub struct Comparison<'a> {
    pub verdict: Verdict,
    /// In order of path.
    pub differences: Vec<Difference>,
    /// What could not be read on each side, and so was compared as it was last seen.
    pub problems_here: Vec<Problem>,
    pub problems_there: Vec<Problem>,
    /// The other side's whole ledger.
    pub there: Tree<'a>,
    here: &'a Look<'a>,
    other: Other<'a>,
}

enum Other<'a> {
    Local(&'a Look<'a>),
    Remote(&'a dyn Supplier),
}

/// What the disk has at each path that is pending or in conflict, where the ledger does not tell.
type Shown = BTreeMap<RelPath, Option<Version>>;

/// One folder, just scanned.
pub struct Look<'a> {
    folder: &'a Folder,
    /// If the guard holds a replica's scan, it is looked at as a plain directory.
    stand_in: Option<Arc<Folder>>,
    view: Arc<View>,
    /// The replica's own, also where there is a stand-in.
    history: View,
    offer: Offer,
    shown: Shown,
    selection: Selection,
    /// The topmost paths in its ledger that it ignores.
    ignored: BTreeSet<RelPath>,
    problems: Vec<Problem>,
}

impl<'a> Look<'a> {
    pub fn take(party: &Party<'a>) -> Result<Self> {
        party.progress.begin(Phase::Scanning);
        let (work, mut stand_in, mut shown) = (party.work()?, None, Shown::new());
        let scanned = match work.scan(false) {
            Err(Error::MassDelete { .. }) => stand_in
                .insert(Arc::new(party.folder.stand_in()?))
                .work(party.rules, party.progress)?
                .scan(true)?,
            scanned => scanned?,
        };
        let history = party.folder.store.view()?;
        let view = Arc::new(stand_in.as_deref().unwrap_or(party.folder).store.view()?);
        let pending =
            if stand_in.is_none() && party.folder.is_replica() { work.pending()? } else { Vec::new() };
        let pending =
            pending.into_iter().filter(|it| !matches!(it.effect, Effect::Conflict | Effect::Resolve));
        let selection = Selection::read(&*view, party.rules)?;
        let LeftOut { ignored, unwanted } = selection.left_out(&view)?;
        for path in pending.map(|pending| pending.path).chain(unwanted) {
            let version = checkout::record(&*view, &path)?.main.map(|shown| shown.version);
            shown.insert(path, version.filter(|version| version.value != Value::Tombstone));
        }
        let mut offer = Offer::of(&view.state.ledger, &history.state.author, shown.is_empty(), false);
        for conflict in conflicts(&view, &RelPath::ROOT)? {
            shown.insert(conflict.path, Some(conflict.shown).filter(|shown| shown.value != Value::Tombstone));
        }
        offer.vector.0.extend(&history.state.ledger.vector.0);
        let (ignored, problems) = (ignored.into_iter().collect(), scanned.problems);
        Ok(Self { folder: party.folder, stand_in, view, history, offer, shown, selection, ignored, problems })
    }

    fn covers(&self, other: &Offer) -> Result<bool> {
        self.history.state.ledger.lineage(&self.history).knows_all(&other.vector)
    }

    fn done(&self, other: &Offer) -> Result<Done> {
        let (ledger, covers) = (&self.view.state.ledger, self.covers(other)?);
        let (root, vector, conflicts) =
            (ledger.state_hash(), self.offer.vector.clone(), ledger.tally().conflicts);
        Ok(Done {
            posts: Vec::new(),
            root,
            vector,
            covers,
            counts: Default::default(),
            conflicts,
            stale: false,
            lacking: false,
            round_trips: 0,
        })
    }

    fn read(&self, path: &RelPath, content: Content) -> Result<Option<Vec<u8>>> {
        let (record, mut bytes) = (checkout::record(&*self.view, path)?, Vec::new());
        let spot = path.split().and_then(|(dir, name)| Spot::showing(&dir, &name, &record, content));
        let read = spot.map(|spot| {
            sys::read_range(&self.folder.open_spot(&spot)?, 0, content.size as usize, &mut bytes)
        });
        Ok(read.is_some_and(|read| read.is_ok()).then_some(bytes))
    }

    fn against<'b>(
        &'b self,
        theirs: &Offer,
        they_cover: bool,
        there: Tree<'b>,
        (shown, ignored): (&Shown, &BTreeSet<RelPath>),
        other: Other<'b>,
    ) -> Result<Comparison<'b>> {
        let here = self.view.tree();
        let mut differences = ledger::diff(here, there)?;
        let (pending_here, pending_there) = (pending(&self.shown, here)?, pending(shown, there)?);
        let mut on_disks = BTreeMap::new();
        for path in self.shown.keys().chain(shown.keys()).collect::<BTreeSet<_>>() {
            let on_disk = |shown: &Shown, tree: Tree<'_>| match shown.get(path) {
                Some(version) => Ok(Vec::from_iter(version.clone())),
                None => tree.entry(path).map(|entry| entry.versions()),
            };
            let difference =
                Difference::between(path.clone(), on_disk(&self.shown, here)?, on_disk(shown, there)?);
            on_disks.extend(difference.map(|difference| (path, difference)));
        }
        // Conflicts that show the same at the path still differ if their copies do.
        differences.retain(|Difference { path, .. }| {
            !on_disks.contains_key(path) && !pending_here.contains(path) && !pending_there.contains(path)
        });
        differences.extend(on_disks.into_values());
        differences.retain(|Difference { path, here, there, .. }| {
            let is_directory = here.iter().chain(there).any(|version| version.value == Value::Directory);
            let ignored_there = !ignored.is_empty() && path.ancestors().any(|it| ignored.contains(&it));
            !ignored_there && !self.selection.ignores(path, is_directory)
        });
        let (ours, others) = (self.offer.vector.writers(), theirs.vector.writers());
        let members = &self.history.state.ledger.members.0;
        let verdict =
            match (self.covers(theirs)? && pending_here.is_empty(), they_cover && pending_there.is_empty()) {
                _ if differences.is_empty() => Verdict::Equal,
                _ if ours.is_disjoint(&others) && !members.contains_key(&theirs.writer) => Verdict::Unrelated,
                (true, false) => Verdict::Ahead,
                (false, true) => Verdict::Behind,
                _ => Verdict::Diverged,
            };
        let (differences, problems_here) = (ledger::with_moves(differences), self.problems.clone());
        Ok(Comparison {
            verdict,
            differences,
            problems_here,
            problems_there: Vec::new(),
            there,
            here: self,
            other,
        })
    }

    pub fn against_local<'b>(&'b self, other: &'b Look<'b>) -> Result<Comparison<'b>> {
        let comparison = self.against(
            &other.offer,
            other.covers(&self.offer)?,
            other.view.tree(),
            (&other.shown, &other.ignored),
            Other::Local(other),
        )?;
        Ok(Comparison { problems_there: other.problems.clone(), ..comparison })
    }

    /// The caller's side of a comparison.
    pub fn against_remote<T>(
        &self,
        party: &Party<'_>,
        connection: &Connection<'_>,
        then: impl FnOnce(&Comparison<'_>) -> T,
    ) -> Result<T> {
        connection.send(&Message::Offer(self.offer.clone()))?;
        let theirs = connection.offer()?;
        party.progress.begin(Phase::Comparing);
        let gathered =
            gather(&(&*self.view).into(), &theirs, Need::Nodes, party.spool(), &mut { connection })?;
        let they_cover = connection.done()?.covers;
        let (mut shown, mut ignored, mut problems_there) = (Shown::new(), BTreeSet::new(), Vec::new());
        for note in connection.take_notes() {
            match note {
                Note::Shown { path, version } => drop(shown.insert(path, version)),
                Note::Problem(problem) => problems_there.push(problem),
                Note::Ignored(path) => drop(ignored.insert(path)),
                Note::Notice(_) | Note::Planned(_) | Note::LeavesOut | Note::Awaits(_) => {}
            }
        }
        let comparison = self.against(
            &theirs,
            they_cover,
            gathered.tree(),
            (&shown, &ignored),
            Other::Remote(connection),
        )?;
        let result = then(&Comparison { problems_there, ..comparison });
        connection.send(&Message::Done(self.done(&theirs)?)).map(|()| result)
    }

    /// The other side: it serves its snapshot and its files until the caller is done.
    pub fn serve(&self, connection: &Connection<'_>) -> Result<()> {
        let shown = self
            .shown
            .iter()
            .map(|(path, version)| Note::Shown { path: path.clone(), version: version.clone() });
        connection.send_notes(self.problems.iter().cloned().map(Note::Problem).chain(shown))?;
        connection.send_notes(self.ignored.iter().cloned().map(Note::Ignored))?;
        self.stand_in.iter().for_each(|folder| connection.assign(Task::Substitute(folder.clone())));
        connection.assign(Task::Serve(self.view.clone()));
        connection.send(&Message::Offer(self.offer.clone()))?;
        let theirs = connection.offer()?;
        connection.send(&Message::Done(self.done(&theirs)?))?;
        connection.assign(Task::Push(Push { vector: theirs.vector, ..Push::default() }));
        connection.done().map(drop)
    }
}

/// The paths of `shown` that do not just show one of the versions of a conflict.
fn pending<'a>(shown: &'a Shown, tree: Tree<'_>) -> Result<BTreeSet<&'a RelPath>> {
    let mut pending = BTreeSet::new();
    for (path, version) in shown {
        let (entry, value) = (tree.entry(path)?, version.as_ref().map_or(&Value::Tombstone, |it| &it.value));
        if !entry.in_conflict() || entry.values().all(|live| live != value) {
            pending.insert(path);
        }
    }
    Ok(pending)
}

impl Comparison<'_> {
    /// Supplies the other side's files, if it is at the end of a connection.
    pub fn supplier(&self) -> Option<&dyn Supplier> {
        match self.other {
            Other::Local(_) => None,
            Other::Remote(supplier) => Some(supplier),
        }
    }

    /// The bytes of a file here, if it still has them. The caller bounds the size.
    pub fn read_here(&self, path: &RelPath, content: Content) -> Result<Option<Vec<u8>>> {
        Ok(self.here.read(path, content)?.filter(|bytes| digest_bytes(bytes).id == content.hash))
    }

    /// The same for a file on the other side.
    pub fn read_there(&self, path: &RelPath, content: Content) -> Result<Option<Vec<u8>>> {
        let bytes = match self.other {
            Other::Local(look) => look.read(path, content)?,
            Other::Remote(supplier) => fetch(supplier, path, content)?,
        };
        Ok(bytes.filter(|bytes| digest_bytes(bytes).id == content.hash))
    }
}

fn fetch(supplier: &dyn Supplier, path: &RelPath, content: Content) -> Result<Option<Vec<u8>>> {
    let (Some((dir, name)), mut bytes) = (path.split(), Vec::new()) else { return Ok(None) };
    for offset in (0..content.size).step_by(MAX_REQUEST_BYTES as usize) {
        let piece = Piece::new(name.clone(), content, offset, MAX_REQUEST_BYTES.min(content.size - offset));
        supplier.ask(Request::Pieces { dir: dir.clone(), pieces: vec![piece] })?;
        let answer = supplier.answer()?;
        let Some(part) = take_part(&mut &answer[..]).map_err(Error::Protocol)? else { return Ok(None) };
        bytes.extend_from_slice(part);
    }
    Ok(Some(bytes))
}
