//! What the kernel knows about a TCP connection.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

use crate::transport::SILENCE_LIMIT;

/// The start of Linux's `struct tcp_info`, as of 4.10. An older kernel leaves the last fields zero.
#[derive(Default)]
#[repr(C)]
pub struct Info {
    state: u8,
    _ca_state_and_retransmits: [u8; 2],
    unanswered_probes: u8,
    _backoff_to_rcv_mss: [u32; 5],
    unacked_packets: u32,
    _sacked_to_last_data_recv: [u32; 7],
    ms_since_ack: u32,
    _pmtu_to_total_retrans: [u32; 11],
    _pacing_rates: [u64; 2],
    pub bytes_acked: u64,
    _bytes_received_and_segments: [u64; 2],
    unsent_bytes: u32,
    min_rtt_us: u32,
    _data_segments: [u32; 2],
    _delivery_rate: u64,
    busy_us: u64,
    receiver_limited_us: u64,
}

impl Info {
    #[expect(unsafe_code, reason = "neither std nor rustix offers TCP_INFO")]
    pub fn of(socket: &TcpStream) -> io::Result<Self> {
        let mut info = Self::default();
        let mut len = size_of::<Self>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes to `info`, whose fields are valid with any bits.
        let status = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            )
        };
        if status == 0 { Ok(info) } else { Err(io::Error::last_os_error()) }
    }

    /// Keep-alives stop while data waits, and the kernel then retries for a quarter of an hour.
    /// `TCP_USER_TIMEOUT` is no cure: it also gives up on a live peer that is too busy to read.
    pub fn peer_vanished(&self) -> bool {
        (self.unacked_packets > 0 || self.unanswered_probes > 1)
            && Duration::from_millis(self.ms_since_ack.into()) > SILENCE_LIMIT
    }

    pub fn is_delivering(&self) -> bool {
        const CLOSED: u8 = 7;
        self.state != CLOSED && (self.unacked_packets > 0 || self.unsent_bytes > 0) && !self.peer_vanished()
    }

    pub fn min_rtt(&self) -> Duration {
        Duration::from_micros(self.min_rtt_us.into())
    }

    /// How fast the receiver takes bytes while it is offered more, once its buffers no longer hide that.
    pub fn drain_rate(&self) -> Option<u64> {
        let waited = Duration::from_micros(self.busy_us);
        (waited > Duration::from_secs(2)).then(|| (self.bytes_acked as f64 / waited.as_secs_f64()) as u64)
    }

    /// How long data has waited for the link, as opposed to the sender or the receiver.
    pub fn link_time(&self) -> Duration {
        Duration::from_micros(self.busy_us.saturating_sub(self.receiver_limited_us))
    }
}
