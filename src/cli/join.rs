//! `puente join`

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;

use super::route::parse_addresses;
use super::{Context, Exit, Failure, Outcome, place, sync, text};
use crate::Error;
use crate::daemon::redeem;
use crate::error::{Doing, shown};
use crate::replica::peers::Peer;
use crate::replica::ticket::Ticket;
use crate::replica::{Replica, default_name};
use crate::transport::{Proxy, Purpose, Target, dial};

/// Pair with the replica that printed a ticket, and sync with it
///
/// DIR is made a replica if it is not one. Files that are in it already are synced like any others.
#[derive(clap::Args)]
pub struct Args {
    /// What `puente invite` printed; - reads it from stdin, where other users cannot see it
    ticket: String,
    /// The folder to keep in step
    dir: PathBuf,
    /// What to call a new replica [default: the host name]
    #[arg(long, value_parser = text::name)]
    name: Option<String>,
    /// Call only through this SOCKS5 proxy, now and later; Tor's is 127.0.0.1:9050
    #[arg(long, value_name = "HOST:PORT")]
    proxy: Option<Proxy>,
    /// Print one JSON document about the first sync
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let ticket: Ticket = self.ticket_text()?.parse().map_err(|invalid| {
            Failure::new(invalid).hint("copy the whole word that `puente invite` prints on the other machine")
        })?;
        let (path, addresses) = (context.path(&self.dir), parse_addresses(&ticket.addresses)?);
        let peers = Replica::find(&path)?.map(|replica| replica.peers()).transpose()?.unwrap_or_default();
        let kept = peers.with_id(ticket.id).and_then(Peer::proxy).map(str::parse).transpose();
        let proxy = self.proxy.or(kept.map_err(Failure::new)?);
        let location = Some(place::on_network(&addresses, proxy.as_ref().map(Proxy::to_url))?);
        let target = Target { purpose: Purpose::Join, proxy, ..Target::new(ticket.id, addresses) };
        let name = self.name.unwrap_or_else(|| default_name(&path, Some(&ticket.name)));
        let (replica, _) = Replica::init(&path, &name)?;
        if replica.id() == ticket.id {
            return Err(Failure::new(format!("{} made this ticket itself", shown(&path)))
                .hint("run `puente join` on the other machine, or for another directory")
                .into());
        }

        let dialed = dial(&replica.identity()?, &target).map_err(Error::from)?;
        if !redeem(dialed.stream, &ticket.secret, replica.name())? {
            return Err(Failure::new(format!(
                "{} refused the ticket: it was used already, or has expired",
                ticket.name
            ))
            .hint("run `puente invite` there for a new one")
            .exit(Exit::Unreachable)
            .into());
        }
        let peer = replica.edit_peers(|peers| peers.introduce(&ticket.name, ticket.id, location))?;
        if !self.json {
            context.console.out(format!(
                "{} is paired with {peer}, as {}.",
                shown(replica.path()),
                replica.name()
            ));
            context.console.flush();
        }
        Ok(sync::with_peer(context, &replica, &peer, self.json))
    }

    fn ticket_text(&self) -> Result<String, Error> {
        let text = match (self.ticket.as_str(), io::stdin()) {
            ("-", stdin) if stdin.is_terminal() => stdin.lock().lines().next().unwrap_or(Ok(String::new())),
            ("-", stdin) => io::read_to_string(stdin),
            (word, _) => Ok(word.to_owned()),
        };
        text.doing(|| "read the ticket from stdin")
    }
}
