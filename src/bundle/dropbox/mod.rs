//! Drop boxes: bundles that wait in a directory or a bucket, which nobody trusts.
//!
//! Each object is one bundle under a name of its own, and is never changed. So any number of replicas can
//! use a box at once, with no lock.

mod name;
mod parcel;
mod place;
mod plan;
mod storage;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

pub use place::{Place, Settings};

use self::name::ObjectName;
use self::parcel::{Left, Parcel, Parcels, Taken};
use self::plan::{Consignment, Planner};
use self::storage::Storage;
use super::known::{AboutPeer, Cargo, Heard, next_serial};
use super::record::{Head, Receipt};
use super::seal::Envelope;
use super::standing::note_in_step;
use super::write::{Order, Position};
use super::{BundleError, Carrier, Intake, Opened, Reader, admit, carry, note_taken};
use crate::dag::RelPath;
use crate::folder::{Cause, Notice, Problem, Progress, Rules};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Location, Peer};
use crate::replica::{Held, check_apart, real_path};
use crate::session::{Options, Party, Report};
use crate::store::Durability;
use crate::{Error, Result};

/// More content goes into further objects. This fits FAT32, and bounds what a broken upload loses.
const MAX_OBJECT: u64 = 2 << 30;
/// What is left free on a stick, for the acknowledgements that will let it be cleared.
const SPARE_SHARE: u64 = 50;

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
        let parcels = Parcels::read(&held.folder.store, self.url, &listed)?;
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
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

struct Visit<'a> {
    held: &'a Held,
    carrier: &'a Carrier<'a>,
    storage: &'a Storage<'a>,
    parcels: Parcels<'a>,
    dry_run: bool,
    /// The last that was taken from each writer.
    heads: BTreeMap<PublicId, Head>,
}

impl Visit<'_> {
    /// Takes one object, if it is new and for us. One that is of no use keeps no other from being taken.
    fn collect(&mut self, name: ObjectName, intake: &mut Intake<'_>) -> Result<()> {
        match self.parcels.get(name) {
            None => {}
            Some(&Parcel::Refused(writer)) if admit(self.held, writer).is_ok() => {}
            Some(_) => return Ok(()),
        }
        let outcome = self.take(name, intake);
        let mut tell = |reason: &Error| {
            intake
                .report
                .here
                .notices
                .push(Notice::PassedOver { object: name.to_string(), reason: reason.to_string() })
        };
        let parcel = match outcome {
            Ok(None) => return Ok(()),
            Ok(Some(Ok(taken))) => Parcel::Taken(taken),
            Ok(Some(Err((writer, refusal)))) => {
                tell(&refusal);
                Parcel::Refused(writer)
            }
            Err(Error::Bundle(BundleError::Misaddressed)) => Parcel::Foreign,
            // Its writer will miss it, and leave another.
            Err(error) if matches!(&error, Error::Bundle(error) if error.is_damage()) => {
                tell(&error);
                self.remove(name);
                return Ok(());
            }
            Err(error @ Error::Protocol(_)) => {
                tell(&error);
                Parcel::Foreign
            }
            Err(error) => return Err(error),
        };
        if self.dry_run { Ok(()) } else { self.parcels.set(name, parcel) }
    }

    /// `None` if the object is gone. A refusal comes with the writer.
    fn take(
        &mut self,
        name: ObjectName,
        intake: &mut Intake<'_>,
    ) -> Result<Option<Result<Taken, (PublicId, Error)>>> {
        let Some(input) = self.storage.read(name)? else { return Ok(None) };
        let bundle = Opened::expecting(input, self.carrier.identity, Some(name.checksum))?;
        let head = bundle.head.clone();
        let peer = match admit(self.held, head.writer) {
            Err(refusal @ (Error::Bundle(_) | Error::Unwelcome(_))) => {
                return Ok(Some(Err((head.writer, refusal))));
            }
            admitted => admitted?,
        };
        let cargo = intake.take(bundle, &peer)?;
        let taken = Taken {
            writer: head.writer,
            serial: head.serial,
            asks: head.asks,
            readers: head.readers.keys().copied().collect(),
            cargo: if head.readers.len() > 1 { cargo } else { Cargo::default() },
            taken_at: self.held.folder.store.write(Durability::Later, |txn, _| next_serial(txn, 0))?,
        };
        self.heads.insert(head.writer, head);
        Ok(Some(Ok(taken)))
    }

    /// Leaves objects until nothing is due to any of `readers`, or the box is full.
    fn leave(&mut self, mut readers: Vec<PublicId>, report: &mut Report) -> Result<()> {
        let (position, mut fresh) = (self.carrier.position()?, BTreeSet::new());
        for &reader in readers.iter().filter(|reader| !self.heads.contains_key(reader)) {
            if Heard::read_for(&position.view, reader)?.confirms(position.stance()) {
                note_in_step(&self.held.replica, reader, report);
            }
        }
        while !readers.is_empty() {
            let planner = Planner {
                position: &position,
                parcels: &self.parcels,
                fresh: &fresh,
                worth_keeping: OnceCell::new(),
            };
            for consignment in planner.plan(&std::mem::take(&mut readers))? {
                let room = self.storage.room();
                let max_size = MAX_OBJECT.min(room - room / SPARE_SHARE);
                let has_more = match self.send(&position, &consignment, max_size, report) {
                    Err(Error::Bundle(BundleError::NoRoom { .. })) if max_size < MAX_OBJECT => true,
                    sent => sent.map(|(name, has_more)| fresh.insert(name) && has_more)?,
                };
                if has_more && max_size < MAX_OBJECT {
                    report.there.problems = vec![Problem { path: RelPath::ROOT, cause: Cause::BoxFull }];
                } else if has_more {
                    readers.extend(consignment.readers);
                }
            }
        }
        Ok(())
    }

    /// Returns the new object's name, and whether more is due.
    fn send(
        &mut self,
        position: &Position,
        Consignment { readers, due, asks, replaces }: &Consignment,
        max_size: u64,
        report: &mut Report,
    ) -> Result<(ObjectName, bool)> {
        let envelope = Envelope::to(readers)?;
        let name = ObjectName::new(envelope.checksum, self.carrier.identity);
        let (order, mut upload) = (Order { readers, due, asks: *asks, max_size }, self.storage.write(name));
        let mut written = self.carrier.write(position, &order, envelope, &mut upload)?;
        upload.finish()?;
        report.traffic.bytes_sent += written.bytes;
        report.here.problems.append(&mut written.problems);
        let left = Left {
            receipt: Receipt { serial: written.serial, stance: position.stance() },
            readers: readers.iter().copied().collect(),
            cargo: written.cargo,
            size: written.bytes,
            packed: written.packed,
            unpacked: written.unpacked,
        };
        self.parcels.set(name, Parcel::Left(left))?;
        for earlier in BTreeSet::from_iter(replaces.iter().map(|(earlier, _)| *earlier)) {
            let Some(Parcel::Left(mut left)) = self.parcels.get(earlier).cloned() else { continue };
            left.readers.retain(|&reader| !replaces.contains(&(earlier, reader)));
            self.parcels.set(earlier, Parcel::Left(left))?;
        }
        self.carrier.note_delivery(position, readers).map(|()| (name, written.files_left > 0))
    }

    /// Removes the objects of ours that none of `readers` is waiting for, and those among `own` that we no
    /// longer know. Then a mere acknowledgement can go too: its writer will not think it is still needed.
    fn clear(&mut self, own: &[ObjectName], readers: &[PublicId]) -> Result<()> {
        let view = self.held.folder.store.view()?;
        let heard = readers.iter().map(|&reader| Ok((reader, Heard::read_for(&view, reader)?)));
        let heard = heard.collect::<Result<Vec<_>>>()?;
        let is_awaited = |left: &Left| heard.iter().any(|(reader, heard)| heard.awaits(*reader, left));
        let unknown = own.iter().copied().filter(|&name| self.parcels.get(name).is_none());
        let done = self.parcels.left().filter(|(_, left)| !is_awaited(left)).map(|(name, _)| name);
        Vec::from_iter(unknown.chain(done)).into_iter().for_each(|name| self.remove(name));
        let is_spent = |taken: &Taken| {
            let is_asked = self.parcels.left().any(|(_, left)| left.readers.contains(&taken.writer));
            !taken.asks && taken.readers.len() == 1 && !is_asked
        };
        let spent =
            Vec::from_iter(self.parcels.taken().filter(|(_, taken)| is_spent(taken)).map(|(name, _)| name));
        spent.into_iter().for_each(|name| self.remove(name));
        Ok(())
    }

    /// A box that may only be read, or added to, is still of use.
    fn remove(&mut self, name: ObjectName) {
        match (!self.dry_run).then(|| self.storage.remove(name)) {
            Some(Ok(())) => self.parcels.forget(name),
            Some(Err(error)) => tracing::warn!("{error}"),
            None => {}
        }
    }
}
