//! The versions of a path, with who wrote each and where it is shown.

use super::checkout;
use super::spot::Spot;
use crate::Result;
use crate::causal::{Commit, Commits};
use crate::dag::RelPath;
use crate::ledger::{Entry, Value, Version};
use crate::store::View;

pub struct Conflict {
    pub path: RelPath,
    /// The one at the path comes first.
    pub variants: Vec<Variant>,
    /// What is at the path. While a version is pending, this may be one that it supersedes.
    pub shown: Version,
}

pub struct Variant {
    pub version: Version,
    /// The writes of it, oldest first. A directory that only its contents imply has none.
    pub commits: Vec<Commit>,
    /// `None` while it is pending.
    pub shown_at: Option<Spot>,
}

impl Conflict {
    /// Also describes a path that has only one version.
    pub fn at(view: &View, path: RelPath, entry: &Entry) -> Result<Self> {
        let record = checkout::record(view, &path)?;
        let variant = |value: &Value| {
            let writes = entry.register.writes().filter(|(written, _)| *written == value);
            let mut commits = writes.map(|(_, dot)| view.known_commit(dot)).collect::<Result<Vec<_>>>()?;
            commits.sort_by_key(|commit| commit.time);
            let place = record.places().find(|(_, shown)| shown.value() == value).zip(path.split());
            let shown_at = place.map(|((copy, _), (dir, name))| Spot::of(&dir, &name, copy));
            Ok(Variant { version: entry.register.version(value), commits, shown_at })
        };
        let mut variants = entry.values().map(variant).collect::<Result<Vec<_>>>()?;
        variants.sort_by_key(|variant| record.value() != Some(&variant.version.value));
        Ok(Self { path, variants, shown: record.main.map_or(Version::ABSENT, |shown| shown.version) })
    }
}

/// The conflicts at and beneath `within`, in order of path.
pub fn conflicts(view: &View, within: &RelPath) -> Result<Vec<Conflict>> {
    let mut conflicts = Vec::new();
    view.tree().visit(within, &|link| link.tally.conflicts > 0, &mut |path, entry| {
        if entry.in_conflict() {
            conflicts.push(Conflict::at(view, path, entry)?);
        }
        Ok(())
    })?;
    conflicts.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(conflicts)
}
