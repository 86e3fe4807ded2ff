//! A replica whose disk is a map. What a change means, and what to do about it, is decided by Puente's
//! own code; only looking at the disk and renaming on it are modelled.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::rc::Rc;

use puente::carry::Live;
use puente::carry::drops::Intent;
use puente::causal::{Author, Commit, WriterId};
use puente::dag::{Domain, RelPath};
use puente::folder::pending::Effect;
use puente::folder::plan::{Step, plan};
use puente::folder::record::{COPY_MODE, CopyName, Record, Shown};
use puente::folder::scan::{Belief, Found, is_intact, judge};
use puente::folder::select::Wants;
use puente::folder::sys::Fingerprint;
use puente::folder::writes::write_changes;
use puente::ledger::{Edits, Entry, Memory, Timestamp, Value, Version};
use puente::store::{State, Trust};

use crate::machine::{Books, Files, Item, Machine, Thing, Update, WholeSession};
use crate::partial::Wish;

/// Tampers with what goes into the ledger or comes out of it, to show that the oracle notices.
pub trait Fault {
    fn committing(_commit: &mut Commit) {}

    /// The intents that keep a replica from confirming.
    fn heeded(intents: &[Intent]) -> &[Intent] {
        intents
    }

    fn updating(books: &mut Books, update: &Update<'_>) -> puente::Result<()> {
        update.run(&mut books.memory, &mut books.state)
    }
}

pub struct Sound;
impl Fault for Sound {}

#[derive(Clone, Copy)]
struct Inode {
    item: Item,
    number: u64,
    ctime: i64,
}

impl Inode {
    fn print(&self) -> Fingerprint {
        let (mtime, ctime) = (seconds(self.item.mtime), seconds(self.ctime));
        Fingerprint { size: 0, mtime, ctime, inode: self.number, mode: self.item.mode }
    }
}

fn seconds(seconds: i64) -> Timestamp {
    Timestamp { seconds, nanos: 0 }
}

pub struct Model<F = Sound> {
    disk: BTreeMap<RelPath, Inode>,
    /// Ticks at each change to the disk.
    clock: i64,
    books: Rc<Books>,
    checkout: BTreeMap<RelPath, Record>,
    /// The time of the last scan. With no change since, the next has nothing to do.
    scanned_at: i64,
    applied: bool,
    restored: bool,
    wants: Wants,
    dropped: BTreeSet<RelPath>,
    intents: Vec<Intent>,
    fault: PhantomData<F>,
}

fn place_of(path: &RelPath, copy: Option<&CopyName>) -> RelPath {
    copy.map_or_else(|| path.clone(), |copy| path.split().unwrap().0.join(&copy.name))
}

impl<F: Fault> Model<F> {
    fn tick(&mut self) -> i64 {
        self.clock += 1;
        self.clock
    }

    fn beneath(&self, place: &RelPath) -> impl Iterator<Item = &RelPath> {
        self.disk.range(place..).map(|(at, _)| at).take_while(|at| at.starts_with(place))
    }

    fn look(&self, place: &RelPath, old: Option<&Shown>, is_copy: bool) -> Found {
        let Some(inode) = self.disk.get(place) else { return Found::Gone };
        let (Item { thing, mode, mtime }, print) = (inode.item, inode.print());
        let emptied = |old: &Shown| old.kept && self.beneath(place).count() == 1;
        if old.is_some_and(|old| old.print == print && !emptied(old)) {
            return Found::Unchanged;
        }
        if is_copy && thing == Thing::File(0) && old.is_some_and(|old| *old.value() == Value::Tombstone) {
            return Found::Present(Shown::new(Version::ABSENT, print, true));
        }
        let chmodded = |old: &&Shown| old.print.mode != mode || old.value().content().is_none();
        let mode = old.filter(|old| is_copy && !chmodded(old)).map_or(mode, |old| old.version.mode);
        Found::Present(Shown::new(Version { value: thing.value(), mode, mtime: seconds(mtime) }, print, true))
    }

    fn belief(&self) -> Belief {
        let intact = |(path, record): (&RelPath, &Record)| match self.look(path, None, false) {
            Found::Present(new) if new.value().is_leaf() && is_intact(record.main.as_ref(), &new) => {
                Some(new.print.ctime)
            }
            _ => None,
        };
        match self.books.state.trust {
            Trust::Adopting => Belief::None,
            _ if self.restored => {
                Belief::EditsFrom(self.checkout.iter().filter_map(intact).max().unwrap_or_default())
            }
            _ => Belief::Full,
        }
    }

    /// Whether the place is as its record says, so that it may be changed.
    fn is_as_recorded(&self, place: &RelPath, old: Option<&Shown>, is_copy: bool) -> bool {
        let old = old.filter(|old| is_copy || *old.value() != Value::Tombstone);
        self.disk.get(place).map(Inode::print) == old.map(|old| old.print)
    }

    fn holds(&self, value: &Value, path: &RelPath) -> bool {
        let places = self.checkout.get(path).into_iter().flat_map(Record::places);
        places.filter(|(_, shown)| shown.value() == value).any(|(copy, _)| {
            self.disk.get(&place_of(path, copy)).is_some_and(|inode| inode.item.thing == Thing::of(value))
        })
    }

    fn records(&self, live: Live<'_>) -> bool {
        self.checkout.get(live.path).is_some_and(|record| record.contents().any(|it| it == live.content))
    }

    fn wants(&self, value: &Value, path: &RelPath) -> bool {
        let is_wanted = |size| self.wants.wants(path, size) && !self.dropped.contains(path);
        value.content().is_none_or(|content| is_wanted(content.size)) || self.holds(value, path)
    }

    fn stage(&mut self, place: &RelPath, version: Version, is_copy: bool) -> Shown {
        let thing = match Thing::of(&version.value) {
            Thing::Gone if !is_copy => return Shown::absent(),
            Thing::Gone => Thing::File(0),
            thing => thing,
        };
        self.put(
            place,
            Item::new(thing, if is_copy { COPY_MODE } else { version.mode }, version.mtime.seconds),
        );
        Shown::new(version, self.disk[place].print(), true)
    }

    /// Returns whether the step was taken.
    fn take(&mut self, path: &RelPath, record: &mut Record, step: Step) -> bool {
        let (copy, version) = match step {
            Step::Forget => {
                let nothing_left = record.copies.is_empty() && record.value() == Some(&Value::Tombstone);
                record.main.take_if(|_| nothing_left);
                return true;
            }
            Step::Show(ref version) | Step::Adjust(ref version) => (None, Some(version.clone())),
            Step::RemoveCopy(ref at) => (Some(at.clone()), None),
            Step::AddCopy(ref version) => {
                let (name, tag) = (path.split().unwrap().1, self.tick().to_string());
                let name = CopyName::spell(&name, "peer", &tag, version.value == Value::Tombstone);
                (Some(CopyName { name, aside: None }), Some(version.clone()))
            }
        };
        let place = place_of(path, copy.as_ref());
        if !self.is_as_recorded(&place, record.place(copy.as_ref()), copy.is_some()) {
            return false;
        }
        if !matches!(step, Step::Adjust(_)) {
            if self.beneath(&place).count() > 1 {
                record.main.as_mut().unwrap().kept = true;
                return false;
            }
            self.remove(&place);
        }
        let shown = version.map(|version| self.stage(&place, version, copy.is_some()));
        record.set_place(copy.as_ref(), shown);
        true
    }

    /// Takes the steps for one name while `fuel` lasts. Returns whether none is left.
    fn settle(&mut self, path: &RelPath, entry: &Entry, source: &Self, fuel: &mut usize) -> bool {
        let mut record = self.checkout.get(path).cloned().unwrap_or_default();
        if plan(entry, &record, |value| self.wants(value, path)).is_empty() {
            return true;
        }
        let at_home = |value| self.disk.values().any(|inode| inode.item.thing == value);
        let have = |value: &Value| {
            let is_there =
                value.content().is_none() || at_home(Thing::of(value)) || source.holds(value, path);
            is_there && self.wants(value, path)
        };
        let steps = plan(entry, &record, have);
        let dir = path.split().unwrap().0;
        let recorded = self.checkout.get(&dir).and_then(Record::directory).map(|shown| shown.print.inode);
        let reachable =
            dir.is_root() || self.disk.get(&dir).is_some_and(|inode| Some(inode.number) == recorded);
        if !steps.is_empty() && Effect::of(&record, &steps).is_none() {
            record.main = (!steps.contains(&Step::Forget)).then(Shown::absent);
        } else if reachable {
            for step in steps {
                if *fuel == 0 || !self.take(path, &mut record, step) {
                    break;
                }
                *fuel -= 1;
            }
        }
        self.checkout.insert(path.clone(), record);
        plan(entry, &self.checkout[path], |value| self.wants(value, path)).is_empty()
    }
}

impl<F: Fault> Machine for Model<F> {
    const WHOLE_SESSION: Option<WholeSession<Self>> = None;

    fn new(name: &str, unique: u64) -> Self {
        let state = State::new(Author { writer: WriterId(unique), name: name.to_owned(), last: None }, 0);
        let books = Rc::new(Books { state, memory: Memory::default() });
        let (disk, checkout, wants, dropped, intents, fault) = Default::default();
        Self {
            disk,
            clock: 0,
            books,
            checkout,
            scanned_at: 0,
            applied: true,
            restored: false,
            wants,
            dropped,
            intents,
            fault,
        }
    }

    fn restored(&self) -> Self {
        let mut copy = Self { restored: true, intents: Vec::new(), ..self.cloned().unwrap() };
        for (place, inode) in &self.disk {
            let now = copy.tick();
            copy.disk.insert(place.clone(), Inode { number: now as u64, ctime: now, ..*inode });
        }
        copy
    }

    fn cloned(&self) -> Option<Self> {
        Some(Self {
            disk: self.disk.clone(),
            books: self.books.clone(),
            checkout: self.checkout.clone(),
            wants: self.wants.clone(),
            dropped: self.dropped.clone(),
            intents: self.intents.clone(),
            ..*self
        })
    }

    fn files(&self) -> Files {
        self.disk.iter().map(|(place, inode)| (place.clone(), inode.item)).collect()
    }

    fn put(&mut self, place: &RelPath, item: Item) {
        let ctime = self.tick();
        let number = self.disk.get(place).map_or(ctime as u64, |old| old.number);
        self.disk.insert(place.clone(), Inode { item, number, ctime });
    }

    fn remove(&mut self, place: &RelPath) {
        self.tick();
        self.disk.retain(|at, _| !at.starts_with(place));
    }

    fn rename(&mut self, from: &RelPath, to: &RelPath) {
        let ctime = self.tick();
        for place in self.beneath(from).cloned().collect::<Vec<_>>() {
            let inode = self.disk.remove(&place).unwrap();
            let inode = if place == *from { Inode { ctime, ..inode } } else { inode };
            self.disk.insert(to.concat(&place.strip_prefix(from).unwrap()), inode);
        }
    }

    fn books(&self) -> Rc<Books> {
        self.books.clone()
    }

    fn is_applied(&self) -> bool {
        self.applied
    }

    fn scan(&mut self, unique: u64) {
        let belief = self.belief();
        if belief == Belief::Full && self.scanned_at == self.clock {
            return;
        }
        let mut paths: BTreeSet<_> = self.disk.keys().chain(self.checkout.keys()).collect();
        for (path, record) in &self.checkout {
            record.copies.iter().for_each(|copy| _ = paths.remove(&place_of(path, Some(&copy.at))));
        }
        let (mut edits, mut changed) = (Edits::default(), belief != Belief::Full);
        for path in paths {
            let ((dir, name), record) =
                (path.split().unwrap(), self.checkout.get(path).cloned().unwrap_or_default());
            let main = self.look(path, record.main.as_ref(), false);
            let copies =
                record.copies.iter().map(|c| self.look(&place_of(path, Some(&c.at)), Some(&c.shown), true));
            let copies = copies.collect();
            if let Some(found) = judge(belief, name, record, main, copies) {
                edits.add(&dir, [(found.name, (found.old, found.new))]);
                changed = true;
            }
        }
        (self.scanned_at, self.restored) = (self.clock, false);
        if !changed {
            return;
        }
        let Books { state, memory } = Rc::make_mut(&mut self.books);
        let mut commit = state.author.next(Domain::Stamp.hash(&unique.to_le_bytes()), 0);
        F::committing(&mut commit);
        let written =
            state.ledger.write(memory, &mut state.author, &commit, edits, |dir, name, entry, (old, new)| {
                self.checkout.insert(dir.join(name), write_changes(entry, commit.dot, &old, new));
            });
        written.unwrap();
        (state.trust, self.applied) = (Trust::Full, false);
    }

    fn update(&mut self, update: &Update<'_>) -> puente::Result<()> {
        let books = Rc::make_mut(&mut self.books);
        F::updating(books, update)?;
        self.applied &= std::mem::take(&mut books.memory.touched).is_empty();
        Ok(())
    }

    fn apply(&mut self, source: &Self, fuse: Option<usize>) {
        if self.applied || !self.books.state.may_apply() {
            return;
        }
        let mut entries = self.books.entries();
        self.checkout.retain(|_, record| !record.is_empty());
        self.checkout.keys().for_each(|path| _ = entries.entry(path.clone()).or_default());
        // A directory is made before what is in it, and removed after.
        let (leaving, others): (Vec<_>, Vec<_>) = entries.iter().partition(|(path, entry)| {
            !entry.is_directory()
                && self.checkout.get(path).is_some_and(|record| record.directory().is_some())
        });
        let mut fuel = fuse.unwrap_or(usize::MAX);
        self.applied = true;
        for (path, entry) in others.into_iter().chain(leaving.into_iter().rev()) {
            self.applied &= self.settle(path, entry, source, &mut fuel);
        }
    }

    fn tend(&mut self) {
        let mut books = (*self.books).clone();
        let verified = &mut |live: Live<'_>| Ok(self.holds(&Value::File(live.content), live.path));
        books.post_drops(
            &self.intents,
            F::heeded(&self.intents),
            &mut |live| Ok(self.records(live)),
            verified,
        );
        self.books = books.into();
    }

    fn grant(&mut self, wish: &Wish, unique: u64) {
        match wish {
            Wish::Want(wants) => self.wants = wants.clone(),
            Wish::Intend(top) => {
                let intent = Intent::new(self.books.known(), top, unique, &mut |it| Ok(self.records(it)));
                self.intents.retain(|other| other.top != *top);
                self.intents.push(intent.unwrap());
            }
            Wish::Drop => {
                let alone = |live: Live<'_>| self.records(live) && self.checkout[live.path].copies.is_empty();
                for path in Vec::from_iter(self.intents.iter().flat_map(|it| self.books.confirmed(it, alone)))
                {
                    self.remove(&path);
                    self.checkout.remove(&path);
                    self.dropped.insert(path);
                }
            }
            Wish::Withdraw => self.intents.clear(),
            Wish::Get => self.dropped.clear(),
        }
        self.applied = false;
        self.tend();
    }
}
