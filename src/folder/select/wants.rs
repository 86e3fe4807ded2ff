//! The `[want]` rules: which content a replica fetches. Pure.

use super::patterns::repository_needing;
use super::{IGNORE_FILE, Patterns};
use crate::dag::RelPath;
use crate::dag::cbor::cbor_struct;

/// The default wants everything. These can be sent to another replica; [pins](super::pins) are not in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    pub skip: Patterns,
    pub max_size: Option<u64>,
    /// Overrides the other two.
    pub always: Patterns,
}
cbor_struct!(Wants { skip, max_size, always });

impl Wants {
    pub fn is_everything(&self) -> bool {
        self.skip.is_empty() && self.max_size.is_none()
    }

    /// Whether the rules fetch a file of `size` bytes at `path`.
    pub fn wants(&self, path: &RelPath, size: u64) -> bool {
        self.largest(path).is_some_and(|largest| size <= largest)
    }

    /// The size up to which a file at `path` is fetched, if any is.
    pub fn largest(&self, path: &RelPath) -> Option<u64> {
        let is_rules = || path.names().next_back().is_some_and(|name| name == *IGNORE_FILE);
        if self.is_everything() || is_rules() || self.always.covers(path) {
            Some(u64::MAX)
        } else {
            // Otherwise a `git gc` would trade a repository's small files for a pack that never comes.
            let limit = || self.max_size.filter(|_| repository_needing(&path.to_bytes()).is_none());
            (!self.skip.covers(path)).then(|| limit().unwrap_or(u64::MAX))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::Cbor;

    #[test]
    fn always_beats_a_pattern_and_the_size() {
        let list = |text: &str| Patterns::parse(text.as_bytes()).unwrap();
        let rules = Wants { skip: list("*.mp4\nraw/\n!*.txt"), max_size: Some(20), always: list("events/") };
        assert_eq!(Wants::decode(&rules.encode()).as_ref(), Ok(&rules));
        let wants = |(path, size): (&str, u64)| rules.wants(&RelPath::parse(path.as_bytes()).unwrap(), size);
        let wanted =
            [("a", 20), ("x/events/y/a.mp4", 99), ("raw/a.txt", 1), ("raw/.puenteignore", 99), ("raw", 1)];
        assert_eq!(wanted.map(wants), [true; 5]);
        assert_eq!([("w/.git/objects/pack/p", 99), ("raw/.git/objects/pack/p", 1)].map(wants), [true, false]);
        assert_eq!([("a", 21), ("x/a.mp4", 0), ("raw/x/a", 1), ("events", 21)].map(wants), [false; 4]);
    }
}
