//! What a watching daemon does of its own accord, for one folder.
//!
//! The scanner records changes as they fall due. The keeper dials peers, and rings each that may lack
//! something. Each line and each visit has a thread. All of them sleep until something happens.

mod agenda;
mod backoff;
mod keeper;
mod scanner;
mod talk;
mod tie;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

pub use agenda::News;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
pub use talk::Caller;
pub use tie::Totals;

use self::tie::Tie;
use crate::folder::watch::Stir;
use crate::replica::identity::PublicId;
use crate::transport::line::Handle;

const MAX_REFUSED: usize = 1024;

/// What those threads share.
#[derive(Default)]
pub struct Hub {
    ties: Mutex<BTreeMap<PublicId, Tie>>,
    /// Callers that the log has named as refused. Their daemons call again and again.
    refused: Mutex<BTreeSet<PublicId>>,
    /// Why the folder cannot be scanned. Nothing is synced until it can.
    trouble: Mutex<Option<Trouble>>,
    keeper: Bell,
    scanner: Bell,
    /// Whether to scan now, whatever is due.
    rescan: AtomicBool,
}

#[derive(Clone)]
pub struct Trouble {
    pub message: String,
    pub is_guard: bool,
}

/// Wakes one thread. Rings that it has not heard yet count as one.
struct Bell(Sender<()>, Receiver<()>);

impl Default for Bell {
    fn default() -> Self {
        let (ring, rung) = crossbeam_channel::bounded(1);
        Self(ring, rung)
    }
}

impl Bell {
    fn ring(&self) {
        self.0.try_send(()).ok();
    }

    fn wait(&self, until: Option<Instant>) {
        match until {
            Some(until) => drop(self.1.recv_deadline(until)),
            None => drop(self.1.recv()),
        }
    }
}

impl Hub {
    /// A command, too, may have changed the settings, the peers or the ledger.
    pub fn stir(&self, stir: Stir) {
        if stir == Stir::Settings {
            self.rescan.store(true, Relaxed);
            self.keeper.ring();
        }
        self.scanner.ring();
    }

    /// Notes that `id` is refused, and returns whether it has been before.
    pub fn was_refused(&self, id: PublicId) -> bool {
        let mut refused = self.refused.lock();
        if refused.len() >= MAX_REFUSED {
            refused.clear();
        }
        !refused.insert(id)
    }

    pub fn line_to(&self, id: PublicId) -> Option<Arc<Handle>> {
        self.ties.lock().get(&id)?.line.clone()
    }

    pub fn totals(&self, id: PublicId) -> Totals {
        self.ties.lock().get(&id).map(|tie| tie.totals).unwrap_or_default()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.trouble.lock().clone()
    }

    /// Wakes every thread, to find that the daemon is stopping.
    pub fn close(&self) {
        self.ties.lock().values_mut().for_each(Tie::sever);
        self.stir(Stir::Settings);
    }

    /// Calls for a sync with every peer.
    fn renew(&self) {
        self.ties.lock().values_mut().for_each(|tie| tie.agenda.renew());
    }

    /// Changes a tie if `line` has not been replaced or severed, and returns whether it did.
    fn with_line(&self, id: PublicId, line: &Arc<Handle>, change: impl FnOnce(&mut Tie)) -> bool {
        self.with_tie(id, |tie| tie.has_line(line).then(|| change(tie)).is_some())
    }

    /// Changes a tie, and lets the keeper see what follows from that.
    fn with_tie<T>(&self, id: PublicId, change: impl FnOnce(&mut Tie) -> T) -> T {
        let outcome = change(self.ties.lock().entry(id).or_default());
        self.keeper.ring();
        outcome
    }
}
