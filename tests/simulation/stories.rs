//! Particular histories with known outcomes. The oracle watches these too.

use puente::folder::Notice;
use puente::session::Report;

use crate::exchange::Session;
use crate::history::Dice;
use crate::machine::Thing::{self, File, Gone};
use crate::machine::{Machine, Manner, path};
use crate::model::Model;
use crate::oracle::{Verdict, shown_at};
use crate::real::Real;
use crate::world::World;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

impl<M: Machine> World<M> {
    /// Replicas in sync, with version 1 of the file `f`.
    fn sharing_a_file(replicas: usize) -> Self {
        let mut world = Self::new(replicas, 0);
        world.write(A, &path("f"), File(1));
        world.settle().unwrap();
        world
    }

    fn commit(&mut self, seat: usize, place: &str, thing: Thing) -> Verdict {
        self.write(seat, &path(place), thing);
        self.scan(seat)
    }

    /// What a path and its copies show.
    fn shown(&self, seat: usize, place: &str) -> Vec<Thing> {
        shown_at(&self.seats[seat].witness.files, &path(place))
    }

    /// The vector of `seat`, as one counter for each replica.
    fn counters(&self, seat: usize) -> Vec<u64> {
        let vector = self.offer(seat, true).offer.vector.clone();
        self.seats.iter().map(|other| vector.counter(other.machine.books().state.author.writer)).collect()
    }

    fn advance_times(&mut self, session: &mut Session, side: usize, stages: usize) -> Verdict {
        (0..stages).try_for_each(|_| self.advance(session, side).map(|moved| assert!(moved)))
    }
}

#[test]
fn an_edit_and_a_delete_end_as_one_conflict_whatever_stale_state_follows() -> Verdict {
    let mut world = World::<Real>::sharing_a_file(2);
    world.commit(B, "other", File(9))?;
    world.sync([A, B], Manner::Whole)?;
    assert_eq!([world.counters(A), world.counters(B)], [[1, 1]; 2]);
    let shared = [A, B].map(|seat| world.offer(seat, true));

    world.commit(A, "f", File(2))?;
    world.commit(B, "f", Gone)?;
    assert_eq!([world.counters(A), world.counters(B)], [[2, 1], [1, 2]]);
    let apart = [A, B].map(|seat| world.offer(seat, true));

    for (seat, peer) in [(A, B), (B, A)] {
        for snapshots in [&apart, &apart, &shared, &apart] {
            world.deliver(seat, &snapshots[peer])?;
        }
        world.apply(seat, peer, None)?;
    }
    let root = world.offer(A, true).offer.root;
    for _ in 0..3 {
        for seat in [A, B] {
            assert_eq!(world.shown(seat, "f"), [File(2), Gone]);
            assert_eq!(world.seats[seat].machine.books().state.ledger.tally().conflicts, 1);
            assert_eq!((world.counters(seat), world.offer(seat, true).offer.root), (vec![2, 2], root));
        }
        world.sync([A, B], Manner::Whole)?;
    }
    Ok(())
}

#[test]
fn concurrent_edits_survive_any_order_and_duplication_of_messages() -> Verdict {
    for seed in 0..100 {
        let (mut world, mut dice) = (World::<Model>::sharing_a_file(3), Dice(seed));
        let mut messages = Vec::new();
        for (seat, edit) in [(A, 2), (B, 3), (C, 4)] {
            messages.push(world.offer(seat, true));
            world.commit(seat, "f", File(edit))?;
            messages.push(world.offer(seat, true));
        }
        for _ in 0..dice.below(20) {
            let seat = dice.below(3);
            world.deliver(seat, &messages[dice.below(messages.len())])?;
            messages.push(world.offer(seat, true));
        }
        world.settle()?;
        assert_eq!([A, B, C].map(|seat| world.shown(seat, "f")), [[File(2), File(3), File(4)]; 3]);
    }
    Ok(())
}

#[test]
fn an_old_snapshot_replayed_after_collection_brings_nothing_back() -> Verdict {
    let mut world = World::<Real>::sharing_a_file(3);
    // With news in it, the snapshot is merged, and not passed over as old.
    world.commit(C, "news", File(2))?;
    let old = world.offer(C, true);
    world.commit(A, "f", Gone)?;
    world.retire(A, C)?;
    world.sync([A, B], Manner::Whole)?;
    assert_eq!(world.seats[A].machine.books().state.ledger.root, None);

    world.deliver(A, &old)?;
    world.apply(A, C, None)?;
    assert_eq!([world.shown(A, "f"), world.shown(A, "news")], [[Gone], [File(2)]]);
    world.settle()?;
    assert_eq!([A, B, C].map(|seat| world.shown(seat, "f")), [[Gone]; 3]);
    Ok(())
}

#[test]
fn a_writer_that_restarts_its_counter_is_detected_and_never_mistaken_for_old_history() -> Verdict {
    // The restored writer ends behind, level with and ahead of the counter that its peer knows.
    for commits_since in 1..=3 {
        let mut world = World::<Real>::sharing_a_file(2);
        let backup = world.seats[A].restored();
        (2..=3).try_for_each(|edit| world.commit(A, "f", File(edit)))?;
        world.sync([A, B], Manner::Whole)?;
        world.replace(A, backup);
        (1..=commits_since).try_for_each(|edit| world.commit(A, "f", File(10 + edit)))?;
        assert_eq!([world.counters(A), world.counters(B)], [[1 + u64::from(commits_since), 0], [3, 0]]);

        let notices =
            || world.seats[B].machine.call(&world.seats[A].machine, None).map(|r| r.unwrap().here.notices);
        assert_eq!(notices(), [[Notice::Forked("r0".to_owned())], [Notice::Forked("r0".to_owned())]]);
        assert_eq!(notices(), [[], []]);
        for seat in [A, B] {
            world.audit(seat)?;
            assert_eq!(world.shown(seat, "f"), [File(3), File(10 + commits_since)]);
        }
    }
    Ok(())
}

#[test]
fn forty_replicas_in_random_pairs_converge_and_then_exchange_only_roots() -> Verdict {
    const REPLICAS: usize = 40;
    let (mut world, mut dice) = (World::<Real>::new(REPLICAS, 0), Dice(0));
    for seat in 0..REPLICAS {
        world.write(seat, &path(&format!("logs/{seat}")), File(seat as u8));
        world.write(seat, &path("contested"), File(1 + seat as u8 % 3));
        world.commit(seat, "temporary", File(1))?;
    }
    let mut syncs = 0;
    while syncs < 50 || !world.is_idle() {
        let pair = dice.pair(REPLICAS);
        if syncs < 50 {
            world.write(pair[0], &path("temporary"), Gone);
        }
        world.sync(pair, Manner::Whole)?;
        syncs += 1;
        assert!(syncs < 2000, "gossip among n replicas takes a few times n log n syncs");
    }
    for seat in 0..REPLICAS {
        let [caller, answerer] = [seat, (seat + 1) % REPLICAS].map(|seat| &world.seats[seat].machine);
        let [Ok(Report { traffic, .. }), Ok(_)] = caller.call(answerer, None) else {
            panic!("the sync failed")
        };
        assert_eq!((traffic.nodes_sent, traffic.nodes_received, traffic.round_trips), (0, 0, 1));
        assert_eq!(world.shown(seat, "contested"), [File(1), File(2), File(3)]);
        assert!(
            (0..REPLICAS).all(|other| world.shown(seat, &format!("logs/{other}")) == [File(other as u8)])
        );
    }
    Ok(())
}

#[test]
fn a_replica_that_has_only_been_read_from_keeps_its_ledger() -> Verdict {
    let (mut world, [server, mirror, old, older]) = (World::<Real>::new(4, 0), [0, 1, 2, 3]);
    world.sync([old, older], Manner::Whole)?;
    world.write(server, &path("f"), File(1));
    world.sync_in_stages([mirror, server], true, None)?;
    world.commit(server, "f", File(2))?;
    world.sync([server, old], Manner::Whole)?;
    world.sync_in_stages([mirror, server], true, None)?;
    assert_eq!(world.shown(mirror, "f"), [File(2)]);
    Ok(())
}

#[test]
fn a_second_session_replaces_no_file_while_the_first_adopts_a_ledger() -> Verdict {
    let mut world = World::<Real>::new(3, 0);
    world.write(A, &path("f"), File(1));
    world.sync([A, B], Manner::Whole)?;
    world.write(C, &path("f"), File(2));
    let mut second = Session::new([C, B], false);
    world.advance_times(&mut second, 0, 1)?;

    world.deliver(C, &world.offer(A, true))?;
    for (side, stages) in [(0, 1), (1, 3), (0, 3)] {
        world.advance_times(&mut second, side, stages)?;
    }
    world.settle()?;
    assert_eq!(world.shown(C, "f"), [File(1), File(2)]);
    Ok(())
}

#[test]
fn tombstones_that_only_cut_sessions_acknowledged_are_collected_by_the_next() -> Verdict {
    let mut world = World::<Model>::sharing_a_file(2);
    world.commit(A, "f", Gone)?;
    for (seat, peer) in [(B, A), (A, B), (B, A)] {
        world.deliver(seat, &world.offer(peer, true))?;
        world.apply(seat, peer, None)?;
    }
    assert_eq!(world.offer(A, true).offer.gossip, world.offer(B, true).offer.gossip);
    world.sync([A, B], Manner::Whole)?;
    assert_eq!([A, B].map(|seat| world.offer(seat, true).offer.root), [None; 2]);
    Ok(())
}
