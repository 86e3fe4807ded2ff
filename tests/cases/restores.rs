//! Replicas that lose their state, go back in time or are copied.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::rig::{
    Call, Inspect, Pair, Verdict, Way, assert_one_ledger, each_way, intercept, meet, noise, status, traffic,
};
use crate::support::{Folder, World};

#[test]
fn an_edit_survives_the_loss_of_the_state_and_equal_files_are_not_sent() {
    each_way(&[("f", "old")], |pair @ Pair { a, b, world, .. }| {
        a.write("equal", noise("equal", 100_000));
        pair.sync().ok();
        a.write("f", "edited");
        a.remove(".puente");
        world.replica("a");
        b.run(&["peer", "remove", "a"]).ok();
        a.trust(b, &[]);
        b.trust(a, &[]);
        let run = pair.sync();
        assert_eq!(run.exits(1).json()["conflicts"], 1);
        assert!(traffic(&run) < 20_000);
        assert_eq!([a.versions("f"), b.versions("f")], [["edited", "old"]; 2]);
    });
}

#[test]
fn a_restored_replica_catches_up_and_keeps_its_new_work() {
    // Into a new directory, and over the old one, which keeps the inode of the store.
    for in_place in [false, true] {
        let files = [("edited", "old"), ("updated", "old"), ("deleted", "old"), ("kept", "kept")];
        each_way(&files, |pair @ Pair { a, b, world, .. }| {
            let backup = world.folder("backup");
            a.copy_to("", &backup.root);
            a.write("updated", "new");
            a.write("added", "new");
            a.remove("deleted");
            pair.sync().ok();
            pair.sync().ok();

            a.remove(if in_place { "added" } else { "" });
            backup.copy_to("", &a.root);
            a.write("edited", "after");
            a.write("created", "after");
            pair.sync().ok();
            pair.assert_in_sync();
            assert_eq!(b.paths(), ["added", "created", "edited", "kept", "updated"]);
            assert_eq!(["edited", "updated"].map(|path| b.read(path)), ["after", "new"]);
            assert_eq!(pair.sync().ok().stderr, "");
        });
    }
}

#[test]
fn a_clone_and_its_original_both_keep_their_edits_and_keep_syncing() {
    let pair @ Pair { a, b, world, .. } =
        &Pair::new(&World::new(), Way::LOCAL, &[("f", "old"), ("kept", "")]);
    let (c, clone) = (&pair.third(), &world.folder("clone"));
    a.copy_to("", &clone.root);
    a.write("f", "from a");
    clone.write("f", "from the clone");
    meet(a, b).ok();
    meet(clone, c).ok();
    let run = meet(b, c);
    assert_eq!(run.exits(1).stderr.matches("puente id --new").count(), 1, "{run:#?}");
    assert!(!meet(b, c).exits(1).stderr.contains("id --new"));

    a.write("later-a", "");
    clone.write("later-clone", "");
    for [caller, called] in [[a, b], [clone, c], [b, c], [a, b], [clone, c]] {
        meet(caller, called).exits(1);
    }
    assert_one_ledger(&[a, b, c, clone]);
    for replica in [a, b, c, clone] {
        assert_eq!(replica.versions("f"), ["from a", "from the clone"]);
        assert!(replica.has("later-a") && replica.has("later-clone"));
    }
}

/// Backs `a` up in two parts with a sync between them, and restores it.
fn restore_torn(pair @ Pair { a, world, .. }: &Pair, state_first: bool) {
    let [early, late] = ["early", "late"].map(|name| world.folder(name));
    a.copy_to("", &early.root);
    a.write("missed/file", "new");
    a.write("updated", "new");
    a.remove("deleted");
    pair.sync().ok();
    a.copy_to("", &late.root);
    let [files, state] = if state_first { [late, early] } else { [early, late] };
    files.remove(".puente");
    fs::rename(state.at(".puente"), files.at(".puente")).unwrap();
    a.remove("");
    files.copy_to("", &a.root);
    // The worst order: the file that differs has the latest ctime, as an edit would.
    files.copy_to("updated", &a.at("updated"));
}

#[test]
fn what_a_torn_backup_missed_is_fetched_again_and_nothing_newer_is_lost() {
    // Also with no intact file to compare with.
    let files = [("updated", "old"), ("deleted", "old"), ("kept", "kept")];
    for (state_first, files) in [(false, &files[..]), (false, &files[..2]), (true, &files)] {
        each_way(files, |pair @ Pair { a, b, .. }| {
            restore_torn(pair, state_first);
            let run = pair.sync();
            assert!(matches!(run.complains("restored").code, Some(0 | 1)), "{run:#?}");
            for side in [a, b] {
                assert_eq!(side.read("missed/file"), "new");
                assert!(side.versions("updated").contains(&"new".into()), "{:?}", side.tree());
            }
            assert_one_ledger(&[a, b]);
        });
    }
}

#[test]
fn a_retired_replica_returns_with_its_new_work_and_without_what_was_deleted() {
    for returner_calls in [true, false] {
        let pair @ Pair { a, b, .. } =
            &Pair::new(&World::new(), Way::LOCAL, &[("f", "old"), ("d/g", "old"), ("kept", "")]);
        let c = &pair.third();
        ["f", "d"].iter().for_each(|path| a.remove(path));
        pair.sync().ok();
        a.run(&["peer", "retire", "c"]).ok();
        pair.sync().ok();
        for replica in [a, b] {
            replica.run(&["gc"]).ok();
            assert_eq!(status(replica)["tombstones"], 0);
        }
        ["new", "d/new"].iter().for_each(|path| c.write(path, "work"));
        if returner_calls { meet(c, b) } else { meet(b, c) }.ok();
        pair.sync().ok();
        [a, b, c].iter().for_each(|replica| assert_eq!(replica.paths(), ["d", "d/new", "kept", "new"]));
    }
}

/// Backs up the files of `a`, lets `change` happen and syncs it, and then backs up the state.
fn torn_backup(pair @ Pair { a, world, .. }: &Pair, change: impl FnOnce()) -> Folder {
    let backup = world.folder("backup");
    a.copy_to("", &backup.root);
    change();
    (0..2).for_each(|_| _ = pair.sync().ok());
    backup.remove(".puente");
    a.copy_to(".puente", &backup.at(".puente"));
    backup
}

#[test]
fn what_a_sync_displaced_does_not_return_with_a_torn_backup() {
    let files = [
        ("f", "old"),
        ("g", "deleted"),
        ("d/h", "deleted too"),
        ("from", "moved"),
        ("here/deep/i", "carried"),
        ("kept", ""),
    ];
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &files);
    let backup = torn_backup(pair, || {
        b.write("f", "new");
        ["g", "d"].iter().for_each(|path| b.remove(path));
        b.rename("from", "to");
        b.rename("here", "there");
    });
    assert_eq!(status(a)["tombstones"], 0);
    let expected = b.tree();
    a.remove("");
    backup.copy_to("", &a.root);
    // Restored last, and without its mtime.
    a.write("f", "old");
    pair.sync().ok().complains("restored");
    assert_eq!(b.tree(), expected);
    pair.assert_in_sync();

    // Only that one scan takes them for stale.
    a.write("f", "old");
    pair.sync().ok();
    assert_eq!(b.read("f"), "old");
}

#[test]
fn a_restored_file_that_is_older_than_its_record_supersedes_nothing() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "old"), ("kept", "")]);
    let backup = torn_backup(pair, || {
        a.write("f", "new");
        a.touch("f", SystemTime::now() + Duration::from_secs(3600));
    });
    a.remove("");
    backup.copy_to("", &a.root);
    a.write("f", "old");
    pair.sync().exits(1);
    assert_eq!(b.versions("f"), ["new", "old"]);
}

#[test]
fn a_torn_backup_that_is_restored_in_place_deletes_nothing() {
    // The last is what rsync does: it passes over the files that look the same.
    for (flags, part) in [("-aT", ""), ("-rT", ""), ("-aT", ".puente/store.redb")] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("kept", "")]);
        let backup = torn_backup(pair, || a.write("missed", "new"));
        a.remove("missed");
        assert!(
            Command::new("cp").arg(flags).arg(backup.at(part)).arg(a.at(part)).status().unwrap().success()
        );
        // The doubt outlasts a run that writes to the store and never finishes a scan.
        let unlistable = |call: &Call| match call.name == "list" && call.path == a.root {
            true => Verdict::Kill,
            false => Verdict::Allow,
        };
        assert_eq!(intercept(unlistable, || a.run(&["status"])).code, None);
        a.write(".puente/store.redb", fs::read(a.at(".puente/store.redb")).unwrap());
        pair.sync().ok().complains("restored");
        assert_eq!([a.read("missed"), b.read("missed")], ["new"; 2]);

        a.remove("missed");
        assert_eq!(pair.sync().ok().stderr, "");
        assert!(!b.has("missed"));
    }
}
