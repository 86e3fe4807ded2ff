//! Starting a program where its user is.
//!
//! ssh needs its user's agent, environment and terminal. A command that a server runs for a client
//! therefore has the client start it. Either way a thread supervises the program, and is spoken to over
//! a socket, the [`Leash`].

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::{descriptors, message};
use crate::dag::cbor::{cbor_enum, cbor_struct};

use crate::folder::sys::processes;

const MAX_MESSAGE: u32 = 1 << 20;

pub enum Launcher {
    /// This process, which has nobody to ask for a password.
    Unattended,
    /// This process, with its terminal if it has one.
    Here,
    /// The process that runs [`attend`] on the other end of this socket.
    Client(Mutex<UnixStream>),
}

struct Launch {
    words: Vec<Vec<u8>>,
    cwd: Vec<u8>,
}
cbor_struct!(Launch { words, cwd });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    NotStarted(String),
    Exited(i64),
    Killed,
}
cbor_enum!(Ending { 0 => NotStarted(reason), 1 => Exited(code), 2 => Killed });

impl Launcher {
    /// Starts the program that `words` name, with this stdin, stdout and stderr.
    pub fn launch(&self, words: &[String], cwd: &Path, stdio: [OwnedFd; 3]) -> io::Result<Leash> {
        let words = words.iter().map(|word| word.clone().into_bytes()).collect();
        let launch = Launch { words, cwd: cwd.as_os_str().as_bytes().to_vec() };
        let (ours, theirs) = UnixStream::pair()?;
        if let Self::Client(socket) = self {
            let (mut socket, [stdin, stdout, stderr]) = (socket.lock(), stdio.each_ref().map(AsFd::as_fd));
            socket.write_all(&message::encode(&launch))?;
            descriptors::send(&socket, &[stdin, stdout, stderr, theirs.as_fd()])?;
        } else {
            let attended = matches!(self, Self::Here);
            thread::Builder::new().spawn(move || supervise(&launch, stdio, attended, theirs))?;
        }
        Ok(Leash { socket: ours, ending: Mutex::default() })
    }
}

/// Starts programs for the [`Launcher::Client`] at the other end, until that is dropped and they have ended.
pub fn attend(socket: &UnixStream) {
    thread::scope(|scope| {
        while let Ok(launch) = message::read::<Launch>(socket, MAX_MESSAGE)
            && let Ok([stdin, stdout, stderr, leash]) = descriptors::receive(socket)
        {
            scope.spawn(move || supervise(&launch, [stdin, stdout, stderr], true, leash.into()));
        }
    });
}

/// Tells `leash` how the program ends. Unless it is let go with a byte first, the end of the leash is
/// the end of the program, and of all that it started.
fn supervise(launch: &Launch, stdio: [OwnedFd; 3], attended: bool, leash: UnixStream) {
    let tell = |ending: Ending| drop((&leash).write_all(&message::encode(&ending)));
    let mut child = match spawn(launch, stdio, attended) {
        Ok(child) => child,
        Err(error) => return tell(Ending::NotStarted(error.to_string())),
    };
    let pid = Pid::from_child(&child);
    thread::scope(|scope| {
        scope.spawn(|| {
            // It is not reaped yet, so that its id cannot pass to another process.
            let status =
                retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let code = status.ok().flatten().and_then(|status| status.exit_status());
            tell(code.map_or(Ending::Killed, |code| Ending::Exited(code.into())));
        });
        if (&leash).read_exact(&mut [0]).is_err() {
            processes::end(pid);
        }
    });
    child.wait().ok();
}

fn spawn(launch: &Launch, [stdin, stdout, stderr]: [OwnedFd; 3], attended: bool) -> io::Result<Child> {
    let mut words = launch.words.iter().map(|word| OsStr::from_bytes(word));
    let mut command = Command::new(words.next().ok_or(ErrorKind::InvalidInput)?);
    command.args(words).stdin(stdin).stdout(stdout).stderr(stderr);
    let cwd = Path::new(OsStr::from_bytes(&launch.cwd));
    if cwd.is_dir() {
        command.current_dir(cwd);
    }
    // Only the foreground group may read a password from the terminal.
    if !(attended && File::open("/dev/tty").is_ok()) {
        command.process_group(0);
    }
    command.spawn()
}

/// A program that was launched. Dropping this ends it, with its descendants, and waits for that. What a
/// program leaves behind when it exits by itself is spared: that is how ssh shares a connection.
pub struct Leash {
    socket: UnixStream,
    ending: Mutex<Option<Ending>>,
}

impl Leash {
    /// How the program has ended, if it does so within `patience`.
    pub fn wait(&self, patience: Duration) -> Option<Ending> {
        let mut ending = self.ending.lock();
        if ending.is_none() && self.socket.set_read_timeout(Some(patience)).is_ok() {
            *ending = match message::read(&self.socket, MAX_MESSAGE) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => None,
                told => Some(told.unwrap_or(Ending::Killed)),
            };
        }
        ending.clone()
    }

    /// Ends the program and its descendants, and does not wait.
    pub fn kill(&self) {
        self.socket.shutdown(Shutdown::Write).ok();
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        if self.ending.get_mut().is_some() {
            self.socket.write_all(&[0]).ok();
        }
        self.kill();
        self.socket.set_read_timeout(Some(Duration::from_secs(5))).ok();
        io::copy(&mut self.socket, &mut io::sink()).ok();
    }
}
