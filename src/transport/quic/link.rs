//! The life of one QUIC connection: its handshake, the delivery of what is sent, and why it ended.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quinn::crypto::rustls::HandshakeData;
use quinn::{Connecting, Connection, ConnectionError, SendStream, TransportErrorCode, VarInt};
use rustls::pki_types::CertificateDer;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::{task, time};

use super::congestion::Congestion;
use super::tuning;
use crate::replica::identity::PublicId;
use crate::transport::error::Ended;
use crate::transport::gate::Greeting;
use crate::transport::{Failure, HANDSHAKE_TIMEOUT, LINGER, tls};

// The codes that a connection is closed with.
/// quinn closes a dropped connection with 0, so that must not stand for a clean end.
pub const CUT: VarInt = VarInt::from_u32(0);
/// All that the closing side sent has been acknowledged.
const DONE: VarInt = VarInt::from_u32(1);
pub const REFUSED: VarInt = VarInt::from_u32(2);

pub struct Link {
    pub connection: Connection,
    /// Where the peer was during the handshake.
    pub remote: SocketAddr,
    pub congestion: Congestion,
    pub runtime: Handle,
    /// Why this side closed the connection. quinn only remembers that it did.
    closed_here: OnceLock<Ended>,
}

/// What the blocking side holds of a link.
pub struct Ends {
    /// Dropping it ends our stream. It is closed if the peer reads no more.
    pub outbox: mpsc::Sender<Vec<u8>>,
    /// Once this is dropped, the connection closes as soon as all that was sent is acknowledged.
    pub in_use: Hold,
}

/// Carries no values. The sender's `closed` waits until every one of these is dropped.
pub type Hold = watch::Receiver<()>;

impl Link {
    /// Completes the handshake. The future that comes with the link carries it until it has ended.
    pub async fn establish(
        connecting: Connecting,
        congestion: Congestion,
    ) -> Result<(Arc<Self>, Ends, impl Future<Output = ()>), Failure> {
        let handshake = async {
            let connection = connecting.await?;
            // The peer may have closed already. What it said is then still to be read.
            Ok::<_, Failure>((connection.open_uni().await.ok(), connection))
        };
        let (outgoing, connection) =
            time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| Failure::Silent)??;
        connection.set_receive_window(tuning::receive_window(connection.rtt()));

        let (remote, runtime) = (connection.remote_address(), Handle::current());
        let link = Arc::new(Self { connection, remote, congestion, runtime, closed_here: OnceLock::new() });
        let (outbox, queued) = mpsc::channel(1);
        let (users, in_use) = watch::channel(());
        Ok((link.clone(), Ends { outbox, in_use }, link.carry(outgoing, queued, users)))
    }

    async fn carry(
        self: Arc<Self>,
        outgoing: Option<SendStream>,
        queued: mpsc::Receiver<Vec<u8>>,
        users: watch::Sender<()>,
    ) {
        let finish = async {
            if let Some(outgoing) = outgoing {
                tokio::select! {
                    _ = outgoing.stopped() => {}
                    () = self.deliver(outgoing, queued) => {}
                }
            }
            users.closed().await;
            self.close(DONE, Ended::Closed);
        };
        let give_up = async {
            users.closed().await;
            time::sleep(LINGER).await;
            self.close(CUT, Ended::Cut);
        };
        tokio::select! {
            _ = self.connection.closed() => {}
            never = self.congestion.pace(&self.connection) => match never {},
            () = finish => {}
            () = give_up => {}
        }
        // The runtime may end with this task. quinn's own task, already woken, must first send the close.
        task::yield_now().await;

        let path = self.connection.stats().path;
        tracing::debug!(
            remote = %self.remote,
            packets = path.sent_packets,
            lost = path.lost_packets,
            mtu = path.current_mtu,
            rtt = ?path.rtt,
            "{}",
            self.ended().unwrap_or(Ended::Closed)
        );
    }

    /// Returns when the last byte is acknowledged, or can no longer be. That is often a round trip before
    /// the end of the stream is, and a close with [`DONE`] tells the peer as much.
    async fn deliver(&self, mut outgoing: SendStream, mut queued: mpsc::Receiver<Vec<u8>>) {
        let unacked = watch::Sender::new(());
        while let Some(bytes) = queued.recv().await {
            self.congestion.size_send_window(&self.connection);
            let bytes = Bytes::from_owner(Unacked { bytes, _hold: unacked.subscribe() });
            if outgoing.write_chunk(bytes).await.is_err() {
                return;
            }
        }
        outgoing.finish().ok();
        unacked.closed().await;
    }

    pub fn peer(&self) -> Option<PublicId> {
        let presented = self.connection.peer_identity()?;
        tls::presented_id(presented.downcast_ref::<Vec<CertificateDer<'static>>>()?.first()?)
    }

    pub fn greeting(&self) -> Option<Greeting> {
        let hello = self.connection.handshake_data()?.downcast::<HandshakeData>().ok()?;
        Some(Greeting { peer: self.peer()?, server_name: hello.server_name?, alpn: hello.protocol? })
    }

    /// Does nothing if the connection has ended, so the first reason stands.
    pub fn close(&self, code: VarInt, why: Ended) {
        if self.connection.close_reason().is_none() && self.closed_here.set(why).is_ok() {
            self.congestion.lift();
            self.connection.close(code, &[]);
        }
    }

    pub fn is_closed_here(&self) -> bool {
        self.closed_here.get().is_some()
    }

    pub fn ended(&self) -> Option<Ended> {
        let error = self.connection.close_reason()?;
        Some(self.closed_here.get().cloned().unwrap_or_else(|| error.into()))
    }
}

/// quinn drops these bytes once they are acknowledged, and has no other way to tell of that.
struct Unacked {
    bytes: Vec<u8>,
    _hold: Hold,
}

impl AsRef<[u8]> for Unacked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// What ended a connection that was open.
impl From<ConnectionError> for Ended {
    fn from(error: ConnectionError) -> Self {
        match error {
            ConnectionError::ApplicationClosed(close) if close.error_code == DONE => Self::Closed,
            ConnectionError::ApplicationClosed(close) if close.error_code == REFUSED => Self::Refused,
            ConnectionError::ApplicationClosed(_) => Self::Cut,
            ConnectionError::TimedOut => Self::Vanished,
            _ => Self::Broken(Failure::Network(printable(&error))),
        }
    }
}

/// What ended a handshake.
impl From<ConnectionError> for Failure {
    fn from(error: ConnectionError) -> Self {
        let code = match &error {
            ConnectionError::ConnectionClosed(close) => Some(close.error_code),
            ConnectionError::TransportError(error) => Some(error.code),
            _ => None,
        };
        if code == Some(TransportErrorCode::CONNECTION_REFUSED) {
            return Self::Busy;
        }
        // The codes from 0x100 stand for TLS alerts.
        let alert = code.and_then(|code| u8::try_from(u64::from(code).checked_sub(0x100)?).ok());
        alert
            .and_then(|alert| tls::failure(alert.into()))
            .unwrap_or_else(|| Self::Handshake(printable(&error)))
    }
}

/// The text may quote the peer.
fn printable(error: &ConnectionError) -> String {
    error.to_string().escape_debug().collect()
}
