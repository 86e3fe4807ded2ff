//! How far some work has come, for another thread to show, and a way to stop it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
}

impl Progress {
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

    pub fn reading(&self) -> Reading {
        Reading {
            phase: *self.phase.lock(),
            files: self.files.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            total_bytes: self.total_bytes.load(Relaxed),
        }
    }

    /// Says that a slow link stands idle until the scan has something to offer.
    pub fn hurry(&self) {
        self.awaited.store(true, Relaxed);
    }

    pub fn is_hurried(&self) -> bool {
        self.awaited.load(Relaxed)
    }

    /// The work stops at its next safe point, with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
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
