//! `puente peer`

use serde_json::{Value, json};

use super::place::Place;
use super::route;
use super::{Context, Exit, Failure, Outcome, retire, revoke, text};
use crate::daemon::Control;
use crate::replica::Replica;
use crate::replica::contact::{Contact, Contacts};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Clash, Location, Peer, Peers};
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
    /// Stop syncing with a replica for now, and keep all that is known of it
    ///
    /// It is neither called nor answered, and `puente status --check` leaves it out.
    Disable {
        /// As in `puente peer list`
        name: String,
    },
    /// Sync with a disabled replica again
    Enable {
        /// As in `puente peer list`
        name: String,
    },
    /// Give a peer the id that `puente id --new` made there, and keep its address and rights
    SetId {
        /// As in `puente peer list`
        name: String,
        /// What `puente id` prints there now
        id: PublicId,
    },
    /// Refuse a replica's key for good, here and on all replicas
    ///
    /// This is for a machine that is lost or broken into. It spreads with each sync, to the replicas that
    /// take our changes, and retires the replica too. It cannot be undone: the replica needs a new id.
    Revoke {
        /// A peer's name, or any replica's id
        name: String,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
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
                add(context, &replica, Peer { read_only, ..Peer::new(name, id, location) })?;
            }
            Action::List { json } => {
                list(context, &replica, json)?;
                revoke::tell_doubts(context, &replica.peers()?);
            }
            Action::Retire { name, json } => retire::run(context, &replica, &name, json)?,
            Action::Revoke { name, json } => revoke::run(context, &replica, &name, json)?,
            Action::Disable { name } => set_disabled(context, &replica, &name, true)?,
            Action::Enable { name } => set_disabled(context, &replica, &name, false)?,
            Action::SetId { name, id } => set_id(context, &replica, &name, id)?,
            Action::Remove { name } => {
                if replica.edit_peers(|peers| peers.remove(&name))?.is_none() {
                    return Err(unknown(&replica.peers()?, &name).into());
                }
                tell_server(&replica);
                context.console.out(format!("{name} is no longer trusted."));
            }
        }
        Ok(Exit::Done)
    }
}

fn add(context: &Context<'_>, replica: &Replica, peer: Peer) -> Result<(), Failure> {
    check_foreign(replica, peer.id)?;
    let name = &peer.name;
    if let Some(Location::Directory(path)) = &peer.location {
        let mut others = replica.peers()?;
        others.remove(name);
        others.check_apart(path)?;
    }
    replica.edit_peers(|peers| peers.add(peer.clone()))?.map_err(|clash| in_the_way(clash, name))?;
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

fn set_disabled(context: &Context<'_>, replica: &Replica, name: &str, disabled: bool) -> Result<(), Failure> {
    if !replica.edit_peers(|peers| peers.set_disabled(name, disabled))? {
        return Err(unknown(&replica.peers()?, name));
    }
    tell_server(replica);
    context.console.out(match disabled {
        true => format!("{name} is disabled. `puente peer enable {name}` brings it back."),
        false => format!("{name} is enabled."),
    });
    Ok(())
}

fn set_id(context: &Context<'_>, replica: &Replica, name: &str, id: PublicId) -> Result<(), Failure> {
    check_foreign(replica, id)?;
    replica.edit_peers(|peers| {
        let peer =
            peers.named(name).or(peers.once_named(name)).cloned().ok_or_else(|| unknown(peers, name))?;
        peers.set_id(&peer, id).map_err(|clash| in_the_way(clash, name))
    })??;
    tell_server(replica);
    context.console.out(format!("{name} is trusted under its new id, and no longer under the old one."));
    Ok(())
}

fn check_foreign(replica: &Replica, id: PublicId) -> Result<(), Failure> {
    if id == replica.id() {
        return Err(
            Failure::new("that is this replica's own id").hint("run `puente id` in the other replica")
        );
    }
    Ok(())
}

fn unknown(peers: &Peers, name: &str) -> Failure {
    route::unknown(peers, name.as_ref()).hint("`puente peer list` shows them with their ids")
}

fn in_the_way(clash: Clash, name: &str) -> Failure {
    match clash {
        Clash::NameTaken => Failure::new(format!("{name} is the name of a peer with another id"))
            .hint(format!("choose another name; if its id has changed, run `puente peer set-id {name} ID`")),
        Clash::KnownAs(known) => Failure::new(format!("that id is already trusted, as {known}"))
            .hint(format!("use that name, or run `puente peer remove {known}` first")),
        Clash::Revoked => Failure::new("that id is revoked, and cannot be trusted again")
            .hint("if that replica is in good hands, `puente id --new` there gives it another"),
    }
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
        context.console.json(&json!({ "peers": peers.iter().map(entry).collect::<Value>(), "revoked": revoked_to_json(&peers) }));
        return Ok(());
    }
    let row = |peer: &Peer| {
        let published = Vec::from_iter(known.published(peer.id).iter().map(ToString::to_string));
        let published = (!published.is_empty()).then(|| format!("(publishes {})", published.join(", ")));
        let location = Vec::from_iter(peer.location.iter().map(describe).chain(published)).join(" ");
        [peer.name.clone(), peer.id.to_string(), location, marks(peer).join(", ")]
    };
    let revoked = peers.revoked.iter().map(|it| {
        let name = it.was.as_ref().map_or("-", |peer| &peer.name);
        [name.into(), it.id.to_string(), String::new(), "revoked".into()]
    });
    let rows: Vec<_> = peers.iter().map(row).chain(revoked).collect();
    text::table(&rows).iter().for_each(|line| context.console.out(line));
    if rows.is_empty() && context.console.is_watched() {
        context.console.out("There are no peers yet. `puente invite` pairs with another machine.");
    }
    Ok(())
}

pub fn describe(location: &Location) -> String {
    location.to_string()
}

pub fn marks(peer: &Peer) -> Vec<String> {
    let marks = [(peer.read_only, "read-only"), (peer.disabled, "disabled")];
    marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark.into()).collect()
}

fn revoked_to_json(peers: &Peers) -> Value {
    let name = |was: &Option<Peer>| was.as_ref().map(|peer| peer.name.clone());
    peers.revoked.iter().map(|it| json!({ "name": name(&it.was), "id": it.id, "by": it.origin })).collect()
}

pub fn to_json(peer: &Peer, contacts: &Contacts) -> Value {
    let Contact { last_success, last_error, .. } = contacts.get(&peer.id).cloned().unwrap_or_default();
    let mut entry = json!({
        "name": peer.name,
        "id": peer.id,
        "read_only": peer.read_only,
        "disabled": peer.disabled,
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
