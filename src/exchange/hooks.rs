//! Running hooks. A process that does not serve a replica must not hold it meanwhile, or a hook that
//! runs `puente` would wait for the one that waits for it.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::process::Command;
use std::thread;
use std::time::Duration;

use super::echo::unless_echo;
use crate::error::Doing;
use crate::folder::Progress;
use crate::folder::history::untold::{Interest, Untold};
use crate::folder::program;
use crate::replica::{Hook, Hooks, Replica};
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(20);

/// A replica's hooks, for a sync with `peer`.
pub struct Hooked<'a> {
    replica: &'a Replica,
    peer: String,
    hooks: Hooks,
}

/// Runs `sync` between the hooks. What it applied is told also if it fails.
pub fn hooked<T, E: From<Error>>(
    replica: &Replica,
    peer: &str,
    progress: &Progress,
    sync: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let hooked = Hooked::new(replica, peer)?;
    hooked.before(progress)?;
    let (outcome, told) = (sync(), hooked.after(progress));
    outcome.and_then(|outcome| Ok(told.map(|()| outcome)?))
}

impl<'a> Hooked<'a> {
    pub fn new(replica: &'a Replica, peer: &str) -> Result<Self> {
        Ok(Self { replica, peer: peer.into(), hooks: replica.hooks()? })
    }

    pub fn has_before(&self) -> bool {
        !self.hooks.before.0.is_empty()
    }

    /// A failure must stop the sync. Of syncs that begin together, one runs the hook at a time.
    pub fn before(&self, progress: &Progress) -> Result<()> {
        if !self.has_before() {
            return Ok(());
        }
        let _alone = loop {
            match self.replica.try_hook_lock("before")? {
                Some(lock) => break lock,
                None => progress.check().map(|()| thread::sleep(POLL))?,
            }
        };
        unless_echo(self.replica, progress, || self.run("before", &self.hooks.before, None, progress))
    }

    /// Tells the hooks all that they have not heard yet, from this sync or an earlier one.
    pub fn after(&self, progress: &Progress) -> Result<()> {
        let changes = self.tell("after", Interest::Changes, progress);
        changes.and(self.tell("conflict", Interest::Conflicts, progress))
    }

    fn tell(&self, name: &'static str, interest: Interest, progress: &Progress) -> Result<()> {
        let (state_dir, hook) = (self.replica.state_dir()?, self.hooks.listener(interest));
        let failed = || format!("list the paths for the {name} hook");
        let find = || Untold::find(state_dir.dir(), interest).doing(failed);
        while find()?.is_some() {
            // Whoever has the lock looks again once it has let go.
            let Some(_alone) = self.replica.try_hook_lock(name)? else { break };
            let Some(untold) = find()? else { continue };
            if !hook.0.is_empty()
                && let paths @ (_, 1..) = list(&untold).doing(failed)?
            {
                self.run(name, hook, Some(paths), progress)?;
            }
            untold.forget().doing(failed)?;
        }
        Ok(())
    }

    fn run(
        &self,
        name: &'static str,
        hook: &Hook,
        paths: Option<(File, u64)>,
        progress: &Progress,
    ) -> Result<()> {
        let Some((program, arguments)) = hook.0.split_first() else { return Ok(()) };
        progress.check()?;
        let (input, count) = paths.unzip();
        let mut command = Command::new(self.replica.locate_program(program));
        command.args(arguments).current_dir(self.replica.path());
        command.env("PUENTE_HOOK", name).env("PUENTE_FOLDER", self.replica.path());
        command.env("PUENTE_PEER", &self.peer).env("PUENTE_COUNT", count.unwrap_or(0).to_string());
        let outcome = program::run(command, input, self.hooks.timeout.0, progress);
        let outcome = outcome.map_err(|reason| Error::Hook { name, reason });
        if outcome.is_err() {
            progress.check()?;
        }
        self.replica.note_hook(name, outcome.as_ref().err());
        outcome
    }
}

/// A file of the paths, each ended by a zero byte, and their number. A hook need not read it all, as it
/// would a pipe.
fn list(untold: &Untold) -> io::Result<(File, u64)> {
    let (mut list, mut count) = (BufWriter::new(tempfile::tempfile()?), 0);
    untold.paths(|path| {
        count += 1;
        list.write_all(path).and_then(|()| list.write_all(b"\0"))
    })?;
    let mut list = list.into_inner()?;
    list.rewind().map(|()| (list, count))
}
