//! Answers QUIC callers, within the gate's limits.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::thread::JoinHandle;

use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Incoming, ServerConfig};
use tokio::task::JoinSet;

use super::congestion::Congestion;
use super::link::{Link, REFUSED};
use super::socket::Socket;
use super::stream::{self, Side};
use super::tuning;
use crate::session::stream::Stream;
use crate::transport::Failure;
use crate::transport::error::Ended;
use crate::transport::gate::{Gate, Pending};

/// Serves until the gate is closed and the last connection has ended.
pub fn serve(
    udp: UdpSocket,
    tls: Arc<rustls::ServerConfig>,
    gate: Arc<Gate>,
    secret: Option<&[u8]>,
) -> io::Result<JoinHandle<()>> {
    let tls = QuicServerConfig::try_from(tls).expect("the provider has AES-128-GCM");
    let config = ServerConfig::with_crypto(Arc::new(tls));
    let (runtime, socket, endpoint) = super::open(udp, Some((config.clone(), secret)))?;
    let server = Arc::new(Server { socket, config, gate });
    super::run(runtime, async move {
        let mut callers = JoinSet::new();
        loop {
            tokio::select! {
                Some(incoming) = endpoint.accept() => drop(callers.spawn(server.clone().attend(incoming))),
                Some(_) = callers.join_next() => {}
                () = server.gate.closed(), if callers.is_empty() => return,
            }
        }
    })
}

struct Server {
    socket: Arc<Socket>,
    config: ServerConfig,
    gate: Arc<Gate>,
}

impl Server {
    async fn attend(self: Arc<Self>, incoming: Incoming) {
        let remote = incoming.remote_address();
        if self.gate.is_crowded() && !incoming.remote_address_validated() && incoming.may_retry() {
            incoming.retry().ok();
        } else if let Err(failure) = self.answer(incoming).await {
            tracing::debug!(%remote, "{failure}");
        }
    }

    /// Lasts as long as the connection.
    async fn answer(&self, incoming: Incoming) -> Result<(), Failure> {
        let Some(entry) = self.gate.enter().filter(|_| !self.gate.is_closed()) else {
            incoming.refuse();
            return Err(Failure::Busy);
        };
        let congestion = Congestion::new(self.socket.clone());
        let mut config = self.config.clone();
        config.transport_config(tuning::transport(incoming.remote_address(), &congestion));
        let connecting = incoming.accept_with(Arc::new(config))?;
        let (link, ends, carry) = Link::establish(connecting, congestion).await?;
        drop(entry.handshake);

        let greeting = link.greeting().ok_or(Failure::WrongKey)?;
        // The slot is free only when both the stream and the connection are done.
        let slot = Arc::new(entry.connection);
        let stream = stream::open(link.clone(), ends, Side::Server { _slot: slot.clone() });
        self.gate.announce(greeting, link.remote, Box::new(Unjudged { link, stream: Some(stream) }));
        carry.await;
        Ok(())
    }
}

struct Unjudged {
    link: Arc<Link>,
    stream: Option<Stream>,
}

impl Pending for Unjudged {
    fn admit(mut self: Box<Self>) -> Stream {
        self.stream.take().expect("a connection is judged once")
    }
}

impl Drop for Unjudged {
    fn drop(&mut self) {
        if self.stream.is_some() {
            self.link.close(REFUSED, Ended::Refused);
        }
    }
}
