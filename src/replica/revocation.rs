//! Keys that are refused for good, and whose word counts for that. No I/O.
//!
//! A replica that takes up a revocation signs it anew, so it spreads along the trust that writes spread
//! along, also to replicas that have never heard of the one that began it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::identity::PublicId;
use super::peers::{Peer, Peers};
use crate::causal::WriterId;
use crate::dag::cbor::cbor_struct;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    pub id: PublicId,
    /// Where `peer revoke` was run.
    pub origin: PublicId,
    /// When this replica took it up, in microseconds since the Unix epoch.
    pub since: i64,
    /// The member that it was, in hex.
    pub writer: Option<String>,
    /// Its entry in the peer list, which a new id may take over.
    pub was: Option<Peer>,
}

/// The body of a post, whose subject is the revoked key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statement {
    pub origin: PublicId,
    pub since: i64,
    pub writer: Option<WriterId>,
}
cbor_struct!(Statement { origin, since, writer });

#[derive(Clone, Copy)]
pub struct Heard {
    pub signer: PublicId,
    pub id: PublicId,
    pub statement: Statement,
}

impl Revocation {
    pub fn statement(&self) -> Statement {
        Statement {
            origin: self.origin,
            since: self.since,
            writer: self.writer.as_deref().and_then(WriterId::from_hex),
        }
    }
}

impl Peers {
    pub fn revocation(&self, id: PublicId) -> Option<&Revocation> {
        self.revoked.iter().find(|revoked| revoked.id == id)
    }

    /// Whether the key that began it has been revoked too, and so may have been stolen by then. Only the
    /// user can tell: a thief may backdate a revocation, and would then free the keys of earlier thieves.
    pub fn is_in_doubt(&self, revoked: &Revocation) -> bool {
        self.revocation(revoked.origin).is_some()
    }

    /// What to tell the user of each of those.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        self.revoked.iter().filter(|revoked| self.is_in_doubt(revoked)).map(
            |Revocation { id, was, .. }| {
                let name = was.as_ref().map_or("NAME", |peer| &peer.name);
                format!(
                    "a key that is now revoked had revoked another; if the first was stolen by then, \
                 `puente peer add {name} {id}` trusts the other again"
                )
            },
        )
    }

    /// Takes the key out of the peer list. If it was revoked already, only the grounds change.
    pub fn revoke(&mut self, id: PublicId, Statement { origin, since, writer }: Statement) {
        let listed = self.with_id(id).map(|peer| peer.name.clone()).and_then(|name| self.remove(&name));
        let earlier = self.revoked.extract_if(.., |revoked| revoked.id == id).next();
        let since = earlier.as_ref().map_or(since, |earlier| earlier.since);
        let (known, was) = earlier.map_or((None, listed), |earlier| (earlier.writer, earlier.was));
        let writer = writer.map(|writer| writer.to_string()).or(known);
        self.revoked.push(Revocation { id, origin, since, writer, was });
    }

    /// Takes up what counts of all that is `heard`, and returns the keys that are newly revoked. The word
    /// of a signer who is accused too waits, and is then dropped, unless each signer is.
    pub fn take_up(&mut self, heard: &[Heard], me: PublicId, now: i64) -> Vec<PublicId> {
        let mut taken = Vec::new();
        loop {
            let mut counting = Vec::from_iter(heard.iter().filter(|heard| self.counts(heard, me)));
            let accused = BTreeSet::from_iter(counting.iter().map(|heard| heard.id));
            if counting.iter().any(|heard| !accused.contains(&heard.signer)) {
                counting.retain(|heard| !accused.contains(&heard.signer));
            }
            if counting.is_empty() {
                return taken;
            }
            for heard in counting {
                self.revoke(heard.id, Statement { since: now, ..heard.statement });
                taken.push(heard.id);
            }
        }
    }

    /// A stolen key may strike back through a replica that has not heard yet. That one's word then counts
    /// only where the key was still good when it spoke. Both times are those of trusted replicas.
    fn counts(&self, Heard { signer, id, statement }: &Heard, me: PublicId) -> bool {
        let is_news = *id != me && self.revocation(*id).is_none();
        let may_write = *signer == me || self.with_id(*signer).is_some_and(|peer| !peer.read_only);
        let is_void = self.pardoned.contains(&(*id, statement.origin))
            || self.with_id(statement.origin).is_some_and(|peer| peer.read_only)
            || self.revocation(statement.origin).is_some_and(|origin| origin.since <= statement.since);
        is_news && may_write && !is_void
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: u8 = 0;
    const READER: u8 = 4;
    const STRANGER: u8 = 9;

    fn id(number: u8) -> PublicId {
        PublicId([number; 32])
    }

    fn peers() -> Peers {
        let mut peers = Peers::default();
        for number in 1..=READER {
            let peer = Peer::new(format!("p{number}"), id(number), None);
            peers.add(Peer { read_only: number == READER, ..peer }).unwrap();
        }
        peers
    }

    /// Each is a signer, an origin, the key and the signer's time.
    fn hear(peers: &mut Peers, now: i64, heard: &[(u8, u8, u8, i64)]) -> Vec<u8> {
        let heard = heard.iter().map(|&(signer, origin, key, since)| Heard {
            signer: id(signer),
            id: id(key),
            statement: Statement { origin: id(origin), since, writer: None },
        });
        peers.take_up(&Vec::from_iter(heard), id(ME), now).iter().map(|id| id.0[0]).collect()
    }

    #[test]
    fn only_a_peer_that_may_write_may_revoke() {
        let void = [(READER, READER, 1, 0), (2, READER, 1, 0), (STRANGER, 2, 1, 0), (2, 2, ME, 0)];
        assert_eq!(hear(&mut peers(), 0, &void), [0; 0]);
        assert_eq!(hear(&mut peers(), 0, &[(2, STRANGER, 1, 0)]), [1]);
    }

    #[test]
    fn a_revoked_key_cannot_strike_back() {
        let mut aware = peers();
        assert_eq!(hear(&mut aware, 10, &[(1, 1, 2, 10), (3, 1, 2, 10), (2, 2, 1, 0)])[0], 2);
        assert_eq!(hear(&mut aware, 30, &[(2, 2, 1, 0), (3, 2, 1, 20)]), [0; 0]);
        assert!(aware.with_id(id(1)).is_some() && aware.with_id(id(2)).is_none());

        let mut unaware = peers();
        assert_eq!(hear(&mut unaware, 20, &[(2, 2, 1, 0)]), [1]);
        assert_eq!(hear(&mut unaware, 30, &[(3, 1, 2, 10)]), [2], "the first revocation still arrives");
    }

    #[test]
    fn the_victim_of_a_revoked_key_can_be_trusted_again() {
        let (mut peers, victim) = (peers(), Peer::new("p1".into(), id(1), None));
        hear(&mut peers, 20, &[(2, 2, 1, 0)]);
        assert!(peers.add(victim.clone()).is_err());
        hear(&mut peers, 30, &[(3, 3, 2, 10)]);
        assert!(peers.add(Peer::new("p2".into(), id(2), None)).is_err());
        peers.add(victim).unwrap();
        assert_eq!(hear(&mut peers, 40, &[(ME, 2, 1, 20), (3, 2, 1, 5)]), [0; 0]);
        assert_eq!(toml::from_str::<Peers>(&toml::to_string(&peers).unwrap()).unwrap(), peers);
        assert_eq!(hear(&mut peers, 50, &[(3, 3, 1, 50)]), [1], "another's word still counts");
    }

    #[test]
    fn two_keys_that_accuse_each_other_both_go() {
        assert_eq!(hear(&mut peers(), 0, &[(1, 1, 2, 0), (2, 2, 1, 0)]), [2, 1]);
    }
}
