//! Noticing a peer that keeps its connection alive but has stopped answering. An apply holds the folder
//! while it waits, so without this one stuck peer would keep all others out for ever.

use std::time::{Duration, Instant};

/// Far longer than a disk takes to wake. A peer that scans is not asked for content, so it has no limit.
const PATIENCE: Duration = Duration::from_secs(600);

/// The count of bytes sent and received, and since when content has been awaited at that count.
#[derive(Default)]
pub struct Stall(Option<(u64, Instant)>);

impl Stall {
    pub fn is_over_limit(&mut self, now: Instant, awaiting: bool, bytes: u64) -> bool {
        let unmoved = self.0.filter(|&(before, _)| before == bytes);
        self.0 = awaiting.then(|| unmoved.unwrap_or((bytes, now)));
        self.0.is_some_and(|(_, since)| now - since > PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_in_which_nothing_moves_is_a_stall() {
        let (start, mut stall) = (Instant::now(), Stall::default());
        let mut at = |minute: u64, awaiting, bytes| {
            stall.is_over_limit(start + Duration::from_secs(60 * minute), awaiting, bytes)
        };
        assert!(!at(0, false, 0) && !at(60, false, 0), "the peer is scanning");
        assert!(!at(61, true, 0) && !at(70, true, 1) && !at(79, true, 1), "the link is slow");
        assert!(at(81, true, 1));
    }
}
