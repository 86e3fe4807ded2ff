//! `log` and `restore`

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use crate::support::{Folder, World};

fn log(folder: &Folder, path: &str) -> Value {
    folder.run(&["log", path, "--json"]).ok().json()["syncs"].take()
}

fn last_sync(folder: &Folder) -> String {
    log(folder, ".")[0]["sync"].as_str().unwrap().to_owned()
}

/// Thirty files in two directories, in sync.
fn thirty() -> [Folder; 2] {
    let [a, b] = World::new().synced(&[("top", "top")]);
    (0..30).for_each(|n| a.write(format!("d/{}/f{n}", n % 2), n.to_string()));
    a.sync(0);
    [a, b]
}

#[test]
fn an_overwritten_file_comes_back_by_default_by_version_and_by_time() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    for text in ["2", "3", "4"] {
        a.write("f", text);
        a.sync(0);
    }
    let syncs = log(&b, "f");
    assert_eq!((&syncs[0]["peer"], &syncs[0]["changes"][0]["change"]), (&"a".into(), &"updated".into()));
    b.run(&["restore", "f"]).ok().prints("restored  f");
    assert_eq!(b.read("f"), "3");
    b.run(&["restore", "f"]).ok();
    assert_eq!(b.read("f"), "4", "what a restore displaces is in history too");
    b.run(&["restore", "f", "--version", &syncs[2]["changes"][0]["version"].as_str().unwrap()[..6]]).ok();
    assert_eq!(b.read("f"), "1");
    b.run(&["restore", "f", "--at", syncs[1]["time"].as_str().unwrap()]).ok();
    b.run(&["restore", "f", "--at", "3 days ago"]).exits(2).complains("was not here");
    b.sync(0);
    assert_eq!(a.listing(), ["f=2"]);
}

#[test]
fn a_deleted_directory_comes_back_with_its_modes_links_and_large_files() {
    let [a, b] = World::new().synced(&[("d/e/small", "1"), ("other", "1"), ("d/empty", "")]);
    a.write("d/large", (0..600_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    symlink("e/small", a.root.join("d/link")).unwrap();
    fs::set_permissions(a.root.join("d/e"), fs::Permissions::from_mode(0o750)).unwrap();
    a.sync(0);
    let (before, root) = (a.files(), a.run(&["status", "--json"]).json()["content_root"].take());
    a.remove("d");
    a.sync(0);
    b.run(&["restore", "d"]).ok();
    b.run(&["restore", "d"]).exits(2).complains("anything to bring back");
    b.sync(0);
    assert!(a.files() == before);
    assert_eq!(a.run(&["status", "--json"]).json()["content_root"], root);
}

#[test]
fn one_file_comes_back_into_a_deleted_directory_with_that_directorys_mode() {
    let [a, b] = World::new().synced(&[("d/e/f", "1"), ("d/g", "2")]);
    let mode = |folder: &Folder| fs::metadata(folder.root.join("d/e")).unwrap().permissions().mode();
    let before = mode(&a);
    a.remove("d");
    a.sync(0);
    b.run(&["restore", "d/e/f"]).ok();
    b.sync(0);
    assert_eq!((a.listing(), mode(&a)), (vec!["d/e/f=1".to_owned()], before));
}

#[test]
fn undoing_a_sync_takes_back_every_kind_of_change_but_spares_later_work() {
    let [a, b] =
        World::new().synced(&[("edited", "1"), ("gone", "2"), ("m/moved", "3"), ("later", "4"), ("x", "5")]);
    a.write("edited", "new");
    a.write("later", "new");
    a.write("n/created", "new");
    a.remove("gone");
    a.remove("x");
    a.write("x/y", "new");
    fs::rename(a.root.join("m"), a.root.join("k")).unwrap();
    let synced = b.run(&["sync", "--json"]).ok().json();
    assert_eq!(synced["peers"][0]["sync"], last_sync(&b));
    b.run(&["log"]).ok().prints("from m/moved");
    b.write("later", "work");
    b.run(&["restore", "--sync", &last_sync(&b)[..6]]).exits(3).complains("later: left alone");
    b.sync(0);
    assert_eq!(a.listing(), ["edited=1", "gone=2", "later=work", "m/moved=3", "x=5"]);
    assert!(!a.has("n") && !a.has("k"));
}

#[test]
fn undoing_a_first_sync_does_not_empty_the_peer_unasked() {
    let [a, b] = thirty();
    b.run(&["restore", "--sync", &last_sync(&b)]).ok().complains("--allow-mass-delete");
    b.sync(5);
    b.run(&["restore"]).ok();
    b.sync(0);
    assert_eq!((a.files().len(), b.files().len()), (31, 31));
}

#[test]
fn what_the_guard_held_comes_back_and_nothing_else_changes() {
    let [a, b] = thirty();
    b.write("top", "from b");
    a.sync(0);
    let before = a.files();
    a.remove("d/0/f0");
    a.run(&["status"]).ok();
    a.remove("d");
    a.sync(5);
    a.run(&["restore", "d/1/f1"]).ok();
    assert_eq!(a.listing(), ["d/1/f1=1", "top=from b"]);
    a.run(&["restore", "."]).ok();
    assert_eq!(a.files(), before);
    a.run(&["restore", "."]).exits(2).complains("anything to bring back");
    a.sync(0);
    assert_eq!((a.files(), b.files()), (before.clone(), before));
}

#[test]
fn with_the_peer_away_the_held_files_return_at_the_next_sync() {
    let [a, b] = thirty();
    a.remove("d");
    let away = b.root.with_extension("away");
    fs::rename(&b.root, &away).unwrap();
    a.run(&["restore", "."]).exits(4).complains("d/0/f0");
    fs::rename(&away, &b.root).unwrap();
    a.sync(0);
    assert_eq!((a.files().len(), b.files().len()), (31, 31));
}

#[test]
fn a_recorded_deletion_comes_back_over_the_network_and_off_the_guards_count() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    let server = world.serve(&[&b]);
    a.pair(&b, &server);
    (0..40).for_each(|n| a.write(format!("{}/f{n}", n % 2), n.to_string()));
    a.write("0/large", vec![7; 9 << 20]);
    a.remove("0/f0");
    a.sync(0);
    let before = a.files();
    a.remove("0");
    a.run(&["status"]).ok();
    a.run(&["restore", "0"]).ok();
    assert!(a.files() == before);
    a.remove("1/f1");
    a.remove("1/f3");
    a.sync(0);
    b.run(&["restore", "1/f1"]).ok();
    assert_eq!(b.read("1/f1"), "1");
}

#[test]
fn a_deletion_that_has_spread_comes_back_from_a_peer_that_has_not_heard() {
    let world = World::new();
    let ([a, _b], c) = (world.synced(&[("f", "1"), ("g", "2")]), world.replica("c"));
    a.run(&["sync", "--peer", "../c", "--init"]).ok();
    a.remove("f");
    a.run(&["sync", "--peer", "b"]).ok();
    a.run(&["restore", "f", "--peer", "b"]).exits(2).complains("neither history nor a peer");
    a.run(&["restore", "f"]).ok();
    a.sync(0);
    assert_eq!((a.read("f"), c.read("f")), ("1".into(), "1".into()));
}

#[test]
fn a_file_that_no_peer_ever_had_is_not_left_pending() {
    let [a, _b] = World::new().synced(&[("f", "1")]);
    a.write("new", "2");
    a.run(&["status"]).ok();
    a.remove("new");
    a.run(&["restore", "new"]).exits(2);
    a.sync(0);
}

#[test]
fn a_kept_version_that_was_altered_is_not_restored() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    a.write("f", "2");
    a.sync(0);
    let batches = fs::read_dir(b.root.join(".puente/history")).unwrap();
    let kept =
        batches.map(|batch| batch.unwrap().path().join("0".repeat(32))).find(|slot| slot.exists()).unwrap();
    fs::write(kept, "x").unwrap();
    b.run(&["restore", "f"]).exits(3).complains("have changed");
    b.sync(0);
    assert_eq!([a.read("f"), b.read("f")], ["2", "2"]);
}

#[test]
fn paths_are_taken_from_the_working_directory_and_stay_inside() {
    let world = World::new();
    let [a, b] = world.synced(&[("d/f", "1"), ("g", "1")]);
    a.write("g", "2");
    a.sync(0);
    world.folder("b/d").run(&["log", "../g"]).ok().prints("updated");
    world.run(&["log", b.root.join("g").to_str().unwrap()]).ok().prints("updated");
    b.run(&["restore", "../a/g"]).exits(2).complains("outside the replica");
    b.run(&["restore", ".puente/lock"]).exits(2).complains("reserved");
}

#[test]
fn a_file_that_comes_back_only_as_a_conflict_copy_is_not_called_restored() {
    let [a, b] = World::new().synced(&[("x", "1")]);
    a.remove("x");
    a.write("x/y", "2");
    a.sync(0);
    let id =
        |index: usize| b.run(&["log", "--json"]).json()["syncs"][index]["sync"].as_str().unwrap().to_owned();
    assert_eq!(b.run(&["restore", "x"]).exits(1).complains("x.conflict-").stdout, "");
    assert_eq!(b.run(&["restore", "--sync", &id(0)]).exits(1).complains("x.conflict-").stdout, "");
    b.run(&["restore", "--sync", &id(1)]).ok().prints("restored  x");
    assert_eq!(b.listing(), ["x=1"]);
}

#[test]
fn a_peer_that_was_not_reached_is_not_blamed() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    a.remove("f");
    std::fs::rename(&b.root, b.root.with_extension("away")).unwrap();
    a.run(&["restore", "."]).exits(4).complains("no peer was reached");
}

#[test]
fn a_sync_says_when_history_has_no_room_for_what_it_displaced() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    b.write(".puente/config.toml", "[history]\ndisk_percent = 0");
    for (caller, text) in [(&a, "second"), (&b, "the third")] {
        a.write("f", text);
        caller.run(&["sync"]).ok().complains("history has no room for 1 of the versions");
    }
    a.write("new", "displaces nothing");
    a.run(&["sync"]).ok().is_silent();
}
