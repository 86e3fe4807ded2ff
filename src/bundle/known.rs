//! What a replica remembers from bundles, as rows. All of it may be lost, at the cost of larger bundles.

use std::collections::BTreeMap;

use super::ids::Ids;
use super::record::{Needs, Receipt};
use crate::Result;
use crate::causal::WriterId;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Cbor, Hash};
use crate::folder::history::micros_now;
use crate::replica::identity::PublicId;
use crate::store::{Rows, Table, Txn};

/// The first byte of a key.
#[derive(Clone, Copy)]
pub enum Kind {
    Serial = 0,
    Heard = 1,
    Holdings = 2,
    Trips = 3,
    Outline = 4,
    Parcel = 5,
    Scrap = 6,
}

impl Kind {
    pub fn key(self, rest: &[u8]) -> Vec<u8> {
        [&[self as u8], rest].concat()
    }
}

/// Something that is kept for each peer.
pub trait AboutPeer: Cbor + Default {
    const KIND: Kind;

    fn read_for(rows: &impl Rows, peer: PublicId) -> Result<Self> {
        Ok(rows.value(Table::Bundles, &Self::KIND.key(&peer.0))?.unwrap_or_default())
    }

    fn write_for(&self, txn: &mut Txn<'_>, peer: PublicId) -> Result<()> {
        txn.put(Table::Bundles, &Self::KIND.key(&peer.0), &self.encode())
    }
}

/// Returns a serial above `seen` and all that were before. The time is in it for the sake of a replica
/// that is restored, and `seen` for one whose clock is also wrong.
pub fn next_serial(txn: &mut Txn<'_>, seen: u64) -> Result<u64> {
    let key = Kind::Serial.key(&[]);
    let last: u64 = txn.value(Table::Bundles, &key)?.unwrap_or_default();
    let serial = last.max(seen).saturating_add(1).max(micros_now());
    txn.put(Table::Bundles, &key, &serial.encode()).map(|()| serial)
}

/// From the latest of a peer's bundles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heard {
    pub theirs: Receipt,
    /// The latest of ours that it had taken.
    pub ours: Receipt,
}
cbor_struct!(Heard { theirs, ours });

impl AboutPeer for Heard {
    const KIND: Kind = Kind::Heard;
}

/// The content that a peer holds, and what it wants.
#[derive(Debug, Default)]
pub struct Holdings {
    pub held: Ids,
    /// The large files that it held. A later version of one has taken over its chunks.
    pub large: Ids,
    /// What it wants although its rules do not, and the other way round.
    pub asked: Ids,
    pub declined: Ids,
    pub needs: Needs,
    /// The member that it is, which requests go by.
    pub writer: Option<WriterId>,
    /// If this was inferred from a session: the hash of the acknowledgement.
    pub inferred_from: Option<Hash>,
}
cbor_struct!(Holdings { held, large, asked, declined, needs, writer, inferred_from });

impl AboutPeer for Holdings {
    const KIND: Kind = Kind::Holdings;
}

/// The content in one or more bundles.
#[derive(Clone, Debug, Default)]
pub struct Cargo {
    pub finished: Ids,
    /// Files that were cut off, and where.
    pub cut: BTreeMap<u64, u64>,
}
cbor_struct!(Cargo { finished, cut });

impl Cargo {
    pub fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.cut.is_empty()
    }

    pub fn add(&mut self, more: &Self) {
        self.finished.add(&more.finished);
        for (&id, &end) in &more.cut {
            self.cut.entry(id).and_modify(|known| *known = end.max(*known)).or_insert(end);
        }
    }
}

/// The bundles for a peer that ran out of room, since the last that did not.
#[derive(Debug, Default)]
pub struct Trips {
    pub last_serial: u64,
    pub cargo: Cargo,
}
cbor_struct!(Trips { last_serial, cargo });

impl AboutPeer for Trips {
    const KIND: Kind = Kind::Trips;
}
