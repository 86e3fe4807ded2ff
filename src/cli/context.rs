//! What a command may use of the world around it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::console::Console;
use super::{Exit, Failure, Outcome, Stop, progress};
use crate::daemon::{Access, Control, Daemon, claim};
use crate::error::shown;
use crate::folder::scan::Scanned;
use crate::folder::{Cause, Notice, Problem, Progress, Work};
use crate::replica::peers::Peer;
use crate::replica::{Held, Replica};
use crate::{Error, Result};

/// How many of the paths that wait for a bundle are named without `-v`.
const NAMED_WAITING: usize = 50;

/// A shorter wait is most often for another thread of this process to open or close the store.
const WORTH_MENTIONING: Duration = Duration::from_millis(300);

pub struct Context<'a> {
    /// The working directory, after `-C`. In a server, the process's own is another.
    pub start: PathBuf,
    pub verbose: u8,
    pub console: &'a Console,
    /// The server that this runs in.
    pub daemon: Option<&'a Arc<Daemon>>,
    /// Cancelled when the client of a server goes away.
    pub progress: &'a Progress,
}

impl Context<'_> {
    /// For a part of the command that is watched and stopped by itself.
    pub fn within<'a>(&'a self, progress: &'a Progress) -> Context<'a> {
        Context { start: self.start.clone(), progress, ..*self }
    }

    /// A path that the user gave, made absolute.
    pub fn path(&self, given: impl AsRef<Path>) -> PathBuf {
        self.start.join(given).components().collect()
    }

    /// The replica that the working directory is in.
    pub fn replica(&self) -> Result<Replica, Failure> {
        Replica::discover(&self.start)?.ok_or_else(|| {
            let start = shown(&self.path("."));
            let fault = if self.start.exists() { "is not in a replica" } else { "does not exist" };
            Failure::new(format!("{start} {fault}; nothing was changed"))
                .hint("name your replica with -C DIR, or mount its disk; `puente init` makes a new one")
        })
    }

    /// Waits for the replicas that other commands are using.
    pub fn claim<const N: usize>(&self, replicas: [&Replica; N]) -> Result<[Access; N]> {
        claim(replicas, self.daemon, self.waiting())
    }

    /// Whether the server that this runs in has a connection to `peer`, which then needs no address.
    pub fn is_connected(&self, replica: &Replica, peer: &Peer) -> bool {
        self.daemon.is_some_and(|daemon| daemon.is_connected(replica, peer.id))
    }

    /// Says once what is waited for, if anyone is looking.
    pub fn waiting(&self) -> impl FnMut(&Replica) -> Result<()> {
        let mut untold = self.verbose > 0 || self.console.terminal().is_some();
        let began = Instant::now();
        move |busy| {
            if began.elapsed() > WORTH_MENTIONING && std::mem::take(&mut untold) {
                self.console.err(format!("Waiting for another puente to finish with {}", shown(busy.path())));
            }
            self.progress.check()
        }
    }

    /// Opens the store. If a server has it, the whole command starts again there, so nothing that
    /// comes before this may matter if it is done twice.
    pub fn hold(&self, replica: &Replica) -> Result<Arc<Held>, Stop> {
        let [access] = self.claim([replica])?;
        Stop::unless_held(access)
    }

    /// Sends the command to the replica's server at once, for one that prints before it holds the replica.
    pub fn defer_to_server(&self, replica: &Replica) -> Result<(), Stop> {
        if self.daemon.is_some() {
            return Ok(());
        }
        let replica = replica.clone();
        let server = self.progress.unless_cancelled(move || Control::connect(&replica))??;
        server.map_or(Ok(()), |control| Err(Stop::Served(control)))
    }

    /// Runs `job` with the right to change the folder, and shows its progress.
    pub fn work<T>(
        &self,
        held: &Held,
        job: impl FnOnce(&Work<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let rules = held.replica.rules()?;
        self.with_progress(|| job(&held.folder.work(&rules, self.progress)?))
    }

    /// Scans, and then lets `look` see the result before any other work can change it. What the scan
    /// has to say is printed, and decides the exit code that is returned.
    pub fn after_scan<T>(&self, held: &Held, look: impl FnOnce(&Work<'_>) -> Result<T>) -> Result<(T, Exit)> {
        let rules = held.replica.rules()?;
        let (scanned, seen) = self.with_progress(|| {
            let work = held.folder.work(&rules, self.progress)?;
            match work.scan(false) {
                scanned @ (Ok(_) | Err(Error::MassDelete { .. })) => Ok((scanned, look(&work)?)),
                Err(error) => Err(error),
            }
        })?;
        let exit = match scanned {
            Ok(Scanned { problems, notices }) => self.remark(None, &notices, &problems),
            Err(guard) => Failure::from(guard).report(self.console),
        };
        Ok((seen, exit))
    }

    /// Prints what there is to say about the paths of one side: this one, or the named peer.
    pub fn remark(&self, peer: Option<&str>, notices: &[Notice], problems: &[Problem]) -> Exit {
        let side = peer.map(|peer| format!("on {peer}: ")).unwrap_or_default();
        for notice in notices {
            self.console.err(format!("notice: {side}{notice}"));
        }
        // After one of several trips, most of a folder may be waiting for the same reason.
        let (most, mut waiting) = (if self.verbose > 0 { usize::MAX } else { NAMED_WAITING }, 0);
        for Problem { path, cause } in problems {
            waiting += usize::from(*cause == Cause::NotInBundle);
            if *cause != Cause::NotInBundle || waiting <= most {
                self.console.err(format!("problem: {side}{path}: {cause}"));
            }
        }
        if waiting > most {
            self.console.err(format!("problem: {side}{} more are pending; -v names them", waiting - most));
        }
        if problems.is_empty() { Exit::Done } else { Exit::Incomplete }
    }

    /// Shows progress on a terminal while `work` runs. A detailed log would tear the bar.
    pub fn with_progress<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.console.terminal().filter(|_| self.verbose < 2) {
            Some(terminal) => progress::show(terminal, &self.console.keyboard, self.progress, work),
            None => work(),
        }
    }

    /// Reports a command's failure, or hands its command line to the server that must run it.
    pub fn conclude(&self, outcome: Outcome, cwd: &Path, args: &[OsString]) -> Exit {
        let fail = |failure: Failure| {
            if super::asks_for_json(args) {
                self.console.json(&failure.to_json());
            }
            failure.report(self.console)
        };
        match outcome {
            Ok(exit) => exit,
            Err(Stop::Failed(failure)) => fail(failure),
            Err(Stop::Served(control)) => {
                self.console.flush();
                control.run(cwd, args, self.console.descriptors()).map(Exit::from_code).unwrap_or_else(|_| {
                    fail(Failure::new("the `puente serve` that holds this replica did not finish the command")
                        .hint("run it again, as the server's user or as root; the server's log may say more"))
                })
            }
        }
    }
}
