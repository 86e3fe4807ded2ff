//! The UDP socket under quinn. Unlike quinn's own, it reports ICMP errors and sends larger batches.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::task;

/// The most packets that quinn makes at a time.
pub const MAX_BURST: usize = 10;
/// Asked for in each direction, to ride out a time slice lost to another process. The kernel may grant less.
const SOCKET_BUFFER: usize = 4 << 20;
/// The kernel splits at most one IP datagram's worth of packets at a time.
const BATCH_BYTES: usize = 65_500;
/// Batches taken in one system call, and so between two acks.
const BATCHES: usize = 8;

#[derive(Debug)]
pub struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
    burst: AtomicUsize,
    batch: Mutex<Batch>,
    has_batch: Notify,
    /// The kernel reports an ICMP error once, to whichever call comes next.
    fault: Mutex<Option<io::Error>>,
    has_fault: Notify,
}

/// Packets that will go in one system call.
#[derive(Debug, Default)]
struct Batch {
    route: Option<Route>,
    bytes: Vec<u8>,
    /// The connections that wait, while the kernel has no room for this batch.
    stuck: Option<Vec<Waker>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Route {
    destination: SocketAddr,
    source: Option<IpAddr>,
    packet_size: usize,
}

impl Socket {
    /// Belongs to the current runtime.
    pub fn new(udp: std::net::UdpSocket) -> io::Result<Arc<Self>> {
        let state = UdpSocketState::new((&udp).into())?;
        state.set_recv_buffer_size((&udp).into(), SOCKET_BUFFER)?;
        state.set_send_buffer_size((&udp).into(), SOCKET_BUFFER)?;
        let socket = Arc::new(Self {
            udp: UdpSocket::from_std(udp)?,
            state,
            burst: MAX_BURST.into(),
            batch: Mutex::default(),
            has_batch: Notify::new(),
            fault: Mutex::default(),
            has_fault: Notify::new(),
        });
        task::spawn(socket.clone().send_leftovers());
        Ok(socket)
    }

    /// How many packets quinn makes at a time. It asks the socket and not the connection, so each
    /// connection sets this just before its turn. At worst, one burst has the size meant for another.
    pub fn set_burst(&self, packets: usize) {
        self.burst.store(packets, Ordering::Relaxed);
    }

    /// Waits for a sign that packets cannot reach their destination.
    pub async fn fault(&self) -> io::Error {
        let take_error = || self.udp.take_error()?.ok_or(io::ErrorKind::WouldBlock.into());
        loop {
            tokio::select! {
                Ok(error) = self.udp.async_io(Interest::ERROR, take_error) => self.note(error),
                () = self.has_fault.notified() => {}
            }
            // An error overtakes the packets that came before it, and those may hold the peer's last words.
            while rustix::io::ioctl_fionread(&self.udp).is_ok_and(|waiting| waiting > 0) {
                task::yield_now().await;
            }
            task::yield_now().await;
            if let Some(fault) = self.fault.lock().take() {
                return fault;
            }
        }
    }

    fn note(&self, error: io::Error) {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, PermissionDenied};
        if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable | PermissionDenied)
        {
            *self.fault.lock() = Some(error);
            self.has_fault.notify_one();
        }
    }

    /// Sends a batch that was not filled after all, or that the kernel had no room for.
    async fn send_leftovers(self: Arc<Self>) {
        loop {
            self.has_batch.notified().await;
            // This lets every other task go first, and add to the batch.
            task::yield_now().await;
            self.udp.async_io(Interest::WRITABLE, || self.flush(&mut self.batch.lock())).await.ok();
        }
    }

    /// Fails only if the kernel has no room now. Any other failure is a loss of packets.
    fn flush(&self, batch: &mut Batch) -> io::Result<()> {
        let Some(route) = batch.route else { return Ok(()) };
        let transmit = Transmit {
            destination: route.destination,
            // The congestion controller does not heed ECN marks, so it must not ask for them.
            ecn: None,
            contents: &batch.bytes,
            segment_size: Some(route.packet_size).filter(|&size| size < batch.bytes.len()),
            src_ip: route.source,
        };
        match self.state.try_send((&self.udp).into(), &transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                batch.stuck.get_or_insert_default();
                return Err(error);
            }
            Err(error) => self.note(error),
            Ok(()) => {}
        }
        batch.route = None;
        batch.bytes.clear();
        batch.stuck.take().into_iter().flatten().for_each(Waker::wake);
        Ok(())
    }
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let len = transmit.contents.len();
        let packet_size = transmit.segment_size.unwrap_or(len);
        let route = Some(Route { destination: transmit.destination, source: transmit.src_ip, packet_size });
        let batch = &mut *self.batch.lock();
        if batch.route != route || batch.stuck.is_some() {
            self.flush(batch)?;
        }
        batch.route = route;
        batch.bytes.extend_from_slice(transmit.contents);

        // After a whole burst another is likely, so it waits for that if both fit.
        let room = BATCH_BYTES.min(packet_size * self.state.max_gso_segments());
        let expects_more = len == MAX_BURST * packet_size && batch.bytes.len() + len <= room;
        if expects_more || self.flush(batch).is_err() {
            self.has_batch.notify_one();
        }
        Ok(())
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Poller(self))
    }

    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let batches = buffers.len().min(BATCHES);
        loop {
            ready!(self.udp.poll_recv_ready(context))?;
            let receive = || self.state.recv((&self.udp).into(), &mut buffers[..batches], metas);
            match self.udp.try_io(Interest::READABLE, receive) {
                Ok(count) => return Poll::Ready(Ok(count)),
                // quinn would give up the whole endpoint.
                Err(error) => self.note(error),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.udp.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments().min(self.burst.load(Ordering::Relaxed))
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

#[derive(Debug)]
struct Poller(Arc<Socket>);

impl UdpPoller for Poller {
    fn poll_writable(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(waiting) = &mut self.0.batch.lock().stuck else { return Poll::Ready(Ok(())) };
        if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            waiting.push(context.waker().clone());
        }
        Poll::Pending
    }
}
