//! `puente conflicts`

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::text::{self, count, local_time, size};
use super::{Context, Exit, Outcome};
use crate::Result;
use crate::causal::{Commit, Commits};
use crate::dag::{RelPath, printable};
use crate::folder::checkout;
use crate::folder::spot::Spot;
use crate::ledger::{Entry, Value};
use crate::store::View;

/// List the paths that have more than one version
///
/// A path is in conflict when replicas changed it without seeing each other's change. Every version
/// is kept: one at the path, and the others as conflict copies. To end a conflict, put what you want
/// at the path, remove the copies, and sync. Exits with 1 if there are any.
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

struct Conflict {
    path: RelPath,
    variants: Vec<Variant>,
}

struct Variant {
    value: Value,
    /// Its latest write. A directory that only its contents imply has none.
    commit: Option<Commit>,
    /// From the folder's root. `None` while it is pending.
    shown_at: Option<Vec<u8>>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let held = context.hold(&context.replica()?)?;
        let (conflicts, exit) = context.after_scan(&held, |work| list(&work.folder.store.view()?))?;
        let console = context.console;
        if self.json {
            console.json(&json!({ "conflicts": conflicts.iter().map(Conflict::to_json).collect::<Json>() }));
        } else {
            conflicts.iter().flat_map(Conflict::lines).for_each(|line| console.out(line));
            match conflicts.len() as u64 {
                _ if !console.is_watched() => {}
                0 => console.out("No conflicts."),
                some => console.out(format!(
                    "\n{}. To end one, put what you want at the path, remove its copies, and sync.",
                    count(some, "conflict")
                )),
            }
        }
        Ok(exit.max(Exit::differs_if(!conflicts.is_empty())))
    }
}

fn list(view: &View) -> Result<Vec<Conflict>> {
    let mut conflicts = Vec::new();
    view.tree().visit(&RelPath::ROOT, &|link| link.tally.conflicts > 0, &mut |path, entry| {
        if entry.in_conflict() {
            conflicts.push(Conflict { variants: variants(view, &path, entry)?, path });
        }
        Ok(())
    })?;
    conflicts.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(conflicts)
}

/// The one at the path comes first.
fn variants(view: &View, path: &RelPath, entry: &Entry) -> Result<Vec<Variant>> {
    let record = checkout::record(view, path)?;
    let variant = |value: &Value| {
        let writes = entry.register.writes().filter(|(written, _)| *written == value);
        let commits = writes.map(|(_, dot)| view.known_commit(dot)).collect::<Result<Vec<_>>>()?;
        let place = record.places().find(|(_, shown)| shown.value() == value).zip(path.split());
        Ok(Variant {
            value: value.clone(),
            commit: commits.into_iter().max_by_key(|commit| commit.time),
            shown_at: place.map(|((copy, _), (dir, name))| Spot::of(&dir, &name, copy).to_bytes()),
        })
    };
    let mut variants = entry.values().map(variant).collect::<Result<Vec<_>>>()?;
    variants.sort_by_key(|variant| record.value() != Some(&variant.value));
    Ok(variants)
}

impl Conflict {
    fn to_json(&self) -> Json {
        let variants: Json = self.variants.iter().map(Variant::to_json).collect();
        text::with_path(json!({ "variants": variants }), "path", &self.path.to_bytes())
    }

    fn lines(&self) -> Vec<String> {
        let rows: Vec<_> = self.variants.iter().map(Variant::row).collect();
        [self.path.to_string()]
            .into_iter()
            .chain(text::table(&rows).iter().map(|row| format!("  {row}")))
            .collect()
    }
}

impl Variant {
    fn time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.commit.as_ref()?.time).ok()
    }

    fn to_json(&self) -> Json {
        let variant = json!({
            "version": self.value.id().to_string(),
            "replica": self.commit.as_ref().map(|commit| &commit.name),
            "time": self.time(),
            "kind": text::kind(&self.value),
            "deleted": self.value == Value::Tombstone,
            "size": self.value.content().map(|content| content.size),
            "shown_at": null,
        });
        match &self.shown_at {
            Some(place) => text::with_path(variant, "shown_at", place),
            None => variant,
        }
    }

    fn row(&self) -> [String; 5] {
        [
            self.value.id().to_string(),
            self.commit.as_ref().map(|commit| commit.name.clone()).unwrap_or_default(),
            self.time().map(local_time).unwrap_or_default(),
            self.value.content().map_or_else(|| text::kind(&self.value).into(), |content| size(content.size)),
            self.shown_at.as_ref().map_or_else(|| "(pending)".into(), |place| printable(place)),
        ]
    }
}
