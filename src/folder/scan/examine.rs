//! Comparing some names in one directory with their records.

mod left_out;
mod transient;

use super::belief::{Belief, is_intact};
use super::listing::Listing;
use super::look::{self, Found, Reader};
use super::walk::{Report, Task, Walker};
use crate::Result;
use crate::dag::{Hash, Name, Recipe, RelPath};
use crate::folder::checkout::{self, Records};
use crate::folder::record::{ConflictCopy, CopyName, Record, Shown};
use crate::folder::select::Ignores;
use crate::folder::spot::Spot;
use crate::folder::sys::{Dir, Kind, Stat};
use crate::folder::{Cause, Problem};
use crate::ledger::{Value, Version};
use crate::store::{Rows, Table};

/// A name whose places are not as they were recorded.
pub struct Finding {
    pub name: Name,
    /// Only the places that count as having been shown.
    pub old: Record,
    pub new: Record,
}

impl Finding {
    /// Records what is at the path with no write. Unless it is live, the apply then moves it to history.
    fn disown(&mut self) {
        self.old.main.clone_from(&self.new.main);
    }
}

/// What was found in one directory.
pub struct Findings {
    pub dir: RelPath,
    pub mount: RelPath,
    pub names: Vec<Finding>,
    /// Paths whose records, and those beneath them, are not to be kept.
    pub forgotten: Vec<RelPath>,
    pub recipes: Vec<(Hash, Recipe)>,
    /// Special files that the user has not been told about.
    pub specials: Vec<RelPath>,
    /// Whether the directory was moved here.
    pub moved: bool,
}

impl Findings {
    pub fn new(task: &Task) -> Self {
        let (names, forgotten, recipes, specials) = Default::default();
        Self {
            dir: task.path.clone(),
            mount: task.mount.clone(),
            names,
            forgotten,
            recipes,
            specials,
            moved: false,
        }
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty() && self.forgotten.is_empty() && self.specials.is_empty()
    }
}

pub struct Outcome {
    pub subdirectories: Vec<Task>,
    /// The names that are conflict copies.
    pub copies: Vec<Name>,
    /// Whether every name is now in the checkout, or never will be.
    pub complete: bool,
    pub changed: bool,
}

pub struct Examiner<'a> {
    walker: &'a Walker<'a>,
    task: &'a Task,
    ignores: &'a Ignores,
    /// That of the task, unless the name at hand was ignored until now.
    belief: Belief,
    device: u64,
    /// None if the directory is unchanged, and its records list it.
    listing: Option<&'a Listing>,
    /// The records that these names had before the directory was moved.
    moved: Records,
    reader: Reader<'a>,
    findings: Findings,
    outcome: Outcome,
    files: u64,
}

impl<'a> Examiner<'a> {
    pub fn new(
        walker: &'a Walker<'a>,
        task: &'a Task,
        ignores: &'a Ignores,
        dir: &'a Dir,
        stat: &Stat,
        listing: Option<&'a Listing>,
        moved: Records,
    ) -> Self {
        let journals = listing.is_some_and(|listing| listing.journals);
        let reader = Reader { dir, work: walker.work, journals, recipes: Vec::new() };
        let outcome =
            Outcome { subdirectories: Vec::new(), copies: Vec::new(), complete: true, changed: false };
        Self {
            walker,
            task,
            ignores,
            belief: task.belief,
            device: stat.device,
            listing,
            moved,
            reader,
            findings: Findings::new(task),
            outcome,
            files: 0,
        }
    }

    pub fn finish(mut self) -> Result<Outcome> {
        self.walker.work.progress.advance(self.files, 0);
        if !self.findings.is_empty() {
            self.outcome.changed = true;
            self.walker.report(Report::Findings(Findings {
                recipes: self.reader.recipes,
                moved: !self.moved.is_empty(),
                ..self.findings
            }))?;
        }
        Ok(self.outcome)
    }

    pub fn examine(&mut self, name: Name, listed: bool, record: Record) -> Result<()> {
        if self.passes_over(&name, listed, &record)? {
            return Ok(());
        }
        self.files += 1;
        let (found, stat) = self.look_at_path(&name, listed, record.main.as_ref())?;
        if self.was_stopped_in(&found) {
            return Ok(());
        }
        let found = self.lift(record.main.as_ref(), found);
        if matches!(found, Found::Unchanged)
            && stat.is_none()
            && record.copies.is_empty()
            && self.belief == Belief::Full
        {
            return Ok(());
        }
        let path = self.task.path.join(&name);
        self.note(&path, &found, record.main.as_ref());
        let leftover = matches!(&found, Found::Present(new) if self.is_leftover(&path, &name, &record, new));
        match (&found, stat) {
            (Found::Unchanged, Some(stat)) => self.enter(path, &stat, record.directory(), record.directory()),
            (Found::Present(new), Some(stat)) => self.enter(path, &stat, record.directory(), Some(new)),
            _ if record.directory().is_some() => self.leave(path, &found)?,
            _ => {}
        }
        let mut copies = Vec::new();
        for copy in &record.copies {
            let found = self.look_at_copy(&name, copy);
            if self.was_stopped_in(&found) {
                return Ok(());
            }
            self.note(&self.task.path.join(&copy.at.name), &found, Some(&copy.shown));
            if copy.at.aside.is_none() && !matches!(found, Found::Gone) {
                self.outcome.copies.push(copy.at.name.clone());
            }
            copies.push(found);
        }
        let mut finding = judge(self.belief, name, record, found, copies);
        finding.iter_mut().filter(|_| leftover).for_each(Finding::disown);
        self.findings.names.extend(finding);
        Ok(())
    }

    /// A file that was read only in part is like one that the scan never came to.
    fn was_stopped_in(&self, found: &Found) -> bool {
        matches!(found, Found::Unreadable(_)) && self.walker.work.progress.check().is_err()
    }

    /// Whether `new` is none of the user's work: a version that a sync displaced and a backup brought
    /// back, or a conflict's marker that moved with its directory.
    fn is_leftover(&self, path: &RelPath, name: &Name, record: &Record, new: &Shown) -> bool {
        let stale = matches!(self.task.belief, Belief::EditsFrom(_))
            && record.value() != Some(new.value())
            && self.walker.displaced.has(path, new.value());
        let mut moved_copies = self.moved.iter().flat_map(|(_, record)| &record.copies);
        let is_marker =
            |copy: &ConflictCopy| *copy.shown.value() == Value::Tombstone && copy.shown.print == new.print;
        stale || (CopyName::could_be(name.as_bytes()) && moved_copies.any(is_marker))
    }

    /// Also returns the `stat` of a directory.
    fn look_at_path(
        &mut self,
        name: &Name,
        listed: bool,
        old: Option<&Shown>,
    ) -> Result<(Found, Option<Stat>)> {
        let dir = self.reader.dir;
        let gone = || match old {
            // A mount point often goes with its mount.
            Some(old) if old.volume.is_some() => Found::Unreadable(Cause::Unmounted),
            _ => Found::Gone,
        };
        if !listed {
            let replaced =
                self.listing.is_some_and(|l| !l.steady) && !matches!(dir.find(name.as_bytes()), Ok(None));
            return Ok((if replaced { Found::Vanished } else { gone() }, None));
        }
        let watched = self.walker.sight.map(|sight| sight.stat(&self.task.path, dir, name));
        let stat = match watched.unwrap_or_else(|| dir.stat(name.as_bytes())) {
            Ok(stat) => stat,
            Err(error) => return Ok((error.into(), None)),
        };
        if old.is_none_or(|old| *old.value() == Value::Tombstone)
            && let Err(reason) = self.task.path.check_room_for(name)
        {
            return Ok((Found::Unreadable(Cause::unreadable(reason)), None));
        }
        if let Some(found) = self.transient(name, &stat, old) {
            return Ok((found, None));
        }
        let found = match stat.kind {
            Kind::Directory if self.walker.work.folder.excluded.contains(&stat.identity()) => {
                self.findings.forgotten.extend(old.map(|_| self.task.path.join(name)));
                Found::Vanished
            }
            Kind::Directory => look::directory(dir, self.device, name.as_bytes(), &stat, old),
            Kind::Special => {
                let path = self.task.path.join(name);
                if self.walker.view.get(Table::Notices, path.sort_key())?.is_none() {
                    self.findings.specials.push(path);
                }
                gone()
            }
            Kind::File | Kind::Symlink => {
                let moved = self.moved.binary_search_by(|(other, _)| other.cmp(name)).ok();
                self.reader.leaf(
                    name.as_bytes(),
                    stat,
                    old,
                    moved.and_then(|index| self.moved[index].1.main.as_ref()),
                )
            }
        };
        // The attributes are read when the finding is written.
        let found = match (found, old) {
            (Found::Unchanged, Some(old)) if self.walker.work.rules.attributes.is_stale(old, &stat) => {
                Found::Present(Shown { print: stat.print, ..old.clone() })
            }
            (found, _) => found,
        };
        Ok((found, (stat.kind == Kind::Directory).then_some(stat)))
    }

    fn look_at_copy(&mut self, name: &Name, copy: &ConflictCopy) -> Found {
        let spot = Spot::of(&self.task.path, name, Some(&copy.at));
        let aside = spot.area.map(|_| self.walker.work.folder.dir_of(&spot)).transpose();
        let aside = match aside {
            Ok(aside) => aside,
            // The whole area is missing, which says nothing about what the user wants of this copy.
            Err(error) => return Found::Unreadable(Cause::unreadable(error)),
        };
        let dir = aside.as_ref().unwrap_or(self.reader.dir);
        let (name, old) = (copy.at.name.as_bytes(), &copy.shown);
        match dir.find(name) {
            Ok(Some(stat))
                if stat.kind == Kind::File && stat.print.size == 0 && *old.value() == Value::Tombstone =>
            {
                if stat.print == old.print {
                    Found::Unchanged
                } else {
                    Found::Present(Shown::new(Version::ABSENT, stat.print, true))
                }
            }
            Ok(Some(stat)) if matches!(stat.kind, Kind::File | Kind::Symlink) => {
                Reader { dir, work: self.walker.work, journals: true, recipes: Vec::new() }.leaf(
                    name,
                    stat,
                    Some(old),
                    None,
                )
            }
            Ok(_) => Found::Gone,
            Err(error) => error.into(),
        }
    }

    fn note(&mut self, path: &RelPath, found: &Found, old: Option<&Shown>) {
        match found {
            Found::Unreadable(cause) => {
                self.walker.problems.lock().push(Problem { path: path.clone(), cause: cause.clone() });
                self.outcome.complete = false;
            }
            Found::Vanished => self.outcome.complete = false,
            Found::Present(new)
                if self.task.belief == Belief::Probing && new.value().is_leaf() && is_intact(old, new) =>
            {
                let mut latest = self.walker.latest_intact.lock();
                *latest = Some(new.print.ctime).max(*latest);
            }
            Found::Unchanged if self.task.belief == Belief::Probing => {
                let mut latest = self.walker.latest_intact.lock();
                *latest = old.filter(|old| old.value().is_leaf()).map(|old| old.print.ctime).max(*latest);
            }
            _ => {}
        }
    }

    fn enter(&mut self, path: RelPath, stat: &Stat, old: Option<&Shown>, new: Option<&Shown>) {
        let volume = new.and_then(|new| new.volume);
        // What is mounted over a directory hides its files. It has not deleted or edited them.
        let covered = old.is_some_and(|old| old.volume != volume);
        self.outcome.subdirectories.push(Task {
            mount: if volume.is_some() { path.clone() } else { self.task.mount.clone() },
            path,
            identity: stat.identity(),
            belief: if covered && self.task.belief != Belief::Probing { Belief::None } else { self.belief },
            known: old.is_some_and(|old| old.print.inode == stat.print.inode),
            native: None,
            whole: true,
            ignores: self.ignores.clone(),
        });
    }

    /// Deals with all that was recorded beneath a directory that cannot be entered.
    fn leave(&mut self, path: RelPath, found: &Found) -> Result<()> {
        let belief = self.belief;
        if belief == Belief::Full && matches!(found, Found::Gone | Found::Present(_)) {
            // A missing mount's files are not deleted, wherever its mount point went.
            let (mut mounts, mut ignored): (Vec<RelPath>, Vec<RelPath>) = Default::default();
            checkout::beneath(self.walker.view, &path, |dir, records| {
                if mounts.iter().chain(&ignored).any(|spared| dir.starts_with(spared)) {
                    return Ok(());
                }
                let mut findings = Findings { dir, ..Findings::new(self.task) };
                for (name, record) in records {
                    if self.is_spared(&findings.dir, &name, &record) {
                        ignored.extend(record.directory().map(|_| findings.dir.join(&name)));
                        findings.forgotten.push(findings.dir.join(&name));
                        continue;
                    }
                    if record.directory().is_some_and(|shown| shown.volume.is_some()) {
                        mounts.push(findings.dir.join(&name));
                        continue;
                    }
                    let beside = |copy: &ConflictCopy| {
                        if copy.at.aside.is_some() { Found::Unchanged } else { Found::Gone }
                    };
                    let copies = record.copies.iter().map(beside).collect();
                    findings.names.extend(judge(belief, name, record, Found::Gone, copies));
                }
                self.walker.report(Report::Findings(findings))
            })?;
            let unmounted = mounts.into_iter().map(|path| Problem { path, cause: Cause::Unmounted });
            self.walker.problems.lock().extend(unmounted);
        } else if belief == Belief::Lifted && matches!(found, Found::Vanished | Found::Unreadable(_)) {
            // It stays marked as ignored, as does all that is beneath it.
        } else if !matches!(belief, Belief::Full | Belief::Probing) {
            self.findings.forgotten.push(path);
        }
        Ok(())
    }
}

/// `copies` holds what was found at each of the record's copies.
pub fn judge(belief: Belief, name: Name, record: Record, main: Found, copies: Vec<Found>) -> Option<Finding> {
    let mut judgements = Vec::new();
    judgements
        .extend(belief.judge(record.main.as_ref(), main, Some(Shown::absent())).map(|judged| (None, judged)));
    for (copy, found) in record.copies.iter().zip(copies) {
        judgements.extend(
            belief.judge(Some(&copy.shown), found, None).map(|judged| (Some(copy.at.clone()), judged)),
        );
    }
    if judgements.is_empty() {
        return None;
    }
    let (mut old, mut new) = (record.clone(), record);
    for (place, judged) in judgements {
        old.set_place(place.as_ref(), judged.before);
        new.set_place(place.as_ref(), judged.after);
    }
    Some(Finding { name, old, new })
}
