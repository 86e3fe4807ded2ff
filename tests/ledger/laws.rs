//! The laws that let replicas meet in any order, also after forks and collection.

use proptest::prelude::*;
use puente::dag::RelPath;
use puente::ledger::{MAX_LEAF, Value};

use crate::replica::{Replica, file, history, play};

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn merge_is_commutative(history in history()) {
        let [a, b, _] = play(&history);
        prop_assert!(a.merged(&b) == b.merged(&a));
    }

    #[test]
    fn merge_is_associative(history in history()) {
        let [a, b, c] = play(&history);
        prop_assert!(a.merged(&b).merged(&c) == a.merged(&b.merged(&c)));
    }

    #[test]
    fn merge_is_idempotent(history in history()) {
        let [a, b, _] = play(&history);
        let both = a.merged(&b);
        prop_assert!(a.merged(&a) == a && both.merged(&a) == both && both.merged(&b) == both);
    }
}

#[test]
fn a_merge_splits_a_directory_that_neither_side_had_split_and_collapses_it_again() {
    let [mut a, mut b] = [1, 2].map(Replica::new);
    a.write(&RelPath::ROOT, 0..MAX_LEAF, &file(1));
    b.write(&RelPath::ROOT, [MAX_LEAF], &file(2));
    let both = a.merged(&b);
    assert_eq!([&a, &b].map(|replica| replica.memory.nodes.len()), [1, 1]);
    assert!(both.memory.nodes.len() > 1);

    b.write(&RelPath::ROOT, [MAX_LEAF], &Value::Tombstone);
    b.collect();
    assert_eq!(both.merged(&b).memory.nodes, a.memory.nodes);
}
