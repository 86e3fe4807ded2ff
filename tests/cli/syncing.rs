//! `sync` between directories on one machine.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use crate::support::World;

#[test]
fn one_command_makes_two_replicas_and_later_syncs_are_silent() {
    let world = World::new();
    let a = world.folder("a");
    a.write("dir/f", "1");
    for _harmless_again in 0..2 {
        a.run(&["sync", "--peer", "../new/b", "--init"]).ok().is_silent();
    }
    let b = world.folder("new/b");
    b.write("g", "2");
    b.run(&["sync"]).ok().is_silent();
    assert_eq!((a.files().len(), a.files()), (2, b.files()));

    let [ours, theirs] = [&a, &b].map(|side| side.run(&["status", "--json"]).ok().json());
    assert_eq!(ours["root"], theirs["root"]);
    assert_ne!(ours["name"], theirs["name"]);
    assert_eq!(ours["peers"].as_array().unwrap().len(), 1);
    assert_eq!(ours["peers"][0]["name"], theirs["name"]);
    assert!(ours["peers"][0]["last_success"].is_string() && theirs["peers"][0]["last_success"].is_string());
}

#[test]
fn an_empty_or_unrelated_directory_in_a_peers_place_is_refused() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "1")]);
    fs::rename(&a.root, world.path("unmounted")).unwrap();
    world.folder("a").write("stray", "2");
    b.run(&["sync"]).exits(2).complains("is not a replica").complains("add --init");
    assert!(!a.has(".puente"));

    world.replica("a");
    b.run(&["sync"]).exits(2).complains("has never met");
    a.run(&["sync", "--peer", "../b"]).exits(2).complains("has never met");
    assert!(b.has("f") && !b.has("stray"));

    b.run(&["sync", "--peer", "../a", "--init"]).ok();
    b.run(&["sync", "-v"]).ok().prints("Synced with a-2");
}

#[test]
fn shared_history_is_as_good_as_an_introduction() {
    let world = World::new();
    let ([a, b], c) = (world.synced(&[("f", "1")]), world.replica("c"));
    b.run(&["sync", "--peer", "../c", "--init"]).ok();
    a.write("g", "2");
    a.run(&["sync", "--peer", "../c"]).ok();
    let _server = world.serve(&[&c]);
    a.write("h", "3");
    a.run(&["sync", "--peer", "../c"]).ok();
    assert_eq!(a.files(), c.files());
}

#[test]
fn a_folder_is_not_synced_with_itself_or_a_part_of_itself() {
    let world = World::new();
    let a = world.replica("a");
    std::os::unix::fs::symlink("a", world.path("alias")).unwrap();
    a.run(&["sync", "--init", "--peer", "../alias"]).exits(2).complains("is on both sides");
    a.run(&["sync", "--init", "--peer", "./backup"]).exits(2).complains("lies inside");
    a.run(&["sync", "--init", "--peer", ".."]).exits(2).complains("lies inside");
    assert!(!a.has("backup") && !world.path(".puente").exists());
}

#[test]
fn a_peer_that_cannot_be_used_is_an_error_that_says_why() {
    let world = World::new();
    let a = world.replica("a");
    a.run(&["sync"]).exits(2).complains("no peer has an address");
    a.trust(&world.replica("b"), &[]);
    a.run(&["sync", "--peer", "b"]).exits(2).complains("has no address");
    a.run(&["sync", "--peer", "typo", "--init"]).exits(2).complains("the peers are b");
}

#[test]
fn one_failing_peer_does_not_hide_the_others() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write("f", "1");
    let run = a.run(&["sync", "--peer", "../missing", "--peer", "b", "--json"]);
    let peers = &run.exits(2).json()["peers"];
    assert!(peers[0]["error"].is_string() && peers[1]["error"].is_null() && b.has("f"));
    for key in ["bytes_sent", "bytes_received", "round_trips", "nodes_sent", "nodes_received"] {
        assert!(peers[0][key].is_u64() && peers[1][key].is_u64(), "{key}");
    }
}

#[test]
fn a_dry_run_lists_both_sides_and_changes_neither() {
    let [a, b] = World::new().synced(&[("old", "1"), ("kept", "1")]);
    a.remove("old");
    b.write("new", "2");
    let run = a.run(&["sync", "--dry-run"]);
    assert_eq!(run.ok().stdout, "Would change here:\n  create    new\nWould change on b:\n  delete    old\n");
    assert!(b.has("old") && !a.has("new"));
}

#[test]
fn a_dry_run_of_a_first_meeting_creates_nothing() {
    let world = World::new();
    let (plain, replica) = (world.folder("plain"), world.replica("replica"));
    plain.write("f", "1");
    plain.run(&["sync", "--peer", "../new", "--init", "--dry-run"]).ok().prints("create    f");
    replica.run(&["sync", "--peer", "../plain", "--init", "--dry-run"]).ok().prints("create    f");
    assert!(!plain.has(".puente") && !world.path("new").exists() && !replica.has("f"));
    replica.run(&["peer", "list"]).ok().is_silent();
}

#[test]
fn the_guard_holds_a_mass_deletion_whichever_side_calls() {
    let [a, b] = World::new().synced(&["1", "2", "3", "4", "5"].map(|name| (name, name)));
    a.files().keys().for_each(|path| a.remove(path));
    for caller in [&a, &b] {
        caller.run(&["sync"]).exits(5).complains("--allow-mass-delete");
    }
    assert_eq!(a.run(&["status", "--json"]).exits(5).json()["files"], 5);
    assert_eq!(b.files().len(), 5);
    b.run(&["sync", "--allow-mass-delete"]).ok();
    assert_eq!(b.files().len(), 0);
}

#[test]
fn a_command_waits_for_the_lock_and_holds_no_other_meanwhile() {
    let [a, b] = World::new().synced(&[]);
    let lock = File::open(b.root.join(".puente/lock")).unwrap();
    lock.lock().unwrap();
    let mut sync = a.start(&["sync", "-v"]);
    let mut said = BufReader::new(sync.child().stderr.take().unwrap()).lines();
    assert!(said.next().unwrap().unwrap().starts_with("Waiting for another puente"));
    a.run(&["status"]).ok();
    b.run(&["peer", "list"]).ok();
    lock.unlock().unwrap();
    sync.wait().ok();
}

#[test]
fn syncs_that_cross_or_overlap_all_end() {
    let [a, b] = World::new().synced(&[]);
    a.write("from-a", "1");
    b.write("from-b", "2");
    for sync in [&a, &b, &a, &b, &a, &b].map(|side| side.start(&["sync"])) {
        sync.wait().ok();
    }
    assert_eq!((a.files().len(), a.files()), (2, b.files()));
}
