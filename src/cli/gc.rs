//! `puente gc`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::text::{count, size};
use super::{Context, Exit, Outcome, naming};
use crate::carry::Freed;
use crate::folder::gc::{Collected, Holdout, holdouts};
use crate::folder::history::Pruned;

/// Give space back: collect tombstones, prune history and shrink the store
///
/// A sync does all of this by itself when it is worthwhile. Only this command frees the content that was
/// carried for others and has arrived. History is pruned by the settings in
/// [history], and by the clock as it reads now.
#[derive(clap::Args)]
pub struct Args {
    /// Instead, remove every version of this file or directory from this replica's history
    #[arg(long, value_name = "PATH")]
    purge: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, purged) = match &self.purge {
            Some(given) => naming::locate(context, given).map(|(replica, path)| (replica, Some(path)))?,
            None => (context.replica()?, None),
        };
        let (Collected { tombstones, history }, cargo, holdouts) =
            context.work(&*context.hold(&replica)?, |work| {
                let cargo = if purged.is_some() { Freed::default() } else { work.free_cargo()? };
                let collected = match &purged {
                    Some(path) => Collected { tombstones: 0, history: work.purge(path)? },
                    None => work.gc()?,
                };
                Ok((collected, cargo, holdouts(&work.folder.store.view()?)?))
            })?;
        let (console, Pruned { files, bytes, .. }) = (context.console, history);
        let pruned = format!("{} ({}) from history", count(files, "version"), size(bytes));
        if self.json {
            console.json(&json!({
                "tombstones_collected": tombstones,
                "versions_removed": files,
                "bytes_freed": bytes + cargo.bytes,
                "cargo_freed": cargo.files,
                "cargo_kept": cargo.kept,
                "waiting_for": holdouts_to_json(&holdouts),
            }));
        } else if purged.is_some() {
            console.out(format!("Removed {pruned}. Each other replica has a history of its own."));
        } else {
            console.out(format!("Collected {}, and removed {pruned}.", count(tombstones, "tombstone")));
            if cargo.files + cargo.kept > 0 {
                let (freed, bytes, kept) =
                    (count(cargo.files, "carried file"), size(cargo.bytes), cargo.kept);
                console
                    .out(format!("Freed {freed} ({bytes}), and kept {kept} that must still be passed on."));
            }
            holdouts.iter().for_each(|holdout| console.out(describe(holdout)));
        }
        Ok(Exit::Done)
    }
}

pub fn describe(Holdout { writer, name, tombstones }: &Holdout) -> String {
    let tombstones = count(*tombstones, "tombstone");
    format!(
        "{tombstones} kept for {name}; if it is gone for good, run `puente peer retire {:.8}`",
        writer.to_string()
    )
}

pub fn holdouts_to_json(holdouts: &[Holdout]) -> Value {
    let one = |it: &Holdout| json!({ "name": it.name, "writer": it.writer.to_string(), "tombstones": it.tombstones });
    holdouts.iter().map(one).collect()
}
