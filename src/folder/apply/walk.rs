//! One pass over the touched part of the folder, depth first, turning each name's steps into a change.

use std::sync::Arc;

use super::batch::{Action, Batch, Change, Site};
use super::feed::{Feed, Here, MAX_FILES_PER_CHANGE};
use super::heritage::Heritage;

use super::place::OWNER_ALL;
use super::setback::{Setback, Setbacks};
use super::sources::{Choice, Sources};
use super::stage::{Draft, Source, Stager};
use crate::causal::Commits;
use crate::dag::{Name, RelPath};

use crate::folder::checkout::LARGE_FILE;
use crate::folder::git::Inside;
use crate::folder::history::slot_name;
use crate::folder::pending::{Item, Touched};
use crate::folder::plan::Step;
use crate::folder::record::{CopyName, Record, Shown};
use crate::folder::select::{Allowance, Selection};
use crate::folder::spot::Spot;
use crate::folder::sys::Fingerprint;
use crate::folder::{Cause, database, volume_at};
use crate::ledger::{Attribute, Link, Value, Version, deeper};
use crate::store::View;
use crate::{Error, Result};

pub struct Walk<'a> {
    pub stager: &'a Stager<'a>,
    pub view: &'a View,
    pub selection: &'a Selection,
    /// From earlier passes.
    pub setbacks: &'a Setbacks,
    pub feed: Feed<'a>,
    pub sources: Sources<'a>,
    /// Whether deleted files stay for this pass, so that new ones can be moved or copied from them.
    pub keeps_deleted: bool,

    /// Whether the pass did anything or put anything off.
    pub busy: bool,
}

/// What came of one name.
enum Outcome {
    Queued,
    /// A directory is being made for it.
    Entered(Here),
    /// Something is left for a later pass or run.
    Left,
}

impl Walk<'_> {
    /// Walks `dir`. `here` is `None` if it is not on the disk. Returns whether every step was queued.
    pub fn directory(
        &mut self,
        dir: &RelPath,
        here: Option<&Here>,
        link: Option<&Link>,
        touched: &Touched,
    ) -> Result<bool> {
        let (mut complete, mut subdirectories) = (true, Vec::new());
        touched.slices(self.view, self.selection, dir, link, &mut |items, _| {
            self.stager.work.progress.check()?;
            if self.stager.has_failed() {
                return Err(Error::Cancelled);
            }
            for item in items {
                if touched.below.contains_key(&item.name) {
                    subdirectories.push(item);
                } else if item.due_mtime().is_some() {
                    complete &= self.subdirectory(dir, here, &item, &Touched::default())?;
                } else {
                    complete &= !matches!(self.name(dir, here, &item)?, Outcome::Left);
                }
            }
            Ok(())
        })?;
        subdirectories.sort_by(|a, b| a.name.cmp(&b.name));
        let mut items = subdirectories.into_iter().peekable();
        for (name, below) in &touched.below {
            let unknown = || Item {
                name: name.clone(),
                entry: Default::default(),
                record: Record::default(),
                allowance: Allowance::ALL,
            };
            let item = items.next_if(|item| item.name == *name).unwrap_or_else(unknown);
            complete &= deeper(|| self.subdirectory(dir, here, &item, below))?;
        }
        Ok(complete)
    }

    fn subdirectory(
        &mut self,
        dir: &RelPath,
        here: Option<&Here>,
        item: &Item,
        touched: &Touched,
    ) -> Result<bool> {
        let (path, link) = (dir.join(&item.name), item.entry.child.as_deref());
        if self.setbacks.failed.contains_key(&path) || !self.selection.scope.reaches(&path) {
            return Ok(false);
        }
        let Some((parent, shown)) = here.zip(item.record.directory()) else {
            let outcome = self.name(dir, here, item)?;
            let inside = if let Outcome::Entered(inside) = &outcome { Some(inside) } else { None };
            return Ok(self.directory(&path, inside, link, touched)? && !matches!(outcome, Outcome::Left));
        };
        let heritage = match self.open(&path, shown) {
            Ok(heritage) => Arc::new(heritage),
            Err(cause) => {
                self.fail(path, &Value::Directory, cause.into());
                return Ok(false);
            }
        };
        let mount = if shown.volume.is_some() { path.clone() } else { parent.mount.clone() };
        let mut inside = Here {
            site: Site {
                path: path.clone(),
                inode: shown.print.inode,
                mode: shown.version.mode,
                mtime: item.due_mtime(),
            },
            mount,
            hidden: None,
            heritage,
        };
        if !item.entry.is_directory() {
            return Ok(self.directory(&path, Some(&inside), link, touched)?
                && !matches!(self.name(dir, here, item)?, Outcome::Left));
        }
        // A tighter mode comes before the files that it is to hide.
        inside.site.mode = item.entry.register.mode(&Value::Directory).unwrap_or(inside.site.mode);
        self.name(dir, here, item)?;
        match inside.site.mtime.map_or(Ok(()), |_| self.feed.visit(&inside)) {
            // A mount that takes no batch is no problem until there is more than a time to set.
            Err(Error::Io { .. }) if !inside.mount.is_root() => {}
            visited => visited?,
        }
        self.directory(&path, Some(&inside), link, touched)
    }

    /// Checks that a recorded directory is still on its file system, and reads what it passes on.
    fn open(&self, path: &RelPath, shown: &Shown) -> Result<Heritage, Cause> {
        let dir = self.stager.work.folder.root.descend(path);
        let is_mounted =
            |volume| dir.as_ref().is_ok_and(|dir| volume_at(dir).is_ok_and(|found| found == volume));
        if !shown.volume.is_none_or(is_mounted) {
            return Err(Cause::Unmounted);
        }
        // One that cannot be opened may still have a mode to take. Any change within it fails by itself.
        dir.map_or(Ok(Heritage::default()), |dir| Ok(Heritage::of_directory(&dir)?))
    }

    fn fail(&mut self, path: RelPath, value: &Value, setback: Setback) -> Outcome {
        self.stager.setbacks.lock().note(path, value, setback);
        Outcome::Left
    }

    fn name(&mut self, dir: &RelPath, here: Option<&Here>, item: &Item) -> Result<Outcome> {
        let steps = item.plan(|value| self.setbacks.cause_for(value).is_none());
        let is_lacking = |value| item.wants(value) && self.setbacks.cause_for(value).is_some();
        if steps.is_empty() && item.due_attributes().is_empty() {
            return Ok(if item.entry.values().any(is_lacking) { Outcome::Left } else { Outcome::Queued });
        }
        let failed =
            !self.setbacks.failed.is_empty() && self.setbacks.failed.contains_key(&dir.join(&item.name));
        let Some(here) = here.filter(|_| !failed) else { return Ok(Outcome::Left) };
        if self
            .repository(dir, item)
            .is_some_and(|inside| self.sources.needs.order.must_wait(&inside, item, &steps))
        {
            return Ok(Outcome::Left);
        }
        if let Err(cause) = self.check_database(dir, item, &steps) {
            return Ok(self.fail(dir.join(&item.name), &Value::Tombstone, cause.into()));
        }
        self.busy = true;
        if self.keeps_deleted && self.sources.needs.could_use(item, &steps) {
            return Ok(Outcome::Left);
        }
        self.change(here, item, steps)
    }

    fn repository(&self, dir: &RelPath, item: &Item) -> Option<Inside> {
        self.sources.needs.order.locate(&self.stager.work.folder.root, self.view, dir, &item.name)
    }

    /// Spares staging a large database at each sync, only to find it still in use when it is placed.
    fn check_database(&self, dir: &RelPath, item: &Item, steps: &[Step]) -> Result<(), Cause> {
        let old = item.record.value().filter(|old| old.content().is_some_and(|it| it.size > LARGE_FILE));
        if old.is_none() || !matches!(steps, [Step::Show(_)]) {
            return Ok(());
        }
        let dir = self.stager.work.folder.root.descend(dir);
        dir.map_or(Ok(()), |dir| database::clear(&dir, item.name.as_bytes(), old, None).map(drop))
    }

    /// The action that gives its attributes to what stays at the path. A hard link gets a step instead.
    fn give(&self, here: &Here, item: &Item, steps: &mut Vec<Step>) -> Option<Action> {
        let attributes = item.due_attributes();
        let shown = item.record.main.as_ref().filter(|_| !attributes.is_empty())?;
        if steps.iter().any(|step| matches!(step, Step::Show(_))) {
            return None;
        }
        if !self.is_hard_link(here, item) {
            return Some(Action::Give { under: self.stager.work.rules.attributes, attributes });
        }
        if !steps.iter().any(|step| matches!(step, Step::Adjust(_))) {
            steps.push(Step::Adjust(shown.version.clone()));
        }
        None
    }

    fn change(&mut self, here: &Here, item: &Item, mut steps: Vec<Step>) -> Result<Outcome> {
        let (actions, replicated) =
            (Vec::from_iter(self.give(here, item, &mut steps)), self.stager.work.rules.attributes);
        let path = || here.site.path.join(&item.name);
        let entering =
            steps.iter().any(|step| step.staged().is_some_and(|version| version.value == Value::Directory));
        let (batch, hidden) = match self.feed.batch_for(here, entering) {
            Err(Error::Io { source, .. }) if !here.mount.is_root() => {
                return Ok(self.fail(here.mount.clone(), &Value::Directory, source.into()));
            }
            other => other?,
        };
        let vacant = item.record.value().is_none_or(|value| *value == Value::Tombstone);
        let nested = hidden.as_ref().filter(|_| vacant && matches!(steps[..], [Step::Show(_)]));
        let mut draft = Draft {
            change: Change {
                name: item.name.clone(),
                record: item.record.clone(),
                actions,
                merged: item.awaits_merge(),
            },
            sources: Vec::new(),
            attributes: None,
        };
        let (mut pieces, mut bytes, mut outcome) = (Vec::new(), 0, Outcome::Queued);
        for step in steps {
            let actions = &mut draft.change.actions;
            let (copy, version) = match step {
                Step::Forget => {
                    actions.push(Action::Forget);
                    continue;
                }
                Step::RemoveCopy(at) => {
                    actions.push(Action::Remove { copy: Some(at), slot: batch.new_slot() });
                    continue;
                }
                Step::Adjust(version) if !self.is_hard_link(here, item) => {
                    actions.push(Action::Adjust(version));
                    continue;
                }
                Step::AddCopy(version) => (Some(self.copy_name(here, item, &version, actions)?), version),
                Step::Show(version) | Step::Adjust(version) => {
                    if version.value == Value::Tombstone || item.record.directory().is_some() {
                        actions.push(Action::Remove { copy: None, slot: batch.new_slot() });
                    } else if let Some((from, shown)) = vacant.then(|| self.claim(path, &version)).flatten() {
                        self.stager
                            .work
                            .progress
                            .advance(0, version.value.content().map_or(0, |content| content.size));
                        actions.push(Action::Move { from, shown });
                        continue;
                    }
                    if version.value == Value::Tombstone {
                        continue;
                    }
                    (None, version)
                }
            };
            let slot = nested.is_none().then(|| batch.new_slot());
            if copy.is_none() && replicated.any() {
                draft.attributes = Some(replicated.wanted(&item.entry.register, &version.value));
            }
            let mut shown = Shown::new(version.clone(), Fingerprint::default(), true);
            match &version.value {
                Value::Directory => {
                    match self.make_directory(&batch, (nested, slot), here, item, draft.attributes.as_deref())
                    {
                        Ok((staged, made)) => {
                            let site = Site {
                                path: path(),
                                inode: made.print.inode,
                                mode: version.mode,
                                mtime: None,
                            };
                            outcome = Outcome::Entered(Here {
                                site,
                                mount: here.mount.clone(),
                                hidden: Some((batch.id.number, staged)),
                                heritage: here.heritage.clone(),
                            });
                            shown = made;
                        }
                        Err(setback) => return Ok(self.fail(path(), &version.value, setback)),
                    }
                }
                Value::File(content) => match self.sources.choose(&mut self.feed, here, item, *content)? {
                    Choice::Found(source, piece) => {
                        draft.sources.push((actions.len(), source));
                        pieces.extend(piece);
                        bytes += content.size;
                    }
                    // The steps so far stand by themselves.
                    Choice::Later => {
                        outcome = Outcome::Left;
                        break;
                    }
                    Choice::Failed(setback) => {
                        outcome = self.fail(path(), &version.value, setback);
                        break;
                    }
                },
                Value::Symlink(_) | Value::Tombstone => draft.sources.push((actions.len(), Source::Nothing)),
            }
            actions.push(Action::Put { copy, slot, shown });
            if draft.sources.len() >= MAX_FILES_PER_CHANGE {
                outcome = Outcome::Left;
                break;
            }
        }
        if !draft.change.actions.is_empty() {
            self.feed.push(here, hidden, draft, pieces, bytes)?;
        }
        Ok(outcome)
    }

    /// What can be renamed to a vacant path, to show `version` there.
    fn claim(&mut self, path: impl Fn() -> RelPath, version: &Version) -> Option<(RelPath, Shown)> {
        match version.value {
            Value::Directory => self.sources.needs.renames.remove(&path()),
            _ if self.keeps_deleted => self.sources.needs.claim(version),
            _ => None,
        }
    }

    /// A chmod or a touch would reach a hard link's other names, so such a file is replaced instead.
    fn is_hard_link(&self, here: &Here, item: &Item) -> bool {
        let stat = || self.stager.work.folder.root.descend(&here.site.path)?.stat(item.name.as_bytes());
        item.record.directory().is_none() && stat().is_ok_and(|stat| stat.links > 1)
    }

    /// A free name for a copy of `version`. `planned` holds the copies that are about to be made.
    fn copy_name(&self, here: &Here, item: &Item, version: &Version, planned: &[Action]) -> Result<CopyName> {
        let (work, dir) = (self.stager.work, &here.site.path);
        let written = item.entry.register.writes().find(|(value, _)| **value == version.value);
        let replica = written
            .map(|(_, dot)| self.view.known_commit(dot))
            .transpose()?
            .map(|c| c.name)
            .unwrap_or_default();
        // Git would take a copy for a branch, or for a damaged object.
        let aside =
            (work.rules.copies_aside || self.repository(dir, item).is_some()).then(|| here.mount.clone());
        let path = CopyName::path_tag(dir, &item.name, aside.is_some());
        let candidate = |attempt: u32| {
            let again = if attempt == 1 { String::new() } else { format!("-{attempt}") };
            let tag = format!("{:.4}{path}{again}", version.value.id());
            CopyName {
                name: CopyName::spell(&item.name, &replica, &tag, version.value == Value::Tombstone),
                aside: aside.clone(),
            }
        };
        let is_free = |at: &CopyName| {
            let spot = Spot::of(dir, &item.name, Some(at));
            item.record.place(Some(at)).is_none()
                && !planned
                    .iter()
                    .any(|action| matches!(action, Action::Put { copy: Some(other), .. } if other == at))
                && work.folder.dir_of(&spot).and_then(|dir| dir.stat(at.name.as_bytes())).is_err()
        };
        Ok((1..1000).map(candidate).find(is_free).unwrap_or_else(|| candidate(1)))
    }

    /// Stages an empty directory, in `slot` or inside the hidden directory `nested`. Returns its path
    /// within the batch.
    fn make_directory(
        &self,
        batch: &Batch,
        (nested, slot): (Option<&RelPath>, Option<u32>),
        here: &Here,
        item: &Item,
        attributes: Option<&[Attribute]>,
    ) -> Result<(RelPath, Shown), Setback> {
        let slot = slot.map(|slot| Name::new(&slot_name(slot))).transpose().map_err(std::io::Error::other)?;
        let (within, name) = (nested.unwrap_or(&RelPath::ROOT).clone(), slot.as_ref().unwrap_or(&item.name));
        let mut version = item.entry.register.version(&Value::Directory);
        let (parent, mode) = (batch.dir.descend(&within)?, version.mode | OWNER_ALL);
        parent.make_dir(name.as_bytes(), mode)?;
        let print = here.heritage.bestow(&parent.open_file(name.as_bytes())?, mode)?.print;
        version.mtime = item.entry.register.directory_mtime().unwrap_or(print.mtime);
        let shown =
            self.stager.give(&parent, name.as_bytes(), Shown::new(version, print, true), attributes)?;
        Ok((within.join(name), shown))
    }
}
