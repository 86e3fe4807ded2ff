//! Connecting to a listed peer, by whatever path it has.

use super::{Address, Target, TransportError, dial};
use crate::Result;
use crate::folder::Progress;
use crate::replica::Replica;
use crate::replica::peers::{Location, Peer};
use crate::session::stream::Stream;

/// A stream to `peer`, in the name of `replica`. Nobody is asked for a password, and cancelling
/// `progress` ends the wait. A directory or a drop box has no address in this sense.
pub fn reach(replica: &Replica, peer: &Peer, progress: &Progress) -> Result<Stream> {
    progress.check()?;
    let Some(Location::Addresses(addresses)) = &peer.location else {
        return Err(TransportError::NoAddress.into());
    };
    let addresses = addresses.iter().map(|address| address.parse::<Address>());
    let target = Target::new(peer.id, addresses.collect::<Result<_, _>>().map_err(TransportError::from)?);
    Ok(dial(&replica.identity()?, &target)?.stream)
}

/// Whether [`reach`] has any way to try.
pub fn is_reachable(_replica: &Replica, peer: &Peer) -> bool {
    peer.location.as_ref().is_some_and(Location::is_remote)
}
