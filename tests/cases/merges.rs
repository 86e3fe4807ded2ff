//! Merges that are killed, and files that are edited as they are merged.

use crate::rig::{Call, Inspect, Pair, Verdict, Way, at_first, intercept};
use crate::support::World;

const MERGED: &str = "a\n2\n3\n4\nb\n";

/// Only `b` merges.
fn diverged() -> Pair {
    let pair = Pair::new(&World::new(), Way::LOCAL, &[("f", "1\n2\n3\n4\n5\n")]);
    pair.b.write(".puente/config.toml", "[merge]\nf = 'manual'");
    pair.b.run(&["status"]).ok();
    pair.b.write(".puente/config.toml", "[merge]\nf = 'text'");
    pair.a.write("f", "a\n2\n3\n4\n5\n");
    pair.b.write("f", "1\n2\n3\n4\nb\n");
    pair
}

#[test]
fn a_merge_that_is_killed_on_its_way_is_finished_by_the_next_run() {
    for step in (1..).step_by(2) {
        let (pair @ Pair { a, b, .. }, mut seen) = (&diverged(), None);
        let judge = |call: &Call| {
            if call.changes(&b.at(".puente/partial")) || seen.is_some() {
                let counts = matches!(call.name, "flush" | "rename") && call.changes(&b.root);
                *seen.get_or_insert(0) += usize::from(counts);
            }
            if seen == Some(step) { Verdict::Kill } else { Verdict::Allow }
        };
        let killed = intercept(judge, || pair.sync()).code.is_none();
        assert!([MERGED, "1\n2\n3\n4\nb\n"].contains(&b.read("f").as_str()));
        pair.sync().ok();
        assert_eq!([a.versions("f"), b.versions("f")], [[MERGED]; 2], "step {step}");
        if !killed {
            return assert!(step > 4);
        }
    }
}

#[test]
fn an_edit_made_during_a_merge_is_merged_too() {
    let early: fn(&Pair, &Call) -> bool = |pair, call| call.changes(&pair.b.at(".puente/partial"));
    for moment in [early, |pair, call| call.renames(&pair.b.at("f"))] {
        let pair @ Pair { a, b, .. } = &diverged();
        let edit = || {
            b.write("f", "1\n2\nlate\n4\nb\n");
            Verdict::Allow
        };
        let _ = at_first(|call| moment(pair, call), edit, || pair.sync());
        pair.sync().ok();
        assert_eq!([a.versions("f"), b.versions("f")], [["a\n2\nlate\n4\nb\n"]; 2]);
    }
}
