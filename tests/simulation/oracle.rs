//! The judge. It shares no code with the scan, the merge or the planner, and reads no vector or record.
//!
//! It watches the disk to learn what the user did, and allows a scan to write only that. From then on,
//! a ledger must hold exactly the writes that it has heard of, less those whose successors it has heard of.

use std::collections::{BTreeMap, BTreeSet};

use puente::causal::{Dot, WriterId};
use puente::dag::{Hash, RelPath};
use puente::ledger::{Fact, Variant};

use crate::machine::{Books, Files, Item, Thing};

#[derive(Debug)]
pub struct Violation {
    pub rule: &'static str,
    pub detail: String,
}

pub type Verdict = Result<(), Violation>;

macro_rules! require {
    ($holds:expr, $rule:expr, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::oracle::Violation { rule: $rule, detail: format!($($detail)+) });
        }
    };
}
pub(crate) use require;

pub const LOST: &str = "a version was lost";
pub const LAST_COPY: &str = "the last copy of a live version was removed";
pub const RETURNED: &str = "a superseded version returned";

type Version = (RelPath, Thing, Dot);

#[derive(Default)]
struct Fate {
    /// The commits that superseded it.
    successors: Vec<Dot>,
    /// Some replica has collected this tombstone, so any ledger may lack it.
    collected: bool,
    /// The seat whose disk it was written on, for as long as that disk exists.
    author: Option<usize>,
    /// Some replica has dropped it, so that any disk may have had the last copy.
    dropped: bool,
}

#[derive(Default)]
pub struct Oracle {
    fates: BTreeMap<Version, Fate>,
    /// The commits that each writer, or a clone of it, has ever held.
    heard: BTreeSet<(WriterId, Dot)>,
    any_destroyed: bool,
}

/// What the oracle remembers of one replica. It is copied along with the replica.
#[derive(Clone)]
pub struct Witness {
    /// The disk as it is.
    pub files: Files,
    /// The disk as it would be without the user's changes since the last scan.
    base: Files,
    /// The replica was restored or gave up its ledger, so the next scan may not infer deletions.
    pub doubted: bool,
    writer: WriterId,
    versions: BTreeSet<Version>,
    /// The root and the number of commits when `versions` was last checked.
    checked: (Hash, usize),
}

/// The path that a conflict copy belongs to, or `None` if `place` is no copy.
pub fn copied_from(place: &RelPath) -> Option<RelPath> {
    let infix = |bytes: &[u8]| memchr::memmem::find(bytes, b".conflict-");
    place
        .sort_key()
        .contains(&b'.')
        .then(|| place.to_bytes())
        .and_then(|bytes| infix(&bytes).map(|end| RelPath::parse(&bytes[..end]).unwrap()))
}

fn path_of(place: &RelPath) -> RelPath {
    copied_from(place).unwrap_or_else(|| place.clone())
}

/// What a place stands for. `None` for a copy that is not there.
fn meaning(files: &Files, place: &RelPath) -> Option<Thing> {
    match files.get(place) {
        Some(Item { thing: Thing::File(0), .. }) if place.to_bytes().ends_with(b".deleted") => {
            Some(Thing::Gone)
        }
        Some(item) => Some(item.thing),
        None => copied_from(place).is_none().then_some(Thing::Gone),
    }
}

/// What `path` and its copies stand for, in order.
pub fn shown_at(files: &Files, path: &RelPath) -> Vec<Thing> {
    let copies = files.keys().filter(|place| copied_from(place).as_ref() == Some(path));
    let mut things: Vec<_> = copies.chain([path]).filter_map(|place| meaning(files, place)).collect();
    things.sort();
    things
}

/// The places that stand for something else in `after` than in `before`.
fn changes(before: &Files, after: &Files) -> Vec<(RelPath, Option<Thing>, Option<Thing>)> {
    let places: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let change = |place: &RelPath| (place.clone(), meaning(before, place), meaning(after, place));
    places.into_iter().map(change).filter(|(_, old, new)| old != new).collect()
}

fn versions_in(books: &Books) -> BTreeSet<Version> {
    let mut versions = BTreeSet::new();
    for (path, entry) in books.entries() {
        versions.extend(entry.register.writes().map(|(value, dot)| (path.clone(), Thing::of(value), dot)));
    }
    versions
}

fn stamp(books: &Books) -> (Hash, usize) {
    (books.state.ledger.state_hash(), books.memory.commits.len())
}

impl Witness {
    pub fn new(books: &Books) -> Self {
        let (files, base, versions) = Default::default();
        Self {
            files,
            base,
            doubted: false,
            writer: books.state.author.writer,
            versions,
            checked: stamp(books),
        }
    }

    /// Notices a replica that has started over with its peer's ledger. Its files are all new again.
    pub fn follow_adoption(&mut self, books: &Books) -> bool {
        let adopted = self.writer != books.state.author.writer;
        if adopted {
            let files = std::mem::take(&mut self.files);
            *self = Self { files, doubted: true, checked: Default::default(), ..Self::new(books) };
        }
        adopted
    }

    /// The distinct values in the register of `path`.
    pub fn live(&self, path: &RelPath) -> BTreeSet<Thing> {
        self.versions.iter().filter(|(at, ..)| at == path).map(|&(_, thing, _)| thing).collect()
    }

    pub fn versions(&self) -> impl Iterator<Item = (&RelPath, Thing)> {
        self.versions.iter().map(|(path, thing, _)| (path, *thing))
    }

    /// Judges what a drop did to the disk, and returns what it removed.
    pub fn dropped(&mut self, files: Files) -> Result<Vec<(RelPath, Thing)>, Violation> {
        let mut dropped = Vec::new();
        for (place, old, new) in changes(&self.files, &files) {
            let is_plain = matches!((old, new), (Some(Thing::File(_)), Some(Thing::Gone)))
                && self.live(&place) == old.into_iter().collect();
            require!(is_plain, "a drop touched more than a path's one live file", "{old:?} at {place}");
            self.base.remove(&place);
            dropped.extend(old.map(|old| (place, old)));
        }
        self.files = files;
        Ok(dropped)
    }

    /// Judges what Puente did to the disk.
    pub fn applied(&mut self, files: Files) -> Verdict {
        if files == self.files {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.files, files);
        let changed = changes(&before, &self.files);
        for (place, old, _) in &changed {
            let scanned = meaning(&self.base, place) == *old;
            require!(
                scanned || !old.is_some_and(Thing::is_leaf),
                "an unscanned edit was displaced",
                "{place}"
            );
        }
        for place in before.keys().chain(self.files.keys()) {
            match self.files.get(place) {
                now if now == before.get(place) => {}
                Some(item) => drop(self.base.insert(place.clone(), *item)),
                None => drop(self.base.remove(place)),
            }
        }
        for (place, old, new) in changed {
            let path = path_of(&place);
            let (live, shown) = (self.live(&path), shown_at(&self.base, &path));
            if let Some(new) = new.filter(|new| new.is_leaf()) {
                require!(live.contains(&new), "a dead version was put on the disk", "{new:?} at {place}");
            }
            if let Some(old) = old.filter(|old| old.is_leaf() && !shown.contains(old)) {
                require!(!live.contains(&old), "a live version was taken off the disk", "{old:?} at {place}");
                let arrived = live.iter().all(|thing| !thing.is_leaf() || shown.contains(thing));
                require!(arrived, "a file went before its successor came", "{old:?} at {place}, {live:?}");
            }
        }
        Ok(())
    }
}

impl Oracle {
    /// Judges what a scan wrote, and takes note of it.
    pub fn scanned(&mut self, seat: usize, witness: &mut Witness, books: &Books) -> Verdict {
        let doubted = std::mem::take(&mut witness.doubted);
        if witness.files == witness.base && !doubted {
            require!(stamp(books) == witness.checked, "a scan wrote although nothing had changed", "");
            return Ok(());
        }
        // What the user has replaced, and what they have put there.
        let (mut replaced, mut put) = (BTreeSet::new(), BTreeSet::new());
        let changed = changes(&witness.base, &witness.files);
        for (place, old, new) in &changed {
            let path = path_of(place);
            // Removing a copy restates the path.
            let kept = meaning(&witness.files, &path).filter(|_| new.is_none());
            replaced.extend([*old, kept].into_iter().flatten().map(|thing| (path.clone(), thing)));
            put.extend(new.or(kept).map(|thing| (path.clone(), thing)));
        }
        let now = versions_in(books);
        let is_new =
            |version: &&Version| version.2.writer == witness.writer && !witness.versions.contains(version);
        let added: Vec<_> = now.iter().filter(is_new).collect();
        for version @ (path, thing, _) in added.iter().copied() {
            let meant = put.contains(&(path.clone(), *thing)) && !(doubted && *thing == Thing::Gone);
            require!(meant, "a scan wrote what the user did not", "{thing:?} at {path}");
            self.fates.insert(version.clone(), Fate { author: Some(seat), ..Fate::default() });
        }
        for version @ (path, thing, _) in witness.versions.difference(&now) {
            let had = |thing| replaced.contains(&(path.clone(), thing));
            // A directory hides the tombstones in its register.
            let seen = had(*thing) || (*thing == Thing::Gone && had(Thing::Directory));
            require!(seen, "a scan superseded what its author never had", "{thing:?} at {path}");
            let successor = added.iter().find(|(at, ..)| at == path);
            require!(successor.is_some(), "a scan removed without adding", "{thing:?} at {path}");
            self.fates.get_mut(version).unwrap().successors.extend(successor.map(|(.., dot)| *dot));
        }
        for (place, old, new) in changed {
            let path = path_of(&place);
            let holds = |thing| now.iter().any(|(at, held, _)| *at == path && *held == thing);
            if let Some(new) = new.filter(|new| new.is_leaf()) {
                require!(holds(new), "a scan missed an edit", "{new:?} at {place}");
            }
            if let Some(old) =
                old.filter(|&old| old.is_leaf() && !doubted && !put.contains(&(path.clone(), old)))
            {
                require!(!holds(old), "a scan kept what the user replaced", "{old:?} at {place}");
            }
        }
        witness.base = witness.files.clone();
        Ok(())
    }

    pub fn note_heard(&mut self, witness: &Witness, books: &Books) {
        if stamp(books) != witness.checked {
            self.heard.extend(books.memory.commits.keys().map(|&dot| (witness.writer, dot)));
        }
    }

    /// Judges a ledger, whatever has happened to it.
    pub fn check(&mut self, witness: &mut Witness, books: &Books) -> Verdict {
        if stamp(books) == witness.checked {
            return Ok(());
        }
        self.note_heard(witness, books);
        (witness.versions, witness.checked) = (versions_in(books), stamp(books));
        let is_live = |version: &Version, fate: &Fate| {
            books.knows(version.2) && !fate.successors.iter().any(|&dot| books.knows(dot))
        };
        for version in &witness.versions {
            require!(
                self.fates.get(version).is_some_and(|fate| is_live(version, fate)),
                RETURNED,
                "{version:?}"
            );
        }
        for (version @ (path, thing, dot), fate) in &mut self.fates {
            if fate.collected || witness.versions.contains(version) || !is_live(version, fate) {
                continue;
            }
            require!(*thing == Thing::Gone && witness.live(path).is_empty(), LOST, "{version:?}");
            for (writer, member) in &books.state.ledger.members.0 {
                let told = member.is_retired() || self.heard.contains(&(*writer, *dot));
                require!(told, "a tombstone was collected too soon", "{path}, unknown to {}", member.name);
            }
            fate.collected = true;
        }
        Ok(())
    }

    /// Each version that `dropper` has removed is on another disk, unless some user has replaced it. A change
    /// that is not scanned yet does not count, since it will be such a replacement.
    pub fn dropped(&mut self, dropped: &[(RelPath, Thing)], dropper: &Witness, all: &[&Witness]) -> Verdict {
        for version @ (path, thing, _) in &dropper.versions {
            if dropped.contains(&(path.clone(), *thing)) {
                let fate = &self.fates[version];
                let kept = all.iter().any(|witness| shown_at(&witness.base, path).contains(thing));
                require!(kept || !fate.successors.is_empty() || self.any_destroyed, LAST_COPY, "{version:?}");
            }
        }
        // An equal write that the dropper had not heard of may be what is live in the end.
        let equal =
            self.fates.iter_mut().filter(|((path, thing, _), _)| dropped.contains(&(path.clone(), *thing)));
        equal.for_each(|(_, fate)| fate.dropped = true);
        Ok(())
    }

    pub fn disk_destroyed(&mut self, seat: usize) {
        self.any_destroyed = true;
        self.fates.values_mut().for_each(|fate| _ = fate.author.take_if(|author| *author == seat));
    }

    /// Judges replicas that have one ledger and nothing more to tell each other. Returns whether every
    /// live version still has its bytes, which only a destroyed disk can prevent.
    pub fn at_rest(&self, witnesses: &[&Witness], books: &Books) -> Result<bool, Violation> {
        let (first, mut whole) = (witnesses[0], true);
        for version @ (path, thing, _) in first.versions.iter().filter(|(_, thing, _)| thing.is_leaf()) {
            if !witnesses.iter().any(|witness| shown_at(&witness.files, path).contains(thing)) {
                let Fate { author, dropped, .. } = self.fates[version];
                require!(
                    author.is_none() || (dropped && self.any_destroyed),
                    "live bytes are on no disk",
                    "{version:?}"
                );
                whole = false;
            }
        }
        if !whole {
            return Ok(false);
        }
        let (expected, entries) = (expected_disk(first), books.entries());
        // A directory that returns after its register was collected keeps whatever mode it has on each disk.
        let is_modeless = |path: &RelPath| {
            let stated = |variant: &Variant| matches!(variant.fact, Fact::DirectoryMode(_));
            expected[path].contains(&Thing::Directory)
                && !entries[path].register.variants().iter().any(stated)
        };
        for witness in witnesses {
            let places = witness.files.keys().map(path_of);
            let disk: BTreeMap<_, _> =
                places.map(|path| (path.clone(), shown_at(&witness.files, &path))).collect();
            require!(disk == expected, "a disk does not show its ledger", "{disk:?} for {expected:?}");
            for path in expected.keys().filter(|path| !is_modeless(path)) {
                let items = [first, witness].map(|witness| witness.files.get(path));
                let comparable = items[0].map(|item| item.thing) == items[1].map(|item| item.thing);
                require!(!comparable || items[0] == items[1], "modes or mtimes differ", "{path}: {items:?}");
            }
        }
        Ok(true)
    }
}

/// What each path that exists should show, with its copies.
fn expected_disk(witness: &Witness) -> BTreeMap<RelPath, Vec<Thing>> {
    let mut paths: BTreeMap<RelPath, BTreeSet<Thing>> = BTreeMap::new();
    for (path, thing) in witness.versions().filter(|(_, thing)| *thing != Thing::Gone) {
        paths.entry(path.clone()).or_default().insert(thing);
        let above = std::iter::successors(path.split(), |(dir, _)| dir.split()).map(|(dir, _)| dir);
        above
            .filter(|dir| !dir.is_root())
            .for_each(|dir| _ = paths.entry(dir).or_default().insert(Thing::Directory));
    }
    for (path, things) in &mut paths {
        if !things.contains(&Thing::Directory) {
            things.extend(witness.live(path));
        }
    }
    paths.into_iter().map(|(path, things)| (path, things.into_iter().collect())).collect()
}
