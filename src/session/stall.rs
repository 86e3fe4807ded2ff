//! Noticing a peer that keeps its connection alive but has stopped answering. An apply holds the folder
//! while it waits, so without this one stuck peer would keep all others out for ever.

use std::time::{Duration, Instant};

/// Far longer than a disk takes to wake. A peer that scans is not asked for content, so it has no limit.
const PATIENCE: Duration = Duration::from_secs(600);
/// While other work waits for the folder. That is still longer than most disks take to wake.
const PATIENCE_WHILE_AWAITED: Duration = Duration::from_secs(15);

/// The count of bytes sent and received, and since when content has been awaited at that count.
#[derive(Default)]
pub struct Stall(Option<(u64, Instant)>);

impl Stall {
    /// How long content has been awaited with nothing moving, if that is too long.
    pub fn overrun(
        &mut self,
        now: Instant,
        awaiting: bool,
        bytes: u64,
        in_the_way: bool,
    ) -> Option<Duration> {
        let unmoved = self.0.filter(|&(before, _)| before == bytes);
        self.0 = awaiting.then(|| unmoved.unwrap_or((bytes, now)));
        let patience = if in_the_way { PATIENCE_WHILE_AWAITED } else { PATIENCE };
        self.0.map(|(_, since)| now - since).filter(|&waited| waited > patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_in_which_nothing_moves_is_a_stall() {
        let (start, mut stall) = (Instant::now(), Stall::default());
        let mut at = |minute: u64, awaiting, bytes| {
            stall.overrun(start + Duration::from_secs(60 * minute), awaiting, bytes, false).is_some()
        };
        assert!(!at(0, false, 0) && !at(60, false, 0), "the peer is scanning");
        assert!(!at(61, true, 0) && !at(70, true, 1) && !at(79, true, 1), "the link is slow");
        assert!(at(81, true, 1));
    }

    #[test]
    fn a_stuck_peer_soon_gives_way_to_other_work() {
        let (start, mut stall) = (Instant::now(), Stall::default());
        let mut at =
            |second, in_the_way| stall.overrun(start + Duration::from_secs(second), true, 0, in_the_way);
        assert_eq!([at(0, true), at(20, false), at(20, true)], [None, None, Some(Duration::from_secs(20))]);
    }
}
