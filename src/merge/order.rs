//! The order of named things that both sides may have added to, taken from and moved.

use std::collections::{HashMap, HashSet};

use super::Three;

/// Every name that either side has, and perhaps some that neither has any more. A new name follows the
/// last old one before it that both have kept. `None` if the sides have moved names in different ways.
pub fn merge<'a>(names: Three<&[&'a str]>) -> Option<Vec<&'a str>> {
    let ranks: HashMap<&str, usize> = names.base.iter().copied().zip(0..).collect();
    let old = |side: &[&'a str]| -> Vec<&'a str> {
        side.iter().copied().filter(|name| ranks.contains_key(name)).collect()
    };
    let has_moved = |side: &&Vec<&str>| !side.is_sorted_by_key(|name| ranks[name]);
    let skeleton = match [old(names.ours), old(names.theirs)].iter().filter(has_moved).collect::<Vec<_>>()[..]
    {
        [] => names.base.to_vec(),
        [ours, theirs] if ours != theirs => return None,
        [moved, ..] => moved.clone(),
    };
    let slots: HashMap<&str, usize> = skeleton.iter().copied().zip(1..).collect();
    let held = [names.ours, names.theirs].map(|side| side.iter().collect::<HashSet<_>>());
    let [ours, theirs] = [names.ours, names.theirs].map(|side| {
        let (mut added, mut slot) = (vec![Vec::new(); skeleton.len() + 1], 0);
        for &name in side {
            match slots.get(name) {
                Some(&next) if held.iter().all(|held| held.contains(&name)) => slot = next,
                Some(_) => {}
                None => added[slot].push(name),
            }
        }
        added
    });
    let mut merged = Vec::new();
    for (slot, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        interleave(ours, theirs, &mut merged);
        merged.extend(skeleton.get(slot));
    }
    let mut seen = HashSet::new();
    merged.retain(|&name| seen.insert(name));
    Some(merged)
}

/// Keeps each side's order, and takes the lower name first. So what was sorted stays sorted, and three
/// sides come to the same order whichever two are merged first.
fn interleave<'a>(mut ours: &[&'a str], mut theirs: &[&'a str], merged: &mut Vec<&'a str>) {
    while let Some(&next) = ours.first().into_iter().chain(theirs.first()).min() {
        merged.push(next);
        ours = ours.strip_prefix(&[next]).unwrap_or(ours);
        theirs = theirs.strip_prefix(&[next]).unwrap_or(theirs);
    }
}
