//! Writing a bundle.

use std::collections::BTreeMap;
use std::io::Write;

use super::carrier::Carrier;
use super::due::Due;
use super::known::{AboutPeer, Cargo, Heard, Holdings, Trips, next_serial};
use super::pack::{BLOCK_BYTES, Load, pack};
use super::record::{Head, Record, Stance};
use super::seal::{Envelope, FRAME_OVERHEAD, Sealer};
use super::stock::Stock;
use super::{BundleError, outline};
use crate::Result;
use crate::carry::note_departure;
use crate::folder::{Phase, Problem};
use crate::replica::identity::PublicId;
use crate::session::gather::acknowledge;
use crate::session::message::Offer;
use crate::session::offer::{Push, Served};
use crate::store::{Durability, View};

const MARKS_PER_RECORD: usize = 1 << 20;
/// More than the last frame takes.
const END_BYTES: u64 = 64;
/// A bundle ends before the block that does not fit, so a small one has at least this many.
const LEAST_BLOCKS: u64 = 32;
/// A smaller block would be mostly overhead.
const LEAST_BLOCK_BYTES: u64 = 512;
/// What stays free on a full stick, for the acknowledgements that let it be cleared.
const SPARE_SNAPSHOTS: u64 = 4;
const SPARE_BYTES: u64 = 256 << 10;

/// The replica at one moment, as its bundles tell it.
pub(super) struct Position {
    pub view: View,
    pub offer: Offer,
    pub stock: Stock,
}

impl Position {
    pub fn stance(&self) -> Stance {
        Stance::of(&self.offer, self.stock.needs_hash)
    }
}

/// What one bundle is to be.
pub(super) struct Order<'a> {
    pub readers: &'a [PublicId],
    pub due: &'a Due,
    pub asks: bool,
    pub max_size: u64,
    /// Whether that is all the room there is, also for the answers. The bundle may then have no content.
    pub is_tight: bool,
}

#[derive(Debug, Default)]
pub struct Written {
    pub bytes: u64,
    /// The distinct contents that it completes, and those that are left for another trip.
    pub files: u64,
    pub files_left: u64,
    /// Whether it goes on from an earlier trip, whose content it leaves out.
    pub continues: bool,
    /// The files whose content could not be put in.
    pub problems: Vec<Problem>,
    pub(super) serial: u64,
    pub(super) cargo: Cargo,
    /// The bytes that its content takes, and that it took before it was compressed.
    pub(super) packed: u64,
    pub(super) unpacked: u64,
}

impl Carrier<'_> {
    /// Writes a bundle for `reader`. Without a `max_size` it has all that the reader is not known to hold.
    /// With one, it goes on from where the last ran out of room, unless the reader has answered that.
    /// `deliver` makes it durable.
    pub fn create<W: Write, T>(
        &self,
        reader: PublicId,
        max_size: Option<u64>,
        mut out: W,
        deliver: impl FnOnce(W) -> Result<T>,
    ) -> Result<(Written, T)> {
        let position = self.position()?;
        let (view, readers) = (&position.view, &[reader]);
        let (trips, answered) = (Trips::read_for(view, reader)?, Heard::read_for(view, reader)?.ours.serial);
        let continues = max_size.is_some() && answered < trips.last_serial;
        let mut cargo = if continues { trips.cargo } else { Cargo::default() };
        let due = Due::of(view, &position.stock, &Holdings::read_for(view, reader)?, &cargo)?;
        let order =
            Order { readers, due: &due, asks: true, max_size: max_size.unwrap_or(u64::MAX), is_tight: false };
        let written = self.write(&position, &order, Envelope::to(readers)?, &mut out)?;
        let delivered = deliver(out)?;
        cargo.add(&written.cargo);
        let trips = if written.files_left > 0 {
            Trips { last_serial: written.serial, cargo }
        } else {
            Trips::default()
        };
        self.party.folder.store.write(Durability::Later, |txn, _| trips.write_for(txn, reader))?;
        self.note_delivery(&position, readers).map(|()| (Written { continues, ..written }, delivered))
    }

    /// Makes this replica a member first, since it can no longer give up a ledger that others may hear of.
    pub(super) fn position(&self) -> Result<Position> {
        let work = self.party.work()?;
        let store = &work.folder.store;
        let state = store.view()?.state;
        let own = state.ledger.members.0.get(&state.author.writer);
        if own.is_none_or(|own| own.acknowledged != state.ledger.vector || own.is_retired()) {
            store.write(Durability::Later, |txn, state| {
                if state.ledger.members.0.is_empty() {
                    // No peer had what was deleted before now.
                    state.deleted = 0;
                }
                let vector = state.ledger.vector.clone();
                acknowledge(txn, &mut state.ledger, state.author.writer, &state.author.name, &vector)
            })?;
        }
        outline::refresh(store)?;
        work.tend(None)?;
        let view = store.view()?;
        if !self.allow_mass_delete {
            work.rules.guard.check(&view.state)?;
        }
        let offer = Offer::of(&view.state.ledger, &view.state.author, false, false);
        Stock::take(self, &work, &view).map(|stock| Position { view, offer, stock })
    }

    pub(super) fn write(
        &self,
        position: &Position,
        order: &Order<'_>,
        envelope: Envelope,
        out: &mut dyn Write,
    ) -> Result<Written> {
        let (folder, progress) = (self.party.folder, self.party.progress);
        // This also makes all that the bundle tells of durable.
        let serial = folder.store.write(Durability::Now, |txn, _| next_serial(txn, 0))?;
        progress.begin(Phase::Transferring);
        let mut sealer = Sealer::start(envelope, out, order.max_size)?;
        self.write_snapshot(position, order, serial, &mut sealer)?;
        let least = sealer.bytes + END_BYTES;
        let room = order.max_size.checked_sub(least).ok_or(BundleError::NoRoom { least })?;
        let room =
            room.saturating_sub(if order.is_tight { SPARE_SNAPSHOTS * least + SPARE_BYTES } else { 0 });
        let mut hold = Hold { room, left: room, ..Hold::default() };
        let block_bytes = (room / LEAST_BLOCKS).clamp(LEAST_BLOCK_BYTES, BLOCK_BYTES);
        let whole = pack(folder, &position.view, order.due, block_bytes, |load| {
            progress.check()?;
            progress.advance(load.finishes.len() as u64, load.bytes);
            hold.stow(load, &mut sealer)
        })?;
        if !whole && !order.is_tight && hold.finished.is_empty() && hold.cut.is_none() {
            return Err(BundleError::NoRoom { least: sealer.bytes + hold.refused + END_BYTES }.into());
        }
        sealer.record(&Record::End)?;
        let files_left = if whole { 0 } else { (order.due.ids.len() - hold.finished.len()).max(1) as u64 };
        Ok(Written { bytes: sealer.bytes, files_left, serial, ..hold.close() })
    }

    /// The head is signed by itself too, so that a reader spends nothing on a stranger's snapshot.
    fn write_snapshot(
        &self,
        Position { view, offer, stock }: &Position,
        order: &Order<'_>,
        serial: u64,
        sealer: &mut Sealer<'_>,
    ) -> Result<()> {
        let receipt = |&reader| Ok((reader, Heard::read_for(view, reader)?.theirs));
        let head = Head {
            writer: self.identity.id(),
            serial,
            readers: order.readers.iter().map(receipt).collect::<Result<_>>()?,
            offer: offer.clone(),
            needs: stock.needs_hash,
            asks: order.asks,
        };
        sealer.record(&Record::Head(head.into()))?;
        sealer.sign(self.identity)?;
        Served::from(view).push(&Push::everything(&view.state.ledger), &mut |part| {
            self.party.progress.check().and_then(|()| sealer.record(&Record::Part(part)))
        })?;
        stock
            .marks
            .chunks(MARKS_PER_RECORD)
            .try_for_each(|marks| sealer.record(&Record::Marks(marks.into())))?;
        sealer.record(&Record::Needs(stock.needs.clone().into()))?;
        sealer.sign(self.identity)
    }

    /// Once `readers` take this snapshot they have its deletions, and let go of the content that it lacks.
    pub(super) fn note_delivery(&self, position: &Position, readers: &[PublicId]) -> Result<()> {
        self.party.folder.store.write(Durability::Later, |txn, _| {
            for &reader in readers {
                let mut holdings = Holdings::read_for(txn, reader)?;
                let before = holdings.held.len();
                holdings.held.retain(|id| position.stock.live.contains(id));
                if holdings.held.len() < before {
                    holdings.write_for(txn, reader)?;
                }
            }
            Ok(())
        })?;
        note_departure(&self.party.folder.store)?;
        self.party.clear_deletions(&position.view.state.author)
    }
}

/// The room for content in one bundle, and what has gone into it.
#[derive(Default)]
struct Hold {
    room: u64,
    left: u64,
    unpacked: u64,
    finished: Vec<u64>,
    cut: Option<(u64, u64)>,
    failed: BTreeMap<u64, Problem>,
    /// The size of the load that did not fit.
    refused: u64,
}

impl Hold {
    /// Returns false if there is no room for `load`.
    fn stow(&mut self, load: Load, sealer: &mut Sealer<'_>) -> Result<bool> {
        let size: u64 = load.frames.iter().map(|frame| frame.len() as u64 + FRAME_OVERHEAD).sum();
        let Some(left) = self.left.checked_sub(size) else {
            self.refused = size;
            return Ok(false);
        };
        (self.left, self.cut) = (left, load.reaches.or(self.cut));
        self.unpacked += load.bytes;
        self.finished.extend(load.finishes);
        self.failed.extend(load.failed);
        load.frames.into_iter().try_for_each(|frame| sealer.frame(frame)).map(|()| true)
    }

    fn close(mut self) -> Written {
        let cut = self.cut.filter(|(id, _)| !self.failed.contains_key(id) && !self.finished.contains(id));
        self.finished.retain(|id| !self.failed.contains_key(id));
        let mut problems = Vec::from_iter(self.failed.into_values());
        problems.sort();
        let cargo = Cargo { finished: self.finished.into(), cut: cut.into_iter().collect() };
        let (files, packed) = (cargo.finished.len() as u64, self.room - self.left);
        Written { files, problems, cargo, packed, unpacked: self.unpacked, ..Written::default() }
    }
}
