//! `init`, finding a replica, `peer`, and the settings.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Running, World};

#[test]
fn init_makes_a_private_state_directory_once() {
    let world = World::new();
    let a = world.replica("a");
    assert_eq!(fs::metadata(a.root.join(".puente")).unwrap().permissions().mode() & 0o777, 0o700);
    let id = a.id();
    a.run(&["init"]).exits(2).complains("already a replica");
    assert_eq!(a.id(), id);
    world.run(&["init", "b", "--name", "../b"]).exits(2).complains("a name starts with");
    assert!(!world.path("b").exists());
}

#[test]
fn an_init_that_was_cut_short_is_no_replica_and_can_be_run_again() {
    let a = World::new().replica("a");
    a.remove(".puente/replica.toml");
    a.write(".puente/store.redb", "torn");
    a.run(&["status"]).exits(2).complains("is not in a replica");
    a.run(&["init"]).ok();
    a.run(&["status"]).ok();
}

#[test]
fn a_replica_is_found_from_below_and_past_a_bare_state_directory() {
    let world = World::new();
    let a = world.replica("a");
    world.folder("a/mount/.puente");
    assert_eq!(world.folder("a/mount/deep").id(), a.id());
    world.run(&["-C", "a/missing", "id"]).exits(2).complains("does not exist");
}

#[test]
fn a_lost_store_keeps_the_id_the_peers_and_the_files() {
    let [a, b] = World::new().synced(&[("kept", "1"), ("edited", "1")]);
    let id = a.id();
    a.remove(".puente/store.redb");
    a.write("edited", "2");
    a.run(&["sync"]).exits(2).complains("run `puente verify --repair`");
    a.run(&["init"]).ok().prints("has a new store");
    a.run(&["sync"]).exits(1);
    assert_eq!(a.id(), id);
    assert!(b.files().values().any(|bytes| bytes == b"2"));
    assert_eq!(a.read("kept"), "1");
}

#[test]
fn peers_are_added_changed_and_removed() {
    let world = World::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| world.replica(name));
    a.trust(&b, &["[::1]:9", "localhost", "--read-only"]);
    let listed = a.run(&["peer", "list"]);
    assert_eq!(listed.ok().stdout, format!("b  {}  [::1]:9, localhost:7420  read-only\n", b.id()));

    a.run(&["peer", "add", "b", &c.id()]).exits(2).complains("puente peer set-id b");
    a.run(&["peer", "add", "twin", &b.id()]).exits(2).complains("already trusted, as b");
    a.run(&["peer", "add", "me", &a.id()]).exits(2).complains("own id");
    a.run(&["peer", "add", "c", &c.id()[1..]]).exits(2).complains("56 characters");

    a.trust(&b, &["../b"]);
    let peer = &a.run(&["peer", "list", "--json"]).ok().json()["peers"][0];
    assert_eq!((peer["directory"].as_str(), peer["read_only"].as_bool()), (b.root.to_str(), Some(false)));
    a.run(&["peer", "remove", "b"]).ok();
    a.run(&["peer", "remove", "b"]).exits(2).complains("no peer is called");
}

#[test]
fn peers_that_are_added_at_once_are_all_kept() {
    let world = World::new();
    let a = world.replica("a");
    let ids = ["p", "q", "r", "s"].map(|name| (name, world.replica(name).id()));
    for adding in ids.map(|(name, id)| a.start(&["peer", "add", name, &id])) {
        adding.wait().ok();
    }
    assert_eq!(a.run(&["peer", "list"]).ok().stdout.lines().count(), 4);
}

#[test]
fn nothing_syncs_under_settings_with_a_mistake_on_either_side() {
    let [a, b] = World::new().synced(&[]);
    a.write("new", "1");
    b.write(".puente/config.toml", "[history]\ndyas = 3\n");
    for caller in [&a, &b] {
        caller.run(&["sync"]).exits(2).complains("b/.puente/config.toml: line 2").complains("`days`");
    }
    assert!(!b.has("new"));
}

#[test]
fn a_setting_keeps_conflict_copies_out_of_the_folder() {
    let [a, b] = World::new().synced(&[("f", "0")]);
    a.write(".puente/config.toml", "[conflicts]\ncopies = \"aside\"\n");
    a.write("f", "from a");
    b.write("f", "from b");
    a.run(&["sync"]).exits(1);
    assert_eq!(a.files().len(), 1);
    let conflicts = a.run(&["conflicts", "--json"]).exits(1).json();
    assert_eq!(a.read(conflicts["conflicts"][0]["variants"][1]["shown_at"].as_str().unwrap()), "from b");
}

#[test]
fn a_secret_inside_a_folder_stays_there_and_a_local_sync_needs_none() {
    let world = World::new();
    let (a, b) = (world.folder("a"), world.replica("b"));
    let mut init = a.command(&["init"]);
    init.env("PUENTE_HOME", a.root.join("keys"));
    Running::start(init).wait().ok();
    a.write("f", "1");
    a.run(&["sync", "--peer", "../b", "--init"]).ok();
    assert!(a.has("keys/secret") && b.has("f") && !b.has("keys"));
    a.run(&["serve", "--listen", "127.0.0.1:0"]).exits(2).complains("set PUENTE_HOME=");
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let a = World::new().replica("a");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut status = a.command(&["status"]);
    status.stdout(writer);
    Running::start(status).wait().ok().is_silent();

    let mut status = a.command(&["status"]);
    status.stdout(File::options().write(true).open("/dev/full").unwrap());
    Running::start(status).wait().exits(2).complains("cannot write the results");
}

#[test]
fn a_directory_that_overlaps_a_peers_is_refused() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "1")]);
    a.run(&["sync", "--peer", "../b/x", "--init"]).exits(2).complains("overlaps");
    world
        .run(&["-C", "b/x", "sync", "--init", "--peer", a.root.to_str().unwrap()])
        .exits(2)
        .complains("overlaps");
    a.run(&["peer", "add", "c", &world.replica("c").id(), "../b/x"]).exits(2).complains("overlaps");
    assert!(!b.has("x"));
    a.run(&["sync", "--peer", "../outer/inner", "--init"]).ok();
    a.run(&["sync", "--peer", "../outer", "--init"]).exits(2).complains("overlaps");
}

#[test]
fn a_command_that_fails_early_still_prints_a_document() {
    let world = World::new();
    let a = world.replica("a");
    assert!(a.run(&["sync", "--json"]).exits(2).json()["error"].as_str().unwrap().contains("no peer"));
    assert_eq!(world.run(&["peer", "list", "--json"]).exits(2).json()["exit"], 2);
    let _server = world.serve(&[&a]);
    a.write(".puente/config.toml", "nonsense = 1");
    for command in ["sync", "status", "verify"] {
        assert!(a.run(&[command, "--json"]).exits(2).json()["error"].is_string());
        assert_eq!(a.run(&[command]).exits(2).stdout, "");
    }
}
