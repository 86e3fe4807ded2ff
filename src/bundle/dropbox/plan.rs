//! What to leave in a drop box, and for whom.
//!
//! A bundle asks for an acknowledgement if it has content or news. One that only acknowledges does not
//! ask, so an exchange ends. Whatever is lost from the box is missed at the next visit, and left again.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::name::ObjectName;
use super::parcel::{Left, Parcels};
use crate::Result;
use crate::bundle::due::Due;
use crate::bundle::known::{AboutPeer, Cargo, Heard, Holdings};
use crate::bundle::record::Stance;
use crate::bundle::seal::MAX_READERS;
use crate::bundle::stock::each_file;
use crate::bundle::write::Position;
use crate::replica::identity::PublicId;

/// One object to leave, for all the readers that lack the same.
pub struct Consignment {
    pub readers: Vec<PublicId>,
    pub due: Due,
    pub asks: bool,
    /// Our earlier objects, each with a reader for whom this one takes its place.
    pub replaces: Vec<(ObjectName, PublicId)>,
}

impl Heard {
    /// Whether the peer has shown that it knows all that a bundle with `stance` would tell it.
    pub fn confirms(&self, stance: Stance) -> bool {
        self.ours.stance.needs == stance.needs
            && [self.ours.stance.ledger, self.theirs.stance.ledger].contains(&stance.ledger)
    }

    /// Whether `left` is still waiting for the peer.
    pub fn awaits(&self, peer: PublicId, left: &Left) -> bool {
        left.readers.contains(&peer) && left.receipt.serial > self.ours.serial
    }
}

pub struct Planner<'a> {
    pub position: &'a Position,
    pub parcels: &'a Parcels<'a>,
    /// The objects of this visit, which are never written again.
    pub fresh: &'a BTreeSet<ObjectName>,
    pub worth_keeping: OnceCell<BTreeSet<ObjectName>>,
}

impl Planner<'_> {
    pub fn plan(&self, readers: &[PublicId]) -> Result<Vec<Consignment>> {
        let mut planned: Vec<Consignment> = Vec::new();
        for &reader in readers {
            let Some(mut one) = self.for_reader(reader)? else { continue };
            let is_alike = |it: &&mut Consignment| {
                (it.asks, &it.due) == (one.asks, &one.due) && it.readers.len() < MAX_READERS
            };
            match planned.iter_mut().find(is_alike) {
                Some(shared) => {
                    shared.readers.push(reader);
                    shared.replaces.append(&mut one.replaces);
                }
                None => planned.push(one),
            }
        }
        Ok(planned)
    }

    fn for_reader(&self, reader: PublicId) -> Result<Option<Consignment>> {
        let (Position { view, stock, .. }, stance) = (self.position, self.position.stance());
        let (heard, holdings) = (Heard::read_for(view, reader)?, Holdings::read_for(view, reader)?);
        let waiting = Vec::from_iter(self.parcels.left().filter(|(_, left)| heard.awaits(reader, left)));
        let latest = waiting.iter().map(|(_, left)| left.receipt).max_by_key(|receipt| receipt.serial);
        let due_beside = |ours: &[(ObjectName, &Left)]| {
            let mut on_its_way = self.left_by_others(reader, &heard);
            ours.iter().for_each(|(_, left)| on_its_way.add(&left.cargo));
            Due::of(view, stock, &holdings, &on_its_way)
        };
        let due = due_beside(&waiting)?;
        let is_told = heard.confirms(stance) || latest.is_some_and(|latest| latest.stance == stance);
        let acknowledged_to = latest.map_or(heard.ours.serial, |latest| latest.serial);
        let is_owed = self
            .parcels
            .taken()
            .any(|(_, it)| it.writer == reader && it.asks && it.taken_at > acknowledged_to);
        if due.ids.is_empty() && is_told && !is_owed {
            return Ok(None);
        }
        let (mut kept, mut replaced) = (Vec::new(), Vec::new());
        for (name, left) in waiting {
            if self.keeps(name, left)? { &mut kept } else { &mut replaced }.push((name, left));
        }
        let due =
            if replaced.iter().all(|(_, left)| left.cargo.is_empty()) { due } else { due_beside(&kept)? };
        let replaces = replaced.into_iter().map(|(name, _)| (name, reader)).collect();
        let asks = !due.ids.is_empty() || !heard.confirms(stance);
        Ok(Some(Consignment { readers: vec![reader], due, asks, replaces }))
    }

    /// What other replicas have left for `reader`, so that a fleet does not all send it the same. If it has
    /// written since and still lacks that, it could not use it.
    fn left_by_others(&self, reader: PublicId, heard: &Heard) -> Cargo {
        let mut cargo = Cargo::default();
        for (_, taken) in self.parcels.taken() {
            if taken.readers.contains(&reader) && taken.serial > heard.theirs.serial {
                cargo.add(&taken.cargo);
            }
        }
        cargo
    }

    /// An object stays if half of it is content that is still live. The rest of any other goes into the
    /// new one, so that what waits for an absent reader is at most twice what it lacks, and one object.
    fn keeps(&self, name: ObjectName, left: &Left) -> Result<bool> {
        if self.fresh.contains(&name) || left.packed < left.size / 2 {
            return Ok(self.fresh.contains(&name));
        }
        if self.worth_keeping.get().is_none() {
            let _ = self.worth_keeping.set(self.weigh()?);
        }
        Ok(self.worth_keeping.get().is_some_and(|worth| worth.contains(&name)))
    }

    fn weigh(&self) -> Result<BTreeSet<ObjectName>> {
        let mut all = Cargo::default();
        self.parcels.left().for_each(|(_, left)| all.add(&left.cargo));
        let mut sizes = BTreeMap::new();
        each_file(self.position.view.tree(), |_, _, content| {
            let id = content.hash.short();
            sizes.extend(
                (all.finished.contains(id) || all.cut.contains_key(&id)).then_some((id, content.size)),
            );
            Ok(())
        })?;
        let is_worth_it = |Left { cargo, size, packed, unpacked, .. }: &Left| {
            let ids = cargo.finished.iter().chain(cargo.cut.keys().copied());
            let live = ids.filter_map(|id| sizes.get(&id)).fold(0, |sum, size| size.saturating_add(sum));
            2 * u128::from(*packed) * u128::from(live.min(*unpacked))
                > u128::from(*size) * u128::from(*unpacked)
        };
        Ok(self.parcels.left().filter(|(_, left)| is_worth_it(left)).map(|(name, _)| name).collect())
    }
}
