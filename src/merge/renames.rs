//! A new name looks like one member removed and another added. If both sides have renamed the same member,
//! a merge by name would hold it twice, and if one has removed it, would bring it back.

use std::collections::BTreeMap;

use super::Three;
use super::data::Data;

/// Past this many pairs of a removed and an added member, none is compared and the doubt stands.
const MAX_PAIRS: usize = 1_000_000;

pub type Members<'a> = BTreeMap<&'a str, &'a Data>;

/// A member that neither side has any more, and that they seem to have dealt with in different ways.
pub fn disputed<'a>(members: Three<&Members<'a>>, keys: &[String]) -> Option<&'a str> {
    let only_in = |one: &Members<'a>, others: [&Members<'a>; 2]| -> Vec<(&'a str, &'a Data)> {
        let alone = one.iter().filter(|(name, _)| others.iter().all(|other| !other.contains_key(*name)));
        alone.map(|(&name, &data)| (name, data)).collect()
    };
    let Three { base, ours, theirs } = members;
    let gone = only_in(base, [ours, theirs]);
    let added = [only_in(ours, [base, theirs]), only_in(theirs, [base, ours])];
    let too_many = gone.len() * (added[0].len() + added[1].len()) > MAX_PAIRS;
    let is_disputed = |old: &Data| {
        let [ours, theirs] =
            added.each_ref().map(|added| added.iter().map(|(_, new)| likeness(old, new, keys)).max());
        ours.min(theirs) >= Some(Likeness::Similar) || ours.max(theirs) == Some(Likeness::Copy)
    };
    gone.into_iter().find(|(_, old)| too_many || is_disputed(old)).map(|(name, _)| name)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Different,
    /// The same in most fields, or the same value where that may well be chance.
    Similar,
    Copy,
}

/// Leaves out the `keys`, which are a record's name.
fn likeness(old: &Data, new: &Data, keys: &[String]) -> Likeness {
    let (Data::Map(old), Data::Map(new)) = (old.unlabelled(), new.unlabelled()) else {
        return if old == new { Likeness::Similar } else { Likeness::Different };
    };
    let fields = || old.iter().filter(|(name, _)| !keys.contains(name));
    let (all, alike) = (fields().count(), fields().filter(|&(name, it)| new.get(name) == Some(it)).count());
    if alike == all && old.len() == new.len() {
        if all > 0 { Likeness::Copy } else { Likeness::Similar }
    } else if 2 * alike > all {
        Likeness::Similar
    } else {
        Likeness::Different
    }
}
