//! Which paths lie in a repository's own directory, and what each is to git. See gitrepository-layout(5).

use std::collections::HashMap;
use std::io::Read;

use crate::dag::{Name, RelPath};
use crate::folder::sys::{Dir, Kind};

/// What a directory must hold to be a repository.
pub const ESSENTIALS: [&[u8]; 3] = [b"HEAD", b"objects", b"refs"];
/// Where the commits of conflicting refs are kept.
pub const PINS: &[u8] = b"refs/puente/";

/// Only a directory that holds one of these, or is called `*.git`, is ever asked whether it is a repository.
fn is_landmark(name: &[u8]) -> bool {
    matches!(
        name.strip_suffix(b".lock").unwrap_or(name),
        b"objects"
            | b"refs"
            | b"logs"
            | b"worktrees"
            | b"reftable"
            | b"HEAD"
            | b"FETCH_HEAD"
            | b"index"
            | b"config"
            | b"shallow"
            | b"packed-refs"
            | b"packed-refs.new"
            | b"gc.pid"
            | b"gc.log"
    )
}

/// A path in a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inside {
    /// `.git`, a bare repository, or a submodule's directory in `.git/modules`.
    pub repository: RelPath,
    /// From there, with slashes.
    pub path: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Named by its content, and needed for as long as anything points to it.
    Object,
    /// It names objects, which must be there.
    Pointer,
    Other,
}

impl Inside {
    /// The path as it would be in the main worktree.
    pub fn own_path(&self) -> &[u8] {
        let linked =
            self.path.strip_prefix(b"worktrees/").and_then(|rest| rest.splitn(2, |&b| b == b'/').nth(1));
        linked.unwrap_or(&self.path)
    }

    pub fn part(&self) -> Part {
        let path = self.own_path();
        let under = |starts: &[&[u8]]| starts.iter().any(|start| path.starts_with(start));
        if under(&[b"objects/info/commit-graph", b"objects/info/packs", b"objects/pack/multi-pack-index"])
            || under(&[b"refs/", b"logs/"])
            || matches!(
                path,
                b"index" | b"packed-refs" | b"reftable/tables.list" | b"info/refs" | b"AUTO_MERGE"
            )
            || path.ends_with(b"HEAD")
        {
            Part::Pointer
        } else if under(&[b"objects/", b"reftable/", b"sharedindex."]) && !under(&[b"objects/info/"]) {
            Part::Object
        } else {
            Part::Other
        }
    }

    /// Whether this is gone from a repository that has packs or packed refs to hold it instead.
    pub fn may_be_packed(&self, root: &Dir) -> bool {
        let Ok(repository) = root.descend(&self.repository) else { return false };
        if self.path.starts_with(b"refs/") {
            return repository.stat(b"packed-refs").is_ok();
        }
        let packs = || repository.child(b"objects")?.child(b"pack")?.names();
        self.part() == Part::Object && packs().is_ok_and(|all| all.iter().any(|it| it.ends_with(b".pack")))
    }
}

/// Finds the repository around a path, and remembers which directories are none.
#[derive(Default)]
pub struct Locator(HashMap<RelPath, bool>);

impl Locator {
    pub fn on_disk(&mut self, root: &Dir, dir: &RelPath, name: &Name) -> Option<Inside> {
        self.locate(dir, name, |candidate| is_on_disk(root, candidate))
    }

    /// The innermost repository counts.
    pub fn locate(
        &mut self,
        dir: &RelPath,
        name: &Name,
        is_repository: impl Fn(&RelPath) -> bool,
    ) -> Option<Inside> {
        let mut above = dir.sort_key().split(|&byte| byte == 0);
        if !is_landmark(name.as_bytes()) && !above.any(|name| is_landmark(name) || name.ends_with(b".git")) {
            return None;
        }
        let (path, mut repository, mut child) = (dir.join(name), dir.clone(), name.clone());
        loop {
            let split = repository.split();
            let own = split.as_ref().map_or(&[][..], |(_, own)| own.as_bytes());
            let plausible = own.ends_with(b".git") || is_landmark(child.as_bytes());
            if own == b".git"
                || (plausible && *self.0.entry(repository.clone()).or_insert_with_key(&is_repository))
            {
                return Some(Inside { path: path.strip_prefix(&repository)?.to_bytes(), repository });
            }
            (repository, child) = split?;
        }
    }
}

pub fn is_on_disk(root: &Dir, candidate: &RelPath) -> bool {
    root.descend(candidate).is_ok_and(|dir| {
        let kinds = ESSENTIALS.map(|name| dir.stat(name).ok().map(|stat| stat.kind));
        let names_a_commit = |head: Vec<u8>| {
            head.starts_with(b"ref:") || head.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
        };
        kinds.iter().all(Option::is_some)
            && (kinds[0] == Some(Kind::Symlink) || read_head(&dir).is_some_and(names_a_commit))
    })
}

pub fn read_head(repository: &Dir) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    repository.open_file(b"HEAD").and_then(|file| file.take(4096).read_to_end(&mut head)).ok().map(|_| head)
}

/// Whether `name` is a lock or a temporary file of git's, which means something only on this machine.
pub fn is_transient(root: &Dir, dir: &RelPath, name: &Name, is_directory: bool) -> bool {
    let bytes = name.as_bytes();
    let starts = |starts: &[&[u8]]| starts.iter().any(|start| bytes.starts_with(start));
    let is_lock = bytes.ends_with(b".lock") && !is_directory;
    let among_objects = starts(&[b"tmp_", b".tmp-", b"incoming-", b"bitmap-ref-tips_"]);
    let at_top = matches!(bytes, b"gc.pid" | b"gc.log" | b"packed-refs.new")
        || starts(&[b"shallow_", b"sharedindex_", b"index.stash.", b"fsmonitor--daemon"]);
    (is_lock || among_objects || at_top)
        && Locator::default().on_disk(root, dir, name).is_some_and(|inside| {
            is_lock
                || (among_objects && inside.path.starts_with(b"objects/"))
                || (at_top && inside.own_path() == bytes)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(path: &str) -> Option<(String, Part)> {
        let (dir, name) = RelPath::parse(path.as_bytes()).unwrap().split().unwrap();
        let is_repository = |dir: &RelPath| ["bare", "w/.git/modules/lib"].contains(&&*dir.to_string());
        Locator::default().locate(&dir, &name, is_repository).map(|it| (it.repository.to_string(), it.part()))
    }

    #[test]
    fn a_path_belongs_to_the_innermost_repository() {
        for (path, repository, part) in [
            ("w/.git/refs/heads/objects/x.git/y", "w/.git", Part::Pointer),
            ("w/.git/worktrees/next/index", "w/.git", Part::Pointer),
            ("w/.git/hooks/pre-commit", "w/.git", Part::Other),
            ("w/.git/modules/lib/objects/ab/cd", "w/.git/modules/lib", Part::Object),
            ("bare/objects/info/commit-graph", "bare", Part::Pointer),
            ("bare/objects/info/alternates", "bare", Part::Other),
        ] {
            assert_eq!(locate(path), Some((repository.into(), part)), "{path}");
        }
        assert_eq!(
            ["w/.git", "w/Cargo.lock", "w/objects/ab", "x.git/HEAD"].map(locate),
            [None, None, None, None]
        );
    }
}
