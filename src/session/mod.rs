//! The exchange between two replicas, over any ordered byte stream. `docs/protocol.md` describes it.

mod background;
mod compare;
mod compression;
mod connection;
mod foresight;
pub mod frame;
pub mod gather;
mod hearsay;
mod informed;
pub mod message;
pub mod offer;
mod provider;
mod selective;
pub mod spool;
mod stall;
mod steps;
pub mod stream;
mod sync;
pub mod terms;
mod throttle;

pub use compare::{Comparison, Verdict};
pub use connection::{Traffic, refuse};
pub use foresight::foresee;
pub use throttle::{LEAST_RATE, Throttle};

use std::collections::BTreeSet;

use self::background::Background;
use self::compare::Look;
use self::connection::Connection;
use self::message::{Message, Note, Open, Purpose};
use self::spool::Spool;
use self::stream::Stream;
use self::sync::Sync;
use crate::causal::{Vector, WriterId};
use crate::dag::{RelPath, STATE_DIR};
use crate::folder::apply::Counts;
use crate::folder::pending::Pending;
use crate::folder::scan::Scanned;
use crate::folder::select::Scope;
use crate::folder::{Folder, Notice, Phase, Problem, Progress, Rules, Work, joined};
use crate::{Error, Result};

/// Our side of a session.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub folder: &'a Folder,
    pub rules: &'a Rules,
    pub progress: &'a Progress,
    /// What the log calls the other side.
    pub peer: &'a str,
}

#[derive(Clone, Default)]
pub struct Options {
    pub dry_run: bool,
    pub allow_mass_delete: bool,
    /// Takes nothing from the peer.
    pub push_only: bool,
    /// The peer is trusted only to read, so nothing is taken from it either.
    pub read_only: bool,
    /// Gives the peer nothing.
    pub pull_only: bool,
    pub throttle: Throttle,
    pub scope: Scope,
}

/// What happened on one side.
#[derive(Debug, Default)]
pub struct Side {
    pub counts: Counts,
    pub conflicts: u64,
    pub problems: Vec<Problem>,
    pub notices: Vec<Notice>,
    /// In a dry run: what would change.
    pub planned: Vec<Pending>,
    /// Whether it has rules by which it may lack a file.
    pub leaves_out: bool,
    /// The files that it still lacks because the other side leaves them out.
    pub awaited: u64,
}

#[derive(Debug, Default)]
pub struct Report {
    /// Names this sync in the log here. Zero after a dry run or a comparison.
    pub sync_id: u64,
    pub here: Side,
    pub there: Side,
    pub writer_there: Option<WriterId>,
    /// What the peer had merged at the end.
    pub vector_there: Option<Vector>,
    /// Whether the peer lacks changes of ours, and takes none from us.
    pub refused: bool,
    /// Whether the ledger or the disk here has something new, which other peers may lack.
    pub learned: bool,
    /// The paths of the scope that either side has, and that are not ignored here.
    pub known: BTreeSet<RelPath>,
    pub traffic: Traffic,
}

impl Report {
    /// Adds what an `earlier` sync with the same peer did. Its problems have been tried again since.
    pub fn include(&mut self, earlier: Self) {
        if earlier.here.counts.total() > 0 {
            self.sync_id = earlier.sync_id;
        }
        for (side, earlier) in [(&mut self.here, earlier.here), (&mut self.there, earlier.there)] {
            side.counts += earlier.counts;
            side.notices.splice(..0, earlier.notices);
        }
        self.known.extend(earlier.known);
        let (sum, more) = (&mut self.traffic, earlier.traffic);
        sum.bytes_sent += more.bytes_sent;
        sum.bytes_received += more.bytes_received;
        sum.round_trips += more.round_trips;
        sum.nodes_sent += more.nodes_sent;
        sum.nodes_received += more.nodes_received;
    }
}

impl Side {
    fn note(&mut self, note: Note) {
        match note {
            Note::Problem(problem) => self.problems.push(problem),
            Note::Notice(notice) => self.notices.push(notice),
            Note::Planned(pending) => self.planned.push(pending),
            Note::Awaits(files) => self.awaited = files,
            Note::LeavesOut => self.leaves_out = true,
            Note::Shown { .. } | Note::Ignored(_) => {}
        }
    }
}

impl<'a> Party<'a> {
    pub fn work(&self) -> Result<Work<'a>> {
        self.folder.work(self.rules, self.progress)
    }

    /// The guard also counts the deletions that earlier scans recorded and no peer has heard of.
    fn scan(&self, open: &Open, saved: &dyn Fn()) -> Result<Scanned> {
        self.progress.begin(Phase::Scanning);
        let work = self.work()?;
        work.expire_requests()?;
        let guard = || match open.allow_mass_delete {
            true => Ok(()),
            false => self.rules.guard.check(&self.folder.store.view()?.state),
        };
        let scanned = work.scan_saving(open.allow_mass_delete, &|| {
            if open.purpose == Purpose::Sync && guard().is_ok() {
                saved();
            }
        })?;
        guard().map(|()| scanned)
    }

    pub fn spool(&self) -> Spool {
        Spool::new(&if self.folder.is_replica() {
            self.folder.path.join(STATE_DIR)
        } else {
            std::env::temp_dir()
        })
    }

    /// Connects and opens a session while `look` scans. The peer starts its scan as soon as it hears.
    fn open<L: Send, T, E: From<Error>>(
        &self,
        open: &Open,
        connect: impl FnOnce() -> Result<Stream, E>,
        look: impl FnOnce(&dyn Fn()) -> Result<L> + Send,
        drive: impl FnOnce(&Connection<'_>, &mut Background<'_, L>) -> Result<T>,
    ) -> Result<(T, Traffic), E> {
        std::thread::scope(|scope| {
            let mut looking = Background::start(scope, self.progress, look);
            let session = connection::run(connect()?, self.folder, self.progress, |connection| {
                connection.send(&Message::Open(open.clone()))?;
                drive(connection, &mut looking)
            });
            Ok(session?)
        })
    }
}

/// Syncs with the peer that `connect` reaches.
pub fn call<E: From<Error>>(
    party: &Party<'_>,
    options: Options,
    connect: impl FnOnce() -> Result<Stream, E>,
) -> Result<Report, E> {
    let purpose = if options.dry_run { Purpose::DryRun } else { Purpose::Sync };
    let Options { allow_mass_delete, pull_only, ref throttle, .. } = options;
    let open = &Open { purpose, allow_mass_delete, pull_only, rate: throttle.rate(), scope: options.scope };
    let rules = Rules { scope: open.scope.clone(), ..party.rules.clone() };
    let party = &Party { rules: &rules, ..*party };
    let connect = || connect().map(|stream| throttle.wrap(stream));
    let drive = |connection: &Connection<'_>, scan: &mut Background<'_, Scanned>| {
        Sync::new(party, connection, open, !options.push_only)
            .with_read_only_peer(options.read_only)
            .run(scan)
    };
    let (ending, traffic) = party.open(open, connect, |saved| party.scan(open, saved), drive)?;
    let report = with_traffic(sync::finish(party, ending)?, traffic);
    Ok(Report { refused: report.refused && !pull_only, ..report })
}

/// Serves one caller, whom the caller of this function trusts. Nothing is taken from one that is
/// `read_only`. After a comparison the report holds only the traffic.
pub fn answer(party: &Party<'_>, read_only: bool, stream: Stream) -> Result<Report> {
    let (throttle, mut rules) = (Throttle::default(), party.rules.clone());
    let (ending, traffic) =
        connection::run(throttle.wrap(stream), party.folder, party.progress, |connection| {
            let open = connection.open()?;
            throttle.limit_sending(open.rate);
            let open = &Open { allow_mass_delete: open.allow_mass_delete && !read_only, ..open };
            match open.purpose {
                Purpose::Compare => Look::take(party)?.serve(connection).map(|()| None),
                Purpose::Sync | Purpose::DryRun => {
                    rules.scope = open.scope.clone();
                    let party = &Party { rules: &rules, ..*party };
                    std::thread::scope(|scope| {
                        let mut scan =
                            Background::start(scope, party.progress, |saved| party.scan(open, saved));
                        Sync::new(party, connection, open, !open.pull_only)
                            .with_read_only_peer(read_only)
                            .run(&mut scan)
                            .map(Some)
                    })
                }
            }
        })?;
    let party = &Party { rules: &rules, ..*party };
    let report = ending.map(|ending| sync::finish(party, ending)).transpose()?.unwrap_or_default();
    // A caller that takes nothing has what it asked for.
    Ok(with_traffic(Report { refused: false, ..report }, traffic))
}

fn with_traffic(report: Report, traffic: Traffic) -> Report {
    let round_trips = traffic.round_trips + report.traffic.round_trips;
    Report { traffic: Traffic { round_trips, ..traffic }, ..report }
}

/// Compares with the peer that `connect` reaches, which stays connected while `then` runs.
pub fn compare<T, E: From<Error>>(
    party: &Party<'_>,
    connect: impl FnOnce() -> Result<Stream, E>,
    then: impl FnOnce(&Comparison<'_>) -> T,
) -> Result<T, E> {
    let open = &Open::plain(Purpose::Compare);
    let drive = |connection: &Connection<'_>, look: &mut Background<'_, Look<'_>>| {
        look.finish()?.against_remote(party, connection, then)
    };
    party.open(open, connect, |_| Look::take(party), drive).map(|(result, _)| result)
}

/// Compares two folders on this machine, scanning both at once.
pub fn compare_folders<T>(
    here: &Party<'_>,
    there: &Party<'_>,
    then: impl FnOnce(&Comparison<'_>) -> T,
) -> Result<T> {
    let (here, there) = std::thread::scope(|scope| {
        let there = scope.spawn(|| Look::take(there));
        (Look::take(here), joined(there))
    });
    here?.against_local(&there?).map(|comparison| then(&comparison))
}
