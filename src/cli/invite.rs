//! `puente invite`

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{Context, Exit, Failure, Outcome, text};
use crate::daemon::Control;
use crate::error::Doing;
use crate::replica::ticket::{Secret, Ticket};
use crate::transport::{Address, DEFAULT_PORT};

/// More would make the ticket hard to paste.
const MOST_GUESSES: usize = 4;

/// Print a ticket with which one other machine can join
///
/// Whoever first gives the ticket to `puente join` becomes a trusted peer, so pass it on privately.
/// It holds this replica's id and addresses. `puente serve` must be running here when it is used.
#[derive(clap::Args)]
pub struct Args {
    /// Where the other machine reaches this one; may be repeated [default: those that it publishes, or
    /// else this machine's]
    #[arg(long = "address", value_name = "HOST[:PORT]")]
    addresses: Vec<Address>,
    /// How long the ticket is good for, such as 10m, 2h or 7d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = text::duration)]
    expires: Duration,
    /// Let the newcomer have our changes, but take none from it
    #[arg(long)]
    read_only: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        let listening = Control::connect(&replica)?.and_then(|server| server.greeting.listening.parse().ok());
        let mut addresses =
            if self.addresses.is_empty() { replica.network()?.publish } else { self.addresses };
        if addresses.is_empty() {
            let interfaces = if_addrs::get_if_addrs().doing(|| "list this machine's addresses")?;
            let usable = interfaces.iter().filter(|interface| !interface.is_link_local());
            addresses = guess(listening, usable.map(if_addrs::Interface::ip).collect());
        }
        let addresses: Vec<String> = addresses.iter().map(ToString::to_string).collect();

        let (secret, now) = (Secret::random(), Timestamp::now());
        let expires =
            now.checked_add(self.expires).map_err(|_| Failure::new("--expires is too far ahead"))?;
        replica.edit_peers(|peers| peers.invite(&secret, self.read_only, now, expires))?;
        let ticket = Ticket { id: replica.id(), name: replica.name().to_owned(), addresses, secret };

        let console = context.console;
        if self.json {
            console.json(
                &json!({ "ticket": ticket.to_string(), "addresses": ticket.addresses, "expires": expires }),
            );
            return Ok(Exit::Done);
        }
        console.out(&ticket);
        if console.terminal().is_some() {
            console.err("\nOn the other machine, run: puente join TICKET DIR");
            console.err(format!("The ticket works once, until {}.", text::local_time(expires)));
            console.err(format!("It leads to {}; --address changes that.", ticket.addresses.join(" or ")));
        }
        if listening.is_none() {
            console.err(
                "notice: this replica is not being served; start `puente serve` before the ticket is used",
            );
        }
        Ok(Exit::Done)
    }
}

/// Where another machine may reach a server that is bound to `listening`, or that will start with
/// the defaults.
fn guess(listening: Option<SocketAddr>, mut interfaces: Vec<IpAddr>) -> Vec<Address> {
    if let Some(one) = listening.filter(|listening| !listening.ip().is_unspecified()) {
        return vec![one.into()];
    }
    let only_ipv4 = listening.is_some_and(|listening| listening.is_ipv4());
    interfaces.retain(|ip| !ip.is_loopback() && (ip.is_ipv4() || !only_ipv4));
    interfaces.sort_by_key(IpAddr::is_ipv6);
    if interfaces.is_empty() {
        interfaces.push(Ipv4Addr::LOCALHOST.into());
    }
    let port = listening.map_or(DEFAULT_PORT, |listening| listening.port());
    interfaces.into_iter().take(MOST_GUESSES).map(|ip| SocketAddr::new(ip, port).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_leads_to_where_the_server_listens() {
        let guessed = |listening: &str, interfaces: &[&str]| -> Vec<String> {
            let interfaces = interfaces.iter().map(|ip| ip.parse().unwrap()).collect();
            guess(listening.parse().ok(), interfaces).iter().map(ToString::to_string).collect()
        };
        let interfaces = ["127.0.0.1", "2001:db8::1", "192.0.2.1"];
        assert_eq!(guessed("not running", &interfaces), ["192.0.2.1:7420", "[2001:db8::1]:7420"]);
        assert_eq!(guessed("0.0.0.0:9", &interfaces), ["192.0.2.1:9"]);
        assert_eq!(guessed("127.0.0.1:9", &interfaces), ["127.0.0.1:9"]);
        assert_eq!(guessed("[::]:9", &["::1"]), ["127.0.0.1:9"]);
    }
}
