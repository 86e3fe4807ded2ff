//! Taking each kind of action on one name, and recording what came of it.

use std::io;

use super::{OWNER_ALL, Placer, Subject};
use crate::dag::RelPath;
use crate::folder::apply::batch::Action;
use crate::folder::apply::carry::Renamed;
use crate::folder::apply::swap::{Displaced, Snag, Target};
use crate::folder::attributes::{self, Replicated};
use crate::folder::history::{Event, slot_name};
use crate::folder::record::{CopyName, Record, Shown};
use crate::folder::spot::Area;
use crate::folder::sys::{self, Dir, Fingerprint};
use crate::folder::{Cause, Notice};
use crate::ledger::{Attribute, Value, Version};

impl Placer<'_> {
    /// Returns whether the action was taken.
    pub(super) fn act(&mut self, subject: &mut Subject<'_>, action: Action) -> Result<bool, Snag> {
        match action {
            Action::Put { copy, slot: Some(slot), shown } => self.swap(subject, copy, slot, Some(shown)),
            Action::Put { slot: None, shown, .. } => {
                let Some(dir) = subject.dir else { return Ok(false) };
                let shown = self.finish_directory(dir, subject, shown);
                self.record(subject, None, Some(shown), None, None);
                Ok(true)
            }
            Action::Remove { copy: None, .. } if subject.record.directory().is_some() => {
                self.remove_directory(subject)
            }
            Action::Remove { copy, slot } => self.swap(subject, copy, slot, None),
            Action::Move { from, shown } => self.rename(subject, from, &shown),
            Action::Adjust(version) => self.adjust(subject, version),
            Action::Give { under, attributes } => self.give(subject, under, &attributes),
            Action::Discard { slot } => self.discard(subject, slot),
            Action::Forget => {
                let nothing_left =
                    subject.record.copies.is_empty() && present(&subject.record, None).is_none();
                subject.record.main.take_if(|_| nothing_left);
                Ok(true)
            }
        }
    }

    /// What is not logged does not go to history. A file that may have been edited is logged all the same.
    fn discard(&mut self, subject: &mut Subject<'_>, slot: u32) -> Result<bool, Snag> {
        let (logged, old) = (self.events.len(), subject.record.main.as_ref().map(|shown| shown.print));
        if !self.swap(subject, None, slot, None)? {
            return Ok(false);
        }
        let moved = self.swapper.batch.dir.stat(&slot_name(slot)).ok();
        if old.zip(moved).is_some_and(|(old, moved)| old.survived_rename(&moved.print)) {
            self.events.truncate(logged);
        }
        subject.record.main = None;
        self.discarded.push(subject.site.path.join(&subject.name));
        Ok(true)
    }

    /// Records and logs that a place now shows `new`, or nothing.
    fn record(
        &mut self,
        subject: &mut Subject<'_>,
        copy: Option<CopyName>,
        new: Option<Shown>,
        slot: Option<u32>,
        moved_from: Option<RelPath>,
    ) {
        let before = present(&subject.record, copy.as_ref()).map(|shown| shown.version.clone());
        let is_told =
            || self.placed.notices.iter().any(|notice| matches!(notice, Notice::AttributesUnmet(_)));
        if new.iter().flat_map(|shown| &shown.marks).any(|marks| marks.fall_short()) && !is_told() {
            self.placed.notices.push(Notice::AttributesUnmet(subject.site.path.join(&subject.name)));
        }
        let after = new.as_ref().map(|shown| shown.value().id());
        subject.record.set_place(copy.as_ref(), new.or_else(|| copy.is_none().then(Shown::absent)));
        let counts = &mut self.placed.counts;
        let merged = subject.merged && before.is_some();
        counts.copied += u64::from(copy.is_some() && before.is_none() && after.is_some());
        *match (&before, after) {
            (None, None) => return,
            (_, Some(_)) if merged => &mut counts.merged,
            (_, None) if merged => &mut counts.absorbed,
            (None, Some(_)) if moved_from.is_some() => &mut counts.moved,
            (None, Some(_)) => &mut counts.created,
            (Some(_), Some(_)) => &mut counts.updated,
            (Some(_), None) => &mut counts.deleted,
        } += 1;
        self.events.push(Event { name: subject.name.clone(), copy, before, after, slot, moved_from, merged });
    }

    /// Puts `new` from `slot` in a place, or with no `new`, empties the place into the slot.
    fn swap(
        &mut self,
        subject: &mut Subject<'_>,
        copy: Option<CopyName>,
        slot: u32,
        new: Option<Shown>,
    ) -> Result<bool, Snag> {
        let mount = copy.as_ref().and_then(|copy| copy.aside.as_ref());
        let aside = mount.map(|mount| self.work.folder.ensure_area(mount, Area::Conflicts)).transpose()?;
        mount.inspect(|mount| self.unflushed.add_everything(mount));
        let name = copy.as_ref().map_or(&subject.name, |copy| &copy.name).clone();
        let target = Target { dir: aside.as_ref().or(subject.dir), site: &subject.site.path, name: &name };
        let old = present(&subject.record, copy.as_ref()).cloned();
        let Some(swapped) = self.swapper.swap(&target, slot, old.as_ref(), new)? else { return Ok(false) };
        let new = match (swapped.shown, subject.dir) {
            (Some(shown), Some(dir)) => Some(self.finish_directory(dir, subject, shown)),
            (shown, _) => shown,
        };
        let aside = mount.cloned();
        self.record(
            subject,
            copy,
            new,
            (swapped.displaced != Displaced::Nothing && !matches!(swapped.displaced, Displaced::Edited(_)))
                .then_some(slot),
            None,
        );
        match (swapped.displaced, old) {
            (Displaced::Linked, _) => {
                self.placed.notices.push(Notice::LinkSplit(subject.site.path.join(&name)))
            }
            (Displaced::Edited(name), Some(old)) => {
                // The next scan finds that this copy differs, and writes it over the version that it was.
                let shown = Shown::new(old.version, Fingerprint::default(), false);
                subject.record.set_place(Some(&CopyName { name, aside }), Some(shown));
                return Err(Cause::Changed.into());
            }
            _ => {}
        }
        Ok(true)
    }

    /// A directory is staged open to its owner, since it could not be filled or moved otherwise.
    fn finish_directory(&mut self, parent: &Dir, subject: &Subject<'_>, mut shown: Shown) -> Shown {
        let (name, wanted) = (subject.name.as_bytes(), shown.version.mode);
        if *shown.value() != Value::Directory {
            return shown;
        }
        let path = subject.site.path.join(&subject.name);
        self.unflushed.add(&self.swapper.batch.id.mount, &path, None);
        self.stamps.disturb(&path);
        if wanted & OWNER_ALL == OWNER_ALL {
            return shown;
        }
        let lock = || -> io::Result<u16> {
            let stat = parent.stat(name)?;
            if stat.print.mode == shown.print.mode {
                sys::set_mode(parent.child(name)?, &stat, wanted)?;
            }
            Ok(parent.stat(name)?.print.mode)
        };
        match lock() {
            Ok(mode) if mode == wanted => shown.print.mode = mode,
            Ok(_) => {}
            // Recorded with the mode that it has, it stays pending.
            Err(_) => shown.version.mode = shown.print.mode,
        }
        shown
    }

    fn remove_directory(&mut self, subject: &mut Subject<'_>) -> Result<bool, Snag> {
        use io::ErrorKind::{DirectoryNotEmpty, NotFound, ResourceBusy};
        let name = subject.name.as_bytes();
        match subject.dir {
            Some(dir) if !self.swapper.recovering => match dir.remove_dir(name) {
                Err(error) if matches!(error.kind(), DirectoryNotEmpty | ResourceBusy) => {
                    // What we failed to remove is no reason to keep it. It stays pending with that.
                    let path = subject.site.path.join(&subject.name);
                    if self.placed.problems.iter().rev().any(|problem| problem.path.starts_with(&path)) {
                        return Ok(false);
                    }
                    let print = dir.stat(name)?.print;
                    if let Some(shown) = &mut subject.record.main {
                        (shown.kept, shown.print) = (true, Fingerprint { mode: shown.print.mode, ..print });
                    }
                    return Ok(false);
                }
                Err(error) if error.kind() != NotFound => return Err(error.into()),
                _ => {}
            },
            Some(dir) if dir.find(name)?.is_some_and(|stat| stat.kind == sys::Kind::Directory) => {
                return Ok(false);
            }
            // Its parent has gone too, or was moved away. Then it is gone from here all the same.
            _ => {}
        }
        self.record(subject, None, None, None, None);
        Ok(true)
    }

    /// A move that fails is no problem: the next pass copies or fetches the file instead.
    fn rename(&mut self, subject: &mut Subject<'_>, from: RelPath, shown: &Shown) -> Result<bool, Snag> {
        let (Some((from_dir, from_name)), Some(dir)) = (from.split(), subject.dir) else { return Ok(false) };
        if self.source.as_ref().is_none_or(|(path, _)| *path != from_dir) {
            self.source = self.work.folder.root.descend(&from_dir).ok().map(|dir| (from_dir.clone(), dir));
            self.unflushed.add(&self.swapper.batch.id.mount, &from_dir, None);
        }
        self.stamps.disturb(&from_dir);
        let source =
            Target { dir: self.source.as_ref().map(|(_, dir)| dir), site: &from_dir, name: &from_name };
        let shown = match self.swapper.rename(&source, (&subject.site.path, dir), &subject.name, shown) {
            Ok(Some(shown)) => shown,
            Err(error) if self.swapper.recovering => return Err(error.into()),
            _ => return Ok(false),
        };
        self.updates.set_one(&from_dir, from_name.clone(), Record::showing(Shown::absent()));
        if *shown.value() != Value::Directory {
            self.record(subject, None, Some(shown), None, Some(from));
            return Ok(true);
        }
        let before = Some(shown.version.clone());
        let left = Event { before, ..Event::at(from_name) };
        self.renamed.push(Renamed {
            to: subject.site.path.join(&subject.name),
            from,
            left: (from_dir, vec![left]),
        });
        self.record(subject, None, Some(shown), None, None);
        Ok(true)
    }

    fn give(
        &mut self,
        subject: &mut Subject<'_>,
        under: Replicated,
        wanted: &[Attribute],
    ) -> Result<bool, Snag> {
        let (Some(dir), Some(mut shown)) = (subject.dir, subject.record.main.clone()) else {
            return Ok(false);
        };
        self.unflushed.add(&self.swapper.batch.id.mount, &subject.site.path, Some(&subject.name));
        attributes::give(under, (dir, subject.name.as_bytes()), &mut shown, wanted, self.swapper.recovering)?;
        self.record(subject, None, Some(shown), None, None);
        Ok(true)
    }

    fn adjust(&mut self, subject: &mut Subject<'_>, version: Version) -> Result<bool, Snag> {
        let (Some(dir), Some(old)) = (subject.dir, &subject.record.main) else { return Ok(false) };
        self.unflushed.add(&self.swapper.batch.id.mount, &subject.site.path, Some(&subject.name));
        let shown = self.swapper.adjust(dir, &subject.name, old, version)?;
        if shown.version != old.version {
            self.record(subject, None, Some(shown), None, None);
        }
        subject.record.main.iter_mut().for_each(|shown| shown.kept = false);
        Ok(true)
    }
}

/// The record of a place, if there is something on the disk there.
fn present<'a>(record: &'a Record, copy: Option<&CopyName>) -> Option<&'a Shown> {
    record.place(copy).filter(|shown| copy.is_some() || *shown.value() != Value::Tombstone)
}
