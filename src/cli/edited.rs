//! What `resolve` and `restore` did to the folder, and saying so.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::text::{self, grouped};
use super::{Context, Exit};
use crate::Result;
use crate::dag::{RelPath, printable};
use crate::folder::apply::Applied;
use crate::folder::checkout::{self, Finder};
use crate::folder::edit::Edit;
use crate::folder::history::Occasion;
use crate::folder::merging::{Merged, Unmerged};
use crate::folder::record::Record;
use crate::folder::spot::Spot;
use crate::folder::supply::Supplier;
use crate::folder::{Cause, Problem, Work};
use crate::ledger::Value;
use crate::store::View;

/// A list of paths is cut after this many, unless -v asks for all.
pub const SHORT_LIST: usize = 20;

#[derive(Default)]
pub struct Edited {
    /// What each path was to show.
    pub paths: BTreeMap<RelPath, Value>,
    /// Why some do not.
    pub problems: BTreeMap<RelPath, String>,
    /// The paths that are left in conflict, each with the places of its copies.
    pub conflicts: BTreeMap<RelPath, Vec<Spot>>,
    pub unmerged: BTreeMap<RelPath, Unmerged>,
}

impl From<Merged> for Edited {
    fn from(Merged { done, left, applied }: Merged) -> Self {
        let mut edited = Self { paths: done, unmerged: left, ..Self::default() };
        edited.note(applied, false);
        edited
    }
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
        work.edit(edits, supplier, occasion).map(|applied| self.note(applied, supplier.is_some()))
    }

    /// An apply also speaks of whatever else is pending, which is no fault of this command.
    fn note(&mut self, applied: Applied, asked_a_peer: bool) {
        for Problem { path, cause } in applied.problems {
            if self.paths.range(&path..).next().is_some_and(|(ours, _)| ours.starts_with(&path)) {
                let reason = match cause {
                    Cause::NotHeld if !asked_a_peer => {
                        "pending, because its bytes are not here and no peer was reached; \
                         sync with a replica that has them"
                            .to_owned()
                    }
                    cause => cause.to_string(),
                };
                self.problems.insert(path, reason);
            }
        }
    }

    /// Takes back the claim to each path that the ledger gave to something else, as it does when a
    /// directory is still in use. `also` names more paths to report if they are in conflict.
    pub fn check_outcome(&mut self, view: &View, mut also: BTreeSet<RelPath>) -> Result<()> {
        let (mut unmet, mut finder) = (Vec::new(), Finder::default());
        for (path, value) in self.done() {
            let Some((dir, name)) = path.split() else { continue };
            let shown = finder.find(view, &dir, &name)?.and_then(Record::value).unwrap_or(&Value::Tombstone);
            unmet.extend((shown != value).then(|| (path.clone(), *shown == Value::Directory)));
        }
        for (path, is_directory) in unmet {
            if view.tree().entry(&path)?.in_conflict() {
                self.paths.remove(&path);
                also.insert(path);
            } else if is_directory {
                self.paths.remove(&path);
                self.problems.insert(path, "left as a directory, because something else is in it".into());
            }
        }
        for path in also {
            if let Some((dir, name)) = path.split()
                && view.tree().entry(&path)?.in_conflict()
            {
                let copies = checkout::record(view, &path)?.copies;
                self.conflicts
                    .insert(path, copies.iter().map(|it| Spot::of(&dir, &name, Some(&it.at))).collect());
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.problems.is_empty() && self.conflicts.is_empty()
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
            let problem = |(path, reason): (&RelPath, &String)| {
                text::with_path(json!({ "reason": reason }), "path", &path.to_bytes())
            };
            let conflict = |(path, copies): (&RelPath, &Vec<Spot>)| {
                let copies: Json =
                    copies.iter().map(|it| text::with_path(json!({}), "path", &it.to_bytes())).collect();
                text::with_path(json!({ "copies": copies }), "path", &path.to_bytes())
            };
            console.json(&json!({
                "conflicts": self.conflicts.iter().map(conflict).collect::<Json>(),
                verb: done.iter().map(path).collect::<Json>(),
                "unmerged": self.unmerged.iter().map(|(path, why)| problem((path, &why.to_string()))).collect::<Json>(),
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
        for (path, why) in &self.unmerged {
            console.err(format!("conflict: {path}: not merged: {}", printable(why.to_string().as_bytes())));
        }
        if !self.unmerged.is_empty() {
            console.err(
                "hint: `puente resolve PATH --tool` merges by hand, and `puente conflicts --patch` compares",
            );
        }
        for (path, copies) in &self.conflicts {
            let copies: Vec<_> = copies.iter().map(|spot| printable(&spot.to_bytes())).collect();
            console.err(format!(
                "conflict: {path}: another version is only a conflict copy, {}; `puente resolve` chooses",
                copies.join(" and ")
            ));
        }
        let stands = !(self.conflicts.is_empty() && self.unmerged.is_empty());
        if self.problems.is_empty() { Exit::differs_if(stands) } else { Exit::Incomplete }
    }
}
