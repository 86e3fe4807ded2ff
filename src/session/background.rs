//! Scanning on another thread while the session goes on.

use std::thread::{Scope, ScopedJoinHandle};

use crossbeam_channel::{Receiver, Sender};

use crate::folder::{Progress, joined};
use crate::{Error, Result};

/// Holds a scan between two of its transactions, so that the session can use the store. Dropping it
/// lets the scan go on.
pub struct Pause(#[expect(dead_code, reason = "only its drop is heard")] Sender<()>);

pub enum Stage<T> {
    /// The scan has saved some of its work, and has more to do.
    Saved(Pause),
    Finished(T),
}

/// A scan that is under way. Dropping it stops the scan.
pub struct Background<'scope, T> {
    thread: Option<ScopedJoinHandle<'scope, Result<T>>>,
    saves: Receiver<Pause>,
    progress: &'scope Progress,
}

impl<'scope, T> Background<'scope, T> {
    /// `scan` calls its argument after each save that may be offered.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        progress: &'scope Progress,
        scan: impl FnOnce(&dyn Fn()) -> Result<T> + Send + 'scope,
    ) -> Self
    where
        T: Send + 'scope,
    {
        /// Time for a slow link's round trip. A peer that is not ready by then must not hold up the scan.
        const LONGEST_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);
        let (saved, saves) = crossbeam_channel::bounded(0);
        // A session that is busy with an earlier save does not hear of this one.
        let offer = move || {
            let (pause, resumed) = crossbeam_channel::bounded(0);
            if saved.try_send(Pause(pause)).is_ok() {
                let _ = resumed.recv_timeout(LONGEST_PAUSE);
            }
        };
        Self { thread: Some(scope.spawn(move || scan(&offer))), saves, progress }
    }

    /// Waits for the next save, or for the end.
    pub fn next(&mut self) -> Result<Stage<T>> {
        self.saves.recv().map_or_else(|_| self.finish().map(Stage::Finished), |pause| Ok(Stage::Saved(pause)))
    }

    pub fn finish(&mut self) -> Result<T> {
        self.thread.take().map_or(Err(Error::Cancelled), joined)
    }
}

impl<T> Drop for Background<'_, T> {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.progress.interrupt(|| drop(thread.join()));
        }
    }
}
