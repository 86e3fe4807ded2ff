//! Partial replicas and drops, and the rule that the last copy of a live version is never removed.

use puente::carry::drops::{Assurance, Intent, confirm};
use puente::carry::{Judge, Known, Live};
use puente::dag::RelPath;
use puente::folder::select::{Patterns, Wants};
use puente::gossip::{Topic, body};

use crate::machine::{Books, Machine};
use crate::oracle::Verdict;
use crate::world::World;

/// What a user asks of a partial replica.
pub enum Wish {
    Want(Wants),
    Intend(RelPath),
    /// Removes what has been confirmed, under every intent.
    Drop,
    /// Withdraws every intent.
    Withdraw,
    /// Wants again all that was dropped.
    Get,
}

/// Rules that leave out some of the simulation's paths or contents, or none.
pub fn some_rules(choice: usize) -> Wants {
    let skip = Patterns::parse(["", "*", "x", "/a"][choice % 4].as_bytes()).unwrap();
    Wants { skip, max_size: choice.is_multiple_of(5).then_some(100), ..Wants::default() }
}

impl Books {
    pub fn known(&self) -> Known<'_> {
        Known::new(&self.state, &self.memory)
    }

    /// Posts `intents`, and confirms those of others unless one of `heeded` forbids it.
    pub fn post_drops(
        &mut self,
        intents: &[Intent],
        heeded: &[Intent],
        held: Judge<'_>,
        verified: Judge<'_>,
    ) {
        let confirmations = confirm(self.known(), heeded, held, verified).unwrap();
        let Self { state, memory } = self;
        for (topic, body) in
            [(Topic::DROPS, body(&intents.to_vec())), (Topic::CONFIRMATIONS, body(&confirmations))]
        {
            state.ledger.gossip.publish(memory, topic, state.author.writer, body).unwrap();
        }
    }

    /// The files of `intent` that others have confirmed.
    pub fn confirmed(&self, intent: &Intent, held: impl Fn(Live<'_>) -> bool) -> Vec<RelPath> {
        let (assurance, mut paths) = (Assurance::of(self.known(), intent).unwrap(), Vec::new());
        let visit = |live: Live<'_>| {
            paths.extend(assurance.confirmer(live).filter(|_| held(live)).map(|_| live.path.clone()));
            Ok(())
        };
        self.known().each_live(&intent.top, visit).map(|()| paths).unwrap()
    }
}

impl<M: Machine> World<M> {
    /// Like every command, it begins with a scan.
    pub fn wish(&mut self, seat: usize, wish: &Wish) -> Verdict {
        self.scan(seat)?;
        let unique = self.unique();
        self.is_partial = true;
        let machine = &mut self.seats[seat].machine;
        machine.grant(wish, unique);
        let files = machine.files();
        let dropped = self.seats[seat].witness.dropped(files)?;
        let witnesses = Vec::from_iter(self.seats.iter().map(|seat| &seat.witness));
        self.oracle.dropped(&dropped, &self.seats[seat].witness, &witnesses)
    }

    /// Makes every replica a full one again, which must bring each all that is live.
    pub fn want_everything(&mut self) -> Verdict {
        for seat in (0..self.seats.len()).filter(|_| self.is_partial).collect::<Vec<_>>() {
            [Wish::Withdraw, Wish::Want(Wants::default()), Wish::Get]
                .iter()
                .try_for_each(|it| self.wish(seat, it))?;
        }
        Ok(())
    }
}
