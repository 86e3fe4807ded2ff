//! One folder of a server, which may go missing and come back while it is served.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Daemon;
use super::control::{Client, Socket};
use super::standing::{Caller, Hub};
use crate::error::shown;
use crate::folder::watch::Stir;
use crate::replica::identity::PublicId;
use crate::replica::peers::{Peer, Peers};
use crate::replica::{Held, Replica};
use crate::{Result, exchange};

pub(super) struct Served {
    /// As it was when the server started. Its key is the one that the listener has.
    pub replica: Replica,
    pub hub: Arc<Hub>,
    open: Mutex<Option<Open>>,
    last_read: Mutex<Peers>,
}

/// The socket is declared first so that it goes before the lock does.
struct Open {
    _socket: Socket,
    held: Arc<Held>,
}

impl Served {
    pub fn new(replica: Replica) -> Result<Self> {
        Ok(Self {
            last_read: Mutex::new(replica.peers()?),
            replica,
            hub: Arc::default(),
            open: Mutex::new(None),
        })
    }

    /// What a trusted peer is called, and whether the list could be read. If not, the one that was
    /// read last says who may be told why.
    pub fn recognise(&self, id: PublicId) -> (Option<String>, Result<()>) {
        let read = self.read_peers();
        let peers = self.last_read.lock();
        // A revoked one is told so, lest its owner be advised to have it trusted again.
        let revoked = || {
            peers.revocation(id).map(|it| it.was.as_ref().map_or(id.to_string(), |peer| peer.name.clone()))
        };
        (peers.with_id(id).map(|peer| peer.name.clone()).or_else(revoked), read)
    }

    pub fn read_peers(&self) -> Result<()> {
        let mut peers = self.last_read.lock();
        let before = std::mem::replace(&mut *peers, self.in_place()?.peers()?);
        exchange::dismiss(&self.replica, &peers);
        exchange::dismiss_each(&self.replica, |id| {
            before.with_id(id).is_some() && peers.with_id(id).is_none()
        });
        Ok(())
    }

    /// The peers that may be synced with now.
    pub fn welcome_peers(&self) -> Result<Vec<Peer>> {
        self.read_peers().map(|()| {
            let peers = self.last_read.lock();
            peers.iter().filter(|peer| peers.check_welcome(peer.id).is_ok()).cloned().collect()
        })
    }

    /// Goes by the list as it was last read.
    pub fn welcomes(&self, caller: &Caller) -> bool {
        let peers = self.last_read.lock();
        peers.check_welcome(caller.id).is_ok() && (!caller.by_key || peers.with_id(caller.id).is_some())
    }

    /// Names the folder in the log.
    pub fn span(&self) -> tracing::Span {
        tracing::info_span!("folder", replica = %self.replica.name())
    }

    pub fn if_open(&self) -> Option<Arc<Held>> {
        self.open.lock().as_ref().map(|open| open.held.clone())
    }

    /// The replica that is at the served path now.
    pub fn in_place(&self) -> Result<Replica> {
        self.replica.in_place()
    }

    /// The open folder, opened again if it is no longer usable. `None` while its lock is taken, be it
    /// by another process or by sessions that still use the old one.
    pub fn try_open(&self, daemon: &Arc<Daemon>) -> Result<Option<Arc<Held>>> {
        let mut open = self.open.lock();
        if open.take_if(|open| !open.held.folder.is_usable()).is_some() {
            tracing::warn!("{} was moved or replaced, or its store failed", shown(self.replica.path()));
        }
        if open.is_none() && !daemon.is_stopping() {
            let Some(lock) = self.in_place()?.try_lock()? else { return Ok(None) };
            let mut held = lock.open()?;
            if daemon.watches() {
                self.watch(&mut held);
            }
            let held = Arc::new(held);
            exchange::expect_echoes(&held);
            let (daemon, opened) = (Arc::downgrade(daemon), Arc::downgrade(&held));
            let socket = Socket::bind(&held.replica, move |client| welcome(&daemon, &opened, client))?;
            *open = Some(Open { _socket: socket, held });
        }
        Ok(open.as_ref().map(|open| open.held.clone()))
    }

    fn watch(&self, held: &mut Held) {
        let hub = self.hub.clone();
        if let Err(error) = held.folder.start_watching(move |stir| hub.stir(stir)) {
            tracing::warn!(
                "cannot watch {}, so it is scanned instead: {error}; check fs.inotify.max_user_instances",
                shown(self.replica.path())
            );
        }
        self.hub.stir(Stir::Settings);
    }

    /// The lock is released once the last session has ended.
    pub fn close(&self) {
        self.hub.close();
        self.open.lock().take();
    }
}

/// A client that is dropped unanswered looks for the lock again.
fn welcome(daemon: &Weak<Daemon>, opened: &Weak<Held>, client: Client) {
    let Some((daemon, held)) = daemon.upgrade().zip(opened.upgrade()) else { return };
    if held.folder.is_usable() {
        daemon.tasks.clone().spawn(move |progress| daemon.attend_local(held, client, progress));
    } else if let Some(served) = daemon.serving(&held.replica) {
        drop(held);
        // Whoever needs the folder next is told why it cannot be opened.
        served.try_open(&daemon).ok();
    }
}
