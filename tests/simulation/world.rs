//! Some replicas and their user. The oracle looks after everything that Puente does.

use std::rc::Rc;

use puente::dag::RelPath;

use crate::bundles::Bundle;
use crate::exchange::{Offered, Session};
use crate::history::Dice;
use crate::machine::{Files, Item, Machine, Manner, Thing, Update};
use crate::oracle::{Oracle, Verdict, Violation, Witness, copied_from, require};

/// Passes over all replicas in which they must come to rest. Content may need two to get through the
/// hub, and acknowledgements and collection take one more each.
const MAX_PASSES: usize = 8;

/// A replica, with what the oracle remembers of it.
pub struct Seat<M> {
    pub machine: M,
    pub witness: Witness,
}

impl<M: Machine> Seat<M> {
    pub fn new(seat: usize, unique: u64) -> Self {
        let machine = M::new(&format!("r{seat}"), unique);
        Self { witness: Witness::new(&machine.books()), machine }
    }

    pub fn restored(&self) -> Self {
        let mut witness = self.witness.clone();
        witness.doubted = true;
        Self { machine: self.machine.restored(), witness }
    }

    pub fn cloned(&self) -> Self {
        let cloned = self.machine.cloned().map(|machine| Self { machine, witness: self.witness.clone() });
        cloned.unwrap_or_else(|| self.restored())
    }

    /// The user changes the disk.
    pub fn by_hand(&mut self, change: impl FnOnce(&mut M)) {
        change(&mut self.machine);
        self.witness.files = self.machine.files();
    }

    /// Replaces the folder's files with `files`, leaving out conflict copies.
    pub fn fill(&mut self, files: &Files) {
        self.by_hand(|machine| {
            machine.files().keys().for_each(|place| machine.remove(place));
            let ordinary = files.iter().filter(|(place, _)| copied_from(place).is_none());
            ordinary.for_each(|(place, item)| machine.put(place, *item));
        });
    }

    /// Makes directories down to the parent of `place`, in place of whatever is in the way.
    fn make_parents(&mut self, place: &RelPath) {
        let (dir, _) = place.split().unwrap();
        if !dir.is_root() && self.thing_at(&dir) != Thing::Directory {
            self.write(&dir, Thing::Directory, 0);
        }
    }

    pub fn thing_at(&self, place: &RelPath) -> Thing {
        self.witness.files.get(place).map_or(Thing::Gone, |item| item.thing)
    }

    /// An edit keeps the file's inode and mode. Anything of another kind is removed first.
    pub fn write(&mut self, place: &RelPath, thing: Thing, mtime: i64) {
        if thing == Thing::Gone {
            return self.by_hand(|machine| machine.remove(place));
        }
        self.make_parents(place);
        let same_kind = |old: &&Item| std::mem::discriminant(&old.thing) == std::mem::discriminant(&thing);
        let old_mode = self.witness.files.get(place).filter(same_kind).map(|old| old.mode);
        let mode = old_mode.unwrap_or(if thing == Thing::Directory { 0o755 } else { 0o644 });
        self.by_hand(|machine| {
            if old_mode.is_none() {
                machine.remove(place);
            }
            machine.put(place, Item::new(thing, mode, mtime));
        });
    }

    /// Copies beneath `from` are removed first: moved, they would be ordinary files that only look like copies.
    pub fn rename(&mut self, from: &RelPath, to: &RelPath) {
        if self.thing_at(from) == Thing::Gone || from.starts_with(to) || to.starts_with(from) {
            return;
        }
        self.make_parents(to);
        let copies = self.copies().into_iter().filter(|copy| copy.starts_with(from) && copy != from);
        self.by_hand(|machine| {
            copies.chain([to.clone()]).for_each(|place| machine.remove(&place));
            machine.rename(from, to);
        });
    }

    pub fn copies(&self) -> Vec<RelPath> {
        self.witness.files.keys().filter(|place| copied_from(place).is_some()).cloned().collect()
    }
}

pub struct World<M> {
    pub seats: Vec<Seat<M>>,
    pub backups: Vec<Option<Seat<M>>>,
    pub sessions: Vec<Session>,
    /// Snapshots that were pushed, to be delivered again later.
    pub snapshots: Vec<Rc<Offered>>,
    pub keeps_snapshots: bool,
    /// Every bundle that was written. None is ever used up.
    pub bundles: Vec<Rc<Bundle<M>>>,
    pub oracle: Oracle,
    /// Whether any replica has had rules, or has tried to drop.
    pub is_partial: bool,
    /// Whether a disk was destroyed, so that tombstones may wait for it for ever.
    lost_a_member: bool,
    dice: Dice,
    /// Counts the user's changes, and gives them their mtimes and their new contents.
    pub clock: i64,
}

impl<M: Machine> World<M> {
    pub fn new(replicas: usize, seed: u64) -> Self {
        let mut dice = Dice(seed);
        let seats = (0..replicas).map(|seat| Seat::new(seat, dice.roll())).collect();
        let (backups, oracle) = ((0..replicas).map(|_| None).collect(), Oracle::default());
        let (sessions, snapshots) = Default::default();
        Self {
            seats,
            backups,
            sessions,
            snapshots,
            keeps_snapshots: true,
            bundles: Vec::new(),
            oracle,
            is_partial: false,
            lost_a_member: false,
            dice,
            clock: 0,
        }
    }

    pub fn unique(&mut self) -> u64 {
        self.dice.roll()
    }

    pub fn write(&mut self, seat: usize, place: &RelPath, thing: Thing) {
        self.clock += 1;
        self.seats[seat].write(place, thing, self.clock);
    }

    /// Judges the ledger of `seat`, and what Puente has done to its disk.
    pub fn audit(&mut self, seat: usize) -> Verdict {
        let Seat { machine, witness } = &mut self.seats[seat];
        self.oracle.check(witness, &machine.books())?;
        witness.applied(machine.files())
    }

    pub fn scan(&mut self, seat: usize) -> Verdict {
        let unique = self.unique();
        let Seat { machine, witness } = &mut self.seats[seat];
        machine.scan(unique);
        let books = machine.books();
        self.oracle.scanned(seat, witness, &books)?;
        self.oracle.check(witness, &books)
    }

    pub fn update(&mut self, seat: usize, update: &Update<'_>) -> Verdict {
        let Seat { machine, witness } = &mut self.seats[seat];
        machine.update(update).unwrap();
        let books = machine.books();
        witness.follow_adoption(&books);
        self.oracle.check(witness, &books)
    }

    pub fn apply(&mut self, seat: usize, source: usize, fuse: Option<usize>) -> Verdict {
        let [ours, theirs] = self.seats.get_disjoint_mut([seat, source]).unwrap();
        ours.machine.apply(&theirs.machine, fuse);
        if self.is_partial && fuse.is_none() {
            ours.machine.tend();
        }
        self.audit(seat)
    }

    pub fn retire(&mut self, seat: usize, member: usize) -> Verdict {
        let writer = self.seats[member].machine.books().state.author.writer;
        self.update(seat, &Update::Retire(writer))
    }

    /// Whether a sync between any two replicas would end with their offers.
    pub fn is_idle(&self) -> bool {
        let first = self.offer(0, true);
        (1..self.seats.len()).all(|seat| self.offer(seat, true).offer.in_step(&first.offer))
    }

    pub fn kill(&mut self, seat: usize) {
        self.sessions.retain(|session| !session.involves(seat));
    }

    /// The disk of `seat` is lost, and `successor` takes its place. Like every run, its first begins with a scan.
    pub fn replace(&mut self, seat: usize, successor: Seat<M>) {
        self.kill(seat);
        self.oracle.disk_destroyed(seat);
        (self.seats[seat], self.lost_a_member) = (successor, true);
    }

    /// Syncs each replica with the first until nothing changes, and judges where that ends. Returns whether
    /// every live version still has its bytes.
    pub fn settle(&mut self) -> Result<bool, Violation> {
        self.sessions.clear();
        self.keeps_snapshots = false;
        self.want_everything()?;
        let state = |world: &Self| {
            let of = |seat: &Seat<M>| (seat.machine.books().state.ledger.clone(), seat.witness.files.clone());
            world.seats.iter().map(of).collect::<Vec<_>>()
        };
        let (mut before, mut passes) = (Vec::new(), 0);
        loop {
            (1..self.seats.len()).try_for_each(|seat| self.sync([seat, 0], Manner::Whole))?;
            let after = state(self);
            if after == before {
                break;
            }
            (before, passes) = (after, passes + 1);
            require!(passes < MAX_PASSES, "the replicas never come to rest", "");
        }
        let first = &before[0].0;
        for (ledger, _) in &before {
            require!(ledger == first, "the ledgers differ at rest", "{first:?} {ledger:?}");
        }
        let witnesses: Vec<_> = self.seats.iter().map(|seat| &seat.witness).collect();
        let whole = self.oracle.at_rest(&witnesses, &self.seats[0].machine.books())?;
        let left = first.tally().tombstones;
        require!(left == 0 || self.lost_a_member, "tombstones wait for nobody", "{:?}", first.members);
        require!(self.is_idle() || !whole, "a sync at rest would exchange more than roots", "");
        Ok(whole)
    }

    /// Whatever came before, one user can still have the last word: on conflicts, and on every mode.
    pub fn have_the_last_word(&mut self) -> Verdict {
        for copy in self.seats[0].copies() {
            self.write(0, &copy, Thing::Gone);
        }
        // Directories that stood only for the sake of a conflict go with it.
        self.impose(|item| item.thing.is_leaf())?;
        self.seats[0].by_hand(|machine| {
            for (place, item) in machine.files() {
                machine.put(&place, Item::new(item.thing, item.mode ^ 0o004, item.mtime));
            }
        });
        self.impose(|_| true)
    }

    /// Syncs the first two replicas, which must then both show what the first did.
    fn impose(&mut self, counts: fn(&Item) -> bool) -> Verdict {
        let shown = |seat: &Seat<M>| -> Files {
            seat.witness.files.clone().into_iter().filter(|(_, item)| counts(item)).collect()
        };
        let wanted = shown(&self.seats[0]);
        self.sync([0, 1], Manner::Whole)?;
        for files in self.seats[..2].iter().map(shown) {
            require!(files == wanted, "the last word did not stand", "{files:?} for {wanted:?}");
        }
        Ok(())
    }
}
