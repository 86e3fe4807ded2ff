//! The Unix socket in `.puente`, through which other processes reach a replica that is being served.
//!
//! The server greets, and the client makes one request. A command is run by the server, on the client's
//! own standard streams, so each command is written once and behaves the same either way.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net;

use super::message;
use crate::Result;
use crate::causal::WriterId;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::error::{Doing, shown};
use crate::folder::{Progress, sys};
use crate::replica::identity::PublicId;
use crate::replica::{Replica, StateDir};
use crate::session::stream::Stream;
use crate::transport::launch::{self, Launcher};
use crate::transport::ssh::message::Card;
use crate::transport::{descriptors, pipe, ssh};

const SOCKET: &str = "control.sock";
/// Above the longest command line that Linux allows by default.
const MAX_MESSAGE: u32 = 4 << 20;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Greeting {
    /// The network address that the server is bound to.
    pub listening: String,
    pub writers: BTreeSet<WriterId>,
}
cbor_struct!(Greeting { listening, writers });

enum Message {
    /// Followed by one byte that carries the standard streams, and a socket on which the client starts
    /// programs if it `launches`. The answer is one byte, the exit code.
    Run { cwd: Vec<u8>, args: Vec<Vec<u8>>, variables: Vec<(Vec<u8>, Vec<u8>)>, launches: bool },
    /// Followed by a session.
    Session { id: PublicId, name: String },
    /// Followed by one byte that carries the two pipes of a caller over ssh. The server hangs up when done.
    Login { caller: Card, read_only: bool },
}
cbor_enum!(Message {
    0 => Run { cwd, args, variables, launches }, 1 => Session { id, name }, 2 => Login { caller, read_only },
});

/// A command line, and what it needs of the process that it was given to.
pub struct Invocation {
    pub cwd: PathBuf,
    pub args: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// Stdin, stdout and stderr.
    pub streams: [OwnedFd; 3],
    pub launcher: Launcher,
}

pub(super) enum Request {
    Run(Invocation),
    Login { caller: Card, read_only: bool, stream: Stream },
    Session { id: PublicId, name: String },
}

/// A connection to the server that holds a replica.
pub struct Control {
    socket: UnixStream,
    pub greeting: Greeting,
}

impl Control {
    /// `None` if no server holds the replica, or the one that did is letting go of it.
    pub fn connect(replica: &Replica) -> Result<Option<Self>> {
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
        let state_dir = replica.state_dir()?;
        let connected = UnixStream::connect(state_dir.dir().path_to(SOCKET))
            .or_else(|error| {
                let stand_in =
                    stand_in(&state_dir).and_then(|address| UnixStream::connect_addr(&address).ok());
                stand_in.filter(is_trusted).ok_or(error)
            })
            .and_then(|socket| Ok(Self { greeting: message::read(&socket, MAX_MESSAGE)?, socket }));
        match connected {
            Err(error)
                if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | UnexpectedEof) =>
            {
                Ok(None)
            }
            other => other.map(Some).doing(|| format!("reach the server of {}", shown(replica.path()))),
        }
    }

    /// Has the server run a command with this process's environment, and returns its exit code.
    pub fn run(mut self, cwd: &Path, args: &[OsString], streams: [BorrowedFd<'_>; 3]) -> io::Result<u8> {
        let args = args.iter().map(|arg| arg.as_bytes().to_vec()).collect();
        let cwd = cwd.as_os_str().as_bytes().to_vec();
        // Root may command a server of another user, which must not learn root's secrets or use its rights.
        let launches = is_trusted(&self.socket);
        let variables = std::env::vars_os().filter(|_| launches);
        let variables = variables.map(|(name, value)| (name.into_vec(), value.into_vec())).collect();
        self.socket.write_all(&message::encode(&Message::Run { cwd, args, variables, launches }))?;

        let ([stdin, stdout, stderr], (ours, theirs)) = (streams, UnixStream::pair()?);
        descriptors::send(&self.socket, &[stdin, stdout, stderr, theirs.as_fd()])?;
        drop(theirs);
        thread::scope(|scope| {
            if launches {
                scope.spawn(|| launch::attend(&ours));
            }
            let (_wakes_that_thread, mut code) = (Hangup(&ours), [0]);
            self.socket.read_exact(&mut code).map(|()| code[0])
        })
    }

    /// Has the server answer a caller over ssh, on its `pipes`, and waits until it has.
    pub(super) fn hand_over(
        mut self,
        caller: Card,
        read_only: bool,
        pipes: [BorrowedFd<'_>; 2],
    ) -> io::Result<()> {
        self.socket.write_all(&message::encode(&Message::Login { caller, read_only }))?;
        descriptors::send(&self.socket, &pipes)?;
        io::copy(&mut self.socket, &mut io::sink()).map(drop)
    }

    /// Has the server answer a session that the replica `id` calls.
    pub fn session(mut self, id: PublicId, name: &str) -> io::Result<Stream> {
        self.socket.write_all(&message::encode(&Message::Session { id, name: name.to_owned() }))?;
        Ok(pipe::from_unix(self.socket))
    }
}

/// The address to use where `.puente` is on a file system that cannot hold a socket, such as exFAT.
/// No file's mode guards it, so each end must check who is at the other.
fn stand_in(state_dir: &StateDir) -> Option<SocketAddr> {
    let dir = Some(state_dir.dir()).filter(|dir| !sys::is_native(dir))?;
    let (device, inode) = sys::stat(dir).ok()?.identity();
    SocketAddr::from_abstract_name(format!("puente-{device}-{inode}")).ok()
}

/// Whether the other end has all the rights that this process has.
fn is_trusted(socket: &UnixStream) -> bool {
    let other = net::sockopt::socket_peercred(socket);
    other.is_ok_and(|other| other.uid.is_root() || other.uid == rustix::process::geteuid())
}

/// The server's side of one connection.
pub(super) struct Client(pub UnixStream);

impl Client {
    pub fn greet(&mut self, greeting: &Greeting) -> io::Result<Request> {
        self.0.write_all(&message::encode(greeting))?;
        match message::read(&self.0, MAX_MESSAGE)? {
            Message::Session { id, name } => Ok(Request::Session { id, name }),
            Message::Login { caller, read_only } => {
                Ok(Request::Login { caller, read_only, stream: ssh::stream(descriptors::receive(&self.0)?)? })
            }
            Message::Run { cwd, args, variables, launches } => {
                let [stdin, stdout, stderr, launchpad] = descriptors::receive(&self.0)?;
                let (streams, launchpad) = ([stdin, stdout, stderr], UnixStream::from(launchpad));
                let launcher =
                    if launches { Launcher::Client(launchpad.into()) } else { Launcher::Unattended };
                let pair = |(name, value)| (OsString::from_vec(name), OsString::from_vec(value));
                let variables = variables.into_iter().map(pair).collect();
                let (cwd, args) = (OsString::from_vec(cwd), args.into_iter().map(OsString::from_vec));
                Ok(Request::Run(Invocation {
                    cwd: cwd.into(),
                    args: args.collect(),
                    variables,
                    streams,
                    launcher,
                }))
            }
        }
    }

    /// A command runs with the server's rights, so only a user who has those anyway may give one.
    pub fn may_command(&self) -> bool {
        is_trusted(&self.0)
    }

    /// Runs a command and sends its exit code. A client that goes away, as on Ctrl-C, cancels `progress`.
    pub fn attend(self, progress: &Progress, command: impl FnOnce() -> u8) {
        thread::scope(|scope| {
            scope.spawn(|| {
                io::copy(&mut &self.0, &mut io::sink()).ok();
                progress.cancel();
            });
            let _wakes_that_thread = Hangup(&self.0);
            (&self.0).write_all(&[command()]).ok();
        });
    }
}

struct Hangup<'a>(&'a UnixStream);

impl Drop for Hangup<'_> {
    fn drop(&mut self) {
        self.0.shutdown(std::net::Shutdown::Both).ok();
    }
}

/// The listening socket. It must be dropped before the replica's lock, or it could remove a successor's.
pub(super) struct Socket {
    state_dir: StateDir,
    listener: Arc<UnixListener>,
}

impl Socket {
    /// The caller holds the replica's lock, so a socket that is there was left by a crash.
    pub fn bind(replica: &Replica, welcome: impl Fn(Client) + Send + 'static) -> Result<Self> {
        let state_dir = replica.state_dir()?;
        state_dir.dir().remove_file(SOCKET.as_bytes()).ok();
        let bound = UnixListener::bind(state_dir.dir().path_to(SOCKET))
            .or_else(|error| UnixListener::bind_addr(&stand_in(&state_dir).ok_or(error)?));
        let bound = bound.map(Arc::new).and_then(|listener| {
            let accepting = listener.clone();
            thread::Builder::new().name("control".into()).spawn(move || accept(&accepting, welcome))?;
            Ok(listener)
        });
        let listener = bound.doing(|| format!("make a control socket in {}", shown(replica.path())))?;
        Ok(Self { state_dir, listener })
    }
}

fn accept(listener: &UnixListener, welcome: impl Fn(Client)) {
    let guarded = listener.local_addr().is_ok_and(|address| address.as_pathname().is_some());
    loop {
        match listener.accept() {
            Ok((socket, _)) if guarded || is_trusted(&socket) => welcome(Client(socket)),
            Ok(_) => {}
            // The socket was shut down.
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            Err(error) => {
                tracing::warn!("cannot accept a local connection: {error}");
                thread::sleep(ACCEPT_RETRY);
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.state_dir.dir().remove_file(SOCKET.as_bytes()).ok();
        net::shutdown(&self.listener, net::Shutdown::Both).ok();
    }
}
