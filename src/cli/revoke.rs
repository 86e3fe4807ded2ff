//! `puente peer revoke`

use serde_json::json;

use super::{Context, Failure, Stop, retire, route};
use crate::exchange::{self, revocations};
use crate::folder::history::micros_now;
use crate::replica::Replica;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peers;
use crate::replica::revocation::Statement;

pub fn run(context: &Context<'_>, replica: &Replica, word: &str, json: bool) -> Result<(), Stop> {
    context.defer_to_server(replica)?;
    let id = key(&replica.peers()?, word)?;
    if id == replica.id() {
        return Err(Failure::new("that is this replica's own id")
            .hint("revoke it on one of its peers")
            .into());
    }
    // Without the secret it could not be signed, and would not spread.
    replica.identity()?;
    let revoke = |writer| {
        let statement = Statement { origin: replica.id(), since: micros_now() as i64, writer };
        let peers = replica.edit_peers(|peers| {
            peers.revoke(id, statement);
            peers.clone()
        });
        peers.map(|peers| exchange::dismiss(replica, &peers))
    };
    // First, since a session with that very peer may be what holds the folder.
    let last_met = replica.contacts()?.get(&id).and_then(|contact| contact.writer());
    revoke(last_met)?;
    let held = context.hold(replica)?;
    let state = held.folder.store.view()?.state;
    let writer = last_met.or_else(|| retire::member_called(replica, &state, word).ok());
    revoke(writer)?;
    tell_doubts(context, &revocations::settle(&held)?.0);
    let collected =
        context.work(&held, |work| Ok(writer.map(|writer| work.retire(writer)).transpose()?))?;
    if json {
        let collected = collected.unwrap_or(0);
        context.console.json(&json!({ "revoked": word, "id": id, "tombstones_collected": collected }));
    } else {
        context.console.out(format!(
            "Revoked {word}. Its key is refused here, and on each replica once that has synced."
        ));
    }
    Ok(())
}

pub fn tell_doubts(context: &Context<'_>, peers: &Peers) {
    peers.doubts().for_each(|doubt| context.console.err(format!("notice: {doubt}")));
}

fn key(peers: &Peers, word: &str) -> Result<PublicId, Failure> {
    let known = peers.named(word).or_else(|| peers.once_named(word)).map(|peer| peer.id);
    known.or_else(|| word.parse().ok()).ok_or_else(|| {
        route::unknown(peers, word.as_ref()).hint("for a replica that is no peer of this one, give its id")
    })
}
