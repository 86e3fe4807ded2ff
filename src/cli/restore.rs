//! `puente restore`

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::edited::Edited;
use super::lenders::Lenders;
use super::naming::{self, TIME_HELP, by_prefix};
use super::text::{count, local_time};
use super::{Context, Exit, Failure, Outcome, Stop};
use crate::dag::RelPath;
use crate::folder::history::rewind::{self, Extent, Hindrance, Rewind};
use crate::folder::history::{Occasion, label};
use crate::folder::revive::Deleted;
use crate::folder::supply::Supplier;
use crate::folder::{Work, checkout};
use crate::ledger::{Tree, Value};
use crate::replica::Replica;
use crate::{Error, Result};

/// Bring back files that were overwritten or deleted, or undo a sync
///
/// Files that were deleted here since the last sync come back from a peer. If there are none, PATH gets
/// back from history what the last sync to displace anything there displaced; the whole folder gets
/// back only deleted files that way. A restore is an edit like any other: what it replaces goes to
/// history, and the next sync spreads it. An ID may be shortened to a prefix that no other has.
#[derive(clap::Args)]
#[command(after_help = TIME_HELP)]
pub struct Args {
    /// A file or a directory [default: the working directory, or with --sync, the whole folder]
    path: Option<PathBuf>,
    /// Bring back this version, as in `puente log PATH`
    #[arg(long, value_name = "ID", group = "which", requires = "path")]
    version: Option<String>,
    /// Take back all that syncs have changed there since this time
    #[arg(long, value_name = "TIME", group = "which", requires = "path", value_parser = naming::time)]
    at: Option<Timestamp>,
    /// Undo this sync, as in `puente log`, except where a path has changed since
    #[arg(long, value_name = "ID", group = "which")]
    sync: Option<String>,
    /// Whom to ask for files that are missing; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER", conflicts_with = "which")]
    peers: Vec<OsString>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, path) = naming::locate(context, self.path.as_deref().unwrap_or(Path::new(".")))?;
        context.defer_to_server(&replica)?;
        let path = if self.path.is_none() && self.sync.is_some() { RelPath::ROOT } else { path };
        let occasion = Occasion::command(rewind::RESTORE);
        let mut restore =
            Restore { context, replica, path, occasion, edited: Edited::default(), copied: BTreeSet::new() };
        let mut exit = Exit::Done;
        if self.version.is_some() || self.at.is_some() || self.sync.is_some() {
            context.work(&*context.hold(&restore.replica)?, |work| {
                context.remark(None, &work.scan(false)?.notices, &[]);
                Ok(restore.make(work, self.chosen(work, &restore.path)?)?)
            })?;
        } else {
            exit = restore.last_lost(&self.peers)?;
        }
        let Restore { mut edited, replica, path, mut copied, .. } = restore;
        if !edited.paths.is_empty() {
            // A file that has the name of a directory above the path has had to make way.
            copied.extend(path.ancestors().skip(1));
        }
        let state = {
            let held = context.hold(&replica)?;
            let view = held.folder.store.view()?;
            edited.check_outcome(&view, copied)?;
            view.state
        };
        if edited.is_empty() && !self.json && exit == Exit::Done {
            context.console.out(format!("{path} is like that already."));
        }
        let exit = exit.max(edited.report(context, "restored", self.json));
        if replica.rules()?.guard.check(&state).is_err() {
            let gone = count(state.deleted, "file");
            context.console.err(format!("notice: with {gone} gone, the next sync needs --allow-mass-delete"));
        }
        Ok(exit)
    }

    fn chosen(&self, work: &Work<'_>, path: &RelPath) -> Result<Rewind, Failure> {
        let (folder, view) = (work.folder, work.folder.store.view()?);
        let mut episodes = folder.episodes()?;
        let changes = |episodes: &[_]| rewind::changes_in(folder, episodes, path);
        if let Some(prefix) = &self.sync {
            let episode = by_prefix(
                "sync in history",
                prefix,
                episodes.into_iter().map(|it| (label(it.occasion.id), it)),
            )
            .map_err(|failure| failure.hint("`puente log` lists the syncs"))?;
            return Ok(rewind::rewind(&view, changes(&[episode])?, path, Extent::Untouched)?);
        }
        if let Some(prefix) = &self.version {
            let kept = rewind::versions(changes(&episodes)?, path).into_iter();
            let edit = by_prefix(
                &format!("kept version of {path}"),
                prefix,
                kept.map(|it| (it.version.value.id().to_string(), it)),
            )
            .map_err(|failure| failure.hint("`puente log PATH` shows which versions are kept"))?;
            return Ok(Rewind { edits: vec![edit], ..Rewind::default() });
        }
        let at = self.at.unwrap_or_default();
        // A time from the log is cut to the second, and should name the state just before that sync.
        episodes.retain(|episode| i128::from(episode.occasion.id) >= at.as_microsecond().into());
        let rewind = rewind::rewind(&view, changes(&episodes)?, path, Extent::Everything)?;
        if rewind.edits.iter().any(|edit| edit.path == *path && edit.version.value == Value::Tombstone) {
            return Err(Failure::new(format!(
                "{path} was not here at {}; nothing was changed",
                local_time(at)
            ))
            .hint("`puente log PATH` shows when it came"));
        }
        Ok(rewind)
    }
}

struct Restore<'a> {
    context: &'a Context<'a>,
    replica: Replica,
    path: RelPath,
    occasion: Occasion,
    edited: Edited,
    /// Paths that may be left with a conflict copy.
    copied: BTreeSet<RelPath>,
}

impl Restore<'_> {
    fn make(&mut self, work: &Work<'_>, Rewind { mut edits, hindered, copied }: Rewind) -> Result<()> {
        self.copied.extend(copied);
        for (path, hindrance) in hindered {
            let reason = match hindrance {
                Hindrance::ChangedSince => {
                    "left alone, because it has changed since; --version or --at replaces it"
                }
                Hindrance::NotKept => "history no longer has that version; a peer's history may",
            };
            self.edited.problems.insert(path, reason.to_owned());
        }
        if edits.is_empty() {
            return Ok(());
        }
        edits.extend(rewind::parents(work.folder, &work.folder.store.view()?, &self.path)?);
        self.edited.make(work, &edits, None, &self.occasion)
    }

    /// Tries in turn: deletions that no peer has heard of, history, and any deletion that a peer has
    /// not carried out yet.
    fn last_lost(&mut self, peers: &[OsString]) -> Result<Exit, Stop> {
        let (context, lenders) = (self.context, Lenders::new(self.context, &self.replica, peers)?);
        let (unheard, is_leaf) = context.work(&*context.hold(&self.replica)?, |work| Ok(self.look(work)?))?;
        let mut exit = Exit::Done;
        if unheard || !self.edited.problems.is_empty() {
            exit = lenders.ask(|work, theirs, supplier| self.borrow(work, theirs, supplier, true))?;
        }
        // An older version is no answer for a whole directory while a peer may have the last.
        if self.edited.paths.is_empty() && (exit == Exit::Done || is_leaf) {
            let deleted = context.work(&*context.hold(&self.replica)?, |work| {
                let view = work.folder.store.view()?;
                self.make(work, rewind::last_displaced(work.folder, &view, &self.path)?)?;
                Ok(!Deleted::find(&view, &self.path, false)?.is_empty())
            })?;
            if self.edited.paths.is_empty() && deleted && exit == Exit::Done {
                exit = lenders.ask(|work, theirs, supplier| self.borrow(work, theirs, supplier, false))?;
            }
        }
        match (self.edited.paths.is_empty(), self.edited.problems.is_empty()) {
            (false, true) => Ok(Exit::Done),
            (true, true) if exit == Exit::Done => Err(Failure::new(format!(
                "neither history nor a peer has anything to bring back at {}",
                self.path
            ))
            .hint("`puente log` shows what is kept; --at, --sync and --peer look further")
            .into()),
            _ => Ok(exit),
        }
    }

    /// Takes back the deletions that no scan has recorded. Returns whether there are recorded ones that
    /// no peer has heard of, and whether the path has nothing beneath it.
    fn look(&mut self, work: &Work<'_>) -> Result<(bool, bool)> {
        work.revive(&self.path)?;
        match work.scan(false) {
            Ok(scanned) => drop(self.context.remark(None, &scanned.notices, &[])),
            // It holds what is missing elsewhere in the folder, which may be restored next.
            Err(Error::MassDelete { .. }) => {}
            Err(error) => return Err(error),
        }
        let view = work.folder.store.view()?;
        for pending in work.pending()?.into_iter().filter(|pending| pending.path.starts_with(&self.path)) {
            let version = view.tree().entry(&pending.path)?.versions().into_iter().next();
            if let (None, Some(version)) = (checkout::record(&view, &pending.path)?.main, version) {
                self.edited.paths.insert(pending.path, version.value);
            }
        }
        if !self.edited.paths.is_empty() {
            self.edited.make(work, &[], None, &self.occasion)?;
        }
        Ok((
            !Deleted::find(&view, &self.path, true)?.is_empty(),
            view.tree().entry(&self.path)?.child.is_none(),
        ))
    }

    /// Returns whether nothing is left to ask another peer for.
    fn borrow(
        &mut self,
        work: &Work<'_>,
        theirs: Tree<'_>,
        supplier: Option<&dyn Supplier>,
        only_unheard: bool,
    ) -> Result<bool> {
        let deleted = || Deleted::find(&work.folder.store.view()?, &self.path, only_unheard);
        self.edited.problems.retain(|path, _| !self.edited.paths.contains_key(path));
        self.edited.make(work, &deleted()?.held_in(theirs, &self.path)?, supplier, &self.occasion)?;
        Ok(self.edited.problems.is_empty() && deleted()?.is_empty())
    }
}
