//! `puente peer`

use serde_json::{Value, json};

use super::place::Place;
use super::route;
use super::{Context, Exit, Failure, Outcome, retire, text};
use crate::daemon::Control;
use crate::replica::Replica;
use crate::replica::contact::{Contact, Contacts};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Clash, Location, Peer};
use crate::transport::is_reachable;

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
        #[command(flatten)]
        place: Place,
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
            Action::Add { name, id, place, read_only } => {
                let location = place.locate(context, &replica, id)?;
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
        None if is_reachable(replica, &peer) => {
            format!("{name} is {rights}, and will be looked for on the local network.")
        }
        None => format!("{name} is {rights}. It has no address here, so it must call us."),
    });
    Ok(())
}

/// A server reads the list at each call, and so still knows it if the folder goes missing.
fn tell_server(replica: &Replica) {
    Control::connect(replica).ok();
}

fn list(context: &Context<'_>, replica: &Replica, json: bool) -> Result<(), Failure> {
    let (peers, known) = (replica.peers()?, replica.whereabouts());
    if json {
        let contacts = replica.contacts()?;
        let entry = |peer: &Peer| {
            let mut entry = to_json(peer, &contacts);
            entry["published"] = json!(known.published(peer.id));
            entry
        };
        context.console.json(&json!({ "peers": peers.iter().map(entry).collect::<Value>() }));
        return Ok(());
    }
    let row = |peer: &Peer| {
        let published = Vec::from_iter(known.published(peer.id).iter().map(ToString::to_string));
        let published = (!published.is_empty()).then(|| format!("(publishes {})", published.join(", ")));
        let location = Vec::from_iter(peer.location.iter().map(describe).chain(published)).join(" ");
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
