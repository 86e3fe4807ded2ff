//! Puts the [`Bbr`] model in charge of a connection: quinn enforces its window, and [`Pacer`] its rate.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quinn_proto::congestion::{Controller, ControllerFactory};
use quinn_proto::{Connection, RttEstimator, Transmit};

use super::bbr::{self, Bbr};
use super::{Socket, tuning};

/// A burst is this much time at the pacing rate. Kernel TCP uses the same.
const BURST: Duration = Duration::from_millis(1);
/// A sender that was woken late may catch up on this much time.
const CATCH_UP: Duration = Duration::from_millis(2);
/// Anything smaller is taken for a bare ack, which is neither paced nor measured.
const SMALLEST_DATA: usize = 128;

#[derive(Clone)]
pub struct Congestion(Arc<Mutex<Shared>>);

struct Shared {
    model: Bbr,
    /// The window is lifted for one packet that must go.
    urgent: bool,
}

impl Congestion {
    pub fn new(now: Instant) -> Self {
        Self(Arc::new(Mutex::new(Shared { model: Bbr::new(now), urgent: false })))
    }

    pub fn model(&self) -> MappedMutexGuard<'_, Bbr> {
        MutexGuard::map(self.0.lock(), |shared| &mut shared.model)
    }
}

impl ControllerFactory for Congestion {
    /// A peer that changes its address keeps the model, which then adapts as to any other change.
    fn build(self: Arc<Self>, _: Instant, _: u16) -> Box<dyn Controller> {
        self.clone_box()
    }
}

impl Controller for Congestion {
    fn on_sent(&mut self, now: Instant, bytes: u64, _: u64) {
        if bytes >= SMALLEST_DATA as u64 {
            self.model().sent(now);
        }
    }

    fn on_ack(&mut self, _: Instant, sent: Instant, bytes: u64, _: bool, _: &RttEstimator) {
        self.model().acked(sent, bytes);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, _: Option<u64>) {
        self.model().end_of_ack(now, in_flight, app_limited);
    }

    fn on_congestion_event(&mut self, now: Instant, _: Instant, persistent: bool, bytes: u64) {
        self.model().lost(now, bytes, persistent);
    }

    fn on_mtu_update(&mut self, _: u16) {}

    fn window(&self) -> u64 {
        let shared = self.0.lock();
        // A window beyond 32 bits also turns off quinn's own pacing.
        if shared.urgent { 1 << 32 } else { shared.model.window() }
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn initial_window(&self) -> u64 {
        bbr::INITIAL_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

/// Moves packets from a connection to the socket, at the model's rate.
pub struct Pacer {
    pub congestion: Congestion,
    /// When the packets sent so far will have been paid for.
    free_at: Instant,
    /// Whether more may be ready to go at `free_at`.
    waiting: bool,
    buffer: Vec<u8>,
    /// What is in `buffer`, if the socket had no room for it.
    held: Option<Transmit>,
    /// The counts of acks sent and of data packets received, as of the last ack.
    last_ack: (u64, u64),
}

impl Pacer {
    pub fn new(congestion: Congestion, now: Instant) -> Self {
        Self { congestion, free_at: now, waiting: false, buffer: Vec::new(), held: None, last_ack: (0, 0) }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.then_some(self.free_at)
    }

    pub fn transmit(&mut self, connection: &mut Connection, socket: &Socket) {
        let rate = self.congestion.model().pacing_rate();
        let mtu = connection.current_mtu();
        let burst =
            ((rate * BURST.as_secs_f64()) as usize / usize::from(mtu)).max(2).min(socket.batch_limit(mtu));
        loop {
            let now = Instant::now();
            self.waiting = now < self.free_at;
            if self.waiting {
                break;
            }
            let Some(transmit) = self.held.take().or_else(|| self.poll(connection, now, burst)) else {
                break;
            };
            let cost = Duration::from_secs_f64(transmit.size as f64 / rate);
            if !socket.send(&transmit, &self.buffer) {
                self.held = Some(transmit);
                self.free_at = now + cost.max(BURST / 4);
            } else if transmit.size >= SMALLEST_DATA {
                self.free_at = self.free_at.max(now.checked_sub(CATCH_UP).unwrap_or(now)) + cost;
            }
        }

        // quinn sends neither an ack nor a close while data waits for the window. Two sides that both
        // filled theirs would each wait for the other, until a timeout.
        if connection.is_closed() || (self.held.is_none() && self.owes_ack(connection)) {
            self.held = None;
            self.congestion.0.lock().urgent = true;
            if let Some(transmit) = self.poll(connection, Instant::now(), 1) {
                socket.send(&transmit, &self.buffer);
            }
            self.congestion.0.lock().urgent = false;
        }
    }

    fn poll(&mut self, connection: &mut Connection, now: Instant, packets: usize) -> Option<Transmit> {
        self.buffer.clear();
        connection.poll_transmit(now, packets, &mut self.buffer)
    }

    fn owes_ack(&mut self, connection: &Connection) -> bool {
        let stats = connection.stats();
        if stats.frame_tx.acks != self.last_ack.0 {
            self.last_ack = (stats.frame_tx.acks, stats.frame_rx.stream);
        }
        stats.frame_rx.stream - self.last_ack.1 >= tuning::PACKETS_PER_ACK.into()
    }
}
