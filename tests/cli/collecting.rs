//! `gc`, `peer retire`, and the pruning that a sync does by itself.

use std::fs;

use serde_json::json;

use crate::support::{Folder, World};

fn tombstones(folder: &Folder) -> u64 {
    folder.run(&["status", "--json"]).ok().json()["tombstones"].as_u64().unwrap()
}

/// `a` and `c` each sync only with `b`. All hold `f` and `g`, and `a` has heard of `c`.
fn chain() -> [Folder; 3] {
    let world = World::new();
    let ([a, b], c) = (world.synced(&[("f", "1"), ("g", "1")]), world.replica("c"));
    c.run(&["sync", "--peer", "../b", "--init"]).ok();
    a.sync(0);
    [a, b, c]
}

#[test]
fn acknowledgements_travel_through_an_intermediary() {
    let [a, b, c] = chain();
    a.remove("f");
    a.sync(0);
    a.run(&["status"]).ok().prints("1 tombstone kept for c");
    assert_eq!(a.run(&["gc", "--json"]).ok().json()["waiting_for"][0]["name"], "c");
    c.sync(0);
    a.sync(0);
    assert_eq!([&a, &b, &c].map(tombstones), [0; 3]);
    assert_eq!(a.run(&["status", "--json"]).ok().json()["waiting_for"], json!([]));
}

#[test]
fn retirement_spreads_and_a_retired_replica_returns_safely() {
    let [a, b, c] = chain();
    a.remove("f");
    a.sync(0);
    a.run(&["peer", "retire", "d"]).exits(2).complains("c (");
    a.run(&["peer", "retire", "c"]).ok().prints("collected 1 tombstone");
    a.sync(0);
    b.remove("g");
    a.sync(0);
    assert_eq!([&a, &b].map(tombstones), [0; 2]);
    c.write("new", "work");
    c.sync(0);
    a.sync(0);
    assert_eq!([a.listing(), c.listing()], [["new=work"], ["new=work"]]);
}

#[test]
fn a_peer_is_retired_by_its_name_here_also_among_replicas_of_one_name() {
    let world = World::new();
    let [a, _b] = world.synced(&[("f", "1")]);
    world.run(&["init", "twin", "--name", "b"]).ok();
    a.run(&["sync", "--peer", "../twin", "--init"]).ok();
    a.remove("f");
    a.run(&["sync", "--peer", "b"]).ok();
    a.run(&["peer", "retire", "b-2"]).ok().prints("collected 1 tombstone");
}

#[test]
fn the_store_shrinks_back_after_many_files_came_and_went() {
    let a = World::new().replica("a");
    let size = || fs::metadata(a.root.join(".puente/store.redb")).unwrap().len();
    (0..5000).for_each(|n| a.write(format!("d/{}/{n}", n % 50), n.to_string()));
    a.run(&["status"]).ok();
    let full = size();
    a.remove("d");
    assert_eq!(tombstones(&a), 5051);
    a.run(&["gc"]).ok().prints("5,051 tombstones");
    assert!(size() < full / 8, "{} of {full}", size());
    a.run(&["verify"]).ok();
}

#[test]
fn a_purge_removes_one_paths_bytes_and_lines() {
    let [a, b] = World::new().synced(&[("secret", "hunter2"), ("other", "1")]);
    a.remove("secret");
    a.write("other", "2");
    a.sync(0);
    b.run(&["gc", "--purge", "secret"]).ok().prints("Removed 1 version");
    assert!(!b.run(&["log"]).ok().stdout.contains("secret"));
    b.run(&["restore", "secret"]).exits(2);
    b.run(&["restore", "other"]).ok();
}

#[test]
fn a_sync_prunes_history_to_the_settings() {
    for setting in ["days = 0", "disk_percent = 0"] {
        let [a, b] = World::new().synced(&[("f", "1")]);
        b.write(".puente/config.toml", format!("[history]\n{setting}"));
        a.write("f", "2");
        a.sync(0);
        b.run(&["restore", "f"]).exits(2);
        assert_eq!(b.run(&["log", "--json"]).ok().json()["syncs"], json!([]), "{setting}");
    }
}
