//! The tree and its hashes depend on what a ledger holds, and not on how it came to.

use proptest::prelude::*;
use puente::causal::Commit;
use puente::dag::{Hash, RelPath};
use puente::ledger::{Edits, MAX_LEAF, Value};

use crate::replica::{Replica, file, history, name, play};

/// Sizes around the first split of a directory, and around the second.
fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1 => 1..8usize, 8 => MAX_LEAF - 3..MAX_LEAF + 4, 1 => 900..1100usize]
}

/// Adds the names a few at a time, all under one dot.
fn built_in_order(order: &[usize], at_a_time: usize) -> Replica {
    let mut replica = Replica::new(1);
    let commit: Commit = replica.author.next(Hash::default(), 0);
    for numbers in order.chunks(at_a_time) {
        let mut edits = Edits::default();
        edits.add(&RelPath::ROOT, numbers.iter().map(|&number| (name(number), file(number as u8))));
        let Replica { ledger, memory, author } = &mut replica;
        let written = ledger.write(memory, author, &commit, edits, |_, _, entry, value| {
            entry.register.write(commit.dot, &[], value);
        });
        assert!(written.unwrap());
    }
    replica
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn the_root_does_not_depend_on_the_order_in_which_entries_were_added(
        order in size().prop_flat_map(|size| Just(Vec::from_iter(0..size)).prop_shuffle()),
        batches in 1..20usize,
    ) {
        let at_once = built_in_order(&Vec::from_iter(0..order.len()), order.len());
        prop_assert!(built_in_order(&order, order.len().div_ceil(batches)) == at_once);
    }

    #[test]
    fn the_content_hash_does_not_depend_on_tombstones_or_history(kept in size(), deleted in size()) {
        let dir = RelPath::ROOT.join(&name(0));
        let [mut plain, mut worn] = [1, 2].map(Replica::new);
        plain.write(&dir, 0..kept, &file(1));
        worn.write(&dir, 0..kept + deleted, &file(2));
        worn.write(&dir.join(&name(kept)), 0..3, &Value::Tombstone);
        worn.write(&dir, kept..kept + deleted, &Value::Tombstone);
        prop_assert_ne!(worn.ledger.content_hash(), plain.ledger.content_hash());

        worn.write(&dir, 0..kept, &file(1));
        prop_assert_eq!(worn.ledger.content_hash(), plain.ledger.content_hash());
        prop_assert_ne!(worn.ledger.state_hash(), plain.ledger.state_hash());
    }

    #[test]
    fn collecting_changes_no_content_hash(history in history()) {
        let [a, b, _] = play(&history);
        let mut both = a.merged(&b);
        let before = both.ledger.content_hash();
        both.collect();
        prop_assert_eq!((both.ledger.content_hash(), both.ledger.tally().tombstones), (before, 0));
    }

    /// A gathering takes any stored node with the right hash for a whole subtree.
    #[test]
    fn no_node_outlives_its_link(history in history()) {
        let [a, b, c] = play(&history);
        for replica in [a.merged(&b), a, b, c] {
            prop_assert_eq!(Vec::from_iter(replica.memory.nodes.keys().cloned()), replica.reachable());
        }
    }
}
