//! How far some work has come, for another thread to show, and a way to stop it.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use parking_lot::Mutex;

use crate::{Error, Result};

/// How soon a wait notices that it is cancelled.
pub(super) const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Scanning,
    Comparing,
    Transferring,
    Verifying,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub phase: Phase,
    pub files: u64,
    pub bytes: u64,
    /// Zero where it is not known.
    pub total_bytes: u64,
}

#[derive(Default)]
pub struct Progress {
    phase: Mutex<Phase>,
    files: AtomicU64,
    bytes: AtomicU64,
    total_bytes: AtomicU64,
    cancelled: AtomicBool,
    interrupted: AtomicBool,
    awaited: AtomicBool,
    unattended: AtomicBool,
    parts: Mutex<Vec<Weak<Progress>>>,
}

impl Progress {
    /// For one of several jobs that make up this work. It is cancelled with the whole, and counts towards it.
    pub fn part(&self) -> Arc<Self> {
        let (part, mut parts) = (Arc::<Self>::default(), self.parts.lock());
        part.cancelled.store(self.is_cancelled(), Relaxed);
        part.unattended.store(self.is_unattended(), Relaxed);
        parts.retain(|part| part.strong_count() > 0);
        parts.push(Arc::downgrade(&part));
        part
    }

    fn parts(&self) -> Vec<Arc<Self>> {
        self.parts.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn begin(&self, phase: Phase) {
        self.enter(phase);
        [&self.files, &self.bytes, &self.total_bytes].into_iter().for_each(|count| count.store(0, Relaxed));
    }

    /// Keeps the counts, to which a peer that is a step ahead may have added already.
    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    pub fn expect(&self, bytes: u64) {
        self.total_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn advance(&self, files: u64, bytes: u64) {
        self.files.fetch_add(files, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    /// Of its parts, those that are furthest along are added up.
    pub fn reading(&self) -> Reading {
        let own = Reading {
            phase: *self.phase.lock(),
            files: self.files.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            total_bytes: self.total_bytes.load(Relaxed),
        };
        self.parts().iter().map(|part| part.reading()).fold(own, |sum, part| {
            match part.phase.cmp(&sum.phase) {
                Ordering::Less => sum,
                Ordering::Greater => part,
                Ordering::Equal => Reading {
                    files: sum.files + part.files,
                    bytes: sum.bytes + part.bytes,
                    total_bytes: sum.total_bytes.saturating_add(part.total_bytes),
                    ..sum
                },
            }
        })
    }

    /// Says that a slow link stands idle until the scan has something to offer.
    pub fn hurry(&self) {
        self.awaited.store(true, Relaxed);
    }

    pub fn is_hurried(&self) -> bool {
        self.awaited.load(Relaxed)
    }

    /// Says that a daemon does this work of its own accord, so that what is still being written can wait.
    pub fn leave_unattended(&self) {
        self.unattended.store(true, Relaxed);
    }

    pub fn is_unattended(&self) -> bool {
        self.unattended.load(Relaxed)
    }

    /// The work stops at its next safe point, with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
        self.parts().iter().for_each(|part| part.cancel());
    }

    /// Unlike [`Self::check`], this is not set by an interruption.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Waits for a `job` that cannot be stopped. If this is cancelled first, the job is left to end by itself.
    pub fn unless_cancelled<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (done, outcome) = crossbeam_channel::bounded(1);
        thread::spawn(move || done.send(job()).ok());
        loop {
            match outcome.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => self.check()?,
                outcome => return outcome.map_err(|_| Error::Cancelled),
            }
        }
    }

    /// Stops the work that `wait` waits for, and leaves later work free to run.
    pub fn interrupt(&self, wait: impl FnOnce()) {
        self.interrupted.store(true, Relaxed);
        wait();
        self.interrupted.store(false, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) || self.interrupted.load(Relaxed) {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }
}
