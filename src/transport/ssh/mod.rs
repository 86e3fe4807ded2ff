//! Reaching a folder through the user's own ssh. `docs/ssh.md` describes it.
//!
//! ssh proves who both sides are, so a replica's key is used only where the ssh key is confined. The far
//! shell sees only the name of the program: the folder's path travels inside the stream.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;

pub use self::command::{parse, split};
pub use self::error::SshError;
use self::message::{Card, Found, Greeted, MAX_MESSAGE, Machine, Occupant, Reply, Request};
pub use self::pipes::stream;
use self::process::Process;
pub use self::process::Setting;
use super::TransportError;
use super::launch::{Ending, Launcher};
use super::message::{encode, read};
use crate::causal::is_replica_name;
use crate::dag::printable;
use crate::error::Doing;
use crate::folder::Progress;
use crate::replica::peers::{Peer, SshLocation};
use crate::replica::{Replica, check_apart};
use crate::session::stream::Stream;
use crate::{Error, Result};

mod command;
mod error;
pub mod message;
mod meter;
mod pipes;
mod process;
pub mod proof;
mod pulse;

/// For each answer. It is longer than sshd's own limit on typing a password.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(180);
/// How soon a cancelled call notices.
const POLL: Duration = Duration::from_millis(50);
const MAX_LINE: usize = 200;
/// ssh exits with this if the failure is its own, and otherwise as the far shell did.
const SSH_FAILED: i64 = 255;

impl From<SshError> for Error {
    fn from(error: SshError) -> Self {
        TransportError::Ssh(error).into()
    }
}

/// A running ssh, before its session.
pub struct Call {
    location: SshLocation,
    program: String,
    stream: Stream,
    process: Arc<Process>,
    /// The answer to the challenge of the latest visit.
    proof: Option<Vec<u8>>,
}

impl Call {
    /// Starts ssh, and waits until puente has spoken on the far side.
    pub fn log_in(location: &SshLocation, setting: Setting<'_>, progress: &Progress) -> Result<Self> {
        let mut words = command::program(location)?;
        let program = printable(words[0].as_bytes());
        let starting = || format!("start {program}");
        // Any other program is given only what every remote shell understands.
        if Path::new(&words[0]).file_name() == Some(OsStr::new("ssh")) {
            let query = [&words[..], &["-G".into(), "--".into(), location.login.clone()]].concat();
            let settings = process::output_of(&query, setting, progress).doing(starting)?;
            progress.check()?;
            let unattended = matches!(setting.launcher, Launcher::Unattended);
            let settings = settings.filter(|settings| settings.contains("\nhostname "));
            words.extend(settings.iter().flat_map(|settings| command::defaults(settings, unattended)));
        }
        words.extend([location.login.clone(), command::remote(location)?]);
        tracing::debug!(?words, "starting ssh");
        let (process, stream) = Process::start(&words, setting).doing(starting)?;
        let mut call = Self { location: location.clone(), program, stream, process, proof: None };
        call.within_time(progress, |call| Ok(call.hear_greeting()?)).map(|()| call)
    }

    /// Finds what is in the far directory, and takes its lock if that is free. It must lie apart from
    /// `here`, which is the folder of `caller` if that is a replica yet.
    pub fn visit(
        &mut self,
        here: &Path,
        caller: Option<&Replica>,
        init: bool,
        progress: &Progress,
    ) -> Result<Occupant> {
        let card = caller.map(|replica| Card { id: replica.id(), name: replica.name().to_owned() });
        let dir = self.location.dir.as_os_str().as_bytes().to_vec();
        // If ssh has ended, the read says why.
        self.stream.sink.send(encode(&Request::Visit { dir, caller: card, init })).ok();
        let Found { path, machine, occupant, challenge } = match self.within_time(progress, Self::hear)? {
            Reply::Found(found) => found,
            Reply::Confined => return Err(SshError::Confined(self.location.login.clone()).into()),
            Reply::OtherCaller => return Err(SshError::OtherCaller.into()),
            Reply::Failed(reason) => return Err(crate::session::message::Failure::Other(reason).into()),
        };
        if occupant.card().is_some_and(|card| !is_replica_name(&card.name)) {
            return Err(Error::protocol("it has a bad replica name"));
        }
        if machine.is_some() && machine == Machine::this() {
            check_apart(here, Path::new(OsStr::from_bytes(&path)))?;
        }
        self.proof = match (challenge, caller, occupant.card()) {
            (Some(challenge), Some(caller), Some(host)) => {
                Some(challenge.answer(&caller.identity()?, host.id))
            }
            _ => None,
        };
        Ok(occupant)
    }

    /// The stream for a session with what was visited last.
    pub fn begin(mut self) -> Result<Stream> {
        self.stream.sink.send(encode(&Request::Begin { proof: self.proof })).map_err(Error::Disconnected)?;
        Ok(self.stream)
    }

    /// Lets the far side release its lock and exit, which it would not have done yet if ssh were killed.
    pub fn hang_up(self) {
        drop(self.stream.sink);
        self.process.ending();
    }

    fn within_time<T>(&mut self, progress: &Progress, wait: fn(&mut Self) -> Result<T>) -> Result<T> {
        let (cut, deadline) = (self.stream.cut.clone(), Instant::now() + ANSWER_TIMEOUT);
        let (waiting, ended) = crossbeam_channel::bounded::<()>(0);
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if progress.check().is_err() || Instant::now() >= deadline {
                        return cut();
                    }
                }
            });
            let _until_it_returns = waiting;
            wait(self)
        });
        progress.check()?;
        if Instant::now() >= deadline {
            let (login, seconds) = (self.location.login.clone(), ANSWER_TIMEOUT.as_secs());
            return Err(SshError::Silent { login, seconds }.into());
        }
        outcome
    }

    fn hear(&mut self) -> Result<Reply> {
        read(&mut self.stream.source, MAX_MESSAGE).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Error::protocol("its answer over ssh is garbled"),
            _ => Error::Disconnected(error),
        })
    }

    fn hear_greeting(&mut self) -> Result<(), SshError> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while line.len() < MAX_LINE && byte != *b"\n" && self.stream.source.read_exact(&mut byte).is_ok() {
            line.extend(byte);
        }
        let (login, text) =
            (self.location.login.clone(), printable(line.strip_suffix(b"\n").unwrap_or(&line)));
        match message::judge_greeting(&text) {
            _ if line.is_empty() => Err(self.why_it_ended()),
            Greeted::Rightly => Ok(()),
            Greeted::OtherVersion(theirs) => Err(SshError::Version { login, theirs: theirs.into() }),
            Greeted::Noise => Err(SshError::Noise { login, line: text }),
        }
    }

    fn why_it_ended(&self) -> SshError {
        let (ending, login, said) = (self.process.ending(), self.location.login.clone(), self.process.said());
        match ending {
            Some(Ending::NotStarted(reason)) => {
                SshError::NotStarted { program: self.program.clone(), reason }
            }
            // POSIX gives a shell these two codes for a program that it cannot run or cannot find.
            Some(Ending::Exited(126 | 127)) => {
                let program = self.location.remote_path.as_deref().unwrap_or("puente");
                SshError::NoProgram { login, program: printable(program.as_bytes()), said }
            }
            Some(Ending::Exited(SSH_FAILED) | Ending::Killed) | None => SshError::Failed { login, said },
            Some(Ending::Exited(_)) => SshError::Ended { login, said },
        }
    }
}

/// Refuses whatever is not the listed `peer`: that is what an unmounted disk looks like.
pub fn expect(peer: &Peer, location: &SshLocation, found: &Occupant) -> Result<(), SshError> {
    match found.card() {
        Some(card) if card.id == peer.id => Ok(()),
        Some(_) => Err(SshError::OtherReplica { location: location.to_string(), peer: peer.name.clone() }),
        None => Err(SshError::NotAReplica(location.to_string())),
    }
}

/// Refuses to run a command that another user could have put in the peer list of `replica`.
pub fn check_listed_command(replica: &Replica, location: &SshLocation) -> Result<()> {
    if location.ssh_command.is_some() && !replica.state_dir()?.is_ours() {
        return Err(SshError::ForeignCommand.into());
    }
    Ok(())
}

/// Calls a listed peer, with nobody at hand to answer a prompt.
pub(super) fn reach(
    replica: &Replica,
    peer: &Peer,
    location: &SshLocation,
    progress: &Progress,
) -> Result<Stream> {
    check_listed_command(replica, location)?;
    let setting = Setting { launcher: &Launcher::Unattended, cwd: replica.path(), terminal: None };
    let mut call = Call::log_in(location, setting, progress)?;
    let found = call.visit(replica.path(), Some(replica), false, progress)?;
    expect(peer, location, &found)?;
    match found {
        Occupant::Busy(_) => Err(SshError::Busy(location.to_string()).into()),
        _ => call.begin(),
    }
}
