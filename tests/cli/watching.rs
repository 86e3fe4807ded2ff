//! What a watching `serve` sees, also where the kernel tells it nothing.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use crate::support::{Folder, Server, World};

/// A replica with too many names for a command to scan them all, and its daemon.
fn watched(world: &World, files: &[&str]) -> (Folder, Server) {
    let a = world.replica("a");
    (0..2001).for_each(|number| a.write(format!("ballast/{number}"), ""));
    files.iter().for_each(|path| a.write(path, "first"));
    let server = world.watch(&a, &["--http", "0"]);
    root(&a);
    (a, server)
}

fn root(folder: &Folder) -> Value {
    folder.run(&["status", "--json"]).ok().json()["content_root"].clone()
}

#[test]
fn a_command_sees_each_kind_of_change_as_a_scan_of_everything_would() {
    let world = World::new();
    let (a, server) = watched(&world, &["d/e/f", "d/g", "linked", "x"]);
    let (inside, outside) = (|path: &str| a.root.join(path), |path: &str| world.path(path));
    let changes: [&dyn Fn(); 12] = [
        &|| a.write("new/deep/er/f", "made before its directory had a watch"),
        &|| fs::rename(inside("d"), inside("new/deep/d")).unwrap(),
        &|| a.write("new/deep/d/e/f", "edited in a directory that has moved"),
        &|| fs::rename(inside("new/deep"), outside("away")).unwrap(),
        &|| fs::rename(outside("away"), inside("new/deep")).unwrap(),
        &|| a.write("new/deep/d/e/f", "edited in a directory that is back"),
        &|| fs::set_permissions(inside("new/deep/d"), fs::Permissions::from_mode(0o700)).unwrap(),
        &|| fs::remove_file(inside("x")).and_then(|()| symlink("new", inside("x"))).unwrap(),
        &|| {
            fs::hard_link(inside("linked"), inside("new/link"))
                .and(fs::write(inside("new/link"), "2"))
                .unwrap()
        },
        &|| fs::hard_link(inside("linked"), outside("link")).and(fs::write(outside("link"), "33")).unwrap(),
        &|| a.write(".puenteignore", "deep\n"),
        &|| fs::write(inside("new/deep/d/g"), "hidden").and(fs::write(inside(".puenteignore"), "")).unwrap(),
    ];
    let mut last = root(&a);
    for (number, change) in changes.iter().enumerate() {
        change();
        assert_ne!(std::mem::replace(&mut last, root(&a)), last, "change {number} was not seen");
    }
    server.stop().ok();
    assert_eq!(root(&a), last);
}

#[test]
#[expect(unsafe_code)]
fn a_command_sees_a_write_through_a_map_that_is_still_open() {
    let (a, _server) = watched(&World::new(), &["d/mapped"]);
    let (before, file) =
        (root(&a), File::options().read(true).write(true).open(a.root.join("d/mapped")).unwrap());
    // SAFETY: the map is new, and the file has the one byte that is written.
    unsafe {
        let map =
            libc::mmap(std::ptr::null_mut(), 1, libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd(), 0);
        assert_ne!(map, libc::MAP_FAILED);
        drop(file);
        map.cast::<u8>().write_volatile(b'F');
    }
    assert_ne!(root(&a), before);
}

#[test]
fn a_change_after_the_queue_has_overflowed_is_seen() {
    let (a, mut server) = watched(&World::new(), &["d/f"]);
    let before = root(&a);
    let room: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    server.frozen(|| {
        // Each close is an event, and changes nothing. Equal events in a row would count as one.
        let reopen =
            |number| drop(File::options().write(true).open(a.root.join(format!("ballast/{number}"))));
        (0..=room).for_each(|number| reopen(number % 2));
        a.write("d/f", "never reported");
    });
    assert_ne!(root(&a), before);
}

#[test]
fn an_ignored_directory_has_no_watches() {
    let (a, server) = watched(&World::new(), &["cache/x/f", "cache/y/f"]);
    let watches = || {
        root(&a);
        server.http("GET /status", &[]).json()["folders"][0]["watches"].clone()
    };
    assert_eq!(watches(), 5);
    a.write(".puenteignore", "cache/\n");
    assert_eq!(watches(), 2);
}
