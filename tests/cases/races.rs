//! People and programs that write while a sync runs. Each write lands at an exact system call.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::rig::{Call, Inspect, Pair, Verdict, Way, at_first, each_way, intercept, noise, status};
use crate::support::{Run, World};

/// Syncs, and runs `meddle` just before the first call that `moment` picks.
fn sync_meddling(pair: &Pair, moment: impl Fn(&Call) -> bool, meddle: impl FnOnce()) -> Run {
    let meddle = || {
        meddle();
        Verdict::Allow
    };
    at_first(moment, meddle, || pair.sync())
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_found() {
    each_way(&[("f", "old")], |pair @ Pair { a, b, .. }| {
        // On the side that scanned the file, and on the side that received it.
        for (writer, reader, text) in [(a, b, "one"), (b, a, "two")] {
            let mtime = writer.stat("f").modified().unwrap();
            writer.write("f", text);
            writer.touch("f", mtime);
            pair.sync().ok();
            assert_eq!(reader.read("f"), text);
        }
    });
}

#[test]
fn an_edit_right_behind_the_scan_is_found_by_the_next() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "000")]);
    // The scan stats, reads, stats again and flushes. Every call gets a write just before it, up to the last.
    for last in 1..8 {
        let mut calls = 0;
        a.write("f", format!("{last}00"));
        let write = |call: &Call| {
            if call.path == a.at("f") && calls < last {
                calls += 1;
                a.write("f", format!("{last}0{calls}"));
            }
            Verdict::Allow
        };
        let _ = intercept(write, || a.run(&["status"]));
        pair.sync().ok();
        assert_eq!(b.read("f"), format!("{last}0{calls}"));
    }
}

/// What `b`'s user does to `f` while `a`'s change to it is on its way, and the versions that must remain.
fn races_the_apply(files: &[(&str, &str)], change: fn(&Pair), meddle: fn(&Pair), versions: &[&str]) {
    // Before the apply looks at the path, and between its look and its rename.
    let early: fn(&Pair, &Call) -> bool = |pair, call| call.changes(&pair.b.at(".puente/stage"));
    let late = |pair: &Pair, call: &Call| call.renames(&pair.b.at("f"));
    for (moment, way) in [(early, Way::LOCAL), (late, Way::LOCAL), (late, Way::SERVED)] {
        let pair = &Pair::new(&World::new(), way, files);
        change(pair);
        sync_meddling(pair, |call| moment(pair, call), || meddle(pair)).exits(1);
        assert_eq!([pair.a.versions("f"), pair.b.versions("f")], [versions; 2]);
    }
}

fn a_writes(pair: &Pair) {
    pair.a.write("f", "from a");
}

fn b_writes(pair: &Pair) {
    pair.b.write("f", "from b");
}

#[test]
fn a_file_created_under_the_apply_survives() {
    races_the_apply(&[], a_writes, b_writes, &["from a", "from b"]);
}

#[test]
fn a_file_edited_under_the_apply_survives_an_edit_and_a_delete() {
    races_the_apply(&[("f", "before")], a_writes, b_writes, &["from a", "from b"]);
    races_the_apply(&[("f", "before")], |pair| pair.a.remove("f"), b_writes, &["from b"]);
}

#[test]
fn a_file_that_an_editor_saves_by_renaming_under_the_apply_survives() {
    let save = |pair: &Pair| {
        pair.b.write("draft", "from b");
        pair.b.rename("draft", "f");
    };
    races_the_apply(&[("f", "before")], a_writes, save, &["from a", "from b"]);
}

#[test]
fn an_edit_under_the_apply_that_keeps_size_and_mtime_survives() {
    for after_the_look in [false, true] {
        let pair @ Pair { b, world, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "before")]);
        a_writes(pair);
        let edit = || {
            let mtime = b.stat("f").modified().unwrap();
            b_writes(pair);
            b.touch("f", mtime);
        };
        if after_the_look {
            // Only the ctime could tell, and the rename changes that too. History is the safety net.
            // A file that was scanned within a tick of its last write is read again, and that makes a conflict.
            let run = sync_meddling(pair, |call| call.renames(&b.at("f")), edit);
            if run.code == Some(1) {
                assert_eq!(b.versions("f"), ["from a", "from b"]);
            } else {
                run.ok();
                assert!(world.folder("b/.puente/history").files().values().any(|kept| kept == b"from b"));
            }
        } else {
            sync_meddling(pair, |call| call.changes(&b.at(".puente/stage")), edit).exits(1);
            assert_eq!(b.versions("f"), ["from a", "from b"]);
        }
    }
}

#[test]
fn a_file_edited_as_it_is_moved_keeps_the_edit() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "before")]);
    a.rename("f", "g");
    let _ = sync_meddling(pair, |call| call.renames(&b.at("f")), || b_writes(pair));
    pair.sync().ok();
    assert_eq!([a.read("g"), b.read("g")], ["from b"; 2]);
}

#[test]
fn a_file_made_in_a_directory_as_it_is_removed_survives() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("d/old", "old")]);
    a.remove("d");
    let removal = |call: &Call| call.name == "remove" && call.path == b.at("d");
    sync_meddling(pair, removal, || b.write("d/new", "new")).ok();
    pair.sync().ok();
    assert_eq!([a.paths(), b.paths()], [["d", "d/new"]; 2]);
}

#[test]
fn an_edit_between_a_crash_and_the_next_run_survives() {
    // Killed before the rename, the edit rivals the new version. Killed after it, the edit follows it.
    for (renamed, versions) in [(false, &["from a", "from b"][..]), (true, &["from b"])] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "before")]);
        a_writes(pair);
        let moment = |call: &Call| if renamed { b.read("f") == "from a" } else { call.renames(&b.at("f")) };
        assert_eq!(at_first(moment, || Verdict::Kill, || pair.sync()).code, None);
        b_writes(pair);
        pair.sync().exits(i32::from(!renamed));
        assert_eq!([a.versions("f"), b.versions("f")], [versions; 2]);
    }
}

#[test]
fn an_edit_that_was_displaced_just_before_a_crash_comes_back() {
    // Killed before the apply has looked at what it displaced, and after it has made that a copy.
    for (deleted, copied) in [(false, false), (false, true), (true, false), (true, true)] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "before")]);
        if deleted {
            a.remove("f")
        } else {
            a_writes(pair)
        }
        let mut displaced = false;
        let judge = |call: &Call| {
            if displaced && (!copied || b.versions("f").contains(&"from b".into())) {
                return Verdict::Kill;
            }
            if !displaced && call.renames(&b.at("f")) {
                b_writes(pair);
                displaced = true;
            }
            Verdict::Allow
        };
        assert_eq!(intercept(judge, || pair.sync()).code, None);
        pair.sync().exits(1);
        assert!([a, b].iter().all(|side| side.versions("f").contains(&"from b".into())));
    }
}

/// Syncs while `write` runs before every read of `a`'s `log`.
fn sync_with_busy_log(pair: &Pair, mut write: impl FnMut(&File)) -> Run {
    let path = pair.a.at("log");
    let log = File::options().write(true).open(&path).unwrap();
    let judge = |call: &Call| {
        if call.name == "read" && call.path == path {
            write(&log);
        }
        Verdict::Allow
    };
    intercept(judge, || pair.sync())
}

#[test]
fn a_log_that_never_stops_growing_arrives_as_far_as_it_was_read() {
    for len in [1_000, 1_500_000] {
        each_way(&[], |pair @ Pair { a, b, .. }| {
            a.write("log", noise("log", len));
            a.write("other", "other");
            let mut log = File::options().append(true).open(a.at("log")).unwrap();
            sync_with_busy_log(pair, |_| log.write_all(b"one more line\n").unwrap()).ok();
            let [whole, arrived] = [a, b].map(|side| fs::read(side.at("log")).unwrap());
            assert!(arrived.len() >= len && whole.starts_with(&arrived));
            assert_eq!(b.read("other"), "other");
        });
    }
}

#[test]
fn a_file_that_is_rewritten_without_pause_never_arrives_as_a_mix() {
    // Either from the start, or only once the scan is over.
    for (len, scanned) in [(1_000, false), (1_000, true), (1_500_000, false), (1_500_000, true)] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::SERVED, &[("log", "old")]);
        a.write("log", vec![1; len]);
        a.write("other", "other");
        scanned.then(|| status(a));
        let mut version = 1_u8;
        let run = sync_with_busy_log(pair, |log| {
            version = version.wrapping_add(1);
            log.write_all_at(&vec![version; len], 0).unwrap();
        });
        run.exits(3).complains("log");
        assert_eq!([b.read("log"), b.read("other")], ["old", "other"]);
        pair.sync().ok();
        pair.assert_in_sync();
    }
}

#[test]
fn syncs_that_start_together_all_end_in_sync() {
    // With no server, with one on each side, and with one server for both.
    for servers in 0..3 {
        let pair @ Pair { a, b, world, .. } = &Pair::new(&World::new(), Way::LOCAL, &[]);
        let servers = match servers {
            0 => vec![],
            1 => vec![world.serve(&[a, b])],
            _ => vec![world.serve(&[a]), world.serve(&[b])],
        };
        let to_a = servers.first().filter(|_| servers.len() > 1).map_or("a", |server| &server.address);
        let to_b = servers.get(1).map_or("b", |server| &server.address);
        for round in 0..3 {
            for number in 0..10 {
                a.write(format!("a/{number}"), format!("a {round} {number}"));
                b.write(format!("b/{round}/{number}"), format!("b {round} {number}"));
            }
            let runs =
                [(a, to_b), (b, to_a), (a, to_b)].map(|(side, peer)| side.start(&["sync", "--peer", peer]));
            runs.into_iter().for_each(|run| _ = run.wait().ok());
            pair.assert_in_sync();
        }
    }
}
