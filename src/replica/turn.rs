//! Keeping hooks and runs of `sync` from piling up. For each peer, one run has the turn and one may wait for it.
//! The one that waits scans after the others have ended, and so does their work too.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use super::Replica;
use crate::Result;
use crate::dag::Domain;
use crate::folder::{Progress, QUEUE_FILE};

/// How long a further run tries for a place. A burst of short runs is over by then, and all succeed.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

/// The kernel takes it back when the process ends.
pub struct Turn {
    _lock: Option<File>,
}

impl Replica {
    /// The right to run the hook called `name`, unless it is running.
    pub fn try_hook_lock(&self, name: &str) -> Result<Option<File>> {
        self.state_dir()?.try_lock(&format!("hook-{name}.lock"))
    }

    /// Until this is dropped, a sync that holds the replica for a stuck peer gives that peer up.
    pub fn join_queue(&self) -> Option<File> {
        self.state_dir().ok()?.share_lock(QUEUE_FILE).ok()
    }

    /// Waits for the turn to sync with `peer`. `None` if another run is waiting for it already.
    pub fn await_turn(&self, peer: &str, progress: &Progress) -> Result<Option<Turn>> {
        let name = format!("turn-{:.12}", Domain::Local.hash(peer.as_bytes()));
        let (state_dir, began, mut place) = (self.state_dir()?, Instant::now(), None);
        loop {
            match state_dir.try_lock(&format!("{name}.lock")) {
                Ok(None) => {}
                // A disk that is too full for an empty file may yet sync its deletions.
                taken => return Ok(Some(Turn { _lock: taken.ok().flatten() })),
            }
            if place.is_none() {
                place = state_dir.try_lock(&format!("{name}.next.lock"))?;
                place.as_ref().inspect(|_| tracing::info!("waiting for an earlier sync with {peer}"));
            }
            if place.is_none() && began.elapsed() > PATIENCE {
                return Ok(None);
            }
            progress.check()?;
            thread::sleep(POLL);
        }
    }
}
