//! `puente get`

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::edited::SHORT_LIST;
use super::lenders::{Lenders, Meet};
use super::route::PEER_HELP;
use super::text::{self, grouped};
use super::{Context, Exit, Failure, Outcome, Stop, ls, naming, sync};
use crate::dag::RelPath;
use crate::folder::history::Occasion;
use crate::folder::select::Scope;
use crate::folder::{Cause, Problem, Rules, Work};
use crate::replica::Replica;
use crate::session::{Options, Report};

const NOBODY: &str =
    "no peer that was reached holds it; it is pending now, and comes with the first sync that can bring it";
const POSTED: &str = "asked for through the drop box; once a peer that holds it has been there, `puente get` or a sync brings it";

/// Fetch files that the [want] rules skip, and keep them up to date
///
/// Asks one peer after another for the latest version of each file at and beneath each PATH. No other file
/// changes, on either side. Later versions arrive with every sync, until `puente drop`. For the files that
/// a directory will hold in future too, add it to `always` under [want] in .puente/config.toml.
///
/// Drop boxes come last. Each gets an ordinary, whole sync, which takes the files if they are waiting, and
/// otherwise asks for them.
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
    /// Whether a drop box has been told what is missing.
    posted: bool,
    /// What the last peer's sync ran into here.
    problems: Vec<Problem>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, paths) = naming::locate_all(context, &self.paths)?;
        context.defer_to_server(&replica)?;
        let mut lenders = Lenders::new(context, &replica, &self.peers)?;
        let boxes = lenders.take_boxes();
        let (sought, problems) = Default::default();
        let mut get = Get { context, replica, paths, sought, all_known: false, posted: false, problems };
        get.look_at_home()?;
        let mut exit = if get.is_done() { Exit::Done } else { lenders.each(|meet| get.ask(meet))? };
        for word in &boxes {
            exit = exit.max(get.visit_box(word)?);
        }
        let held = context.hold(&get.replica)?;
        let view = held.folder.store.view()?;
        get.paths.iter().try_for_each(|path| ls::check_known(&view, path))?;
        Ok(get.report(self.json).max(if get.is_done() { Exit::Done } else { exit }))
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
        work()?.tend(None)?;
        Ok(self.pin(&work()?).map(drop)?)
    }

    fn ask(&mut self, meet: Meet<'_>) -> Result<bool, Stop> {
        let (context, options) =
            (self.context, Options { pull_only: true, scope: self.scope(), ..Options::default() });
        self.seek(|| Ok(meet()?.sync(context, options.clone())?)).map(|()| self.is_done())
    }

    /// This sync is a whole one: what it left out of a waiting bundle would have to be sent again.
    fn visit_box(&mut self, word: &OsStr) -> Outcome {
        if self.is_done() {
            return Ok(Exit::Done);
        }
        let (context, replica) = (self.context, self.replica.clone());
        match self.seek(|| Ok(sync::unannounced(context, &replica, word)?.outcome?)) {
            Ok(()) => {
                self.posted = true;
                Ok(Exit::Done)
            }
            Err(Stop::Failed(failure)) => Ok(failure.report(context.console)),
            Err(served) => Err(served),
        }
    }

    /// The first sync may bring names that were not known, and a second then asks for their content.
    fn seek(&mut self, sync: impl Fn() -> Result<Report, Stop>) -> Result<(), Stop> {
        let context = self.context;
        for _ in 0..2 {
            self.problems = sync()?.here.problems;
            if !context.work(&*context.hold(&self.replica)?, |work| self.pin(work))? {
                break;
            }
        }
        Ok(())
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
            None | Some(Cause::NotHeld | Cause::NotInBundle) => {
                if self.posted { POSTED } else { NOBODY }.to_owned()
            }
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
