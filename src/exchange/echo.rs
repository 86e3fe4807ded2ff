//! A hook before that writes in a watched folder, as a database dump does. Its own output is a change, which
//! calls for a sync, which would run it again, for ever.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;
use crate::causal::Author;
use crate::folder::Progress;
use crate::folder::watch::SETTLE;
use crate::replica::{Held, Replica};

/// Time for what the hook wrote to reach every peer.
const ECHO: Duration = Duration::from_secs(60);

static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

struct Watched {
    held: Weak<Held>,
    /// If the hook's last run changed the folder: the writer as that left it, and when.
    wrote: Option<(Author, Instant)>,
}

/// Says that a daemon syncs `held` of its own accord.
pub fn expect_echoes(held: &Arc<Held>) {
    let mut watched = WATCHED.lock();
    watched.retain(|it| it.held.strong_count() > 0);
    watched.push(Watched { held: Arc::downgrade(held), wrote: None });
}

/// Runs `hook`, unless this is a daemon's own sync and the hook's output is the last change made here.
/// The caller has the hook's lock.
pub(super) fn unless_echo(
    replica: &Replica,
    progress: &Progress,
    hook: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let find = |it: &Watched| {
        Some((it.held.upgrade().filter(|held| held.replica.path() == replica.path())?, it.wrote.clone()))
    };
    let watched = WATCHED.lock().iter().rev().find_map(find);
    let Some((held, wrote)) = watched.filter(|_| progress.is_unattended()) else { return hook() };
    let author = || held.folder.store.view().map(|view| view.state.author);
    // Whatever keeps the folder from being read is for the sync to report.
    let Ok(before) = author() else { return hook() };
    if wrote.is_some_and(|(left, when)| left == before && when.elapsed() < ECHO) {
        return Ok(());
    }
    let outcome = hook();
    // A daemon's scan takes only the changes that have rested.
    thread::sleep(SETTLE + SETTLE / 4);
    let scanned = replica.rules().and_then(|rules| held.folder.work(&rules, progress)?.scan(false));
    scanned.iter().flat_map(|it| &it.notices).for_each(|notice| tracing::warn!("{notice}"));
    let after = author().ok().filter(|after| outcome.is_ok() && *after != before);
    for watched in WATCHED.lock().iter_mut().filter(|it| it.held.as_ptr() == Arc::as_ptr(&held)) {
        watched.wrote = after.clone().map(|after| (after, Instant::now()));
    }
    outcome
}
