//! A sync, as one side sees it. Both sides run the same rounds: offer, gather, merge, apply, done.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::background::{Background, Pause, Stage};
use super::connection::Connection;
use super::gather::{Gathered, Need, conclude, gather};
use super::hearsay;
use super::informed::Informed;
use super::message::{Done, Message, Note, Offer, Open, Purpose};
use super::offer::Served;
use super::provider::Task;
use super::terms::Terms;
use super::{Party, Report, Side};
use crate::carry::Omissions;
use crate::causal::{Author, Commit, WriterId};
use crate::folder::apply::{Applied, Counts};
use crate::folder::history::Occasion;
use crate::folder::pending::pending_in;
use crate::folder::scan::Scanned;
use crate::folder::{Cause, Notice, Phase, random};
use crate::gossip::{Post, Topic};
use crate::ledger::Ledger;
use crate::store::{Durability, Rows, Table, View};
use crate::{Error, Result, carry};

/// A round is repeated if files changed under it. A file that never rests must not keep it going.
const MAX_ROUNDS: usize = 3;

pub struct Sync<'a> {
    party: &'a Party<'a>,
    connection: &'a Connection<'a>,
    open: &'a Open,
    takes: bool,
    /// Whether the peer is trusted only to read.
    read_only: bool,
    occasion: Occasion,
    report: Report,
}

/// How the rounds ended, for [`finish`].
pub struct Ending {
    report: Report,
    occasion: Occasion,
    /// Each side's last offer and `Done`, if there is anything to acknowledge.
    sides: Option<[(Offer, Done); 2]>,
}

impl<'a> Sync<'a> {
    pub fn new(party: &'a Party<'a>, connection: &'a Connection<'a>, open: &'a Open, takes: bool) -> Self {
        let (occasion, mut report) = (Occasion::now(party.peer), Report::default());
        report.sync_id = if open.purpose == Purpose::Sync { occasion.id } else { 0 };
        Self { party, connection, open, takes, read_only: false, occasion, report }
    }

    pub fn with_read_only_peer(self, read_only: bool) -> Self {
        Self { takes: self.takes && !read_only, read_only, ..self }
    }

    pub fn run(mut self, scan: &mut Background<'_, Scanned>) -> Result<Ending> {
        let (mut rounds, mut adopted, mut stage) = (0, false, scan.next()?);
        loop {
            // Only the last round's problems still stand.
            for side in [&mut self.report.here, &mut self.report.there] {
                (side.problems, side.awaited) = Default::default();
            }
            let pause = match stage {
                Stage::Saved(pause) => Some(pause),
                Stage::Finished(scanned) => {
                    self.report_here(scanned.problems, scanned.notices).map(|()| None)?
                }
            };
            let merged = if pause.is_none() { self.prepare()? } else { Counts::default() };
            let (view, scanning) = (Arc::new(self.party.folder.store.view()?), pause.is_some());
            let applied = !scanning
                && !view.any(Table::Touched, &[])?
                && !carry::has_cargo_to_fetch(self.party.folder, &view)?;
            let ours = Offer::of(&view.state.ledger, &view.state.author, applied, self.takes && !scanning);
            let ours = Offer { scanning, ..ours };
            self.connection.assign(Task::Serve(view.clone()));
            self.connection.send(&Message::Offer(ours.clone()))?;
            let theirs = self.connection.offer()?;
            self.report.writer_there = Some(theirs.writer);
            self.report.vector_there = Some(theirs.vector.clone());
            self.report.traffic.round_trips += 1;
            if !scanning {
                self.party.progress.begin(Phase::Comparing);
            }
            let deleting = (view.state.deleted > 0 && !scanning).then(|| view.state.author.clone());
            self.report.take_stock(&*view, &view.state.ledger, self.party.rules)?;
            if ours.in_step(&theirs) {
                self.clear_deletions(deleting)?;
                self.report.there.conflicts = self.report.here.conflicts;
                return Ok(self.end(None));
            }
            let syncs = self.open.purpose == Purpose::Sync;
            let terms = Terms { ours: &ours, theirs: &theirs, syncs };
            // Such a round does not count, so it must not come twice.
            if terms.is_adoption() && std::mem::replace(&mut adopted, true) {
                return Err(Error::protocol("it gives up its ledger again"));
            }
            if theirs.scanning && rounds > 0 {
                return Err(Error::protocol("it is still scanning after a whole round"));
            }
            let done = self.round(view, terms, pause, merged)?;
            self.connection.send(&Message::Done(done.clone()))?;
            let their_done = self.connection.done()?;
            self.hear(terms, &their_done.posts)?;
            self.clear_deletions(deleting.filter(|_| terms.push().is_some()))?;
            self.report.traffic.round_trips +=
                done.round_trips.max(their_done.round_trips).saturating_add(1).min(1 << 32);
            self.report.there.counts += their_done.counts;
            self.report.vector_there = Some(their_done.vector.clone());
            self.report.there.conflicts = their_done.conflicts;
            self.report.learned |= syncs && ours.takes && (!done.covers || done.counts.total() > 0);
            // A request, or content that is carried for one, is worth passing on to the other peers too.
            let requests = [&ours, &theirs].map(|offer| offer.topics.get(&Topic::REQUESTS));
            let carries = done.posts.iter().any(|post| post.slot.topic == Topic::CARGO);
            self.report.learned |= syncs && ours.takes && (requests[0] != requests[1] || carries);
            self.report.refused = !theirs.takes && !their_done.covers;
            rounds += usize::from(!terms.is_preliminary());
            let both_take = ours.takes && theirs.takes;
            if !(terms.is_preliminary()
                || (syncs && rounds < MAX_ROUNDS && worth_another(&done, &their_done, both_take)))
            {
                return Ok(self.end((syncs && ours.takes).then_some([(ours, done), (theirs, their_done)])));
            }
            self.take_notes();
            stage =
                if scanning { scan.next()? } else { Stage::Finished(self.party.scan(self.open, &|| ())?) };
        }
    }

    /// Comes between a whole scan and its offer. Returns what merging conflicts has changed.
    fn prepare(&mut self) -> Result<Counts> {
        if self.open.purpose != Purpose::Sync {
            return Ok(Counts::default());
        }
        let merged = if self.takes { self.party.merge_listed(&self.occasion)? } else { Applied::default() };
        self.party.keep_ancestors()?;
        self.report.here.counts += merged.counts;
        self.report_here(Vec::new(), merged.notices).map(|()| merged.counts)
    }

    fn round(
        &mut self,
        view: Arc<View>,
        terms: Terms<'_>,
        pause: Option<Pause>,
        mut counts: Counts,
    ) -> Result<Done> {
        let covers = view.state.ledger.lineage(&*view).knows_all(&terms.theirs.vector)?;
        if terms.introduces() {
            self.party.folder.store.write(Durability::Now, |txn, state| terms.introduce(txn, state))?;
        }
        if terms.syncs {
            carry::note_departure(&self.party.folder.store)?;
        }
        drop(pause);
        if let Some(push) = terms.push() {
            self.connection.assign(Task::Push(push));
        }
        let (mut ledger, served) = (view.state.ledger.clone(), Served::from(&*view));
        let mut shared = BTreeSet::new();
        if let Some(need) = terms.need(&served)? {
            let gathered = gather(&served, terms.theirs, need, self.party.spool(), &mut { self.connection })?;
            ledger = self.merge(&gathered, need, terms)?;
            shared = gathered.hearsay.shared;
        }
        let offered = hearsay::own(&*view, terms.ours.writer)?;
        let known_there = hearsay::known_there(offered, [terms.ours, terms.theirs], &shared);
        drop(view);
        let mut applied = Applied::default();
        if terms.syncs && !terms.is_adoption() && !terms.ours.scanning {
            self.party.progress.enter(Phase::Transferring);
            if self.takes {
                applied = self.apply(terms.theirs.writer)?;
            } else {
                // What is pending stays so. Looking at it forgets the positions that need nothing.
                let work = self.party.work()?;
                work.pending().and_then(|_| work.tend(Some(terms.theirs.writer)))?;
            }
        }
        let any = |causes: &[Cause]| applied.problems.iter().any(|problem| causes.contains(&problem.cause));
        let (stale, lacking) = (any(&[Cause::Changed, Cause::WrongBytes]), any(&[Cause::NotHeld]));
        let (stale, lacking) = (stale || applied.scan_again, lacking || self.report.here.awaited > 0);
        self.report.here.counts += applied.counts;
        counts += applied.counts;
        self.report_here(applied.problems, applied.notices)?;
        self.connection.send_notes(self.report.here.leaves_out.then_some(Note::LeavesOut))?;
        let (root, conflicts, round_trips) =
            (ledger.state_hash(), self.report.here.conflicts, self.connection.take_waits() + 1);
        Ok(Done {
            root,
            vector: ledger.vector,
            covers,
            counts,
            conflicts,
            stale,
            lacking,
            round_trips,
            posts: self.own_news(terms, &known_there)?,
        })
    }

    fn apply(&mut self, peer: WriterId) -> Result<Applied> {
        let supplier = Informed::new(self.connection, Omissions::of(&self.party.folder.store.view()?, peer)?);
        let mut applied = self.party.apply(peer, &supplier, &self.occasion, &self.report.here.problems)?;
        let awaited = supplier.excuse(&mut applied.problems);
        self.report.here.awaited = awaited;
        self.connection.send_notes((awaited > 0).then_some(Note::Awaits(awaited))).map(|()| applied)
    }

    /// What this round has changed of our own posts goes out with `Done`, so that the next sync is idle.
    fn own_news(&self, terms: Terms<'_>, known_there: &[Post]) -> Result<Vec<Post>> {
        if !terms.syncs || terms.is_preliminary() {
            return Ok(Vec::new());
        }
        let mut posts = hearsay::own(&self.party.folder.store.glance()?, terms.ours.writer)?;
        posts.retain(|post| !known_there.contains(post));
        Ok(posts)
    }

    fn hear(&self, terms: Terms<'_>, posts: &[Post]) -> Result<()> {
        if posts.is_empty() || !terms.syncs {
            return Ok(());
        }
        let peer = terms.theirs.writer;
        self.party.folder.store.write(Durability::Later, |txn, state| {
            hearsay::hear_own(txn, &mut state.ledger, (peer, self.read_only), posts)
        })
    }

    /// Returns the ledger that comes of it.
    fn merge(&mut self, gathered: &Gathered<'_>, need: Need, terms: Terms<'_>) -> Result<Ledger> {
        let dry = self.open.purpose == Purpose::DryRun;
        let durability = match need {
            _ if dry => Durability::Never,
            Need::Members if !gathered.hearsay.has_signed_news() => Durability::Later,
            _ => Durability::Now,
        };
        let work = self.party.work()?;
        let (ledger, forks, planned) = work.folder.store.write(durability, |txn, state| {
            terms.make_way(txn, state, WriterId(random()?))?;
            let forks = gathered.absorb(txn, &mut state.ledger, &state.author)?;
            self.report.take_stock(&*txn, &state.ledger, work.rules)?;
            let planned =
                if dry { pending_in(txn, work.rules, state.ledger.root.as_ref())? } else { Vec::new() };
            Ok((state.ledger.clone(), forks, planned))
        })?;
        drop(work);
        self.connection.send_notes(planned.iter().cloned().map(Note::Planned))?;
        self.report.here.planned = planned;
        let forked = |commit: Commit| Notice::Forked(commit.name);
        self.report_here(Vec::new(), forks.into_iter().map(forked).collect()).map(|()| ledger)
    }

    fn clear_deletions(&self, taken: Option<Author>) -> Result<()> {
        let taken = taken.filter(|_| self.open.purpose == Purpose::Sync);
        taken.map_or(Ok(()), |taken| self.party.clear_deletions(&taken))
    }

    fn report_here(&mut self, problems: Vec<crate::folder::Problem>, notices: Vec<Notice>) -> Result<()> {
        let notes =
            problems.iter().cloned().map(Note::Problem).chain(notices.iter().cloned().map(Note::Notice));
        self.connection.send_notes(notes)?;
        self.report.here.problems.extend(problems);
        self.report.here.notices.extend(notices);
        Ok(())
    }

    fn take_notes(&mut self) {
        self.connection.take_notes().into_iter().for_each(|note| self.report.there.note(note));
    }

    fn end(mut self, sides: Option<[(Offer, Done); 2]>) -> Ending {
        self.take_notes();
        self.report.excuse();
        let Side { notices: ours, .. } = &self.report.here;
        self.report.there.notices.retain(|notice| {
            !matches!(notice, Notice::Forked(_) | Notice::Unmerged { .. }) || !ours.contains(notice)
        });
        Ending { report: self.report, occasion: self.occasion, sides }
    }
}

/// Both sides work this out alike.
fn worth_another(a: &Done, b: &Done, both_take: bool) -> bool {
    let may_hold_it_now = |asker: &Done, holder: &Done| {
        let restates = holder.posts.iter().any(|post| Omissions::TOPICS.contains(&post.slot.topic));
        asker.lacking && (holder.counts.total() > 0 || restates)
    };
    a.stale || b.stale || may_hold_it_now(a, b) || may_hold_it_now(b, a) || (both_take && a.root != b.root)
}

/// What is left to do here once the peer has gone: acknowledge and collect.
pub fn finish(party: &Party<'_>, ending: Ending) -> Result<Report> {
    let Ending { mut report, occasion, sides } = ending;
    let Some([ours, theirs]) = &sides else { return Ok(report) };
    let work = party.work()?;
    let collected = work.folder.store.write(Durability::Later, |txn, state| {
        conclude(txn, &mut state.ledger, state.author.writer, [(&ours.0, &ours.1), (&theirs.0, &theirs.1)])
    })?;
    report.tell_of_awaited(&work.folder.store)?;
    work.sweep(collected, &occasion)?;
    Ok(report)
}
