//! The threads that sync with one peer: over a line, or by a visit to its directory or drop box.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Hub;
use super::agenda::{Ending, LONGEST_RETRY, News};
use super::tie::Tie;
use crate::daemon::Daemon;
use crate::daemon::answer::log_report;
use crate::daemon::claim::hold_soon;
use crate::daemon::served::Served;
use crate::exchange::{self, Other};
use crate::folder::watch::Stir;
use crate::folder::{Cause, Progress};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Location, Peer};
use crate::session::stream::Stream;
use crate::session::{self, Options, Report};
use crate::transport::line::{self, Line, Turn};
use crate::transport::reach;
use crate::{Error, Result};

/// A line that ends sooner than this has not shown that dialing again at once would help.
const STEADY: Duration = Duration::from_secs(10);
/// Each visit to a drop box leaves a file there, so changes gather for this long.
const BOX_PAUSE: Duration = Duration::from_secs(2);

/// The other end of a stream.
pub struct Caller {
    pub id: PublicId,
    pub name: String,
    /// False for one that came through the control socket, which needs no place in the peer list.
    pub by_key: bool,
    /// Whatever the peer list says.
    pub read_only: bool,
}

impl Caller {
    pub fn other(&self) -> Other<'_> {
        Other { read_only: self.read_only, ..Other::new(Some(self.id), &self.name) }
    }
}

impl Daemon {
    /// Opens a line, and serves it for as long as it lasts.
    pub(super) fn dial(self: &Arc<Self>, served: &Served, peer: &Peer, progress: &Progress) {
        let began = Instant::now();
        let failure = match self.open_line(served, peer, progress) {
            Ok(line) => {
                let caller = Caller { id: peer.id, name: peer.name.clone(), by_key: true, read_only: false };
                self.serve_line(served, &caller, line, progress);
                None
            }
            Err(error) => Some(error),
        };
        if progress.is_cancelled() {
            return;
        }
        // The peer may have dialed us meanwhile.
        let failure = failure.filter(|_| served.hub.line_to(peer.id).is_none());
        failure.iter().for_each(|error| exchange::note_failure(&served.replica, Some(peer.id), error));
        served.hub.with_tie(peer.id, |tie| {
            if let Some(error) = &failure {
                tie.totals.failures += 1;
                tie.complain(
                    "dial",
                    &format!("cannot connect to {}, and will keep trying: {error}", peer.name),
                );
            } else if began.elapsed() > STEADY {
                tie.redial.reset();
            }
            tie.redial.lengthen(Instant::now(), LONGEST_RETRY);
        });
    }

    fn open_line(&self, served: &Served, peer: &Peer, progress: &Progress) -> Result<Line> {
        let (stream, run) = (reach(&served.replica, peer, progress)?, self.run);
        let cut = stream.cut.clone();
        progress.unless_cancelled(move || line::propose(stream, run)).inspect_err(|_| cut())?
    }

    /// Runs the sessions of a line until it ends.
    pub(in crate::daemon) fn serve_line(
        self: &Arc<Self>,
        served: &Served,
        caller: &Caller,
        mut line: Line,
        progress: &Progress,
    ) {
        let (hub, handle, name) = (&served.hub, line.handle.clone(), &caller.name);
        let first = served.replica.id() < caller.id;
        if !hub.with_tie(caller.id, |tie| !self.is_stopping() && tie.attach(&handle, first)) {
            return;
        }
        tracing::info!("connected to {name}");
        let end = loop {
            if let Err(end) = self.serve_turn(served, caller, &mut line, progress) {
                break end;
            }
        };
        if hub.with_line(caller.id, &handle, |tie| tie.line = None) {
            tracing::info!("the connection to {name} ended: {end}");
        }
    }

    /// Waits for the next session, and runs it. Fails only if the line does.
    fn serve_turn(
        self: &Arc<Self>,
        served: &Served,
        caller: &Caller,
        line: &mut Line,
        progress: &Progress,
    ) -> io::Result<()> {
        let (hub, turn) = (&served.hub, line.await_turn()?);
        hub.with_line(caller.id, &line.handle, |tie| tie.in_session = true);
        // A command may ask for less than a whole sync.
        let told = served.news().filter(|_| !matches!(turn, Turn::Answer { attended: true }));
        let began = Instant::now();
        let (outcome, kept) = line.session(|stream| self.take_turn(served, caller, turn, progress, stream));
        hub.with_line(caller.id, &line.handle, |tie| {
            tie.in_session = false;
            if let Some(outcome) = &outcome {
                tie.conclude(&caller.name, outcome, told, began);
            }
        });
        // The folder may have to be opened again, or the guard may hold.
        if matches!(outcome, Some(Err(_))) || hub.trouble().is_some() {
            hub.stir(Stir::Settings);
        }
        kept
    }

    /// Returns nothing if a command here has taken the stream, and reports for itself.
    fn take_turn(
        self: &Arc<Self>,
        served: &Served,
        caller: &Caller,
        turn: Turn,
        task: &Progress,
        stream: Stream,
    ) -> Option<Result<Report>> {
        let (progress, calls) = (task.part(), !matches!(turn, Turn::Answer { .. }));
        if !matches!(turn, Turn::Answer { attended: true }) {
            progress.leave_unattended();
        }
        let stream = match turn {
            // The command would grant a read-only ssh key the rights that its replica has in the peer list.
            Turn::Lend(_) if caller.read_only => {
                (stream.cut)();
                return None;
            }
            Turn::Lend(borrower) => borrower.send(stream).err()?.into_inner(),
            Turn::Call | Turn::Answer { .. } => stream,
        };
        // Without a keeper, nothing else cuts off a peer that has lost its place.
        if served.read_peers().is_ok() && !served.welcomes(caller) {
            (stream.cut)();
            return None;
        }
        Some(match calls {
            true => self.call_session(served, caller, &progress, stream),
            false => self.answer_session(served, caller, &progress, stream),
        })
    }

    fn call_session(
        self: &Arc<Self>,
        served: &Served,
        caller: &Caller,
        progress: &Progress,
        stream: Stream,
    ) -> Result<Report> {
        let mut unused = Some(stream);
        let outcome = exchange::hooked(&served.replica, &caller.name, progress, || {
            let held = hold_soon(&served.replica, Some(self), progress)?;
            let connect = || unused.take().ok_or(Error::Cancelled);
            exchange::call(&held, caller.other(), Options::default(), progress, connect)
        });
        if let (Err(error), Some(stream)) = (&outcome, unused) {
            exchange::note_failure(&served.replica, Some(caller.id), error);
            session::refuse(stream, progress, error);
        }
        outcome
    }

    /// Does what `puente sync --peer NAME` does.
    pub(super) fn visit(self: &Arc<Self>, served: &Served, peer: &Peer, progress: &Progress) {
        let (told, began) = (served.news(), Instant::now());
        progress.leave_unattended();
        let said = self.command(&served.replica, &["sync", &format!("--peer={}", peer.name)], progress);
        let remarks = said.stderr.lines().collect::<Vec<_>>().join("; ");
        served.hub.with_tie(peer.id, |tie| match (said.code, told) {
            _ if progress.is_cancelled() => {}
            (code @ (0 | 1 | 3), Some(told)) => {
                match code {
                    3 => tie.complain(&remarks, &format!("with {}: {remarks}", peer.name)),
                    _ => tie.forgive(),
                }
                tracing::info!("synced with {}", peer.name);
                tie.totals.syncs += 1;
                tie.agenda.synced(
                    told,
                    Ending { problems_here: code == 3, ..Ending::default() },
                    began..Instant::now(),
                );
            }
            _ => {
                tie.complain(
                    "visit",
                    &format!("cannot sync with {}, and will keep trying: {remarks}", peer.name),
                );
                tie.totals.failures += 1;
                tie.agenda.failed(Instant::now());
            }
        });
        if matches!(peer.location, Some(Location::DropBox(_))) {
            progress.unless_cancelled(|| std::thread::sleep(BOX_PAUSE)).ok();
        }
    }
}

impl Served {
    fn news(&self) -> Option<News> {
        Some(News::of(&self.if_open()?.folder.store.view().ok()?.state))
    }
}

impl Hub {
    /// Hears how a session went that `id` opened by itself.
    pub fn guest_left(&self, id: PublicId, outcome: &Result<Report>) {
        self.with_tie(id, |tie| tie.totals.add(outcome));
        self.stir(Stir::Settings);
    }
}

impl Tie {
    /// A sync that changed nothing, and a problem that was named last time, stay out of the log.
    fn conclude(&mut self, name: &str, outcome: &Result<Report>, told: Option<News>, began: Instant) {
        self.totals.add(outcome);
        let report = match outcome {
            Ok(report) if report.sync_id == 0 => return,
            Ok(report) => report,
            // The sync itself is done, and the next change must not wait for this to be put right.
            Err(error @ Error::Hook { name: hook, .. }) if *hook != "before" => {
                self.complain(hook, &error.to_string());
                let ending = Ending { problems_here: true, ..Ending::default() };
                return told
                    .into_iter()
                    .for_each(|told| self.agenda.synced(told, ending, began..Instant::now()));
            }
            Err(error) => {
                let kind = format!("{:?}", std::mem::discriminant(error));
                self.complain(
                    &kind,
                    &format!("the sync with {name} failed, and will be tried again: {error}"),
                );
                return self.agenda.failed(Instant::now());
            }
        };
        self.remarks.log(&report.here.notices, &report.here.problems);
        if report.here.counts.total() + report.there.counts.total() > 0 {
            log_report(name, report, began);
        } else {
            tracing::debug!("in step with {name}");
        }
        match report.refused {
            true => self.complain("refused", &format!("{name} takes no changes from this replica")),
            false => self.forgive(),
        }
        let ending = Ending {
            writer_there: report.writer_there,
            problems_here: !report.here.problems.is_empty(),
            wanting: report.there.awaited > 0
                || report.there.problems.iter().any(|problem| problem.cause == Cause::NotHeld),
        };
        told.into_iter().for_each(|told| self.agenda.synced(told, ending, began..Instant::now()));
    }
}
