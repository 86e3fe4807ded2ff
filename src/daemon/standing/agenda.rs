//! When to sync with one peer next. No I/O.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use crate::causal::{Vector, WriterId};
use crate::dag::Hash;
use crate::gossip::{Sums, Topic};
use crate::ledger::Ledger;
use crate::session::message::Offer;
use crate::store::State;

/// The longest wait after a failure, so also how long a peer that is back may go unnoticed.
pub const LONGEST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_PROBLEM_RETRY: Duration = Duration::from_secs(600);
/// Gossip alone can wait for the next change to carry it.
const GOSSIP_DELAY: Duration = Duration::from_secs(1);
/// Somebody is waiting for these, so they go out at once, like a change.
const URGENT: [Topic; 4] = [Topic::REQUESTS, Topic::CARGO, Topic::DROPS, Topic::CONFIRMATIONS];

/// What this replica has to tell, at one moment.
#[derive(Clone, PartialEq, Eq)]
pub struct News {
    vector: Vector,
    gossip: (Hash, Sums),
    /// Grows whenever content arrives on the disk.
    last_batch: u64,
}

impl News {
    pub fn of(state: &State) -> Self {
        let Offer { vector, gossip, topics, .. } = Offer::of(&state.ledger, &state.author, true, true);
        Self { vector, gossip: (gossip, topics), last_batch: state.last_batch }
    }
}

/// How a sync ended that did not fail.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub writer_there: Option<WriterId>,
    pub problems_here: bool,
    /// Whether the peer still lacks content that we may come to hold.
    pub wanting: bool,
}

#[derive(Default)]
pub struct Agenda {
    /// As it was when the last good sync began, so the peer has at least that. `None` calls for a sync.
    told: Option<News>,
    /// When a sync was last called for. One that had begun by then does not count.
    renewed: Option<Instant>,
    ending: Ending,
    after_failure: Backoff,
    for_problems: Backoff,
    for_gossip: Backoff,
}

impl Agenda {
    /// `gossips` is false for a peer that is worth a visit only for changes.
    pub fn due(&self, news: &News, ledger: &Ledger, gossips: bool, now: Instant) -> Option<Instant> {
        let Some(told) = &self.told else { return Some(self.after_failure.delay(now)) };
        // What came from the peer, or reached it another way, is no news to it.
        let member = self.ending.writer_there.and_then(|writer| ledger.members.0.get(&writer));
        let has_all = told.vector == news.vector || member.is_some_and(|it| it.acknowledged == news.vector);
        let is_urgent = URGENT.iter().any(|topic| told.gossip.1.get(topic) != news.gossip.1.get(topic));
        if !has_all || is_urgent || (self.ending.wanting && told.last_batch != news.last_batch) {
            return Some(now);
        }
        let gossip = self.for_gossip.until.filter(|_| gossips && told.gossip != news.gossip);
        gossip.into_iter().chain(self.for_problems.until).min()
    }

    /// `told` is the news as it was before the sync.
    pub fn synced(&mut self, told: News, ending: Ending, Range { start, end: now }: Range<Instant>) {
        if self.told.as_ref().is_none_or(|earlier| earlier.vector != told.vector) {
            self.for_gossip.reset();
        }
        self.for_gossip.lengthen(now + GOSSIP_DELAY, LONGEST_RETRY);
        match ending.problems_here {
            true => self.for_problems.lengthen(now, LONGEST_PROBLEM_RETRY),
            false => self.for_problems.reset(),
        }
        self.after_failure.reset();
        (self.told, self.ending) = ((self.renewed <= Some(start)).then_some(told), ending);
    }

    pub fn failed(&mut self, now: Instant) {
        self.told = None;
        self.after_failure.lengthen(now, LONGEST_RETRY);
    }

    /// Calls for a sync at once.
    pub fn renew(&mut self) {
        (self.told, self.renewed) = (None, Some(Instant::now()));
        self.after_failure.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::{Author, Dot, Member};

    #[test]
    fn a_peer_is_rung_only_for_what_it_may_lack() {
        let (now, mut agenda, peer) = (Instant::now(), Agenda::default(), WriterId(2));
        let mut state = State::new(Author { writer: WriterId(1), name: "a".into(), last: None }, 0);
        let due = |agenda: &Agenda, state: &State| agenda.due(&News::of(state), &state.ledger, false, now);
        assert_eq!(due(&agenda, &state), Some(now));
        agenda.synced(
            News::of(&state),
            Ending { writer_there: Some(peer), wanting: true, problems_here: false },
            now..now,
        );
        assert_eq!(due(&agenda, &state), None);

        state.ledger.vector = Vector([Dot { writer: peer, counter: 1, stamp: 7 }].into());
        assert_eq!(due(&agenda, &state), Some(now));
        let member = Member { name: "b".into(), acknowledged: state.ledger.vector.clone(), standing: 0 };
        state.ledger.members.0.insert(peer, member);
        assert_eq!(due(&agenda, &state), None);

        state.last_batch += 1;
        assert_eq!(due(&agenda, &state), Some(now));
        agenda.failed(now);
        assert!(due(&agenda, &state) > Some(now));
    }

    #[test]
    fn a_sync_that_was_under_way_does_not_answer_a_later_call_for_one() {
        let (now, mut agenda) = (Instant::now(), Agenda::default());
        let state = State::new(Author { writer: WriterId(1), name: "a".into(), last: None }, 0);

        agenda.renew();
        agenda.synced(News::of(&state), Ending::default(), now - Duration::from_millis(1)..now);
        assert_eq!(agenda.due(&News::of(&state), &state.ledger, false, now), Some(now));
    }
}
