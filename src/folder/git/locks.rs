//! The locks under which git changes a file. We only look at them: one that we took would outlive a crash.

use super::layout::{Inside, Part, read_head};
use crate::dag::RelPath;
use crate::folder::Cause;
use crate::folder::sys::Dir;

/// The lock files that would mean that git is working on one path.
pub struct Locks(Vec<RelPath>);

impl Locks {
    pub fn of(root: &Dir, inside: &Inside) -> Self {
        if inside.part() == Part::Object {
            return Self(Vec::new());
        }
        let own = inside.own_path();
        let worktree = &inside.path[..inside.path.len() - own.len()];
        // A reflog is written under its ref's lock.
        let subject = own.strip_prefix(b"logs/").unwrap_or(own);
        let mut locked = vec![subject];
        // These three change together, and a command that is under way has read them all.
        if matches!(subject, b"HEAD" | b"index") || is_checked_out(root, &inside.repository, subject) {
            locked.extend([&b"index"[..], b"HEAD"]);
        }
        let lock = |path| RelPath::parse(&[worktree, path, b".lock"].concat()).ok();
        Self(locked.into_iter().filter_map(lock).map(|lock| inside.repository.concat(&lock)).collect())
    }

    pub fn check(&self, root: &Dir) -> Result<(), Cause> {
        let exists = |lock: &&RelPath| {
            lock.split()
                .is_some_and(|(dir, name)| root.descend(&dir).and_then(|it| it.stat(name.as_bytes())).is_ok())
        };
        self.0.iter().find(exists).map_or(Ok(()), |lock| Err(Cause::GitLock(lock.clone())))
    }
}

fn is_checked_out(root: &Dir, repository: &RelPath, branch: &[u8]) -> bool {
    let head = || read_head(&root.descend(repository).ok()?);
    branch.starts_with(b"refs/heads/")
        && head().is_some_and(|head| head.trim_ascii().strip_prefix(b"ref: ") == Some(branch))
}
