//! Replicas that meet only through a directory that none of them trusts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Folder, Run, World, noise};

struct Stick {
    dir: Folder,
    url: String,
}

impl Stick {
    fn new(world: &World) -> Self {
        let dir = world.folder("stick");
        Self { url: format!("box://{}", dir.root.display()), dir }
    }

    fn visit(&self, replica: &Folder) -> Run {
        replica.run(&["sync", "--peer", &self.url, "--json"])
    }

    /// Returns the bytes that the visit left.
    #[track_caller]
    fn sync(&self, replica: &Folder) -> u64 {
        self.visit(replica).ok().json()["peers"][0]["bytes_sent"].as_u64().unwrap()
    }

    /// Goes round until nobody leaves anything.
    #[track_caller]
    fn settle(&self, replicas: &[&Folder]) {
        let mut rounds = (0..5).map(|_| replicas.iter().map(|replica| self.sync(replica)).sum::<u64>());
        assert!(rounds.any(|bytes| bytes == 0), "the replicas never come to rest");
    }

    fn objects(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.dir.files()
    }

    fn bytes(&self) -> usize {
        self.objects().values().map(Vec::len).sum()
    }
}

#[test]
fn two_replicas_come_to_rest_and_leave_the_box_empty() {
    let world = World::new();
    let ([a, b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    a.write("from-a", "1");
    a.write("gone", "soon");
    b.write("from-b", "2");
    stick.sync(&a);
    assert_eq!(stick.sync(&a), 0, "what is waiting is not left again");
    stick.settle(&[&b, &a]);
    a.remove("gone");
    stick.settle(&[&a, &b]);
    assert_eq!([a.listing(), b.listing()], [["from-a=1", "from-b=2"]; 2]);
    assert_eq!([a.count("tombstones"), b.count("tombstones"), stick.bytes() as u64], [0; 3]);
}

#[test]
fn a_fleet_shares_one_object() {
    let world = World::new();
    let ([a, b, c, d], stick) = (world.acquainted(["a", "b", "c", "d"]), Stick::new(&world));
    a.write("f", noise(1, 100_000));
    let sent: u64 = [&a, &b, &c].map(|replica| stick.sync(replica)).iter().sum();
    assert!(sent < 120_000, "{sent}");
    stick.settle(&[&a, &b, &c]);
    for visit in [&a, &b, &c, &d].map(|replica| replica.start(&["sync", "--peer", &stick.url])) {
        visit.wait().ok();
    }
    stick.settle(&[&a, &b, &c, &d]);
    assert!(d.files() == a.files() && stick.bytes() < 20_000);
}

#[test]
fn the_box_does_not_grow_while_a_reader_is_away() {
    let world = World::new();
    let ([a, b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    a.write("stays", noise(0, 200_000));
    stick.sync(&a);
    for version in 1..6 {
        a.write("changes", noise(version, 30_000));
        a.write(format!("new-{version}"), "small");
        assert!(stick.sync(&a) < 40_000);
    }
    assert!(stick.objects().len() == 2 && stick.bytes() < 245_000);
    stick.sync(&b);
    assert!(a.files() == b.files());
}

#[test]
fn junk_tampering_and_loss_block_nothing() {
    let world = World::new();
    let ([a, b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    let junk = [OsStr::new("holiday.jpg"), OsStr::from_bytes(b"\xff\n"), OsStr::new("lost+found/x")];
    junk.iter().for_each(|name| stick.dir.write(name, "junk"));
    a.write("f", noise(1, 50_000));
    let damages: [fn(&mut Vec<u8>); 4] =
        [|it| it[14] ^= 2, |it| it[30] ^= 1, |it| it[25_000] ^= 1, |it| it.truncate(100)];
    for damage in damages {
        assert!(stick.sync(&a) > 50_000);
        let (name, mut bytes) = stick.objects().into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
        damage(&mut bytes);
        stick.dir.write(name, bytes);
        stick.visit(&b).ok().complains("passed over");
        assert!(!b.has("f"));
    }
    stick.settle(&[&a, &b]);
    assert!(a.files() == b.files() && stick.objects().len() == junk.len());
}

#[test]
fn a_strangers_bundle_waits_until_it_is_trusted() {
    let world = World::new();
    let ([a, _b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    let stranger = world.replica("stranger");
    stranger.trust(&a, &[&stick.url]);
    stranger.write("f", "1");
    stranger.sync(0);
    stick.visit(&a).ok().complains(&stranger.id());
    assert!(stick.visit(&a).ok().stderr.is_empty() && !a.has("f"));
    a.trust(&stranger, &[&stick.url]);
    a.sync(0);
    assert_eq!(a.read("f"), "1");
}

#[test]
fn a_read_only_peer_comes_to_rest_and_is_heard_once_it_may_write() {
    let world = World::new();
    let ([a, b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    a.trust(&b, &["--read-only"]);
    b.write("f", "1");
    stick.settle(&[&b, &a]);
    assert!(!a.has("f"));
    a.trust(&b, &[]);
    stick.settle(&[&a, &b]);
    assert_eq!(a.read("f"), "1");
}

#[test]
fn a_restored_replica_says_so_by_itself() {
    let world = World::new();
    let ([a, b], stick) = (world.acquainted(["a", "b"]), Stick::new(&world));
    stick.settle(&[&a, &b]);
    assert!(Command::new("cp").arg("-a").args([&b.root, &world.path("backup")]).status().unwrap().success());
    a.write("since", "new");
    stick.settle(&[&a, &b]);
    fs::remove_dir_all(&b.root).and_then(|()| fs::rename(world.path("backup"), &b.root)).unwrap();
    stick.settle(&[&b, &a]);
    assert_eq!(b.listing(), ["since=new"]);
}

#[test]
fn a_box_that_cannot_be_used_is_not_made_or_called() {
    let world = World::new();
    let [a, _b] = world.acquainted(["a", "b"]);
    let sync = |url: &str| a.run(&["sync", "--peer", url]);
    sync(&format!("box://{}", world.path("unmounted").display())).exits(2).complains("mount it");
    assert!(!world.path("unmounted").exists());
    sync(&format!("box://{}", a.root.display())).exits(2).complains("outside the folder");
    sync("box://relative").exits(2).complains("three slashes");
}
