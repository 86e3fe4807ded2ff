//! How the last syncs with each peer went. This only informs people, so it is never flushed, and
//! failing to keep it fails nothing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Replica;
use super::identity::PublicId;
use super::state_dir::{Flush, StateDir};
use crate::Result;
use crate::causal::WriterId;

const FILE: &str = "contacts.toml";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contact {
    pub last_success: Option<Timestamp>,
    /// Cleared by a success.
    pub last_error: Option<LastError>,
    /// The member that it was at the last sync, in hex. Its name here need not be its own.
    pub writer: Option<String>,
    /// Whether a bundle has come since the last session that was a success.
    #[serde(default)]
    pub by_bundle: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    pub time: Timestamp,
    pub message: String,
}

pub type Contacts = BTreeMap<PublicId, Contact>;

impl Replica {
    pub fn contacts(&self) -> Result<Contacts> {
        self.state_dir().map(|state_dir| read(&state_dir))
    }

    /// Notes the end of a sync with `peer`, and what went wrong if anything did.
    pub fn note_contact(&self, peer: PublicId, writer: Option<WriterId>, error: Option<String>) {
        self.note(peer, writer, error, false);
    }

    /// Like [`Self::note_contact`], for a bundle from `peer`.
    pub fn note_bundle(&self, peer: PublicId, writer: Option<WriterId>, error: Option<String>) {
        self.note(peer, writer, error, true);
    }

    fn note(&self, peer: PublicId, writer: Option<WriterId>, error: Option<String>, by_bundle: bool) {
        let noted = self.state_dir().and_then(|state_dir| {
            let _lock = state_dir.lock_for_edit()?;
            let (mut contacts, time) = (read(&state_dir), Timestamp::now());
            let time = time.round(jiff::Unit::Second).unwrap_or(time);
            let contact = contacts.entry(peer).or_default();
            if error.is_none() {
                contact.last_success = Some(time);
            }
            contact.by_bundle = by_bundle || (contact.by_bundle && error.is_some());
            contact.writer = writer.map(|writer| writer.to_string()).or(contact.writer.take());
            contact.last_error = error.map(|message| LastError { time, message });
            state_dir.write(FILE, &contacts, Flush::No)
        });
        if let Err(error) = noted {
            tracing::debug!("{error}");
        }
    }
}

/// A power cut may have torn the file.
fn read(state_dir: &StateDir) -> Contacts {
    state_dir.read(FILE).ok().flatten().unwrap_or_default()
}
