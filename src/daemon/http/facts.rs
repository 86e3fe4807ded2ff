//! What the listener tells of each folder. It comes from the last scan, and waits for no work.

use serde::Serialize;

use crate::daemon::served::Served;
use crate::daemon::standing::Totals;
use crate::error::shown;
use crate::folder::pending::pending_in;
use crate::folder::watch::Watch;
use crate::replica::contact::LastError;
use crate::replica::identity::PublicId;
use crate::{Error, Result};

#[derive(Serialize)]
pub struct Folder {
    pub name: String,
    pub id: PublicId,
    pub path: String,
    /// Why nothing is synced.
    pub error: Option<String>,
    /// Whether that is the mass-deletion guard.
    pub held: bool,
    #[serde(flatten)]
    pub contents: Option<Contents>,
    pub peers: Vec<Peer>,
}

#[derive(Serialize)]
pub struct Contents {
    pub root: String,
    pub content_root: String,
    pub files: u64,
    pub conflicts: u64,
    pub pending: u64,
    pub tombstones: u64,
    pub problems: u64,
    pub watches: u64,
    pub unwatched: u64,
}

#[derive(Serialize)]
pub struct Peer {
    pub name: String,
    pub connected: bool,
    pub last_success: Option<jiff::Timestamp>,
    pub last_error: Option<LastError>,
    #[serde(skip)]
    pub totals: Totals,
}

impl Folder {
    pub fn of(served: &Served) -> Self {
        let (replica, trouble) = (&served.replica, served.hub.trouble());
        let (contents, peers) = (Contents::of(served), peers(served));
        let failure = contents.as_ref().err().or(peers.as_ref().err()).map(Error::to_string);
        Self {
            name: replica.name().to_owned(),
            id: replica.id(),
            path: shown(replica.path()),
            held: trouble.as_ref().is_some_and(|trouble| trouble.is_guard),
            error: trouble.map(|trouble| trouble.message).or(failure),
            contents: contents.ok(),
            peers: peers.unwrap_or_default(),
        }
    }
}

impl Contents {
    fn of(served: &Served) -> Result<Self> {
        let held = served.if_open().ok_or_else(|| Error::FolderReplaced(served.replica.path().to_owned()))?;
        let view = held.folder.store.view()?;
        let (ledger, tally) = (&view.state.ledger, view.state.ledger.tally());
        let coverage = held.folder.watch.as_ref().map(Watch::coverage).unwrap_or_default();
        Ok(Self {
            root: ledger.state_hash().to_string(),
            content_root: ledger.content_hash().to_string(),
            files: tally.files,
            conflicts: tally.conflicts,
            pending: pending_in(&view, &held.replica.rules()?, ledger.root.as_ref())?.len() as u64,
            tombstones: tally.tombstones,
            problems: coverage.problems,
            watches: coverage.watches,
            unwatched: coverage.unwatched,
        })
    }
}

fn peers(served: &Served) -> Result<Vec<Peer>> {
    let (peers, contacts) = (served.replica.peers()?, served.replica.contacts()?);
    let facts = peers.iter().map(|peer| {
        let contact = contacts.get(&peer.id).cloned().unwrap_or_default();
        Peer {
            name: peer.name.clone(),
            connected: served.hub.line_to(peer.id).is_some(),
            last_success: contact.last_success,
            last_error: contact.last_error,
            totals: served.hub.totals(peer.id),
        }
    });
    Ok(facts.collect())
}
