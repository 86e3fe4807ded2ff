//! Meeting a folder over ssh.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::meeting::{Meeting, stranger, unanswered};
use super::{Context, Exit, Failure, Stop};
use crate::Error;
use crate::replica::identity::random;
use crate::replica::peers::{Location, Peer, SshLocation};
use crate::replica::{Held, Replica, default_name};
use crate::transport::ssh::message::Occupant;
use crate::transport::ssh::{self, Call, Setting, SshError};

/// The bounds of the random pause before a far lock is tried again, which follows the round trip.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Eq)]
#[group(id = "ssh")]
pub struct Options {
    /// What to run instead of `ssh`, with its options; quotes keep spaces, and no shell is involved
    #[arg(short = 'e', long, value_name = "COMMAND", value_parser = command)]
    ssh_command: Option<String>,
    /// The puente program on the far side of ssh [default: puente, from its PATH]
    #[arg(long, value_name = "PROGRAM", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    remote_path: Option<String>,
}

fn command(text: &str) -> Result<String, &'static str> {
    ssh::split(text).map(|_| text.to_owned())
}

impl Options {
    /// What is given replaces what was recorded.
    pub fn apply_to(&self, location: SshLocation) -> SshLocation {
        SshLocation {
            ssh_command: self.ssh_command.clone().or(location.ssh_command),
            remote_path: self.remote_path.clone().or(location.remote_path),
            ..location
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshRoute {
    pub location: SshLocation,
    /// The listed peer that is meant to be there.
    pub peer: Option<Peer>,
    pub given: Options,
}

/// What is wanted of the far directory, which decides what it may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Any directory can be looked at.
    Look,
    /// A replica that has met this one.
    Sync,
    Init,
    /// The dry run of [`Self::Init`].
    Rehearse,
}

impl Intent {
    pub fn of(init: bool, dry_run: bool) -> Self {
        match (init, dry_run) {
            (false, _) => Self::Sync,
            (true, false) => Self::Init,
            (true, true) => Self::Rehearse,
        }
    }
}

/// This side if it is a replica, and what is on the other.
type Locked = (Option<Arc<Held>>, Occupant);

/// A login, and the folder here that it is for.
struct Visitor<'a> {
    context: &'a Context<'a>,
    here: &'a Path,
    location: SshLocation,
    call: Call,
}

impl SshRoute {
    pub fn meet(self, context: &Context<'_>, here: &Path, intent: Intent) -> Result<Meeting, Stop> {
        let ours = Replica::find(here)?;
        if let Some(replica) = &ours {
            // Before the login, or a password would be asked for twice.
            context.defer_to_server(replica)?;
            if intent != Intent::Look {
                replica.peers()?.check_apart_over_ssh(&self.location, None)?;
            }
            if self.given.ssh_command.is_none() {
                ssh::check_listed_command(replica, &self.location)?;
            }
        }
        let mut visitor = Visitor::log_in(context, here, self.given.apply_to(self.location))?;
        let met = visitor.prepare(ours, self.peer.as_ref(), intent);
        let Visitor { location, call, .. } = visitor;
        match met {
            Ok((held, found)) => {
                let card = found.card();
                let name = card.map_or_else(|| location.to_string(), |card| card.name.clone());
                Meeting::connected(here, held, call.begin()?, card.map(|card| card.id), name)
            }
            Err(stop) => {
                call.hang_up();
                Err(stop)
            }
        }
    }
}

impl<'a> Visitor<'a> {
    /// No lock is held here meanwhile, since it may take a person's time.
    fn log_in(context: &'a Context<'a>, here: &'a Path, location: SshLocation) -> Result<Self, Error> {
        let terminal = context.console.terminal();
        let _keyboard = terminal.as_ref().map(|_| context.console.keyboard.lock());
        let terminal = terminal.as_deref().map(AsFd::as_fd);
        let setting = Setting { launcher: &context.console.launcher, cwd: &context.start, terminal };
        let call = Call::log_in(&location, setting, context.progress).map_err(unanswered)?;
        Ok(Self { context, here, location, call })
    }

    fn prepare(
        &mut self,
        ours: Option<Replica>,
        peer: Option<&Peer>,
        intent: Intent,
    ) -> Result<Locked, Stop> {
        let ours = if intent == Intent::Init { Some(self.introduce()?) } else { ours };
        let (held, found) = self.lock_both(ours.as_ref())?;
        if let Some(peer) = peer.filter(|_| matches!(intent, Intent::Look | Intent::Sync)) {
            ssh::expect(peer, &self.location, &found).map_err(Error::from)?;
        }
        self.check(intent, held.as_deref(), &found)?;
        Ok((held, found))
    }

    fn visit(&mut self, caller: Option<&Replica>, init: bool) -> Result<Occupant, Error> {
        self.call.visit(self.here, caller, init, self.context.progress)
    }

    /// Makes both sides replicas, and each the other's peer. It looks first, so that a refusal makes nothing.
    fn introduce(&mut self) -> Result<Replica, Failure> {
        let known = self.visit(None, false)?;
        let name = default_name(self.here, known.card().map(|card| &*card.name));
        let (ours, _) = Replica::init(self.here, &name)?;
        let found = self.visit(Some(&ours), true)?;
        let Some(theirs) = found.card() else {
            return Err(Failure::new(format!(
                "{} is not a replica, and this ssh key may only read",
                self.location
            ))
            .hint("run `puente init` there")
            .exit(Exit::Unreachable));
        };
        // A copy of a replica has its id, and is known by their shared history instead.
        if theirs.id != ours.id() {
            let location = Some(Location::Ssh(self.location.clone()));
            ours.edit_peers(|peers| peers.introduce(&theirs.name, theirs.id, location))?;
        }
        Ok(ours)
    }

    /// Takes both locks or neither: the far side may be calling us, in the same way.
    fn lock_both(&mut self, ours: Option<&Replica>) -> Result<Locked, Stop> {
        let mut untold = self.context.verbose > 0 || self.context.console.terminal().is_some();
        loop {
            let (held, asked) = (ours.map(|ours| self.context.hold(ours)).transpose()?, Instant::now());
            match self.visit(ours, false)? {
                Occupant::Busy(_) => drop(held),
                found => return Ok((held, found)),
            }
            if std::mem::take(&mut untold) {
                self.context
                    .console
                    .err(format!("Waiting for another puente to finish with {}", self.location));
            }
            let [share] = random();
            thread::sleep((8 * asked.elapsed()).clamp(PAUSES[0], PAUSES[1]) * u32::from(share) / 255);
        }
    }

    /// Refuses a stranger: that is what an unmounted disk or a mistyped path looks like.
    fn check(&self, intent: Intent, ours: Option<&Held>, found: &Occupant) -> Result<(), Failure> {
        match (intent, ours, found) {
            (Intent::Sync, Some(ours), Occupant::Replica { card, lists_caller, writers }) => {
                let have_met = *lists_caller
                    || ours.replica.peers()?.with_id(card.id).is_some()
                    || !ours.writers()?.is_disjoint(writers);
                if have_met { Ok(()) } else { Err(stranger(&self.location)) }
            }
            (Intent::Rehearse, ..)
            | (_, _, Occupant::Replica { .. })
            | (Intent::Look, _, Occupant::Directory) => Ok(()),
            _ => Err(Error::from(SshError::NotAReplica(self.location.to_string())).into()),
        }
    }
}
