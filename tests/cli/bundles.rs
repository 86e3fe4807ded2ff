//! Replicas that live on bundles alone.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use crate::support::{Folder, Running, World, noise, size_of_file};

/// More than a snapshot of a few dozen files takes, and less than any content in these tests.
const SNAPSHOT: u64 = 10_000;

/// The replicas `a` and `b`, which both hold `files` and know that.
fn in_step(world: &World, files: &[(&str, Vec<u8>)]) -> [Folder; 2] {
    let [a, b] = world.acquainted(["a", "b"]);
    files.iter().for_each(|(path, bytes)| a.write(path, bytes));
    a.send(&b, 0);
    b.send(&a, 0);
    [a, b]
}

#[test]
fn a_reply_makes_later_bundles_small_and_frees_tombstones() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("secret-name/large", noise(1, 50_000));
    a.write("gone", "soon");
    let first = a.bundle_for(&b, &[]);
    assert!(!fs::read(&first).unwrap().windows(11).any(|bytes| bytes == b"secret-name"));
    b.take(&first).ok().is_silent();
    assert!(a.send(&b, 0) > 50_000, "with no reply, the first may have been lost");
    assert!(b.send(&a, 0) < SNAPSHOT);

    a.remove("gone");
    assert!(a.send(&b, 0) < SNAPSHOT);
    assert_eq!(a.count("tombstones"), 1);
    b.send(&a, 0);
    assert_eq!([a.count("tombstones"), b.count("tombstones")], [0, 0]);
    b.take(&first).ok();
    assert!(a.files() == b.files() && !b.has("gone"));
}

#[test]
fn a_first_bundle_meets_files_that_are_there_already() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    for (folder, own) in [(&a, "only-a"), (&b, "only-b")] {
        folder.write("same", noise(1, 50_000));
        folder.write("differs", &folder.name);
        folder.write(own, own);
    }
    a.send(&b, 1);
    a.remove("same");
    a.send(&b, 1);
    assert!(b.send(&a, 1) < SNAPSHOT);
    assert!(a.has("only-b") && b.has("only-a") && !a.has("same") && !b.has("same"));
    assert_eq!([a.read("differs"), b.read("differs")], ["a", "b"]);
}

#[test]
fn a_damaged_or_misaddressed_bundle_changes_nothing() {
    let world = World::new();
    let [a, b, c] = world.acquainted(["a", "b", "c"]);
    a.write("f", noise(1, 50_000));
    let (good, bad) = (fs::read(a.bundle_for(&b, &[])).unwrap(), world.path("bad"));
    let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    for (bytes, complaint) in [
        (b"not one".to_vec(), "not a bundle"),
        (good[..40].to_vec(), "cut short"),
        (good[..good.len() - 1].to_vec(), "cut short"),
        (flipped(30), "altered"),
        (flipped(600), "altered"),
        (flipped(30_000), "altered"),
        ([&good[..], b"more"].concat(), "altered"),
    ] {
        fs::write(&bad, bytes).unwrap();
        b.take(&bad).exits(2).complains(complaint);
        b.run(&["bundle", "apply", "--dry-run", "../bad"]).exits(2).complains(complaint);
    }
    fs::write(&bad, good).unwrap();
    c.take(&bad).exits(2).complains("for another replica");
    b.run(&["peer", "remove", "a"]).ok();
    b.take(&bad).exits(2).complains("does not trust").complains(&a.id());
    b.trust(&a, &[]);
    b.run(&["peer", "revoke", "a"]).ok();
    b.take(&bad).exits(2).complains("revoked");
    assert_eq!([b.count("files"), c.count("files")], [0, 0]);
}

#[test]
fn trips_go_on_in_mid_file_in_any_order() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("a-small", "first");
    a.write("large", noise(1, 2_500_000));
    a.write("z-small", "last");
    let trips = [(); 3].map(|()| a.bundle_for(&b, &["--max-size", "1MB"]));
    assert!(trips.iter().all(|trip| size_of_file(trip) <= 1_000_000));
    b.take(&trips[2]).exits(3).complains("large: pending");
    b.take(&trips[0]).exits(3);
    assert_eq!(b.listing(), ["a-small=first", "z-small=last"]);

    // The second trip is lost, and the reply says just what was in it.
    b.send(&a, 0);
    assert!(a.send(&b, 0) < 1_050_000);
    assert!(a.files() == b.files());
}

#[test]
fn a_small_file_goes_in_pieces_if_it_must() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    ["medium", "twin"].iter().for_each(|path| a.write(path, noise(1, 120_000)));
    a.write("small", "fits");
    let trip = || a.bundle_for(&b, &["--max-size", "50kB"]);
    let trips = [(); 3].map(|()| trip());
    assert!(trips.iter().all(|trip| size_of_file(trip) <= 50_000));
    b.take(&trips[2]).exits(3).complains("medium: pending");
    b.take(&trips[0]).exits(3);
    assert_eq!(b.listing(), ["small=fits"]);

    // The second trip is lost, and the reply says just what was in it.
    b.send(&a, 0);
    assert!(a.send(&b, 0) < 50_000 + SNAPSHOT);
    assert!(a.files() == b.files());
}

#[test]
fn a_repositorys_refs_are_kept_for_the_trip_that_brings_its_last_object() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("r/.git/HEAD", "ref: refs/heads/main\n");
    a.write("r/.git/config", "[core]\n");
    a.write("r/.git/index", noise(1, 1_100_000));
    a.write("r/.git/logs/HEAD", "log");
    a.write("r/.git/objects/pack/pack-1.pack", noise(2, 1_100_000));
    a.write("r/.git/refs/heads/main", "0".repeat(40));
    let trip = || b.take(&a.bundle_for(&b, &["--max-size", "1.5MB"]));
    trip().exits(3).complains("wait until");
    assert!(!b.has("r/.git/index"));
    trip().ok();
    assert!(a.files() == b.files());
}

#[test]
fn a_bundle_that_is_refused_leaves_the_last_in_place() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    let create = |size| a.run(&["bundle", "create", "../out", "--for", "b", "--max-size", size]);
    create("50kB").ok();
    (0..50).for_each(|number| a.write(number.to_string(), number.to_string()));
    create("1kB").exits(2).complains("needs at least");
    b.take(&world.path("out")).ok();
    a.run(&["bundle", "create", "inside", "--for", "b"]).exits(2).complains("inside the folder");
}

#[test]
fn volumes_are_taken_together() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("f", noise(1, 250_000));
    let create = |size| a.run(&["bundle", "create", "../v", "--for", "b", "--volume-size", size, "--json"]);
    assert_eq!(create("50kB").ok().json()["volumes"].as_array().unwrap().len(), 6);
    create("100kB").ok();
    assert!(size_of_file(&world.path("v")) == 100_000 && !world.path("v.004").exists());
    fs::rename(world.path("v.003"), world.path("away")).unwrap();
    b.take(&world.path("v")).exits(2).complains("volumes is missing");
    fs::rename(world.path("away"), world.path("v.003")).unwrap();
    b.run(&["bundle", "apply", "../v", "../v.002", "../v.003"]).ok();
    assert!(a.files() == b.files());
}

#[test]
fn a_pipe_joins_two_replicas_that_are_being_served() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("f", noise(1, 1_500_000));
    let _server = world.serve(&[&a, &b]);
    let mut writer = a.start(&["bundle", "create", "-", "--for", "b"]);
    let mut reader = b.command(&["bundle", "apply", "-", "--json"]);
    reader.stdin(writer.child().stdout.take().unwrap());
    assert_eq!(Running::start(reader).wait().ok().json()["peers"][0]["here"]["created"], 1);
    writer.wait().ok();
    assert!(a.files() == b.files());
}

#[test]
fn what_the_reader_holds_is_not_sent_again() {
    let world = World::new();
    let mut large = noise(1, 3_000_000);
    let [a, b] = in_step(&world, &[("large", large.clone()), ("dir/x", noise(2, 50_000))]);
    fs::rename(a.root.join("dir"), a.root.join("moved")).unwrap();
    a.write("copy", &large);
    assert!(a.send(&b, 0) < SNAPSHOT);
    large.splice(1_000_000..1_000_000, *b"inserted");
    a.write("large", &large);
    a.run(&["status"]).ok();
    assert!(a.send(&b, 0) < 400_000);

    // The reader has let go of what it once said that it held.
    a.write("moved/x", "edited");
    a.send(&b, 0);
    a.write("moved/x", noise(2, 50_000));
    a.send(&b, 0);
    assert!(a.files() == b.files());
}

#[test]
fn a_session_counts_as_a_reply() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write("old", noise(1, 50_000));
    a.sync(0);
    fs::rename(a.root.join("old"), a.root.join("renamed")).unwrap();
    a.write("new", "new");
    assert!(a.send(&b, 0) < SNAPSHOT);
    assert!(a.files() == b.files());
}

#[test]
fn holes_and_duplicates_take_no_room() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    ["one", "two", "deep/three"].iter().for_each(|path| a.write(path, noise(1, 20_000)));
    let sparse = File::create(a.root.join("sparse")).unwrap();
    sparse.set_len(64 << 20).and_then(|()| sparse.write_all_at(b"data", 32 << 20)).unwrap();
    assert!(a.send(&b, 0) < 20_000 + SNAPSHOT);
    assert!(fs::metadata(b.root.join("sparse")).unwrap().blocks() < 2048);
    a.run(&["diff", "--peer", "../b"]).ok();
}

#[test]
fn a_restored_reader_catches_up_after_one_reply() {
    let world = World::new();
    let [a, b] = in_step(&world, &[("gone", "old".into())]);
    assert!(Command::new("cp").arg("-a").args([&b.root, &world.path("backup")]).status().unwrap().success());
    a.remove("gone");
    a.write("since", "new");
    a.send(&b, 0);
    b.send(&a, 0);
    fs::remove_dir_all(&b.root).and_then(|()| fs::rename(world.path("backup"), &b.root)).unwrap();
    b.write("after", "restore");

    a.send(&b, 3);
    b.send(&a, 0);
    a.send(&b, 0);
    assert_eq!([a.listing(), b.listing()], [["after=restore", "since=new"]; 2]);
}

#[test]
fn a_mass_deletion_is_held_where_it_was_made() {
    let world = World::new();
    let [a, b] = in_step(&world, &["1", "2", "3", "4", "5"].map(|name| (name, name.into())));
    a.files().keys().for_each(|path| a.remove(path));
    a.run(&["bundle", "create", "../out", "--for", "b"]).exits(5).complains("--allow-mass-delete");
    assert!(!world.path("out").exists());
    b.take(&a.bundle_for(&b, &["--allow-mass-delete"])).ok();
    assert!(b.files().is_empty());
    a.send(&b, 0);
}

#[test]
fn a_read_only_peer_is_heard_only_on_what_it_holds() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    a.trust(&b, &["--read-only"]);
    a.write("f", noise(1, 50_000));
    a.send(&b, 0);
    b.write("unwelcome", "no");
    a.take(&b.bundle_for(&a, &[])).ok().complains("may only read");
    assert!(a.count("files") == 1 && a.send(&b, 0) < SNAPSHOT);
}

#[test]
fn a_readers_rules_keep_content_out() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    b.write(".puente/config.toml", "[want]\nskip = [\"*.mp4\"]\n");
    b.send(&a, 0);
    a.write("film.mp4", noise(1, 50_000));
    a.write("notes", "wanted");
    assert!(a.send(&b, 0) < SNAPSHOT);
    assert_eq!(b.listing(), ["notes=wanted"]);
    b.write(".puente/config.toml", "");
    b.send(&a, 0);
    a.send(&b, 0);
    assert!(a.files() == b.files());
}

#[test]
fn a_file_that_changes_while_it_is_written_is_left_out() {
    let world = World::new();
    let [a, b] = world.acquainted(["a", "b"]);
    // Its snapshot is more than a pipe holds, so the writer cannot begin on the content before that is read.
    (0..3000).for_each(|number| a.write(format!("many/{number}"), number.to_string()));
    a.write("changing", "before");
    let mut writer = a.start(&["bundle", "create", "-", "--for", "b"]);
    let (mut pipe, mut bundle) = (writer.child().stdout.take().unwrap(), vec![0]);
    std::io::Read::read_exact(&mut pipe, &mut bundle).unwrap();
    a.write("changing", "behind");
    std::io::copy(&mut pipe, &mut bundle).unwrap();
    writer.wait().exits(3).complains("changing: changed during");
    fs::write(world.path("piped"), bundle).unwrap();
    b.take(&world.path("piped")).exits(3).complains("changing: pending");
    assert!(!b.has("changing") && b.has("many/2999"));
}
