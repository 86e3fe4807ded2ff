//! Deciding how a conflict ends. A resolution supersedes the versions that are shown here, and a
//! pending one only if it is named.

use std::collections::HashSet;

use super::checkout;
use super::conflict::{Conflict, Variant};
use super::edit::{Edit, Origin, Superseded};
use super::record::{LONGEST_NAME, cut};
use crate::Result;
use crate::causal::{Author, Commits};
use crate::dag::{Name, RelPath};
use crate::ledger::{Value, Version, VersionId};
use crate::store::View;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Mine,
    /// What is at the path stays, and each other version becomes a file of its own.
    Both,
    Replica(String),
    Version(VersionId),
    Delete,
}

/// Why a conflict is left as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// This version is not here, so nobody here has seen what it would lose.
    Pending(VersionId),
    NoSuchVersion,
    SeveralVersions,
}

/// The edits that end one conflict.
pub struct Resolution {
    /// Versions that get a name of their own. They must be in place before the rest is done.
    pub spared: Vec<Edit>,
    /// The path's own comes first.
    pub edits: Vec<Edit>,
}

impl Resolution {
    /// Whether it removes the directory that `path` is in.
    pub fn removes(&self, path: &RelPath) -> bool {
        self.edits.len() > 1 && path.starts_with(&self.edits[0].path)
    }
}

pub struct Resolver<'a> {
    pub view: &'a View,
    /// With none, only the abandoned versions go.
    pub choice: Option<Choice>,
    pub abandoned: Vec<VersionId>,
    /// The names that spared versions have been given.
    pub taken: HashSet<RelPath>,
}

impl Resolver<'_> {
    /// An id picks out, from a directory's conflicts, those that have it.
    pub fn concerns(&self, conflict: &Conflict) -> bool {
        let has = |id: &VersionId| conflict.variants.iter().any(|variant| variant.version.value.id() == *id);
        match &self.choice {
            Some(Choice::Version(id)) => has(id),
            Some(_) if conflict.variants.len() > 1 => true,
            _ => self.abandoned.iter().any(has),
        }
    }

    pub fn plan(&mut self, conflict: &Conflict) -> Result<Result<Resolution, Obstacle>> {
        let (shown, mut pending): (Vec<_>, Vec<_>) =
            conflict.variants.iter().partition(|it| it.shown_at.is_some());
        let is_abandoned = |variant: &&Variant| self.abandoned.contains(&variant.version.value.id());
        // Abandoning one version decides nothing about the others.
        pending.retain(|variant| self.choice.is_some() || is_abandoned(variant));
        if let Some(id) = pending.iter().find(|it| !is_abandoned(it)).map(|it| it.version.value.id()) {
            return Ok(Err(Obstacle::Pending(id)));
        }
        let (version, origin) = match self.choose(conflict, &shown)? {
            Ok(Some(chosen)) => {
                (chosen.version.clone(), origin_of(chosen).filter(|_| !is_at_path(conflict, chosen)))
            }
            Ok(None) if self.choice == Some(Choice::Delete) => (Version::ABSENT, None),
            Ok(None) => (conflict.shown.clone(), None),
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let mut spared = Vec::new();
        if self.choice == Some(Choice::Both) {
            for other in
                shown.iter().filter(|it| it.version.value.is_leaf() && it.version.value != version.value)
            {
                spared.push(Edit::new(
                    self.free_path(conflict, other)?,
                    other.version.clone(),
                    origin_of(other),
                ));
            }
        }
        let clears = conflict.shown.value == Value::Directory && version.value != Value::Directory;
        let abandoned = pending.iter().map(|variant| variant.version.value.clone()).collect();
        let also = Superseded { copies: self.choice.is_some(), pending: abandoned, by_driver: false };
        let mut edits = vec![Edit { path: conflict.path.clone(), version, origin, also }];
        if clears {
            checkout::beneath(self.view, &conflict.path, |dir, records| {
                edits.extend(records.iter().map(|(name, _)| Edit {
                    also: Superseded { copies: true, ..Superseded::default() },
                    ..Edit::new(dir.join(name), Version::ABSENT, None)
                }));
                Ok(())
            })?;
        }
        Ok(Ok(Resolution { spared, edits }))
    }

    /// `None` if the choice is no version in the register.
    fn choose<'v>(
        &self,
        conflict: &Conflict,
        shown: &[&'v Variant],
    ) -> Result<Result<Option<&'v Variant>, Obstacle>> {
        let Author { writer, name: me, .. } = &self.view.state.author;
        let is_directory = |variant: &Variant| variant.version.value == Value::Directory;
        let matching = |test: &dyn Fn(&Variant) -> bool| -> Vec<&Variant> {
            shown.iter().copied().filter(|variant| test(variant)).collect()
        };
        let found = match &self.choice {
            None | Some(Choice::Delete) => return Ok(Ok(None)),
            // A file that is kept beside a deletion would lose its name for nothing.
            Some(Choice::Both) if conflict.shown.value == Value::Tombstone => {
                return Ok(Ok(shown
                    .iter()
                    .copied()
                    .find(|variant| variant.version.value != Value::Tombstone)));
            }
            // Only a directory pushes a replica's own version off its path.
            Some(Choice::Mine) if conflict.shown.value == Value::Directory => matching(&|it| {
                !is_directory(it) && it.commits.iter().any(|commit| commit.dot.writer == *writer)
            }),
            Some(Choice::Mine | Choice::Both) => Vec::new(),
            Some(Choice::Version(id)) => matching(&|variant| variant.version.value.id() == *id),
            Some(Choice::Replica(name)) => {
                let mut found =
                    matching(&|variant| variant.commits.iter().any(|commit| commit.name == *name));
                if found.is_empty() && self.wrote_beneath(&conflict.path, name)? {
                    found = matching(&is_directory);
                }
                if found.is_empty() && name == me {
                    found = matching(&|variant| is_at_path(conflict, variant));
                }
                found
            }
        };
        Ok(match (&found[..], &self.choice) {
            ([only], _) => Ok(Some(only)),
            ([], Some(Choice::Mine | Choice::Both)) => Ok(None),
            ([], _) => Err(Obstacle::NoSuchVersion),
            _ => Err(Obstacle::SeveralVersions),
        })
    }

    /// A directory that only its contents imply belongs to whoever wrote those.
    fn wrote_beneath(&self, path: &RelPath, replica: &str) -> Result<bool> {
        let entry = self.view.tree().entry(path)?;
        for &writer in entry.live_child().iter().flat_map(|link| link.newest.keys()) {
            for head in self.view.state.ledger.vector.heads_of(writer) {
                if self.view.known_commit(head)?.name == replica {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn free_path(&mut self, conflict: &Conflict, variant: &Variant) -> Result<RelPath> {
        let (dir, name) = conflict.path.split().expect("the root has no register");
        let replica = variant.commits.last().map_or("other", |commit| &commit.name);
        let mut attempt = 1;
        loop {
            let path = dir.join(&spared_name(&name, replica, attempt));
            if !self.view.tree().entry(&path)?.is_live() && self.taken.insert(path.clone()) {
                return Ok(path);
            }
            attempt += 1;
        }
    }
}

fn is_at_path(conflict: &Conflict, variant: &Variant) -> bool {
    conflict.shown.value == variant.version.value
}

fn origin_of(variant: &Variant) -> Option<Origin> {
    variant.shown_at.clone().map(Origin::Place)
}

/// `report-REPLICA.txt` for `report.txt`. It keeps its extension, since it is now a file like any other.
fn spared_name(name: &Name, replica: &str, attempt: u32) -> Name {
    const LONGEST_EXTENSION: usize = 16;
    let name = name.as_bytes();
    let dot = name.iter().rposition(|&byte| byte == b'.');
    let (stem, extension) =
        name.split_at(dot.filter(|&at| at > 0 && name.len() - at <= LONGEST_EXTENSION).unwrap_or(name.len()));
    let tag = if attempt == 1 { format!("-{replica}") } else { format!("-{replica}-{attempt}") };
    let stem = cut(stem, LONGEST_NAME - tag.len() - extension.len());
    Name::new(&[stem, tag.as_bytes(), extension].concat()).expect("replica names are plain")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spared_version_keeps_its_extension_and_fits() {
        let spared =
            |name: &str, attempt| spared_name(&Name::new(name.as_bytes()).unwrap(), "b", attempt).to_string();
        assert_eq!(
            [spared("a.tar.gz", 1), spared(".env", 1), spared("f", 2)],
            ["a.tar-b.gz", ".env-b", "f-b-2"]
        );
        assert_eq!(spared(&format!("{}.txt", "é".repeat(125)), 1), format!("{}-b.txt", "é".repeat(124)));
    }
}
