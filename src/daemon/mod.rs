//! The server: several folders on one port, a thread for each session, and a Unix socket for each
//! folder through which other commands reach it.

mod announce;
mod answer;
mod claim;
mod command;
mod control;
pub mod http;
mod pairing;
mod remarks;
mod served;
mod ssh;
mod standing;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use answer::answer;
pub use claim::{Access, claim};
pub use control::{Control, Invocation};
pub use pairing::redeem;
pub use ssh::Login;

use self::served::Served;
use self::tasks::Tasks;
use crate::folder::watch::Stir;
use crate::folder::{Progress, random};
use crate::replica::Replica;
use crate::replica::identity::PublicId;
use crate::replica::peers::{Location, Peer};
use crate::session::stream::Stream;
use crate::transport::{self, Listener, message};
use crate::{Error, Result};

/// How long stopped work may take to reach a safe point. Ending without it is as safe as a crash.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// Runs a command that came through a control socket, and returns its exit code.
pub type Handler = fn(Invocation, &Arc<Daemon>, &Progress) -> u8;

pub struct Daemon {
    folders: Vec<Served>,
    listener: Listener,
    handler: Handler,
    tasks: Arc<Tasks>,
    stopping: AtomicBool,
    /// Tells this run of the daemon from others. Zero if it neither watches nor calls out.
    run: u64,
}

impl Daemon {
    /// Takes the port and each replica's lock. `on_wait` is as for [`claim`].
    pub fn start(
        replicas: Vec<Replica>,
        address: Option<SocketAddr>,
        watch: bool,
        handler: Handler,
        mut on_wait: impl FnMut(&Replica) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let already_served = |replica: &Replica| Error::AlreadyServed(replica.path().to_owned());
        let mut identities = Vec::new();
        for replica in &replicas {
            // Mistakes are reported now, and not when the first peer calls. A second server would
            // otherwise be told only that the port is taken.
            replica.rules()?;
            if Control::connect(replica)?.is_some() {
                return Err(already_served(replica));
            }
            identities.push(replica.identity()?);
        }
        let daemon = Arc::new(Self {
            listener: Listener::bind(address, &identities)?,
            folders: replicas.into_iter().map(Served::new).collect::<Result<_>>()?,
            handler,
            tasks: Arc::default(),
            stopping: AtomicBool::new(false),
            run: if watch { random()? | 1 } else { 0 },
        });
        for Served { replica, .. } in &daemon.folders {
            if let [Access::Served(_)] = claim([replica], Some(&daemon), &mut on_wait)? {
                return Err(already_served(replica));
            }
        }
        Ok(daemon)
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Serves until [`Self::stop`].
    pub fn run(self: &Arc<Self>) {
        self.announce();
        for index in (0..self.folders.len()).filter(|_| self.watches()) {
            self.keep(index, Self::keep_scanning);
            self.keep(index, |daemon, served, _| daemon.keep_peers(served));
        }
        while let Some(incoming) = self.listener.accept() {
            let daemon = self.clone();
            self.tasks.spawn(move |progress| daemon.attend_remote(incoming, progress));
        }
        self.folders.iter().for_each(Served::close);
        if !self.tasks.stop_all(SHUTDOWN_PATIENCE) {
            tracing::warn!("some work did not stop in time; the next sync finishes it");
        }
    }

    fn keep(self: &Arc<Self>, folder: usize, work: fn(&Arc<Self>, &Served, &Progress)) {
        let daemon = self.clone();
        self.tasks.spawn(move |progress| {
            let served = &daemon.folders[folder];
            served.span().in_scope(|| work(&daemon, served, progress));
        });
    }

    /// Whether a connection stands between `replica` and its peer `id`, whichever of them opened it.
    pub fn is_connected(&self, replica: &Replica, id: PublicId) -> bool {
        self.serving(replica).is_some_and(|served| served.hub.line_to(id).is_some())
    }

    /// Like [`transport::reach`], with the help of that connection. Where a direct call has worked it is made
    /// again, since it is quick, and waits neither behind other sessions nor for a peer that has just died.
    pub fn reach(&self, replica: &Replica, peer: &Peer, progress: &Progress) -> Result<Stream> {
        let line = self.serving(replica).and_then(|served| served.hub.line_to(peer.id));
        let is_direct = matches!(peer.location, Some(Location::Addresses(_)));
        if let Some(line) = line.filter(|line| !(is_direct && line.dialed)) {
            let lent = line.borrow();
            if let Ok(stream) = progress.unless_cancelled(move || lent.recv())? {
                return Ok(stream);
            }
        }
        transport::reach(replica, peer, progress)
    }

    /// A command has ended, and may have changed anything.
    fn stir(&self, replica: &Replica) {
        self.serving(replica).iter().for_each(|served| served.hub.stir(Stir::Settings));
    }

    fn watches(&self) -> bool {
        self.run != 0
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.listener.close();
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn serving(&self, replica: &Replica) -> Option<&Served> {
        self.folders
            .iter()
            .find(|served| served.replica.path() == replica.path() && served.replica.id() == replica.id())
    }
}
