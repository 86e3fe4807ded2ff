//! One QUIC connection, shared by the driver and the two halves of its stream.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use std::{io, slice};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use quinn_proto::crypto::rustls::HandshakeData;
use quinn_proto::{
    Connection, ConnectionError, ConnectionEvent, Dir, EndpointEvent, Event, ReadError, StreamEvent,
    StreamId, TransportErrorCode, VarInt, WriteError,
};
use rustls::pki_types::CertificateDer;

use super::congestion::{Congestion, Pacer};
use super::{Socket, tuning};
use crate::replica::identity::PublicId;
use crate::session::stream::Capacity;
use crate::transport::error::Ended;
use crate::transport::gate::Greeting;
use crate::transport::{Failure, HANDSHAKE_TIMEOUT, LINGER, capacity, tls};

// The codes that a connection is closed with.
/// All that the closing side sent has been acknowledged.
const DONE: u32 = 0;
const CUT: u32 = 1;
const REFUSED: u32 = 2;

pub struct Link {
    state: Mutex<State>,
    socket: Arc<Socket>,
    readable: Condvar,
    /// The outbox is empty, or the phase has changed.
    writable: Condvar,
}

struct State {
    connection: Connection,
    pacer: Pacer,
    phase: Phase,
    /// Whether the handshake ever completed.
    established: bool,
    /// Our stream, from the moment that the peer allows one.
    outgoing: Option<StreamId>,
    /// What the send window has no room for yet.
    outbox: Bytes,
    /// A second handle on the last bytes sent. quinn drops its own once all are acknowledged.
    last_sent: Option<Bytes>,
    /// The stream ends after the outbox.
    finishing: bool,
    /// The peer reads no more.
    stopped: bool,
    /// When the driver will next look, unless it is woken.
    alarm: Option<Instant>,
}

enum Phase {
    Handshaking {
        deadline: Instant,
    },
    Open,
    /// Both halves are dropped, and the last bytes are on their way.
    Lingering {
        deadline: Instant,
    },
    Ended(Ended),
}

/// What the driver needs to know.
pub struct Status {
    pub established: bool,
    pub open: bool,
    /// Even a late packet needs no answer now.
    pub drained: bool,
    pub deadline: Option<Instant>,
}

impl Link {
    pub fn new(
        connection: Connection,
        congestion: Congestion,
        socket: Arc<Socket>,
        now: Instant,
    ) -> Arc<Self> {
        let state = State {
            connection,
            pacer: Pacer::new(congestion, now),
            phase: Phase::Handshaking { deadline: now + HANDSHAKE_TIMEOUT },
            established: false,
            outgoing: None,
            outbox: Bytes::new(),
            last_sent: None,
            finishing: false,
            stopped: false,
            alarm: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            socket,
            readable: Condvar::new(),
            writable: Condvar::new(),
        })
    }

    pub fn receive(&self, event: ConnectionEvent) {
        self.state.lock().connection.handle_event(event);
    }

    /// The driver's turn, after packets have arrived or time has passed.
    pub fn tend(
        &self,
        fault: Option<io::Error>,
        mut endpoint: impl FnMut(EndpointEvent) -> Option<ConnectionEvent>,
    ) -> Status {
        let state = &mut *self.state.lock();
        state.connection.handle_timeout(Instant::now());
        self.advance(state);
        // Routes come and go under an open connection, but a closed port means that the server is gone.
        if let Some(fault) =
            fault.filter(|fault| !state.established || fault.kind() == io::ErrorKind::ConnectionRefused)
        {
            state.close(CUT, Ended::Broken(fault.into()));
            self.advance(state);
        }
        while let Some(event) = state.connection.poll_endpoint_events() {
            if let Some(answer) = endpoint(event) {
                state.connection.handle_event(answer);
            }
        }
        state.alarm = state.deadline();
        Status {
            established: state.established,
            open: !matches!(state.phase, Phase::Ended(_)),
            drained: state.connection.is_drained(),
            deadline: state.alarm,
        }
    }

    /// Does all that has become possible, and wakes whoever waited for it.
    fn advance(&self, state: &mut State) {
        let has_news = state.absorb_events();
        state.fill_stream();
        state.close_if_due();
        state.pacer.transmit(&mut state.connection, &self.socket);

        let has_ended = matches!(state.phase, Phase::Ended(_));
        if has_news || has_ended {
            self.readable.notify_all();
        }
        let is_writable = matches!(state.phase, Phase::Open) && state.outbox.is_empty();
        if is_writable || has_ended {
            self.writable.notify_all();
        }
    }

    /// Like [`Self::advance`], from a thread other than the driver's.
    fn advance_and_rearm(&self, state: &mut State) {
        self.advance(state);
        let deadline = state.deadline();
        if deadline.is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            state.alarm = deadline;
            self.socket.wake();
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        self.advance_and_rearm(state);
    }

    pub fn await_handshake(&self) -> Result<PublicId, Failure> {
        let mut state = self.state.lock();
        self.writable.wait_while(&mut state, |state| matches!(state.phase, Phase::Handshaking { .. }));
        match &state.phase {
            _ if state.established => state.peer().ok_or(Failure::WrongKey),
            Phase::Ended(Ended::Broken(failure)) => Err(failure.clone()),
            _ => Err(Failure::Handshake("the other side hung up".into())),
        }
    }

    pub fn greeting(&self) -> Option<(Greeting, SocketAddr)> {
        let state = self.state.lock();
        let hello = state.connection.crypto_session().handshake_data()?.downcast::<HandshakeData>().ok()?;
        let greeting =
            Greeting { peer: state.peer()?, server_name: hello.server_name?, alpn: hello.protocol? };
        Some((greeting, state.connection.remote_address()))
    }

    /// Waits for data, and appends about `limit` bytes of it at most. Returns false at the end of the stream.
    pub fn read(&self, pieces: &mut VecDeque<Bytes>, limit: usize) -> io::Result<bool> {
        let mut state = self.state.lock();
        loop {
            let goes_on = state.take_received(pieces, limit)?;
            if !pieces.is_empty() || !goes_on {
                // Reading may have opened the peer's window.
                self.advance_and_rearm(&mut state);
                return Ok(goes_on);
            }
            match &state.phase {
                Phase::Ended(Ended::Closed) => return Ok(false),
                Phase::Ended(ended) => return Err(ended.clone().into()),
                _ => self.readable.wait(&mut state),
            }
        }
    }

    pub fn send(&self, bytes: Bytes) -> io::Result<()> {
        let mut state = self.state.lock();
        self.writable
            .wait_while(&mut state, |state| matches!(state.phase, Phase::Open) && !state.outbox.is_empty());
        match &state.phase {
            Phase::Ended(ended) => return Err(ended.clone().into()),
            _ if state.stopped => return Err(Ended::Closed.into()),
            _ if bytes.is_empty() => return Ok(()),
            _ => {}
        }
        state.last_sent = Some(bytes.clone());
        state.outbox = bytes;
        self.advance_and_rearm(&mut state);
        Ok(())
    }

    pub fn capacity(&self) -> Capacity {
        let state = self.state.lock();
        let model = state.pacer.congestion.model();
        capacity(
            state.connection.remote_address(),
            model.capacity(),
            state.connection.min_rtt(),
            model.delivered(),
        )
    }

    pub fn stop_sending(&self) {
        self.change(|state| state.finishing = true);
    }

    pub fn stop_reading(&self) {
        self.change(|state| {
            let incoming = state.incoming();
            // This fails only if the stream has ended anyway.
            state.connection.recv_stream(incoming).stop(DONE.into()).ok();
        });
    }

    /// Closes the connection as soon as all that was sent is acknowledged.
    pub fn linger(&self) {
        self.change(|state| {
            if matches!(state.phase, Phase::Open) {
                state.phase = Phase::Lingering { deadline: Instant::now() + LINGER };
            }
        });
    }

    pub fn await_end(&self) {
        self.writable.wait_while(&mut self.state.lock(), |state| !matches!(state.phase, Phase::Ended(_)));
    }

    pub fn cut(&self) {
        self.change(|state| state.close(CUT, Ended::Cut));
    }

    pub fn refuse(&self) {
        self.change(|state| state.close(REFUSED, Ended::Refused));
    }
}

impl State {
    fn incoming(&self) -> StreamId {
        StreamId::new(!self.connection.side(), Dir::Uni, 0)
    }

    fn peer(&self) -> Option<PublicId> {
        let presented = self.connection.crypto_session().peer_identity()?;
        tls::presented_id(presented.downcast_ref::<Vec<CertificateDer<'static>>>()?.first()?)
    }

    fn deadline(&mut self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Handshaking { deadline } | Phase::Lingering { deadline } => Some(deadline),
            Phase::Open | Phase::Ended(_) => None,
        };
        [phase, self.connection.poll_timeout(), self.pacer.deadline()].into_iter().flatten().min()
    }

    /// Returns whether there may be more to read.
    fn absorb_events(&mut self) -> bool {
        let mut has_news = false;
        while let Some(event) = self.connection.poll() {
            match event {
                Event::Connected if matches!(self.phase, Phase::Handshaking { .. }) => {
                    (self.phase, self.established) = (Phase::Open, true);
                    self.connection.set_receive_window(tuning::receive_window(self.connection.rtt()));
                }
                Event::ConnectionLost { reason } if !matches!(self.phase, Phase::Ended(_)) => {
                    self.end(explain(reason, self.established));
                }
                Event::Stream(StreamEvent::Opened { .. } | StreamEvent::Readable { .. }) => has_news = true,
                Event::Stream(StreamEvent::Stopped { .. }) => self.stopped = true,
                _ => {}
            }
        }
        has_news
    }

    fn fill_stream(&mut self) {
        // It is opened during the handshake, so that it exists before the peer can name it.
        self.outgoing = self.outgoing.or_else(|| self.connection.streams().open(Dir::Uni));
        let Some(id) = self.outgoing else { return };
        if !self.outbox.is_empty() {
            self.connection.set_send_window(tuning::send_window(self.connection.congestion_state().window()));
            let written = self.connection.send_stream(id).write_chunks(slice::from_mut(&mut self.outbox));
            self.stopped |= matches!(written, Err(WriteError::Stopped(_) | WriteError::ClosedStream));
        }
        if self.stopped || self.outbox.is_empty() {
            self.outbox = Bytes::new();
            if std::mem::take(&mut self.finishing) {
                self.connection.send_stream(id).finish().ok();
            }
        }
    }

    /// Returns whether the stream goes on after what was taken.
    fn take_received(&mut self, pieces: &mut VecDeque<Bytes>, limit: usize) -> io::Result<bool> {
        let incoming = self.incoming();
        let mut stream = self.connection.recv_stream(incoming);
        let mut chunks = stream.read(true).map_err(|_| Ended::Cut)?;
        let mut taken = 0;
        while taken < limit {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    taken += chunk.bytes.len();
                    pieces.push_back(chunk.bytes);
                }
                Ok(None) => return Ok(false),
                Err(ReadError::Blocked) => break,
                Err(ReadError::Reset(_)) => return Err(Ended::Cut.into()),
            }
        }
        Ok(true)
    }

    fn close_if_due(&mut self) {
        let is_delivered = || self.stopped || self.last_sent.as_ref().is_none_or(Bytes::is_unique);
        match self.phase {
            Phase::Lingering { .. } if is_delivered() => self.close(DONE, Ended::Closed),
            Phase::Lingering { deadline } if Instant::now() >= deadline => self.close(CUT, Ended::Cut),
            Phase::Handshaking { deadline } if Instant::now() >= deadline => {
                self.close(CUT, Ended::Broken(Failure::Silent));
            }
            _ => {}
        }
    }

    fn close(&mut self, code: u32, why: Ended) {
        if !matches!(self.phase, Phase::Ended(_)) {
            self.connection.close(Instant::now(), VarInt::from_u32(code), Bytes::new());
            self.end(why);
        }
    }

    fn end(&mut self, why: Ended) {
        let path = self.connection.stats().path;
        tracing::debug!(
            remote = %self.connection.remote_address(),
            packets = path.sent_packets,
            lost = path.lost_packets,
            mtu = path.current_mtu,
            rtt = ?path.rtt,
            "{why}"
        );
        self.phase = Phase::Ended(why);
    }
}

fn explain(error: ConnectionError, established: bool) -> Ended {
    let code = match &error {
        ConnectionError::ApplicationClosed(close) => {
            return match u32::try_from(close.error_code.into_inner()) {
                Ok(DONE) => Ended::Closed,
                Ok(REFUSED) => Ended::Refused,
                _ => Ended::Cut,
            };
        }
        ConnectionError::TimedOut => return Ended::Vanished,
        ConnectionError::ConnectionClosed(close) => Some(close.error_code),
        ConnectionError::TransportError(error) => Some(error.code),
        _ => None,
    };
    // The codes from 0x100 stand for TLS alerts.
    let alert = code.and_then(|code| u8::try_from(u64::from(code).checked_sub(0x100)?).ok());
    Ended::Broken(match alert.and_then(|alert| tls::failure(alert.into())) {
        _ if established => Failure::Network(error.to_string().escape_debug().collect()),
        _ if code == Some(TransportErrorCode::CONNECTION_REFUSED) => Failure::Busy,
        Some(failure) => failure,
        None => Failure::Handshake(error.to_string().escape_debug().collect()),
    })
}
