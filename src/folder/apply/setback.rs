//! What went wrong in one pass, so that the next does something else.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use crate::dag::{Hash, RelPath};
use crate::folder::Cause;
use crate::ledger::Value;

#[derive(Clone, Debug)]
pub enum Setback {
    /// A shortcut did not give the right bytes: a file here has changed, or a delta matched falsely.
    Retry,
    Failed(Cause),
}

impl From<Cause> for Setback {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setbacks {
    retries: HashMap<Hash, u8>,
    /// Content that cannot be had in this run.
    pub missing: HashMap<Hash, Cause>,
    /// Content that was asked for under only one of its paths. From earlier passes: in vain.
    pub waited: HashSet<Hash>,
    /// Paths that are left alone for the rest of this run, with all that is beneath them.
    pub failed: BTreeMap<RelPath, Cause>,
}

impl Setbacks {
    /// Notes a failure to stage `value` for `path`.
    pub fn note(&mut self, path: RelPath, value: &Value, setback: Setback) {
        match (value.content(), setback) {
            (Some(content), Setback::Retry) => *self.retries.entry(content.hash).or_default() += 1,
            (
                Some(content),
                Setback::Failed(cause @ (Cause::NotHeld | Cause::WrongBytes | Cause::NoSpace)),
            ) => {
                self.missing.insert(content.hash, cause);
            }
            (_, Setback::Failed(cause)) => drop(self.failed.insert(path, cause)),
            (None, Setback::Retry) => {}
        }
    }

    /// Adds what a later pass learned. However many paths needed a content, a pass counts as one try.
    pub fn absorb(&mut self, mut later: Self) {
        // The peer may have it under one of the other paths.
        for hash in later.waited {
            if later.missing.get(&hash) == Some(&Cause::NotHeld) && self.waited.insert(hash) {
                later.missing.remove(&hash);
            }
        }
        later.retries.into_keys().for_each(|hash| *self.retries.entry(hash).or_default() += 1);
        self.missing.extend(later.missing);
        self.failed.extend(later.failed);
    }

    pub fn cause_for(&self, value: &Value) -> Option<&Cause> {
        self.missing.get(&value.content()?.hash)
    }

    pub fn allows_delta(&self, hash: Hash) -> bool {
        !self.retries.contains_key(&hash)
    }

    /// A local file gets a second chance, since it may only have been moved by the first pass.
    pub fn allows_local(&self, hash: Hash) -> bool {
        self.retries.get(&hash).is_none_or(|&retries| retries < 2)
    }
}
