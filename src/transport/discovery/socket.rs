//! The mDNS group on each network that this machine is on.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Socket, Type};

pub const PORT: u16 = 5353;
const GROUP_V4: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 251);
const GROUP_V6: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0xfb);
/// RFC 6762, sections 17 and 11.
const MAX_PACKET: usize = 9000;
const HOPS: u32 = 255;

/// One way to send to the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    /// From this address.
    V4(Ipv4Addr),
    /// From the link-local address of the interface with this index.
    V6(u32),
}

/// Those on which a packet's source would be an address that `listening` takes calls at.
pub fn networks(listening: IpAddr) -> BTreeSet<Network> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let network = |interface: if_addrs::Interface| match interface.ip() {
        IpAddr::V4(ip) if listening.is_unspecified() || listening == ip => Some(Network::V4(ip)),
        IpAddr::V6(_) if listening == Ipv6Addr::UNSPECIFIED => interface.index.map(Network::V6),
        _ => None,
    };
    interfaces.into_iter().filter_map(network).collect()
}

pub struct Member {
    socket: UdpSocket,
    group: SocketAddr,
}

impl Member {
    /// A network that cannot be joined is left out.
    pub fn of_each(networks: &BTreeSet<Network>) -> Vec<Self> {
        let join =
            |&network| Self::of(network).inspect_err(|error| tracing::debug!(?network, "mDNS: {error}"));
        networks.iter().filter_map(|network| join(network).ok()).collect()
    }

    /// Bound to the group's address, it hears nothing from beyond the link, and takes no packet that was
    /// meant for the system's own responder.
    fn of(network: Network) -> io::Result<Self> {
        let group: SocketAddr = match network {
            Network::V4(_) => (GROUP_V4, PORT).into(),
            Network::V6(index) => SocketAddrV6::new(GROUP_V6, PORT, 0, index).into(),
        };
        let socket = Socket::new(Domain::for_address(group), Type::DGRAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&group.into())?;
        match network {
            Network::V4(ip) => {
                socket.set_multicast_all_v4(false)?;
                socket.join_multicast_v4(&GROUP_V4, &ip)?;
                socket.set_multicast_if_v4(&ip)?;
                socket.set_multicast_ttl_v4(HOPS)?;
            }
            Network::V6(index) => {
                socket.join_multicast_v6(&GROUP_V6, index)?;
                socket.set_multicast_hops_v6(HOPS)?;
            }
        }
        Ok(Self { socket: socket.into(), group })
    }

    /// To the group, unless `only` names one receiver. A packet that cannot be sent counts as lost.
    pub fn send(&self, packet: &[u8], only: Option<SocketAddr>) {
        self.socket.send_to(packet, only.unwrap_or(self.group)).ok();
    }
}

/// Waits up to `patience`, and returns the next packet of each member that has one, with its source.
pub fn receive(members: &[Member], patience: Duration) -> Vec<(&Member, Vec<u8>, SocketAddr)> {
    let mut waits: Vec<_> = members.iter().map(|member| PollFd::new(&member.socket, PollFlags::IN)).collect();
    poll(&mut waits, Timespec::try_from(patience).ok().as_ref()).ok();
    let mut packet = [0; MAX_PACKET];
    let next = members.iter().filter_map(|member| {
        let (len, source) = member.socket.recv_from(&mut packet).ok()?;
        Some((member, packet[..len].to_vec(), source))
    });
    next.collect()
}
