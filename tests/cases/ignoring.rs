//! Ignore rules. Whatever is done with them, no file is deleted or overwritten for their sake.

use std::fs;

use crate::rig::{Inspect, Pair, Way, as_ordinary_user, each_way, meet, status};
use crate::support::{Folder, World};

const RULES: &str = ".puenteignore";

fn pair(files: &[(&str, &str)]) -> Pair {
    Pair::new(&World::new(), Way::LOCAL, files)
}

fn ignore_locally(folder: &Folder, patterns: &[&str]) {
    folder.write(".puente/config.toml", format!("[ignore]\npatterns = {patterns:?}"));
}

#[test]
fn a_file_that_went_missing_while_ignored_returns() {
    each_way(&[("f", "1"), ("d/e/g", "2"), ("d/h", "3")], |pair @ Pair { a, b, .. }| {
        a.write(RULES, "f\nd/");
        pair.sync().ok();
        for path in ["f", "d/e", RULES] {
            a.remove(path);
        }
        a.write("d/h", "edited");
        pair.sync().ok();
        pair.assert_in_sync();
        assert_eq!(b.listing(), ["d/e/g=2", "d/h=edited", "f=1"]);
        a.remove("f");
        pair.sync().ok();
        assert!(!b.has("f"));
    });
}

#[test]
fn a_deleted_directory_stays_only_where_it_holds_an_ignored_file() {
    for rules in [RULES, "d/.puenteignore"] {
        let pair @ Pair { a, b, .. } = &pair(&[(rules, "*.o"), ("d/e/tracked", "1")]);
        b.write("d/e/built.o", "2");
        a.remove("d");
        for _lasting in 0..3 {
            pair.sync().ok();
            assert!(!a.has("d") && b.has("d/e/built.o") && !b.has("d/e/tracked"));
        }
        b.remove("d/e/built.o");
        pair.sync().ok();
        pair.sync().ok();
        pair.assert_in_sync();
    }
}

#[test]
fn deleting_a_directory_spares_the_files_in_it_that_were_synced_before_they_were_ignored() {
    let pair @ Pair { a, b, .. } = &pair(&[("d/tracked", "1"), ("d/old.o", "2")]);
    a.write(RULES, "*.o");
    a.remove("d");
    pair.sync().ok();
    assert_eq!(
        (a.paths(), b.listing()),
        (vec![RULES.into()], vec![format!("{RULES}=*.o"), "d/old.o=2".into()])
    );
    b.remove(RULES);
    pair.sync().ok();
    assert_eq!(a.listing(), ["d/old.o=2"]);
}

#[test]
fn an_ignored_file_that_went_before_its_directory_leaves_nothing_pending() {
    let pair @ Pair { a, b, .. } = &pair(&[("d/old.o", "1"), ("d/cache/x", "2")]);
    ignore_locally(b, &["*.o", "cache"]);
    b.remove("d/old.o");
    b.remove("d/cache");
    a.remove("d");
    pair.sync().ok();
    ignore_locally(b, &[]);
    pair.sync().ok();
    pair.assert_in_sync();
}

#[test]
fn a_rule_protects_files_from_the_sync_that_brings_it() {
    let pair @ Pair { a, b, .. } = &pair(&[("edited.log", "1"), ("d/deleted.tmp", "2"), ("other", "3")]);
    for (path, text) in [("edited.log", "new"), ("created.log", "new"), ("other", "new")] {
        a.write(path, text);
    }
    a.remove("d/deleted.tmp");
    status(a);
    a.write(RULES, "*.log");
    a.write("d/.puenteignore", "*.tmp");
    pair.sync().ok();
    assert_eq!([b.read("edited.log"), b.read("d/deleted.tmp"), b.read("other")], ["1", "2", "new"]);
    assert!(!b.has("created.log") && status(b)["pending"] == 0);
    assert_eq!(pair.sync().ok().json()["peers"][0]["round_trips"], 1);
}

#[test]
fn lifting_a_rule_lets_in_the_files_of_directories_that_have_not_changed() {
    let pair @ Pair { a, b, .. } = &pair(&[(RULES, "*.o"), ("d/f", "1")]);
    a.write("d/a.o", "a");
    b.write("d/b.o", "b");
    for _until_listings_are_remembered in 0..3 {
        pair.sync().ok();
    }
    assert!(!a.has("d/b.o"));
    a.write(RULES, "#.o");
    pair.sync().ok();
    pair.assert_in_sync();
    assert_eq!(a.files().len(), 4);
}

#[test]
fn changes_on_both_sides_of_a_local_rule_meet_as_a_conflict() {
    let pair @ Pair { a, b, .. } = &pair(&[(RULES, "!f"), ("f", "1"), ("g", "1")]);
    ignore_locally(a, &["f", "g"]);
    a.write("f", "a");
    b.write("f", "b");
    b.remove("g");
    pair.sync().ok();
    assert_eq!([a.read("f"), a.read("g"), b.read("f")], ["a", "1", "b"]);
    [a, b].iter().for_each(|side| _ = side.run(&["diff", "../a", "../b"]).ok());
    b.run(&["diff", "--peer", "a"]).ok();
    ignore_locally(a, &[]);
    pair.sync().exits(1);
    assert!(!a.has("g") && a.versions("f") == ["a", "b"]);

    // The copy is not taken for a new file, and the conflict is no business of this side's.
    ignore_locally(a, &["f"]);
    pair.sync().ok();
    a.run(&["conflicts"]).ok();
    a.run(&["resolve", "f", "--keep", "mine"]).exits(3).complains("is ignored");
    assert_eq!(status(b)["files"], 2);
}

#[test]
fn a_directory_that_a_peer_moved_leaves_its_ignored_files_behind() {
    let paths = Vec::from_iter((0..20).map(|n| format!("old/{n}")));
    let pair @ Pair { a, b, .. } = &pair(&Vec::from_iter(paths.iter().map(|path| (&path[..], &path[..]))));
    ignore_locally(b, &["/old/secret"]);
    b.write("old/secret", "hush");
    a.rename("old", "new");
    assert_eq!(pair.sync().ok().json()["peers"][0]["there"]["moved"], 20);
    pair.sync().ok();
    assert_eq!((b.files().len(), a.files().len(), &b.read("old/secret")[..]), (21, 20, "hush"));
}

#[test]
fn an_ignored_directory_is_not_replaced_by_a_file_of_its_name() {
    let pair @ Pair { a, b, .. } = &pair(&[(RULES, "build/")]);
    a.write("build", "a script");
    b.write("build/out", "1");
    pair.sync().exits(3).complains("build: what is here is ignored");
    assert_eq!(b.read("build/out"), "1");
}

#[test]
fn ignored_files_neither_trip_the_guard_nor_dilute_it() {
    let paths = Vec::from_iter((0..30).map(|n| format!("cache/{n}")).chain((0..5).map(|n| n.to_string())));
    let pair @ Pair { a, b, .. } = &pair(&Vec::from_iter(paths.iter().map(|path| (&path[..], &path[..]))));
    ignore_locally(a, &["cache"]);
    a.remove("cache");
    pair.sync().ok();
    (0..5).for_each(|n| a.remove(n.to_string()));
    pair.sync().exits(5);
    assert_eq!(b.files().len(), 35);
}

#[test]
fn a_relay_that_ignores_a_path_passes_on_its_name_and_its_deletion() {
    let pair @ Pair { a, b, .. } = &pair(&[("old.log", "1")]);
    let c = pair.third();
    ignore_locally(b, &["*.log"]);
    a.write("new.log", "2");
    a.remove("old.log");
    pair.sync().ok();
    meet(&c, b).ok().complains("stay pending");
    assert!(c.files().is_empty() && b.listing() == ["old.log=1"] && status(&c)["pending"] == 1);
    meet(&c, a).ok();
    assert_eq!(c.listing(), ["new.log=2"]);
}

#[test]
fn a_file_that_was_scanned_before_it_was_ignored_is_not_sent() {
    let pair @ Pair { a, b, .. } = &pair(&[]);
    a.write("private/key", "hush");
    status(a);
    ignore_locally(a, &["private"]);
    pair.sync().ok();
    assert!(b.files().is_empty());
}

#[test]
fn a_rule_that_is_written_before_the_first_sync_hides_even_the_names() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    a.write("private/key", "hush");
    a.write("f", "1");
    status(&a);
    ignore_locally(&a, &["private"]);
    meet(&a, &b).ok();
    assert!(b.paths() == ["f"] && status(&b)["files"] == 1 && a.has("private/key"));
}

#[test]
fn no_file_is_deleted_while_the_rules_above_it_are_pending() {
    let pair @ Pair { a, b, .. } = &pair(&[("x.log", "1")]);
    let c = pair.third();
    ignore_locally(b, &[RULES]);
    a.remove("x.log");
    status(a);
    a.write(RULES, "*.log");
    pair.sync().ok();
    meet(&c, b).exits(3).complains("x.log: left alone until");
    meet(&c, a).ok();
    assert_eq!(c.read("x.log"), "1");
}

#[test]
fn nothing_syncs_under_a_mistake_until_it_is_corrected() {
    let pair @ Pair { a, b, .. } = &pair(&[]);
    a.write("d/secret.key", "1");
    a.write("other", "2");
    a.write("d/.puenteignore", "# keys\n*.[key\n");
    pair.sync().exits(2).complains("a/d/.puenteignore: line 2 (`*.[key`): a [ has no ]");
    a.remove("d/.puenteignore");
    a.link("d/.puenteignore", "../other");
    pair.sync().exits(2).complains("it is a symlink");
    assert!(b.files().is_empty());
    a.remove("d/.puenteignore");
    a.write("d/.puenteignore", "*.key");
    pair.sync().ok();
    assert_eq!(b.listing(), ["d/.puenteignore=*.key", "other=2"]);
}

#[test]
fn a_mistake_that_a_peer_sent_holds_up_its_directory_until_a_peer_repairs_it() {
    let pair @ Pair { a, b, .. } = &pair(&[("d/f", "1")]);
    // No scan lets a mistake in, but an edited conflict copy is not read as rules.
    a.write("d/.puenteignore", "a");
    b.write("d/.puenteignore", "b");
    pair.sync().exits(1);
    let copy = a.paths().into_iter().find(|path| path.contains(".conflict-")).unwrap();
    a.write(&copy, "[");
    let variants = &a.run(&["conflicts", "--json"]).json()["conflicts"][0]["variants"];
    a.write("d/f", "2");
    a.run(&["resolve", "d", "--version", variants[1]["version"].as_str().unwrap()]).exits(3);
    a.write("outside", "3");
    pair.sync().exits(3).complains("on b: d/.puenteignore: line 1");
    assert_eq!([b.read("d/f"), b.read("outside")], ["1", "3"]);
    a.write("d/.puenteignore", "repaired");
    pair.sync().ok();
    pair.assert_in_sync();
}

#[test]
fn nothing_in_a_directory_syncs_while_its_rules_cannot_be_read() {
    as_ordinary_user(|| {
        let pair @ Pair { a, b, .. } = &pair(&[("d/.puenteignore", "*.key\nlocked/"), ("d/f", "1")]);
        fs::create_dir(a.at("d/locked")).unwrap();
        a.chmod("d/locked", 0);
        pair.sync().ok();
        a.chmod("d/.puenteignore", 0);
        a.write("d/secret.key", "2");
        a.write("outside", "3");
        pair.sync().exits(3).complains("nothing else in its directory syncs");
        a.unlock();
        assert!(b.has("outside") && b.has("d/f") && !b.has("d/secret.key"));
    });
}
