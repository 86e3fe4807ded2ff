//! Noticing a peer that keeps its connection alive but has stopped answering. A sync holds the replica
//! while it waits, so without this one stuck peer would keep all others out for ever.

use std::time::{Duration, Instant};

use crate::folder::{Phase, Reading};

/// For content. Far longer than a disk takes to wake.
const PATIENCE: Duration = Duration::from_secs(600);
/// While other work waits. That is still longer than most disks take to wake.
const PATIENCE_WHILE_AWAITED: Duration = Duration::from_secs(15);
const PULSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// The peer may be busy with a hook or another peer for any time, so this ends only for other work.
    Offer,
    Content,
}

/// The count of bytes sent and received, and since when the peer has been awaited at that count.
#[derive(Default)]
pub struct Stall(Option<(u64, Instant)>);

impl Stall {
    /// How long the peer has been awaited with nothing moving, if that is too long.
    pub fn overrun(
        &mut self,
        now: Instant,
        awaited: Option<Wait>,
        bytes: u64,
        in_the_way: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let unmoved = self.0.filter(|&(before, _)| before == bytes);
        self.0 = awaited.map(|_| unmoved.unwrap_or((bytes, now)));
        self.0.map(|(_, since)| now - since).filter(|&waited| match awaited {
            Some(Wait::Content) if waited > PATIENCE => true,
            Some(Wait::Content) => waited > PATIENCE_WHILE_AWAITED && in_the_way(),
            _ => waited > 2 * PATIENCE_WHILE_AWAITED && in_the_way(),
        })
    }
}

/// When to tell the peer that a long scan is not stuck.
pub struct Pulse(Instant, Reading);

impl Pulse {
    pub fn new(now: Instant) -> Self {
        Self(now, Reading::default())
    }

    pub fn is_due(&mut self, now: Instant, reading: Reading) -> bool {
        let is_due = now - self.0 > PULSE && reading.phase == Phase::Scanning && reading != self.1;
        if is_due {
            *self = Self(now, reading);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_in_which_nothing_moves_is_a_stall() {
        let (start, mut stall) = (Instant::now(), Stall::default());
        let mut at = |minute: u64, awaited, bytes| {
            stall.overrun(start + Duration::from_secs(60 * minute), Some(awaited), bytes, || false).is_some()
        };
        assert!(!at(0, Wait::Offer, 0) && !at(60, Wait::Offer, 0), "the peer is busy");
        assert!(
            !at(61, Wait::Content, 1) && !at(70, Wait::Content, 2) && !at(79, Wait::Content, 2),
            "the link is slow"
        );
        assert!(at(81, Wait::Content, 2));
    }

    #[test]
    fn a_stuck_peer_soon_gives_way_to_other_work() {
        for (awaited, late) in [(Wait::Content, 20), (Wait::Offer, 40)] {
            let (start, mut stall) = (Instant::now(), Stall::default());
            let mut at = |second, in_the_way| {
                stall.overrun(start + Duration::from_secs(second), Some(awaited), 0, || in_the_way).is_some()
            };
            assert_eq!([at(0, true), at(late, false), at(late, true)], [false, false, true]);
        }
    }

    #[test]
    fn only_a_scan_that_moves_has_a_pulse() {
        let (start, reading) = (Instant::now(), |files| Reading { files, ..Reading::default() });
        let mut pulse = Pulse::new(start);
        let beats = [(1, 5), (6, 5), (20, 5), (21, 9)]
            .map(|(second, files)| pulse.is_due(start + Duration::from_secs(second), reading(files)));
        assert_eq!(beats, [false, true, false, true]);
    }
}
