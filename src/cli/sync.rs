//! `puente sync`

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use clap::Parser;

use super::meeting::{Counterpart, Meeting};
use super::route::{PEER_HELP, Route};
use super::summary::{self, Visit};
use super::{Cli, Context, Exit, Failure, Outcome, Stop};
use crate::Error;
use crate::daemon::shortfall;
use crate::error::shown;
use crate::replica::peers::Peers;
use crate::replica::{Replica, check_apart, default_name, real_path};
use crate::session::{Options, Report};

/// Sync both ways with peers, once
///
/// Changes on either side reach the other. Where both changed a path, both versions are kept. What is
/// overwritten or deleted goes to the history in .puente. Away from a terminal, a sync that went well
/// prints nothing, so it suits cron.
#[derive(clap::Args)]
#[command(after_help = PEER_HELP)]
pub struct Args {
    /// Whom to sync with; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<OsString>,
    /// Meet a directory for the first time: make both replicas, and each the other's peer
    #[arg(long, requires = "peers")]
    init: bool,
    /// List what would change, and change no file
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Go ahead although most of the files on one side are gone
    #[arg(long)]
    allow_mass_delete: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// One peer to sync with.
struct Errand {
    /// As the user knows it, before it is reached.
    label: String,
    route: Result<Route, Failure>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (here, peers) = match context.replica() {
            Ok(replica) => {
                context.defer_to_server(&replica)?;
                // A mistake in the settings is reported once, and not for each peer.
                replica.rules()?;
                (replica.path().to_owned(), replica.peers()?)
            }
            Err(_) if self.init && Replica::discover(&context.start)?.is_none() => {
                (real_path(&context.path("."))?, Peers::default())
            }
            Err(failure) => return Err(failure.into()),
        };
        let mut visits = Vec::new();
        for errand in self.errands(context, &peers)? {
            let visit = self.visit(context, &here, &peers, errand)?;
            visit.print(context, self.dry_run, self.json);
            visits.push(visit);
        }
        Ok(summary::conclude(context, &visits, self.dry_run, self.json))
    }

    fn errands(&self, context: &Context<'_>, peers: &Peers) -> Result<Vec<Errand>, Failure> {
        let given = self.peers.iter().map(|word| Errand {
            label: shown(Path::new(word)),
            route: Route::resolve(context, peers, word),
        });
        let reachable = peers.iter().filter(|peer| peer.location.is_some());
        let listed = reachable.map(|peer| Errand { label: peer.name.clone(), route: Route::to(peer) });
        let errands: Vec<_> = if self.peers.is_empty() { listed.collect() } else { given.collect() };
        if errands.is_empty() {
            return Err(Failure::new("no peer has an address, so there is nobody to sync with").hint(
                "name a directory with --peer DIR --init, or pair with `puente invite` and `puente join`",
            ));
        }
        Ok(errands)
    }

    /// A failure becomes part of the visit, so that one peer does not hide the others.
    fn visit(
        &self,
        context: &Context<'_>,
        here: &Path,
        peers: &Peers,
        errand: Errand,
    ) -> Result<Visit, Stop> {
        let Errand { label, route } = errand;
        let met = route.map_err(Stop::from).and_then(|route| self.meet(context, here, route));
        let started = Instant::now();
        let (peer, id, outcome) = match met {
            Ok(meeting) => {
                let Counterpart { name, id, .. } = meeting.peer.clone();
                let options = Options {
                    dry_run: self.dry_run,
                    allow_mass_delete: self.allow_mass_delete,
                    ..Options::default()
                };
                (name, id, meeting.sync(context, options))
            }
            Err(Stop::Failed(failure)) => {
                let id = peers.named(&label).map(|peer| peer.id);
                (label, id, Err(failure))
            }
            Err(served) => return Err(served),
        };
        if let (false, Some(id), Ok(replica)) = (self.dry_run, id, Replica::at(here)) {
            let writer = outcome.as_ref().ok().and_then(|report| report.writer_there);
            replica.note_contact(id, writer, what_went_wrong(&outcome));
        }
        Ok(Visit { peer, outcome, elapsed: started.elapsed() })
    }

    fn meet(&self, context: &Context<'_>, here: &Path, route: Route) -> Result<Meeting, Stop> {
        let Route::Directory(there) = route else { return Meeting::by(context, here, route) };
        let there = real_path(&there)?;
        check_apart(here, &there)?;
        for (host, guest) in [(here, &*there), (&there, here)] {
            if let Some(host) = Replica::find(host)? {
                host.peers()?.check_apart(guest)?;
            }
        }
        match (self.init, self.dry_run) {
            (false, _) => meet_known(context, here, &there),
            (true, true) => Meeting::rehearsed(context, here, &there),
            (true, false) => {
                introduce(here, &there)?;
                Meeting::local(context, here, &there)
            }
        }
    }
}

fn what_went_wrong(outcome: &Result<Report, Failure>) -> Option<String> {
    outcome.as_ref().map_or_else(|failure| Some(failure.message.clone()), shortfall)
}

/// Refuses a directory that is a stranger: that is what an unmounted disk or a mistyped path looks like.
fn meet_known(context: &Context<'_>, here: &Path, there: &Path) -> Result<Meeting, Stop> {
    let Some(theirs) = Replica::find(there)? else {
        return Err(Failure::from(Error::NotAReplica(there.to_owned()))
            .hint("if its disk is not mounted, mount it; to start a new replica there, add --init")
            .into());
    };
    let meeting = Meeting::local(context, here, there)?;
    if meeting.peer.listed
        || meeting.share_history()?
        || theirs.peers()?.with_id(Replica::at(here)?.id()).is_some()
    {
        return Ok(meeting);
    }
    Err(Failure::new(format!(
        "{} is a replica that this one has never met; nothing was changed",
        shown(there)
    ))
    .hint("check the path and the disk; to merge the two folders, add --init")
    .into())
}

fn introduce(here: &Path, there: &Path) -> Result<(), Error> {
    let known = Replica::find(there)?;
    let (ours, _) = Replica::init(here, &default_name(here, known.as_ref().map(Replica::name)))?;
    let (theirs, _) = Replica::init(there, &default_name(there, Some(ours.name())))?;
    ours.introduce(&theirs)
}

/// Runs `puente sync --peer PEER` as a command of its own, so that a server which holds the replica
/// takes over only this part of the caller's work.
pub fn with_peer(context: &Context<'_>, replica: &Replica, peer: &str, json: bool) -> Exit {
    let flags = std::iter::repeat_n("-v", context.verbose.into()).chain(json.then_some("--json"));
    let args: Vec<OsString> =
        ["puente", "sync", "--peer", peer].into_iter().chain(flags).map(Into::into).collect();
    Cli::parse_from(&args).run(
        &args,
        replica.path().to_owned(),
        context.console,
        context.daemon,
        context.progress,
    )
}
