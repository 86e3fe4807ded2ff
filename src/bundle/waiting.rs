//! Content that has come before its path can be changed, as a repository's refs do before its last objects.
//! A session would ask for it again, and a bundle is gone by then.

use super::shelf::Shelf;
use crate::Result;
use crate::folder::checkout::Finder;
use crate::folder::{Cause, Problem};
use crate::ledger::Value;
use crate::session::Party;

fn only_waits(cause: &Cause) -> bool {
    use Cause::{AwaitsRules, DatabaseInUse, GitLock, GitWaits, JournalLeft};
    matches!(cause, AwaitsRules | DatabaseInUse | GitLock(_) | GitWaits | JournalLeft)
}

/// Sets aside what `shelf` has for the paths that an apply has named in `problems` and that only wait.
pub fn keep(party: &Party<'_>, shelf: &Shelf<'_>, problems: &[Problem]) -> Result<()> {
    let (view, mut finder, mut files) = (party.folder.store.view()?, Finder::default(), Vec::new());
    for problem in problems.iter().filter(|problem| only_waits(&problem.cause)) {
        view.tree().visit(&problem.path, &|_| true, &mut |path, entry| {
            let Some((dir, name)) = path.split() else { return Ok(()) };
            for content in entry.register.values().filter_map(Value::content).filter(|&it| shelf.has(it)) {
                let record = finder.find(&view, &dir, &name)?;
                if !record.iter().flat_map(|record| record.contents()).any(|shown| shown == content) {
                    files.push((path.clone(), content));
                }
            }
            Ok(())
        })?;
    }
    drop(view);
    if files.is_empty() { Ok(()) } else { party.work()?.set_aside(shelf, &files) }
}
