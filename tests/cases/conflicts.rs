//! Changes on both sides: which of them are conflicts, and that every version survives those that are.

use std::time::{Duration, SystemTime};

use crate::rig::{Inspect, Pair, Way, assert_one_ledger, each_way, meet, noise, traffic};
use crate::support::{Folder, World};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn sync_pairs(pairs: &[[&Folder; 2]]) {
    for [caller, called] in pairs {
        let run = meet(caller, called);
        assert!(matches!(run.code, Some(0 | 1)), "{run:#?}");
    }
}

#[test]
fn an_edit_outlives_a_delete_of_its_rival_in_every_order_of_meeting() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "old")]);
        let c = &pair.third();
        a.write("f", "from a");
        b.write("f", "from b");
        meet(a, c).ok();
        a.remove("f");
        sync_pairs(&order.map(|index| [[a, b], [b, c], [c, a]][index]));
        assert_one_ledger(&[a, b, c]);
        [a, b, c].iter().for_each(|replica| assert_eq!(replica.versions("f"), ["from b"], "{order:?}"));
    }
}

#[test]
fn any_mtime_travels_and_none_decides() {
    let epoch = SystemTime::UNIX_EPOCH;
    let times =
        [("zero", epoch), ("early", epoch - YEAR - Duration::from_millis(250)), ("late", epoch + 130 * YEAR)];
    each_way(&[], |pair @ Pair { a, b, .. }| {
        for (path, mtime) in times {
            a.write(path, "first");
            a.touch(path, mtime);
        }
        pair.sync().ok();
        for (path, _) in times {
            assert_eq!(b.stat(path).modified().unwrap(), a.stat(path).modified().unwrap());
            // As a clock that is ten years slow would stamp it.
            b.write(path, "later");
            b.touch(path, SystemTime::now() - 10 * YEAR);
        }
        pair.sync().ok();
        times.iter().for_each(|(path, _)| assert_eq!(a.versions(path), ["later"]));
    });
}

#[test]
fn equal_files_that_were_made_apart_are_neither_conflicts_nor_sent() {
    for (way, have_met) in Way::ALL.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let world = World::new();
        let pair = Pair { a: world.replica("a"), b: world.replica("b"), way, world };
        let Pair { a, b, .. } = &pair;
        a.trust(b, &[]);
        b.trust(a, &[]);
        if have_met {
            pair.sync().ok();
        }
        for (path, len) in [("small", 50_000), ("d/large", 1_500_000)] {
            [a, b].iter().for_each(|side| side.write(path, noise(path, len)));
            b.touch(path, SystemTime::now() - YEAR);
        }
        assert!(traffic(pair.sync().ok()) < 10_000);
        pair.assert_in_sync();
    }
}

#[test]
fn a_conflict_among_three_makes_one_copy_each_that_no_glob_loads() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("site.conf", "old")]);
    let c = &pair.third();
    a.write("site.conf", "one");
    [b, c].iter().for_each(|side| side.write("site.conf", "other"));
    sync_pairs(&[[a, b], [b, c], [c, a]].repeat(2));
    assert_one_ledger(&[a, b, c]);
    for replica in [a, b, c] {
        assert_eq!(replica.versions("site.conf"), ["one", "other"]);
        assert_eq!(replica.paths().iter().filter(|path| path.ends_with(".conf")).count(), 1);
    }
}

#[test]
fn a_chmod_or_a_touch_conflicts_with_neither_an_edit_nor_a_delete() {
    let names = ["private", "runnable", "touched"];
    let paths = ["edited", "deleted"].map(|dir| names.map(|name| format!("{dir}/{name}")));
    let files: Vec<_> = paths.as_flattened().iter().map(|path| (&path[..], "old")).collect();
    each_way(&files, |pair @ Pair { a, b, .. }| {
        let runnable = a.mode("edited/runnable") | 0o111;
        for dir in ["edited", "deleted"] {
            a.chmod(&format!("{dir}/private"), 0o600);
            a.chmod(&format!("{dir}/runnable"), runnable);
            a.touch(&format!("{dir}/touched"), SystemTime::now() + YEAR);
        }
        paths[0].iter().for_each(|path| b.write(path, "new"));
        paths[1].iter().for_each(|path| b.remove(path));
        pair.sync().ok();
        pair.assert_in_sync();
        assert_eq!([b.mode("edited/private"), b.mode("edited/runnable")], [0o600, runnable]);
        assert_eq!(Vec::from_iter(a.files().into_values()), [b"new"; 3]);
    });
}

#[test]
fn a_file_made_in_a_deleted_directory_is_all_that_stays_of_it() {
    each_way(&[("d/old", "old"), ("d/deep/old", "old"), ("kept", "")], |pair @ Pair { a, b, .. }| {
        a.remove("d");
        b.write("d/new", "new");
        pair.sync().ok();
        pair.assert_in_sync();
        assert_eq!(a.paths(), ["d", "d/new", "kept"]);
    });
}

#[test]
fn a_file_becomes_a_directory_and_a_file_again() {
    each_way(&[("x", "file")], |pair @ Pair { a, b, .. }| {
        a.remove("x");
        a.write("x/deep/inner", "inner");
        pair.sync().ok();
        assert_eq!(b.read("x/deep/inner"), "inner");
        a.remove("x");
        a.write("x", "file again");
        pair.sync().ok();
        assert_eq!(b.read("x"), "file again");
        pair.assert_in_sync();
    });
}

#[test]
fn a_directory_takes_the_name_from_a_file_which_becomes_a_copy() {
    each_way(&[("was-dir/old", "old"), ("was-file", "old")], |pair @ Pair { a, b, .. }| {
        ["was-dir", "was-file"].iter().for_each(|path| a.remove(path));
        b.remove("was-file");
        for path in ["y", "was-dir", "was-file"] {
            a.write(path, "file");
            b.write(format!("{path}/z"), "inner");
        }
        pair.sync().exits(1);
        pair.assert_in_sync();
        for path in ["y", "was-dir", "was-file"] {
            assert_eq!(a.read(format!("{path}/z")), "inner");
            assert_eq!(a.versions(path), ["file"]);
        }
    });
}

#[test]
fn a_directory_that_becomes_a_link_takes_nothing_from_its_target() {
    each_way(&[("p/a", "in p"), ("q/a", "in q")], |pair @ Pair { a, b, .. }| {
        a.remove("p");
        a.link("p", "q");
        pair.sync().ok();
        assert!(b.stat("p").is_symlink());
        assert_eq!(b.read("q/a"), "in q");

        // And back, which must not write through the link.
        b.remove("p");
        b.write("p/a", "in p again");
        pair.sync().ok();
        assert_eq!([a.read("p/a"), a.read("q/a")], ["in p again", "in q"]);
        pair.assert_in_sync();
    });
}

fn only_copy(folder: &Folder) -> String {
    folder.paths().into_iter().find(|path| path.contains(".conflict-")).unwrap()
}

#[test]
fn a_copy_that_was_saved_by_rename_takes_its_mode_again_at_the_path() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "old")]);
    a.chmod("f", 0o644);
    pair.sync().ok();
    a.write("f", "from a");
    b.write("f", "from b");
    pair.sync().exits(1);
    let copy = only_copy(a);
    a.write("draft", "merged");
    a.chmod("draft", 0o600);
    a.rename("draft", &copy);
    a.rename(&copy, "f");
    pair.sync().ok();
    assert_eq!((b.read("f"), a.mode("f"), b.mode("f")), ("merged".into(), 0o644, 0o644));
}

#[test]
fn a_marker_that_moves_with_its_directory_is_not_synced() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("d/f", "old")]);
    a.write("d/f", "edited");
    b.remove("d/f");
    pair.sync().exits(1);
    assert!(only_copy(a).ends_with(".deleted"));
    a.rename("d", "e");
    pair.sync().ok();
    assert_eq!(b.paths(), ["e", "e/f"]);
    pair.assert_in_sync();
}
