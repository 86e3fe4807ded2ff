//! `puente get`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::edited::SHORT_LIST;
use super::lenders::{Lenders, Meet};
use super::route::PEER_HELP;
use super::text::{self, grouped};
use super::{Context, Exit, Failure, Outcome, Stop, ls, naming};
use crate::dag::RelPath;
use crate::folder::history::Occasion;
use crate::folder::select::Scope;
use crate::folder::{Cause, Problem, Rules, Work};
use crate::replica::Replica;
use crate::session::Options;

const NOBODY: &str =
    "no peer that was reached holds it; it is pending now, and comes with the first sync that can bring it";

/// Fetch files that the [want] rules skip, and keep them up to date
///
/// Asks one peer after another for the latest version of each file at and beneath each PATH. No other file
/// changes, on either side. Later versions arrive with every sync, until `puente drop`. For the files that
/// a directory will hold in future too, add it to `always` under [want] in .puente/config.toml.
#[derive(clap::Args)]
#[command(after_help = PEER_HELP)]
pub struct Args {
    /// Files or directories, as in `puente ls`
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Whom to ask; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<OsString>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

struct Get<'a> {
    context: &'a Context<'a>,
    replica: Replica,
    paths: Vec<RelPath>,
    /// Each file that has been missing, and whether it still is.
    sought: BTreeMap<RelPath, bool>,
    /// Whether the ledger has every one of `paths`.
    all_known: bool,
    /// What the last peer's sync ran into here.
    problems: Vec<Problem>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, paths) = naming::locate_all(context, &self.paths)?;
        context.defer_to_server(&replica)?;
        let lenders = Lenders::new(context, &replica, &self.peers)?;
        let (sought, problems) = Default::default();
        let mut get = Get { context, replica, paths, sought, all_known: false, problems };
        get.look_at_home()?;
        let exit = if get.is_done() { Exit::Done } else { lenders.each(|meet| get.ask(meet))? };
        let held = context.hold(&get.replica)?;
        let view = held.folder.store.view()?;
        get.paths.iter().try_for_each(|path| ls::check_known(&view, path))?;
        Ok(exit.max(get.report(self.json)))
    }
}

impl Get<'_> {
    fn scope(&self) -> Scope {
        self.paths.iter().cloned().collect()
    }

    fn is_done(&self) -> bool {
        self.all_known && !self.sought.values().any(|&missing| missing)
    }

    /// Another path may hold the same bytes.
    fn look_at_home(&mut self) -> Result<(), Stop> {
        let (context, held) = (self.context, self.context.hold(&self.replica)?);
        let rules = Rules { scope: self.scope(), ..self.replica.rules()? };
        let work = || held.folder.work(&rules, context.progress);
        context.remark(None, &context.with_progress(|| work()?.scan(false))?.notices, &[]);
        self.pin(&work()?)?;
        self.problems = context.with_progress(|| work()?.apply(None, &Occasion::command("get")))?.problems;
        Ok(self.pin(&work()?).map(drop)?)
    }

    /// The first sync may bring names that were not known, and a second then brings their content.
    fn ask(&mut self, meet: Meet<'_>) -> Result<bool, Stop> {
        for _ in 0..2 {
            let options = Options { pull_only: true, scope: self.scope(), ..Options::default() };
            self.problems = meet()?.sync(self.context, options)?.here.problems;
            let context = self.context;
            if !context.work(&*context.hold(&self.replica)?, |work| self.pin(work))? {
                break;
            }
        }
        Ok(self.is_done())
    }

    /// Returns whether any file is missing that was not sought before.
    fn pin(&mut self, work: &Work<'_>) -> Result<bool, Failure> {
        let (selection, view) = (work.selection()?, work.folder.store.view()?);
        self.all_known = true;
        for path in &self.paths {
            let entry = view.tree().entry(path)?;
            if selection.ignores(path, entry.is_directory()) {
                return Err(Failure::new(format!("{path} is ignored here; nothing was fetched")).hint(
                    "lift the rule, in a .puenteignore above it or under [ignore] in .puente/config.toml",
                ));
            }
            self.all_known &= path.is_root() || entry.is_live();
        }
        let listed = work.keep(&self.paths)?;
        // One that a peer has deleted meanwhile was not fetched.
        self.sought.retain(|path, _| listed.contains_key(path));
        self.sought.values_mut().for_each(|missing| *missing = false);
        let before = self.sought.len();
        self.sought.extend(listed.into_iter().filter(|(_, missing)| *missing));
        Ok(self.sought.len() > before)
    }

    fn report(&self, json: bool) -> Exit {
        let console = self.context.console;
        let causes: BTreeMap<_, _> = self.problems.iter().map(|it| (&it.path, &it.cause)).collect();
        let reason = |path: &RelPath| match path.ancestors().find_map(|above| causes.get(&above).copied()) {
            None | Some(Cause::NotHeld) => NOBODY.to_owned(),
            Some(cause) => cause.to_string(),
        };
        let those = |missing| self.sought.iter().filter(move |it| *it.1 == missing).map(|it| it.0);
        let fetched = those(false).count();
        if json {
            let with_path = |fields, path: &RelPath| text::with_path(fields, "path", &path.to_bytes());
            console.json(&json!({
                "fetched": those(false).map(|path| with_path(json!({}), path)).collect::<Value>(),
                "problems": those(true).map(|it| with_path(json!({ "reason": reason(it) }), it)).collect::<Value>(),
            }));
        } else if self.sought.is_empty() {
            console.out("All of that is here already.");
        } else {
            let limit = if self.context.verbose > 0 { usize::MAX } else { SHORT_LIST };
            those(false).take(limit).for_each(|path| console.out(format!("fetched  {path}")));
            if fetched > limit {
                console.out(format!("and {} more", grouped((fetched - limit) as u64)));
            }
        }
        those(true).for_each(|path| console.err(format!("problem: {path}: {}", reason(path))));
        if fetched == self.sought.len() { Exit::Done } else { Exit::Incomplete }
    }
}
