//! Watching daemons that keep each other in step, on loopback.

use std::fs;

use crate::support::{Folder, Server, World};

/// `a` dials `b`, which has no address for it.
fn connected(files: usize) -> ([Folder; 2], [Server; 2]) {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    (0..files).for_each(|number| b.write(format!("f{number}"), number.to_string()));
    let far = world.watch(&b, &["--http", "0", "--log-format", "json"]);
    a.pair(&b, &far);
    let near = world.watch(&a, &[]);
    near.await_sync(|| a.files().len() == files);
    far.await_log("connected to a");
    ([a, b], [near, far])
}

#[test]
fn changes_flow_both_ways_and_are_relayed_although_only_the_middle_has_an_address() {
    let world = World::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| world.replica(name));
    let middle = world.watch(&b, &[]);
    let [at_a, at_c] = [&a, &c].map(|end| {
        let server = world.watch(end, &[]);
        b.trust(end, &[]);
        end.trust(&b, &[&middle.address]);
        server
    });
    a.write("d/f", "1");
    at_c.await_sync(|| c.has("d/f"));
    fs::rename(c.root.join("d"), c.root.join("e")).unwrap();
    at_a.await_sync(|| a.has("e/f") && !a.has("d"));
    a.remove("e/f");
    at_c.await_sync(|| !c.has("e/f"));
    for server in [at_a, middle, at_c] {
        server.stop().ok().complains("stopped");
    }
}

#[test]
fn daemons_that_dial_each_other_go_on_after_one_is_killed() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    let [at_a, at_b] = [&a, &b].map(|folder| world.watch(folder, &["-v"]));
    a.trust(&b, &[&at_b.address]);
    b.trust(&a, &[&at_a.address]);
    a.write("1", "");
    at_b.await_sync(|| b.has("1"));
    drop(at_b);
    a.write("2", "");
    b.write("3", "");
    let at_b = world.watch(&b, &["-v"]);
    at_b.await_sync(|| b.has("2"));
    at_a.await_sync(|| a.has("3"));
}

#[test]
fn a_removal_that_reaches_the_peer_in_pieces_is_held_until_it_is_allowed() {
    let ([a, b], [near, far]) = connected(60);
    let remove = |numbers: std::ops::Range<u32>| numbers.for_each(|number| b.remove(format!("f{number}")));
    for piece in 0..3 {
        remove(piece * 10..piece * 10 + 10);
        b.sync(0);
    }
    remove(30..40);
    b.sync(5);
    let warning = far.await_log("the mass-deletion guard holds");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&warning).unwrap()["level"], "WARN");
    b.run(&["status"]).exits(5).complains("40 of the 60 files");
    assert_eq!(far.http("GET /status", &[]).json()["folders"][0]["held"], true);
    assert_eq!(a.files().len(), 30);

    b.run(&["sync", "--allow-mass-delete"]).ok();
    assert_eq!(a.files().len(), 20);
    b.write("later", "");
    near.await_sync(|| a.has("later"));
}

#[test]
fn restore_releases_the_guard_with_the_files_of_a_peer_that_has_no_address() {
    let ([a, b], [near, _far]) = connected(5);
    (0..5).for_each(|number| b.remove(format!("f{number}")));
    b.sync(5);
    b.run(&["restore"]).ok();
    b.write("later", "");
    near.await_sync(|| a.has("later"));
    assert_eq!((b.files().len(), b.files()), (6, a.files()));
}

#[test]
fn a_disabled_peer_is_cut_off_and_catches_up_when_it_is_enabled() {
    let ([a, b], [near, far]) = connected(1);
    b.run(&["peer", "disable", "a"]).ok();
    far.await_log("cut off a");
    b.write("secret", "");
    near.await_log("disabled");
    assert!(!a.has("secret"));
    b.run(&["peer", "enable", "a"]).ok();
    near.await_sync(|| a.has("secret"));
}

#[test]
fn a_directory_is_visited_for_changes_here_and_on_the_timer_for_its_own() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let server = world.watch(&a, &[]);
    a.write("from-a", "");
    server.await_sync(|| b.has("from-a"));
    b.write("from-b", "");
    a.write(".puente/config.toml", "[serve]\nrescan = '1s'\n");
    server.await_sync(|| a.has("from-b"));
}

#[test]
fn the_listener_tells_anyone_local_and_syncs_only_for_the_token() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "1")]);
    fs::write(world.path("token"), "0123456789abcdef\r\n").unwrap();
    let server = world.watch(&a, &["--no-watch", "--http", "0", "--http-token-file", "token"]);
    let files = format!("puente_files{{folder=\"{}\",replica=\"a\"}} 1\n", a.root.display());
    server.http("GET /metrics", &[]).exits(200).prints(&files);
    server.http("GET /metrics", &["Host: page.example"]).exits(403);

    a.write("g", "2");
    server.http("GET /sync", &["Authorization: Bearer 0123456789abcdef"]).exits(405);
    server.http("POST /sync", &[]).exits(401);
    server.http("POST /sync", &["Authorization: Bearer 0123456789abcdeF"]).exits(401);
    assert!(!b.has("g"));
    let synced = server.http("POST /sync", &["Authorization: Bearer 0123456789abcdef"]).exits(200).json();
    assert!(synced["folders"][0]["exit"] == 0 && b.has("g"), "{synced}");
    world
        .watch(&b, &["--no-watch", "--http", "0"])
        .http("POST /sync", &["Authorization: Bearer "])
        .exits(403);
}

#[test]
fn a_hook_that_writes_in_the_folder_is_not_set_off_by_its_own_output() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write(".puente/config.toml", "[hooks]\nbefore = ['sh', '-c', 'echo run >> dump']\n");
    let server = world.watch(&a, &[]);
    // Each run is a change, and so calls for another visit. That ends with a visit in which it does not run.
    let is_outnumbered = |visits| {
        server.await_log("synced with b");
        a.read("dump").lines().count() < visits
    };
    assert!((1..10).any(is_outnumbered));
    assert_eq!(b.read("dump"), a.read("dump"));
}

#[test]
fn content_is_fetched_as_soon_as_the_settings_want_it() {
    let ([a, b], [near, _far]) = connected(1);
    a.write(".puente/config.toml", "[want]\nskip = ['*.mp4']\n");
    b.write("film.mp4", "1");
    b.write("note", "2");
    b.sync(0);
    assert!(a.has("note") && !a.has("film.mp4"));
    a.write(".puente/config.toml", "");
    near.await_sync(|| a.has("film.mp4"));
}
