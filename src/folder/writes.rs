//! What a change on the disk means for the ledger. Pure.

use super::record::{Record, Shown};
use crate::causal::Dot;
use crate::ledger::{Ancestry, Entry, Making, Value, Version};

/// Writes to `entry` what the user did to turn the places in `old` into those in `new`, and returns
/// the record to keep. A change supersedes only what its place showed.
pub fn write_changes(entry: &mut Entry, dot: Dot, old: &Record, new: Record) -> Record {
    write_as(Making::Edit, entry, dot, old, new)
}

/// Like [`write_changes`], for changes that may be a driver's.
pub fn write_as(mut making: Making, entry: &mut Entry, dot: Dot, old: &Record, mut new: Record) -> Record {
    if is_unclaimed_directory(entry, old) && new.value() == Some(&Value::Tombstone) {
        new.main = None;
    }
    let mut superseded = Vec::new();
    // Each with the mode that its place had.
    let mut written: Vec<(Version, Option<u16>, Option<Ancestry>)> = Vec::new();
    let mut removed = Vec::new();
    for copy in old.copies.iter().filter(|copy| new.place(Some(&copy.at)).is_none()) {
        if entry.register.holds(copy.shown.value()) {
            superseded.push(copy.shown.value().clone());
            removed.push(copy.shown.value());
        }
    }
    let resolved = !removed.is_empty();
    let replaced =
        |(place, before): &(_, &Shown)| new.place(*place).is_some_and(|now| now.value() != before.value());
    superseded.extend(old.places().filter(replaced).flat_map(|(_, before)| hidden_by(before)).cloned());
    for (place, now) in new.places() {
        let before = old.place(place);
        let edited = match before {
            Some(before) => before.value() != now.value(),
            // It is a version that is known, unless another place is about to supersede that.
            None => {
                *now.value() != Value::Tombstone
                    && (!entry.register.holds(now.value()) || superseded.contains(now.value()))
            }
        };
        if edited || (resolved && place.is_none()) {
            superseded.extend(before.filter(|_| !edited).into_iter().flat_map(hidden_by).cloned());
            let same_kind =
                before.filter(|b| std::mem::discriminant(b.value()) == std::mem::discriminant(now.value()));
            let mut write = (now.version.clone(), same_kind.map(|before| before.version.mode));
            // A copy's mode is ours, not the user's, also once it is moved over its path.
            if (place.is_some() || was_a_copy(old, &new, now)) && now.value().content().is_some() {
                let mode = entry.register.version(now.value()).mode;
                write = (Version { mode, ..write.0 }, Some(mode));
            }
            // The path answers for the copies that were removed.
            let parents = before.map(Shown::value).into_iter();
            let parents: Vec<_> =
                parents.chain(removed.iter().copied().filter(|_| place.is_none())).collect();
            written.push((write.0, write.1, entry.register.ancestry_for(dot, now.value(), &parents, making)));
            making = Making::FurtherEdit;
        }
    }
    if resolved && new.main.is_none() {
        written.push((Version::ABSENT, None, None));
    }
    if let Some((before, now)) = old.main.as_ref().zip(new.main.as_ref())
        && before.value() == now.value()
        && !resolved
    {
        // What the ledger asks for anyway is no edit. An interrupted apply may have set it.
        let wanted = entry.register.mode(now.value());
        if before.version.mode != now.version.mode && wanted != Some(now.version.mode) {
            entry.register.write_mode(dot, &now.version, Some(before.version.mode));
        }
        let is_moot = *now.value() == Value::Directory
            && (!entry.is_directory() || entry.register.directory_mtime() == Some(now.version.mtime));
        if before.version.mtime != now.version.mtime && !is_moot {
            entry.register.write_mtime(dot, &now.version);
        }
    }
    for (version, mode_before, ancestry) in written.into_iter().rev() {
        entry.register.write_descendant(dot, &superseded, version.value.clone(), ancestry);
        entry.register.write_mode(dot, &version, mode_before);
        entry.register.write_mtime(dot, &version);
    }
    new
}

/// A directory that was only implied, or could not be removed, has no variant for a deletion to supersede.
fn is_unclaimed_directory(entry: &Entry, old: &Record) -> bool {
    old.directory().is_some() && !entry.register.holds(&Value::Directory)
}

/// The values that a place stood for. A directory also stands for a tombstone that it hid.
fn hidden_by(shown: &Shown) -> impl Iterator<Item = &Value> {
    std::iter::once(shown.value()).chain((*shown.value() == Value::Directory).then_some(&Value::Tombstone))
}

/// Whether `now`, at the path, is one of its copies. An editor that saves by rename gives a copy another
/// inode, so any file with the mode of a copy that has gone counts, if it has replaced the path's.
fn was_a_copy(old: &Record, new: &Record, now: &Shown) -> bool {
    let replaced = old.main.as_ref().is_none_or(|before| before.print.inode != now.print.inode);
    old.copies.iter().filter(|copy| copy.shown.print.mode == now.print.mode).any(|copy| {
        let left = copy.shown.value().content().is_some() && new.place(Some(&copy.at)).is_none();
        copy.shown.print.inode == now.print.inode || (left && replaced)
    })
}
