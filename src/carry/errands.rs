//! What this replica has asked of the others. Its posts are made from this, and never read back, since
//! after a restore they may be later ones.

use std::collections::BTreeMap;

use super::drops::Intent;
use super::requests::Docket;
use crate::Result;
use crate::dag::Cbor;
use crate::dag::cbor::cbor_struct;
use crate::gossip::{MAX_BODY, Topic, body};
use crate::store::{Durability, Rows, State, Store, Table, Txn, View};

const KEY: &[u8] = b"errands";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Errands {
    pub intents: Vec<Intent>,
    /// [`State::anchor`] when the intents were made.
    anchor: u64,
    pub docket: Docket,
    /// When each request that has never left this replica expires, in Unix seconds.
    pub unmoved: BTreeMap<u64, i64>,
}
cbor_struct!(Errands { intents, anchor, docket, unmoved });

impl Errands {
    /// A restored replica has no intents: in its lost life it may have withdrawn them, and confirmed the
    /// same files to others.
    pub fn read(rows: &impl Rows, state: &State) -> Result<Self> {
        let mut errands: Self = rows.value(Table::Top, KEY)?.unwrap_or_default();
        if std::mem::replace(&mut errands.anchor, state.anchor) != state.anchor {
            errands.intents.clear();
        }
        Ok(errands)
    }

    pub(super) fn bodies(&self) -> [(Topic, Vec<u8>); 2] {
        [(Topic::DROPS, body(&self.intents)), (Topic::REQUESTS, body(&self.docket))]
    }

    /// Whether it can be posted, with room to spare for closing others' requests.
    pub(super) fn fits(&self) -> bool {
        self.bodies().iter().all(|(_, body)| body.len() <= MAX_BODY / 4 * 3)
    }

    /// Changes the errands and posts them.
    pub(super) fn change<T>(
        txn: &mut Txn<'_>,
        state: &mut State,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T> {
        let mut errands = Self::read(txn, state)?;
        let result = change(&mut errands);
        errands.unmoved.retain(|id, _| errands.docket.open.iter().any(|request| request.id == *id));
        for (topic, body) in errands.bodies() {
            state.ledger.gossip.publish(txn, topic, state.author.writer, body)?;
        }
        match errands == (Self { anchor: state.anchor, ..Self::default() }) {
            true => txn.remove(Table::Top, KEY)?,
            false => txn.put(Table::Top, KEY, &errands.encode())?,
        }
        Ok(result)
    }

    pub(super) fn save<T>(store: &Store, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        store.write(Durability::Now, |txn, state| Self::change(txn, state, change))
    }
}

/// A view of the store, unless no request has ever been made or heard of here.
pub(super) fn view_if_requests(store: &Store) -> Result<Option<View>> {
    store.glance()?.any(Table::Posts, &Topic::REQUESTS.0.to_be_bytes())?.then(|| store.view()).transpose()
}

/// Notes that our gossip is going out, in a session or a bundle. Its requests then never expire.
pub fn note_departure(store: &Store) -> Result<()> {
    let Some(view) = view_if_requests(store)? else { return Ok(()) };
    if Errands::read(&view, &view.state)?.unmoved.is_empty() {
        return Ok(());
    }
    Errands::save(store, |errands| errands.unmoved.clear())
}
