//! `puente log`

use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::edited::SHORT_LIST;
use super::text::{self, grouped, local_time, size};
use super::{Context, Exit, Outcome, naming};
use crate::dag::{RelPath, printable};
use crate::folder::history::{Event, Logged, Occasion, label};

/// Show what each sync changed here, newest first
///
/// Beside a file that was overwritten or deleted is the id of the version that history keeps, for
/// `puente restore PATH --version ID`. Each sync has an id for `puente restore --sync ID`.
#[derive(clap::Args)]
pub struct Args {
    /// Only this file or directory
    path: Option<PathBuf>,
    /// Only this many syncs
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, path) = match &self.path {
            Some(given) => naming::locate(context, given)?,
            None => (context.replica()?, RelPath::ROOT),
        };
        // Printing waits until the replica is free again, so that a pager holds up no sync.
        let syncs = context.work(&*context.hold(&replica)?, |work| {
            let mut syncs = Vec::new();
            for episode in work.folder.episodes()?.into_iter().rev() {
                if Some(syncs.len()) == self.limit {
                    break;
                }
                let mut changes = episode.changes(work.folder, &path)?;
                changes.sort_by(|a, b| a.path.cmp(&b.path));
                syncs.extend((!changes.is_empty()).then_some((episode.occasion, changes)));
            }
            Ok(syncs)
        })?;
        let console = context.console;
        if self.json {
            console.json(&json!({ "syncs": syncs.iter().map(|(occasion, changes)| to_json(occasion, changes)).collect::<Json>() }));
            return Ok(Exit::Done);
        }
        let limit = if console.is_watched() && context.verbose == 0 { SHORT_LIST } else { usize::MAX };
        for (occasion, changes) in &syncs {
            let (id, when) = (label(occasion.id), time(occasion).map(local_time).unwrap_or_default());
            console.out(format!("{id}  {when}  {}", printable(occasion.peer.as_bytes())));
            let rows: Vec<_> = changes.iter().take(limit).map(row).collect();
            text::table(&rows).iter().for_each(|line| console.out(format!("  {line}")));
            if changes.len() > limit {
                console.out(format!("  and {} more; -v lists them", grouped((changes.len() - limit) as u64)));
            }
        }
        if syncs.is_empty() && console.is_watched() {
            console.out("History holds no change here. Your own edits are in the log of each peer.");
        }
        Ok(Exit::Done)
    }
}

fn time(occasion: &Occasion) -> Option<Timestamp> {
    Timestamp::from_microsecond(occasion.id.try_into().ok()?).ok()
}

fn verb(event: &Event) -> &'static str {
    match (&event.before, event.after) {
        (_, Some(_)) if event.copy.is_some() => "conflict",
        (_, None) if event.copy.is_some() => "resolved",
        _ if event.merged => "merged",
        (None, _) if event.moved_from.is_some() => "moved",
        (None, _) => "created",
        (Some(_), None) => "deleted",
        (Some(before), Some(after)) if before.value.id() == after => "attributes",
        (Some(_), Some(_)) => "updated",
    }
}

fn row(change: &Logged) -> [String; 3] {
    let Logged { path, event, kept } = change;
    let detail = match (change.displaced(), &event.moved_from, &event.copy) {
        (Some(was), ..) => {
            let what = was.value.content().map_or_else(|| text::kind(&was.value).into(), |it| size(it.size));
            format!("was {} ({what}{})", was.value.id(), if kept.is_some() { "" } else { ", no longer kept" })
        }
        (_, Some(from), _) => format!("from {from}"),
        (_, _, Some(copy)) => copy.name.to_string(),
        _ => String::new(),
    };
    [verb(event).into(), path.to_string(), detail]
}

fn to_json(occasion: &Occasion, changes: &[Logged]) -> Json {
    let change = |change: &Logged| {
        let (event, was) = (&change.event, change.displaced().map(|was| &was.value));
        let mut fields = json!({
            "change": verb(event),
            "version": was.map(|was| was.id().to_string()),
            "size": was.and_then(|was| was.content()).map(|content| content.size),
            "kept": was.is_some() && change.kept.is_some(),
            "new_version": event.after.map(|id| id.to_string()),
        });
        if let Some(from) = &event.moved_from {
            fields = text::with_path(fields, "from", &from.to_bytes());
        }
        text::with_path(fields, "path", &change.path.to_bytes())
    };
    json!({
        "sync": label(occasion.id),
        "time": time(occasion),
        "peer": occasion.peer,
        "changes": changes.iter().map(change).collect::<Json>(),
    })
}
