//! What surrounds an exchange of bundles as it does a session: who is trusted, and the record of contacts.

use super::BundleError;
use super::carrier::Carrier;
use super::record::Head;
use crate::Result;
use crate::exchange::{self, Other, revocations};
use crate::folder::Progress;
use crate::replica::contact::Ending;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peer;
use crate::replica::{Held, Replica};
use crate::session::Report;

/// The peer with this id, if it is trusted, enabled and not revoked by anything that has been merged.
pub fn admit(held: &Held, id: PublicId) -> Result<Peer> {
    let (peers, _) = revocations::settle(held)?;
    peers.check_welcome(id)?;
    Ok(peers.with_id(id).ok_or(BundleError::Untrusted(id))?.clone())
}

/// Runs `job` as our side of an exchange that the log calls `name`.
pub fn carry(
    held: &Held,
    name: &str,
    progress: &Progress,
    allow_mass_delete: bool,
    job: impl FnOnce(&Carrier<'_>) -> Result<Report>,
) -> Result<Report> {
    let (identity, peers) = (&held.replica.identity()?, held.replica.peers()?);
    let read_only = &Vec::from_iter(peers.iter().filter(|peer| peer.read_only).map(|peer| peer.id));
    exchange::conduct(held, Other::new(None, name), progress, |&party, _| {
        job(&Carrier { party, identity, read_only, allow_mass_delete })
    })
}

/// Records that the bundle with this `head` was taken, with the outcome in `report`.
pub fn note_taken(replica: &Replica, head: &Head, report: &Report) {
    let (writer, vector) = (Some(head.offer.writer), Some(head.offer.vector.clone()));
    replica.note_contact(head.writer, Ending { writer, vector, by_bundle: true, ..exchange::ending(report) });
}

/// Records that a peer which has left nothing new had nothing to hear either.
pub fn note_in_step(replica: &Replica, peer: PublicId, report: &Report) {
    replica.note_contact(peer, Ending { by_bundle: true, ..exchange::ending(report) });
}
