//! `puente ls`

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::ser::{self, Serialize, SerializeSeq, Serializer};
use serde_json::{Value, json};

use super::text::{self, count, size};
use super::{Context, Failure, Outcome, naming};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::Progress;
use crate::folder::select::{Holding, Listed, Selection};
use crate::store::View;

const STATES: &str = "\
Each file is one of:
  here       it is on this disk
  elsewhere  the [want] rules skip it; `puente get` fetches it
  outdated   it is on this disk, and the rules skip a later version
  pending    it is wanted, and has not arrived yet
  ignored    it was synced once, or is by a peer, and an ignore rule hides it here";

/// List the files that are here, and those that are only elsewhere
///
/// Lists every file at and beneath each PATH that this replica has heard of, with its size. Looks at the
/// disk first, and contacts no peer.
#[derive(clap::Args)]
#[command(after_help = STATES)]
pub struct Args {
    /// Files or directories
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Only the files that are on this disk
    #[arg(long, conflicts_with = "elsewhere")]
    here: bool,
    /// Only the files that `puente get` would fetch
    #[arg(long)]
    elsewhere: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, paths) = naming::locate_all(context, &self.paths)?;
        let held = context.hold(&replica)?;
        let ((selection, view), exit) =
            context.after_scan(&held, |work| Ok((work.selection()?, work.folder.store.view()?)))?;
        paths.iter().try_for_each(|path| check_known(&view, path))?;
        let files = Files { args: &self, paths, selection, view, progress: context.progress };
        if self.json {
            context.console.json(&BTreeMap::from([("files", files)]));
            return Ok(exit);
        }
        let (mut here, mut missing) = (Total::default(), Total::default());
        files.each(|file| {
            if file.holding == Holding::Here {
                here.add(&file);
            } else if file.holding.is_missing() {
                missing.add(&file);
            }
            context.console.out(line(&file));
        })?;
        if context.console.is_watched() {
            context.console.out(format!("\nHere: {}. Elsewhere: {}.", here.describe(), missing.describe()));
        }
        Ok(exit)
    }

    fn shows(&self, holding: Holding) -> bool {
        (!self.here || matches!(holding, Holding::Here | Holding::Outdated))
            && (!self.elsewhere || holding.is_missing())
    }
}

/// They are printed as they are read, since there can be millions.
struct Files<'a> {
    args: &'a Args,
    paths: Vec<RelPath>,
    selection: Selection,
    view: View,
    progress: &'a Progress,
}

impl Files<'_> {
    fn each(&self, mut visit: impl FnMut(Listed)) -> Result<()> {
        let mut filtered = |file: Listed| {
            if self.args.shows(file.holding) {
                visit(file);
            }
            self.progress.check()
        };
        self.paths.iter().try_for_each(|path| self.selection.list(&self.view, path, &mut filtered))
    }
}

impl Serialize for Files<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut list, mut written) = (serializer.serialize_seq(None)?, Ok(()));
        self.each(|file| {
            if written.is_ok() {
                written = list.serialize_element(&to_json(&file));
            }
        })
        .map_err(ser::Error::custom)?;
        written.and_then(|()| list.end())
    }
}

pub fn check_known(view: &View, path: &RelPath) -> Result<(), Failure> {
    if path.is_root() || view.tree().entry(path)?.is_live() {
        return Ok(());
    }
    Err(Failure::new(format!("this replica knows of no {path}"))
        .hint("check the spelling and the ignore rules; `puente sync` brings the names that peers have"))
}

#[derive(Default)]
struct Total {
    files: u64,
    bytes: u64,
}

impl Total {
    fn add(&mut self, file: &Listed) {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(file.size().unwrap_or(0)));
    }

    fn describe(&self) -> String {
        format!("{}, {}", count(self.files, "file"), size(self.bytes))
    }
}

fn word(holding: Holding) -> &'static str {
    match holding {
        Holding::Here => "here",
        Holding::Elsewhere => "elsewhere",
        Holding::Outdated => "outdated",
        Holding::Pending => "pending",
        Holding::Ignored => "ignored",
    }
}

fn line(file: &Listed) -> String {
    let size = file.size().map_or_else(|| text::kind(&file.value).to_owned(), size);
    format!("{:9}  {size:>9}  {}", word(file.holding), file.path)
}

fn to_json(file: &Listed) -> Value {
    let fields = json!({
        "state": word(file.holding),
        "here": file.holding == Holding::Here,
        "kind": text::kind(&file.value),
        "size": file.size(),
        "version": file.value.id().to_string(),
    });
    text::with_path(fields, "path", &file.path.to_bytes())
}
