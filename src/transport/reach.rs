//! Connecting to a listed peer, by whatever path it has.

use std::thread;

use super::{Address, Protocol, Proxy, Target, TransportError, dial, discovery, ssh};
use crate::Result;
use crate::folder::{Progress, joined};
use crate::replica::Replica;
use crate::replica::peers::{Location, Peer};
use crate::session::stream::Stream;

/// A stream to `peer`, in the name of `replica`. Nobody is asked for a password, and cancelling
/// `progress` ends the wait. A directory or a drop box has no address in this sense.
pub fn reach(replica: &Replica, peer: &Peer, progress: &Progress) -> Result<Stream> {
    if let Some(Location::Ssh(location)) = &peer.location {
        return ssh::reach(replica, peer, location, progress);
    }
    let known = replica.whereabouts();
    let mut target = target(peer, known.published(peer.id), replica.network()?.discovery)?;
    if known.by_tcp.contains(&peer.id) {
        target.try_tcp_first();
    }
    let (identity, expected, is_direct) = (replica.identity()?, target.prefer, target.proxy.is_none());
    let dialed = progress.unless_cancelled(move || dial(&identity, &target))??;
    if is_direct && dialed.protocol != expected {
        replica.note_protocol(peer.id, dialed.protocol == Protocol::Tcp);
    }
    Ok(dialed.stream)
}

/// What a peer publishes adds to the addresses that it has here, and never changes the way to them. One
/// that has none is not called on its own word, which would tell it where an onion service is.
fn target(peer: &Peer, published: &[Address], discovery: bool) -> Result<Target, TransportError> {
    let (listed, proxy) = match &peer.location {
        Some(Location::Addresses(listed)) => (listed, None),
        Some(Location::Proxied { proxy, addresses }) => (addresses, Some(proxy.parse::<Proxy>()?)),
        None => return Ok(Target { nearby: discovery, ..Target::new(peer.id, Vec::new()) }),
        Some(_) => return Err(TransportError::NoAddress),
    };
    let mut addresses = listed.iter().map(|address| address.parse()).collect::<Result<Vec<Address>, _>>()?;
    let news = published.iter().filter(|address| !addresses.contains(address)).cloned();
    addresses.splice(..0, Vec::from_iter(news));
    Ok(Target { nearby: discovery && proxy.is_none(), proxy, ..Target::new(peer.id, addresses) })
}

/// Whether [`reach`] has any way to try.
pub fn is_reachable(replica: &Replica, peer: &Peer) -> bool {
    match &peer.location {
        _ if peer.disabled => false,
        Some(location) => location.is_remote(),
        None => replica.network().is_ok_and(|network| network.discovery),
    }
}

/// Those of `peers` that have a location, or answer on the local network. If that leaves none, all that
/// might have answered, so that each is reported as out of reach.
pub fn callable<'a>(replica: &Replica, peers: impl Iterator<Item = &'a Peer>) -> Vec<&'a Peer> {
    let all = Vec::from_iter(peers.filter(|peer| peer.location.is_some() || is_reachable(replica, peer)));
    if all.len() < 2 {
        return all;
    }
    let present: Vec<&Peer> = thread::scope(|scope| {
        let search =
            |peer: &'a Peer| peer.location.is_none().then(|| scope.spawn(|| discovery::find(peer.id)));
        let searches = Vec::from_iter(all.iter().map(|&peer| (peer, search(peer))));
        let found = searches.into_iter().map(|(peer, search)| (peer, search.map(joined)));
        found.filter(|(_, found)| !found.as_ref().is_some_and(Vec::is_empty)).map(|(peer, _)| peer).collect()
    });
    if present.is_empty() { all } else { present }
}
