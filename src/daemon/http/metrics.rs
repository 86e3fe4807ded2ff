//! The facts as Prometheus reads them.

use std::fmt;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::facts::{Contents, Folder, Peer};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
/// A name, its help, and how to read it.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_FOLDERS: [Metric<Folder>; 2] = [
    ("up", "Whether the folder can be synced", |it| it.error.is_none().into()),
    ("guard_held", "Whether the mass-deletion guard holds", |it| it.held.into()),
];
const OF_CONTENTS: [Metric<Contents>; 7] = [
    ("files", "Files and symlinks", |it| it.files),
    ("conflicts", "Paths in conflict", |it| it.conflicts),
    ("pending", "Paths whose content has not arrived", |it| it.pending),
    ("tombstones", "Deletions that some member has not acknowledged", |it| it.tombstones),
    ("problems", "Paths that the last scan could not record", |it| it.problems),
    ("watches", "Paths that are watched", |it| it.watches),
    ("unwatched", "Trees that give no events, and are scanned instead", |it| it.unwatched),
];
const OF_PEERS: [Metric<Peer>; 3] = [
    ("peer_connected", "Whether a connection stands", |it| it.connected.into()),
    ("peer_failing", "Whether the last sync failed", |it| it.last_error.is_some().into()),
    ("peer_last_success_timestamp_seconds", "When a sync last succeeded, or zero", |it| {
        it.last_success.map_or(0, |time| time.as_second().unsigned_abs())
    }),
];
const COUNTS_OF_PEERS: [Metric<Peer>; 4] = [
    ("peer_syncs", "Sessions that the daemon has completed", |it| it.totals.syncs),
    ("peer_failures", "Sessions and calls that have failed", |it| it.totals.failures),
    ("peer_sent_bytes", "Bytes sent in completed sessions", |it| it.totals.bytes_sent),
    ("peer_received_bytes", "Bytes received in completed sessions", |it| it.totals.bytes_received),
];

pub fn render(folders: &[Folder]) -> Result<String, fmt::Error> {
    let labels = |folder: &Folder| vec![("folder", folder.path.clone()), ("replica", folder.name.clone())];
    let contents = Vec::from_iter(folders.iter().filter_map(|it| Some((labels(it), it.contents.as_ref()?))));
    let peers = Vec::from_iter(folders.iter().flat_map(|folder| {
        folder.peers.iter().map(|peer| ([labels(folder), vec![("peer", peer.name.clone())]].concat(), peer))
    }));
    let mut registry = Registry::with_prefix("puente");
    gauges(&mut registry, &OF_FOLDERS, &Vec::from_iter(folders.iter().map(|it| (labels(it), it))));
    gauges(&mut registry, &OF_CONTENTS, &contents);
    gauges(&mut registry, &OF_PEERS, &peers);
    for (name, help, read) in COUNTS_OF_PEERS {
        let family = Family::<Labels, Counter>::default();
        peers.iter().for_each(|(labels, peer)| _ = family.get_or_create(labels).inc_by(read(peer)));
        registry.register(name, help, family);
    }
    let mut text = String::new();
    encode(&mut text, &registry).map(|()| text)
}

fn gauges<T>(registry: &mut Registry, metrics: &[Metric<T>], subjects: &[(Labels, &T)]) {
    for &(name, help, read) in metrics {
        let family = Family::<Labels, Gauge>::default();
        subjects.iter().for_each(|(labels, it)| _ = family.get_or_create(labels).set(read(it).cast_signed()));
        registry.register(name, help, family);
    }
}
