//! What the server does for each caller, over the network or through a control socket.

use std::sync::Arc;
use std::time::Instant;

use super::claim::hold_soon;
use super::control::{Client, Greeting, Request};
use super::served::Served;
use super::standing::Caller;
use super::{Daemon, pairing, remarks};
use crate::dag::printable;
use crate::exchange::{self, Other};
use crate::folder::Progress;
use crate::replica::Held;
use crate::replica::identity::PublicId;
use crate::session::stream::Stream;
use crate::session::{self, Report};
use crate::transport::line::{self, Opening};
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
            (Purpose::Sync, (None, Ok(()))) if self.watches() && served.hub.was_refused(id) => {}
            (Purpose::Sync, (None, Ok(()))) => {
                tracing::warn!("refused a stranger; `puente peer add NAME {id}` trusts it")
            }
            (Purpose::Sync, (Some(name), Err(error))) => {
                log(&name, Instant::now(), &Err(refuse(incoming.admit(), progress, error)))
            }
            (Purpose::Sync, (Some(name), Ok(()))) => {
                let caller = Caller { id, name, by_key: true, read_only: false };
                self.attend(served, &caller, incoming.admit(), progress)
            }
        }
    }

    /// Serves one session, or a line if that is what the caller wants. One that is not welcome gets no
    /// line, and is told why as in a session.
    fn attend(self: &Arc<Self>, served: &Served, caller: &Caller, stream: Stream, progress: &Progress) {
        let (began, is_welcome) = (Instant::now(), served.welcomes(caller));
        let opening =
            if is_welcome { self.hear_opening(stream, progress) } else { Ok(Opening::Session(stream)) };
        let outcome = match opening {
            Ok(Opening::Line(line)) => return self.serve_line(served, caller, line, progress),
            Ok(Opening::Session(stream)) => self.answer_session(served, caller, progress, stream),
            Err(error) => Err(error),
        };
        served.hub.guest_left(caller.id, &outcome);
        if is_welcome || !self.watches() || !served.hub.was_refused(caller.id) {
            log(&caller.name, began, &outcome);
        }
    }

    fn hear_opening(&self, stream: Stream, progress: &Progress) -> Result<Opening> {
        let (run, cut) = (self.run, stream.cut.clone());
        let heard = progress.unless_cancelled(move || line::consider(stream, run));
        heard.inspect_err(|_| cut())?.map_err(Error::Disconnected)
    }

    pub(super) fn answer_session(
        self: &Arc<Self>,
        served: &Served,
        caller: &Caller,
        progress: &Progress,
        stream: Stream,
    ) -> Result<Report> {
        let hold = || hold_soon(&served.replica, Some(self), progress);
        exchange::attend(&served.replica, hold, caller.other(), progress, stream)
    }

    /// Whoever can reach the socket can read all of `.puente`, and needs no key.
    pub(super) fn attend_local(self: &Arc<Self>, held: Arc<Held>, mut client: Client, progress: &Progress) {
        // `peer add` and `peer remove` call only for this. A list that cannot be read is reported on use.
        let Some(served) = self.serving(&held.replica) else { return };
        served.read_peers().ok();
        // A store that cannot be read is reported by whatever the client asks for.
        let greeting =
            Greeting { listening: self.address().to_string(), writers: held.writers().unwrap_or_default() };
        // Whatever follows finds its replica anew, and may have to reopen it.
        drop(held);
        let unkeyed = |id, name: String, read_only| Caller {
            id,
            name: printable(name.as_bytes()),
            by_key: false,
            read_only,
        };
        match client.greet(&greeting) {
            Ok(Request::Session { id, name }) => {
                let _span = tracing::info_span!("session", replica = %served.replica.name()).entered();
                self.attend(served, &unkeyed(id, name, false), pipe::from_unix(client.0), progress);
            }
            Ok(Request::Login { caller: Card { id, name }, read_only, stream }) => {
                let _span =
                    tracing::info_span!("session", replica = %served.replica.name(), from = "ssh").entered();
                self.attend(served, &unkeyed(id, name, read_only), stream, progress);
            }
            Ok(Request::Run(invocation)) if client.may_command() => {
                client.attend(progress, || (self.handler)(invocation, self, progress));
            }
            Ok(Request::Run(_)) => tracing::warn!("refused a command from another user"),
            Err(error) => tracing::debug!("a local client made no request: {error}"),
        }
        self.stir(&served.replica);
    }
}

fn log(peer: &str, began: Instant, outcome: &Result<Report>) {
    match outcome {
        Ok(report) => {
            remarks::warn(&report.here.notices, &report.here.problems);
            log_report(peer, report, began);
        }
        Err(error) => tracing::warn!("the session with {peer} failed: {error}"),
    }
}

pub(super) fn log_report(peer: &str, report: &Report, began: Instant) {
    tracing::info!(
        changed_here = report.here.counts.total(),
        changed_there = report.there.counts.total(),
        conflicts = report.here.conflicts,
        bytes_sent = report.traffic.bytes_sent,
        bytes_received = report.traffic.bytes_received,
        milliseconds = began.elapsed().as_millis() as u64,
        "{} with {peer}",
        if report.sync_id == 0 { "compared" } else { "synced" },
    );
}
