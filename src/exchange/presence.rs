//! The sessions that this process is in, so that a peer which loses its trust is cut off at once.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::replica::Replica;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peers;
use crate::session::stream::Stream;

static SESSIONS: Mutex<Vec<Arc<Session>>> = Mutex::new(Vec::new());

struct Session {
    here: PublicId,
    peer: PublicId,
    cut: Arc<dyn Fn() + Send + Sync>,
}

/// Lists a session until it is dropped.
pub(super) struct Presence(Arc<Session>);

impl Presence {
    pub fn new(here: &Replica, peer: PublicId, stream: &Stream) -> Self {
        let session = Arc::new(Session { here: here.id(), peer, cut: stream.cut.clone() });
        SESSIONS.lock().push(session.clone());
        Self(session)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        SESSIONS.lock().retain(|session| !Arc::ptr_eq(session, &self.0));
    }
}

/// Cuts the sessions of `replica` with those that `peers` shuts out.
pub fn dismiss(replica: &Replica, peers: &Peers) {
    dismiss_each(replica, |peer| peers.check_welcome(peer).is_err());
}

pub fn dismiss_each(replica: &Replica, is_out: impl Fn(PublicId) -> bool) {
    let sessions = SESSIONS.lock().clone();
    let unwelcome = sessions.iter().filter(|it| it.here == replica.id() && is_out(it.peer));
    unwelcome.for_each(|session| (session.cut)());
}
