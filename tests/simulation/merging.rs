//! Random histories of one file that is merged by line. Each replica has a line of its own, which only it
//! changes, and often back to what it was. So no edits overlap, and the right merge is known.
//!
//! A replica must always show its own line as it last wrote it. In the end all must show every line so,
//! unless merges have crossed and left no single ancestor.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use bytes::Bytes;
use puente::causal::{Dot, WriterId};
use puente::dag::Name;
use puente::folder::merging::{Merges, Method, Rule, Side, combine, value_of};
use puente::folder::record::{ConflictCopy, CopyName, Record, Shown};
use puente::folder::select::Patterns;
use puente::folder::writes::write_as;
use puente::ledger::{Entry, Making, Value, Version, VersionId};
use puente::merge::Driver;

use crate::history::Dice;
use crate::machine::Machine;
use crate::real::Real;
use crate::search::seeds;

trait Fleet {
    fn new(merges: &[bool], text: &str) -> Self;
    fn read(&self, seat: usize) -> String;
    /// Also scans.
    fn write(&mut self, seat: usize, text: &str);
    /// Returns whether a conflict stands.
    fn sync(&mut self, seats: [usize; 2]) -> bool;
    /// Something less than a whole sync.
    fn mishap(&mut self, seats: [usize; 2], choice: usize);
}

fn text(lines: &[usize]) -> String {
    lines.iter().enumerate().map(|(seat, number)| format!("{seat}: {number}\nafter {seat}\n")).collect()
}

fn play<F: Fleet>(seed: u64) {
    let mut dice = Dice(seed);
    let (mut lines, is_rough) = (vec![0; 2 + dice.below(4)], dice.below(2) == 0);
    // Merges can cross among four, and are then in doubt only if edits go on after they began.
    let in_phases = lines.len() > 3 && !is_rough;
    // Two replicas that have no rule could not settle anything between them.
    let merges: Vec<_> = (0..lines.len()).map(|seat| seat > 0 || dice.below(2) == 0).collect();
    let mut fleet = F::new(&merges, &text(&lines));
    for step in 0..10 + dice.below(30) {
        let (seats @ [seat, _], act) = (dice.pair(lines.len()), dice.below(if is_rough { 4 } else { 3 }));
        let act = if in_phases { usize::from(step < 8) } else { act };
        match act {
            0 => _ = fleet.sync(seats),
            3 => fleet.mishap(seats, dice.below(60)),
            _ => (0..[1, 1, 2, 10][dice.below(4)]).for_each(|_| {
                let old = format!("{seat}: {}\n", std::mem::replace(&mut lines[seat], dice.below(3)));
                fleet.write(seat, &fleet.read(seat).replace(&old, &format!("{seat}: {}\n", lines[seat])));
            }),
        }
        for (seat, number) in lines.iter().enumerate() {
            assert!(
                fleet.read(seat).contains(&format!("{seat}: {number}\n")),
                "seed {seed}: r{seat} lost its edit"
            );
        }
    }
    let mut pass = || (1..lines.len()).fold(false, |stands, seat| fleet.sync([seat, 0]) | stands);
    if let [.., true] = [pass(), pass(), pass()] {
        assert!(is_rough, "seed {seed}: a conflict stands");
    } else {
        (0..lines.len()).for_each(|seat| assert_eq!(fleet.read(seat), text(&lines), "seed {seed}"));
    }
}

#[derive(Clone, Default)]
struct Replica {
    entry: Entry,
    record: Record,
    last: Option<Dot>,
    knows: BTreeSet<Dot>,
    merges: bool,
}

/// One register on each replica, with every version's bytes at hand.
#[derive(Default)]
struct Registers {
    replicas: Vec<Replica>,
    parents: HashMap<Dot, Option<Dot>>,
    bytes: HashMap<VersionId, Bytes>,
}

fn shown(value: &Value) -> Shown {
    Shown::new(Version::bare(value.clone()), Default::default(), true)
}

impl Registers {
    fn commit(&mut self, seat: usize, bytes: Bytes, making: Making) {
        let (replica, value) = (&mut self.replicas[seat], value_of(&bytes));
        let (writer, counter) =
            replica.last.map_or((WriterId(seat as u64), 1), |it| (it.writer, it.counter + 1));
        let dot = Dot { writer, counter, stamp: Dice(self.parents.len() as u64).roll() };
        let mut new = Record { main: Some(shown(&value)), ..replica.record.clone() };
        new.copies.retain(|_| making != Making::Merge);
        replica.record = write_as(making, &mut replica.entry, dot, &replica.record, new);
        replica.knows.insert(dot);
        self.parents.insert(dot, replica.last.replace(dot));
        self.bytes.insert(value.id(), bytes);
    }

    fn hear(&mut self, [seat, peer]: [usize; 2]) {
        let [ours, theirs] = self.replicas.get_disjoint_mut([seat, peer]).unwrap();
        let (register, other) = (ours.entry.register.clone(), theirs.entry.register.clone());
        ours.entry.register =
            register.merge(other, |it| ours.knows.contains(&it), |it| theirs.knows.contains(&it));
        ours.knows.extend(&theirs.knows);
    }

    /// The path shows the version that has this replica's own latest edit, which a person would pick.
    fn apply_and_merge(&mut self, seat: usize) {
        let (own, register) = (self.read(seat), self.replicas[seat].entry.register.clone());
        let own = own.lines().nth(2 * seat).unwrap();
        let mut values: Vec<_> = register.values().collect();
        let lacks_own = |value: &Value| !str::from_utf8(&self.bytes[&value.id()]).unwrap().contains(own);
        values.sort_by_key(|&value| (self.replicas[seat].record.value() != Some(value), lacks_own(value)));
        let at = |value: &Value| CopyName {
            name: Name::new(value.id().to_string().as_bytes()).unwrap(),
            aside: None,
        };
        let copies =
            values[1..].iter().map(|value| ConflictCopy { at: at(value), shown: shown(value) }).collect();
        self.replicas[seat].record = Record { main: Some(shown(values[0])), copies };
        let side = |value: &Value| Side {
            past: register.past(value).unwrap(),
            bytes: self.bytes[&value.id()].clone(),
        };
        let leads_to = |early, late| {
            std::iter::successors(Some(late), |it| *self.parents.get(it)?).any(|it| it == early)
        };
        let driver = |base: &[u8], sides: [&[u8]; 2]| Ok(Driver::Text.merge(base, sides)?);
        if values.len() > 1
            && self.replicas[seat].merges
            && let Ok(merged) = combine(
                register.values().map(side).collect(),
                leads_to,
                |id| self.bytes.get(&id).cloned(),
                driver,
            )
        {
            self.commit(seat, merged, Making::Merge);
        }
    }
}

impl Fleet for Registers {
    /// Two replicas each write the first version, so it has two dots.
    fn new(merges: &[bool], text: &str) -> Self {
        let replicas = merges.iter().map(|&merges| Replica { merges, ..Replica::default() }).collect();
        let mut fleet = Self { replicas, ..Self::default() };
        (0..2).for_each(|seat| fleet.write(seat, text));
        for seat in 1..merges.len() {
            fleet.replicas[seat].record = fleet.replicas[0].record.clone();
            fleet.sync([seat, 0]);
        }
        fleet
    }

    fn read(&self, seat: usize) -> String {
        String::from_utf8(self.bytes[&self.replicas[seat].record.value().unwrap().id()].to_vec()).unwrap()
    }

    fn write(&mut self, seat: usize, text: &str) {
        self.commit(seat, text.to_owned().into(), Making::Edit);
    }

    fn sync(&mut self, [a, b]: [usize; 2]) -> bool {
        for _round in 0..2 {
            [[a, b], [b, a]].into_iter().for_each(|seats| self.hear(seats));
            [a, b].into_iter().for_each(|seat| self.apply_and_merge(seat));
        }
        self.replicas[a].entry.in_conflict()
    }

    /// A sync that goes one way, one that leaves the path pending, or a replica that takes on another's
    /// writer id as a clone does.
    fn mishap(&mut self, seats @ [seat, peer]: [usize; 2], choice: usize) {
        self.hear(seats);
        if choice.is_multiple_of(2) {
            self.apply_and_merge(seat);
        }
        if choice.is_multiple_of(10) {
            self.replicas[seat].last = self.replicas[peer].last.or(self.replicas[seat].last);
        }
    }
}

impl Fleet for Vec<Real> {
    fn new(merges: &[bool], text: &str) -> Self {
        let rule = (Patterns::new(vec!["f".into()]).unwrap(), Rule::Automatic(Method::BuiltIn(Driver::Text)));
        let mut fleet: Self = (0..merges.len()).map(|seat| Real::new(&format!("r{seat}"), 0)).collect();
        for (real, &merges) in fleet.iter_mut().zip(merges) {
            real.rules.merges = Merges(Vec::from_iter(merges.then(|| rule.clone())));
        }
        fleet.write(0, text);
        (1..merges.len()).for_each(|seat| _ = fleet.sync([seat, 0]));
        fleet
    }

    fn read(&self, seat: usize) -> String {
        fs::read_to_string(self[seat].dir.path().join("f")).unwrap()
    }

    fn write(&mut self, seat: usize, text: &str) {
        fs::write(self[seat].dir.path().join("f"), text).unwrap();
        self[seat].scan(0);
    }

    fn sync(&mut self, [a, b]: [usize; 2]) -> bool {
        self[a].call(&self[b], None).map(Result::unwrap).iter().any(|report| report.here.conflicts > 0)
    }

    fn mishap(&mut self, [a, b]: [usize; 2], choice: usize) {
        let _ = self[a].call(&self[b], Some(4 + choice % 24));
    }
}

#[test]
fn merges_in_registers_keep_every_edit() {
    seeds(200).for_each(play::<Registers>);
}

#[test]
fn merges_in_real_folders_keep_every_edit() {
    seeds(6).for_each(play::<Vec<Real>>);
}
