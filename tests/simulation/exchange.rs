//! A session taken apart into stages, so that a history can cut, interleave and replay it.

use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use puente::causal::WriterId;
use puente::session::gather::{PartSource, gather};
use puente::session::message::{Done, Offer, Part, Want};
use puente::session::offer::Served;
use puente::session::spool::Spool;
use puente::session::terms::Terms;
use puente::store::Trust;

use crate::machine::{Books, Machine, Manner, Update};
use crate::oracle::{Verdict, Violation, require};
use crate::world::World;

/// An offer, with the snapshot that it names.
pub struct Offered {
    pub offer: Offer,
    books: Rc<Books>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Scan,
    Offer,
    Push,
    Merge,
    Apply,
    Conclude,
    Over,
}

struct End {
    seat: usize,
    takes: bool,
    /// The next to run.
    stage: Stage,
    offered: Option<Rc<Offered>>,
    done: Option<Done>,
}

pub struct Session([End; 2]);

impl Session {
    /// If `read_only`, the second seat takes nothing from the first.
    pub fn new([caller, answerer]: [usize; 2], read_only: bool) -> Self {
        let end = |seat, takes| End { seat, takes, stage: Stage::Scan, offered: None, done: None };
        Self([end(caller, true), end(answerer, !read_only)])
    }

    pub fn involves(&self, seat: usize) -> bool {
        self.0.iter().any(|end| end.seat == seat)
    }

    pub fn is_over(&self) -> bool {
        self.0.iter().all(|end| end.stage == Stage::Over)
    }
}

/// The other end of the stream, serving one snapshot.
struct Wire<'a> {
    served: Served<'a>,
    parts: VecDeque<Part>,
}

fn queue(parts: &mut VecDeque<Part>) -> impl FnMut(Part) -> puente::Result<()> {
    |part| {
        parts.push_back(part);
        Ok(())
    }
}

impl PartSource for Wire<'_> {
    fn want(&mut self, want: Want) -> puente::Result<()> {
        self.served.answer(&want, &mut queue(&mut self.parts))
    }

    fn part(&mut self) -> puente::Result<Part> {
        Ok(self.parts.pop_front().expect("the gathering waits for a part that will never come"))
    }
}

fn terms<'a>(ours: &'a Offered, theirs: &'a Offered) -> Terms<'a> {
    Terms { ours: &ours.offer, theirs: &theirs.offer, syncs: true }
}

impl<M: Machine> World<M> {
    pub fn offer(&self, seat: usize, takes: bool) -> Rc<Offered> {
        let machine = &self.seats[seat].machine;
        let books = machine.books();
        let offer = Offer::of(&books.state.ledger, &books.state.author, machine.is_applied(), takes);
        Rc::new(Offered { offer, books })
    }

    /// Hands `seat` a snapshot, however old, as if in answer to an offer that it makes now.
    pub fn deliver(&mut self, seat: usize, theirs: &Offered) -> Verdict {
        self.merge(seat, &self.offer(seat, true), theirs)
    }

    fn merge(&mut self, seat: usize, ours: &Offered, theirs: &Offered) -> Verdict {
        let (need, push) =
            (terms(ours, theirs).need(&ours.books.served()).unwrap(), terms(theirs, ours).push());
        require!(need.is_some() == push.is_some(), "the two sides disagree on who pushes", "");
        let Some((need, push)) = need.zip(push) else { return Ok(()) };
        let mut wire = Wire { served: theirs.books.served(), parts: VecDeque::new() };
        wire.served.push(&push, &mut queue(&mut wire.parts)).unwrap();
        // These few nodes never leave memory.
        let spool = Spool::new(Path::new(""));
        let gathered = gather(&ours.books.served(), &theirs.offer, need, spool, &mut wire).unwrap();
        require!(wire.parts.is_empty(), "parts were left on the stream", "{:?}", wire.parts);
        let successor = WriterId(self.unique());
        self.update(
            seat,
            &Update::Merge {
                terms: terms(ours, theirs),
                theirs: &theirs.books,
                gathered: &gathered,
                successor,
            },
        )?;
        let books = self.seats[seat].machine.books();
        let heard = theirs.books.memory.commits.keys().all(|&dot| books.knows(dot));
        require!(heard, "a merge left out some of the peer's commits", "");
        Ok(())
    }

    /// Runs the next stage on one side. Returns false if that side has ended or must wait for the other.
    pub fn advance(&mut self, session: &mut Session, side: usize) -> Result<bool, Violation> {
        let [us, them] = session.0.get_disjoint_mut([side, 1 - side]).unwrap();
        let seat = us.seat;
        us.stage = match (us.stage, us.offered.clone().zip(them.offered.clone())) {
            (Stage::Scan, _) => self.scan(seat).map(|()| Stage::Offer)?,
            (Stage::Offer, _) => {
                us.offered = Some(self.offer(seat, us.takes));
                Stage::Push
            }
            (Stage::Push, Some((ours, theirs))) if ours.offer.in_step(&theirs.offer) => Stage::Over,
            (Stage::Push, Some((ours, theirs))) => {
                let terms = terms(&ours, &theirs);
                if terms.introduces() && self.seats[seat].machine.update(&Update::Introduce(terms)).is_err() {
                    them.stage = Stage::Over;
                    Stage::Over
                } else {
                    if terms.push().is_some() && self.keeps_snapshots {
                        self.snapshots.push(ours.clone());
                    }
                    Stage::Merge
                }
            }
            (Stage::Merge, Some((ours, theirs))) if them.stage >= Stage::Merge => {
                self.merge(seat, &ours, &theirs)?;
                us.done = Some(done(&self.seats[seat].machine.books()));
                Stage::Apply
            }
            (Stage::Apply, Some((ours, theirs))) => {
                if !terms(&ours, &theirs).is_adoption() {
                    self.apply(seat, them.seat, None)?;
                }
                Stage::Conclude
            }
            (Stage::Conclude, Some((ours, theirs))) if them.stage >= Stage::Conclude => {
                if terms(&ours, &theirs).is_adoption() {
                    (us.offered, them.offered, them.stage) = (None, None, Stage::Scan);
                    Stage::Scan
                } else {
                    if us.takes {
                        let [our_done, their_done] =
                            [&us.done, &them.done].map(|done| done.as_ref().unwrap());
                        self.update(
                            seat,
                            &Update::Conclude([(&ours.offer, our_done), (&theirs.offer, their_done)]),
                        )?;
                    }
                    Stage::Over
                }
            }
            _ => return Ok(false),
        };
        Ok(true)
    }

    pub fn sync(&mut self, seats: [usize; 2], manner: Manner) -> Verdict {
        let fuse = if let Manner::CutAfter(steps) = manner { Some(steps) } else { None };
        let Some(whole_session) = M::WHOLE_SESSION else { return self.sync_in_stages(seats, false, fuse) };
        // The oracle must see each scan's result before a merge changes it.
        seats.into_iter().try_for_each(|seat| self.scan(seat))?;
        whole_session(seats.map(|seat| &self.seats[seat].machine), manner);
        seats.into_iter().try_for_each(|seat| self.follow_real_sync(seat))?;
        let [ours, theirs] = seats.map(|seat| self.seats[seat].machine.books().state.ledger.vector.clone());
        require!(
            fuse.is_some() || ours == theirs,
            "a whole session left the vectors apart",
            "{ours:?} {theirs:?}"
        );
        seats.into_iter().try_for_each(|seat| self.audit(seat))
    }

    /// Tells the oracle what the real code has merged, and of the scan that follows an adoption.
    pub fn follow_real_sync(&mut self, seat: usize) -> Verdict {
        let (books, witness) = (self.seats[seat].machine.books(), &mut self.seats[seat].witness);
        if witness.follow_adoption(&books) && books.state.trust == Trust::Full {
            self.oracle.scanned(seat, witness, &books)?;
        }
        self.oracle.note_heard(witness, &books);
        Ok(())
    }

    pub fn sync_in_stages(&mut self, seats: [usize; 2], read_only: bool, fuse: Option<usize>) -> Verdict {
        let (mut session, mut fuel) = (Session::new(seats, read_only), fuse.unwrap_or(usize::MAX));
        while fuel > 0 && !session.is_over() {
            let side = fuel % 2;
            let moved = self.advance(&mut session, side)? || self.advance(&mut session, 1 - side)?;
            require!(moved, "each side waits for the other", "");
            fuel -= 1;
        }
        Ok(())
    }
}

/// Only the acknowledgement matters to the ledger.
pub fn done(books: &Books) -> Done {
    let ledger = &books.state.ledger;
    Done {
        root: ledger.state_hash(),
        vector: ledger.vector.clone(),
        covers: false,
        counts: Default::default(),
        conflicts: ledger.tally().conflicts,
        stale: false,
        lacking: false,
        round_trips: 0,
        posts: Vec::new(),
    }
}
