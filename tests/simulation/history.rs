//! Random histories: drawing one from a seed, and playing it.

use std::fmt;

use puente::ledger::MAX_LEAF;

use crate::exchange::Session;
use crate::machine::{Item, Machine, Manner, Thing, Update, path};
use crate::oracle::{Verdict, copied_from};
use crate::partial::{Wish, some_rules};
use crate::world::{Seat, World};

/// Few enough to collide, and nested so that files and directories fight over names.
const PATHS: [&str; 5] = ["a", "a/x", "b", "a/x/y", "b/x"];
const FILE_MODES: [u16; 4] = [0o644, 0o600, 0o755, 0o660];
const DIRECTORY_MODES: [u16; 4] = [0o755, 0o700, 0o775, 0o750];
const MAX_STEPS: usize = 60;
const MAX_OPEN_SESSIONS: usize = 3;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u64) as usize
    }

    /// Two different seats.
    pub fn pair(&mut self, seats: usize) -> [usize; 2] {
        let first = self.below(seats);
        [first, (first + 1 + self.below(seats - 1)) % seats]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Act {
    Edit,
    Link,
    MakeDirectory,
    /// Fills a directory to the brink of a split. This is slow, so few histories have it.
    Crowd,
    Delete,
    Move,
    Chmod,
    Touch,
    EditCopy,
    RemoveCopy,
    /// Moves a copy over its path, or elsewhere.
    MoveCopy,
    Scan,
    Sync,
    CrossedSync,
    CutSync,
    ReadOnlySync,
    /// Opens a session that only `Advance` moves on.
    Open,
    Advance,
    /// Delivers a snapshot that was pushed earlier, to anyone.
    Replay,
    Apply,
    Crash,
    Collect,
    Retire,
    BackUp,
    Restore,
    /// Restores the files from the backup, and the state from a later moment.
    TornRestore,
    Clone,
    /// A new replica starts with a copy of the peer's files.
    Join,
    /// Changes the `[want]` rules.
    Want,
    Intend,
    Drop,
    /// Two replicas ask at once, hear each other, and drop what they may.
    DropTogether,
    Withdraw,
    Get,
    WriteBundle,
    /// Takes any bundle that was ever written, most often one of the latest.
    TakeBundle,
}

/// What is mixed into every third history, evenly.
const PARTIAL_ACTS: [Act; 12] = {
    use Act::{Drop, DropTogether, Get, Intend, Sync, Want, Withdraw};
    [Want, Intend, Intend, Intend, Drop, Drop, DropTogether, Withdraw, Get, Sync, Sync, Sync]
};

/// How often each act comes up, on average.
const WEIGHTS: [(Act, usize); 27] = [
    (Act::Edit, 36),
    (Act::Link, 2),
    (Act::MakeDirectory, 4),
    (Act::Delete, 14),
    (Act::Move, 8),
    (Act::Chmod, 6),
    (Act::Touch, 2),
    (Act::EditCopy, 6),
    (Act::RemoveCopy, 8),
    (Act::MoveCopy, 4),
    (Act::Scan, 10),
    (Act::Sync, 24),
    (Act::CrossedSync, 4),
    (Act::CutSync, 12),
    (Act::ReadOnlySync, 2),
    (Act::Open, 6),
    (Act::Advance, 20),
    (Act::Replay, 8),
    (Act::Apply, 4),
    (Act::Crash, 6),
    (Act::Collect, 3),
    (Act::Retire, 3),
    (Act::BackUp, 3),
    (Act::Restore, 2),
    (Act::TornRestore, 1),
    (Act::Clone, 2),
    (Act::Join, 1),
];

/// Every step can be played in any state, so any can be left out of a history.
#[derive(Clone, Copy)]
pub struct Step {
    act: Act,
    seat: usize,
    peer: usize,
    path: &'static str,
    /// Settles whatever else the act leaves open.
    choice: usize,
}

#[derive(Clone)]
pub struct History {
    pub seed: u64,
    replicas: usize,
    pub steps: Vec<Step>,
}

impl History {
    /// Each history has its own mix of acts, since many faults need some acts to be absent.
    pub fn draw(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let (replicas, paths) = ([2, 2, 3, 3, 3, 4, 5, 6][dice.below(8)], 1 + dice.below(PATHS.len()));
        let mut urn = vec![Act::Edit];
        for (act, weight) in WEIGHTS {
            urn.extend(std::iter::repeat_n(act, weight * [0, 1, 1, 1, 3][dice.below(5)]));
        }
        if dice.below(64) == 0 {
            urn.extend(std::iter::repeat_n(Act::Crowd, urn.len() / 16));
        }
        if seed % 3 == 1 {
            // The oracle can ask less once a disk is lost.
            let loses_disks = seed.is_multiple_of(4);
            urn.retain(|act| {
                loses_disks || !matches!(act, Act::Restore | Act::TornRestore | Act::Clone | Act::Join)
            });
            urn.extend(PARTIAL_ACTS.repeat(urn.len() / PARTIAL_ACTS.len()));
        }
        if seed % 4 == 2 {
            // In half of these, no two replicas meet before the end.
            let has_sessions = seed % 8 == 2;
            let is_session = |act: &Act| {
                use Act::{Advance, CrossedSync, CutSync, Open, ReadOnlySync, Sync};
                matches!(act, Sync | CrossedSync | CutSync | ReadOnlySync | Open | Advance)
            };
            urn.retain(|act| has_sessions || !is_session(act));
            urn.extend([Act::WriteBundle, Act::TakeBundle, Act::TakeBundle].repeat(urn.len() / 3));
        }
        let len = 10 + dice.below(MAX_STEPS - 10);
        let step = |_| {
            let ([seat, peer], act) = (dice.pair(replicas), urn[dice.below(urn.len())]);
            Step { act, seat, peer, path: PATHS[dice.below(paths)], choice: dice.below(120) }
        };
        Self { seed, replicas, steps: (0..len).map(step).collect() }
    }

    pub fn play<M: Machine>(&self) -> Verdict {
        let mut world = World::<M>::new(self.replicas, self.seed);
        self.steps.iter().try_for_each(|step| step.play(&mut world))?;
        // A partial replica passes on only what it wants, so the first might not pass on everything.
        if !world.bundles.is_empty() && !world.is_partial {
            world.settle_by_bundles()?;
        }
        if world.settle()? { world.have_the_last_word() } else { Ok(()) }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}, with {} replicas:", self.seed, self.replicas)?;
        self.steps.iter().try_for_each(|Step { act, seat, peer, path, choice }| {
            writeln!(f, "    r{seat} {act:?} (peer r{peer}, path {path}, choice {choice})")
        })
    }
}

impl Step {
    fn play<M: Machine>(self, world: &mut World<M>) -> Verdict {
        let Self { act, seat, peer, choice, .. } = self;
        match act {
            Act::Scan => world.scan(seat)?,
            Act::Sync => world.sync([seat, peer], Manner::Whole)?,
            Act::CrossedSync => world.sync([seat, peer], Manner::Crossed)?,
            Act::CutSync => world.sync([seat, peer], Manner::CutAfter(4 + choice % 10))?,
            Act::ReadOnlySync => world.sync_in_stages([seat, peer], true, None)?,
            Act::Open | Act::Advance => self.interleave(world)?,
            Act::Replay if !world.snapshots.is_empty() => {
                let snapshot = world.snapshots[choice % world.snapshots.len()].clone();
                self.start(world)?;
                world.deliver(seat, &snapshot)?;
            }
            Act::Apply | Act::Crash => {
                self.start(world)?;
                world.apply(seat, peer, (act == Act::Crash).then_some(choice % 3))?;
                if act == Act::Crash {
                    world.kill(seat);
                }
            }
            Act::WriteBundle => world.write_bundle([seat, peer], choice % 5 != 0)?,
            Act::TakeBundle if !world.bundles.is_empty() => {
                let age = (if choice % 3 == 0 { choice / 3 } else { choice % 2 }) % world.bundles.len();
                world.take_bundle(&world.bundles[world.bundles.len() - 1 - age].clone())?;
            }
            Act::Collect => world.update(seat, &Update::Collect)?,
            Act::Retire => world.retire(seat, peer)?,
            Act::BackUp | Act::Restore | Act::TornRestore | Act::Clone | Act::Join => self.copy_disks(world),
            Act::Want => world.wish(seat, &Wish::Want(some_rules(choice)))?,
            Act::Intend => {
                world.wish(seat, &Wish::Intend(path(if choice % 2 == 0 { "" } else { self.path })))?
            }
            Act::Drop => world.wish(seat, &Wish::Drop)?,
            Act::DropTogether => {
                [seat, peer].into_iter().try_for_each(|it| world.wish(it, &Wish::Intend(path(""))))?;
                (0..=choice % 2).try_for_each(|_| world.sync([seat, peer], Manner::Whole))?;
                [seat, peer].into_iter().try_for_each(|it| world.wish(it, &Wish::Drop))?;
            }
            Act::Withdraw => world.wish(seat, &Wish::Withdraw)?,
            Act::Get => world.wish(seat, &Wish::Get)?,
            _ => self.by_hand(world),
        }
        Ok(())
    }

    /// No process merges or applies before its first scan, which is where a restore is noticed.
    fn start<M: Machine>(self, world: &mut World<M>) -> Verdict {
        if world.seats[self.seat].witness.doubted { world.scan(self.seat) } else { Ok(()) }
    }

    fn interleave<M: Machine>(self, world: &mut World<M>) -> Verdict {
        if self.act == Act::Open || world.sessions.is_empty() {
            world.sessions.insert(0, Session::new([self.seat, self.peer], false));
            world.sessions.truncate(MAX_OPEN_SESSIONS);
        }
        let mut session = world.sessions.remove(self.choice % world.sessions.len());
        let mut dice = Dice(self.choice as u64);
        for _ in 0..=dice.below(6) {
            let side = dice.below(2);
            if !world.advance(&mut session, side)? {
                world.advance(&mut session, 1 - side)?;
            }
        }
        world.sessions.extend(Some(session).filter(|session| !session.is_over()));
        Ok(())
    }

    fn copy_disks<M: Machine>(self, world: &mut World<M>) {
        let Self { act, seat, peer, choice, .. } = self;
        let unique = world.unique();
        let successor = match (act, &world.backups[seat]) {
            (Act::BackUp, _) => return world.backups[seat] = Some(world.seats[seat].cloned()),
            (Act::Restore, Some(backup)) if choice % 2 == 0 => backup.cloned(),
            (Act::Restore, Some(backup)) => backup.restored(),
            (Act::TornRestore, Some(backup)) => {
                let mut torn = world.seats[seat].restored();
                torn.fill(&backup.witness.files);
                torn
            }
            (Act::Clone, _) => world.seats[peer].cloned(),
            (Act::Join, _) => {
                let mut new = Seat::new(seat, unique);
                new.fill(&world.seats[peer].witness.files);
                new
            }
            _ => return,
        };
        world.replace(seat, successor);
    }

    fn by_hand<M: Machine>(self, world: &mut World<M>) {
        let Self { act, seat, choice, .. } = self;
        let (at, other) = (path(self.path), path(PATHS[choice % PATHS.len()]));
        // Some contents recur, so that equal edits meet and old bytes are written again.
        let number = if choice % 3 == 0 { 1 + choice % 2 } else { 3 + world.clock as usize % 250 } as u8;
        let copies = world.seats[seat].copies();
        let item = world.seats[seat].witness.files.get(&at).copied();
        match (act, copies.get(choice % copies.len().max(1)), item) {
            (Act::Edit, ..) => world.write(seat, &at, Thing::File(number)),
            (Act::Link, ..) => world.write(seat, &at, Thing::Link(number)),
            (Act::MakeDirectory, ..) => world.write(seat, &at, Thing::Directory),
            (Act::Crowd, ..) => {
                let filler = |index: usize| path(&format!("{}/{index}", self.path));
                world.write(seat, &filler(0), Thing::File(number));
                let item = world.seats[seat].witness.files[&filler(0)];
                let fillers = (1..MAX_LEAF - 1 + choice % 3).map(filler);
                world.seats[seat].by_hand(|machine| {
                    for place in fillers {
                        machine.remove(&place);
                        machine.put(&place, item);
                    }
                });
            }
            (Act::Delete, ..) => world.write(seat, &at, Thing::Gone),
            (Act::Move, ..) => world.seats[seat].rename(&at, &other),
            (Act::Touch, _, Some(item)) => world.write(seat, &at, item.thing),
            (Act::Chmod, _, Some(Item { thing, mtime, .. })) => {
                let mode = if thing == Thing::Directory { DIRECTORY_MODES } else { FILE_MODES }[choice % 4];
                world.seats[seat].by_hand(|machine| machine.put(&at, Item::new(thing, mode, mtime)));
            }
            (Act::EditCopy, Some(copy), _) => world.write(seat, copy, Thing::File(number)),
            (Act::RemoveCopy, Some(copy), _) => world.write(seat, copy, Thing::Gone),
            (Act::MoveCopy, Some(copy), _) => {
                let to = if choice % 4 == 0 { other } else { copied_from(copy).unwrap() };
                world.seats[seat].rename(copy, &to);
            }
            _ => {}
        }
    }
}
