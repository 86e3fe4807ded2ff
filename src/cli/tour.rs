//! Visiting several peers at once, so that none waits for another, and passing on what each brings.

use std::time::{Duration, Instant};
use std::{panic, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::alarm::GRACE;
use super::summary::Visit;
use super::{Context, Stop};
use crate::folder::{Progress, Reading};

/// Visits start in waves of this many, which bounds the memory that busy sessions take.
const WAVE: usize = 8;
/// The next wave does not wait longer than this for the last.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a tour does, for peers that it knows by number.
pub trait Errands: Sync {
    fn count(&self) -> usize;

    /// Syncs with one peer, on a thread of its own. It has been visited before if `again`.
    fn visit(&self, context: &Context<'_>, peer: usize, again: bool) -> Result<Visit, Stop>;

    /// Hears how a visit went, as soon as it has.
    fn visited(&self, context: &Context<'_>, visit: &Visit, again: bool);

    /// Hears that visits have ended, while others are in no hurry to.
    fn lull(&self, context: &Context<'_>);

    /// Hears that the work was stopped and some visits, which have `None`, do not react.
    fn stuck(&self, context: &Context<'_>, visits: &[Option<Visit>]);
}

/// Returns how it went with each peer, unless it was stopped before its first visit. `timed` stops the visits.
pub fn run(
    context: &Context<'_>,
    timed: &Progress,
    errands: &impl Errands,
) -> Result<Vec<Option<Visit>>, Stop> {
    let (ending, endings) = crossbeam_channel::unbounded();
    let visits = Vec::from_iter((0..errands.count()).map(|_| None));
    let mut tour =
        Tour { context, timed, errands, schedule: Schedule::new(errands.count()), visits, stop: None };
    let log = &tracing::dispatcher::get_default(Clone::clone);
    thread::scope(|scope| {
        loop {
            let going = timed.check().is_ok() && tour.stop.is_none();
            for (peer, again) in if going { tour.schedule.next_wave() } else { Vec::new() } {
                let (ending, part) = (ending.clone(), timed.part());
                scope.spawn(move || {
                    let _log = tracing::dispatcher::set_default(log);
                    let context = context.within(&part);
                    let visit = panic::AssertUnwindSafe(|| errands.visit(&context, peer, again));
                    ending.send((peer, again, panic::catch_unwind(visit))).ok();
                });
            }
            if !tour.schedule.is_busy() {
                break;
            }
            tour.await_wave(&endings);
        }
    });
    tour.stop.map_or(Ok(tour.visits), Err)
}

type Ending = (usize, bool, thread::Result<Result<Visit, Stop>>);

struct Tour<'a, E> {
    context: &'a Context<'a>,
    timed: &'a Progress,
    errands: &'a E,
    schedule: Schedule,
    visits: Vec<Option<Visit>>,
    stop: Option<Stop>,
}

impl<E: Errands> Tour<'_, E> {
    /// Returns when all visits have ended, or when it is time to start more beside the slow ones.
    fn await_wave(&mut self, endings: &Receiver<Ending>) {
        let (began, mut any_ended) = (Instant::now(), false);
        while self.schedule.is_busy() {
            let more_to_do = self.schedule.is_due() && self.timed.check().is_ok() && self.stop.is_none();
            let until = (more_to_do || any_ended).then(|| began + PATIENCE);
            match self.context.with_progress(|| self.next_ending(endings, until)) {
                Some(ending) => self.take(ending),
                None if more_to_do => return,
                None => return self.errands.lull(self.context),
            }
            any_ended = true;
        }
    }

    fn next_ending(&self, endings: &Receiver<Ending>, until: Option<Instant>) -> Option<Ending> {
        let mut last_moved = (Reading::default(), Instant::now());
        loop {
            match endings.recv_deadline(until.unwrap_or_else(|| Instant::now() + PATIENCE)) {
                Err(RecvTimeoutError::Timeout) if until.is_none() => {}
                ending => return ending.ok(),
            }
            // Work that still moves is on its way to a point from which the next run can go on.
            let reading = self.timed.reading();
            if self.timed.check().is_ok() || reading != last_moved.0 {
                last_moved = (reading, Instant::now());
            } else if last_moved.1.elapsed() > GRACE {
                self.errands.stuck(self.context, &self.visits);
                last_moved.1 = Instant::now();
            }
        }
    }

    fn take(&mut self, (peer, again, ended): Ending) {
        let visit = match ended.unwrap_or_else(|panic| panic::resume_unwind(panic)) {
            Ok(visit) => visit,
            Err(stop) => {
                self.stop = Some(stop);
                return self.schedule.ended(peer, End::Failed);
            }
        };
        let learned = visit.outcome.as_ref().ok().map(|report| report.learned);
        self.schedule.ended(peer, learned.map_or(End::Failed, |learned| End::Synced { learned }));
        self.errands.visited(self.context, &visit, again);
        let conflicts = visit.outcome.as_ref().ok().filter(|it| it.sync_id != 0).map(|it| it.here.conflicts);
        self.visits[peer] = Some(match self.visits[peer].take() {
            Some(earlier) => earlier.followed_by(visit),
            None => visit,
        });
        // The latest count is the one that stands.
        for report in self.visits.iter_mut().flatten().flat_map(|visit| &mut visit.outcome) {
            report.here.conflicts = conflicts.unwrap_or(report.here.conflicts);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Synced { learned: bool },
    Failed,
}

/// Whom to visit when. What a first visit brings calls for another visit to each other peer. What that
/// brings waits for the next run, so a tour ends however fast the peers change.
struct Schedule(Vec<Stage>);

#[derive(Clone, Default)]
struct Stage {
    visits: usize,
    is_due: bool,
    is_running: bool,
    has_failed: bool,
}

impl Stage {
    fn can_start(&self) -> bool {
        self.is_due && !self.is_running && !self.has_failed
    }
}

impl Schedule {
    fn new(peers: usize) -> Self {
        Self(vec![Stage { is_due: true, ..Stage::default() }; peers])
    }

    fn is_busy(&self) -> bool {
        self.0.iter().any(|stage| stage.is_running)
    }

    fn is_due(&self) -> bool {
        self.0.iter().any(Stage::can_start)
    }

    /// The peers to visit now, each with whether that is again. First visits come first.
    fn next_wave(&mut self) -> Vec<(usize, bool)> {
        let mut due = Vec::from_iter(self.0.iter_mut().enumerate().filter(|(_, stage)| stage.can_start()));
        due.sort_by_key(|(_, stage)| stage.visits);
        let start = |(peer, stage): (usize, &mut Stage)| {
            *stage = Stage { visits: stage.visits + 1, is_running: true, ..Stage::default() };
            (peer, stage.visits > 1)
        };
        due.into_iter().take(WAVE).map(start).collect()
    }

    fn ended(&mut self, peer: usize, end: End) {
        let is_news = end == End::Synced { learned: true } && self.0[peer].visits == 1;
        for (other, stage) in self.0.iter_mut().enumerate() {
            stage.is_due |= is_news && other != peer;
        }
        (self.0[peer].is_running, self.0[peer].has_failed) = (false, end == End::Failed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_is_passed_on_once_without_waiting_for_a_slow_peer() {
        let mut schedule = Schedule::new(4);
        assert_eq!(schedule.next_wave(), [(0, false), (1, false), (2, false), (3, false)]);
        schedule.ended(0, End::Synced { learned: false });
        schedule.ended(1, End::Synced { learned: true });
        schedule.ended(2, End::Failed);
        assert_eq!(schedule.next_wave(), [(0, true)]);
        schedule.ended(0, End::Synced { learned: true });
        assert!(schedule.is_busy() && !schedule.is_due());
        schedule.ended(3, End::Synced { learned: false });
        assert_eq!(schedule.next_wave(), [(3, true)]);
    }

    #[test]
    fn every_peer_has_its_first_visit_before_any_has_a_second() {
        let mut schedule = Schedule::new(WAVE + 1);
        for (peer, _) in schedule.next_wave() {
            schedule.ended(peer, End::Synced { learned: true });
        }
        assert_eq!(schedule.next_wave()[..2], [(WAVE, false), (0, true)]);
    }
}
