//! `puente resolve --tool`: merging by hand, in the user's own program.
//!
//! The program needs the user's terminal, and may stay open for hours. So it runs in the user's process and
//! with the replica free. Before and after it come two short steps, which a server may run: one lays the
//! versions out on a *desk*, a directory in `.puente`, and the other takes the result from there.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::edited::Edited;
use super::{Context, Exit, Failure};
use crate::dag::{RelPath, STATE_DIR, printable};
use crate::error::{Doing, shown};
use crate::folder::Work;
use crate::folder::conflict::Conflict;
use crate::folder::history::Occasion;
use crate::folder::merging::{Inputs, extension, read_result, replace_all};
use crate::ledger::Entry;
use crate::merge::{self, MAX_SIZE, Refusal};

/// The first that is set names the program.
const VARIABLES: [&str; 3] = ["PUENTE_MERGE_TOOL", "VISUAL", "EDITOR"];
/// One line for each version on the desk, with its id and its replica. This replica's comes first.
const VERSIONS: &str = "versions";

pub struct Desk<'a> {
    dir: PathBuf,
    path: &'a RelPath,
}

impl<'a> Desk<'a> {
    pub fn new(folder: &Path, number: u64, path: &'a RelPath) -> Self {
        Self { dir: folder.join(STATE_DIR).join(format!("merge-{number:x}")), path }
    }

    fn file(&self, name: impl std::fmt::Display) -> PathBuf {
        self.dir.join(format!("{name}{}", extension(self.path)))
    }

    fn conflict(&self, work: &Work<'_>) -> Result<(Conflict, Entry), Failure> {
        let view = work.folder.store.view()?;
        let entry = view.tree().entry(self.path)?;
        if !entry.in_conflict() {
            return Err(Failure::new(format!("there is no conflict at {}; nothing was changed", self.path))
                .hint("--tool takes one file, and not its conflict copy; `puente conflicts` lists them"));
        }
        Ok((Conflict::at(&view, self.path.clone(), &entry)?, entry))
    }

    fn left(&self, reason: impl std::fmt::Display) -> Failure {
        Failure::new(format!("{}: not merged: {reason}", self.path)).exit(Exit::Differs)
    }

    /// Writes each version, and what each other one has in common with those before it. That is empty
    /// where no one ancestor is at hand.
    pub fn lay_out(&self, work: &Work<'_>) -> Result<(), Failure> {
        let ((conflict, entry), view) = (self.conflict(work)?, work.folder.store.view()?);
        let inputs = Inputs::new(work.folder, &view, std::slice::from_ref(self.path));
        let sides = inputs.sides(&conflict, &entry.register).map_err(|reason| self.left(reason))?;
        let write = || {
            DirBuilder::new().mode(0o700).create(&self.dir)?;
            fs::write(self.dir.join(VERSIONS), listing(&conflict))?;
            fs::write(self.file("ours"), &sides[0].bytes)?;
            let mut past = sides[0].past.clone();
            for (step, side) in (1..).zip(&sides[1..]) {
                let ancestor = |version| inputs.ancestor(self.path, version);
                let bases = past.bases(
                    &side.past,
                    |early, late| inputs.leads_to(early, late),
                    |it| ancestor(it).is_some(),
                );
                let base = bases
                    .ok()
                    .and_then(|all| {
                        Some(all.first()?.version).filter(|&one| all.iter().all(|it| it.version == one))
                    })
                    .and_then(ancestor);
                fs::write(self.file(format!("base-{step}")), base.unwrap_or_default())?;
                fs::write(self.file(format!("theirs-{step}")), &side.bytes)?;
                past = past.join(side.past.clone());
            }
            Ok::<_, io::Error>(())
        };
        Ok(write().doing(|| format!("write to {}", shown(&self.dir)))?)
    }

    /// Has the user merge in each other version in turn.
    pub fn hand_over(&self, context: &Context<'_>, tool: Option<&OsString>) -> Result<(), Failure> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let tool = tool.cloned().or_else(|| VARIABLES.into_iter().find_map(variable)).unwrap_or("vi".into());
        let failed = || format!("use {}", shown(&self.dir));
        let listing = fs::read_to_string(self.dir.join(VERSIONS)).doing(failed)?;
        let labels: Vec<_> = listing.lines().collect();
        for step in 1..labels.len() {
            let files = [format!("base-{step}"), "ours".into(), format!("theirs-{step}"), "merged".into()];
            let files = files.map(|name| self.file(name));
            if step > 1 {
                fs::copy(&files[3], &files[1]).doing(failed)?;
            }
            context.console.flush();
            let (outcome, has_work) =
                run_once(context, &tool, &files, [labels[0], labels[step]]).doing(failed)?;
            if let Err(reason) = outcome {
                if has_work || step > 1 {
                    return Err(self.left(reason).hint(self.whereabouts()));
                }
                self.clear();
                return Err(self.left(reason));
            }
        }
        Ok(())
    }

    pub fn whereabouts(&self) -> String {
        format!("your work is in {}", shown(&self.file("merged")))
    }

    /// Puts the result in the place of the versions, if those are still the ones that were laid out.
    pub fn take_up(&self, work: &Work<'_>) -> Result<Edited, Failure> {
        let ((conflict, _), failed) = (self.conflict(work)?, || format!("read {}", shown(&self.dir)));
        let laid_out = fs::read_to_string(self.dir.join(VERSIONS)).doing(failed)?;
        let ids = |listing: &str| {
            Vec::from_iter(listing.lines().filter_map(|it| it.rsplit(' ').next()).map(String::from))
        };
        if ids(&laid_out) != ids(&listing(&conflict))
            || conflict.variants.iter().any(|it| it.shown_at.is_none())
        {
            return Err(self.left("its versions changed while the tool was open"));
        }
        let merged = read_result(&self.file("merged")).doing(failed)?;
        let mut edited = Edited::default();
        edited.make(
            work,
            &[replace_all(&conflict, merged.into(), false)],
            None,
            &Occasion::command("resolve"),
        )?;
        Ok(edited)
    }

    /// What cannot be removed only takes space.
    pub fn clear(&self) {
        fs::remove_dir_all(&self.dir).ok();
    }
}

fn listing(conflict: &Conflict) -> String {
    let lines = conflict.variants.iter().map(|variant| {
        let replica = variant.commits.last().map_or("", |commit| &commit.name);
        format!("{replica} {}\n", variant.version.value.id())
    });
    lines.collect()
}

/// Returns why the result cannot be taken, if so, and whether the user changed it.
fn run_once(
    context: &Context<'_>,
    tool: &OsString,
    files: &[PathBuf; 4],
    labels: [&str; 2],
) -> io::Result<(Result<(), String>, bool)> {
    let (base, ours, theirs) = (fs::read(&files[0])?, fs::read(&files[1])?, fs::read(&files[2])?);
    let draft = merge::draft(&base, [&ours, &theirs], labels);
    let first = draft.as_ref().unwrap_or(&ours);
    fs::write(&files[3], first)?;
    // As git runs an editor, so that the variable may hold arguments.
    let mut script = tool.clone();
    if !tool.to_string_lossy().contains("MERGED") {
        script.push(r#" "$MERGED""#);
    }
    let variables = ["BASE", "LOCAL", "REMOTE", "MERGED"].into_iter().zip(files);
    let status =
        Command::new("sh").arg("-c").arg(script).envs(variables).current_dir(&context.start).status()?;
    let merged = read_result(&files[3])?;
    let outcome = match &draft {
        _ if !status.success() => {
            Err(format!("`{}` ended with {status}", printable(tool.as_encoded_bytes())))
        }
        _ if merged.len() as u64 > MAX_SIZE => Err(Refusal::OVERSIZED.to_string()),
        Err(refusal) if merged == ours => Err(format!("the tool changed nothing, and {refusal}")),
        _ if merge::has_markers([&ours, &theirs], &merged) => {
            Err("the result still has conflict markers".into())
        }
        _ => Ok(()),
    };
    Ok((outcome, merged != *first))
}
