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
/// [`Past::base`].
pub fn combine(
    sides: Vec<Side>,
    leads_to: impl Fn(Dot, Dot) -> bool,
    mut ancestor: impl FnMut(VersionId) -> Option<Bytes>,
    mut driver: impl FnMut(&[u8], [&[u8]; 2]) -> Result<Vec<u8>, Unmerged>,
) -> Result<Bytes, Unmerged> {
    let mut at_hand: HashMap<_, _> =
        sides.iter().map(|side| (value_of(&side.bytes).id(), side.bytes.clone())).collect();
    let mut rest = sides;
    let mut merged = rest.pop().ok_or(NoBase::Unrelated)?;
    while !rest.is_empty() {
        // One that has no single ancestor with what is merged so far may have once more is.
        let bases = rest
            .iter()
            .enumerate()
            .map(|(index, side)| Ok((index, merged.past.base(&side.past, &leads_to)?)));
        let (index, base) = bases.reduce(Result::or).unwrap_or(Err(NoBase::Unrelated))?;
        let base = at_hand.get(&base).cloned().or_else(|| ancestor(base)).ok_or(Unmerged::NotKept)?;
        let side = rest.remove(index);
        let bytes = if merged.bytes == base || merged.bytes == side.bytes {
            side.bytes
        } else if side.bytes == base {
            merged.bytes
        } else {
            driver(&base, [&merged.bytes, &side.bytes])?.into()
        };
        let version = value_of(&bytes).id();
        at_hand.insert(version, bytes.clone());
        merged = Side { past: merged.past.merged(side.past, version), bytes };
    }
    Ok(merged.bytes)
}
