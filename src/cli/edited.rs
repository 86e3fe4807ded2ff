//! What `resolve` and `restore` did to the folder, and saying so.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::text::{self, grouped};
use super::{Context, Exit};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::apply::Applied;
use crate::folder::edit::Edit;
use crate::folder::history::Occasion;
use crate::folder::supply::Supplier;
use crate::folder::{Problem, Work};
use crate::ledger::Value;

/// A list of paths is cut after this many, unless -v asks for all.
pub const SHORT_LIST: usize = 20;

#[derive(Default)]
pub struct Edited {
    /// What each path was to show.
    pub paths: BTreeMap<RelPath, Value>,
    /// Why some do not.
    pub problems: BTreeMap<RelPath, String>,
}

impl Edited {
    pub fn make(
        &mut self,
        work: &Work<'_>,
        edits: &[Edit],
        supplier: Option<&dyn Supplier>,
        occasion: &Occasion,
    ) -> Result<()> {
        self.paths.extend(edits.iter().map(|edit| (edit.path.clone(), edit.version.value.clone())));
        work.edit(edits, supplier, occasion).map(|applied| self.note(applied))
    }

    /// An apply also speaks of whatever else is pending, which is no fault of this command.
    fn note(&mut self, applied: Applied) {
        for Problem { path, cause } in applied.problems {
            if self.paths.range(&path..).next().is_some_and(|(ours, _)| ours.starts_with(&path)) {
                self.problems.insert(path, cause.to_string());
            }
        }
    }

    /// The paths that show what they should.
    pub fn done(&self) -> Vec<(&RelPath, &Value)> {
        let held_up: BTreeSet<&RelPath> = (self.problems.keys())
            .flat_map(|problem| {
                self.paths.range(problem..).map(|(path, _)| path).take_while(|it| it.starts_with(problem))
            })
            .collect();
        self.paths.iter().filter(|(path, _)| !held_up.contains(path)).collect()
    }

    /// `verb` is the JSON key, and what is said of a path that is not removed.
    pub fn report(&self, context: &Context<'_>, verb: &str, json: bool) -> Exit {
        let (console, done) = (context.console, self.done());
        if json {
            let path = |(path, value): &(&RelPath, &Value)| {
                let fields = json!({ "version": value.id().to_string(), "kind": text::kind(value) });
                text::with_path(fields, "path", &path.to_bytes())
            };
            let problem = |(path, reason): (&RelPath, _)| {
                text::with_path(json!({ "reason": reason }), "path", &path.to_bytes())
            };
            console.json(&json!({
                verb: done.iter().map(path).collect::<Json>(),
                "problems": self.problems.iter().map(problem).collect::<Json>(),
            }));
        } else {
            let limit = if context.verbose > 0 { usize::MAX } else { SHORT_LIST };
            for (path, value) in done.iter().take(limit) {
                console
                    .out(format!("{:8}  {path}", if **value == Value::Tombstone { "removed" } else { verb }));
            }
            if done.len() > limit {
                console.out(format!("and {} more", grouped((done.len() - limit) as u64)));
            }
            if !done.is_empty() && console.is_watched() {
                console.out("Anything that this replaced is in `puente log`. The next sync tells the peers.");
            }
        }
        for (path, reason) in &self.problems {
            console.err(format!("problem: {path}: {reason}"));
        }
        if self.problems.is_empty() { Exit::Done } else { Exit::Incomplete }
    }
}
