//! One sync that does a bit of everything, stopped at each of its steps in each way that a machine can.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::rig::{
    Call, Disk, Inspect, Loss, Node, Pair, Tree, Verdict, Way, as_ordinary_user, at_first, intercept, meet,
    noise, own_commits, status, traffic, with_own_mounts,
};
use crate::support::{Folder, World};

/// Of each file whose journey is counted. All else that a sync says is less than half of this.
const PARCEL: usize = 40_000;
const PARCELS: [&str; 3] = ["created", "replaced", "new/deep/parcel"];

/// `a` has changes of every kind for `b`.
struct Scene {
    pair: Pair,
    before: [Tree; 2],
}

impl Scene {
    fn new(world: &World, way: Way) -> Self {
        let files = [
            "replaced",
            "deleted",
            "moved",
            "chmodded",
            "to-dir",
            "to-file/inner",
            "gone/deep/file",
            "disputed",
            "edited-or-deleted",
            "locked/replaced",
            "locked/deleted",
            "locking/old",
            "unlocking/old",
        ];
        let a = world.folder("a");
        files.iter().for_each(|path| a.write(path, format!("old {path}")));
        ["locked", "unlocking"].iter().for_each(|dir| a.chmod(dir, 0o555));
        let pair = Pair { a, b: world.folder("b"), way, world: world.clone() };
        let Pair { a, b, .. } = &pair;
        meet(a, b).ok();

        ["locked", "unlocking"].iter().for_each(|dir| a.chmod(dir, 0o755));
        a.rename("moved", "arrived");
        ["deleted", "to-dir", "to-file", "gone", "edited-or-deleted", "locked/deleted"]
            .iter()
            .for_each(|path| a.remove(path));
        PARCELS.iter().for_each(|path| a.write(path, noise(path, PARCEL)));
        for path in [
            "to-dir/inner",
            "to-file",
            "disputed",
            "locked/replaced",
            "locked/new",
            "locking/new",
            "unlocking/new",
        ] {
            a.write(path, format!("new {path}"));
        }
        fs::DirBuilder::new().mode(0o555).create(a.at("empty")).unwrap();
        a.link("link", "created");
        a.chmod("chmodded", 0o700);
        ["locked", "locking", "new/deep"].iter().for_each(|dir| a.chmod(dir, 0o555));
        ["disputed", "edited-or-deleted"].iter().for_each(|path| b.write(path, "from b"));
        Self { before: [a, b].map(Folder::tree), pair }
    }

    /// What both folders hold after a sync that nothing disturbs.
    fn outcome() -> [Tree; 2] {
        let Self { pair, .. } = &Self::new(&World::new(), Way::LOCAL);
        pair.sync().exits(1);
        assert_eq!(pair.b.versions("disputed"), ["from b", "new disputed"]);
        assert_eq!(pair.b.versions("edited-or-deleted"), ["from b"]);
        let undisputed = |folder: &Folder| {
            Tree::from_iter(folder.tree().into_iter().filter(|(path, _)| {
                !path.to_string_lossy().contains("ted-or-") && !path.to_string_lossy().contains("disputed")
            }))
        };
        assert_eq!(undisputed(&pair.a), undisputed(&pair.b));
        [&pair.a, &pair.b].map(Folder::tree)
    }

    /// Each path is whole, and the same command finishes the job.
    fn assert_recovers(&self, outcome: &[Tree; 2]) {
        let Pair { a, b, .. } = &self.pair;
        for (side, folder) in [a, b].into_iter().enumerate() {
            assert_whole(&folder.tree(), Some(&self.before[side]), &outcome[side]);
        }
        let mut held = BTreeSet::new();
        contents_beneath(&b.root, &mut held);
        let missing = PARCELS.iter().filter(|path| !held.contains(&noise(path, PARCEL))).count();

        let sent = traffic(self.pair.sync().exits(1));
        for (folder, outcome) in [a, b].into_iter().zip(outcome) {
            assert_whole(&folder.tree(), None, outcome);
        }
        // People made two commits on `a` and one on `b`. Any more is our own work taken for an edit.
        let vector = status(b)["vector"].take();
        let commits: u64 =
            vector.as_array().unwrap().iter().map(|head| head["counter"].as_u64().unwrap()).sum();
        assert_eq!(commits, 3, "a false edit: {vector}");
        assert!(sent as usize <= missing * PARCEL + PARCEL / 2, "{sent} bytes for {missing} missing parcels");
        held.clear();
        contents_beneath(&b.at(".puente/history"), &mut held);
        for path in ["replaced", "deleted", "to-dir", "to-file/inner", "gone/deep/file", "locked/replaced"] {
            assert!(held.contains(format!("old {path}").as_bytes()), "history lacks {path}");
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // Or an ordinary user could not remove the scene.
        for dir in ["locked", "locking", "unlocking", "new/deep"] {
            for folder in [&self.pair.a, &self.pair.b] {
                fs::set_permissions(folder.at(dir), Permissions::from_mode(0o700)).ok();
            }
        }
    }
}

fn contents_beneath(dir: &Path, contents: &mut BTreeSet<Vec<u8>>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        match entry.metadata().unwrap() {
            stat if stat.is_dir() => contents_beneath(&entry.path(), contents),
            stat if stat.is_file() && stat.size() <= PARCEL as u64 => {
                contents.insert(fs::read(entry.path()).unwrap());
            }
            _ => {}
        }
    }
}

/// Each path is as in `new`, or else as in `old`, if that is given.
#[track_caller]
fn assert_whole(now: &Tree, old: Option<&Tree>, new: &Tree) {
    let is_directory = |node: Option<&Node>| matches!(node, Some(Node::Directory { .. }));
    for path in now.keys().chain(new.keys()).chain(old.into_iter().flat_map(Tree::keys)) {
        let (now, new) = (now.get(path), new.get(path));
        // A directory may be unlocked for the moment, or have just made way for a file.
        let on_its_way = old.map(|old| old.get(path)).is_some_and(|old| {
            now == old
                || (is_directory(now) && (is_directory(old) || is_directory(new)))
                || (now.is_none() && is_directory(old) && !is_directory(new))
        });
        assert!(now == new || on_its_way, "{path:?} is {now:?}, and not {new:?}");
    }
}

/// Plays `attempt` for step 0, 1, 2 and so on, until it says that the sync has no such step.
fn at_every_step(at_least: usize, attempt: impl Fn(usize) -> bool) {
    // Going on after a failure shows whether it is one step or a whole stretch.
    let mut failed = Vec::new();
    let attempt = |&step: &usize| {
        catch_unwind(AssertUnwindSafe(|| attempt(step))).unwrap_or_else(|_| {
            failed.push(step);
            failed.len() < 12
        })
    };
    let steps = (0..).take_while(attempt).count();
    println!("{steps} steps");
    assert!(failed.is_empty(), "steps {failed:?} failed");
    assert!(steps >= at_least, "only {steps} steps were seen");
}

/// Syncs, and lets `strike` judge the change to `dir` that has the number `step`, and each after it.
/// Returns whether there was such a change.
fn sync_until(pair: &Pair, dir: &Path, step: usize, mut strike: impl FnMut(bool) -> Verdict) -> bool {
    // A server that is stopped while it starts has not begun to sync.
    let (mut seen, dir_is_served) = (0, pair.way.served && dir == pair.roles()[1].root);
    let (mut last, mut repeats) = (None, 0);
    let judge = |call: &Call| {
        if !call.changes(dir) || (dir_is_served && is_startup(call)) {
            return Verdict::Allow;
        }
        if seen > step {
            return strike(false);
        }
        // Of a run of flushes, or of writes to one file, the first two stand for the rest.
        let kind = (call.name, (call.name != "flush").then(|| call.path.clone()));
        repeats = if last.replace(kind.clone()) == Some(kind) { repeats + 1 } else { 0 };
        seen += usize::from(repeats < 2);
        if seen <= step {
            return Verdict::Allow;
        }
        println!("step {step}: {call:?}");
        strike(true)
    };
    let run = intercept(judge, || pair.sync());
    assert!(!run.stderr.contains("panicked"), "{run:#?}");
    seen > step
}

fn is_startup(call: &Call) -> bool {
    let name = call.path.file_name().unwrap_or_default().to_string_lossy();
    name.contains("lock") && call.path.parent().is_some_and(|dir| dir.ends_with(".puente"))
        || name.contains("sock")
        || (call.name == "create" && name == "store.redb")
}

fn survives_at_every_step(strike: impl Fn(bool) -> Verdict + Sync) {
    as_ordinary_user(|| {
        let outcome = Scene::outcome();
        at_every_step(20, |step| {
            let scene = Scene::new(&World::new(), Way::LOCAL);
            let struck = sync_until(&scene.pair, &scene.pair.b.root, step, &strike);
            scene.assert_recovers(&outcome);
            struck
        });
    });
}

#[test]
fn a_kill_at_any_step_is_made_good_by_the_next_run() {
    survives_at_every_step(|_| Verdict::Kill);
}

#[test]
fn one_io_error_at_any_step_is_made_good_by_the_next_run() {
    survives_at_every_step(|first| if first { Verdict::Fail(libc::EIO) } else { Verdict::Allow });
}

#[test]
fn a_disk_that_is_full_from_any_step_on_is_made_good_by_the_next_run() {
    survives_at_every_step(|_| Verdict::Fail(libc::ENOSPC));
}

/// Like NFS, which has no atomic swap, and like exFAT, which has no hard links either.
#[test]
fn a_kill_amid_a_swap_that_takes_several_renames_is_made_good() {
    for has_links in [true, false] {
        at_every_step(3, |step| {
            let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "old")]);
            a.write("f", "new");
            let mut seen = 0;
            let judge = |call: &Call| {
                if call.flagged || (call.name == "link" && !has_links) {
                    return Verdict::Fail(libc::EINVAL);
                }
                let moves = matches!(call.name, "rename" | "link" | "remove") && call.changes(&b.root);
                seen += usize::from(moves);
                if moves && seen == step + 1 { Verdict::Kill } else { Verdict::Allow }
            };
            let killed = intercept(judge, || pair.sync()).code.is_none();
            assert!(b.has("f") || !has_links);
            pair.sync().ok();
            assert_eq!((b.versions("f"), own_commits(b)), (vec!["new".into()], 0));
            b.run(&["restore", "f"]).ok();
            assert_eq!(b.read("f"), "old");
            killed
        });
    }
}

/// The first run is killed when all its renames are done and none is recorded. The second goes wrong at
/// each call that it makes to sort that out, even one that only looks.
fn survives_a_second_accident(verdict: Verdict, counts: fn(&Call, &Path) -> bool) {
    as_ordinary_user(|| {
        let outcome = Scene::outcome();
        at_every_step(10, |step| {
            let scene = Scene::new(&World::new(), Way::LOCAL);
            let pair @ Pair { b, .. } = &scene.pair;
            let placed =
                |call: &Call| call.name == "write" && call.changes(&b.root) && call.path.ends_with("log");
            let _ = at_first(placed, || Verdict::Kill, || pair.sync());
            let (mut seen, mut begun, mut ended) = (0, false, false);
            let judge = |call: &Call| {
                begun |= call.path.starts_with(b.at(".puente/stage"));
                ended |= call.target.as_ref().is_some_and(|to| to.starts_with(b.at(".puente/history")));
                if !begun || ended || seen > step || !counts(call, &b.root) {
                    return Verdict::Allow;
                }
                seen += 1;
                if seen <= step {
                    return Verdict::Allow;
                }
                println!("step {step}: {call:?}");
                verdict
            };
            let _ = intercept(judge, || pair.sync());
            scene.assert_recovers(&outcome);
            seen > step
        });
    });
}

#[test]
fn the_run_after_a_crash_can_be_killed_too() {
    survives_a_second_accident(Verdict::Kill, Call::changes);
}

#[test]
fn the_run_after_a_crash_takes_no_disk_error_for_an_answer() {
    survives_a_second_accident(Verdict::Fail(libc::EIO), |call, dir| call.path.starts_with(dir));
}

#[test]
fn a_large_file_goes_on_from_where_a_kill_stopped_it() {
    const MIB: u64 = 1 << 20;
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::SERVED, &[]);
    a.write("large", noise("large", 24 << 20));
    let partial = b.at(".puente/partial");
    let mostly_there = |call: &Call| {
        call.path.starts_with(&partial) && call.path.metadata().is_ok_and(|it| it.blocks() * 512 > 16 * MIB)
    };
    at_first(mostly_there, || Verdict::Kill, || pair.sync()).exits(4);
    assert!(!b.has("large"));
    let sent = traffic(pair.sync().ok());
    assert!(sent < 16 * MIB, "{sent}");
    pair.assert_in_sync();
}

fn survives_power_cuts(loss: Loss) {
    with_own_mounts(|| {
        as_ordinary_user(|| {
            let outcome = Scene::outcome();
            at_every_step(20, |step| {
                let world = World::new();
                let disk = Disk::new("ext4", 32, &world.path("b"));
                let scene = Scene::new(&world, Way::LOCAL);
                disk.flush();
                let struck = sync_until(&scene.pair, &disk.at, step, |first| {
                    first.then(|| disk.cut_power(loss));
                    Verdict::Kill
                });
                if !struck {
                    disk.cut_power(loss);
                }
                disk.reboot();
                assert!(struck || scene.pair.b.tree() == outcome[1], "a finished sync was not durable");
                scene.assert_recovers(&outcome);
                struck
            });
        })
    });
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_power_cut_at_any_step_that_takes_all_unflushed_writes_loses_nothing() {
    survives_power_cuts(Loss::AllUnflushed);
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_power_cut_at_any_step_that_keeps_names_without_their_bytes_loses_nothing() {
    survives_power_cuts(Loss::UnflushedBytes);
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_peer_never_holds_a_version_that_the_sender_lost_with_its_power() {
    // A few files are flushed one by one, and many all at once.
    for (files, loss) in [(2, Loss::AllUnflushed), (2, Loss::UnflushedBytes), (40, Loss::UnflushedBytes)] {
        with_own_mounts(|| {
            let world = World::new();
            let disk = Disk::new("ext4", 32, &world.path("a"));
            let pair = Pair::new(&world, Way::SERVED, &[("edited", "old"), ("deleted", "old")]);
            let Pair { a, b, .. } = &pair;
            disk.flush();
            (0..files).for_each(|number| a.write(format!("new/deep/{number}"), "new"));
            a.write("edited", "new");
            a.remove("deleted");
            let (written, stage) = (a.tree(), b.at(".puente/stage"));

            // The peer stages files as soon as it has merged.
            let cut = || {
                disk.cut_power(loss);
                Verdict::Allow
            };
            let _ = at_first(|call| call.changes(&stage), cut, || pair.sync());
            disk.reboot();
            assert_eq!(a.tree(), written);
            assert!(
                !pair.sync().ok().stderr.contains("cloned"),
                "the sender forgot a commit that the peer has"
            );
            assert_eq!(b.tree(), written);
        });
    }
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_file_that_was_copied_in_by_hand_is_flushed_before_it_counts_as_arrived() {
    with_own_mounts(|| {
        let world = World::new();
        let disk = Disk::new("ext4", 32, &world.path("b"));
        let pair @ Pair { a, b, .. } = &Pair::new(&world, Way::LOCAL, &[("kept", "kept")]);
        a.write("f", "precious");
        // `b` hears of the file, is killed before it has it, and is given it by other means.
        let _ = at_first(|call| call.changes(&b.at(".puente/stage")), || Verdict::Kill, || pair.sync());
        a.copy_to("f", &b.at("f"));
        pair.sync().ok();
        disk.cut_power(Loss::UnflushedBytes);
        disk.reboot();
        pair.sync().ok();
        assert_eq!([a.read("f"), b.read("f")], ["precious"; 2]);
    });
}

/// Moments are counted in system calls, not in time, so a slow machine tries the same ones. The other
/// threads and the other process are wherever they happen to be.
#[test]
fn either_side_of_a_network_sync_can_be_killed_at_random() {
    let kills = std::env::var("PUENTE_KILLS").map_or(12, |kills| kills.parse().unwrap());
    as_ordinary_user(|| {
        let outcome = Scene::outcome();
        let (mut killed, mut attempts) = (0, 0);
        while killed < kills {
            attempts += 1;
            let dice = noise(&attempts.to_string(), 3);
            let scene = Scene::new(&World::new(), Way { a_calls: dice[0] & 1 == 0, served: true });
            let Pair { a, b, way, .. } = &scene.pair;
            let (victim, step) = if dice[1] & 1 == 0 { (a, dice[2] % 64) } else { (b, dice[2]) };
            println!("{way:?}, killing {}", victim.name);
            killed += usize::from(sync_until(&scene.pair, &victim.root, step.into(), |_| Verdict::Kill));
            scene.assert_recovers(&outcome);
        }
    });
}
