//! Where a version of a file came from, in a size that does not grow with the number of edits.
//!
//! The edits of a file lie on *strands*: runs of one writer's edits, each made on top of the one before.
//! A version's past is therefore told by its last edit on each strand, and what two versions share by
//! the earlier of the two on each. One of them ends there, so naming the version at each strand's tip is
//! enough to find the latest common ancestor after any number of edits.
//!
//! A merge adds nothing of its own, and lies on no strand. So two replicas that make the same merge
//! have the same past, and merging again and again must come to an end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::register::{Fact, Register};
use super::value::{Value, VersionId};
use crate::causal::Dot;
use crate::dag::Invalid;
use crate::dag::cbor::cbor_struct;

/// About one for each replica that ever edited the file. With more, its ancestry starts afresh.
const MAX_STRANDS: usize = 32;
/// Besides the tips and their fork, this many of the latest ancestors are named, and this many of the latest merges.
const RECENT: usize = 2;

/// Made from a strand's first write.
type Strand = u32;
/// The counter of the last edit on each strand.
type Clock = BTreeMap<Strand, u64>;

/// Who made the bytes of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Making {
    Edit,
    /// One commit has edited another place of the same path already, and may have continued a strand there.
    FurtherEdit,
    /// A driver made them out of the versions that they supersede.
    Merge,
}

/// A version's [`Past`], less what its variant says already. A file's first version has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ancestry {
    /// `None` for a merge.
    strand: Option<Strand>,
    other_tips: BTreeMap<Strand, Dot>,
    named: Vec<Named>,
}
cbor_struct!(Ancestry { strand, other_tips, named });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Named {
    version: VersionId,
    merge: bool,
    /// Its clock, over all strands in ascending order. Zero where it has no edit.
    counters: Vec<u64>,
}
cbor_struct!(Named { version, merge, counters });

impl Ancestry {
    fn is_merge(&self) -> bool {
        self.strand.is_none()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let strands = self.other_tips.len() + usize::from(self.strand.is_some());
        let sound = (1..=MAX_STRANDS).contains(&strands)
            && self.strand.is_none_or(|own| !self.other_tips.contains_key(&own))
            && self.named.len() <= strands + 2 * RECENT + 1
            && self.named.iter().all(|named| named.counters.len() == strands);
        Invalid::unless(sound, "an ancestry is malformed")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ancestor {
    clock: Clock,
    pub version: VersionId,
    merge: bool,
}

impl Ancestor {
    /// Greater than that of each of its own ancestors.
    fn age(&self) -> u128 {
        self.clock.values().map(|&counter| u128::from(counter)).sum()
    }

    fn precedes(&self, other: &Self) -> bool {
        self.clock != other.clock && is_within(&self.clock, &other.clock)
    }
}

fn is_within(clock: &Clock, outer: &Clock) -> bool {
    clock.iter().all(|(strand, counter)| outer.get(strand) >= Some(counter))
}

fn first_of_strand(version: VersionId, dot: Dot) -> Strand {
    (version.0 ^ dot.stamp) as Strand
}

/// Why two versions have no ancestor to be merged against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoBase {
    Unrelated,
    Uncertain,
    NotKept,
}

/// All the edits that went into one or more versions, with some of the versions along the way.
#[derive(Clone, Debug, Default)]
pub struct Past {
    tips: BTreeMap<Strand, Dot>,
    /// The versions themselves are among these.
    known: BTreeSet<Ancestor>,
}

impl Past {
    fn of(version: VersionId, dot: Dot, ancestry: Option<&Ancestry>) -> Self {
        let strand = ancestry.map_or(Some(first_of_strand(version, dot)), |ancestry| ancestry.strand);
        let mut tips = ancestry.map(|ancestry| ancestry.other_tips.clone()).unwrap_or_default();
        tips.extend(strand.map(|strand| (strand, dot)));
        let known = ancestry.iter().flat_map(|ancestry| &ancestry.named).map(|named| {
            let clock = tips.keys().copied().zip(named.counters.iter().copied());
            let clock = clock.filter(|&(_, counter)| counter > 0).collect();
            Ancestor { clock, version: named.version, merge: named.merge }
        });
        let mut past = Self { known: known.collect(), tips };
        past.known.insert(Ancestor { clock: past.clock(), version, merge: strand.is_none() });
        past
    }

    fn clock(&self) -> Clock {
        self.tips.iter().map(|(&strand, tip)| (strand, tip.counter)).collect()
    }

    pub fn join(mut self, mut other: Self) -> Self {
        for (strand, tip) in other.tips {
            self.tips.entry(strand).and_modify(|ours| *ours = tip.max(*ours)).or_insert(tip);
        }
        self.known.append(&mut other.known);
        self
    }

    /// The past of `version`, which is a merge of these two.
    pub fn merged(self, other: Self, version: VersionId) -> Self {
        let mut past = self.join(other);
        past.known.insert(Ancestor { clock: past.clock(), version, merge: true });
        past
    }

    /// As much as this tells of the past of one of its ancestors.
    pub fn back_to(&self, Ancestor { clock, .. }: &Ancestor) -> Self {
        // No commit has the stamp that is made up here, so among forks this tip is never vouched for.
        let earlier =
            |tip: Dot, counter| if counter == tip.counter { tip } else { Dot { counter, stamp: 0, ..tip } };
        let tips =
            self.tips.iter().filter_map(|(strand, &tip)| Some((*strand, earlier(tip, *clock.get(strand)?))));
        let known = self.known.iter().filter(|it| is_within(&it.clock, clock)).cloned();
        Self { tips: tips.collect(), known: known.collect() }
    }

    /// The strand that an edit with `dot` continues. It must be its writer's, and no version that stays
    /// `beside` the edit may have taken it elsewhere.
    fn strand_for(&self, dot: Dot, beside: &[Self]) -> Option<Strand> {
        let free = |&(strand, tip): &(&Strand, &Dot)| {
            tip.writer == dot.writer
                && tip.counter < dot.counter
                && beside.iter().all(|other| other.tips.get(strand).is_none_or(|theirs| theirs == tip))
        };
        self.tips.iter().filter(free).max_by_key(|(_, tip)| tip.counter).map(|(&strand, _)| strand)
    }

    /// The ancestry of a write that comes after all this, on `strand`.
    fn then(mut self, strand: Option<Strand>) -> Option<Ancestry> {
        let strands: BTreeSet<Strand> = self.tips.keys().copied().chain(strand).collect();
        if self.tips.is_empty() || strands.len() > MAX_STRANDS {
            return None;
        }
        self.tips.retain(|&other, _| Some(other) != strand);
        let named = self.worth_naming().into_iter().map(|ancestor| Named {
            version: ancestor.version,
            merge: ancestor.merge,
            counters: strands.iter().map(|strand| ancestor.clock.get(strand).copied().unwrap_or(0)).collect(),
        });
        Some(Ancestry { strand, named: named.collect(), other_tips: self.tips })
    }

    /// The latest ancestors serve a replica that edits one of them before its successor has arrived.
    fn worth_naming(&self) -> BTreeSet<&Ancestor> {
        let mut latest: Vec<&Ancestor> = self.known.iter().collect();
        latest.sort_by_key(|it| Reverse(it.age()));
        let latest = latest.iter().copied();
        let tips = self.tips.keys().filter_map(|&strand| self.tip(strand));
        let merges = latest.clone().filter(|it| it.merge).take(RECENT);
        tips.chain(merges).chain(latest.clone().take(RECENT)).chain(self.fork()).collect()
    }

    /// The ancestor that is the last edit on `strand`, or else the earliest known one that comes after it.
    fn tip(&self, strand: Strand) -> Option<&Ancestor> {
        let last = self.tips.get(&strand).map(|tip| &tip.counter);
        self.known.iter().filter(|it| it.clock.get(&strand) == last).min_by_key(|it| it.age())
    }

    /// The latest ancestor of every edit that no other was made on top of.
    fn fork(&self) -> Option<&Ancestor> {
        let tips: Vec<_> = self.tips.keys().filter_map(|&strand| self.tip(strand)).collect();
        let heads = || tips.iter().filter(|tip| !tips.iter().any(|other| tip.precedes(other)));
        self.known.iter().filter(|it| heads().all(|head| it.precedes(head))).max_by_key(|it| it.age())
    }

    /// The edits that are in both. `leads_to` says whether one commit is another or its ancestor, which
    /// the counters cannot once a replica has been cloned.
    fn shared(&self, other: &Self, leads_to: impl Fn(Dot, Dot) -> bool) -> Result<Clock, NoBase> {
        let mut shared = Clock::new();
        for (&strand, &ours) in &self.tips {
            let Some(&theirs) = other.tips.get(&strand) else { continue };
            if ours.writer != theirs.writer || !leads_to(ours.min(theirs), ours.max(theirs)) {
                return Err(NoBase::Uncertain);
            }
            shared.insert(strand, ours.counter.min(theirs.counter));
        }
        if shared.is_empty() { Err(NoBase::Unrelated) } else { Ok(shared) }
    }

    /// The latest common ancestors that are `at_hand`. Nearly always there is one, with all the shared edits.
    ///
    /// Where merges have crossed there are several, and a merge is right if it is the same against each.
    /// A shared edit that a base lacks looks like the same change on both sides. That misleads only if one
    /// side has taken it back, so between them the bases must have each that a later edit was made on top of.
    pub fn bases(
        &self,
        other: &Self,
        leads_to: impl Fn(Dot, Dot) -> bool,
        mut at_hand: impl FnMut(VersionId) -> bool,
    ) -> Result<Vec<Ancestor>, NoBase> {
        let shared = self.shared(other, leads_to)?;
        let mut common: Vec<_> =
            self.known.union(&other.known).filter(|it| is_within(&it.clock, &shared)).collect();
        common.sort_by_key(|it| Reverse(it.age()));
        let mut latest: Vec<&Ancestor> = Vec::new();
        for &ancestor in &common {
            if !latest.iter().any(|later| ancestor.precedes(later)) && at_hand(ancestor.version) {
                latest.push(ancestor);
            }
        }
        let seen: Vec<_> = [self, other].into_iter().flat_map(|side| side.built_on(&shared)).collect();
        let suffice = |bases: &[&Ancestor]| {
            let has =
                |(strand, last): &(Strand, u64)| bases.iter().any(|it| it.clock.get(strand) >= Some(last));
            !bases.is_empty() && seen.iter().all(has)
        };
        if suffice(&latest) {
            Ok(latest.into_iter().cloned().collect())
        } else {
            Err(if suffice(&common) { NoBase::NotKept } else { NoBase::Uncertain })
        }
    }

    /// The `shared` edits that one of the others was made on top of, each the last on its strand.
    fn built_on(&self, shared: &Clock) -> Vec<(Strand, u64)> {
        let own = self.tips.iter().filter(|(strand, tip)| shared.get(strand) != Some(&tip.counter));
        let seen = own.filter_map(|(&strand, _)| self.tip(strand)).flat_map(|tip| &tip.clock);
        seen.filter_map(|(strand, last)| Some((*strand, *last.min(shared.get(strand)?)))).collect()
    }
}

impl Register {
    fn pasts(&self, wanted: impl Fn(&Value) -> bool) -> impl Iterator<Item = Past> {
        self.variants().iter().filter_map(move |variant| match &variant.fact {
            Fact::Value(value @ Value::File(_)) if wanted(value) => {
                Some(Past::of(value.id(), variant.dot, variant.ancestry.as_deref()))
            }
            _ => None,
        })
    }

    /// The past of a file that this holds, or that it has lately superseded.
    pub fn past(&self, value: &Value) -> Option<Past> {
        let held = self.pasts(|held| held == value).reduce(Past::join);
        let before = |later: Past| {
            let version = value.id();
            let named = later.known.iter().filter(|it| it.version == version).max_by_key(|it| it.age());
            named.map(|ancestor| later.back_to(ancestor))
        };
        held.or_else(|| self.pasts(|_| true).find_map(before))
    }

    /// Whether a driver made `value`.
    pub fn is_merge(&self, value: &Value) -> bool {
        self.variants().iter().any(|variant| {
            variant.ancestry.as_deref().is_some_and(Ancestry::is_merge)
                && matches!(&variant.fact, Fact::Value(held) if held == value)
        })
    }

    /// The ancestry that `value` gets if it is written now, out of `parents`.
    pub fn ancestry_for(
        &self,
        dot: Dot,
        value: &Value,
        parents: &[&Value],
        making: Making,
    ) -> Option<Ancestry> {
        value.content()?;
        let files = parents.iter().filter(|parent| parent.content().is_some());
        let past = files.filter_map(|parent| self.past(parent)).reduce(Past::join)?;
        let continued = match making {
            Making::Merge => return past.then(None),
            Making::Edit => {
                past.strand_for(dot, &self.pasts(|it| !parents.contains(&it)).collect::<Vec<_>>())
            }
            Making::FurtherEdit => None,
        };
        past.then(Some(continued.unwrap_or_else(|| first_of_strand(value.id(), dot))))
    }
}
