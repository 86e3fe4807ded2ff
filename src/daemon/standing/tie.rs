//! What a daemon remembers of one peer.

use std::sync::Arc;

use super::agenda::Agenda;
use super::backoff::Backoff;
use crate::Result;
use crate::daemon::remarks::Remarks;
use crate::folder::Progress;
use crate::replica::peers::Peer;
use crate::session::Report;
use crate::transport::line::Handle;

#[derive(Default)]
pub struct Tie {
    /// As the keeper last read it. A caller with file access need not be listed.
    pub peer: Option<Peer>,
    pub line: Option<Arc<Handle>>,
    pub in_session: bool,
    /// The thread that visits the peer, or dials it and then serves that line.
    pub errand: Option<Arc<Progress>>,
    pub agenda: Agenda,
    pub redial: Backoff,
    /// What the log has said already.
    complaint: Option<String>,
    pub remarks: Remarks,
    pub totals: Totals,
}

/// Since the daemon started.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub syncs: u64,
    pub failures: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Totals {
    pub fn add(&mut self, outcome: &Result<Report>) {
        match outcome {
            Ok(report) => {
                self.syncs += 1;
                self.bytes_sent += report.traffic.bytes_sent;
                self.bytes_received += report.traffic.bytes_received;
            }
            Err(_) => self.failures += 1,
        }
    }
}

impl Tie {
    pub fn sever(&mut self) {
        self.line.take().iter().for_each(|line| line.cut());
        self.errand.iter().for_each(|errand| errand.cancel());
        self.in_session = false;
    }

    pub fn has_line(&self, line: &Arc<Handle>) -> bool {
        self.line.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, line))
    }

    /// Takes a new line in place of any other, unless both sides will prefer that one. Of two daemons that
    /// dial each other, the line of the one that is `first` stays.
    pub fn attach(&mut self, line: &Arc<Handle>, first: bool) -> bool {
        let crosses = |old: &Handle| old.their_run == line.their_run && old.dialed != line.dialed;
        if self.line.as_ref().is_some_and(|old| crosses(old) && old.dialed == first) {
            return false;
        }
        self.line.replace(line.clone()).iter().for_each(|old| old.cut());
        self.in_session = false;
        self.agenda.renew();
        true
    }

    /// Warns of a failure once, and not again until a sync has gone well.
    pub fn complain(&mut self, kind: &str, message: &str) {
        if self.complaint.as_deref() == Some(kind) {
            tracing::debug!("{message}");
        } else {
            tracing::warn!("{message}");
            self.complaint = Some(kind.to_owned());
        }
    }

    pub fn forgive(&mut self) {
        self.complaint = None;
    }
}
