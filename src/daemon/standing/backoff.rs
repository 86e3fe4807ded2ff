//! Waits that grow, and that differ from one machine to the next.

use std::time::{Duration, Instant};

use crate::folder::random;

/// `wait`, give or take a quarter, so that daemons that started together drift apart.
pub fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.75 + (random().unwrap_or(500) % 1000) as f64 / 2000.0)
}

#[derive(Clone, Copy, Default)]
pub struct Backoff {
    setbacks: u32,
    pub until: Option<Instant>,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(250);

    /// Waits twice as long as last time, up to `longest`.
    pub fn lengthen(&mut self, now: Instant, longest: Duration) {
        self.until = Some(now + jittered((Self::FIRST * (1 << self.setbacks.min(16))).min(longest)));
        self.setbacks = self.setbacks.saturating_add(1);
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// `time`, or the end of the wait if that is later.
    pub fn delay(&self, time: Instant) -> Instant {
        self.until.map_or(time, |until| until.max(time))
    }
}
