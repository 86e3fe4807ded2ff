//! What only looks like a deletion must not spread as one.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::rig::{Inspect, Pair, Verdict, Way, as_ordinary_user, each_way, intercept, noise, status};
use crate::support::{Folder, Running, World};

fn fill(folder: &Folder, dir: &str, files: usize) {
    (0..files).for_each(|number| folder.write(format!("{dir}/{number}"), format!("{dir} {number}")));
}

#[test]
fn a_directory_that_stands_where_a_replica_was_is_refused() {
    let empty: fn(&World) = |world| drop(world.folder("a"));
    let unrelated = |world: &World| world.folder("a").write("other", "unrelated");
    let other_replica = |world: &World| world.replica("a").write("other", "unrelated");
    for stand_in in [empty, unrelated, other_replica, |_: &World| ()] {
        for way in Way::ALL.into_iter().filter(|way| !(way.served && way.a_calls)) {
            let world = World::new();
            let Pair { a, b, .. } = Pair::new(&world, way, &[("kept", "kept")]);
            let (before, server) = (b.tree(), way.served.then(|| world.serve(&[&a])));
            fs::rename(&a.root, world.path("away")).unwrap();
            stand_in(&world);
            let run = match &server {
                Some(server) => b.run(&["sync", "--peer", &server.address]),
                None if way.a_calls => a.run(&["sync", "--peer", "../b"]),
                None => b.run(&["sync"]),
            };
            run.exits(2);
            assert_eq!(b.tree(), before);
        }
    }
}

#[test]
fn a_mass_deletion_is_held_until_it_is_allowed() {
    for (deleted, kept) in [(21, 20), (5, 0)] {
        each_way(&[], |pair @ Pair { a, b, .. }| {
            fill(a, "deleted", deleted);
            fill(a, "kept", kept);
            pair.sync().ok();
            let before = b.tree();
            a.remove("deleted");
            // Neither a look nor a second try wears the guard down.
            let _ = a.run(&["status"]);
            pair.sync().exits(5);
            pair.sync().exits(5).complains("--allow-mass-delete");
            assert_eq!(b.tree(), before);
            pair.sync_with(&["--allow-mass-delete"]).ok();
            assert!(!b.has("deleted"));
            pair.assert_in_sync();
        });
    }
}

#[test]
fn a_mass_deletion_that_was_held_can_be_restored_instead() {
    each_way(&[], |pair @ Pair { a, b, .. }| {
        fill(a, "deleted", 25);
        pair.sync().ok();
        let before = b.tree();
        a.remove("deleted");
        pair.sync().exits(5);
        a.run(&["restore", "."]).ok();
        assert_eq!(a.tree(), before);
        pair.sync().ok();
        assert_eq!(b.tree(), before);
    });
}

#[test]
fn a_mass_deletion_is_held_although_a_scan_saw_it_halfway() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[]);
    ["first", "second", "kept"].iter().for_each(|dir| fill(a, dir, 15));
    pair.sync().ok();
    a.remove("first");
    assert_eq!(status(a)["files"], 30);
    a.remove("second");
    pair.sync().exits(5);
    assert_eq!(b.files().len(), 45);
}

#[test]
fn moving_every_file_is_no_mass_deletion() {
    each_way(&[], |pair @ Pair { a, b, .. }| {
        fill(a, "old", 30);
        pair.sync().ok();
        a.rename("old", "new");
        pair.sync().ok();
        assert!(b.has("new/29") && !b.has("old"));
    });
}

#[test]
fn what_cannot_be_read_is_not_deleted() {
    as_ordinary_user(|| {
        each_way(&[("d/file", "kept"), ("d/deep/file", "kept")], |pair @ Pair { a, b, .. }| {
            let before = b.tree();
            // No access at all, no listing, no entering, and a file that cannot be opened.
            for (path, mode) in [("d", 0o000), ("d", 0o300), ("d", 0o600), ("d/file", 0o000)] {
                let usual = a.mode(path);
                a.chmod(path, mode);
                pair.sync().exits(3).complains("cannot be read");
                a.chmod(path, usual);
                assert_eq!(b.tree(), before);
            }
            pair.sync().ok();
            pair.assert_in_sync();
        });
    });
}

#[test]
fn a_scan_that_meets_disk_errors_deletes_nothing() {
    for failing in ["open", "list", "stat", "read"] {
        let files = [("d/edited", "old"), ("d/deep/file", "kept")];
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &files);
        let before = b.tree();
        a.write("d/edited", "new");
        a.write("d/new", "new");
        let run = intercept(
            |call| match call.name == failing && call.path.starts_with(a.at("d")) {
                true => Verdict::Fail(libc::EIO),
                false => Verdict::Allow,
            },
            || pair.sync(),
        );
        run.exits(3).complains("Input/output error");
        assert_eq!(b.tree(), before);
        pair.sync().ok();
        assert_eq!(b.read("d/edited"), "new");
    }
}

#[allow(unsafe_code, reason = "a limit is set between fork and exec")]
fn with_64_descriptors(mut command: Command) -> Command {
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    // As many threads as a large machine has, since each holds descriptors.
    command.env("RAYON_NUM_THREADS", "64");
    command
}

#[test]
fn sixty_four_descriptors_are_enough() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[]);
    a.write(format!("{}file", "deep/".repeat(100)), "deep");
    (0..100).for_each(|number| fill(a, &format!("wide/{number}"), 3));
    (0..12).for_each(|number| a.write(format!("large/{number}"), noise(&number.to_string(), 1_100_000)));
    for caller in [a, b] {
        Running::start(with_64_descriptors(caller.command(&["sync"]))).wait().ok();
        pair.assert_in_sync();
        (0..100).for_each(|number| b.write(format!("wide/{number}/0"), "edited"));
    }
}

/// Moves `dir` out of the folder and back, with a scan after each move.
fn out_and_back(folder: &Folder, dir: &str) {
    for (from, to) in [(dir, "../outside"), ("../outside", dir)] {
        folder.rename(from, to);
        folder.run(&["status"]).ok();
    }
}

#[test]
fn files_that_came_back_no_longer_count_as_deleted() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[]);
    ["first", "second"].iter().for_each(|dir| fill(a, dir, 3));
    pair.sync().ok();
    out_and_back(a, "first");
    a.remove("first");
    pair.sync().ok();
    assert_eq!(b.files().len(), 3);
}

#[test]
fn files_that_came_back_and_went_again_can_be_restored() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[]);
    ["first", "second"].iter().for_each(|dir| fill(a, dir, 3));
    pair.sync().ok();
    let before = b.files();
    ["first", "second"].iter().for_each(|dir| out_and_back(a, dir));
    ["first", "second"].iter().for_each(|dir| a.remove(dir));
    pair.sync().exits(5);
    a.run(&["restore", "."]).ok();
    pair.sync().ok();
    assert_eq!([a.files(), b.files()], [before.clone(), before]);
}

#[test]
fn a_sync_with_a_peer_that_takes_nothing_does_not_wear_the_guard_down() {
    let world = World::new();
    let pair @ Pair { a, b, .. } = &Pair::new(&world, Way::LOCAL, &[]);
    ["first", "second"].iter().for_each(|dir| fill(a, dir, 3));
    pair.sync().ok();
    let c = &pair.third();
    c.trust(a, &["--read-only"]);
    a.trust(c, &[]);
    c.write("news", "");
    a.remove("first");
    let server = world.serve(&[c]);
    let _ = a.run(&["sync", "--peer", &server.address]);
    server.stop().ok();
    assert!(a.has("news") && c.has("first"));
    a.remove("second");
    pair.sync().exits(5);
    assert_eq!(b.files().len(), 6);
}

#[test]
fn a_name_that_could_pass_for_the_state_is_reported() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("d/kept", "")]);
    for (path, name) in [(".Puente/file", ".Puente"), ("d/.PUENTE", ".PUENTE"), (".puente.", ".puente.")] {
        a.write(path, "mine");
        (0..2).for_each(|_| _ = pair.sync().exits(3).complains(name));
        assert!(!b.has(path));
    }
}
