//! Ranges of offsets or keys.

use std::ops::{Range, RangeInclusive};

pub trait Adjoin: Sized {
    /// The two as one, if `next` starts just where this ends.
    fn adjoin(&self, next: &Self) -> Option<Self>;
}

impl Adjoin for Range<u64> {
    fn adjoin(&self, next: &Self) -> Option<Self> {
        (self.end == next.start).then_some(self.start..next.end)
    }
}

impl Adjoin for RangeInclusive<u64> {
    fn adjoin(&self, next: &Self) -> Option<Self> {
        (self.end().checked_add(1) == Some(*next.start())).then_some(*self.start()..=*next.end())
    }
}

/// Joins ranges that are in order where they touch.
pub fn joined<R: Adjoin>(ranges: impl Iterator<Item = R>) -> Vec<R> {
    let mut joined: Vec<R> = Vec::new();
    for range in ranges {
        match joined.last_mut().and_then(|last| Some((last.adjoin(&range)?, last))) {
            Some((both, last)) => *last = both,
            None => joined.push(range),
        }
    }
    joined
}
