//! `puente peer`

use std::ffi::OsString;

use serde_json::{Value, json};

use super::route::{self, Route};
use super::{Context, Exit, Failure, Outcome, retire, text};
use crate::daemon::Control;
use crate::replica::contact::{Contact, Contacts};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Clash, Location, Peer};
use crate::replica::{Replica, check_apart, real_path};

/// Say which replicas this one trusts, and where they are
///
/// A running server honours a change from its next connection on.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Trust a replica, or change its address or its rights
    ///
    /// Trust goes one way, so run this on both sides. Only the side that calls needs an address.
    /// `puente invite` and `puente join` do all of it in one step.
    Add {
        /// What to call it here
        #[arg(value_parser = text::name)]
        name: String,
        /// What `puente id` prints there
        id: PublicId,
        /// Where it is: one or more of HOST[:PORT], or a directory on this machine
        #[arg(value_name = "ADDR")]
        addresses: Vec<OsString>,
        /// Let it have our changes, but take none from it
        #[arg(long)]
        read_only: bool,
    },
    /// List the trusted replicas
    List {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Stop trusting a replica
    ///
    /// Files that came from it stay, and its changes can still arrive through other peers.
    Remove {
        /// As in `puente peer list`
        name: String,
    },
    /// Stop keeping tombstones for a replica that is gone
    ///
    /// This spreads to every replica, and changes no trust. It is safe if the replica returns after all:
    /// its new work is kept, and what was deleted stays deleted.
    Retire {
        /// A peer's name, or a replica's name or id as in `puente status`
        name: String,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        match self.action {
            Action::Add { name, id, addresses, read_only } => {
                let location = locate(context, &replica, &addresses)?;
                add(context, &replica, Peer { name, id, read_only, location })?;
            }
            Action::List { json } => list(context, &replica, json)?,
            Action::Retire { name, json } => retire::run(context, &replica, &name, json)?,
            Action::Remove { name } => {
                if replica.edit_peers(|peers| peers.remove(&name))?.is_none() {
                    let unknown = route::unknown(&replica.peers()?, name.as_ref());
                    return Err(unknown.hint("`puente peer list` shows them with their ids").into());
                }
                tell_server(&replica);
                context.console.out(format!("{name} is no longer trusted."));
            }
        }
        Ok(Exit::Done)
    }
}

fn locate(context: &Context<'_>, replica: &Replica, words: &[OsString]) -> Result<Option<Location>, Failure> {
    let mut addresses = Vec::new();
    for word in words {
        addresses.push(match Route::spelled(context, word)? {
            Some(Route::Directory(path)) if words.len() == 1 => {
                let path = real_path(&path)?;
                check_apart(replica.path(), &path)?;
                return Ok(Some(Location::Directory(path)));
            }
            Some(Route::Address(address)) => address,
            _ => word.to_string_lossy().parse().map_err(Failure::new)?,
        });
    }
    Ok((!addresses.is_empty())
        .then(|| Location::Addresses(addresses.iter().map(ToString::to_string).collect())))
}

fn add(context: &Context<'_>, replica: &Replica, peer: Peer) -> Result<(), Failure> {
    if peer.id == replica.id() {
        return Err(
            Failure::new("that is this replica's own id").hint("run `puente id` in the other replica")
        );
    }
    let name = &peer.name;
    if let Some(Location::Directory(path)) = &peer.location {
        let mut others = replica.peers()?;
        others.remove(name);
        others.check_apart(path)?;
    }
    replica.edit_peers(|peers| peers.add(peer.clone()))?.map_err(|clash| match clash {
        Clash::NameTaken => Failure::new(format!("{name} is the name of a peer with another id"))
            .hint(format!("choose another name, or run `puente peer remove {name}` first")),
        Clash::KnownAs(known) => Failure::new(format!("that id is already trusted, as {known}"))
            .hint(format!("use that name, or run `puente peer remove {known}` first")),
    })?;
    tell_server(replica);
    let rights = if peer.read_only { "trusted to read" } else { "trusted" };
    context.console.out(match &peer.location {
        Some(location) => format!("{name} is {rights}, at {}.", describe(location)),
        None => format!("{name} is {rights}. It has no address here, so it must call us."),
    });
    Ok(())
}

/// A server reads the list at each call, and so still knows it if the folder goes missing.
fn tell_server(replica: &Replica) {
    Control::connect(replica).ok();
}

fn list(context: &Context<'_>, replica: &Replica, json: bool) -> Result<(), Failure> {
    let peers = replica.peers()?;
    if json {
        let contacts = replica.contacts()?;
        context
            .console
            .json(&json!({ "peers": peers.iter().map(|peer| to_json(peer, &contacts)).collect::<Value>() }));
        return Ok(());
    }
    let row = |peer: &Peer| {
        let location = peer.location.as_ref().map(describe).unwrap_or_default();
        [
            peer.name.clone(),
            peer.id.to_string(),
            location,
            if peer.read_only { "read-only" } else { "" }.into(),
        ]
    };
    let rows: Vec<_> = peers.iter().map(row).collect();
    text::table(&rows).iter().for_each(|line| context.console.out(line));
    if rows.is_empty() && context.console.is_watched() {
        context.console.out("There are no peers yet. `puente invite` pairs with another machine.");
    }
    Ok(())
}

pub fn describe(location: &Location) -> String {
    location.to_string()
}

pub fn to_json(peer: &Peer, contacts: &Contacts) -> Value {
    let Contact { last_success, last_error, .. } = contacts.get(&peer.id).cloned().unwrap_or_default();
    let mut entry = json!({
        "name": peer.name,
        "id": peer.id,
        "read_only": peer.read_only,
        "addresses": [],
        "directory": null,
        "location": peer.location.as_ref().map(describe),
        "last_success": last_success,
        "last_error": last_error,
    });
    match &peer.location {
        Some(Location::Addresses(addresses) | Location::Proxied { addresses, .. }) => {
            entry["addresses"] = json!(addresses)
        }
        Some(Location::Directory(path)) => entry = text::with_path(entry, "directory", text::bytes_of(path)),
        _ => {}
    }
    entry
}
