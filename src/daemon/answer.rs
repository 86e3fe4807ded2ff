//! What the server does for each caller, over the network or through a control socket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::control::{Client, Greeting, Request};
use super::served::Served;
use super::{Access, Daemon, claim, pairing};
use crate::dag::printable;
use crate::folder::{Problem, Progress};
use crate::replica::Held;
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;
use crate::session::{self, Party, Report};
use crate::transport::ssh::message::Card;
use crate::transport::{Incoming, Purpose, pipe};
use crate::{Error, Result};

/// How long a session waits to reopen a folder. Whoever has the lock may be waiting for the caller's
/// own server, so this must end.
const REOPEN_PATIENCE: Duration = Duration::from_secs(5);

/// Answers one session of the replica `id`, which is `name` unless the peer list says otherwise.
/// The settings and the peer list count as they are now.
pub fn answer(held: &Held, id: PublicId, name: &str, progress: &Progress, stream: Stream) -> Result<Report> {
    answer_as(held, id, name, false, progress, stream)
}

/// Like [`answer`], for a caller that may be `read_only` whatever the peer list says.
pub(super) fn answer_as(
    held: &Held,
    id: PublicId,
    name: &str,
    read_only: bool,
    progress: &Progress,
    stream: Stream,
) -> Result<Report> {
    let (rules, peers) = match held.replica.rules().and_then(|rules| Ok((rules, held.replica.peers()?))) {
        Ok(settings) => settings,
        Err(error) => return Err(refuse(stream, progress, error)),
    };
    let peer = peers.with_id(id);
    let party =
        Party { folder: &held.folder, rules: &rules, progress, peer: peer.map_or(name, |peer| &peer.name) };
    held.review_addresses();
    let outcome = session::answer(&party, read_only || peer.is_some_and(|peer| peer.read_only), stream);
    held.review_addresses();
    match &outcome {
        Ok(Report { sync_id: 0, .. }) => {}
        Ok(report) => held.replica.note_contact(id, report.writer_there, shortfall(report)),
        Err(error) => held.replica.note_contact(id, None, Some(error.to_string())),
    }
    outcome
}

/// Why a sync that ran to its end was no success. Conflicts do not count: they were synced.
pub fn shortfall(report: &Report) -> Option<String> {
    match report.here.problems.iter().chain(&report.there.problems).next() {
        Some(Problem { path, cause }) => Some(format!("not every path was synced; {path}: {cause}")),
        None => report.refused.then(|| "the peer takes no changes from this replica".into()),
    }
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
                log(&name, || match read.and_then(|()| self.hold(served, progress)) {
                    Ok(held) => answer(&held, id, &name, progress, stream),
                    Err(error) => Err(refuse(stream, progress, error)),
                });
            }
        }
    }

    fn hold(self: &Arc<Self>, served: &Served, progress: &Progress) -> Result<Arc<Held>> {
        let (path, deadline) = (served.replica.path(), Instant::now() + REOPEN_PATIENCE);
        let on_wait = |_: &_| {
            if Instant::now() < deadline { progress.check() } else { Err(Error::Locked(path.into())) }
        };
        match claim([&served.replica], Some(self), on_wait)? {
            [Access::Held(held)] => Ok(held),
            [Access::Served(_)] => Err(Error::Locked(path.into())),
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
                log(&name, || answer_as(&held, id, &name, read_only, progress, stream));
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
