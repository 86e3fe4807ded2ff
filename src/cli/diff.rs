//! `puente diff`

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::meeting::Meeting;
use super::route::{PEER_HELP, Route};
use super::summary::problems_json;
use super::text::{self, count};
use super::{Context, Exit, Outcome, patch, ssh};
use crate::Result;
use crate::folder::Problem;
use crate::ledger::{self, Change, Difference};
use crate::session::{Comparison, Verdict};

/// List what differs between two folders, and change no file
///
/// Compares this replica with a peer, or any two directories, replicas or not. "Here" is this replica,
/// or the first directory. Names, kinds, modes and bytes count, and times do not. Exits with 1 if
/// the sides differ.
#[derive(clap::Args)]
#[command(after_help = PEER_HELP, override_usage = "puente diff [OPTIONS] --peer <PEER>\n       puente diff [OPTIONS] <DIR> <DIR>")]
pub struct Args {
    /// Two directories to compare
    #[arg(value_name = "DIR", num_args = 2, action = clap::ArgAction::Set, required_unless_present = "peer")]
    dirs: Vec<PathBuf>,
    /// Compare this replica with a peer
    #[arg(long, conflicts_with = "dirs")]
    peer: Option<OsString>,
    /// Also show the lines that differ, from here (-) to there (+)
    #[arg(short, long)]
    patch: bool,
    #[command(flatten)]
    ssh: ssh::Options,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// All that is printed. It is gathered first, so that a pager keeps no replica locked.
struct Findings {
    verdict: Verdict,
    differences: Vec<(Difference, Option<String>)>,
    problems_here: Vec<Problem>,
    problems_there: Vec<Problem>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let meeting = match (&self.peer, &self.dirs[..]) {
            (None, [here, there]) => Meeting::local(context, &context.path(here), &context.path(there))?,
            (peer, _) => {
                let replica = context.replica()?;
                let route = Route::resolve(context, &replica.peers()?, peer.as_deref().unwrap_or_default())?;
                Meeting::by(context, replica.path(), route.with(&self.ssh))?
            }
        };
        let peer = meeting.peer.name.clone();
        let findings = meeting.compare(context, |comparison| Findings::of(comparison, self.patch))??;

        let console = context.console;
        if self.json {
            console.json(&findings.to_json());
        } else {
            for (difference, patch) in &findings.differences {
                console.out(line(difference));
                patch.iter().for_each(|patch| console.out(patch.strip_suffix('\n').unwrap_or(patch)));
            }
            if !findings.differences.is_empty() || console.is_watched() || context.verbose > 0 {
                console.out(findings.conclusion());
            }
        }
        let here = context.remark(None, &[], &findings.problems_here);
        let there = context.remark(Some(&peer), &[], &findings.problems_there);
        Ok(here.max(there).max(Exit::differs_if(!findings.differences.is_empty())))
    }
}

impl Findings {
    fn of(comparison: &Comparison<'_>, with_patches: bool) -> Result<Self> {
        let described = |difference: &Difference| {
            Ok((difference.clone(), if with_patches { patch::of(comparison, difference)? } else { None }))
        };
        Ok(Self {
            verdict: comparison.verdict,
            differences: comparison.differences.iter().map(described).collect::<Result<_>>()?,
            problems_here: comparison.problems_here.clone(),
            problems_there: comparison.problems_there.clone(),
        })
    }

    fn conclusion(&self) -> String {
        let (word, meaning) = verdict(self.verdict);
        match self.differences.len() as u64 {
            0 => format!("No differences; {word}: {meaning}."),
            some => format!("{}; {word}: {meaning}.", count(some, "difference")),
        }
    }

    fn to_json(&self) -> Value {
        let change = |(difference, patch): &(Difference, Option<String>)| {
            let mut change = json!({ "change": word(&difference.change) });
            if let Change::Moved { from } = &difference.change {
                change = text::with_path(change, "from", &from.to_bytes());
            }
            if let Some(patch) = patch {
                change["patch"] = patch.as_str().into();
            }
            text::with_path(change, "path", &difference.path.to_bytes())
        };
        json!({
            "verdict": verdict(self.verdict).0,
            "changes": self.differences.iter().map(change).collect::<Value>(),
            "problems_here": problems_json(&self.problems_here),
            "problems_there": problems_json(&self.problems_there),
        })
    }
}

fn verdict(verdict: Verdict) -> (&'static str, &'static str) {
    match verdict {
        Verdict::Equal => ("equal", "both sides hold the same"),
        Verdict::Ahead => ("ahead", "only this side has changes"),
        Verdict::Behind => ("behind", "only the other side has changes"),
        Verdict::Diverged => ("diverged", "both sides have changes"),
        Verdict::Unrelated => ("unrelated", "the sides share no history"),
    }
}

fn word(change: &Change) -> &'static str {
    match change {
        Change::OnlyHere => "only-here",
        Change::OnlyThere => "only-there",
        Change::Modified => "modified",
        Change::Mode => "mode",
        Change::Type => "type",
        Change::Moved { .. } => "moved",
    }
}

fn line(Difference { path, change, here, there }: &Difference) -> String {
    let detail = match (change, here.first(), there.first()) {
        (Change::Moved { from }, ..) => format!(" (there: {from})"),
        (Change::Mode, Some(here), Some(there)) => format!(" ({:o} here, {:o} there)", here.mode, there.mode),
        (Change::Type, Some(here), Some(there)) => {
            format!(" ({} here, {} there)", text::kind(&here.value), text::kind(&there.value))
        }
        (_, Some(only), None) | (_, None, Some(only)) if only.value == ledger::Value::Directory => "/".into(),
        _ => String::new(),
    };
    format!("{:10}  {path}{detail}", word(change))
}
