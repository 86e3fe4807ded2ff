//! The merge and the drop, broken on purpose. An oracle that let these pass would prove nothing.

use puente::carry::drops::Intent;
use puente::causal::Commit;
use puente::dag::RelPath;
use puente::ledger::{Edits, Register};

use crate::history::History;
use crate::machine::{Books, Update};
use crate::model::{Fault, Model};
use crate::oracle::{LAST_COPY, LOST, RETURNED};
use crate::search::Failure;

/// Replaces a register, and leaves no trace of that in the causal history.
fn overwrite(books: &mut Books, path: &RelPath, register: Register) {
    let (Books { mut state, mut memory }, (dir, name)) = (books.clone(), path.split().unwrap());
    let (commit, mut edits) = (state.author.next(Default::default(), 0), Edits::default());
    edits.add(&dir, [(name, register)]);
    let put = state.ledger.write(&mut memory, &mut state.author, &commit, edits, |_, _, entry, register| {
        entry.register = register;
    });
    put.unwrap();
    (books.state.ledger.root, books.memory.nodes) = (state.ledger.root, memory.nodes);
}

/// A dot is only a writer and a counter.
struct NoStamps;

impl Fault for NoStamps {
    fn committing(commit: &mut Commit) {
        (commit.dot.stamp, commit.parent_stamp) = (0, 0);
    }
}

/// Where we have no register, the peer's is taken as news.
struct NoFloor;

impl Fault for NoFloor {
    fn updating(books: &mut Books, update: &Update<'_>) -> puente::Result<()> {
        update.run(&mut books.memory, &mut books.state)?;
        let Update::Merge { theirs, .. } = update else { return Ok(()) };
        let ours = books.entries();
        for (path, entry) in theirs.entries() {
            if ours.get(&path).is_none_or(|ours| ours.register.is_empty()) {
                overwrite(books, &path, entry.register);
            }
        }
        Ok(())
    }
}

/// Of concurrent values, only the one with the lowest hash is kept.
struct WinnerByHash;

impl Fault for WinnerByHash {
    fn updating(books: &mut Books, update: &Update<'_>) -> puente::Result<()> {
        update.run(&mut books.memory, &mut books.state)?;
        for (path, entry) in books.entries().into_iter().filter(|(_, entry)| entry.in_conflict()) {
            let winner = entry.register.variants()[0].clone();
            overwrite(books, &path, Register::new(vec![winner]).unwrap());
        }
        Ok(())
    }
}

/// A replica confirms a file although it is waiting to drop its own copy.
struct ConfirmsWhileDropping;

impl Fault for ConfirmsWhileDropping {
    fn heeded(_: &[Intent]) -> &[Intent] {
        &[]
    }
}

/// Finds a history in which `F` breaks `rule`, and checks that it shrinks to a story that is the fault's alone.
fn assert_caught<F: Fault>(rule: &str) {
    let mut failures = (0..2000).filter_map(|seed| Failure::of::<Model<F>>(History::draw(seed)));
    let failure = failures.find(|failure| failure.violation.rule == rule).expect("the fault went unnoticed");
    let failure = failure.shrink::<Model<F>>();
    println!("{failure}");
    assert!(failure.history.steps.len() <= 10);
    assert!(Failure::of::<Model>(failure.history).is_none());
}

#[test]
fn without_stamps_a_restored_writer_loses_an_edit() {
    assert_caught::<NoStamps>(LOST);
}

#[test]
fn without_the_floor_a_deleted_version_returns() {
    assert_caught::<NoFloor>(RETURNED);
}

#[test]
fn a_winner_by_hash_loses_the_other_edit() {
    assert_caught::<WinnerByHash>(LOST);
}

#[test]
fn two_that_confirm_each_other_remove_the_last_copy() {
    assert_caught::<ConfirmsWhileDropping>(LAST_COPY);
}
