//! Playing many histories, and shrinking those that fail.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use crate::history::History;
use crate::machine::Machine;
use crate::oracle::Violation;

pub struct Failure {
    pub history: History,
    pub violation: Violation,
}

impl Failure {
    pub fn of<M: Machine>(history: History) -> Option<Self> {
        let panicked = |_| Err(Violation { rule: "it panicked", detail: "see above".to_owned() });
        let verdict = catch_unwind(AssertUnwindSafe(|| history.play::<M>())).unwrap_or_else(panicked);
        verdict.err().map(|violation| Self { history, violation })
    }

    /// Leaves out steps for as long as the same rule is still broken.
    pub fn shrink<M: Machine>(mut self) -> Self {
        loop {
            let len = self.history.steps.len();
            for index in (0..len).rev() {
                let mut shorter = self.history.clone();
                shorter.steps.remove(index);
                let rule = self.violation.rule;
                self =
                    Self::of::<M>(shorter).filter(|failure| failure.violation.rule == rule).unwrap_or(self);
            }
            if self.history.steps.len() == len {
                return self;
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n{}", self.violation.rule, self.violation.detail, self.history)
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// The seeds that the environment asks for, or else the first `usual`.
pub fn seeds(usual: u64) -> Range<u64> {
    let first = setting("PUENTE_SEED").unwrap_or(0);
    first..first + setting("PUENTE_HISTORIES").unwrap_or(usual)
}

/// Plays a history for each seed, on all cores, and fails with a shrunk example for each broken rule.
pub fn explore<M: Machine>(seeds: Range<u64>) {
    let (next, began) = (AtomicU64::new(seeds.start), Instant::now());
    let failures = Mutex::new(BTreeMap::new());
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            if let Some(failure) = Failure::of::<M>(History::draw(seed)) {
                println!("seed {seed}: {}", failure.violation.rule);
                failures.lock().entry(failure.violation.rule).or_insert((0, failure)).0 += 1;
            }
            if (seed + 1) % 100_000 == 0 {
                println!("seed {seed} after {:.0?}, {} rules broken", began.elapsed(), failures.lock().len());
            }
        }
    };
    let threads = setting("PUENTE_THREADS").unwrap_or(rayon::current_num_threads() as u64);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    println!("played seeds {seeds:?} in {:.1?}", began.elapsed());
    let describe = |(count, failure): (u64, Failure)| format!("{count} times, {}", failure.shrink::<M>());
    let report: Vec<_> = failures.into_inner().into_values().map(describe).collect();
    assert!(
        report.is_empty(),
        "{}\nreplay one with PUENTE_SEED=<seed> PUENTE_HISTORIES=1",
        report.join("\n")
    );
}
