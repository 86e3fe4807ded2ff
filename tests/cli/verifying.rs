//! `verify`, the way back from a damaged store, and `id --new`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::SystemTime;

use crate::support::{Folder, World};

const STORE: &str = ".puente/store.redb";

#[test]
fn rot_is_named_and_repaired_from_a_peer_and_the_bad_bytes_are_kept() {
    let [a, b] = World::new().synced(&[("d/small", "good"), ("sound", "1")]);
    a.write("large", (0..600_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    a.sync(0);
    a.run(&["verify"]).ok().prints("3 files");
    a.rot("d/small");
    a.rot("large");
    let bad = a.read("d/small");
    a.write("sound", "an edit is no rot");
    assert_eq!(a.run(&["verify", "--json"]).exits(3).json()["rotten"].as_array().unwrap().len(), 2);
    a.sync(0);
    assert_eq!(b.read("d/small"), "good");
    a.run(&["verify", "--repair"]).ok().prints("repaired  d/small").prints("repaired  large");
    assert!(a.files() == b.files());
    a.run(&["verify"]).ok();
    a.run(&["restore", "d/small"]).ok();
    assert_eq!(a.read("d/small"), bad);
}

#[test]
fn a_duplicate_repairs_rot_with_no_peer() {
    let a = World::new().replica("a");
    a.write("f", "same");
    a.write("g", "same");
    a.rot("f");
    a.run(&["verify", "--repair"]).ok();
    assert_eq!(a.listing(), ["f=same", "g=same"]);
}

#[test]
fn rot_that_waits_for_a_peer_does_not_spread_even_if_it_is_touched() {
    let [a, b] = World::new().synced(&[("f", "good")]);
    a.rot("f");
    let away = b.root.with_extension("away");
    fs::rename(&b.root, &away).unwrap();
    a.run(&["verify", "--repair"]).exits(4).prints("rotten    f");
    a.run(&["verify"]).exits(3).prints("rotten    f");
    File::open(a.root.join("f")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::rename(&away, &b.root).unwrap();
    a.sync(0);
    assert_eq!([a.listing(), b.listing()], [["f=good"], ["f=good"]]);
    a.run(&["verify"]).ok();
}

#[test]
fn a_damaged_store_is_refused_and_rebuilt_and_no_file_is_lost() {
    let flip: fn(&mut Vec<u8>) =
        |bytes| bytes.iter_mut().skip(4096).step_by(7).for_each(|byte| *byte ^= 0x55);
    for damage in [flip, |bytes| bytes.truncate(bytes.len() / 3), Vec::clear, |bytes| bytes.fill(0xff)] {
        let [a, b] = World::new().synced(&[("same", "1"), ("edited", "1"), ("deleted", "1")]);
        let (id, mut bytes) = (a.id(), fs::read(a.root.join(STORE)).unwrap());
        damage(&mut bytes);
        a.write(STORE, bytes);
        a.write("edited", "2");
        a.remove("deleted");
        for run in [a.run(&["sync"]), b.run(&["sync"]), a.run(&["verify"])] {
            run.exits(2).complains("damaged").complains("verify --repair");
            assert!(!run.stderr.contains("panicked"), "{run:?}");
        }
        a.run(&["verify", "--repair"]).ok().prints("rebuilt");
        a.sync(1);
        assert_eq!((a.id(), a.read("edited"), a.read("deleted")), (id, "2".into(), "1".into()));
        assert_eq!(b.files().into_values().collect::<Vec<_>>(), [b"1", b"1", b"2", b"1"]);
    }
}

#[test]
fn a_rebuild_keeps_conflict_copies_as_copies_and_rescues_the_stage() {
    for copies in ["beside", "aside"] {
        let [a, b] = World::new().synced(&[("d/f", "1"), ("g", "1")]);
        a.write(".puente/config.toml", format!("[conflicts]\ncopies = '{copies}'"));
        a.write("d/f", "a");
        b.write("d/f", "b");
        a.write("g", "a");
        b.remove("g");
        a.sync(1);
        let before = [&a, &b].map(Folder::listing);
        a.remove(STORE);
        a.write(".puente/stage/7000000000000001/0", "displaced");
        a.run(&["verify", "--repair"]).ok();
        a.sync(1);
        assert_eq!([&a, &b].map(Folder::listing), before);
        assert_eq!(a.read(".puente/history/7000000000000001/0"), "displaced");
        a.run(&["resolve", ".", "--keep", "b"]).ok();
        assert_eq!(a.listing(), ["d/f=b"]);
    }
}

#[test]
fn a_clone_with_a_new_id_is_a_replica_like_any_other() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "1")]);
    assert!(Command::new("cp").arg("-a").args([&a.root, &world.path("c")]).status().unwrap().success());
    let c = world.folder("c");
    c.run(&["id", "--new", "--name", "c"]).ok().complains("puente peer add");
    assert_ne!(c.id(), a.id());
    a.write("from-a", "2");
    c.write("from-c", "3");
    a.run(&["sync"]).ok().is_silent();
    c.run(&["sync"]).ok().is_silent();
    assert_eq!(b.files().len(), 3);
    b.run(&["status", "-v"]).ok().prints("  c  ");

    let server = world.serve(&[&c]);
    c.run(&["id", "--new"]).exits(2).complains("stop the server");
    server.stop().ok();
}

#[test]
fn a_chmod_or_a_touch_on_a_peer_does_not_spread_rot() {
    let chmod: fn(File) = |file| file.set_permissions(PermissionsExt::from_mode(0o755)).unwrap();
    for change in [chmod, |file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap()] {
        let [a, b] = World::new().synced(&[("f", "good")]);
        a.rot("f");
        change(File::open(b.root.join("f")).unwrap());
        for side in [&a, &b] {
            side.run(&["sync"]).exits(3).complains("f: rotten").complains("verify --repair");
        }
        a.run(&["verify", "--repair"]).ok();
        a.sync(0);
        assert_eq!([a.listing(), b.listing()], [["f=good"], ["f=good"]]);
    }
}

#[test]
fn files_that_were_not_checked_are_counted() {
    let [a, _b] = World::new().synced(&[("d/gone", "1"), ("gone", "2"), ("edited", "3")]);
    ["d", "gone"].iter().for_each(|path| a.remove(path));
    a.write("edited", "longer");
    let run = a.run(&["verify"]);
    run.ok().prints("Did not check 3 files: 2 missing or out of reach, 1 changed");
    assert!(!run.stdout.contains("all is sound"));
    assert_eq!(a.run(&["verify", "--json"]).json()["unchecked"]["missing"], 2);
}
