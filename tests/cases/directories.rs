//! Directories' mtimes, which every change that a sync makes in them would disturb.

use std::time::{Duration, SystemTime};

use crate::rig::{Call, Inspect, Pair, Verdict, Way, at_first, intercept, own_commits, status};
use crate::support::{Folder, World};

/// The round trips of a local sync, which has no handshake, when there is nothing to do.
pub const IDLE: u64 = 1;
const DIRECTORIES: [&str; 5] = ["d", "d/deep", "empty", "from", "to"];

fn mtimes(folder: &Folder) -> [SystemTime; 5] {
    DIRECTORIES.map(|path| folder.stat(path).modified().unwrap())
}

/// A has made every kind of change, and B has not heard of them.
fn changed() -> Pair {
    let files = [("d/old", "1"), ("d/edited", "1"), ("from/moved", "moves"), ("to/x", "")];
    let pair = Pair::new(&World::new(), Way::LOCAL, &files);
    let a = &pair.a;
    a.remove("d/old");
    a.write("d/edited", "2");
    (0..150).for_each(|index| a.write(format!("d/{}{index}", ["", "deep/"][index % 2]), ""));
    std::fs::create_dir(a.at("empty")).unwrap();
    a.rename("from/moved", "to/moved");
    for (days, path) in (0..).zip(DIRECTORIES) {
        a.touch(path, SystemTime::UNIX_EPOCH + Duration::from_secs(days * 86_400));
    }
    pair
}

#[track_caller]
fn assert_at_rest(pair: &Pair) {
    let (vector, times) = (status(&pair.a)["vector"].clone(), mtimes(&pair.a));
    assert_eq!(pair.sync().ok().json()["peers"][0]["round_trips"], IDLE);
    assert_eq!((&status(&pair.b)["vector"], mtimes(&pair.b)), (&vector, times));
}

#[test]
fn mtimes_arrive_with_one_call_for_each_directory_and_do_not_come_back() {
    let (pair, mut stamped) = (changed(), Vec::new());
    let count = |call: &Call| {
        stamped.extend((call.name == "touch" && call.path.is_dir()).then(|| call.path.clone()));
        Verdict::Allow
    };
    intercept(count, || pair.sync()).ok();
    assert!(DIRECTORIES.iter().all(|path| stamped.contains(&pair.b.at(path))));
    // The source of a move is the only one that may be met twice.
    assert!(stamped.len() <= DIRECTORIES.len() + 1, "{stamped:#?}");
    assert_at_rest(&pair);
    assert_eq!(own_commits(&pair.b), 0);
}

#[test]
fn a_kill_before_a_directory_has_its_mtime_makes_no_edit() {
    let pair = changed();
    let is_stamp = |call: &Call| call.name == "touch" && call.path == pair.b.at("d");
    assert_eq!(at_first(is_stamp, || Verdict::Kill, || pair.sync()).code, None);
    pair.sync().ok();
    assert_at_rest(&pair);
    assert_eq!(own_commits(&pair.b), 0);
}

#[test]
fn a_directory_that_refuses_its_mtime_keeps_that_to_itself() {
    let (pair, refuse) = (changed(), Verdict::Fail(libc::EPERM));
    let times = mtimes(&pair.a);
    let judge =
        |call: &Call| if call.name == "touch" && call.path.is_dir() { refuse } else { Verdict::Allow };
    intercept(judge, || pair.sync()).ok();
    assert_eq!(pair.sync().ok().json()["peers"][0]["round_trips"], IDLE);
    assert_eq!((mtimes(&pair.a), own_commits(&pair.b)), (times, 0));
}

#[test]
fn a_touch_arrives_alone_and_concurrent_changes_settle_on_one_time() {
    let pair @ Pair { a, b, .. } = &changed();
    pair.sync().ok();
    let content = status(a)["content_root"].clone();
    b.touch("d/deep", SystemTime::UNIX_EPOCH + Duration::from_nanos(1_234_567_890_123));
    pair.sync().ok();
    assert_at_rest(pair);
    assert_eq!(status(a)["content_root"], content);

    [a, b].iter().for_each(|folder| folder.write("d/edited", &folder.name));
    [a, b].iter().for_each(|folder| folder.write(format!("to/{}", folder.name), ""));
    pair.sync().exits(1);
    a.run(&["resolve", "d", "--keep", "mine"]).ok();
    pair.sync().ok();
    assert_at_rest(pair);
}
