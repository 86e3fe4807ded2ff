//! Finding a trusted peer on the local network, by mDNS.
//!
//! An answer is only a place to call: the handshake there checks the key, as anywhere. The address is
//! the packet's source, so nobody can send a caller to a third machine without forging that.

use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use self::socket::{Member, PORT, networks, receive};
use crate::replica::identity::{PublicId, random};

mod packet;
mod socket;

/// Multicast is often lost on Wi-Fi, so a query is sent after each of these times with no answer.
const WAITS: [Duration; 2] = [Duration::from_secs(1); 2];
/// After the first answer, for those that come by other networks.
const STRAGGLERS: Duration = Duration::from_millis(20);
const MOST_FOUND: usize = 8;
/// How soon a server notices a new network, or a change of its settings.
const REVIEW: Duration = Duration::from_secs(3);
/// The least time between two answers. It bounds what a flood of queries can make a server send.
const REST: Duration = Duration::from_millis(100);

/// Where the replica `id` says that it is served.
pub fn find(id: PublicId) -> Vec<SocketAddr> {
    let (members, mut found) = (Member::of_each(&networks(Ipv6Addr::UNSPECIFIED.into())), Vec::new());
    for wait in WAITS {
        members.iter().for_each(|member| member.send(&packet::query(), None));
        let mut deadline = Instant::now() + wait;
        while let Some(patience) = deadline.checked_duration_since(Instant::now()) {
            for (_, packet, mut source) in receive(&members, patience) {
                let Some(port) = packet::announced_port(&packet, id) else { continue };
                source.set_port(port);
                if !found.contains(&source) && found.len() < MOST_FOUND {
                    found.push(source);
                }
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
        }
        if !found.is_empty() {
            break;
        }
    }
    found
}

/// Announces the replicas that `served` names, and answers queries for them, until it returns `None`.
pub fn announce(listening: SocketAddr, served: impl Fn() -> Option<Vec<PublicId>>) {
    let (mut state, mut members, mut aliases) = (Default::default(), Vec::new(), Vec::new());
    while let Some(ids) = served() {
        let now = (if ids.is_empty() { BTreeSet::new() } else { networks(listening.ip()) }, ids);
        let is_new = state != now;
        if is_new {
            // New aliases, so that a laptop cannot be followed from one network to the next.
            aliases = now.1.iter().map(|&id| packet::alias(id, random())).collect();
            (members, state) = (Member::of_each(&now.0), now);
            match (aliases.is_empty(), members.is_empty()) {
                (true, _) => tracing::info!("no longer answering by mDNS"),
                (false, true) => {
                    tracing::warn!("discovery is on, but {listening} is on no network with mDNS")
                }
                (false, false) => tracing::info!("answering on the local network, by mDNS"),
            }
        }
        let tell = |member: &Member, plain: Option<(u16, SocketAddr)>| {
            let (query, asker) = plain.unzip();
            for alias in &aliases {
                member.send(&packet::announcement(alias, listening.port(), query), asker);
            }
        };
        members.iter().filter(|_| is_new).for_each(|member| tell(member, None));
        answer_until(Instant::now() + REVIEW, &members, tell);
    }
}

/// A query from another port than mDNS's is that of a plain DNS client, which `tell` must answer directly.
fn answer_until(deadline: Instant, members: &[Member], tell: impl Fn(&Member, Option<(u16, SocketAddr)>)) {
    while let Some(patience) = deadline.checked_duration_since(Instant::now()) {
        let mut answered = false;
        for (member, packet, source) in receive(members, patience) {
            if let Some(query) = packet::asks(&packet) {
                tell(member, (source.port() != PORT).then_some((query, source)));
                answered = true;
            }
        }
        if answered {
            std::thread::sleep(REST);
        }
    }
}
