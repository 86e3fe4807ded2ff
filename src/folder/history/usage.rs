//! A few bytes beside the batches, from which a sync can tell that there is nothing to prune.
//!
//! They are only a cache: without them history is measured again, and nothing expires for a day.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::xxh3_64;

use crate::folder::sys::Dir;

const FILE: &[u8] = b"usage";
/// In microseconds.
pub const DAY: u64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub clock: Clock,
}

/// The time, as far as it can be believed. A reading counts only once another, a day or more later,
/// has borne it out. So a clock that is briefly years ahead expires nothing, and one that stays there
/// is followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    pub believed: u64,
    claimed: u64,
}

impl Clock {
    pub fn after(self, now: u64) -> Self {
        match now.checked_sub(self.claimed) {
            None => Self { believed: self.believed.min(now), claimed: now },
            Some(DAY..) => Self { believed: self.claimed, claimed: now },
            Some(_) => self,
        }
    }
}

impl Usage {
    pub fn read(history: &Dir) -> Option<Self> {
        let mut stored = [[0; 8]; 4];
        history.open_file(FILE).ok()?.read_exact(stored.as_flattened_mut()).ok()?;
        let [bytes, believed, claimed, sum] = stored.map(u64::from_le_bytes);
        let usage = Self { bytes, clock: Clock { believed, claimed } };
        (sum == xxh3_64(stored[..3].as_flattened())).then_some(usage)
    }

    /// In place, so that it needs no room on a full disk.
    pub fn write(self, history: &Dir) -> io::Result<()> {
        let fields = [self.bytes, self.clock.believed, self.clock.claimed].map(u64::to_le_bytes);
        let fields = fields.as_flattened();
        history.open_for_update(FILE)?.write_all_at(&[fields, &xxh3_64(fields).to_le_bytes()].concat(), 0)
    }

    /// Counts a batch that is about to enter `history`.
    pub fn add(history: &Dir, batch: &Dir) {
        let Some(usage) = Self::read(history) else { return };
        let counted = footprints(batch).and_then(|files| {
            let bytes = files.iter().fold(usage.bytes, |bytes, (_, more)| bytes.saturating_add(*more));
            Self { bytes, ..usage }.write(history)
        });
        if counted.is_err() {
            history.remove_file(FILE).ok();
        }
    }
}

/// Each name in a batch with the room that it takes, and last the directory itself as `.`.
pub fn footprints(batch: &Dir) -> io::Result<Vec<(Vec<u8>, u64)>> {
    let names = batch.names()?.into_iter().chain([b".".to_vec()]);
    names.map(|name| batch.footprint(&name).map(|bytes| (name, bytes))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn believed_after(days: &[u64]) -> u64 {
        days.iter().fold(Clock::default(), |clock, day| clock.after(day * DAY)).believed / DAY
    }

    #[test]
    fn a_jump_is_believed_only_once_it_lasts() {
        assert_eq!(believed_after(&[100, 101, 102]), 101);
        assert_eq!(believed_after(&[100, 9000, 9000, 9000]), 100);
        assert_eq!(believed_after(&[100, 9000, 101, 102]), 101);
        assert_eq!(believed_after(&[100, 9000, 9001]), 9000);
        assert_eq!(believed_after(&[100, 101, 0]), 0);
        assert_eq!(believed_after(&[100, 130, 160]), 130, "a disk that is synced monthly is still pruned");
    }
}
