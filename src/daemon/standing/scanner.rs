//! The thread that records a folder's changes as they fall due.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::agenda::LONGEST_RETRY;
use super::backoff::Backoff;
use super::{Hub, Trouble};
use crate::daemon::Daemon;
use crate::daemon::remarks::Remarks;
use crate::daemon::served::Served;
use crate::folder::Progress;
use crate::folder::scan::Scanned;
use crate::folder::sys::Fingerprint;
use crate::folder::watch::{Watch, poll_interval};

use crate::replica::Held;
use crate::session::Party;
use crate::{Error, Result};

/// After a scan, others get as long with the folder, up to this.
const LONGEST_BREAK: Duration = Duration::from_millis(500);

struct Scanner<'a> {
    hub: &'a Hub,
    progress: &'a Progress,
    /// No scan begins before this, unless it is asked for.
    rested: Instant,
    retry: Backoff,
    remarks: Remarks,
    /// The settings' file as the last scan found it. A sync may have run under settings that came and
    /// went in between, so their values would not tell.
    settings: Option<Fingerprint>,
}

impl Daemon {
    pub(in crate::daemon) fn keep_scanning(self: &Arc<Self>, served: &Served, progress: &Progress) {
        let (hub, retry, remarks) = (&*served.hub, Backoff::default(), Remarks::default());
        let mut scanner = Scanner { hub, progress, rested: Instant::now(), retry, remarks, settings: None };
        progress.leave_unattended();
        while !self.is_stopping() {
            let next = match served.try_open(self) {
                Ok(Some(held)) => scanner.step(&held),
                // Sessions still use the folder that was there before.
                Ok(None) => Some(scanner.back_off()),
                Err(error) => Some(scanner.fail(&error)),
            };
            hub.scanner.wait(next);
        }
    }
}

impl Scanner<'_> {
    /// Scans if that is due, and returns when to look again.
    fn step(&mut self, held: &Held) -> Option<Instant> {
        let (began, watch) = (Instant::now(), held.folder.watch.as_ref());
        let due = self.retry.until.or(watch.map_or(Some(began), Watch::due)).map(|due| due.max(self.rested));
        if !self.hub.rescan.swap(false, Relaxed) && due.is_none_or(|due| due > began) {
            return due;
        }
        let scanned = self.scan(held);
        let (now, took) = (Instant::now(), began.elapsed());
        self.rested = now + if watch.is_some() { took.min(LONGEST_BREAK) } else { poll_interval(took) };
        match scanned {
            Ok(scanned) => self.succeed(scanned),
            Err(Error::Cancelled) => {}
            Err(error) => drop(self.fail(&error)),
        }
        self.hub.keeper.ring();
        Some(now)
    }

    fn scan(&mut self, held: &Held) -> Result<Scanned> {
        let (settings, rules) = (held.replica.settings_print()?, held.replica.rules()?);
        // Other content may be wanted now.
        if std::mem::replace(&mut self.settings, settings) != settings {
            self.hub.renew();
        }
        Party { folder: &held.folder, rules: &rules, progress: self.progress, peer: "" }
            .scan_at_leisure(false)
    }

    fn succeed(&mut self, Scanned { problems, notices, .. }: Scanned) {
        self.remarks.log(&notices, &problems);
        self.retry.reset();
        if self.hub.trouble.lock().take().is_some() {
            tracing::info!("syncing goes on");
            self.hub.renew();
        }
    }

    fn fail(&mut self, error: &Error) -> Instant {
        let (message, is_guard) = (error.to_string(), matches!(error, Error::MassDelete { .. }));
        let before = self.hub.trouble.lock().replace(Trouble { message: message.clone(), is_guard });
        match before {
            Some(before) if before.message == message || (before.is_guard && is_guard) => {}
            _ if is_guard => tracing::warn!(
                "the mass-deletion guard holds: {message}; nothing is synced until \
                 `puente sync --allow-mass-delete` goes ahead or `puente restore` brings them back"
            ),
            _ => tracing::error!("{message}; nothing is synced until that is put right"),
        }
        self.back_off()
    }

    fn back_off(&mut self) -> Instant {
        let now = Instant::now();
        self.retry.lengthen(now, LONGEST_RETRY);
        self.retry.delay(now)
    }
}
