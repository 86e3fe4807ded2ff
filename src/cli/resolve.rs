//! `puente resolve`

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use super::edited::Edited;
use super::naming::{self, by_prefix};
use super::tool::Desk;
use super::{Context, Exit, Failure, Outcome};
use crate::dag::{RelPath, printable};
use crate::folder::conflict::{Conflict, conflicts};
use crate::folder::history::Occasion;
use crate::folder::resolve::{Choice, Obstacle, Resolution, Resolver};
use crate::folder::{Work, random};
use crate::ledger::VersionId;
use crate::store::View;

const SEE_CONFLICTS: &str = "`puente conflicts` lists the versions, with their ids and replicas";
const CHOICES: [&str; 4] = ["keep", "version", "delete", "abandon"];

/// End a conflict by choosing among its versions, or by merging them
///
/// Puts the chosen version at the path and removes the conflict copies. What that displaces goes to
/// history, and the next sync clears the conflict everywhere. A directory stands for every conflict in
/// it. An ID may be shortened to a prefix that no other has.
#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("how").required(true).multiple(true))]
pub struct Args {
    /// Paths that are in conflict, or directories
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Keep this replica's version, the named replica's, or both, the other as NAME-REPLICA.EXT
    #[arg(long, value_name = "mine|both|REPLICA", group = "how", conflicts_with_all = ["version", "delete"])]
    keep: Option<String>,
    /// Keep this version
    #[arg(long, value_name = "ID", group = "how", conflicts_with = "delete")]
    version: Option<String>,
    /// Keep none
    #[arg(long, group = "how")]
    delete: bool,
    /// Give up a pending version that no replica can supply any more; may be repeated
    #[arg(long, value_name = "ID", group = "how")]
    abandon: Vec<String>,
    /// Merge the versions against their common ancestor; exits with 1 where that is not safe
    #[arg(long, group = "how", conflicts_with_all = CHOICES)]
    merge: bool,
    /// Merge one file by hand [default: $PUENTE_MERGE_TOOL, $VISUAL, $EDITOR or vi]
    ///
    /// COMMAND is run by the shell, and is given a draft with conflict markers to edit. If it mentions
    /// $MERGED, that names the draft instead, and $BASE, $LOCAL and $REMOTE name the versions.
    #[arg(long, value_name = "COMMAND", group = "how", conflicts_with_all = CHOICES)]
    tool: Option<Option<OsString>>,
    /// The step before --tool
    #[arg(long, hide = true)]
    lay_out: Option<u64>,
    /// The step after it
    #[arg(long, hide = true)]
    take_up: Option<u64>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, paths) = naming::locate_all(context, &self.paths)?;
        let desk = |number| Desk::new(replica.path(), number, &paths[0]);
        if let Some(tool) = &self.tool {
            let number = random()?;
            return self.with_tool(context, tool.as_ref(), number, &desk(number));
        }
        let held = context.hold(&replica)?;
        let edited = context.work(&held, |work| {
            context.remark(None, &work.scan(false)?.notices, &[]);
            match (self.lay_out, self.take_up) {
                (Some(number), _) => desk(number).lay_out(work).map(|()| None),
                (_, Some(number)) => desk(number).take_up(work).map(Some),
                _ if self.merge => self.merge(work, &paths).map(Some),
                _ => self.resolve(work, &paths).map(Some),
            }
        })?;
        Ok(edited.map_or(Exit::Done, |edited| edited.report(context, "resolved", self.json)))
    }

    fn with_tool(
        &self,
        context: &Context<'_>,
        tool: Option<&OsString>,
        number: u64,
        desk: &Desk<'_>,
    ) -> Outcome {
        let [path] = &self.paths[..] else {
            return Err(Failure::new("--tool takes one file at a time").into());
        };
        let step = |flag: &str, args: Self| {
            let words =
                ["puente", "resolve", "--merge", flag, &number.to_string()].map(OsString::from).into_iter();
            let words = words.chain(self.json.then(|| "--json".into())).chain(["--".into(), path.into()]);
            let outcome = Self { paths: self.paths.clone(), json: self.json, ..args }.run(context);
            context.conclude(outcome, &context.start, &words.collect::<Vec<_>>())
        };
        let laid_out = step("--lay-out", Self { lay_out: Some(number), ..Self::default() });
        if laid_out != Exit::Done {
            desk.clear();
            return Ok(laid_out);
        }
        desk.hand_over(context, tool)?;
        let exit = step("--take-up", Self { take_up: Some(number), ..Self::default() });
        match exit {
            Exit::Done => desk.clear(),
            _ => context.console.err(format!("hint: {}", desk.whereabouts())),
        }
        Ok(exit)
    }

    fn merge(&self, work: &Work<'_>, paths: &[RelPath]) -> Result<Edited, Failure> {
        let conflicts = self.conflicts(work, &work.folder.store.view()?, paths)?;
        Ok(work.merge(&conflicts.into_keys().collect::<Vec<_>>(), &Occasion::command("resolve"))?.into())
    }

    fn resolve(&self, work: &Work<'_>, paths: &[RelPath]) -> Result<Edited, Failure> {
        let view = work.folder.store.view()?;
        let conflicts = self.conflicts(work, &view, paths)?;
        let id = |what, prefix: &String, pending: bool| {
            let variants = conflicts.values().flat_map(|conflict| &conflict.variants);
            let ids = variants.filter(|it| it.shown_at.is_none() == pending).map(|it| it.version.value.id());
            by_prefix::<VersionId>(what, prefix, ids.map(|id| (id.to_string(), id)))
                .map_err(|failure| failure.hint(SEE_CONFLICTS))
        };
        let choice = match (self.keep.as_deref(), &self.version) {
            (Some("mine"), _) => Some(Choice::Mine),
            (Some("both"), _) => Some(Choice::Both),
            (Some(replica), _) => Some(Choice::Replica(replica.to_owned())),
            (None, Some(prefix)) => Some(Choice::Version(id("version that is here", prefix, false)?)),
            (None, None) => self.delete.then_some(Choice::Delete),
        };
        let abandoned = self.abandon.iter().map(|prefix| id("pending version", prefix, true));
        let abandoned = abandoned.collect::<Result<_, _>>()?;
        let mut resolver = Resolver { view: &view, choice, abandoned, taken: HashSet::new() };
        let (mut edited, mut resolutions) = (Edited::default(), Vec::<Resolution>::new());
        for conflict in conflicts.values() {
            if resolutions.last().is_some_and(|last| last.removes(&conflict.path))
                || !resolver.concerns(conflict)
            {
                continue;
            }
            match resolver.plan(conflict)? {
                Ok(resolution) => resolutions.push(resolution),
                Err(obstacle) => drop(edited.problems.insert(conflict.path.clone(), self.explain(&obstacle))),
            }
        }
        if let (Some((path, reason)), 1, []) =
            (edited.problems.first_key_value(), edited.problems.len(), &resolutions[..])
        {
            return Err(Failure::new(format!("{path}: {reason}; nothing was changed")).hint(SEE_CONFLICTS));
        }
        drop(view);
        let occasion = Occasion::command("resolve");
        let spared: Vec<_> = resolutions.iter().flat_map(|resolution| resolution.spared.clone()).collect();
        if !spared.is_empty() {
            edited.make(work, &spared, None, &occasion)?;
        }
        resolutions.retain(|it| it.spared.iter().all(|spared| !edited.problems.contains_key(&spared.path)));
        edited.make(
            work,
            &resolutions.into_iter().flat_map(|it| it.edits).collect::<Vec<_>>(),
            None,
            &occasion,
        )?;
        Ok(edited)
    }

    /// A pending version can be abandoned also where it is the only one.
    fn conflicts(
        &self,
        work: &Work<'_>,
        view: &View,
        paths: &[RelPath],
    ) -> Result<BTreeMap<RelPath, Conflict>, Failure> {
        let pending = if self.abandon.is_empty() { Vec::new() } else { work.pending()? };
        let mut all = BTreeMap::new();
        for path in paths {
            let mut found = conflicts(view, path)?;
            for pending in pending.iter().filter(|pending| pending.path.starts_with(path)) {
                found.push(Conflict::at(view, pending.path.clone(), &view.tree().entry(&pending.path)?)?);
            }
            if found.is_empty() {
                return Err(Failure::new(format!("there is no conflict at {path}; nothing was changed"))
                    .hint("name the path itself, not a conflict copy; `puente conflicts` lists them"));
            }
            all.extend(found.into_iter().map(|conflict| (conflict.path.clone(), conflict)));
        }
        Ok(all)
    }

    fn explain(&self, obstacle: &Obstacle) -> String {
        let replica = printable(self.keep.as_deref().unwrap_or_default().as_bytes());
        match obstacle {
            Obstacle::Pending(id) => format!(
                "version {id} has not arrived; sync with a replica that has it, or if none does, add --abandon {id}"
            ),
            Obstacle::NoSuchVersion => format!("none of its versions is from {replica}"),
            Obstacle::SeveralVersions => {
                format!("several of its versions fit {replica}, so choose with --version")
            }
        }
    }
}
