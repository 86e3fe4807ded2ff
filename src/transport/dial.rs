//! Calling a peer: its addresses and both protocols race, and the first to prove the key wins.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};

use super::tls::{Caller, Purpose};
use super::{Address, Failure, HANDSHAKE_TIMEOUT, Proxy, TransportError, discovery, quic, socks, tcp};
use crate::replica::identity::{Identity, PublicId};
use crate::session::stream::Stream;

/// Longer than most round trips, so that the other protocol is seldom tried for nothing.
const HEAD_START: Duration = Duration::from_millis(300);
/// When TCP worked last. Beyond the local network it is less than the round trip that QUIC saves, so
/// QUIC takes over again as soon as it can.
const TCP_HEAD_START: Duration = Duration::from_millis(20);
/// Between addresses: the least that RFC 8305 recommends.
const STAGGER: Duration = Duration::from_millis(100);
/// The timeout counts from the last name resolved. This bounds the whole, with a slow resolver.
const DIAL_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Quic,
    Tcp,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub id: PublicId,
    pub addresses: Vec<Address>,
    pub purpose: Purpose,
    /// The protocol that gets a head start.
    pub prefer: Protocol,
    pub head_start: Duration,
    /// Whether to look for it on the local network too.
    pub nearby: bool,
    /// With one, nothing is sent anywhere else.
    pub proxy: Option<Proxy>,
}

impl Target {
    /// A peer to sync with, by QUIC if that works.
    pub fn new(id: PublicId, addresses: Vec<Address>) -> Self {
        Self {
            id,
            addresses,
            purpose: Purpose::Sync,
            prefer: Protocol::default(),
            head_start: HEAD_START,
            nearby: false,
            proxy: None,
        }
    }

    pub fn try_tcp_first(&mut self) {
        (self.prefer, self.head_start) = (Protocol::Tcp, TCP_HEAD_START);
    }
}

/// A stream to a peer that has proved its key. If the peer does not trust ours, the first read says so.
pub struct Dialed {
    pub stream: Stream,
    pub peer: PublicId,
    pub protocol: Protocol,
}

pub fn dial(identity: &Identity, target: &Target) -> Result<Dialed, TransportError> {
    match &target.proxy {
        Some(proxy) => socks::dial(identity, target, proxy),
        None => race(&Caller::new(identity, &[target.id], target.purpose), target),
    }
}

/// Calls whichever of the `trusted` replicas is served at `address`, to sync.
pub fn dial_any(
    identity: &Identity,
    address: &Address,
    trusted: &[PublicId],
) -> Result<Dialed, TransportError> {
    for wanted in trusted.chunks(Caller::MAX_WANTED) {
        let caller = Caller::new(identity, wanted, Purpose::Sync);
        match race(&caller, &Target::new(wanted[0], vec![address.clone()])) {
            Err(error) if error.failure() == Some(&Failure::WrongKey) => {}
            outcome => return outcome,
        }
    }
    Err(TransportError::Dial(vec![(address.clone(), Failure::WrongKey)]))
}

#[derive(Clone, Copy)]
struct Attempt {
    /// Which of the addresses it came from.
    origin: usize,
    remote: SocketAddr,
    protocol: Protocol,
    due: Instant,
}

enum Report {
    Resolved(usize, io::Result<Vec<SocketAddr>>),
    Discovered(Vec<SocketAddr>),
    Tried(Attempt, Result<(PublicId, Stream), Failure>),
}

fn race(caller: &Caller, target: &Target) -> Result<Dialed, TransportError> {
    let (mut addresses, id) = (target.addresses.clone(), target.id);
    if addresses.is_empty() && !target.nearby {
        return Err(TransportError::NoAddress);
    }
    let (reporter, reports) = crossbeam_channel::unbounded();
    for (origin, address) in addresses.iter().cloned().enumerate() {
        spawn(&reporter, move || Report::Resolved(origin, address.resolve()));
    }
    if target.nearby {
        spawn(&reporter, move || Report::Discovered(discovery::find(id)));
    }

    let start = Instant::now();
    let mut plan = Plan::new(target, start);
    while let Some(wake) = plan.next_wake(Instant::now()) {
        match reports.recv_deadline(wake) {
            Ok(Report::Resolved(origin, remotes)) => plan.resolved(origin, remotes, Instant::now()),
            Ok(Report::Discovered(remotes)) => {
                addresses.extend(remotes.iter().copied().map(Address::from));
                plan.discovered(remotes, Instant::now());
            }
            Ok(Report::Tried(Attempt { remote, protocol, .. }, Ok((peer, stream)))) => {
                tracing::debug!(%remote, ?protocol, elapsed = ?start.elapsed(), "connected");
                return Ok(Dialed { stream, peer, protocol });
            }
            Ok(Report::Tried(attempt, Err(failure))) => {
                tracing::debug!(remote = %attempt.remote, protocol = ?attempt.protocol, "{failure}");
                plan.failed(attempt, failure);
            }
            Err(_) => {}
        }
        while let Some(attempt) = plan.start_next(Instant::now()) {
            let caller = caller.clone();
            let connect = match attempt.protocol {
                Protocol::Quic => quic::connect,
                Protocol::Tcp => tcp::connect,
            };
            spawn(&reporter, move || Report::Tried(attempt, connect(&caller, attempt.remote)));
        }
    }
    let failures = plan.failures.into_iter().map(|failure| failure.unwrap_or(Failure::Silent));
    let failures = Vec::from_iter(addresses.into_iter().zip(failures));
    Err(if failures.is_empty() { TransportError::NotNearby } else { TransportError::dial(failures) })
}

/// Nobody waits for a thread that lost the race; it ends by its own timeout.
fn spawn(reporter: &Sender<Report>, work: impl FnOnce() -> Report + Send + 'static) {
    let reporter = reporter.clone();
    thread::spawn(move || drop(reporter.send(work())));
}

/// Which attempt starts when, and when to give up.
struct Plan {
    prefer: Protocol,
    head_start: Duration,
    start: Instant,
    deadline: Instant,
    resolving: usize,
    running: usize,
    /// The earliest is last.
    waiting: Vec<Attempt>,
    next_free: Instant,
    /// The most telling one for each address.
    failures: Vec<Option<Failure>>,
}

impl Plan {
    fn new(target: &Target, start: Instant) -> Self {
        let addresses = target.addresses.len();
        Self {
            prefer: target.prefer,
            head_start: target.head_start,
            start,
            deadline: start + DIAL_TIMEOUT,
            resolving: addresses + usize::from(target.nearby),
            running: 0,
            waiting: Vec::new(),
            next_free: start,
            failures: vec![None; addresses],
        }
    }

    fn resolved(&mut self, origin: usize, remotes: io::Result<Vec<SocketAddr>>, now: Instant) {
        let remotes = remotes.unwrap_or_else(|error| {
            let is_onion = error.kind() == io::ErrorKind::Unsupported;
            self.failures[origin] =
                Some(if is_onion { Failure::Onion } else { Failure::Unresolved(error.to_string()) });
            Vec::new()
        });
        self.schedule(remotes.into_iter().map(|remote| (origin, remote)), now);
    }

    /// Each becomes an address of its own.
    fn discovered(&mut self, remotes: Vec<SocketAddr>, now: Instant) {
        let first = self.failures.len();
        self.failures.resize(first + remotes.len(), None);
        self.schedule((first..).zip(remotes), now);
    }

    fn schedule(&mut self, remotes: impl Iterator<Item = (usize, SocketAddr)>, now: Instant) {
        self.resolving -= 1;
        if self.resolving == 0 {
            self.deadline = (now + HANDSHAKE_TIMEOUT).min(self.start + DIAL_TIMEOUT);
        }
        for (origin, remote) in remotes {
            let first = self.next_free.max(now);
            self.next_free = first + STAGGER;
            for protocol in [Protocol::Quic, Protocol::Tcp] {
                let due = if protocol == self.prefer { first } else { first + self.head_start };
                self.waiting.push(Attempt { origin, remote, protocol, due });
            }
        }
        self.waiting.sort_by_key(|attempt| std::cmp::Reverse(attempt.due));
    }

    fn failed(&mut self, attempt: Attempt, failure: Failure) {
        self.running -= 1;
        if failure.is_final() {
            self.waiting.retain(|other| other.remote != attempt.remote);
        }
        let known = &mut self.failures[attempt.origin];
        *known = known.take().max(Some(failure));
    }

    /// An attempt starts when it is due, or as soon as there is no other to wait for.
    fn start_next(&mut self, now: Instant) -> Option<Attempt> {
        let attempt = self.waiting.pop_if(|attempt| attempt.due <= now || self.running == 0)?;
        self.running += 1;
        Some(attempt)
    }

    /// `None` when all is lost.
    fn next_wake(&self, now: Instant) -> Option<Instant> {
        let wake = self.waiting.last().map_or(self.deadline, |attempt| attempt.due.min(self.deadline));
        (self.resolving + self.running + self.waiting.len() > 0 && now < self.deadline).then_some(wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(prefer: Protocol, ports: &[u16]) -> (Plan, Instant) {
        let start = Instant::now();
        let mut plan = Plan::new(
            &Target { prefer, ..Target::new(PublicId([0; 32]), vec!["peer".parse().unwrap()]) },
            start,
        );
        plan.resolved(0, Ok(ports.iter().map(|&port| ([127, 0, 0, 1], port).into()).collect()), start);
        (plan, start)
    }

    #[test]
    fn under_silence_all_routes_start_in_turn_and_the_dial_ends() {
        let (mut plan, start) = plan(Protocol::Tcp, &[1, 2]);
        let (mut now, mut started) = (start, Vec::new());
        while let Some(wake) = plan.next_wake(now) {
            now = wake;
            started.extend(
                plan.start_next(now).map(|a| ((now - start).as_millis(), a.remote.port(), a.protocol)),
            );
        }
        use Protocol::{Quic, Tcp};
        assert_eq!(started, [(0, 1, Tcp), (100, 2, Tcp), (300, 1, Quic), (400, 2, Quic)]);
        assert_eq!(now - start, HANDSHAKE_TIMEOUT);
    }

    #[test]
    fn a_failure_starts_the_other_protocol_at_once_unless_the_server_spoke() {
        for (failure, next) in [(Failure::NotListening, Some(Protocol::Tcp)), (Failure::WrongKey, None)] {
            let (mut plan, start) = plan(Protocol::Quic, &[1]);
            let first = plan.start_next(start).unwrap();
            assert!(plan.start_next(start).is_none());
            plan.failed(first, failure);
            assert_eq!(plan.start_next(start).map(|attempt| attempt.protocol), next);
        }
    }
}
