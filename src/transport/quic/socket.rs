//! A UDP socket that moves packets in batches, and on which one thread can wait to be woken.

use std::io::{self, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::time::Instant;

use bytes::BytesMut;
use parking_lot::Mutex;
use quinn_proto::Transmit;
use quinn_udp::{RecvMeta, UdpSocketState};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

/// Asked for in each direction, to ride out a time slice lost to another process. The kernel may grant less.
const SOCKET_BUFFER: usize = 4 << 20;
/// The kernel splits or joins at most one IP datagram's worth of packets at a time.
const BATCH_BYTES: usize = 65_500;
/// Batches taken in one system call, and so between two acks.
const BATCHES: usize = 8;

pub struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
    bell: OwnedFd,
    /// The kernel reports an ICMP error once, to whichever call comes next.
    fault: Mutex<Option<io::Error>>,
}

/// Space to receive into.
pub struct Inbox(Vec<u8>);

impl Default for Inbox {
    fn default() -> Self {
        Self(vec![0; BATCHES << 16])
    }
}

impl Socket {
    pub fn new(udp: UdpSocket) -> io::Result<Self> {
        let state = UdpSocketState::new((&udp).into())?;
        state.set_recv_buffer_size((&udp).into(), SOCKET_BUFFER)?;
        state.set_send_buffer_size((&udp).into(), SOCKET_BUFFER)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { udp, state, bell, fault: Mutex::default() })
    }

    pub fn can_probe_mtu(&self) -> bool {
        !self.state.may_fragment()
    }

    /// How many packets of this size one `send` takes.
    pub fn batch_limit(&self, packet_size: u16) -> usize {
        self.state.max_gso_segments().min(BATCH_BYTES / usize::from(packet_size))
    }

    /// Returns false if the kernel has no room now. Any other failure is a lost packet.
    pub fn send(&self, transmit: &Transmit, buffer: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            // The congestion controller does not heed ECN marks, so it must not ask for them.
            ecn: None,
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        match self.state.try_send((&self.udp).into(), &transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => self.note(error),
            Ok(()) => {}
        }
        true
    }

    /// Hands over packets that have arrived, and returns whether more may be waiting.
    pub fn receive(&self, inbox: &mut Inbox, mut handle: impl FnMut(&RecvMeta, BytesMut)) -> bool {
        let mut metas = [RecvMeta::default(); BATCHES];
        let mut buffers: Vec<_> = inbox.0.chunks_mut(1 << 16).map(IoSliceMut::new).collect();
        let count = match self.state.recv((&self.udp).into(), &mut buffers, &mut metas) {
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => {
                self.note(error);
                return true;
            }
        };
        for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
            let mut batch = BytesMut::from(&buffer[..meta.len]);
            while !batch.is_empty() {
                handle(meta, batch.split_to(meta.stride.clamp(1, batch.len())));
            }
        }
        count == BATCHES
    }

    fn note(&self, error: io::Error) {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, PermissionDenied};
        if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable | PermissionDenied)
        {
            *self.fault.lock() = Some(error);
            self.wake();
        }
    }

    /// The last sign that packets cannot reach their destination.
    pub fn take_fault(&self) -> Option<io::Error> {
        self.fault.lock().take()
    }

    /// Waits for a packet, the deadline or a call of [`Self::wake`]. It may return sooner.
    pub fn wait(&self, deadline: Option<Instant>) {
        let timeout = deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
        let mut sources = [PollFd::new(&self.udp, PollFlags::IN), PollFd::new(&self.bell, PollFlags::IN)];
        if poll(&mut sources, timeout.as_ref()).is_ok() && !sources[1].revents().is_empty() {
            rustix::io::read(&self.bell, &mut [0; 8]).ok();
        }
    }

    pub fn wake(&self) {
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok();
    }
}
