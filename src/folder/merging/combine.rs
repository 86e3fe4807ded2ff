//! Merging any number of versions, two at a time. Pure.

use std::collections::HashMap;

use bytes::Bytes;

use super::Unmerged;
use crate::causal::Dot;
use crate::dag::digest_bytes;
use crate::ledger::{Content, NoBase, Past, Value, VersionId};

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
    let mut known: HashMap<_, _> =
        sides.iter().map(|it| (value_of(&it.bytes).id(), Some(it.bytes.clone()))).collect();
    let mut rest = sides;
    let mut merged = rest.pop().ok_or(NoBase::Unrelated)?;
    while !rest.is_empty() {
        let mut at_hand = |version| known.entry(version).or_insert_with(|| ancestor(version)).is_some();
        // One that has no base with what is merged so far may have once more is.
        let found = rest
            .iter()
            .enumerate()
            .map(|(index, side)| Ok((index, merged.past.bases(&side.past, &leads_to, &mut at_hand)?)));
        let (index, bases) = found.reduce(Result::or).unwrap_or(Err(NoBase::Unrelated))?;
        let (side, mut agreed) = (rest.remove(index), None);
        for base in bases.iter().filter_map(|base| known.get(base)?.as_ref()) {
            let bytes = if merged.bytes == base || merged.bytes == side.bytes {
                side.bytes.clone()
            } else if side.bytes == base {
                merged.bytes.clone()
            } else {
                driver(base, [&merged.bytes, &side.bytes])?.into()
            };
            if *agreed.get_or_insert_with(|| bytes.clone()) != bytes {
                return Err(Unmerged::Uncertain);
            }
        }
        let bytes = agreed.ok_or(Unmerged::NotKept)?;
        let version = value_of(&bytes).id();
        known.insert(version, Some(bytes.clone()));
        merged = Side { past: merged.past.merged(side.past, version), bytes };
    }
    Ok(merged.bytes)
}
