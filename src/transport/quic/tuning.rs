//! The numbers that QUIC runs with, and where each comes from.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn::{AckFrequencyConfig, EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use quinn_proto::RandomConnectionIdGenerator;

use super::congestion::Congestion;
use crate::transport::{KEEP_ALIVE, SILENCE_LIMIT};

/// Packets for each acknowledgement. Acks then add 0.3% to the bytes on the wire, instead of 2.3%.
pub const PACKETS_PER_ACK: u32 = 16;
/// A caller waits this long for its last ack before it exits, so it is far below the usual 25 ms.
const MAX_ACK_DELAY: Duration = Duration::from_millis(2);
/// The first packet is sent again after three times this. The usual 333 ms makes a loss cost a second.
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// What QUIC requires of every path.
const FIRST_PACKET_SIZE: u16 = 1200;

/// quinn copies what it holds once that is over 2,048 packets, so a LAN stays below that.
const MIN_RECEIVE_WINDOW: u32 = 2 << 20;
/// With the send window, this keeps a connection within 12 MiB. It carries 1 Gbit/s at 50 ms.
const MAX_RECEIVE_WINDOW: u32 = 6 << 20;
const MAX_SEND_WINDOW: u64 = 5 << 20;

/// Enough for a round trip at 1 Gbit/s.
pub fn receive_window(rtt: Duration) -> VarInt {
    ((rtt.as_secs_f64() * 125e6) as u32).clamp(MIN_RECEIVE_WINDOW, MAX_RECEIVE_WINDOW).into()
}

/// Sent bytes are kept until all before them have arrived, which takes three windows when a repair is
/// lost too. More than that would only make a slow link's next message wait.
pub fn send_window(congestion_window: u64) -> u64 {
    (3 * congestion_window + (256 << 10)).min(MAX_SEND_WINDOW)
}

/// A server that has the same `secret` after a restart can tell its old callers at once that it has
/// forgotten them, with a stateless reset. They would otherwise wait out the silence.
pub fn endpoint(secret: Option<&[u8]>) -> EndpointConfig {
    let reset_key = secret.map(|secret| Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret)));
    let mut config = reset_key.map_or_else(EndpointConfig::default, |key| EndpointConfig::new(key));
    // Every packet carries one, and four bytes tell a few hundred connections apart.
    config.cid_generator(|| Box::new(RandomConnectionIdGenerator::new(4)));
    config
}

pub fn transport(remote: SocketAddr, congestion: &Congestion) -> Arc<TransportConfig> {
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold((PACKETS_PER_ACK - 1).into()).max_ack_delay(Some(MAX_ACK_DELAY));

    // What Ethernet leaves after the IP and UDP headers.
    let largest = if remote.ip().to_canonical().is_ipv4() { 1472 } else { 1452 };
    let mut mtu = MtuDiscoveryConfig::default();
    // With a step of over half the range, quinn tries the largest size first, and the middle only if that
    // fails. Most connections then pay for one probe instead of four.
    mtu.upper_bound(largest).minimum_change((largest - FIRST_PACKET_SIZE) / 2 + 1);
    // A run of random losses looks like a shrunken path, and would cost a minute of small packets.
    mtu.black_hole_cooldown(Duration::from_secs(1));

    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(0u32.into())
        .max_concurrent_uni_streams(1u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(MAX_RECEIVE_WINDOW.into())
        .receive_window(MIN_RECEIVE_WINDOW.into())
        .initial_rtt(INITIAL_RTT)
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(SILENCE_LIMIT.try_into().ok())
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(mtu))
        .congestion_controller_factory(Arc::new(congestion.clone()));
    Arc::new(config)
}
