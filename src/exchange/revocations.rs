//! Keeping the peer list and the gossip in step about revoked keys.

use super::presence;
use crate::Result;
use crate::dag::Cbor;
use crate::folder::history::micros_now;
use crate::gossip::{self, Topic};
use crate::replica::Held;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peers;
use crate::replica::revocation::{Heard, Revocation, Statement};
use crate::store::Durability;

/// Takes up the revocations that have arrived, and signs those of the list that are not in the gossip
/// under this replica's key. Returns the list, and whether there is anything new to pass on.
pub fn settle(held: &Held) -> Result<(Peers, bool)> {
    let (replica, mut peers) = (&held.replica, held.replica.peers()?);
    let heard = heard(held)?;
    let take_up = |peers: &mut Peers| peers.take_up(&heard, replica.id(), micros_now() as i64);
    let mut taken = take_up(&mut peers);
    if !taken.is_empty() {
        (taken, peers) = replica.edit_peers(|peers| (take_up(peers), peers.clone()))?;
        taken.iter().for_each(|id| tracing::warn!("the key {id} is revoked, on a peer's word"));
        presence::dismiss(replica, &peers);
    }
    let is_signed = |revoked: &Revocation| {
        heard
            .iter()
            .any(|it| (it.signer, it.id, it.statement) == (replica.id(), revoked.id, revoked.statement()))
    };
    let unsigned = Vec::from_iter(peers.revoked.iter().filter(|revoked| !is_signed(revoked)));
    // A directory that another user syncs with is refusing the key already, and signs when its owner syncs.
    let Some(identity) = (!unsigned.is_empty()).then(|| replica.identity().ok()).flatten() else {
        return Ok((peers, !taken.is_empty()));
    };
    peers.doubts().for_each(|doubt| tracing::warn!("{doubt}"));
    let contacts = replica.contacts()?;
    held.folder.store.write(Durability::Now, |txn, state| {
        for revoked in unsigned {
            let (slot, statement) =
                ((Topic::REVOCATIONS, replica.id().0, &revoked.id.0[..]), revoked.statement());
            let sign = |bytes: &[u8]| identity.sign(bytes).as_ref().to_vec();
            state.ledger.gossip.publish_signed(txn, slot, statement.encode(), &sign)?;
            let writers =
                statement.writer.into_iter().chain(contacts.get(&revoked.id).and_then(|it| it.writer()));
            for writer in writers.filter(|&writer| writer != state.author.writer) {
                state.ledger.members.0.entry(writer).and_modify(|member| member.set_retired(true));
            }
        }
        Ok(())
    })?;
    Ok((peers, true))
}

fn heard(held: &Held) -> Result<Vec<Heard>> {
    let view = held.folder.store.view()?;
    if !view.state.ledger.gossip.sums.contains_key(&Topic::REVOCATIONS) {
        return Ok(Vec::new());
    }
    let posts = gossip::signed::<Statement>(&view, Topic::REVOCATIONS)?.into_iter();
    let heard = posts.filter_map(|post| {
        Some(Heard {
            signer: PublicId(post.signer),
            id: PublicId(post.subject.try_into().ok()?),
            statement: post.body,
        })
    });
    Ok(heard.collect())
}
