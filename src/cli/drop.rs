//! `puente drop`

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::lenders::within_reach;
use super::roster::Roster;
use super::route::PEER_HELP;
use super::summary::Visit;
use super::text::{self, count, size};
use super::whereis::{check_files, locate_tops};
use super::{Context, Exit, Failure, Outcome, Stop, sync};
use crate::carry::{Dropped, Refusal};
use crate::causal::WriterId;
use crate::dag::RelPath;
use crate::folder::Work;
use crate::replica::Replica;

/// Free the space of files that another replica holds
///
/// A file is removed only once another replica has read its own copy and found it sound. It does not go to
/// history, it is no deletion, and it is not fetched again until `puente get` or `puente request`.
///
/// This syncs with the peers to ask them. A replica that is out of reach hears the question with the next
/// syncs or bundles; when its answer has come back, run the same command again.
#[derive(clap::Args)]
#[command(after_help = PEER_HELP)]
pub struct Args {
    /// Files, or directories of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Whom to ask; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<OsString>,
    /// Instead, stop waiting to drop these, so that other replicas may drop theirs
    #[arg(long, conflicts_with = "peers")]
    cancel: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

struct Run<'a> {
    context: &'a Context<'a>,
    replica: Replica,
    tops: Vec<RelPath>,
    dropped: Dropped,
    /// The replicas that have been asked in person.
    asked: BTreeSet<WriterId>,
    /// The peers that could not be.
    failures: Vec<Failure>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, tops) = locate_tops(context, &self.paths)?;
        context.defer_to_server(&replica)?;
        let (dropped, asked, failures) = Default::default();
        let mut run = Run { context, replica, tops, dropped, asked, failures };
        if self.cancel {
            return run.cancel(self.json);
        }
        let is_waiting = if run.intend()? {
            run.ask_and_drop(self.peers)?
        } else {
            run.drop_confirmed().map(|()| false)?
        };
        run.report(is_waiting, self.json)
    }
}

impl Run<'_> {
    fn work<T>(&self, job: impl FnOnce(&Work<'_>) -> Result<T, Failure>) -> Result<T, Stop> {
        Ok(self.context.work(&*self.context.hold(&self.replica)?, job)?)
    }

    fn withdraw(&self) -> Result<usize, Stop> {
        self.work(|work| self.tops.iter().map(|top| Ok(work.withdraw_intents(top)?)).sum())
    }

    fn cancel(&self, json: bool) -> Outcome {
        match self.withdraw()? {
            0 => {
                let failure = Failure::new("no drop is waiting there; nothing was changed");
                return Err(failure.hint("`puente status` lists those that are").into());
            }
            cancelled if json => self.context.console.json(&json!({ "cancelled": cancelled })),
            cancelled => self.context.console.out(format!("Cancelled {}.", count(cancelled as u64, "drop"))),
        }
        Ok(Exit::Done)
    }

    /// Returns whether there is any file to ask about.
    fn intend(&self) -> Result<bool, Stop> {
        self.work(|work| {
            work.scan(false)?;
            check_files(&work.folder.store.view()?, &self.tops)?;
            self.tops.iter().try_fold(false, |any, top| Ok(work.intend_to_drop(top)? > 0 || any))
        })
    }

    /// Returns whether the question stands, for replicas that have yet to hear it.
    fn ask_and_drop(&mut self, mut peers: Vec<OsString>) -> Result<bool, Stop> {
        if peers.is_empty() {
            peers.extend(within_reach(self.context, &self.replica)?.into_iter().map(|it| it.name.into()));
        }
        // A peer that takes nothing from us hears the question only as a sync ends.
        for _ in 0..2 {
            self.sync(&mut peers)?;
            self.drop_confirmed()?;
            if peers.is_empty()
                || !self.dropped.refused.iter().any(|it| matches!(it.1, Refusal::Unconfirmed(_)))
            {
                break;
            }
        }
        let state = self.work(|work| Ok(work.folder.store.view()?.state))?;
        let all_asked =
            state.ledger.members.awaited(state.author.writer).all(|(it, _)| self.asked.contains(&it));
        let unmet = self.replica.peers()?.iter().count() > self.asked.len();
        let is_waiting = (!all_asked || unmet) && self.dropped.refused.iter().any(|it| it.1.may_pass());
        if !is_waiting {
            self.withdraw()?;
        }
        // They learn what is gone from here, and that they need no longer hold back their own drops.
        self.sync(&mut peers).map(|()| is_waiting)
    }

    /// Leaves in `peers` those that answered.
    fn sync(&mut self, peers: &mut Vec<OsString>) -> Result<(), Stop> {
        for word in std::mem::take(peers) {
            let Visit { peer, outcome, .. } = sync::unannounced(self.context, &self.replica, &word)?;
            match outcome {
                Ok(report) => {
                    self.context.remark(None, &report.here.notices, &[]);
                    self.asked.extend(report.writer_there);
                    peers.push(word);
                }
                Err(failure) => {
                    self.failures.push(Failure { message: format!("{peer}: {}", failure.message), ..failure })
                }
            }
        }
        Ok(())
    }

    fn drop_confirmed(&mut self) -> Result<(), Stop> {
        let all: Vec<Dropped> = self.work(|work| {
            work.scan(false)?;
            self.tops.iter().map(|top| Ok(work.drop_confirmed(top)?)).collect()
        })?;
        self.dropped.refused.clear();
        self.dropped.problems.clear();
        for Dropped { files, refused, problems } in all {
            self.dropped.files.extend(files);
            self.dropped.refused.extend(refused);
            self.dropped.problems.extend(problems);
        }
        Ok(())
    }

    fn report(&self, is_waiting: bool, json: bool) -> Outcome {
        let (console, Dropped { files, refused, problems }) = (self.context.console, &self.dropped);
        let roster = self.work(|work| Ok(Roster::read(&self.replica, &work.folder.store.view()?.state)?))?;
        let refused = refused.iter().map(|(path, why)| (path, explain(*why, &roster, &self.asked)));
        let kept = Vec::from_iter(refused.chain(problems.iter().map(|it| (&it.path, it.cause.to_string()))));
        let bytes = files.iter().fold(0, |sum, (_, size, _)| size.saturating_add(sum));
        if json {
            let at = |path: &RelPath, object| text::with_path(object, "path", &path.to_bytes());
            let dropped = files
                .iter()
                .map(|(path, size, by)| at(path, json!({ "size": size, "confirmed_by": roster.name(*by) })));
            console.json(&json!({
                "dropped": dropped.collect::<Value>(),
                "bytes_freed": bytes,
                "kept": kept.iter().map(|(path, reason)| at(path, json!({ "reason": reason }))).collect::<Value>(),
                "waiting": is_waiting,
            }));
        } else if !files.is_empty() {
            let confirmers =
                Vec::from_iter(BTreeSet::from_iter(files.iter().map(|(.., by)| roster.name(*by))));
            let files = count(files.len() as u64, "file");
            console.out(format!(
                "Dropped {files} ({}), confirmed by {}.",
                size(bytes),
                confirmers.join(", ")
            ));
        } else if kept.is_empty() {
            console.out("Nothing to drop: this replica holds no file there that could go.");
        }
        if kept.is_empty() {
            return Ok(Exit::Done);
        }
        self.failures.iter().for_each(|failure| _ = failure.report(console));
        kept.iter().for_each(|(path, reason)| console.err(format!("kept: {path}: {reason}")));
        if is_waiting {
            console.err(
                "hint: the next syncs or bundles ask the other replicas to confirm their copies; \
                 when one has answered, run this command again, or give it up with --cancel",
            );
        }
        Ok(if files.is_empty() { Exit::Guarded } else { Exit::Incomplete })
    }
}

fn explain(refusal: Refusal, roster: &Roster, asked: &BTreeSet<WriterId>) -> String {
    match refusal {
        Refusal::InConflict => "it is in conflict; resolve that first".into(),
        Refusal::Ignored => "it is ignored here, so puente does not change it".into(),
        Refusal::HoldsRules => "without its rules, the files that it hides would be synced".into(),
        Refusal::OnlyCopy => "no other replica is known to hold this version, so this may be the last copy; \
                              `puente request PATH --to NAME` sends it to one"
            .into(),
        Refusal::AlsoDropping(holder) => format!(
            "{} holds the other copy, and wants to drop it too; one of the two must keep it",
            roster.name(holder)
        ),
        Refusal::Unconfirmed(holder) if asked.contains(&holder) => {
            format!(
                "{} could not confirm that its copy is sound; run `puente verify` there",
                roster.name(holder)
            )
        }
        Refusal::Unconfirmed(holder) => format!("{} has not confirmed its copy yet", roster.name(holder)),
        Refusal::NotAsked => {
            "it has changed, or too many files were asked about at once; drop it again".into()
        }
    }
}
