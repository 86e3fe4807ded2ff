//! Puts the [`Bbr`] model in charge of a connection.
//!
//! quinn asks a controller only for a window, and derives a pace of its own from that. To send at
//! the model's rate instead, the window is shut between bursts, and [`Congestion::pace`] opens it again.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn::Connection;
use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;
use tokio::sync::Notify;
use tokio::time;

use super::bbr::{self, Bbr, PACKET};
use super::socket::{MAX_BURST, Socket};
use super::tuning;

/// A burst is this much time at the pacing rate. Kernel TCP uses the same.
const BURST: Duration = Duration::from_millis(1);
/// A sender that was woken late may catch up on this much time. tokio's timers are up to 2 ms late.
const CATCH_UP: Duration = Duration::from_millis(3);
/// Anything smaller is taken for a bare ack, which is neither paced nor measured.
const SMALLEST_DATA: u64 = 128;
/// No packet fits in this window. quinn does not allow zero.
const SHUT: u64 = 1;
/// A window beyond 32 bits also turns off quinn's own pacing.
const WIDE_OPEN: u64 = 1 << 32;

#[derive(Clone)]
pub struct Congestion(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    socket: Arc<Socket>,
    held_back: Notify,
}

struct State {
    model: Bbr,
    /// When the packets sent so far will have been paid for. The handshake is not paced, and has none.
    free_at: Option<Instant>,
    /// Exact after each ack, and an estimate in between.
    in_flight: u64,
    /// What quinn is told.
    window: u64,
    urgent: Option<Urgent>,
}

/// quinn sends neither an ack nor a close while data waits for the window, so it is opened for them.
#[derive(Clone, Copy, PartialEq)]
enum Urgent {
    /// Two sides that both filled their windows would each wait for the other, until a timeout.
    Ack,
    Close,
}

impl Congestion {
    pub fn new(socket: Arc<Socket>) -> Self {
        let model = Bbr::new(Instant::now());
        let state = State { window: model.window(), model, free_at: None, in_flight: 0, urgent: None };
        Self(Arc::new(Shared { state: Mutex::new(state), socket, held_back: Notify::new() }))
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Bbr) -> T) -> T {
        look(&self.0.state.lock().model)
    }

    /// Opens the window for good, to let a close through.
    pub fn lift(&self) {
        self.update(Instant::now(), |state| state.urgent = Some(Urgent::Close));
    }

    /// This also wakes quinn's task, which then looks at the congestion window again.
    pub fn size_send_window(&self, connection: &Connection) {
        connection.set_send_window(tuning::send_window(self.inspect(Bbr::window)));
    }

    /// Keeps time for a connection while it is held back.
    pub async fn pace(&self, connection: &Connection) -> Infallible {
        self.0.state.lock().free_at = Some(Instant::now());
        // The counts of acks sent and of data packets received, as of the last ack.
        let mut last_ack = (0, 0);
        loop {
            self.0.held_back.notified().await;
            let free_at = self.0.state.lock().free_at.filter(|&at| at > Instant::now());
            time::sleep_until(free_at.unwrap_or_else(|| Instant::now() + BURST).into()).await;

            let stats = connection.stats();
            if stats.frame_tx.acks != last_ack.0 {
                last_ack = (stats.frame_tx.acks, stats.frame_rx.stream);
            }
            let owes_ack = stats.frame_rx.stream - last_ack.1 >= tuning::PACKETS_PER_ACK.into();
            self.update(Instant::now(), |state| {
                state.urgent = state.urgent.or(owes_ack.then_some(Urgent::Ack));
            });
            self.size_send_window(connection);
        }
    }

    /// Makes a change, and works out what may be sent after it.
    fn update(&self, now: Instant, change: impl FnOnce(&mut State)) {
        let state = &mut *self.0.state.lock();
        change(state);
        let burst = (state.model.pacing_rate() * BURST.as_secs_f64()) as u64 / PACKET;
        let burst = if state.urgent.is_some() { 1 } else { burst.clamp(2, MAX_BURST as u64) };
        self.0.socket.set_burst(burst as usize);

        state.window = match state.model.window() {
            _ if state.urgent.is_some() => WIDE_OPEN,
            _ if state.free_at.is_some_and(|at| now < at) => SHUT,
            window if state.in_flight + burst * PACKET < window => WIDE_OPEN,
            // Near the limit, quinn's exact count decides.
            window => window,
        };
        if state.window != WIDE_OPEN {
            self.0.held_back.notify_one();
        }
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
        self.update(now, |state| {
            state.urgent.take_if(|urgent| *urgent == Urgent::Ack);
            if bytes >= SMALLEST_DATA {
                state.model.sent(now);
                state.in_flight += bytes;
                let cost = Duration::from_secs_f64(bytes as f64 / state.model.pacing_rate());
                let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
                state.free_at = state.free_at.map(|at| at.max(earliest) + cost);
            }
        });
    }

    fn on_ack(&mut self, _: Instant, sent: Instant, bytes: u64, _: bool, _: &RttEstimator) {
        self.0.state.lock().model.acked(sent, bytes);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, _: Option<u64>) {
        self.update(now, |state| {
            state.in_flight = in_flight;
            state.model.end_of_ack(now, in_flight, app_limited);
        });
    }

    fn on_congestion_event(&mut self, now: Instant, _: Instant, persistent: bool, bytes: u64) {
        self.update(now, |state| {
            state.in_flight = state.in_flight.saturating_sub(bytes);
            state.model.lost(now, bytes, persistent);
        });
    }

    fn on_mtu_update(&mut self, _: u16) {}

    fn window(&self) -> u64 {
        self.0.state.lock().window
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
