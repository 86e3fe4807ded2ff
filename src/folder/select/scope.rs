//! The paths that one sync is limited to. Pure.

use std::collections::BTreeSet;

use crate::dag::RelPath;
use crate::dag::cbor::cbor_struct;

/// Some paths, each with all that is beneath it. With none, it is the whole folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(BTreeSet<RelPath>);
cbor_struct!(Scope(_));

impl FromIterator<RelPath> for Scope {
    fn from_iter<I: IntoIterator<Item = RelPath>>(paths: I) -> Self {
        Self(paths.into_iter().collect())
    }
}

impl Scope {
    pub const WHOLE: Self = Self(BTreeSet::new());

    pub fn is_whole(&self) -> bool {
        self.0.first().is_none_or(RelPath::is_root)
    }

    pub fn paths(&self) -> impl Iterator<Item = &RelPath> {
        self.0.iter().filter(|path| !path.is_root())
    }

    pub fn holds(&self, path: &RelPath) -> bool {
        self.is_whole() || path.ancestors().any(|above| self.0.contains(&above))
    }

    /// Whether it holds `path`, or something beneath it.
    pub fn reaches(&self, path: &RelPath) -> bool {
        self.holds(path) || self.0.range(path..).next().is_some_and(|next| next.starts_with(path))
    }
}
