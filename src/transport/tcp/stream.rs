//! The two halves of a TLS connection. They share its state, but never hold it while they wait.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::sockopt;
use rustls::Connection;

use super::ADMITTED;
use super::info::Info;
use crate::session::stream::{Capacity, Sink, Stream};
use crate::transport::error::Ended;
use crate::transport::gate::Slot;
use crate::transport::{Failure, KEEP_ALIVE, LINGER, SILENCE_LIMIT, capacity};

/// Bytes for each system call: enough to make its cost small, and few enough to stay in cache.
const BATCH: usize = 128 << 10;
/// How often a blocked call checks that the peer is alive.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// No event tells when the last byte is acknowledged, so a closing socket looks this often.
const LINGER_INTERVAL: Duration = Duration::from_millis(1);

pub struct Link {
    socket: Arc<TcpStream>,
    tls: Mutex<Connection>,
    /// Held by a server's connection.
    slot: Option<Slot>,
    /// The socket leads to a proxy, and says nothing of the link beyond.
    relayed: bool,
    /// All data had been acknowledged when the sink was dropped.
    settled: AtomicBool,
}

impl Link {
    pub fn new(
        socket: TcpStream,
        mut tls: Connection,
        slot: Option<Slot>,
        relayed: bool,
    ) -> io::Result<Self> {
        socket.set_read_timeout(Some(WATCH_INTERVAL))?;
        socket.set_write_timeout(Some(WATCH_INTERVAL))?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEP_ALIVE)?;
        sockopt::set_tcp_keepcnt(&socket, SILENCE_LIMIT.div_duration_f32(KEEP_ALIVE) as u32 - 1)?;
        tls.set_buffer_limit(None);
        Ok(Self { socket: Arc::new(socket), tls: Mutex::new(tls), slot, relayed, settled: false.into() })
    }

    pub fn into_stream(self) -> Stream {
        let socket = Arc::downgrade(&self.socket);
        let awaits_verdict = self.slot.is_none();
        let link = Arc::new(self);
        Stream {
            source: Box::new(Source {
                link: link.clone(),
                sealed: vec![0; BATCH],
                unread: 0..0,
                awaits_verdict,
            }),
            sink: Box::new(TlsSink { link, sealed: Vec::new() }),
            cut: Arc::new(move || cut(&socket)),
            handshake_round_trips: 2,
        }
    }

    /// Repeats a call that timed out, for as long as the peer lives.
    fn patiently(&self, mut call: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match call(&self.socket) {
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock if !Info::of(&self.socket)?.peer_vanished() => {}
                    io::ErrorKind::Interrupted => {}
                    io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => return Err(Ended::Vanished.into()),
                    io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                        return Err(Ended::Cut.into());
                    }
                    _ => return Err(Ended::Broken(error.into()).into()),
                },
                done => return done,
            }
        }
    }
}

fn is_delivering(socket: &TcpStream) -> bool {
    Info::of(socket).is_ok_and(|info| info.is_delivering())
}

/// Dissolving the association resets the connection. A shutdown would queue behind unsent data.
fn cut(socket: &Weak<TcpStream>) {
    if let Some(socket) = socket.upgrade() {
        socket.shutdown(Shutdown::Read).ok();
        rustix::net::connect_unspec(&socket).ok();
    }
}

impl Drop for Link {
    /// A closed socket answers any late byte with a reset, which discards what it has not delivered.
    /// So it stays open until all is acknowledged. A caller waits for that, as it may be about to exit.
    fn drop(&mut self) {
        let (socket, slot) = (self.socket.clone(), self.slot.take());
        let (is_caller, settled) = (slot.is_none(), *self.settled.get_mut());
        let linger = move || {
            let deadline = Instant::now() + LINGER;
            let mut discarded = [0; 16 << 10];
            socket.set_nonblocking(true).ok();
            while Instant::now() < deadline {
                // The peer may be blocked on sending, and read only after that.
                let is_quiet = !matches!((&*socket).read(&mut discarded), Ok(1..));
                if (settled && is_quiet) || !is_delivering(&socket) {
                    break;
                } else if is_quiet {
                    thread::sleep(LINGER_INTERVAL);
                }
            }
            drop(slot);
        };
        if is_caller { linger() } else { drop(thread::Builder::new().spawn(linger)) }
    }
}

struct Source {
    link: Arc<Link>,
    sealed: Vec<u8>,
    /// The part of `sealed` that TLS has not seen yet.
    unread: Range<usize>,
    awaits_verdict: bool,
}

impl Source {
    fn read_plain(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut tls = self.link.tls.lock();
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
            if self.unread.is_empty() {
                drop(tls);
                self.unread = 0..self.link.patiently(|mut socket| socket.read(&mut self.sealed))?;
                if self.unread.is_empty() {
                    return Err(Ended::Cut.into());
                }
            } else {
                self.unread.start += tls.read_tls(&mut &self.sealed[self.unread.clone()])?;
                tls.process_new_packets()
                    .map_err(|error| Ended::Broken(Failure::Network(error.to_string())))?;
            }
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.awaits_verdict {
            let mut verdict = [0];
            if self.read_plain(&mut verdict)? == 0 || verdict != [ADMITTED] {
                return Err(Ended::Refused.into());
            }
            self.awaits_verdict = false;
        }
        self.read_plain(buffer)
    }
}

struct TlsSink {
    link: Arc<Link>,
    sealed: Vec<u8>,
}

impl TlsSink {
    fn send_batch(&mut self, batch: &[u8]) -> io::Result<()> {
        let mut tls = self.link.tls.lock();
        tls.writer().write_all(batch)?;
        self.sealed.clear();
        while tls.wants_write() {
            tls.write_tls(&mut self.sealed)?;
        }
        drop(tls);
        let mut rest = &self.sealed[..];
        while !rest.is_empty() {
            rest = &rest[self.link.patiently(|mut socket| socket.write(rest))?..];
        }
        Ok(())
    }
}

impl Sink for TlsSink {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        bytes.chunks(BATCH).try_for_each(|batch| self.send_batch(batch))
    }

    fn capacity(&self) -> Capacity {
        let socket = &self.link.socket;
        let (Ok(remote), Ok(info)) = (socket.peer_addr(), Info::of(socket)) else { return Capacity::Unknown };
        if self.link.relayed {
            return info.drain_rate().map_or(Capacity::Unknown, Capacity::BytesPerSecond);
        }
        // An average says little until slow start is a small part of it.
        let is_measured = info.link_time() > (16 * info.min_rtt()).max(Duration::from_millis(200));
        let measured = is_measured.then(|| (info.bytes_acked as f64 / info.link_time().as_secs_f64()) as u64);
        capacity(remote, measured, info.min_rtt(), info.bytes_acked)
    }
}

impl Drop for TlsSink {
    fn drop(&mut self) {
        self.link.settled.store(!is_delivering(&self.link.socket), Ordering::Relaxed);
        let mut tls = self.link.tls.lock();
        tls.send_close_notify();
        self.sealed.clear();
        tls.write_tls(&mut self.sealed).ok();
        drop(tls);
        // Only one try, lest a peer that has stopped reading hold up the drop. It then sees a cut for an end.
        (&*self.link.socket).write_all(&self.sealed).ok();
        // Tor, like other proxies, takes the end of one direction for the end of both.
        if !self.link.relayed {
            self.link.socket.shutdown(Shutdown::Write).ok();
        }
    }
}
