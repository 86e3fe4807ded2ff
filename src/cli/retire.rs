//! `puente peer retire`

use serde_json::json;

use super::text::count;
use super::{Context, Failure, Stop};
use crate::causal::{Members, WriterId};
use crate::dag::printable;
use crate::replica::Replica;
use crate::store::State;

/// A shorter word is more likely a mistyped name than the start of a writer's id.
const SHORTEST_ID: usize = 4;

pub fn run(context: &Context<'_>, replica: &Replica, word: &str, json: bool) -> Result<(), Stop> {
    let (name, collected) = context.work(&*context.hold(replica)?, |work| {
        let state = work.folder.store.view()?.state;
        let writer = member_called(replica, &state, word)?;
        Ok((state.ledger.members.0[&writer].name.clone(), work.retire(writer)?))
    })?;
    if json {
        context.console.json(&json!({ "retired": name, "tombstones_collected": collected }));
    } else {
        let collected = count(collected, "tombstone");
        context.console.out(format!(
            "Retired {name}, and collected {collected}. It may still sync, which brings it back."
        ));
    }
    Ok(())
}

/// The other member that the user means by `word`.
pub fn member_called(replica: &Replica, state: &State, word: &str) -> Result<WriterId, Failure> {
    let (peer, contacts) = (replica.peers()?.named(word).map(|peer| peer.id), replica.contacts()?);
    let mut others = state.ledger.members.clone();
    others.0.remove(&state.author.writer);
    member(&others, peer.and_then(|id| contacts.get(&id)?.writer.as_deref()), word)
}

/// The writer that the peer of this name was when it last synced, or else the member of this name or id.
fn member(members: &Members, last_met: Option<&str>, word: &str) -> Result<WriterId, Failure> {
    let all = || members.0.iter();
    let mut found: Vec<_> = all().filter(|(writer, _)| Some(&*writer.to_string()) == last_met).collect();
    if found.is_empty() {
        found = all().filter(|(_, member)| member.name == word).collect();
    }
    if found.is_empty() && word.len() >= SHORTEST_ID {
        found = all().filter(|(writer, _)| writer.to_string().starts_with(word)).collect();
    }
    if found.iter().any(|(_, member)| !member.is_retired()) {
        found.retain(|(_, member)| !member.is_retired());
    } else {
        found.truncate(1);
    }
    let word = printable(word.as_bytes());
    let (fault, listed) = match found[..] {
        [(writer, _)] => return Ok(*writer),
        [] => (
            format!("no other replica called \"{word}\" has synced with this one or its peers"),
            all().collect(),
        ),
        _ => (format!("several replicas are called {word}"), found),
    };
    let listed: Vec<_> =
        listed.iter().map(|(writer, it)| format!("{} ({:.8})", it.name, writer.to_string())).collect();
    let failure = Failure::new(fault);
    Err(if listed.is_empty() {
        failure
    } else {
        failure.hint(format!("give the name or the id of one of: {}", listed.join(", ")))
    })
}
