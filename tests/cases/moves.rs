//! Directories that are moved whole.

use std::os::unix::fs::MetadataExt;

use crate::rig::{Call, Inspect, Pair, Verdict, at_first, each_way, own_commits};

/// Plays `story` with `old`, which has 40 files in four subdirectories and one of its own.
fn with_directory(story: impl Fn(&Pair)) {
    let paths: Vec<String> =
        (0..40).map(|n| format!("old/{}/{n}", n % 4)).chain(["old/top".into()]).collect();
    each_way(&paths.iter().map(|path| (&path[..], &path[..])).collect::<Vec<_>>(), story);
}

#[test]
fn a_moved_directory_is_renamed_and_then_put_right() {
    with_directory(|pair @ Pair { a, b, .. }| {
        let (inode, commits) = (b.stat("old").ino(), own_commits(b));
        a.write("deeper/other", "other");
        a.rename("old", "deeper/new");
        a.write("old", "a file in its place");
        a.write("deeper/new/0/0", "edited");
        a.remove("deeper/new/top");
        a.chmod("deeper/new", 0o750);
        pair.sync().ok();
        pair.assert_in_sync();
        assert_eq!((b.stat("deeper/new").ino(), own_commits(b)), (inode, commits));
    });
}

#[test]
fn an_edit_in_a_directory_that_was_moved_elsewhere_survives() {
    with_directory(|pair @ Pair { a, b, .. }| {
        a.rename("old", "new");
        b.write("old/0/0", "edited");
        pair.sync().exits(1);
        assert_eq!((b.read("old/0/0"), b.read("new/0/0")), ("edited".into(), "old/0/0".into()));
        assert_eq!(a.versions("old/0/0"), ["edited"]);
    });
}

#[test]
fn the_move_of_a_directory_can_be_undone() {
    with_directory(|pair @ Pair { a, b, .. }| {
        let before = b.tree();
        a.rename("old", "new");
        pair.sync().ok();
        let log = b.run(&["log", "--json"]).json();
        b.run(&["restore", "--sync", log["syncs"][0]["sync"].as_str().unwrap()]).ok();
        pair.sync().ok();
        assert_eq!([a.tree(), b.tree()], [before.clone(), before]);
    });
}

#[test]
fn a_kill_on_either_side_of_the_rename_makes_no_false_edit() {
    for after_it in [false, true] {
        with_directory(|pair @ Pair { a, b, .. }| {
            let (inode, commits) = (b.stat("old").ino(), own_commits(b));
            a.rename("old", "new");
            let moment = |call: &Call| if after_it { b.has("new") } else { call.renames(&b.at("new")) };
            let _ = at_first(moment, || Verdict::Kill, || a.run(&["sync"]));
            assert_eq!(b.has("new"), after_it);
            pair.sync().ok();
            pair.assert_in_sync();
            assert_eq!((b.stat("new").ino(), own_commits(b)), (inode, commits));
        });
    }
}
