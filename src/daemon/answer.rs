//! What the server does for each caller, over the network or through a control socket.

use std::sync::Arc;
use std::time::Instant;

use super::claim::hold_soon;
use super::control::{Client, Greeting, Request};
use super::served::Served;
use super::{Daemon, pairing};
use crate::dag::printable;
use crate::exchange::{self, Other};
use crate::folder::{Problem, Progress};
use crate::replica::Held;
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;
use crate::session::{self, Report};
use crate::transport::ssh::message::Card;
use crate::transport::{Incoming, Purpose, pipe};
use crate::{Error, Result};

/// Answers one session for a replica that this process serves. The caller is `name` unless the peer list
/// says otherwise.
pub fn answer(held: &Held, id: PublicId, name: &str, progress: &Progress, stream: Stream) -> Result<Report> {
    exchange::attend(&held.replica, || Ok(held), Other::new(Some(id), name), progress, stream)
}

fn refuse(stream: Stream, progress: &Progress, error: Error) -> Error {
    session::refuse(stream, progress, &error);
    error
}

impl Daemon {
    pub(super) fn attend_remote(self: &Arc<Self>, incoming: Incoming, progress: &Progress) {
        let Incoming { peer: id, remote, purpose, .. } = incoming;
        let Some(served) = self.folders.iter().find(|served| served.replica.id() == incoming.replica) else {
            return;
        };
        let _span =
            tracing::info_span!("session", replica = %served.replica.name(), from = %remote).entered();
        match (purpose, served.recognise(id)) {
            (Purpose::Join, _) => {
                match served.in_place().and_then(|it| pairing::admit(&it, id, incoming.admit())) {
                    Ok(Some(name)) => tracing::info!("{name} joined, with the id {id}"),
                    Ok(None) => tracing::warn!("refused a ticket that is unknown, used or expired"),
                    Err(error) => tracing::warn!("a join failed: {error}"),
                }
            }
            (Purpose::Sync, (None, Err(error))) => tracing::warn!("refused {id}: {error}"),
            (Purpose::Sync, (None, Ok(()))) => {
                tracing::warn!("refused a stranger; `puente peer add NAME {id}` trusts it")
            }
            (Purpose::Sync, (Some(name), read)) => {
                let stream = incoming.admit();
                log(&name, || match read.and_then(|()| hold_soon(&served.replica, Some(self), progress)) {
                    Ok(held) => answer(&held, id, &name, progress, stream),
                    Err(error) => Err(refuse(stream, progress, error)),
                });
            }
        }
    }

    /// Whoever can reach the socket can read all of `.puente`, and needs no key.
    pub(super) fn attend_local(self: &Arc<Self>, held: Arc<Held>, mut client: Client, progress: &Progress) {
        // `peer add` and `peer remove` call only for this. A list that cannot be read is reported on use.
        self.serving(&held.replica).map(Served::read_peers);
        // A store that cannot be read is reported by whatever the client asks for.
        let greeting =
            Greeting { listening: self.address().to_string(), writers: held.writers().unwrap_or_default() };
        match client.greet(&greeting) {
            Ok(Request::Session { id, name }) => {
                let _span = tracing::info_span!("session", replica = %held.replica.name()).entered();
                let name = printable(name.as_bytes());
                log(&name, || answer(&held, id, &name, progress, pipe::from_unix(client.0)));
            }
            Ok(Request::Login { caller: Card { id, name }, read_only, stream }) => {
                let _span =
                    tracing::info_span!("session", replica = %held.replica.name(), from = "ssh").entered();
                let name = printable(name.as_bytes());
                let caller = Other { read_only, ..Other::new(Some(id), &name) };
                log(&name, || exchange::attend(&held.replica, || Ok(&*held), caller, progress, stream));
            }
            Ok(Request::Run(invocation)) if client.may_command() => {
                // The command finds its replica anew, and may have to reopen it.
                drop(held);
                client.attend(progress, || (self.handler)(invocation, self, progress));
            }
            Ok(Request::Run(_)) => tracing::warn!("refused a command from another user"),
            Err(error) => tracing::debug!("a local client made no request: {error}"),
        }
    }
}

fn log(peer: &str, session: impl FnOnce() -> Result<Report>) {
    let started = Instant::now();
    let report = match session() {
        Ok(report) => report,
        Err(error) => return tracing::warn!("the session with {peer} failed: {error}"),
    };
    report.here.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    report.here.problems.iter().for_each(|Problem { path, cause }| tracing::warn!("{path}: {cause}"));
    tracing::info!(
        changed_here = report.here.counts.total(),
        changed_there = report.there.counts.total(),
        conflicts = report.here.conflicts,
        bytes_sent = report.traffic.bytes_sent,
        bytes_received = report.traffic.bytes_received,
        milliseconds = started.elapsed().as_millis(),
        "{} with {peer}",
        if report.sync_id == 0 { "compared" } else { "synced" },
    );
}
