//! The ways to reach a peer. Each yields a [`Stream`](crate::session::stream::Stream).
//!
//! All calls block. `docs/network.md` describes what goes over the wire.

use std::net::SocketAddr;
use std::time::Duration;

use crate::session::stream::Capacity;

pub mod descriptors;
mod dial;
pub mod discovery;
mod error;
mod gate;
pub mod launch;
pub mod line;
mod listener;
pub mod message;
pub mod pipe;
mod quic;
mod reach;
mod socks;
pub mod ssh;
mod tcp;
mod tls;

pub use crate::replica::address::{Address, DEFAULT_PORT, InvalidAddress};
pub use dial::{Dialed, Protocol, Target, dial, dial_any};
pub use error::{Failure, TransportError};
pub use gate::{Incoming, Limits};
pub use listener::Listener;
pub use reach::{callable, is_reachable, reach};
pub use socks::{InvalidProxy, Proxy};
pub use tls::Purpose;

/// Time for four tries at a first packet, or for a handshake with a loss in it over a satellite.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A scan can be silent for minutes, and some NATs forget a UDP flow in 20 s.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
/// A peer that has missed three keep-alives is gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(12);
/// How long a dropped stream tries to deliver its last bytes: a full buffer at 200 kbit/s.
const LINGER: Duration = Duration::from_secs(30);

/// What a link can carry, given its rate if it has ever been full.
fn capacity(remote: SocketAddr, measured: Option<u64>, min_rtt: Duration, delivered: u64) -> Capacity {
    // A wrong guess of "unlimited" corrects itself: the sender stops compressing, and the link fills.
    let seems_fast = min_rtt < Duration::from_millis(2) || delivered > 32 << 20;
    match measured {
        _ if remote.ip().to_canonical().is_loopback() => Capacity::Unlimited,
        Some(rate) => Capacity::BytesPerSecond(rate),
        None if seems_fast => Capacity::Unlimited,
        None => Capacity::Unknown,
    }
}
