//! Collecting tombstones. The vector stays as the floor: a merge refuses any version that it covers
//! and the ledger lacks, so what was deleted cannot return.

use super::Ledger;
use super::node::{Link, Node};
use super::position::Position;
use super::register::Register;
use super::tree::{Storage, deeper, put_entries, put_parts};
use crate::Result;
use crate::causal::{Dot, WriterId};

impl Ledger {
    /// Drops the tombstones that every member but `me` has acknowledged. Returns how many.
    pub fn collect(&mut self, storage: &mut impl Storage, me: WriterId) -> Result<u64> {
        let before = self.tally().tombstones;
        if before == 0 {
            return Ok(0);
        }
        let lineage = self.lineage(storage);
        let members = self.members.awaited(me).map(|(_, member)| lineage.coverage(&member.acknowledged));
        let members = members.collect::<Result<Vec<_>>>()?;
        let acknowledged = |dot| members.iter().all(|member| member.covers(dot));
        self.root = collect_at(storage, &Position::ROOT, self.root.clone(), &acknowledged)?;
        Ok(before - self.tally().tombstones)
    }
}

fn collect_at(
    storage: &mut impl Storage,
    at: &Position,
    link: Option<Link>,
    acknowledged: &impl Fn(Dot) -> bool,
) -> Result<Option<Link>> {
    let Some(old) = link.as_ref().filter(|link| link.tally.tombstones > 0) else { return Ok(link) };
    match storage.load(at, old)? {
        Node::Split(mut parts) => {
            for (digit, part) in parts.iter_mut().enumerate() {
                *part = collect_at(storage, &at.part(digit), part.take(), acknowledged)?;
            }
            put_parts(storage, at, Some(old), parts)
        }
        Node::Leaf(mut entries) => {
            for (name, entry) in &mut entries {
                if let Some(child) = entry.child.take() {
                    let child = deeper(|| collect_at(storage, &at.child(name), Some(*child), acknowledged))?;
                    entry.child = child.map(Box::new);
                }
                if entry.is_tombstone() && entry.register.variants().iter().all(|v| acknowledged(v.dot)) {
                    entry.register = Register::default();
                }
            }
            put_entries(storage, at, Some(old), entries)
        }
    }
}
