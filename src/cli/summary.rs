//! What `sync` says about each peer, and at the end.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::text::{self, count, grouped, size};
use super::{Context, Exit, Failure};
use crate::dag::RelPath;
use crate::folder::Problem;
use crate::folder::apply::Counts;
use crate::folder::history::label;
use crate::folder::pending::{Effect, Pending};
use crate::folder::select::Scope;
use crate::session::{Report, Side};

/// How the sync with one peer went.
pub struct Visit {
    pub peer: String,
    pub outcome: Result<Report, Failure>,
    pub elapsed: Duration,
}

impl Visit {
    pub fn failed(peer: &str, failure: Failure) -> Self {
        Self { peer: peer.to_owned(), outcome: Err(failure), elapsed: Duration::ZERO }
    }

    /// Prints all but the problems, which a later visit may still clear. If this one is `again`, it is
    /// mentioned only if it changed something.
    pub fn announce(&self, context: &Context<'_>, dry_run: bool, json: bool, again: bool) {
        let (console, peer) = (context.console, &self.peer);
        match &self.outcome {
            Ok(report) => {
                let is_news = !again || report.here.counts.total() > 0 || report.there.counts.total() > 0;
                let lines = match (json, dry_run) {
                    (false, true) => plan(peer, report),
                    (false, false) if is_news && (console.is_watched() || context.verbose > 0) => {
                        summary(peer, report, self.elapsed)
                    }
                    _ => Vec::new(),
                };
                lines.iter().for_each(|line| console.out(line));
                context.remark(None, &report.here.notices, &[]);
                context.remark(Some(peer), &report.there.notices, &[]);
            }
            Err(_) => self.report_failure(context),
        }
        console.flush();
    }

    fn report_failure(&self, context: &Context<'_>) {
        self.failure().iter().for_each(|failure| _ = failure.report(context.console));
    }

    /// Two visits to one peer, as one.
    pub fn followed_by(self, mut later: Self) -> Self {
        if let (Ok(earlier), Ok(report)) = (self.outcome, &mut later.outcome) {
            report.include(earlier);
        }
        Self { elapsed: self.elapsed + later.elapsed, ..later }
    }

    /// It names the peer, since there may be several.
    fn failure(&self) -> Option<Failure> {
        let peer = &self.peer;
        match &self.outcome {
            Err(failure) if failure.message.starts_with(peer) => Some(failure.clone()),
            Err(failure) => {
                Some(Failure { message: format!("{peer}: {}", failure.message), ..failure.clone() })
            }
            Ok(report) => report.refused.then(|| {
                Failure::new(format!(
                    "{peer}: it lets this replica only read, so the changes made here stay here"
                ))
                .hint("to allow them, run `puente peer add` there again, without --read-only, or drop that from the ssh key")
                .exit(Exit::Unreachable)
            }),
        }
    }

    fn exit(&self) -> Exit {
        let incomplete =
            |report: &Report| !(report.here.problems.is_empty() && report.there.problems.is_empty());
        match self.failure() {
            Some(failure) => failure.exit,
            None if self.outcome.as_ref().is_ok_and(incomplete) => Exit::Incomplete,
            None => Exit::Done,
        }
    }

    /// A peer that failed has every key too, so a script need not tell the two apart to add them up.
    fn to_json(&self) -> Value {
        let nothing = Report::default();
        let Report { sync_id, here, there, traffic, .. } = self.outcome.as_ref().unwrap_or(&nothing);
        json!({
            "peer": self.peer,
            "exit": self.exit().code(),
            "error": self.failure().map(|failure| failure.message),
            "sync": (*sync_id != 0).then(|| label(*sync_id)),
            "bytes_sent": traffic.bytes_sent,
            "bytes_received": traffic.bytes_received,
            "round_trips": traffic.round_trips,
            "nodes_sent": traffic.nodes_sent,
            "nodes_received": traffic.nodes_received,
            "seconds": self.elapsed.as_secs_f64(),
            "here": side_json(here),
            "there": side_json(there),
        })
    }
}

/// Prints the problems that still stand and what concerns all peers, and returns the exit code.
pub fn conclude(
    context: &Context<'_>,
    visits: &[&Visit],
    hook: Option<&Failure>,
    dry_run: bool,
    json: bool,
) -> Exit {
    let (mut told, mut conflicts) = (BTreeSet::new(), 0);
    for (visit, report) in visits.iter().filter_map(|visit| Some((visit, visit.outcome.as_ref().ok()?))) {
        let untold = Vec::from_iter(report.here.problems.iter().filter(|&it| told.insert(it)).cloned());
        context.remark(None, &[], &untold);
        context.remark(Some(&visit.peer), &[], &report.there.problems);
        visit.report_failure(context);
        conflicts = report.here.conflicts.max(conflicts);
    }
    if json {
        let peers: Value = visits.iter().map(|visit| visit.to_json()).collect();
        let hook_error = hook.map(|failure| &failure.message);
        context.console.json(
            &json!({ "peers": peers, "conflicts": conflicts, "dry_run": dry_run, "hook_error": hook_error }),
        );
    }
    let hook = hook.map(|failure| failure.report(context.console));
    match conflicts {
        0 => {}
        some if dry_run => context.console.err(format!("There would be {}.", count(some, "conflict"))),
        some => context.console.err(format!(
            "{}: every version is kept, and `puente conflicts` shows them.",
            count(some, "conflict")
        )),
    }
    visits.iter().map(|visit| visit.exit()).chain(hook).fold(Exit::differs_if(conflicts > 0), Exit::max)
}

/// Names each path of `--path` that no side has. A peer that failed may have it.
pub fn report_unknown(context: &Context<'_>, visits: &[&Visit], scope: &Scope) -> Exit {
    let is_unknown = |path: &&RelPath| {
        visits
            .iter()
            .all(|it| it.exit() == Exit::Done && it.outcome.iter().all(|it| !it.known.contains(path)))
    };
    let report = |path| {
        Failure::new(format!("{path} is on neither side, or is ignored here, so it was not synced"))
            .hint("a relative path starts from the working directory; `puente ls` lists what is known")
            .report(context.console)
    };
    scope.paths().filter(is_unknown).map(report).max().unwrap_or(Exit::Done)
}

fn summary(peer: &str, report: &Report, elapsed: Duration) -> Vec<String> {
    let rows: Vec<_> = [("here:".into(), report.here.counts), (format!("on {peer}:"), report.there.counts)]
        .into_iter()
        .filter(|(_, counts)| counts.total() > 0)
        .map(|(side, counts)| [side, changes(counts)])
        .collect();
    let (sent, received) = (size(report.traffic.bytes_sent), size(report.traffic.bytes_received));
    let idle = if rows.is_empty() { "no file changed" } else { &format!("sent {sent}, received {received}") };
    let heading = format!("Synced with {peer} in {:.2} s: {idle}.", elapsed.as_secs_f64());
    let awaited = (report.here.awaited > 0)
        .then(|| format!("  {} still pending, which {peer} leaves out", count(report.here.awaited, "file")));
    [heading]
        .into_iter()
        .chain(text::table(&rows).iter().map(|row| format!("  {row}")))
        .chain(awaited)
        .collect()
}

pub fn changes(counts: Counts) -> String {
    let (Counts { updated, deleted, moved, merged, .. }, created) = (counts, counts.lastingly_created());
    let kinds = [
        (created, "created"),
        (updated, "updated"),
        (merged, "merged"),
        (moved, "moved"),
        (deleted, "deleted"),
    ];
    let some = kinds.into_iter().filter(|(number, _)| *number > 0);
    some.map(|(number, verb)| format!("{} {verb}", grouped(number))).collect::<Vec<_>>().join(", ")
}

fn plan(peer: &str, report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (side, planned) in
        [("here".into(), &report.here.planned), (format!("on {peer}"), &report.there.planned)]
    {
        lines.extend((!planned.is_empty()).then(|| format!("Would change {side}:")));
        lines.extend(planned.iter().map(|Pending { path, effect }| format!("  {:8}  {path}", verb(*effect))));
    }
    if lines.is_empty() {
        lines.push(format!("A sync with {peer} would change no file."));
    }
    lines
}

fn verb(effect: Effect) -> &'static str {
    match effect {
        Effect::Create => "create",
        Effect::Update => "update",
        Effect::Delete => "delete",
        Effect::Adjust => "adjust",
        Effect::Conflict => "conflict",
        Effect::Resolve => "resolve",
    }
}

fn side_json(side: &Side) -> Value {
    let Counts { updated, deleted, moved, merged, .. } = side.counts;
    let planned =
        |it: &Pending| text::with_path(json!({ "change": verb(it.effect) }), "path", &it.path.to_bytes());
    json!({
        "created": side.counts.lastingly_created(),
        "updated": updated,
        "deleted": deleted,
        "moved": moved,
        "merged": merged,
        "awaited": side.awaited,
        "planned": side.planned.iter().map(planned).collect::<Value>(),
        "problems": problems_json(&side.problems),
        "notices": side.notices.iter().map(ToString::to_string).collect::<Value>(),
    })
}

pub fn problems_json(problems: &[Problem]) -> Value {
    let problem = |it: &Problem| {
        text::with_path(json!({ "reason": it.cause.to_string() }), "path", &it.path.to_bytes())
    };
    problems.iter().map(problem).collect()
}
