//! Drop boxes: bundles that wait in a directory or a bucket, which nobody trusts.
//!
//! Each object is one bundle under a name of its own, and is never changed. So any number of replicas can
//! use a box at once, with no lock.

mod name;
mod parcel;
mod place;
mod plan;
mod storage;
mod visit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
pub use place::{Place, Settings};

use self::parcel::Parcels;
use self::storage::Storage;
use self::visit::Visit;
use super::{Carrier, Intake, Reader, carry, note_taken};
use crate::Result;
use crate::folder::{Progress, Rules};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Location, Peer};
use crate::replica::{Held, check_apart, real_path};
use crate::session::{Options, Party, Report};

pub struct DropBox<'a> {
    pub url: &'a str,
    pub settings: &'a Settings,
    /// Whether bundles are left for every peer, or only for those that have this box as their address.
    pub for_all: bool,
}

impl DropBox<'_> {
    /// Takes in what is waiting, leaves what the peers lack, and clears what has been acknowledged.
    pub fn sync(&self, held: &Held, options: &Options, progress: &Progress) -> Result<Report> {
        let storage = Storage::open(self.url, self.settings, progress, &options.throttle)?;
        // One around the folder, like the top of a stick that also holds a replica, does no harm.
        if let Some(dir) =
            storage.directory().map(real_path).transpose()?.filter(|it| it.starts_with(held.replica.path()))
        {
            check_apart(held.replica.path(), &dir)?;
        }
        let _turn = Turn::take(held, self.url, progress)?;
        let mut report = carry(held, self.url, progress, options.allow_mass_delete, |carrier| {
            let rules = &Rules { scope: options.scope.clone(), ..carrier.party.rules.clone() };
            let carrier = &Carrier { party: Party { rules, ..carrier.party }, ..*carrier };
            self.visit(held, carrier, &storage, options)
        })?;
        report.traffic.round_trips = storage.requests.get();
        Ok(report)
    }

    fn visit(
        &self,
        held: &Held,
        carrier: &Carrier<'_>,
        storage: &Storage<'_>,
        options: &Options,
    ) -> Result<Report> {
        let listed = storage.list(|name| name.is_by(carrier.identity))?;
        let parcels = Parcels::read(&held.folder.store, plain(self.url), &listed)?;
        let (own, others): (Vec<_>, _) =
            listed.iter().map(|it| it.name).partition(|it| it.is_by(carrier.identity));
        let mut visit =
            Visit { held, carrier, storage, parcels, dry_run: options.dry_run, heads: BTreeMap::new() };
        let contacts = held.replica.contacts()?;
        let readers = Vec::from_iter(self.readers(&visit)?.into_iter().map(|id| Reader::of(id, &contacts)));
        let mut intake = Intake::begin(carrier, &readers, options.dry_run)?;
        for name in others.into_iter().filter(|_| !options.push_only) {
            visit.collect(name, &mut intake)?;
        }
        // What has arrived may have revoked a reader.
        let readers = self.readers(&visit)?;
        let mut report = if options.push_only { intake.report } else { intake.finish(&readers)? };
        if options.dry_run {
            return Ok(report);
        }
        visit.heads.values().for_each(|head| note_taken(&held.replica, head, &report));
        // First, since a stick may need the room.
        visit.clear(&own, &readers)?;
        if !options.pull_only {
            visit.leave(readers.clone(), &mut report)?;
            visit.clear(&[], &readers)?;
        }
        Ok(report)
    }

    /// A peer that has left something here is answered here.
    fn readers(&self, visit: &Visit<'_>) -> Result<Vec<PublicId>> {
        let is_here = |peer: &Peer| {
            matches!(&peer.location, Some(Location::DropBox(url)) if is_same(url, self.url))
                || visit.parcels.taken().any(|(_, taken)| taken.writer == peer.id)
                || visit.parcels.left().any(|(_, left)| left.readers.contains(&peer.id))
        };
        let peers = visit.held.replica.peers()?;
        Ok(peers
            .iter()
            .filter(|peer| !peer.disabled && (self.for_all || is_here(peer)))
            .map(|peer| peer.id)
            .collect())
    }
}

/// Whether two URLs name one drop box.
pub fn is_same(a: &str, b: &str) -> bool {
    plain(a) == plain(b)
}

fn plain(url: &str) -> &str {
    url.trim_end_matches('/')
}

/// Keeps a server from visiting one box twice at once for one replica, as it might for two peers that share
/// it. Each visit would leave the same content, and clear what the other had just left.
struct Turn((PathBuf, String));

static TURNS: Mutex<BTreeSet<(PathBuf, String)>> = Mutex::new(BTreeSet::new());
static TURN_ENDED: Condvar = Condvar::new();
/// How soon a cancelled visit stops waiting.
const POLL: Duration = Duration::from_millis(100);

impl Turn {
    fn take(held: &Held, url: &str, progress: &Progress) -> Result<Self> {
        let (key, mut turns) = ((held.replica.path().to_owned(), plain(url).to_owned()), TURNS.lock());
        while !turns.insert(key.clone()) {
            progress.check()?;
            TURN_ENDED.wait_for(&mut turns, POLL);
        }
        Ok(Self(key))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.lock().remove(&self.0);
        TURN_ENDED.notify_all();
    }
}
