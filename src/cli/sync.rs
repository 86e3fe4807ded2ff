//! `puente sync`

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::Parser;

use super::alarm::Alarm;
use super::meeting::{Counterpart, Meeting};
use super::route::{PEER_HELP, Route};
use super::ssh::{self, Intent};
use super::summary::{self, Visit};
use super::tour::{self, Errands};
use super::{Cli, Context, Exit, Failure, Outcome, Stop, directory, dropbox, naming, text};
use crate::Error;
use crate::bundle::dropbox::is_same;
use crate::error::shown;
use crate::exchange::{self, Hooked};
use crate::folder::Progress;
use crate::replica::peers::Peers;
use crate::replica::{Replica, real_path};
use crate::session::{LEAST_RATE, Options, Throttle};
use crate::transport::callable;

/// Sync both ways with peers, once
///
/// Changes on either side reach the other. Where both changed a path, both versions are kept. What is
/// overwritten or deleted goes to the history in .puente. Away from a terminal, a sync that went well
/// prints nothing, so it suits cron.
///
/// Several peers are visited at once, and what one brings is passed on to the others.
#[derive(clap::Args, Default)]
#[command(after_help = PEER_HELP)]
pub struct Args {
    /// Whom to sync with; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<OsString>,
    /// Meet a directory, here or over ssh, for the first time: make both replicas, and each the other's peer
    #[arg(long, requires = "peers")]
    init: bool,
    /// List what would change, and change no file
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Change only this file or directory, on both sides; may be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Take the peers' changes, and give them none
    #[arg(long, conflicts_with = "push_only")]
    pull_only: bool,
    /// Give the peers our changes, and take none
    #[arg(long)]
    push_only: bool,
    /// Bytes a second in each direction, for all peers together, such as 500kB or 5MB
    #[arg(long, value_name = "RATE", value_parser = rate)]
    bwlimit: Option<u64>,
    /// Stop after this long, such as 30s or 10m; the next run goes on from there
    #[arg(long, value_name = "TIME", value_parser = text::duration)]
    timeout: Option<Duration>,
    /// Go ahead although most of the files on one side are gone
    #[arg(long)]
    allow_mass_delete: bool,
    #[command(flatten)]
    ssh: ssh::Options,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// A bare number is refused, because rsync reads it as kibibytes, and `Mb` because it may mean bits.
fn rate(text: &str) -> Result<u64, &'static str> {
    let size = text.strip_suffix("/s").unwrap_or(text);
    let has_unit = size.ends_with(char::is_alphabetic) && !size.ends_with("Mb") && !size.ends_with("Gb");
    let rate = size.parse::<ByteSize>().ok().filter(|rate| has_unit && rate.0 >= LEAST_RATE);
    rate.map(|rate| rate.0).ok_or("expected bytes a second with a unit, from 1kB up, such as 500kB or 5MB")
}

/// One peer to sync with.
struct Errand {
    /// As the user knows it, before it is reached.
    label: String,
    route: Result<Route, Failure>,
}

/// What the visits of one run have in common.
struct Run<'a> {
    args: &'a Args,
    alarm: &'a Alarm,
    here: PathBuf,
    peers: Peers,
    errands: Vec<Errand>,
    options: Options,
    /// How the hook before went. It runs once, when the first peer's turn has come.
    prepared: OnceLock<Result<(), Failure>>,
    /// The first failure of a hook after.
    untold: OnceLock<Failure>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let alarm = Alarm::set(context, self.timeout)?;
        let outcome = alarm.guard(context, |timed| self.prepare(context, timed, &alarm)?.run(context, timed));
        if let (Err(Stop::Served(_)), None) = (&outcome, context.daemon) {
            alarm.outlast_server(context.console);
        }
        outcome
    }

    fn prepare<'a>(
        &'a self,
        context: &Context<'_>,
        timed: &Progress,
        alarm: &'a Alarm,
    ) -> Result<Run<'a>, Stop> {
        let (here, peers) = match context.replica() {
            Ok(replica) => {
                context.within(timed).defer_to_server(&replica).map_err(|stop| match stop {
                    Stop::Failed(failure) => alarm.explain(failure).into(),
                    served => served,
                })?;
                // A mistake in the settings is reported once, and not for each peer.
                replica.hooks()?;
                (replica.path().to_owned(), replica.peers()?)
            }
            Err(_) if self.init && Replica::discover(&context.start)?.is_none() => {
                (real_path(&context.path("."))?, Peers::default())
            }
            Err(failure) => return Err(failure.into()),
        };
        self.prepare_at(context, here, peers, alarm)
    }

    fn prepare_at<'a>(
        &'a self,
        context: &Context<'_>,
        here: PathBuf,
        peers: Peers,
        alarm: &'a Alarm,
    ) -> Result<Run<'a>, Stop> {
        let options = Options {
            dry_run: self.dry_run,
            allow_mass_delete: self.allow_mass_delete,
            push_only: self.push_only,
            pull_only: self.pull_only,
            read_only: false,
            throttle: Throttle::new(self.bwlimit),
            scope: self
                .paths
                .iter()
                .map(|it| naming::beneath(context, &here, it))
                .collect::<Result<_, _>>()?,
        };
        Ok(Run {
            args: self,
            alarm,
            errands: self.errands(context, &peers)?,
            here,
            peers,
            options,
            prepared: OnceLock::new(),
            untold: OnceLock::new(),
        })
    }

    fn errands(&self, context: &Context<'_>, peers: &Peers) -> Result<Vec<Errand>, Failure> {
        let given = self.peers.iter().map(|word| Errand {
            label: shown(Path::new(word)),
            route: Route::resolve(context, peers, word),
        });
        let errands: Vec<_> = if self.peers.is_empty() {
            let wanted = peers.iter().filter(|peer| !(peer.disabled || self.pull_only && peer.read_only));
            let replica = context.replica()?;
            let (connected, others): (Vec<_>, Vec<_>) =
                wanted.partition(|peer| peer.location.is_none() && context.is_connected(&replica, peer));
            let listed = callable(&replica, others.into_iter()).into_iter().chain(connected);
            listed.map(|peer| Errand { label: peer.name.clone(), route: Ok(Route::to(peer)) }).collect()
        } else {
            given.collect()
        };
        if errands.is_empty() && peers.iter().any(|peer| peer.location.is_some()) {
            let why = if self.pull_only { "disabled or read-only" } else { "disabled" };
            return Err(Failure::new(format!(
                "every peer that has an address is {why}, so there is nobody to sync with"
            ))
            .hint("`puente peer list` shows them, and `puente peer enable NAME` brings one back"));
        }
        if errands.is_empty() {
            return Err(Failure::new("no peer has an address, so there is nobody to sync with").hint(
                "name a directory with --peer DIR --init, or pair with `puente invite` and `puente join`",
            ));
        }
        Ok(one_for_each_box(errands))
    }
}

/// One visit to a drop box serves every peer that uses it.
fn one_for_each_box(errands: Vec<Errand>) -> Vec<Errand> {
    let mut distinct: Vec<Errand> = Vec::new();
    for errand in errands {
        let shares_box = |other: &&mut Errand| match (&other.route, &errand.route) {
            (Ok(Route::DropBox(one)), Ok(Route::DropBox(other))) => is_same(one, other),
            _ => false,
        };
        match (distinct.iter_mut().find(shares_box), &errand.route) {
            (Some(first), Ok(Route::DropBox(url))) => first.label = shown(Path::new(url)),
            _ => distinct.push(errand),
        }
    }
    distinct
}

impl Errands for Run<'_> {
    fn count(&self) -> usize {
        self.errands.len()
    }

    /// A failure becomes part of the visit, so that one peer does not hide the others.
    fn visit(&self, context: &Context<'_>, peer: usize, again: bool) -> Result<Visit, Stop> {
        let errand = &self.errands[peer];
        let queues = !again && !self.args.dry_run && errand.route.is_ok();
        let replica = Replica::find(&self.here)?.filter(|_| queues);
        let _turn = match replica.map(|it| it.await_turn(&errand.label, context.progress)).transpose() {
            Ok(Some(None)) => return Ok(Visit::failed(&errand.label, gave_way())),
            Ok(turn) => turn,
            Err(error) => return Ok(Visit::failed(&errand.label, self.alarm.explain(error.into()))),
        };
        let visit = self.attempt(context, errand)?;
        // Of two visits that meet a new replica's first peers, one may find its ledger given up by the other.
        let was_crossed = visit.outcome.as_ref().is_err_and(is_stop) && context.progress.check().is_ok();
        if was_crossed { self.attempt(context, errand) } else { Ok(visit) }
    }

    fn visited(&self, context: &Context<'_>, visit: &Visit, again: bool) {
        visit.announce(context, self.args.dry_run, self.args.json, again);
    }

    fn lull(&self, context: &Context<'_>) {
        self.tell_hooks(context);
    }

    /// A thread that waits for a dead disk cannot be stopped. A server's client gives up by itself.
    fn stuck(&self, context: &Context<'_>, visits: &[Option<Visit>]) {
        if context.daemon.is_none() {
            let exit = self.conclude(context, visits).max(Exit::Incomplete);
            context.console.flush();
            self.alarm.obey_signal();
            std::process::exit(exit.code().into());
        }
    }
}

impl Run<'_> {
    fn run(&self, context: &Context<'_>, timed: &Progress) -> Outcome {
        let visits = tour::run(context, timed, self)?;
        self.tell_hooks(context);
        Ok(self.conclude(context, &visits))
    }

    /// Gives `run` the hooks of this replica, unless this is a dry run or there is no replica yet.
    fn with_hooks(&self, run: impl FnOnce(&Hooked<'_>) -> Result<(), Error>) -> Result<(), Failure> {
        let Some(replica) = Replica::find(&self.here)?.filter(|_| !self.args.dry_run) else { return Ok(()) };
        let peers = Vec::from_iter(self.errands.iter().map(|errand| errand.label.as_str())).join(" ");
        Ok(run(&Hooked::new(&replica, &peers)?)?)
    }

    /// This is not held to `--timeout`, or a run that always times out would never tell of its changes.
    fn tell_hooks(&self, context: &Context<'_>) {
        if self.untold.get().is_none()
            && let Err(failure) = self.with_hooks(|hooks| hooks.after(context.progress))
        {
            self.untold.get_or_init(|| failure);
        }
    }

    fn conclude(&self, context: &Context<'_>, visits: &[Option<Visit>]) -> Exit {
        let missed = |(errand, visit): (&Errand, &Option<Visit>)| {
            let missed = || Visit::failed(&errand.label, self.alarm.explain(Error::Cancelled.into()));
            visit.is_none().then(missed).inspect(|missed| self.visited(context, missed, false))
        };
        let missed = Vec::from_iter(self.errands.iter().zip(visits).map(missed));
        let visits =
            visits.iter().zip(&missed).filter_map(|(visit, missed)| visit.as_ref().or(missed.as_ref()));
        let visits = Vec::from_iter(visits);
        let untold = self.untold.get().filter(|_| context.progress.check().is_ok());
        let exit = summary::conclude(context, &visits, untold, self.args.dry_run, self.args.json);
        exit.max(summary::report_unknown(context, &visits, &self.options.scope))
    }

    fn attempt(&self, context: &Context<'_>, errand: &Errand) -> Result<Visit, Stop> {
        let (mut peer, mut id) = (errand.label.clone(), self.peers.named(&errand.label).map(|peer| peer.id));
        let mut started = Instant::now();
        let synced = errand.route.clone().map_err(Stop::from).and_then(|route| {
            self.prepared.get_or_init(|| self.with_hooks(|hooks| hooks.before(context.progress))).clone()?;
            if let Route::DropBox(url) = &route {
                return dropbox::sync(context, &self.here, url, &self.args.peers, &self.options);
            }
            let far = match &route {
                Route::Directory(there) if !self.args.dry_run => {
                    directory::with_hooks(context, &self.here, there)?
                }
                _ => None,
            };
            let sync = || {
                let meeting = self.meet(context, route)?;
                (Counterpart { name: peer, id, .. }, started) = (meeting.peer.clone(), Instant::now());
                Ok(meeting.sync(context, self.options.clone())?)
            };
            match far {
                Some([far, here]) => exchange::hooked(&far, here.name(), context.progress, sync),
                None => sync(),
            }
        });
        let outcome = match synced {
            Ok(report) => Ok(report),
            Err(Stop::Failed(failure)) => Err(self.alarm.explain(failure)),
            Err(served) => return Err(served),
        };
        if let (false, Err(failure), Ok(replica)) = (self.args.dry_run, &outcome, Replica::at(&self.here)) {
            exchange::note_failure(&replica, id, &failure.message);
        }
        Ok(Visit { peer, outcome, elapsed: started.elapsed() })
    }

    fn meet(&self, context: &Context<'_>, route: Route) -> Result<Meeting, Stop> {
        let here = &*self.here;
        let (init, dry_run) = (self.args.init, self.args.dry_run);
        let _queued =
            Replica::find(here)?.filter(|_| !dry_run && context.daemon.is_none()).map(|it| it.join_queue());
        match route.with(&self.args.ssh) {
            Route::Directory(there) => directory::meet(context, here, &there, init, dry_run),
            Route::Ssh(route) => route.meet(context, here, Intent::of(init, dry_run)),
            route => Meeting::by(context, here, route),
        }
    }
}

fn is_stop(failure: &Failure) -> bool {
    failure.exit == Exit::Incomplete
}

fn gave_way() -> Failure {
    Failure::new("not synced by this run, because one sync with it is under way and another waits to follow")
        .hint("that one will carry the changes; if this is usual, sync less often or give --timeout")
        .exit(Exit::Incomplete)
}

/// Syncs with one peer for a command that has its own things to say.
pub fn unannounced(context: &Context<'_>, replica: &Replica, peer: &OsStr) -> Result<Visit, Stop> {
    let (args, alarm) = (Args { peers: vec![peer.into()], ..Args::default() }, Alarm::set(context, None)?);
    let run = args.prepare_at(context, replica.path().to_owned(), replica.peers()?, &alarm)?;
    alarm.guard(context, |timed| {
        let visit = run.visit(&context.within(timed), 0, true)?;
        run.tell_hooks(context);
        run.untold.get().map_or(Ok(visit), |failure| Err(failure.clone().into()))
    })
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
