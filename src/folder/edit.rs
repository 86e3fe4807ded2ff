//! Edits that a command makes for the user: resolutions and restores.
//!
//! Their bytes are checked and put in the partial area, they are written to the ledger as a scan would
//! have written them, and the apply does the rest. So what they displace goes to history, and after a
//! crash each is either not made, or pending with its bytes at home.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::apply::{Applied, partial_name};
use super::checkout::{self, Finder, LARGE_FILE};
use super::history::{Kept, Occasion, slot_name};
use super::record::{ConflictCopy, CopyName, Record, Shown};
use super::select::pins;
use super::spot::{Area, Spot};
use super::supply::Supplier;
use super::writes::write_as;
use super::{Cause, Phase, Problem, Work, random, sys};
use crate::Result;
use crate::causal::Dot;
use crate::dag::{Domain, Hash, Name, Recipe, RelPath, Source, digest};
use crate::error::Doing;
use crate::ledger::{Content, Edits, Entry, Making, Value, Version};
use crate::store::{Durability, State, View};

/// Files are copied in blocks of this size, and one that is all zeros becomes a hole.
const BLOCK: u64 = 256 << 10;

/// Where the bytes of a version are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    History(Kept),
    Place(Spot),
    Bytes(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub path: RelPath,
    /// What the path is to show. It supersedes what the path shows now.
    pub version: Version,
    /// `None` if it has no bytes, they are at the path already, or a peer supplies them.
    pub origin: Option<Origin>,
    pub also: Superseded,
}

/// What a resolution supersedes besides the path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Superseded {
    pub copies: bool,
    pub pending: Vec<Value>,
    /// Whether the version is a driver's merge of all that it supersedes.
    pub by_driver: bool,
}

impl Edit {
    pub fn new(path: RelPath, version: Version, origin: Option<Origin>) -> Self {
        Self { path, version, origin, also: Superseded::default() }
    }

    /// The places as they are, and as they would be had the user made this edit by hand.
    fn as_seen_by_a_scan(&self, name: &Name, mut old: Record) -> (Record, Record) {
        let shown = |version| Shown::new(version, Default::default(), true);
        let mut new = Record { main: Some(shown(self.version.clone())), ..old.clone() };
        new.copies.retain(|_| !self.also.copies);
        old.copies.extend(self.also.pending.iter().map(|value| ConflictCopy {
            at: CopyName { name: name.clone(), aside: None },
            shown: shown(Version::bare(value.clone())),
        }));
        (old, new)
    }
}

/// The counter of this replica's last commit that a peer has heard of.
pub fn last_heard(state: &State) -> u64 {
    let me = state.author.writer;
    let others = state.ledger.members.0.iter().filter(|(writer, _)| **writer != me);
    others.map(|(_, member)| member.acknowledged.counter(me)).max().unwrap_or(0)
}

/// Tests for a deletion that was made here and that no peer has heard of.
pub fn unheard_deletion(state: &State) -> impl Fn(&Entry) -> bool + use<> {
    let (me, heard) = (state.author.writer, last_heard(state));
    let unheard = move |dot: Dot| dot.writer == me && dot.counter > heard;
    move |entry| entry.is_tombstone() && entry.register.writes().any(|(_, dot)| unheard(dot))
}

struct Gathered {
    /// Those of the large files.
    recipes: Vec<(Hash, Recipe)>,
    failed: HashMap<Hash, Cause>,
}

impl Work<'_> {
    /// Makes `edits`, which were planned after a scan under this `Work`. One whose bytes cannot be had
    /// is not made.
    pub fn edit(
        &self,
        edits: &[Edit],
        supplier: Option<&dyn Supplier>,
        occasion: &Occasion,
    ) -> Result<Applied> {
        let view = self.folder.store.view()?;
        self.progress.begin(Phase::Verifying);
        let Gathered { recipes, failed } = self.gather(&view, edits)?;
        let selection = self.selection()?;
        let cause = |edit: &Edit| {
            let was_directory =
                || checkout::record(&view, &edit.path).is_ok_and(|it| it.directory().is_some());
            let is_directory = || edit.version.value == Value::Directory || was_directory();
            if selection.has_ignores() && selection.ignores(&edit.path, is_directory()) {
                return Some(Cause::Ignored);
            }
            failed.get(&edit.version.value.content()?.hash).filter(|_| edit.origin.is_some()).cloned()
        };
        let problem = |edit: &Edit| Some(Problem { path: edit.path.clone(), cause: cause(edit)? });
        let refused: Vec<Problem> = edits.iter().filter_map(problem).collect();
        self.write_edits(&view, edits.iter().filter(|edit| cause(edit).is_none()), &recipes)?;
        drop(view);
        self.progress.begin(Phase::Transferring);
        let mut applied = self.apply(supplier, occasion)?;
        self.folder.name_obstacles(&mut applied.problems)?;
        applied.problems.extend(refused);
        Ok(applied)
    }

    /// Writes all of `edits` or none, for an apply that is under way.
    pub(super) fn write_all(&self, view: &View, edits: &[Edit]) -> Result<()> {
        let Gathered { recipes, failed } = self.gather(view, edits)?;
        match failed.into_values().next() {
            Some(cause) => Err(io::Error::other(cause.to_string())).doing(|| "stage a file"),
            None => self.write_edits(view, edits.iter(), &recipes),
        }
    }

    /// Puts the bytes where the apply looks first, durably.
    fn gather(&self, view: &View, edits: &[Edit]) -> Result<Gathered> {
        let deleted = edits.iter().filter(|edit| edit.version.value == Value::Tombstone && !edit.also.copies);
        let deleted: HashSet<&RelPath> = deleted.map(|edit| &edit.path).collect();
        let (mut recipes, mut failed, mut gathered) = (Vec::new(), HashMap::new(), HashSet::new());
        let mut areas = HashMap::new();
        for edit in edits {
            let Some((origin, content)) = edit.origin.as_ref().zip(edit.version.value.content()) else {
                continue;
            };
            // The apply renames a file that is leaving its own path.
            let moves = matches!(origin, Origin::Place(spot) if deleted.contains(&spot.dir.join(&spot.name)));
            if moves || !gathered.insert(content.hash) {
                continue;
            }
            self.progress.check()?;
            let mount = view.state.all_mounts().filter(|mount| edit.path.starts_with(mount)).last();
            let mount = mount.unwrap_or_default();
            if !areas.contains_key(&mount) {
                let area =
                    self.folder.ensure_area(&mount, Area::Partial).doing(|| "make room to stage files")?;
                areas.insert(mount.clone(), area);
            }
            let name = partial_name(content.hash);
            match areas[&mount].open_for_update(&name).and_then(|copy| self.copy(origin, content, &copy)) {
                Ok(recipe) => recipes.extend(recipe.map(|recipe| (content.hash, recipe))),
                Err(error) => {
                    areas[&mount].remove_file(&name).ok();
                    let full = error.kind() == io::ErrorKind::StorageFull;
                    let cause = if full { Cause::NoSpace } else { Cause::unreadable(error) };
                    failed.insert(content.hash, cause);
                }
            }
        }
        areas.values().try_for_each(|area| area.sync_file_system()).doing(|| "flush the staged files")?;
        Ok(Gathered { recipes, failed })
    }

    /// Returns the recipe, if the file is large.
    fn copy(&self, origin: &Origin, content: Content, copy: &File) -> io::Result<Option<Recipe>> {
        let duplicate = |original: File| match sys::reflink(copy, &original) {
            true => Ok(()),
            false => copy_with_holes(&original, copy, content.size),
        };
        // ext4 writes a file out when it is closed, if it was ever cut to nothing.
        if copy.metadata()?.len() > 0 {
            copy.set_len(0)?;
        }
        match origin {
            Origin::History(kept) => {
                duplicate(self.folder.open_batch(&kept.batch)?.open_file(&slot_name(kept.slot))?)
            }
            Origin::Place(spot) => duplicate(self.folder.open_spot(spot)?),
            Origin::Bytes(bytes) => copy.write_all_at(bytes, 0),
        }?;
        copy.set_len(content.size)?;
        let read = digest(copy, content.size, &|bytes| self.progress.advance(0, bytes))?;
        if read.id != content.hash {
            return Err(io::Error::other("the bytes that were kept of this version have changed"));
        }
        Ok(read.recipe.filter(|_| content.size > LARGE_FILE))
    }

    pub(super) fn write_edits<'e>(
        &self,
        view: &View,
        edits: impl Iterator<Item = &'e Edit>,
        recipes: &[(Hash, Recipe)],
    ) -> Result<()> {
        let (mut writes, mut finder, mut files) = (Edits::default(), Finder::default(), Vec::new());
        for (edit, (dir, name)) in edits.filter_map(|edit| Some((edit, edit.path.split()?))) {
            let record = finder.find(view, &dir, &name)?.cloned().unwrap_or_default();
            let places = edit.as_seen_by_a_scan(&name, record);
            let making = if edit.also.by_driver { Making::Merge } else { Making::Edit };
            writes.add(&dir, [(name, (making, places))]);
            files.extend(edit.version.value.content().map(|content| (&edit.path, content.size)));
        }
        self.folder.store.write(Durability::Now, |txn, state| {
            recipes.iter().try_for_each(|(hash, recipe)| checkout::put_recipe(txn, *hash, recipe))?;
            files.iter().try_for_each(|(path, size)| pins::keep(txn, &self.rules.wants, path, *size))?;
            let commit = state.author.next(Domain::Stamp.hash(&random()?.to_be_bytes()), sys::now().seconds);
            let (is_unheard, files) = (unheard_deletion(state), state.ledger.tally().files);
            let mut returned = 0;
            state.ledger.write(
                txn,
                &mut state.author,
                &commit,
                writes,
                |_, _, entry, (making, (old, new))| {
                    returned += u64::from(is_unheard(entry) && new.value().is_some_and(Value::is_leaf));
                    write_as(making, entry, commit.dot, &old, new);
                },
            )?;
            // Undoing a first sync would empty every peer, so the guard counts these deletions too.
            let deleted = (files + returned).saturating_sub(state.ledger.tally().files);
            state.count_deletions(files, deleted, returned);
            Ok(())
        })
    }
}

fn copy_with_holes(from: &File, to: &File, size: u64) -> io::Result<()> {
    let (mut block, mut next) = (Vec::new(), 0);
    while let Some(offset) = from.next_data(next)?.filter(|&offset| offset < size) {
        next = size.min(offset + BLOCK);
        block.clear();
        sys::read_range(from, offset, (next - offset) as usize, &mut block)?;
        if block.iter().any(|&byte| byte != 0) {
            to.write_all_at(&block, offset)?;
        }
    }
    Ok(())
}
