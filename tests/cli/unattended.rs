//! `sync` as cron runs it: several peers, limits, overlapping runs and signals.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::thread;

use puente::folder::Progress;
use puente::replica::Replica;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Folder, Running, World};

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

/// Holds a replica as another command would.
fn lock(folder: &Folder) -> File {
    let lock = File::create(folder.root.join(".puente/lock")).unwrap();
    lock.lock().map(|()| lock).unwrap()
}

/// Starts a verbose sync, and returns once it has said `part`.
fn sync_until(folder: &Folder, part: &str) -> Running {
    let mut running = folder.start(&["sync", "-v"]);
    let mut lines = BufReader::new(running.child().stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(part)));
    running
}

#[test]
fn what_one_peer_brings_reaches_the_others_while_a_third_hangs() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "one")]);
    let (c, d) = (world.replica("c"), world.replica("d"));
    a.run(&["sync", "--init", "--peer", "../c", "--peer", "../d"]).ok();
    b.write("from-b", "b");
    c.write("from-c", "c");
    let hung = lock(&d);
    let mut running = a.start(&["sync", "-v"]);
    // Each of the two is told of the other's file in one visit, which may be its second.
    let mut lines = BufReader::new(running.child().stdout.as_mut().unwrap()).lines();
    while !(b.has("from-c") && c.has("from-b")) {
        lines.next().unwrap().unwrap();
    }
    drop(hung);
    running.wait().ok();
    assert!(b.files() == a.files() && c.files() == a.files() && d.files() == a.files());
}

#[test]
fn a_timeout_covers_a_lock_and_a_silent_peer() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let busy = lock(&b);
    a.run(&["sync", "--timeout", "200ms"]).exits(3).complains("b: timed out");
    drop(busy);

    // QUIC calls the same port, so that must be this test's too.
    let (silent, _udp) = loop {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()) {
            break (tcp, udp);
        }
    };
    a.trust(&b, &[&silent.local_addr().unwrap().to_string()]);
    a.run(&["sync", "--timeout", "200ms"]).exits(4).complains("b: timed out");
}

#[test]
fn a_transfer_too_long_for_one_run_finishes_over_several() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    b.write("large", noise(3_000_000));
    let run = || a.run(&["sync", "--bwlimit", "2MB", "--timeout", "1s"]);
    run().exits(3).complains("timed out");
    assert!(!a.has("large"));
    assert!((0..60).any(|_| run().code == Some(0)));
    assert_eq!(a.files(), b.files());
}

#[test]
fn a_stopped_scan_keeps_what_it_has_read_also_beside_a_deletion() {
    let world = World::new();
    let [a, b] = world.synced(&[("gone", "old"), ("stays", "old")]);
    a.remove("gone");
    (0..1000).for_each(|number| a.write(format!("{}/{number}", number % 50), "new"));
    let held = Replica::at(&a.root).unwrap().try_lock().unwrap().unwrap().open().unwrap();
    let (rules, progress) = (held.replica.rules().unwrap(), Progress::default());
    thread::scope(|scope| {
        let scan = scope.spawn(|| held.folder.work(&rules, &progress).and_then(|work| work.scan(false)));
        while progress.reading().files < 200 && !scan.is_finished() {
            thread::yield_now();
        }
        progress.cancel();
    });
    assert!(held.folder.store.view().unwrap().state.ledger.tally().files >= 100);
    drop(held);
    a.sync(0);
    assert_eq!(a.files(), b.files());
}

#[test]
fn a_rate_needs_a_unit_that_cannot_be_misread() {
    let [a, _] = World::new().synced(&[]);
    for (rate, code) in [("5MB", 0), ("1.5MiB/s", 0), ("500k", 0), ("5000", 2), ("5Mb", 2), ("0MB", 2)] {
        a.run(&["sync", "--bwlimit", rate]).exits(code);
    }
}

#[test]
fn a_third_run_gives_way_and_a_signal_ends_a_run() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write("f", "new");
    let busy = lock(&b);
    let mut first = sync_until(&a, "Waiting for another puente");
    let second = sync_until(&a, "waiting for an earlier sync");
    a.run(&["sync"]).exits(3).complains("b: not synced by this run");

    kill_process(Pid::from_child(first.child()), Signal::TERM).unwrap();
    assert_eq!(first.wait().complains("stopped before the work was done").code, None);
    drop(busy);
    second.wait().ok();
    assert_eq!(b.read("f"), "new");
}

#[test]
fn changes_can_go_one_way() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let server = world.serve(&[&b]);
    for (round, peer) in ["../b", &server.address].into_iter().enumerate() {
        let (ours, theirs, later) = (format!("a{round}"), format!("b{round}"), format!("later{round}"));
        a.write(&ours, "a");
        b.write(&theirs, "b");
        a.run(&["sync", "--peer", peer, "--pull-only"]).ok();
        assert!(a.has(&theirs) && !b.has(&ours));
        assert_eq!(a.run(&["status", "--json"]).json()["peers"][0]["behind"], true);

        b.write(&later, "b");
        a.run(&["sync", "--peer", peer, "--push-only"]).ok();
        assert!(b.has(&ours) && !a.has(&later));
        a.run(&["status"]).prints("ahead of us");
    }
    a.sync(0);
    a.run(&["status"]).prints("in step");
}

#[test]
fn the_probe_fails_for_each_thing_that_needs_attention() {
    let world = World::new();
    let [a, b] = world.synced(&["1", "2", "3", "4", "5"].map(|name| (name, name)));
    let check = |max_age, code, part| {
        let run = a.run(&["status", "--check", "--max-age", max_age]);
        assert!(
            run.exits(code).prints(part).stdout.lines().count() == 1 && run.stderr.is_empty(),
            "{run:#?}"
        );
    };
    check("8d", 0, "OK: a has 5 files");
    check("1ms", 4, "b last synced");

    a.trust(&world.replica("c"), &[]);
    check("8d", 4, "c has never synced");
    a.run(&["peer", "disable", "c"]).ok();
    a.write("1", "ours");
    b.write("1", "theirs");
    a.sync(1);
    check("8d", 1, "1 conflict");
    a.run(&["resolve", "1", "--keep", "mine"]).ok();

    a.files().keys().for_each(|path| a.remove(path));
    check("8d", 5, "the guard holds");
    fs::write(a.root.join(".puente/config.toml"), "[gaurd]").unwrap();
    check("8d", 2, "line 1");
}
