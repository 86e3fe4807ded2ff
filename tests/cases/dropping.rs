//! Drops that are killed, raced, or brought back from a backup.

use std::fs;
use std::path::{Path, PathBuf};

use crate::rig::{Call, Inspect, Pair, Verdict, Way, at_first, intercept, meet, own_commits, traffic};
use crate::support::World;

fn holds_beneath(dir: &Path, bytes: &[u8]) -> bool {
    let holds =
        |path: PathBuf| fs::read(&path).map_or_else(|_| holds_beneath(&path, bytes), |it| it == bytes);
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).any(holds)
}

#[test]
fn a_kill_at_any_step_of_a_drop_deletes_nothing() {
    let Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("d/f", "bytes")]);
    let was_killed_at = |step: &usize| {
        // From the plan's first byte to the batch's removal. A run of writes to one file is one step.
        let (mut seen, mut last, mut over) = (0, None, false);
        let judge = |call: &Call| {
            let counts = !over && call.changes(&a.root) && (seen > 0 || call.changes(&a.at(".puente/stage")));
            over |= call.name == "remove" && call.path.parent() == Some(&a.at(".puente/stage"));
            let kind = Some((call.name, call.path.clone()));
            seen += usize::from(counts && std::mem::replace(&mut last, kind.clone()) != kind);
            if seen > *step { Verdict::Kill } else { Verdict::Allow }
        };
        let killed = intercept(judge, || a.run(&["drop", "d"])).code.is_none();
        a.run(&["drop", "d"]).ok();
        a.sync(0);
        assert!(!holds_beneath(&a.root, b"bytes"), "step {step}");
        assert_eq!((b.read("d/f"), own_commits(a)), ("bytes".to_owned(), 1), "step {step}");
        a.run(&["get", "d"]).ok();
        killed
    };
    assert!((0..).take_while(was_killed_at).count() >= 8);
}

#[test]
fn an_edit_just_before_the_drop_is_kept() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "old")]);
    let edit = || {
        a.write("f", "edited");
        Verdict::Allow
    };
    at_first(|call| call.renames(&a.at("f")), edit, || a.run(&["drop", "f"])).exits(5);
    pair.sync().ok();
    assert_eq!([a.listing(), b.listing()], [["f=edited"]; 2]);
}

#[test]
fn a_restored_replica_drops_nothing_on_an_answer_from_its_lost_life() {
    let pair @ Pair { a, b, world, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "last")]);
    let (away, backup) = (world.path("away"), world.path("backup"));
    let offline_drop = || {
        fs::rename(&b.root, &away).unwrap();
        a.run(&["drop", "f"]).exits(5);
        fs::rename(&away, &b.root).unwrap();
    };
    offline_drop();
    pair.sync().ok();
    assert!(std::process::Command::new("cp").arg("-a").args([&a.root, &backup]).status().unwrap().success());
    a.run(&["drop", "--cancel", "f"]).ok();
    b.run(&["drop", "f"]).ok();
    fs::remove_dir_all(&a.root).and_then(|()| fs::rename(&backup, &a.root)).unwrap();
    offline_drop();
    assert_eq!(a.read("f"), "last");
}

#[test]
fn many_exceptions_travel_once_and_not_with_each_edit() {
    let names = Vec::from_iter((0..400).map(|n: u32| format!("many/{}", blake3::hash(&n.to_le_bytes()))));
    let files = Vec::from_iter(names.iter().map(|name| (name.as_str(), "text")));
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &files);
    let c = pair.third();
    b.write("new", "first");
    let plain = pair.sync().json()["peers"][0]["round_trips"].take();
    let dropped = names[..200].iter().map(String::as_str);
    a.run(&Vec::from_iter(["drop"].into_iter().chain(dropped))).ok();
    assert!(traffic(&meet(b, &c)) > 6000);
    assert_eq!(
        c.run(&["whereis", &names[0], "--json"]).json()["files"][0]["holders"].as_array().unwrap().len(),
        2
    );
    b.write("new", "text");
    for run in [pair.sync(), meet(b, &c)] {
        assert!(traffic(&run) < 6000 && run.json()["peers"][0]["round_trips"] == plain, "{run:#?}");
    }
}
