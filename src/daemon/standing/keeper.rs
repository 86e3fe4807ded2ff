//! The thread that follows the peer list, dials, and asks for syncs. It never waits for a disk's work or
//! for a peer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Hub;
use super::agenda::News;
use super::backoff::jittered;
use super::tie::Tie;
use crate::daemon::Daemon;
use crate::daemon::served::Served;
use crate::dag::RelPath;
use crate::folder::Progress;
use crate::folder::watch::Depth;
use crate::replica::peers::{Location, Peer};
use crate::store::State;
use crate::transport::is_reachable;

/// The timer for anti-entropy: a scan of everything, and a sync with everyone.
struct Rounds {
    every: Duration,
    next: Instant,
}

impl Rounds {
    fn new(every: Duration) -> Self {
        Self { every, next: Instant::now() + jittered(every) }
    }

    fn is_due(&mut self, every: Duration) -> bool {
        let is_due = self.next <= Instant::now();
        if is_due || every != self.every {
            *self = Self::new(every);
        }
        is_due
    }
}

impl Daemon {
    pub(in crate::daemon) fn keep_peers(self: &Arc<Self>, served: &Served) {
        // The scanner reports a mistake in the settings.
        let every = || served.replica.rescan_interval().ok();
        let (hub, mut rounds) = (&served.hub, Rounds::new(every().unwrap_or_default()));
        while !self.is_stopping() {
            if let Ok(peers) = served.welcome_peers() {
                hub.follow(&peers);
            }
            let (held, every) = (served.if_open(), every());
            if every.is_some_and(|every| rounds.is_due(every)) {
                held.iter().for_each(|held| held.folder.suspect(&RelPath::ROOT, Depth::Tree));
                hub.renew();
            }
            let state = held.and_then(|held| Some(held.folder.store.view().ok()?.state));
            let state = state.filter(|_| hub.trouble().is_none()).map(|state| (News::of(&state), state));
            let tend = |tie: &mut Tie| self.tend(served, tie, state.as_ref());
            let next = hub.ties.lock().values_mut().filter_map(tend).chain(every.map(|_| rounds.next)).min();
            hub.keeper.wait(next);
        }
    }

    /// Starts what is due for one peer, and returns when more will be. With no `state`, nothing can be synced.
    fn tend(
        self: &Arc<Self>,
        served: &Served,
        tie: &mut Tie,
        state: Option<&(News, State)>,
    ) -> Option<Instant> {
        let now = Instant::now();
        let due = |gossips| state.and_then(|(news, state)| tie.agenda.due(news, &state.ledger, gossips, now));
        let (due, errand): (_, Errand) = match (&tie.line, &tie.peer) {
            (Some(line), _) => {
                let due = due(true).filter(|_| !tie.in_session)?;
                if due <= now {
                    line.ring();
                }
                return Some(due).filter(|&due| due > now);
            }
            (None, _) if tie.errand.is_some() => return None,
            (None, Some(Peer { location: Some(Location::Directory(_) | Location::DropBox(_)), .. })) => {
                (due(false)?, Self::visit)
            }
            (None, Some(peer)) if is_reachable(&served.replica, peer) => (tie.redial.delay(now), Self::dial),
            (None, _) => return None,
        };
        if due > now {
            return Some(due);
        }
        let (daemon, replica, peer) = (self.clone(), served.replica.clone(), tie.peer.clone()?);
        tie.errand = Some(self.tasks.spawn(move |progress| {
            let Some(served) = daemon.serving(&replica) else { return };
            let _span = served.span().entered();
            errand(&daemon, served, &peer, progress);
            served.hub.with_tie(peer.id, |tie| tie.errand = None);
        }));
        None
    }
}

type Errand = fn(&Arc<Daemon>, &Served, &Peer, &Progress);

impl Hub {
    /// Cuts off whoever is no longer among `peers`, and starts anew with any whose entry has changed.
    fn follow(&self, peers: &[Peer]) {
        let listed = |id| peers.iter().find(|peer| peer.id == id);
        let mut ties = self.ties.lock();
        peers.iter().for_each(|peer| _ = ties.entry(peer.id).or_default());
        for (&id, tie) in ties.iter_mut().filter(|(id, tie)| tie.peer.as_ref() != listed(**id)) {
            if let Some(before) = std::mem::replace(&mut tie.peer, listed(id).cloned()) {
                if tie.peer.is_none() && tie.line.is_some() {
                    tracing::info!("cut off {}, which is no longer a peer, or is disabled", before.name);
                }
                tie.sever();
            }
            tie.forgive();
            tie.redial.reset();
            tie.agenda.renew();
        }
    }
}
