//! Merging any number of versions, two at a time. Pure.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;

use super::Unmerged;
use crate::causal::Dot;
use crate::dag::digest_bytes;
use crate::ledger::{Ancestor, Content, NoBase, Past, Value, VersionId};

/// How often bases may have bases of their own to merge. An ancestry names no more.
const MAX_DEPTH: usize = 2;

pub struct Side {
    pub past: Past,
    pub bytes: Bytes,
}

pub fn value_of(bytes: &[u8]) -> Value {
    Value::File(Content { hash: digest_bytes(bytes).id, size: bytes.len() as u64 })
}

/// Every replica that has these `sides` in this order takes the same steps. `leads_to` is as for
/// [`Past::bases`].
pub fn combine(
    sides: Vec<Side>,
    leads_to: impl Fn(Dot, Dot) -> bool,
    mut ancestor: impl FnMut(VersionId) -> Option<Bytes>,
    mut driver: impl FnMut(&[u8], [&[u8]; 2]) -> Result<Vec<u8>, Unmerged>,
) -> Result<Bytes, Unmerged> {
    let known = sides.iter().map(|side| (value_of(&side.bytes).id(), Some(side.bytes.clone()))).collect();
    Combiner { known, leads_to: &leads_to, ancestor: &mut ancestor, driver: &mut driver }.all(sides, 0)
}

type RunDriver<'a> = &'a mut dyn FnMut(&[u8], [&[u8]; 2]) -> Result<Vec<u8>, Unmerged>;

struct Combiner<'a> {
    /// The versions that have been looked for or made.
    known: HashMap<VersionId, Option<Bytes>>,
    leads_to: &'a dyn Fn(Dot, Dot) -> bool,
    ancestor: &'a mut dyn FnMut(VersionId) -> Option<Bytes>,
    driver: RunDriver<'a>,
}

impl Combiner<'_> {
    fn all(&mut self, mut rest: Vec<Side>, depth: usize) -> Result<Bytes, Unmerged> {
        let mut merged = rest.pop().ok_or(NoBase::Unrelated)?;
        while !rest.is_empty() {
            // One that has no base with what is merged so far may have once more is.
            let found = rest
                .iter()
                .enumerate()
                .map(|(index, side)| Ok((index, self.bases(&merged.past, &side.past)?)));
            let (index, bases) = found.reduce(Result::or).unwrap_or(Err(NoBase::Unrelated))?;
            let side = rest.remove(index);
            let sides = [&merged.bytes, &side.bytes];
            let bytes = match self.against_each(&bases, sides) {
                // As in git, the merge of several bases stands in for the ancestor that nobody made.
                Err(doubt) if bases.len() > 1 && depth < MAX_DEPTH => {
                    let base = self.all(bases, depth + 1).map_err(|_| doubt)?;
                    self.against(&base, sides)
                }
                outcome => outcome,
            }?;
            let version = value_of(&bytes).id();
            self.known.insert(version, Some(bytes.clone()));
            merged = Side { past: merged.past.merged(side.past, version), bytes };
        }
        Ok(merged.bytes)
    }

    fn bases(&mut self, ours: &Past, theirs: &Past) -> Result<Vec<Side>, NoBase> {
        let at_hand =
            |version| self.known.entry(version).or_insert_with(|| (self.ancestor)(version)).is_some();
        let (bases, both) = (ours.bases(theirs, self.leads_to, at_hand)?, ours.clone().join(theirs.clone()));
        let side = |base: &Ancestor| {
            Some(Side { past: both.back_to(base), bytes: self.known.get(&base.version)?.clone()? })
        };
        bases.iter().map(side).collect::<Option<_>>().ok_or(NoBase::NotKept)
    }

    fn against_each(&mut self, bases: &[Side], sides: [&Bytes; 2]) -> Result<Bytes, Unmerged> {
        let distinct: BTreeSet<_> = bases.iter().map(|base| &base.bytes).collect();
        let mut results =
            distinct.into_iter().map(|base| self.against(base, sides)).collect::<Result<BTreeSet<_>, _>>()?;
        results.pop_first().filter(|_| results.is_empty()).ok_or(Unmerged::Uncertain)
    }

    fn against(&mut self, base: &Bytes, [ours, theirs]: [&Bytes; 2]) -> Result<Bytes, Unmerged> {
        if ours == base || ours == theirs {
            Ok(theirs.clone())
        } else if theirs == base {
            Ok(ours.clone())
        } else {
            (self.driver)(base, [ours, theirs]).map(Bytes::from)
        }
    }
}
