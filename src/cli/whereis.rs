//! `puente whereis`

use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::roster::Roster;
use super::text::{self, local_time, size};
use super::{Context, Exit, Failure, Outcome, Stop, ls, naming};
use crate::Result;
use crate::carry::holdings::Holders;
use crate::carry::{Known, Shelf};
use crate::dag::RelPath;
use crate::folder::{Work, sys};
use crate::ledger::{self, Content};
use crate::replica::Replica;
use crate::store::View;

/// Say which replicas were last known to hold a file, and when
///
/// Looks at the disk first, and contacts no peer. What each replica holds spreads with syncs and bundles.
#[derive(clap::Args)]
pub struct Args {
    /// Files, or directories of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// One live version of a file.
struct Whereabouts {
    path: RelPath,
    content: Content,
    in_conflict: bool,
    holders: Vec<Holder>,
}

struct Holder {
    name: String,
    time: Timestamp,
    here: bool,
    carrying: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, tops) = locate_tops(context, &self.paths)?;
        let mut files = context.work(&*context.hold(&replica)?, |work| {
            match work.scan(false) {
                // The guard holds back deletions, which change nothing that is said here of others.
                Ok(_) | Err(crate::Error::MassDelete { .. }) => {
                    check_files(&work.folder.store.view()?, &tops)?
                }
                Err(error) => return Err(error.into()),
            }
            Ok(find(&replica, work, &tops)?)
        })?;
        files.sort_by(|a, b| (&a.path, a.content.hash).cmp(&(&b.path, b.content.hash)));
        if self.json {
            context
                .console
                .json(&json!({ "files": files.iter().map(Whereabouts::to_json).collect::<Value>() }));
        } else {
            files.iter().flat_map(Whereabouts::lines).for_each(|line| context.console.out(line));
        }
        Ok(Exit::Done)
    }
}

/// The replica of the first path, and all the paths within it, less those that lie beneath another.
pub fn locate_tops(context: &Context<'_>, given: &[PathBuf]) -> Result<(Replica, Vec<RelPath>), Stop> {
    let (replica, mut tops) =
        if given.is_empty() { (context.replica()?, Vec::new()) } else { naming::locate_all(context, given)? };
    tops.sort();
    tops.dedup_by(|next, kept| next.starts_with(kept));
    Ok((replica, tops))
}

/// Refuses a path that is neither a file nor a directory in the ledger.
pub fn check_files(view: &View, paths: &[RelPath]) -> Result<(), Failure> {
    for path in paths.iter().filter(|path| !path.is_root()) {
        ls::check_known(view, path)?;
        let entry = view.tree().entry(path)?;
        if !entry.is_directory() && entry.values().all(|value| value.content().is_none()) {
            return Err(Failure::new(format!(
                "{path} is a symlink, which every replica holds; nothing was changed"
            )));
        }
    }
    Ok(())
}

fn find(replica: &Replica, work: &Work<'_>, tops: &[RelPath]) -> Result<Vec<Whereabouts>> {
    let view = work.folder.store.view()?;
    let (known, mut shelf, mut files) = (Known::from(&view), Shelf::new(&view), Vec::new());
    let (others, roster, cargo) =
        (Holders::read(known)?, Roster::read(replica, &view.state)?, work.folder.cargo());
    let holder = |writer, time, carrying| Holder {
        name: roster.name(writer),
        time: roster.last_true(writer, time),
        here: writer == known.me,
        carrying,
    };
    for top in tops {
        known.each_live(top, |live| {
            let (shown, mut holders) = (shelf.has(live)?, Vec::new());
            if shown || cargo.contains(&live.content.hash.short()) {
                holders.push(holder(known.me, sys::now().seconds, !shown));
            }
            for seen in others.sightings(live) {
                holders.push(seen.map(|it| holder(it.writer, it.time, it.carried))?);
            }
            holders.sort_by(|a, b| (!a.here, &a.name).cmp(&(!b.here, &b.name)));
            let (path, in_conflict) = (live.path.clone(), live.entry.in_conflict());
            files.push(Whereabouts { path, content: live.content, in_conflict, holders });
            Ok(())
        })?;
    }
    Ok(files)
}

impl Whereabouts {
    fn version(&self) -> String {
        ledger::Value::File(self.content).id().to_string()
    }

    fn to_json(&self) -> Value {
        let holder = |it: &Holder| json!({ "name": it.name, "time": it.time, "here": it.here, "carrying": it.carrying });
        let file = json!({
            "version": self.version(),
            "size": self.content.size,
            "here": self.holders.iter().any(|it| it.here && !it.carrying),
            "holders": self.holders.iter().map(holder).collect::<Value>(),
        });
        text::with_path(file, "path", &self.path.to_bytes())
    }

    fn lines(&self) -> Vec<String> {
        let version =
            if self.in_conflict { format!(", version {:.8}", self.version()) } else { String::new() };
        let row = |it: &Holder| {
            let when = if it.here { "here".to_owned() } else { local_time(it.time) };
            [
                it.name.clone(),
                when,
                if it.carrying { "carrying it for another".into() } else { String::new() },
            ]
        };
        let mut rows = text::table(&Vec::from_iter(self.holders.iter().map(row)));
        rows.extend(rows.is_empty().then(|| "no known replica holds it".to_owned()));
        let heading = format!("{} ({}{version})", self.path, size(self.content.size));
        [heading].into_iter().chain(rows.iter().map(|row| format!("  {row}"))).collect()
    }
}
