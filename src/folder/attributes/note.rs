//! Turning the attributes that a scan finds into writes.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::disk::{Place, Raw};
use super::{Mark, Marks, Replicated, sum};
use crate::causal::Dot;
use crate::dag::{Name, RelPath};
use crate::folder::record::{Record, Shown, within_a_tick};
use crate::folder::sys::{self, Dir};
use crate::ledger::{Attribute, Key, Register, Timestamp, Value};

/// The generations. When a setting is turned on, what a file has where it was written beats what it was
/// given elsewhere, and any later change beats both.
const FOUND_ON_A_COPY: u64 = 0;
const FOUND_ON_THE_ORIGINAL: u64 = 1;
const FIRST_CHANGE: u64 = 2;

/// Writes what has become of the attributes at a path since `old`, and marks them in `new`. Its value is
/// written already. Returns false if some are beyond the limits.
pub fn note(
    replicated: Replicated,
    root: &Dir,
    (dir, name): (&RelPath, &Name),
    old: &Record,
    new: &mut Record,
    register: &mut Register,
    dot: Dot,
) -> bool {
    let Some(shown) = new.main.as_mut().filter(|shown| *shown.value() != Value::Tombstone && !shown.ignored)
    else {
        return true;
    };
    let old = old.main.as_ref().filter(|old| discriminant(old.value()) == discriminant(shown.value()));
    // A new file owes nothing to one that had its name.
    let created =
        old.is_none() && register.writes().next().is_some() && register.writes().all(|(_, by)| by == dot);
    if created {
        register.clear_attributes();
    }
    shown.marks = None;
    if !replicated.any() {
        return true;
    }
    let began = sys::now();
    let read =
        root.descend(dir).and_then(|dir| Place::open(&dir, name.as_bytes(), shown.value())?.read(replicated));
    let Some((_, raw)) = read.ok().filter(|(stat, _)| stat.print.inode == shown.print.inode) else {
        // The next scan looks again, and must still be able to tell what has changed.
        (shown.marks, shown.print.ctime) = (old.and_then(|old| old.marks.clone()), Timestamp::default());
        return true;
    };
    let mut noter = Noter { replicated, register, dot, old, shown, created, within_limits: true };
    let all = noter.keys(&raw).into_iter().map(|key| noter.mark(raw.get(&key), key)).collect();
    let within_limits = noter.within_limits;
    shown.marks = Some(Box::new(Marks { under: replicated, all }));
    // A file in this case is not trusted, and is looked at again for that.
    if shown.trusted && within_a_tick(shown.print.ctime, began) && shown.value().content().is_none() {
        shown.print.ctime = Timestamp::default();
    }
    within_limits
}

struct Noter<'a> {
    replicated: Replicated,
    register: &'a mut Register,
    dot: Dot,
    old: Option<&'a Shown>,
    shown: &'a Shown,
    created: bool,
    within_limits: bool,
}

impl Noter<'_> {
    fn keys(&self, raw: &Raw) -> BTreeSet<Key> {
        let marked = self.old.iter().flat_map(|old| &old.marks).flat_map(|marks| &marks.all);
        let mut keys: BTreeSet<Key> = raw.keys().chain(marked.map(|mark| &mark.key)).cloned().collect();
        // That a new file has no ACL must be said, or it would inherit one where it arrives.
        match self.shown.value() {
            Value::File(_) if self.created => keys.extend([Key::AccessAcl]),
            Value::Directory if self.created => keys.extend([Key::AccessAcl, Key::DefaultAcl]),
            _ => {}
        }
        keys.retain(|key| self.replicated.covers(key));
        keys
    }

    fn mark(&mut self, raw: Option<&Vec<u8>>, key: Key) -> Mark {
        let (seen, before) =
            (sum(raw), self.old.and_then(|old| old.marks.as_ref()?.get(&key, self.replicated)));
        let replaced = self.old.is_some_and(|old| old.print.inode != self.shown.print.inode);
        // An editor cannot carry over to its new file what the old one never had.
        if let Some(before) = before.clone().filter(|before| before.seen == seen || (replaced && !before.met))
        {
            return Mark { seen, ..before };
        }
        let standing = self.register.attribute(&key).cloned();
        let (stood, setting) =
            (standing.as_ref().map(|it| it.generation), standing.and_then(|it| it.setting));
        if stood.is_some()
            && self.replicated.to_local(&key, setting.as_ref()).is_some_and(|it| it.raw.as_ref() == raw)
        {
            return Mark { key, seen, shown: sum(setting.as_ref()), met: true };
        }
        let is_original = self
            .register
            .writes()
            .any(|(value, by)| value == self.shown.value() && by.writer == self.dot.writer);
        let generation = match before {
            Some(_) => stood.unwrap_or(0).saturating_add(1).max(FIRST_CHANGE),
            None if is_original => FOUND_ON_THE_ORIGINAL,
            None => FOUND_ON_A_COPY,
        };
        let own = raw.map(|raw| self.replicated.to_setting(&key, raw, setting.as_ref()));
        let mut shown = sum(own.as_ref());
        if (before.is_some() || stood < Some(generation))
            && !self
                .register
                .write_attribute(self.dot, Attribute { key: key.clone(), generation, setting: own })
        {
            // It stays here, and the setting that it has outgrown must not take its place.
            (shown, self.within_limits) = (sum(setting.as_ref()), false);
        }
        Mark { key, seen, shown, met: true }
    }
}
