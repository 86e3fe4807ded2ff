//! Taking bundles in: the same gather, merge and apply as in a session, with nobody to ask.

use super::carrier::{Carrier, Reader};
use super::known::{AboutPeer, Cargo, Heard, Holdings, next_serial};
use super::open::{Opened, read_holdings};
use super::record::Head;
use super::shelf::{Shelf, skim};
use super::stock::Stock;
use super::{outline, scraps, waiting};
use crate::Result;
use crate::causal::{Commits, Vector, WriterId};
use crate::folder::history::Occasion;
use crate::folder::pending::pending_in;
use crate::folder::{Cause, Notice, Phase, Problem, random};
use crate::ledger::Value;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peer;
use crate::session::Report;
use crate::session::gather::{Gathered, Need, acknowledge, gather};
use crate::session::message::Offer;
use crate::session::offer::Served;
use crate::session::terms::Terms;
use crate::store::{Durability, State, Txn, View};

/// One scan, and then any number of bundles. It is one sync in the log.
pub struct Intake<'a> {
    carrier: &'a Carrier<'a>,
    dry_run: bool,
    occasion: Occasion,
    /// Its problems are the scan's until the end.
    pub(super) report: Report,
    /// Those of the last apply, which has tried every pending path again.
    unapplied: Option<Vec<Problem>>,
}

impl<'a> Intake<'a> {
    /// `readers` are those that bundles will be written for afterwards.
    pub fn begin(carrier: &'a Carrier<'a>, readers: &[Reader], dry_run: bool) -> Result<Self> {
        let (occasion, mut report) = (Occasion::now(carrier.party.peer), Report::default());
        let scanned = carrier.scan(readers)?;
        (report.here.problems, report.here.notices) = (scanned.problems, scanned.notices);
        report.sync_id = if dry_run { 0 } else { occasion.id };
        Ok(Self { carrier, dry_run, occasion, report, unapplied: None })
    }

    /// Takes in a bundle that `peer` has written. Nothing is changed until its snapshot has proved to be
    /// signed, and as much of its content as is checked ahead to be whole.
    pub fn take(&mut self, Opened { head, mut opener }: Opened<'_>, peer: &Peer) -> Result<Cargo> {
        let (party, mut cargo) = (self.carrier.party, Cargo::default());
        party.progress.begin(Phase::Comparing);
        let view = party.folder.store.view()?;
        let served = Served::from(&view);
        let ours = Offer::of(&view.state.ledger, &view.state.author, false, !peer.read_only);
        let terms = Terms { ours: &ours, theirs: &head.offer, syncs: !self.dry_run };
        // The marks go by its nodes, so those are needed also when they have no news.
        let need = terms.need(&served)?.filter(|need| *need == Need::Everything).unwrap_or(Need::Nodes);
        let gathered = gather(&served, &head.offer, need, party.spool(), &mut opener)?;
        let holdings = read_holdings(&mut opener, head.writer, &gathered)?;
        let holdings = Holdings { writer: Some(head.offer.writer), ..holdings };
        let takes_content = !peer.read_only && !self.dry_run;
        if !takes_content {
            skim(&mut opener, party.progress)?;
        }
        let mut stock = || Shelf::stock(&mut opener, party.folder, party.progress, &mut cargo);
        let mut next = takes_content.then(&mut stock).transpose()?;
        if peer.read_only && !served.ledger.lineage(&view).knows_all(&head.offer.vector)? {
            self.report.here.notices.push(Notice::ReadOnly(peer.name.clone()));
        }
        self.merge(&head, &gathered, &holdings, terms)?;
        self.report.learned |= need == Need::Everything;
        drop((gathered, holdings));
        drop(view);
        if terms.is_adoption() {
            self.report.here.notices.extend(party.scan_at_leisure(self.carrier.allow_mass_delete)?.notices);
        }
        while let Some(shelf) = next.take() {
            self.apply(head.offer.writer, &shelf)?;
            next = (!{ shelf }.is_last).then(&mut stock).transpose()?;
        }
        self.report.traffic.bytes_received += opener.bytes;
        Ok(cargo)
    }

    fn merge(
        &mut self,
        head: &Head,
        gathered: &Gathered<'_>,
        holdings: &Holdings,
        terms: Terms<'_>,
    ) -> Result<()> {
        let (work, me) = (self.carrier.party.work()?, self.carrier.identity.id());
        let durability = if self.dry_run { Durability::Never } else { Durability::Now };
        work.folder.store.write(durability, |txn, state| {
            hear(txn, head, holdings, me)?;
            if !terms.ours.takes {
                hear_acknowledgement(txn, state, &head.offer)?;
                return gathered.absorb_own(txn, &mut state.ledger);
            }
            if terms.introduces() {
                terms.introduce(txn, state)?;
            }
            terms.make_way(txn, state, WriterId(random()?))?;
            let forks = gathered.absorb(txn, &mut state.ledger, &state.author)?;
            self.report.here.notices.extend(forks.into_iter().map(|commit| Notice::Forked(commit.name)));
            if self.dry_run {
                self.report.take_stock(&*txn, &state.ledger, work.rules)?;
                self.report.here.planned.extend(pending_in(txn, work.rules, state.ledger.root.as_ref())?);
            }
            Ok(())
        })
    }

    fn apply(&mut self, writer: WriterId, shelf: &Shelf<'_>) -> Result<()> {
        let (party, here) = (self.carrier.party, &mut self.report.here);
        party.progress.begin(Phase::Transferring);
        let applied = party.apply(writer, shelf, &self.occasion, &here.problems)?;
        waiting::keep(&party, shelf, &applied.problems)?;
        here.counts += applied.counts;
        here.notices.extend(applied.notices);
        self.report.learned |= applied.counts.total() > 0;
        self.unapplied = Some(applied.problems);
        Ok(())
    }

    /// Acknowledges all that is merged, and collects the tombstones that this frees. What is pending is
    /// no problem if each of `writers` leaves it out by choice.
    pub fn finish(mut self, writers: &[PublicId]) -> Result<Report> {
        if self.dry_run {
            self.report.here.planned.sort_by(|a, b| a.path.cmp(&b.path));
            self.report.here.planned.dedup();
            return Ok(self.report);
        }
        let merged = self.carrier.party.merge_listed(&self.occasion)?;
        self.report.here.counts += merged.counts;
        self.report.here.notices.extend(merged.notices);
        self.report.learned |= merged.counts.total() > 0;
        if self.unapplied.is_none() || merged.counts.total() > 0 {
            let store = &self.carrier.party.folder.store;
            let me = store.view()?.state.author.writer;
            self.apply(me, &Shelf::empty(store))?;
        }
        self.discard_scraps()?;
        let (work, mut report) = (self.carrier.party.work()?, self.report);
        let store = &work.folder.store;
        let State { ledger, author, .. } = store.view()?.state;
        let own = ledger.members.0.get(&author.writer);
        if own.is_some_and(|own| own.acknowledged != ledger.vector || ledger.tally().tombstones > 0) {
            let collected = store.write(Durability::Later, |txn, State { ledger, author, .. }| {
                acknowledge(txn, ledger, author.writer, &author.name, &ledger.vector.clone())?;
                ledger.collect(txn, author.writer)
            })?;
            work.sweep(collected, &self.occasion)?;
        }
        outline::refresh(store)?;
        let (view, mut unapplied) = (store.view()?, self.unapplied.unwrap_or_default());
        report.take_stock(&view, &view.state.ledger, work.rules)?;
        report.here.awaited = excuse(&view, writers, &mut unapplied)?;
        let unsent = unapplied.iter_mut().filter(|problem| problem.cause == Cause::NotHeld);
        unsent.for_each(|problem| problem.cause = Cause::NotInBundle);
        report.here.problems.append(&mut unapplied);
        report.tell_of_awaited(store).map(|()| report)
    }

    /// Keeps the pieces of only those small files that still wait for more.
    fn discard_scraps(&self) -> Result<()> {
        let store = &self.carrier.party.folder.store;
        let view = store.view()?;
        let mut ids = scraps::ids(&view)?;
        if ids.is_empty() {
            return Ok(());
        }
        let begun = Stock::take(self.carrier, &self.carrier.party.work()?, &view)?.needs.begun;
        ids.retain(|id| !begun.contains_key(id));
        scraps::discard(store, &ids)
    }
}

/// Removes the problems that are about content which all `writers` leave out. Returns how many.
fn excuse(view: &View, writers: &[PublicId], problems: &mut Vec<Problem>) -> Result<u64> {
    let mut excused =
        Vec::from_iter(problems.iter().map(|it| it.cause == Cause::NotHeld && !writers.is_empty()));
    for &writer in writers {
        if !excused.contains(&true) {
            return Ok(0);
        }
        let Holdings { held, declined, needs, .. } = Holdings::read_for(view, writer)?;
        if needs.wants.is_everything() && declined.is_empty() {
            return Ok(0);
        }
        for (Problem { path, .. }, excused) in problems.iter().zip(&mut excused).filter(|(_, it)| **it) {
            let entry = view.tree().entry(path)?;
            *excused = entry.register.values().filter_map(Value::content).any(|content| {
                let id = content.hash.short();
                !held.contains(id) && (declined.contains(id) || !needs.wants.wants(path, content.size))
            });
        }
    }
    let (before, mut excused) = (problems.len(), excused.into_iter());
    problems.retain(|_| excused.next() == Some(false));
    Ok((before - problems.len()) as u64)
}

/// Notes what the writer holds, unless a later bundle has said.
fn hear(txn: &mut Txn<'_>, head: &Head, holdings: &Holdings, me: PublicId) -> Result<()> {
    let ours = head.readers.get(&me).copied().unwrap_or_default();
    next_serial(txn, head.serial.max(ours.serial))?;
    // Serials cannot rise past the top, and must not stick there.
    if head.serial > Heard::read_for(txn, head.writer)?.theirs.serial || head.serial == u64::MAX {
        Heard { theirs: head.receipt(), ours }.write_for(txn, head.writer)?;
        holdings.write_for(txn, head.writer)?;
    }
    Ok(())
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
