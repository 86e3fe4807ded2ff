//! Taking a bundle in: the same gather, merge and apply as in a session, with nobody to ask.

use super::carrier::Carrier;
use super::known::{AboutPeer, Cargo, Heard, Holdings, next_serial};
use super::record::{Head, Record};
use super::seal::{Checksum, Input, Opener};
use super::shelf::Shelf;
use super::{BundleError, outline};
use crate::causal::{Commits, Vector, WriterId};
use crate::folder::history::Occasion;
use crate::folder::pending::pending_in;
use crate::folder::{Cause, Notice, Phase, Problem, Rules, random};
use crate::replica::identity::{Identity, PublicId};
use crate::session::gather::{Gathered, MAX_ENTRIES, Need, PartSource, acknowledge, gather};
use crate::session::message::{Offer, Part, Want};
use crate::session::offer::Served;
use crate::session::terms::Terms;
use crate::session::{Report, Side};
use crate::store::{Durability, State, Txn};
use crate::{Error, Result};

/// A bundle that is for this replica, and whose head is signed by the writer that it names.
/// Whether that writer is trusted is for the caller to decide.
pub struct Opened<'a> {
    pub head: Head,
    opener: Opener<'a>,
}

/// How far a bundle is taken in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Welcome {
    /// Only for what its writer acknowledges and lacks.
    pub read_only: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct Taken {
    side: Side,
    bytes: u64,
    /// Whether the ledger has changed.
    merged: bool,
    pub(super) cargo: Cargo,
}

impl Taken {
    pub fn add_to(self, report: &mut Report) {
        let (Side { counts, conflicts, mut problems, mut notices, planned, .. }, here) =
            (self.side, &mut report.here);
        report.learned |= self.merged || counts.total() > 0;
        report.traffic.bytes_received += self.bytes;
        here.counts += counts;
        here.conflicts = conflicts;
        here.problems.append(&mut problems);
        here.notices.append(&mut notices);
        here.planned.extend(planned);
    }
}

impl<'a> Opened<'a> {
    pub fn new(input: Input<'a>, identity: &Identity) -> Result<Self> {
        Self::expecting(input, identity, None)
    }

    pub(super) fn expecting(
        input: Input<'a>,
        identity: &Identity,
        checksum: Option<Checksum>,
    ) -> Result<Self> {
        let mut opener = Opener::start(input, identity, checksum)?;
        let Record::Head(head) = opener.record()? else { return Err(out_of_place()) };
        opener.check_signature(head.writer)?;
        head.offer.vector.check_size()?;
        if !head.readers.contains_key(&identity.id()) {
            return Err(BundleError::Misaddressed.into());
        }
        // Its writer is a member, has finished its scan, and is not there to take anything.
        let offer = Offer { met: true, scanning: false, takes: false, ..head.offer };
        Ok(Self { head: Head { offer, ..*head }, opener })
    }
}

fn out_of_place() -> Error {
    Error::protocol("a record of its bundle is out of place")
}

impl PartSource for Opener<'_> {
    fn want(&mut self, _: Want) -> Result<()> {
        Err(Error::protocol("its bundle lacks some of its snapshot"))
    }

    fn part(&mut self) -> Result<Part> {
        if let Record::Part(part) = self.record()? { Ok(part) } else { Err(out_of_place()) }
    }
}

/// Reads what follows a snapshot, and checks the signature over both.
fn read_holdings(opener: &mut Opener<'_>, writer: PublicId, gathered: &Gathered<'_>) -> Result<Holdings> {
    let mut marks = Vec::new();
    let needs = loop {
        match opener.record()? {
            Record::Marks(more) if ((marks.len() + more.len()) as u64) <= MAX_ENTRIES => marks.extend(more),
            Record::Needs(needs) => break *needs,
            _ => return Err(out_of_place()),
        }
    };
    opener.check_signature(writer)?;
    Holdings::stated(gathered.tree(), &marks, needs)
}

impl Carrier<'_> {
    /// Takes in a bundle, after a scan that found the problems `named`.
    pub fn take(
        &self,
        bundle: Opened<'_>,
        welcome: Welcome,
        occasion: &Occasion,
        named: &[Problem],
    ) -> Result<Taken> {
        let (Opened { head, mut opener }, party) = (bundle, &self.party);
        party.progress.begin(Phase::Comparing);
        let view = party.folder.store.view()?;
        let served = Served::from(&view);
        let ours = Offer::of(&view.state.ledger, &view.state.author, false, !welcome.read_only);
        let terms = Terms { ours: &ours, theirs: &head.offer, syncs: !welcome.dry_run };
        // The marks go by its nodes, so those are needed also when they have no news.
        let need = terms.need(&served)?.filter(|need| *need == Need::Everything).unwrap_or(Need::Nodes);
        let gathered = gather(&served, &head.offer, need, party.spool(), &mut opener)?;
        let holdings = read_holdings(&mut opener, head.writer, &gathered)?;
        let holdings = Holdings { writer: Some(head.offer.writer), ..holdings };
        let refused = welcome.read_only && !served.ledger.lineage(&view).knows_all(&head.offer.vector)?;
        let mut taken = Taken { merged: need == Need::Everything, ..Taken::default() };
        let shelf = (!welcome.read_only && !welcome.dry_run)
            .then(|| Shelf::stock(&mut opener, party.folder, party.progress, &mut taken.cargo))
            .transpose()?;
        let durability = if welcome.dry_run { Durability::Never } else { Durability::Now };
        let work = party.work()?;
        taken.side = work.folder.store.write(durability, |txn, state| {
            self.hear(txn, &head, &holdings)?;
            match welcome.read_only {
                true => hear_acknowledgement(txn, state, &head.offer)
                    .and_then(|()| gathered.absorb_own(txn, &mut state.ledger))
                    .map(|()| Side::default()),
                false => merge(txn, state, &gathered, terms, work.rules),
            }
        })?;
        taken.side.notices.extend(refused.then(|| Notice::ReadOnly(party.peer.into())));
        drop((work, gathered, holdings));
        drop(view);
        if terms.is_adoption() {
            taken.side.notices.extend(party.scan_at_leisure(self.allow_mass_delete)?.notices);
        }
        let mut next = shelf;
        while let Some(shelf) = next.take() {
            party.progress.begin(Phase::Transferring);
            let applied = party.apply(head.offer.writer, &shelf, occasion, named)?;
            taken.side.counts += applied.counts;
            taken.side.notices.extend(applied.notices);
            taken.side.problems = applied.problems;
            if !{ shelf }.is_last {
                next = Some(Shelf::stock(&mut opener, party.folder, party.progress, &mut taken.cargo)?);
            }
        }
        let unsent = taken.side.problems.iter_mut().filter(|problem| problem.cause == Cause::NotHeld);
        unsent.for_each(|problem| problem.cause = Cause::NotInBundle);
        if !welcome.dry_run {
            taken.side.conflicts = self.conclude(occasion)?;
        }
        Ok(Taken { bytes: opener.bytes, ..taken })
    }

    /// Notes what the writer holds, unless a later bundle has said.
    fn hear(&self, txn: &mut Txn<'_>, head: &Head, holdings: &Holdings) -> Result<()> {
        let ours = head.readers.get(&self.identity.id()).copied().unwrap_or_default();
        next_serial(txn, head.serial.max(ours.serial))?;
        let known = Heard::read_for(txn, head.writer)?.theirs.serial;
        if head.serial > known || head.serial == u64::MAX {
            Heard { theirs: head.receipt(), ours }.write_for(txn, head.writer)?;
            holdings.write_for(txn, head.writer)?;
        }
        Ok(())
    }

    /// Acknowledges all that is merged, and collects the tombstones that are free. Returns the conflicts.
    fn conclude(&self, occasion: &Occasion) -> Result<u64> {
        let work = self.party.work()?;
        let (collected, conflicts) = work.folder.store.write(Durability::Later, |txn, state| {
            let (ledger, me) = (&mut state.ledger, &state.author);
            if ledger.members.0.is_empty() {
                return Ok((0, ledger.tally().conflicts));
            }
            acknowledge(txn, ledger, me.writer, &me.name, &ledger.vector.clone())?;
            Ok((ledger.collect(txn, me.writer)?, ledger.tally().conflicts))
        })?;
        work.sweep(collected, occasion)?;
        outline::refresh(&work.folder.store).map(|()| conflicts)
    }
}

fn merge(
    txn: &mut Txn<'_>,
    state: &mut State,
    gathered: &Gathered<'_>,
    terms: Terms<'_>,
    rules: &Rules,
) -> Result<Side> {
    if terms.introduces() {
        terms.introduce(txn, state)?;
    }
    terms.make_way(txn, state, WriterId(random()?))?;
    let forks = gathered.absorb(txn, &mut state.ledger, &state.author)?;
    Ok(Side {
        conflicts: state.ledger.tally().conflicts,
        notices: forks.into_iter().map(|commit| Notice::Forked(commit.name)).collect(),
        planned: if terms.syncs { Vec::new() } else { pending_in(txn, rules, state.ledger.root.as_ref())? },
        ..Side::default()
    })
}

/// For a peer that may only read. It is not made a member, and its own commits are not heard of.
fn hear_acknowledgement(txn: &mut Txn<'_>, state: &mut State, offer: &Offer) -> Result<()> {
    let Some(mut member) = state.ledger.members.0.get(&offer.writer).cloned() else { return Ok(()) };
    member.acknowledged = Vector::default();
    for &head in &offer.vector.0 {
        member.acknowledged.0.extend(txn.commit(head)?.map(|_| head));
    }
    state.ledger.learn(txn, offer.writer, &member)
}
