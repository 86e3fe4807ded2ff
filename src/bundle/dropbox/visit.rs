//! The three things that a visit does: collect, leave and clear.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::name::ObjectName;
use super::parcel::{Left, Parcel, Parcels, Taken};
use super::plan::{Consignment, Planner};
use super::storage::Storage;
use crate::bundle::known::{AboutPeer, Cargo, Heard, next_serial};
use crate::bundle::record::{Head, Receipt};
use crate::bundle::seal::Envelope;
use crate::bundle::standing::note_in_step;
use crate::bundle::write::{Order, Position};
use crate::bundle::{BundleError, Carrier, Intake, Opened, admit};
use crate::dag::RelPath;
use crate::folder::{Cause, Notice, Problem};
use crate::replica::Held;
use crate::replica::identity::PublicId;
use crate::session::Report;
use crate::store::Durability;
use crate::{Error, Result};

/// More content goes into further objects. This fits FAT32, and bounds what a broken upload loses.
const MAX_OBJECT: u64 = 2 << 30;
/// With less room than this, the largest object might leave none for the answers.
const AMPLE_ROOM: u64 = MAX_OBJECT + (256 << 20);

pub struct Visit<'a> {
    pub held: &'a Held,
    pub carrier: &'a Carrier<'a>,
    pub storage: &'a Storage<'a>,
    pub parcels: Parcels<'a>,
    pub dry_run: bool,
    /// The last that was taken from each writer.
    pub heads: BTreeMap<PublicId, Head>,
}

impl Visit<'_> {
    /// Takes one object, if it is new and for us. One that is of no use keeps no other from being taken.
    pub fn collect(&mut self, name: ObjectName, intake: &mut Intake<'_>) -> Result<()> {
        match self.parcels.get(name) {
            None => {}
            Some(&Parcel::Refused(writer)) if admit(self.held, writer).is_ok() => {}
            Some(_) => return Ok(()),
        }
        let Some(input) = self.storage.read(name).transpose() else { return Ok(()) };
        let opened =
            input.and_then(|input| Opened::expecting(input, self.carrier.identity, Some(name.checksum)));
        let writer = opened.as_ref().ok().map(|bundle| bundle.head.writer);
        let error = match opened.and_then(|bundle| self.take(bundle, intake)) {
            Ok(taken) => return self.note(name, Parcel::Taken(taken)),
            Err(Error::Bundle(BundleError::Misaddressed)) => return self.note(name, Parcel::Foreign),
            Err(error) => error,
        };
        match (&error, writer) {
            // Its writer will miss it, and leave another.
            (Error::Bundle(error), _) if error.is_damage() => self.remove(name),
            (Error::Bundle(BundleError::Untrusted(_)) | Error::Unwelcome(_), Some(writer)) => {
                self.note(name, Parcel::Refused(writer))?
            }
            // It may be sound, so it stays, and is tried again at the next visit.
            (Error::Bundle(BundleError::Unreadable(reason)), _) => {
                let cause = Cause::unreadable(format!("{name}: {reason}; if that lasts, remove this object"));
                intake.report.there.problems.push(Problem { path: RelPath::ROOT, cause });
                return Ok(());
            }
            (Error::Protocol(_), _) => self.note(name, Parcel::Foreign)?,
            _ => return Err(error),
        }
        intake
            .report
            .here
            .notices
            .push(Notice::PassedOver { object: name.to_string(), reason: error.to_string() });
        Ok(())
    }

    fn note(&mut self, name: ObjectName, parcel: Parcel) -> Result<()> {
        if self.dry_run { Ok(()) } else { self.parcels.set(name, parcel) }
    }

    fn take(&mut self, bundle: Opened<'_>, intake: &mut Intake<'_>) -> Result<Taken> {
        let (head, peer) = (bundle.head.clone(), admit(self.held, bundle.head.writer)?);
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
        Ok(taken)
    }

    /// Leaves objects until nothing is due to any of `readers`, or the box is full.
    pub fn leave(&mut self, mut readers: Vec<PublicId>, report: &mut Report) -> Result<()> {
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
                let has_more = match self.send(&position, &consignment, room, report) {
                    Err(Error::Bundle(BundleError::NoRoom { .. })) if room < AMPLE_ROOM => true,
                    sent => sent.map(|(name, has_more)| fresh.insert(name) && has_more)?,
                };
                if has_more && room < AMPLE_ROOM {
                    report.there.problems.push(Problem { path: RelPath::ROOT, cause: Cause::BoxFull });
                    report.there.problems.dedup();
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
        room: u64,
        report: &mut Report,
    ) -> Result<(ObjectName, bool)> {
        let envelope = Envelope::to(readers)?;
        let name = ObjectName::new(envelope.checksum, self.carrier.identity);
        let (max_size, is_tight) = (room.min(MAX_OBJECT), room < AMPLE_ROOM);
        let order = Order { readers, due, asks: *asks, max_size, is_tight };
        let mut upload = self.storage.write(name);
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
    pub fn clear(&mut self, own: &[ObjectName], readers: &[PublicId]) -> Result<()> {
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
