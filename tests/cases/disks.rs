//! Real disks that go missing, fill up, or cannot store what others can.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::rig::{
    Call, Disk, Inspect, Pair, Verdict, Way, intercept, meet, noise, own_commits, status, traffic,
    with_own_mounts,
};
use crate::support::World;

/// Plays `story` on empty replicas, with a new disk mounted on `path`.
fn with_disk(
    kind: &'static str,
    mebibytes: u64,
    path: &str,
    ways: &[Way],
    story: impl Fn(&Pair, &Disk) + Sync,
) {
    with_own_mounts(|| {
        for &way in ways {
            println!("{kind}, {way:?}");
            let world = World::new();
            let disk = Disk::new(kind, mebibytes, &world.path(path));
            story(&Pair::new(&world, way, &[]), &disk);
        }
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn an_unmounted_disk_is_unavailable_and_not_deleted() {
    with_disk("ext4", 32, "a/sub", &Way::ALL, |pair @ Pair { a, b, .. }, disk| {
        a.write("sub/deep/file", "kept");
        pair.sync().ok();
        disk.unmount();
        b.write("sub/new", "new");
        let before = b.tree();
        pair.sync().exits(3).complains("sub: unavailable");
        // This fails if anything was written into the bare mount point.
        fs::remove_dir(a.at("sub")).unwrap();
        pair.sync().exits(3).complains("sub: unavailable");
        assert_eq!(b.tree(), before);
        disk.mount();
        pair.sync().ok();
        assert_eq!([a.tree(), b.tree()], [before.clone(), before]);
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_disk_that_goes_at_any_moment_of_a_scan_is_not_deleted() {
    with_disk("ext4", 32, "a/sub", &[Way::LOCAL], |pair @ Pair { a, b, .. }, disk| {
        ["sub/file", "sub/deep/file"].iter().for_each(|path| a.write(path, "kept"));
        pair.sync().ok();
        let before = b.tree();
        for moment in 1.. {
            // So that the directory is listed again.
            a.write("sub/passing", "");
            a.remove("sub/passing");
            let mut calls = 0;
            let unmount = |call: &Call| {
                calls += usize::from(call.path.starts_with(&disk.at));
                if calls == moment && call.path.starts_with(&disk.at) {
                    disk.detach();
                }
                Verdict::Allow
            };
            let run = intercept(unmount, || pair.sync());
            assert!(matches!(run.code, Some(0 | 3)), "{run:#?}");
            assert_eq!(b.tree(), before);
            if calls < moment {
                return assert!(moment > 3);
            }
            disk.mount();
        }
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn another_disk_on_the_mount_point_deletes_nothing() {
    with_disk("ext4", 32, "a/sub", &[Way::LOCAL], |pair @ Pair { a, b, .. }, disk| {
        a.write("sub/file", "kept");
        pair.sync().ok();
        disk.unmount();
        let _other = Disk::new("ext4", 32, &disk.at);
        let _ = pair.sync();
        assert_eq!(b.read("sub/file"), "kept");
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn what_fits_on_a_small_disk_arrives_whole_and_the_rest_follows() {
    with_disk("ext4", 48, "b", &[Way::LOCAL, Way::SERVED], |pair @ Pair { a, b, .. }, disk| {
        let ballast = disk.fill(6 << 20);
        a.write("a-too-large", noise("large", 10 << 20));
        (0..30).for_each(|number| a.write(format!("d/{number}"), noise(&number.to_string(), 300_000)));
        a.write("z-small", "fits");
        pair.sync().exits(3).complains("no space");
        let (wanted, arrived) = (a.tree(), b.tree());
        assert!(arrived.iter().all(|(path, node)| wanted.get(path) == Some(node)));
        assert!(arrived.len() > 10 && b.has("z-small"), "{arrived:#?}");
        ballast.set_len(0).unwrap();
        disk.flush();
        pair.sync().ok();
        pair.assert_in_sync();
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_disk_with_no_room_for_the_state_recovers_once_it_has() {
    for left in [0, 64 << 10, 1 << 20] {
        with_disk("ext4", 48, "b", &[Way::LOCAL, Way::SERVED], |pair @ Pair { a, b, .. }, disk| {
            b.write("own", "own");
            (0..1000).for_each(|number| a.write(format!("{number:0>200}"), number.to_string()));
            // A server that outlasts the full disk must recover too.
            let server = pair.way.served.then(|| pair.world.serve(&[b]));
            let sync = || a.run(&["sync", "--peer", server.as_ref().map_or("b", |server| &server.address)]);
            let ballast = disk.fill(left);
            let run = sync();
            assert!(matches!(run.complains("space").code, Some(2 | 3)), "{run:#?}");
            let wanted = a.tree();
            assert!(b.tree().iter().all(|(path, node)| path == "own" || wanted.get(path) == Some(node)));
            ballast.set_len(0).unwrap();
            disk.flush();
            sync().ok();
            pair.assert_in_sync();
            assert_eq!((a.read("own"), own_commits(b)), ("own".into(), 1));
        });
    }
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_large_directory_is_moved_on_a_nearly_full_disk_without_being_sent() {
    with_disk("ext4", 128, "b", &[Way::SERVED], |pair @ Pair { a, b, .. }, disk| {
        (0..10_000).for_each(|number| a.write(format!("old/{number}"), noise(&number.to_string(), 2_000)));
        pair.sync().ok();
        let (_ballast, inode) = (disk.fill(12 << 20), b.stat("old/0").ino());
        a.rename("old", "new");
        let run = pair.sync();
        assert_eq!(run.ok().json()["peers"][0]["there"]["moved"], 10_000);
        assert!(traffic(&run) < 10_000 * 200);
        assert_eq!((b.stat("new/0").ino(), b.tree()), (inode, a.tree()));
    });
}

#[test]
#[ignore = "needs root and exfat-fuse, to mount a disk"]
fn what_exfat_cannot_store_is_reported_and_never_returns_as_an_edit() {
    with_disk("exfat", 64, "b", &Way::ALL[1..3], |pair @ Pair { a, b, .. }, disk| {
        ["FOO", "DIR/file", "edited", "script"].iter().for_each(|path| a.write(path, path));
        a.chmod("script", 0o750);
        a.chmod("DIR", 0o700);
        pair.sync().ok();
        a.rename("FOO", "foo");
        a.rename("DIR", "dir");
        a.write("edited", "from a");
        a.chmod("script", 0o700);
        pair.sync().ok();
        assert_eq!(b.paths(), ["dir", "dir/file", "edited", "foo", "script"]);

        // The disk cannot hold a socket either, and commands must still reach its server.
        let server = pair.world.serve(&[b]);
        assert_eq!(status(b)["files"], 4);
        server.stop().ok();

        ["x", "X", "new/y", "new/Y", "what?"].iter().for_each(|path| a.write(path, path));
        a.link("link", "foo");
        let before = a.tree();
        for _ in 0..2 {
            pair.sync().exits(3).complains("cannot tell").complains("link").complains("what?");
            // It has new inode numbers now, and coarser times.
            disk.reboot();
        }
        assert_eq!((a.tree(), own_commits(b)), (before, 0));

        b.write("script", "from b");
        b.remove("edited");
        pair.sync().exits(3);
        assert_eq!((a.read("script"), a.mode("script"), a.has("edited")), ("from b".into(), 0o700, false));
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn an_edited_large_file_shares_its_blocks_with_the_old_one_where_the_disk_can() {
    with_disk("xfs", 320, "b", &[Way::SERVED], |pair @ Pair { a, b, .. }, disk| {
        let mut bytes = noise("large", 16 << 20);
        a.write("large", &bytes);
        pair.sync().ok();
        let (free, old) = (disk.free(), bytes.clone());
        bytes[5_000_000..5_000_100].fill(7);
        bytes[8 << 20..10 << 20].fill(0);
        bytes.truncate(15_000_001);
        ["large", "twin"].iter().for_each(|path| a.write(path, &bytes));
        pair.sync().ok();
        assert_eq!(a.tree(), b.tree());
        assert!(free.saturating_sub(disk.free()) < 4 << 20);
        let history = pair.world.folder("b/.puente/history").files();
        assert!(history.values().any(|kept| *kept == old), "the old version was written through");
    });
}

#[test]
#[ignore = "needs root, to make a device"]
fn a_device_is_skipped_unread() {
    with_disk("ext4", 32, "a", &[Way::LOCAL], |pair @ Pair { a, b, .. }, _| {
        mknodat(CWD, a.at("endless"), FileType::CharacterDevice, Mode::RUSR, makedev(1, 5)).unwrap();
        pair.sync().ok().complains("endless: skipped");
        assert!(!b.has("endless"));
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_bit_that_flips_on_the_disk_never_spreads_and_is_repaired() {
    with_disk("ext4", 32, "a", &[Way::LOCAL], |pair @ Pair { a, b, world, .. }, disk| {
        let files = [("small", 1_000), ("large", 1_500_000)].map(|(path, len)| (path, noise(path, len)));
        files.iter().for_each(|(path, bytes)| a.write(path, bytes));
        pair.sync().ok();
        disk.reboot();
        // By now the files are old enough for a scan to trust their fingerprints.
        pair.sync().ok();
        let good = b.tree();
        disk.unmount();
        let image = fs::read(&disk.image).unwrap();
        for (_, bytes) in &files {
            let found = memchr::memmem::find_iter(&image, &bytes[..64]);
            found.for_each(|at| disk.image.as_file().write_all_at(&[!bytes[0]], at as u64).unwrap());
        }
        disk.mount();

        pair.sync().ok();
        let c = world.replica("c");
        meet(a, &c).exits(3).complains("puente verify");
        assert_eq!((b.tree(), c.paths().len()), (good.clone(), 0));
        a.run(&["verify"]).exits(3).prints("small").prints("large");
        a.run(&["verify", "--repair", "--peer", "b"]).ok();
        meet(a, &c).ok();
        assert_eq!([a.tree(), c.tree()], [good.clone(), good]);
    });
}
