//! `puente conflicts`

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::text::{self, count, local_time, size};
use super::{Context, Exit, Outcome, patch};
use crate::Result;
use crate::dag::{RelPath, printable};
use crate::folder::Work;
use crate::folder::conflict::{Conflict, Variant, conflicts};
use crate::ledger::Value;

/// List the paths that have more than one version
///
/// A path is in conflict when replicas changed it without seeing each other's change. Every version
/// is kept: one at the path, and the others as conflict copies. To end a conflict, run `puente resolve`,
/// or put what you want at the path and remove the copies. Exits with 1 if there are any.
#[derive(clap::Args)]
pub struct Args {
    /// Also show the lines in which each other version differs from the one at the path
    #[arg(long, short)]
    patch: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let held = context.hold(&context.replica()?)?;
        let (conflicts, exit) = context.after_scan(&held, |work| {
            let (selection, mut all) =
                (work.selection()?, conflicts(&work.folder.store.view()?, &RelPath::ROOT)?);
            all.retain(|it| !selection.ignores(&it.path, it.shown.value == Value::Directory));
            all.into_iter().map(|conflict| self.describe(work, conflict)).collect::<Result<Vec<_>>>()
        })?;
        let console = context.console;
        if self.json {
            console.json(&json!({ "conflicts": conflicts.iter().map(Described::to_json).collect::<Json>() }));
        } else {
            conflicts.iter().flat_map(Described::lines).for_each(|line| console.out(line));
            match conflicts.len() as u64 {
                _ if !console.is_watched() => {}
                0 => console.out("No conflicts."),
                some => console.out(format!(
                    "\n{}. To end one, run `puente resolve PATH --keep mine`, `both` or a replica's name, or merge with --merge or --tool.",
                    count(some, "conflict")
                )),
            }
        }
        Ok(exit.max(Exit::differs_if(!conflicts.is_empty())))
    }

    fn describe(&self, work: &Work<'_>, conflict: Conflict) -> Result<Described> {
        let others =
            conflict.variants.iter().skip(1).map(|other| patch::within(work.folder, &conflict, other));
        let patches = self.patch.then(|| others.collect::<Result<Vec<_>>>()).transpose()?;
        let patch = patches.map(|patches| patches.into_iter().flatten().collect());
        Ok(Described { unmerged: work.why_unmerged(&conflict.path)?, patch, conflict })
    }
}

struct Described {
    conflict: Conflict,
    /// Why a sync did not merge it, if one tried.
    unmerged: Option<String>,
    patch: Option<String>,
}

impl Described {
    fn to_json(&self) -> Json {
        let variants: Json = self.conflict.variants.iter().map(Variant::to_json).collect();
        let fields = json!({ "variants": variants, "not_merged": self.unmerged, "patch": self.patch });
        text::with_path(fields, "path", &self.conflict.path.to_bytes())
    }

    fn lines(&self) -> Vec<String> {
        let rows: Vec<_> = self.conflict.variants.iter().map(Variant::row).collect();
        [self.conflict.path.to_string()]
            .into_iter()
            .chain(text::table(&rows).iter().map(|row| format!("  {row}")))
            .chain(self.unmerged.iter().map(|why| format!("  not merged: {}", printable(why.as_bytes()))))
            .chain(self.patch.iter().filter_map(|patch| patch.strip_suffix('\n')).map(str::to_owned))
            .collect()
    }
}

impl Variant {
    fn time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.commits.last()?.time).ok()
    }

    fn to_json(&self) -> Json {
        let variant = json!({
            "version": self.version.value.id().to_string(),
            "replica": self.commits.last().map(|commit| &commit.name),
            "time": self.time(),
            "kind": text::kind(&self.version.value),
            "deleted": self.version.value == Value::Tombstone,
            "size": self.version.value.content().map(|content| content.size),
            "shown_at": null,
        });
        match &self.shown_at {
            Some(place) => text::with_path(variant, "shown_at", &place.to_bytes()),
            None => variant,
        }
    }

    fn row(&self) -> [String; 5] {
        [
            self.version.value.id().to_string(),
            self.commits.last().map(|commit| commit.name.clone()).unwrap_or_default(),
            self.time().map(local_time).unwrap_or_default(),
            self.version
                .value
                .content()
                .map_or_else(|| text::kind(&self.version.value).into(), |content| size(content.size)),
            self.shown_at.as_ref().map_or_else(|| "(pending)".into(), |place| printable(&place.to_bytes())),
        ]
    }
}
