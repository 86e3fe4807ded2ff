//! Names, modes and kinds of file that programs tend to forget.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::rig::{Inspect, Node, Pair, Way, as_ordinary_user, each_way, noise, own_commits, traffic};
use crate::support::{Folder, Running, World};

#[test]
fn files_come_and_go_in_a_directory_that_stays_read_only() {
    as_ordinary_user(|| {
        let files =
            [("d/edited", "old"), ("d/deleted", "deleted"), ("d/moved", "moved"), ("d/deep/file", "")];
        each_way(&files, |pair @ Pair { a, b, .. }| {
            ["d", "d/deep"].iter().for_each(|dir| a.chmod(dir, 0o555));
            a.chmod("d/edited", 0o444);
            pair.sync().ok();
            a.unlock();
            a.write("d/edited", "new");
            a.write("d/new", "new");
            ["d/deleted", "d/deep"].iter().for_each(|path| a.remove(path));
            a.rename("d/moved", "moved");
            a.chmod("d", 0o555);
            pair.sync().ok();
            pair.assert_in_sync();
            assert_eq!((b.mode("d"), own_commits(b)), (0o555, 0));
            [a, b].into_iter().for_each(Folder::unlock);
        });
    });
}

#[test]
fn holes_and_zeros_cost_neither_space_nor_traffic() {
    const GIB: u64 = 1 << 30;
    let islands = [0, 37 * GIB + 5, 100 * GIB - 4];
    for way in [Way::LOCAL, Way::SERVED] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), way, &[]);
        let sparse = File::create(a.at("sparse")).unwrap();
        islands.iter().for_each(|&offset| sparse.write_all_at(b"data", offset).unwrap());
        a.write("zeros", vec![0; 8 << 20]);
        // A new file, and then a change to it.
        for word in [b"data", b"edit"] {
            sparse.write_all_at(word, islands[1]).unwrap();
            let sent = traffic(pair.sync().ok());
            assert!(sent < 500_000, "{sent}");
            assert_eq!(b.stat("sparse").len(), 100 * GIB);
            assert_eq!(
                nonzero_bytes(&File::open(b.at("sparse")).unwrap()),
                nonzero_bytes(&File::open(a.at("sparse")).unwrap())
            );
        }
        assert!(fs::read(b.at("zeros")).unwrap() == vec![0; 8 << 20]);
        assert!(b.stat("sparse").blocks() + b.stat("zeros").blocks() < (4 << 20) / 512);
    }
}

fn nonzero_bytes(file: &File) -> Vec<(u64, u8)> {
    let (mut found, mut offset, mut block) = (Vec::new(), 0, [0; 4096]);
    while let Ok(start) = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
        let len = file.read_at(&mut block, start).unwrap();
        found.extend((start..).zip(block[..len].iter().copied()).filter(|(_, byte)| *byte != 0));
        offset = start + len as u64;
    }
    found
}

/// A directory whose path is longer than the kernel takes, and a short way to it.
fn very_deep(folder: &Folder) -> (File, PathBuf) {
    let by_handle = |dir: &File| PathBuf::from(format!("/proc/self/fd/{}", dir.as_raw_fd()));
    let dir = (0..22).fold(File::open(&folder.root).unwrap(), |dir, _| {
        let below = by_handle(&dir).join("d".repeat(200));
        fs::create_dir_all(&below).unwrap();
        File::open(below).unwrap()
    });
    let path = by_handle(&dir);
    (dir, path)
}

#[test]
fn any_name_arrives_can_be_in_conflict_and_prints_safely() {
    // The two longest differ only in what a conflict copy cuts off.
    let [long, longer] = ["1", "2"].map(|end| "é".repeat(127) + end);
    let names = [
        &b"\xff\xfe"[..],
        "\u{e9}".as_bytes(),
        "e\u{301}".as_bytes(),
        b"two\nlines",
        b"`id`",
        b"-rf",
        b"\x1b[2J",
        b" ",
        long.as_bytes(),
        longer.as_bytes(),
    ];
    let write_all = |folder: &Folder, text: &str| {
        names.iter().for_each(|name| folder.write(OsStr::from_bytes(name), text));
        let (_handle, deep) = very_deep(folder);
        fs::write(deep.join("file"), text).unwrap();
    };
    each_way(&[], |pair @ Pair { a, b, .. }| {
        write_all(a, "old");
        pair.sync().ok();
        pair.assert_in_sync();
        write_all(a, "from a");
        write_all(b, "from b");
        assert_eq!(pair.sync().exits(1).json()["conflicts"], names.len() + 1);
        for (side, text) in [(a, "from b"), (b, "from a")] {
            let is_copy = |(path, node): &(PathBuf, Node)| {
                path.to_string_lossy().contains(".conflict-")
                    && matches!(node, Node::File { content, .. } if content == text)
            };
            assert_eq!(side.tree().into_iter().filter(is_copy).count(), names.len() + 1);
        }
        for command in ["conflicts", "status"] {
            let run = a.run(&[command]);
            let printed = run.stdout + &run.stderr;
            assert!(!printed.contains('\x1b') && !printed.contains("two\nlines"), "{printed}");
        }
    });
}

#[test]
fn fifos_and_sockets_are_skipped_with_one_notice() {
    each_way(&[], |pair @ Pair { a, b, .. }| {
        mknodat(CWD, a.at("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let _socket = UnixListener::bind(a.at("socket")).unwrap();
        a.write("plain", noise("plain", 10));
        pair.sync().ok().complains("fifo: skipped").complains("socket: skipped");
        assert_eq!(pair.sync().ok().stderr, "");
        assert!(b.has("plain") && !b.has("fifo") && !b.has("socket"));

        // A file from the peer does not take a FIFO's place, and waits for it.
        b.write("fifo", "file");
        pair.sync().exits(3).complains("fifo");
        a.remove("fifo");
        pair.sync().ok();
        assert_eq!(a.read("fifo"), "file");
    });
}

#[test]
fn a_file_that_cannot_be_read_is_named_once_and_for_what_it_is() {
    as_ordinary_user(|| {
        each_way(&[("old", "old")], |pair @ Pair { a, b, .. }| {
            a.write("new", "from a");
            for path in ["old", "new"] {
                a.chmod(path, 0);
                b.write(path, "from b");
            }
            let run = pair.sync();
            run.exits(3).complains("old: cannot be read").complains("new: cannot be read");
            assert_eq!(run.stderr.lines().count(), 2, "{run:?}");
        });
    });
}

#[test]
fn a_peers_directory_does_not_take_the_name_of_the_secrets() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write("keys/secret", "ours");
    b.write("keys/file", "theirs");
    let mut sync = a.command(&["sync"]);
    sync.env("PUENTE_HOME", a.at("keys"));
    let run = Running::start(sync).wait();
    run.exits(3).complains("keys: the directory of this name holds puente's secret");
    assert!(!run.stderr.contains("changed during") && !a.has("keys/file") && !b.has("keys/secret"));
}

#[test]
fn a_file_that_waits_for_a_directory_to_empty_is_not_synced() {
    each_way(&[("d/file", "1"), ("gone/file", "2")], |pair @ Pair { a, b, .. }| {
        for dir in ["d", "gone"] {
            mknodat(CWD, b.at(dir).join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
            a.remove(dir);
        }
        a.write("d", "file");
        for _ in 0..3 {
            pair.sync().exits(3).complains("d: a file is to replace this directory");
        }
        a.run(&["diff", "--peer", "b"]).exits(1).prints("type        d");
        b.remove("d/fifo");
        pair.sync().ok();
        assert_eq!(b.listing(), ["d=file"]);
    });
}
