//! `serve`, `invite` and `join`, on loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Running, World};

#[test]
fn an_idle_sync_takes_two_round_trips_and_a_stopped_server_is_unreachable() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    let server = world.serve(&[&b]);
    a.pair(&b, &server);
    a.write("from-a", "1");
    b.write("from-b", "2");
    a.run(&["sync"]).ok().is_silent();
    assert_eq!((a.files().len(), a.files()), (2, b.files()));
    server.await_log("synced with a");

    let idle = &a.run(&["sync", "--json"]).ok().json()["peers"][0];
    assert_eq!(idle["round_trips"], 2);
    assert!(idle["bytes_sent"].as_u64().unwrap() + idle["bytes_received"].as_u64().unwrap() < 1024);

    let address = server.address.clone();
    server.stop().ok();
    assert!(!b.has(".puente/control.sock"));
    a.run(&["sync"]).exits(4).complains(&address);
    a.run(&["status"]).ok().prints("synced 2").prints("failed 2");
}

#[test]
fn a_running_server_honours_each_change_of_trust() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    let server = world.serve(&[&b]);
    a.trust(&b, &[&server.address]);
    a.write("from-a", "1");
    b.write("from-b", "2");
    a.run(&["sync"]).exits(4).complains("puente peer add");
    assert!(!a.has("from-b"));

    b.trust(&a, &["--read-only"]);
    a.run(&["sync"]).exits(4).complains("only read");
    assert!(a.has("from-b") && !b.has("from-a"));

    b.trust(&a, &[]);
    a.run(&["sync"]).ok();
    assert!(b.has("from-a"));

    b.run(&["peer", "remove", "a"]).ok();
    a.run(&["sync"]).exits(4);
}

#[test]
fn a_read_only_peer_stays_so_when_it_is_the_one_called() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    a.trust(&b, &["../b", "--read-only"]);
    a.write("from-a", "2");
    b.write("f", "defaced");
    a.run(&["sync"]).ok();
    assert!(a.read("f") == "1" && b.has("from-a"));
}

#[test]
fn a_ticket_pairs_one_replica_and_runs_its_first_sync() {
    let world = World::new();
    let a = world.replica("a");
    a.write("f", "1");
    let _server = world.serve(&[&a]);
    let ticket = a.run(&["invite"]).ok().stdout.clone();
    world.run(&["join", &ticket[..60], "b"]).exits(2).complains("cut short");
    assert!(!world.path("b").exists());

    let mut join = world.command(&["join", "-", "b", "--name", "b"]);
    join.stdin(Stdio::piped());
    let mut join = Running::start(join);
    join.child().stdin.take().unwrap().write_all(ticket.as_bytes()).unwrap();
    join.wait().ok();
    let b = world.folder("b");
    b.write("g", "2");
    b.run(&["sync"]).ok();
    assert_eq!((a.files().len(), a.files()), (2, b.files()));

    world.run(&["join", &ticket, "c"]).exits(4).complains("used already");
    let expired = a.run(&["invite", "--expires", "1ns"]).ok().stdout.clone();
    world.run(&["join", &expired, "c"]).exits(4).complains("expired");
    assert!(!world.folder("c").has("f"));
}

#[test]
fn a_replica_that_is_being_served_can_join() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    a.write("f", "1");
    let _servers = [world.serve(&[&a]), world.serve(&[&b])];
    let run = world.run(&["join", &a.run(&["invite"]).ok().stdout, "b", "--json"]);
    assert_eq!(run.ok().json()["peers"][0]["here"]["created"], 1);
}

#[test]
fn one_port_serves_several_folders() {
    let world = World::new();
    let [www, etc, www_copy, etc_copy] = ["www", "etc", "www2", "etc2"].map(|name| world.replica(name));
    let server = world.serve(&[&www, &etc]);
    for (served, copy) in [(&www, &www_copy), (&etc, &etc_copy)] {
        served.write("which", &served.name);
        served.trust(copy, &[]);
        copy.trust(served, &[]);
        copy.run(&["sync", "--peer", &format!("puente://{}", server.address)]).ok();
        assert_eq!(copy.read("which"), served.name);
    }
    www.run(&["diff", "--peer", "../etc"]).exits(1).prints("modified    which");
    www.run(&["serve", "--listen", "127.0.0.1:0"]).exits(2).complains("already being served");
}

#[test]
fn commands_work_through_the_server_also_at_a_long_path_and_after_it_is_killed() {
    let world = World::new();
    let long = world.folder(&"x".repeat(200));
    long.run(&["init", "--name", "long"]).ok();
    long.write("dir/f", "1");
    let server = world.serve(&[&long]);
    assert_eq!(long.run(&["status", "--json"]).ok().json()["files"], 1);
    let inside = world.folder(&format!("{}/dir", long.name));
    inside.run(&["sync", "--peer", "../../b", "--init", "-v"]).ok().prints("2 created");

    drop(server);
    long.run(&["sync"]).ok();
    let _server = world.serve(&[&long]);
    world.folder("b").run(&["sync"]).ok();
}

#[test]
fn a_command_stops_in_the_server_when_its_client_is_killed() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let _server = world.serve(&[&a]);
    let lock = File::open(b.root.join(".puente/lock")).unwrap();
    lock.lock().unwrap();
    let mut sync = a.start(&["sync", "-v"]);
    let mut said = BufReader::new(sync.child().stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.next().unwrap().starts_with("Waiting"));
    drop(sync);
    assert!(said.any(|line| line.contains("stopped before the work was done")));
}

#[test]
fn a_served_folder_that_goes_missing_is_refused_until_it_is_back() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "1")]);
    let server = world.serve(&[&a]);
    b.pair(&a, &server);
    b.run(&["sync"]).ok();

    fs::rename(&a.root, world.path("away")).unwrap();
    world.folder("a");
    b.run(&["sync"]).exits(2).complains("is not a replica");
    world.folder("away").run(&["status"]).ok();
    world.replica("a");
    b.run(&["sync"]).exits(2).complains("replaced");
    assert!(b.has("f") && !a.has("f"));

    a.remove("");
    fs::rename(world.path("away"), &a.root).unwrap();
    b.write("g", "2");
    b.run(&["sync"]).ok();
    assert_eq!(a.run(&["status", "--json"]).ok().json()["files"], 2);
}

#[test]
fn two_servers_that_call_each_other_at_once_end_in_step() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "0")]);
    let servers = [world.serve(&[&a]), world.serve(&[&b])];
    a.trust(&b, &[&servers[1].address]);
    b.trust(&a, &[&servers[0].address]);
    for round in 0..5 {
        a.write(format!("a/{round}"), "1");
        b.write(format!("b/{round}"), "2");
        let calls = [(&a, "b"), (&b, "a"), (&a, "../b"), (&b, "../a")];
        for sync in calls.map(|(side, peer)| side.start(&["sync", "--peer", peer])) {
            sync.wait().ok();
        }
        assert_eq!((a.files().len(), a.files()), (3 + 2 * round, b.files()));
    }
}

#[test]
fn only_a_trusted_peer_hears_that_the_served_folder_is_gone() {
    for synced in [false, true] {
        let world = World::new();
        let [a, b, removed] = ["a", "b", "removed"].map(|name| world.replica(name));
        let server = world.serve(&[&b]);
        a.pair(&b, &server);
        removed.pair(&b, &server);
        if synced {
            a.sync(0);
        }
        b.run(&["peer", "remove", "removed"]).ok();
        fs::rename(&b.root, world.path("away")).unwrap();
        fs::create_dir(&b.root).unwrap();
        a.run(&["sync"]).exits(2).complains("is not a replica");
        assert!(!removed.run(&["sync"]).exits(4).stderr.contains("is not a replica"));
    }
}
