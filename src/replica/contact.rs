//! How the last syncs with each peer went. This only informs people, so it is never flushed, and
//! failing to keep it fails nothing.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Replica;
use super::identity::PublicId;
use super::state_dir::{Flush, StateDir};
use crate::causal::{Vector, WriterId};
use crate::dag::Cbor;
use crate::store::View;
use crate::{Error, Result};

const FILE: &str = "contacts.toml";
const HOOKS_FILE: &str = "hook-failures.toml";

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
    /// Its version vector at the end of the last sync, in base64.
    pub vector: Option<String>,
}

/// How a sync ended, and what it showed of the peer.
#[derive(Default)]
pub struct Ending {
    pub error: Option<String>,
    pub writer: Option<WriterId>,
    pub vector: Option<Vector>,
    pub by_bundle: bool,
}

/// Where a peer stands, as far as this replica has heard. It may be both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lead {
    /// It has changes that have not arrived here.
    pub ahead: bool,
    /// It lacks changes that are here.
    pub behind: bool,
}

impl Contact {
    pub fn writer(&self) -> Option<WriterId> {
        self.writer.as_deref().and_then(WriterId::from_hex)
    }

    /// Goes by the last sync, and by what the peer has acknowledged through others since. `None` if there
    /// has been no sync.
    pub fn lead(&self, view: &View) -> Result<Option<Lead>> {
        let ledger = &view.state.ledger;
        let seen =
            self.vector.as_ref().and_then(|text| Vector::decode(&BASE64.decode(text.as_bytes()).ok()?).ok());
        let acknowledged =
            self.writer().and_then(|writer| ledger.members.0.get(&writer)).map(|it| &it.acknowledged);
        let known = || seen.iter().chain(acknowledged);
        let has = |head| {
            known().any(|theirs| theirs.0.contains(head) || theirs.counter(head.writer) > head.counter)
        };
        let ahead =
            seen.as_ref().map_or(Ok(true), |seen| ledger.lineage(view).knows_all(seen)).map(|all| !all)?;
        Ok(known().next().map(|_| Lead { ahead, behind: !ledger.vector.0.iter().all(has) }))
    }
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
    pub fn note_contact(&self, peer: PublicId, Ending { error, writer, vector, by_bundle }: Ending) {
        let noted = self.state_dir().and_then(|state_dir| {
            let _lock = state_dir.lock_for_edit()?;
            let (mut contacts, time) = (read(&state_dir), Timestamp::now());
            let time = Timestamp::from_second(time.as_second()).unwrap_or(time);
            let contact = contacts.entry(peer).or_default();
            if error.is_none() {
                contact.last_success = Some(time);
            }
            contact.by_bundle = by_bundle || (contact.by_bundle && error.is_some());
            contact.writer = writer.map(|writer| writer.to_string()).or(contact.writer.take());
            contact.vector = vector.map(|vector| BASE64.encode(&vector.encode())).or(contact.vector.take());
            contact.last_error = error.map(|message| LastError { time, message });
            state_dir.write(FILE, &contacts, Flush::No)
        });
        if let Err(error) = noted {
            tracing::debug!("{error}");
        }
    }

    /// The errors of the hooks whose last run failed, by name.
    pub fn hook_failures(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.state_dir()?.read(HOOKS_FILE).ok().flatten().unwrap_or_default())
    }

    pub fn note_hook(&self, name: &str, failure: Option<&Error>) {
        let noted = self.state_dir().and_then(|state_dir| {
            let _lock = state_dir.lock_for_edit()?;
            let mut failures = self.hook_failures()?;
            let had_failed = failures.remove(name).is_some();
            failures.extend(failure.map(|failure| (name.to_owned(), failure.to_string())));
            if had_failed || failure.is_some() {
                state_dir.write(HOOKS_FILE, &failures, Flush::No)
            } else {
                Ok(())
            }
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
