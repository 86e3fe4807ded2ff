//! Turning one name's steps into actions, and finding a source for what they stage.

use super::{Outcome, Walk};
use crate::causal::Commits;
use crate::dag::{Name, RelPath};
use crate::folder::apply::batch::{Action, Batch, Change, Site};
use crate::folder::apply::feed::{Here, MAX_FILES_PER_CHANGE};
use crate::folder::apply::place::OWNER_ALL;
use crate::folder::apply::setback::Setback;
use crate::folder::apply::sources::Choice;
use crate::folder::apply::stage::{Draft, Source};
use crate::folder::history::slot_name;
use crate::folder::pending::Item;
use crate::folder::plan::Step;
use crate::folder::record::{CopyName, Shown};
use crate::folder::spot::Spot;
use crate::folder::sys::Fingerprint;
use crate::ledger::{Attribute, Value, Version};
use crate::{Error, Result};

/// The name that is being changed, and where its new versions are staged.
struct Target<'a> {
    here: &'a Here,
    item: &'a Item,
    batch: &'a Batch,
    /// Its directory within the batch, if that is still hidden there and can be filled in place.
    nested: Option<&'a RelPath>,
}

impl Target<'_> {
    fn path(&self) -> RelPath {
        self.here.site.path.join(&self.item.name)
    }
}

fn is_vacant(item: &Item) -> bool {
    item.record.value().is_none_or(|value| *value == Value::Tombstone)
}

impl Walk<'_> {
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

    pub(super) fn change(&mut self, here: &Here, item: &Item, mut steps: Vec<Step>) -> Result<Outcome> {
        let actions = Vec::from_iter(self.give(here, item, &mut steps));
        let entering =
            steps.iter().any(|step| step.staged().is_some_and(|version| version.value == Value::Directory));
        let (batch, hidden) = match self.feed.batch_for(here, entering) {
            Err(Error::Io { source, .. }) if !here.mount.is_root() => {
                return Ok(self.fail(here.mount.clone(), &Value::Directory, source.into()));
            }
            other => other?,
        };
        let nested = hidden.as_ref().filter(|_| is_vacant(item) && matches!(steps[..], [Step::Show(_)]));
        let target = Target { here, item, batch: &batch, nested };
        let change = Change {
            name: item.name.clone(),
            record: item.record.clone(),
            actions,
            merged: item.awaits_merge(),
        };
        let mut draft = Draft { change, sources: Vec::new(), attributes: None };
        let (mut pieces, mut bytes, mut outcome) = (Vec::new(), 0, Outcome::Queued);
        for step in steps {
            let Some((copy, version)) = self.prepare(&target, step, &mut draft.change.actions)? else {
                continue;
            };
            let slot = nested.is_none().then(|| batch.new_slot());
            let replicated = self.stager.work.rules.attributes;
            if copy.is_none() && replicated.any() {
                draft.attributes = Some(replicated.wanted(&item.entry.register, &version.value));
            }
            let (mut shown, index) =
                (Shown::new(version.clone(), Fingerprint::default(), true), draft.change.actions.len());
            match &version.value {
                Value::Directory => match self.make_directory(&target, slot, draft.attributes.as_deref()) {
                    Ok((inside, made)) => (outcome, shown) = (Outcome::Entered(inside), made),
                    Err(setback) => return Ok(self.fail(target.path(), &version.value, setback)),
                },
                Value::File(content) => match self.sources.choose(&mut self.feed, here, item, *content)? {
                    Choice::Found(source, piece) => {
                        draft.sources.push((index, source));
                        pieces.extend(piece);
                        bytes += content.size;
                    }
                    // The steps so far stand by themselves.
                    Choice::Later => {
                        outcome = Outcome::Left;
                        break;
                    }
                    Choice::Failed(setback) => {
                        outcome = self.fail(target.path(), &version.value, setback);
                        break;
                    }
                },
                Value::Symlink(_) | Value::Tombstone => draft.sources.push((index, Source::Nothing)),
            }
            draft.change.actions.push(Action::Put { copy, slot, shown });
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

    /// Adds the actions of `step` that stage nothing. Returns what is still to be staged, and for which place.
    fn prepare(
        &mut self,
        target: &Target<'_>,
        step: Step,
        actions: &mut Vec<Action>,
    ) -> Result<Option<(Option<CopyName>, Version)>> {
        let &Target { here, item, batch, .. } = target;
        match step {
            Step::Forget => actions.push(Action::Forget),
            Step::RemoveCopy(at) => actions.push(Action::Remove { copy: Some(at), slot: batch.new_slot() }),
            Step::Adjust(version) if !self.is_hard_link(here, item) => actions.push(Action::Adjust(version)),
            Step::AddCopy(version) => {
                return Ok(Some((Some(self.copy_name(here, item, &version, actions)?), version)));
            }
            Step::Show(version) | Step::Adjust(version) => {
                if version.value == Value::Tombstone || item.record.directory().is_some() {
                    actions.push(Action::Remove { copy: None, slot: batch.new_slot() });
                } else if let Some((from, shown)) = self.claim(target, &version) {
                    let size = version.value.content().map_or(0, |content| content.size);
                    self.stager.work.progress.advance(0, size);
                    actions.push(Action::Move { from, shown });
                    return Ok(None);
                }
                return Ok((version.value != Value::Tombstone).then_some((None, version)));
            }
        }
        Ok(None)
    }

    /// What can be renamed to a vacant path, to show `version` there.
    fn claim(&mut self, target: &Target<'_>, version: &Version) -> Option<(RelPath, Shown)> {
        match version.value {
            _ if !is_vacant(target.item) => None,
            Value::Directory => self.sources.needs.renames.remove(&target.path()),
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

    /// Stages an empty directory, in `slot` or where it is nested. Returns the way into it, and its record.
    fn make_directory(
        &self,
        target: &Target<'_>,
        slot: Option<u32>,
        attributes: Option<&[Attribute]>,
    ) -> Result<(Here, Shown), Setback> {
        let &Target { here, item, batch, nested } = target;
        let slot = slot.map(|slot| Name::new(&slot_name(slot))).transpose().map_err(std::io::Error::other)?;
        let (within, name) = (nested.unwrap_or(&RelPath::ROOT).clone(), slot.as_ref().unwrap_or(&item.name));
        let mut version = item.entry.register.version(&Value::Directory);
        let (parent, mode) = (batch.dir.descend(&within)?, version.mode | OWNER_ALL);
        parent.make_dir(name.as_bytes(), mode)?;
        let print = here.heritage.bestow(&parent.open_file(name.as_bytes())?, mode)?.print;
        version.mtime = item.entry.register.directory_mtime().unwrap_or(print.mtime);
        let shown =
            self.stager.give(&parent, name.as_bytes(), Shown::new(version, print, true), attributes)?;
        let site =
            Site { path: target.path(), inode: shown.print.inode, mode: shown.version.mode, mtime: None };
        let hidden = Some((batch.id.number, within.join(name)));
        Ok((Here { site, mount: here.mount.clone(), hidden, heritage: here.heritage.clone() }, shown))
    }
}
