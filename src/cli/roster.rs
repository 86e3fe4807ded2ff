//! What other replicas are called here, and when they were last heard from.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::Result;
use crate::causal::WriterId;
use crate::replica::Replica;
use crate::store::State;

pub struct Roster {
    /// By writer, in hex. A peer has the name that it was given here.
    names: BTreeMap<String, String>,
    synced: BTreeMap<String, Timestamp>,
}

impl Roster {
    pub fn read(replica: &Replica, state: &State) -> Result<Self> {
        let members = state.ledger.members.0.iter().map(|(writer, it)| (writer.to_string(), it.name.clone()));
        let (mut names, mut synced) = (BTreeMap::from_iter(members), BTreeMap::new());
        let contacts = replica.contacts()?;
        for peer in replica.peers()?.iter() {
            let Some((contact, writer)) =
                contacts.get(&peer.id).and_then(|it| Some((it, it.writer.clone()?)))
            else {
                continue;
            };
            synced.extend(contact.last_success.map(|time| (writer.clone(), time)));
            names.insert(writer, peer.name.clone());
        }
        names.insert(state.author.writer.to_string(), replica.name().to_owned());
        Ok(Self { names, synced })
    }

    pub fn name(&self, writer: WriterId) -> String {
        let id = writer.to_string();
        self.names.get(&id).cloned().unwrap_or_else(|| format!("{id:.8}"))
    }

    /// When what `writer` said at `time` was last known to be true. A peer that has synced since, and
    /// said nothing new, stands by it.
    pub fn last_true(&self, writer: WriterId, time: i64) -> Timestamp {
        let said = Timestamp::from_second(time).unwrap_or_default();
        self.synced.get(&writer.to_string()).map_or(said, |&synced| synced.max(said))
    }
}
