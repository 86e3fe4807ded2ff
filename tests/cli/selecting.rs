//! `sync --path`, and replicas that hold only some of the content.

use std::fs;

use crate::support::{Folder, World, noise};

const SMALL_ONLY: &str = "[want]\nskip = ['*.mp4']\nmax_size = '10B'\nalways = ['events/']";

/// `a` holds `files`, and `b` has synced with it under [`SMALL_ONLY`].
fn partial(world: &World, files: &[(&str, &str)]) -> [Folder; 2] {
    let [a, b] = world.synced(&[]);
    b.write(".puente/config.toml", SMALL_ONLY);
    files.iter().for_each(|(path, text)| a.write(path, text));
    b.run(&["sync"]).ok().is_silent();
    [a, b]
}

/// Each file as `state path`.
fn states(folder: &Folder) -> Vec<String> {
    let listed = folder.run(&["ls", "--json"]).ok().json();
    let line = |it: &serde_json::Value| [&it["state"], &it["path"]].map(|it| it.as_str().unwrap()).join(" ");
    listed["files"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn only_the_named_paths_change_and_a_full_sync_does_the_rest() {
    let world = World::new();
    let [a, b] = world.synced(&[
        ("in/gone", "1"),
        ("out/gone", "1"),
        ("out/both", "1"),
        ("up/gone", "1"),
        ("up/x", "1"),
    ]);
    for side in [&a, &b] {
        for dir in ["in", "out", "new/deep"] {
            side.write(format!("{dir}/{}", side.name), "2");
        }
        side.write("out/both", &side.name);
    }
    ["in/gone", "out/gone"].iter().for_each(|path| a.remove(path));
    a.run(&["status"]).ok();
    b.remove("up");
    let args = ["-C", "a/in", "sync", "--path", ".", "--path", "../new/deep/b", "--path", "../up/gone"];
    let plan = world.run(&[&args[..], &["--dry-run"]].concat());
    assert!(!plan.ok().prints("in/gone").stdout.contains("out/"));
    world.run(&args).ok().is_silent();
    assert_eq!(
        a.listing(),
        ["in/a=2", "in/b=2", "new/deep/a=2", "new/deep/b=2", "out/a=2", "out/both=a", "up/x=1"]
    );
    assert_eq!(b.listing(), ["in/a=2", "in/b=2", "new/deep/b=2", "out/b=2", "out/both=b", "out/gone=1"]);
    a.sync(1);
    a.run(&["sync", "--path", "in"]).ok();
    a.run(&["resolve", "out/both", "--keep", "mine"]).ok();
    a.sync(0);
    assert_eq!((a.files().len(), a.files()), (7, b.files()));
}

#[test]
fn a_path_arrives_where_its_directory_has_been_deleted() {
    let [a, b] = World::new().synced(&[("d/old", "1"), ("other", "2")]);
    a.write("d/new", "3");
    b.remove("d");
    b.run(&["sync", "--path", "d/new"]).ok();
    assert!(b.has("d/new") && !b.has("d/old") && a.has("d/old"));
}

#[test]
fn a_path_must_be_in_the_replica_and_on_some_side() {
    let world = World::new();
    let [a, _b] = world.synced(&[(".puenteignore", "*.o")]);
    a.write("x.o", "");
    a.run(&["sync", "--path", "../b"]).exits(2).complains("is outside the replica");
    a.run(&["sync", "--path", "tpyo"]).exits(2).complains("tpyo is on neither side");
    a.run(&["sync", "--path", "x.o"]).exits(2).complains("is ignored");
}

#[test]
fn unwanted_content_is_known_and_costs_an_idle_sync_nothing() {
    let world = World::new();
    let [a, b] =
        partial(&world, &[("v/a.mp4", "1"), ("big", "more than ten"), ("events/b.mp4", "2"), ("note", "3")]);
    assert_eq!(states(&b), ["elsewhere big", "here events/b.mp4", "here note", "elsewhere v/a.mp4"]);
    let [ours, theirs] = [&a, &b].map(|side| side.run(&["status", "--json"]).ok().json());
    assert_eq!(
        (&ours["root"], &theirs["pending"], &theirs["elsewhere"]),
        (&theirs["root"], &0.into(), &2.into())
    );
    assert_eq!(b.run(&["sync", "--json"]).ok().json()["peers"][0]["round_trips"], 1);
    b.run(&["diff", "--peer", "a"]).exits(1).prints("only-there  v/a.mp4");

    b.remove("v");
    b.sync(0);
    assert!(a.has("v/a.mp4") && !b.has("v"));
    b.write(".puente/config.toml", "");
    b.sync(0);
    assert_eq!(a.files(), b.files());
    b.write(".puente/config.toml", "[want]\nskip = ['*']");
    b.sync(0);
    assert_eq!(a.files(), b.files());
}

#[test]
fn a_superseded_file_stays_until_its_successor_is_fetched() {
    let [a, b] = partial(&World::new(), &[("f", "small")]);
    a.write("f", "grown too large");
    b.run(&["sync"]).ok().is_silent();
    assert_eq!((b.listing(), states(&b)), (vec!["f=small".into()], vec!["outdated f".into()]));
    b.run(&["get", "f"]).ok().prints("fetched  f");
    assert_eq!(b.read("f"), "grown too large");
}

#[test]
fn files_that_were_fetched_or_made_here_stay_up_to_date_also_when_they_move() {
    let [a, b] = partial(&World::new(), &[("v/got.mp4", "1"), ("other.mp4", "2"), ("note", "3")]);
    a.write("v/unheard.mp4", "4");
    a.write("note", "later");
    b.write("made.mp4", "5");
    b.run(&["get", "v"]).ok();
    assert_eq!(b.listing(), ["made.mp4=5", "note=3", "v/got.mp4=1", "v/unheard.mp4=4"]);
    assert!(!a.has("made.mp4"));
    b.sync(0);
    ["v/got.mp4", "made.mp4"].iter().for_each(|path| a.write(path, "edited"));
    fs::rename(a.root.join("v/unheard.mp4"), a.root.join("moved.mp4")).unwrap();
    b.sync(0);
    assert_eq!(b.listing(), ["made.mp4=edited", "moved.mp4=4", "note=later", "v/got.mp4=edited"]);
    b.remove("made.mp4");
    b.run(&["restore", "made.mp4"]).ok();
    assert_eq!(b.read("made.mp4"), "edited");
}

#[test]
fn get_says_what_it_could_not_fetch_and_a_later_sync_does() {
    let world = World::new();
    let [a, b] = partial(&world, &[("f.mp4", "1"), ("d/note", "2")]);
    b.run(&["get", "d/note"]).ok().prints("here already");
    b.run(&["get", "nothing"]).exits(2).complains("knows of no nothing");
    fs::rename(&a.root, world.path("away")).unwrap();
    b.run(&["get", "f.mp4"]).exits(4).complains("f.mp4: no peer that was reached holds it");
    assert_eq!(states(&b), ["here d/note", "pending f.mp4"]);
    fs::rename(world.path("away"), &a.root).unwrap();
    b.sync(0);
    assert_eq!(b.read("f.mp4"), "1");
}

#[test]
fn a_full_replica_behind_a_partial_one_keeps_cron_quiet() {
    let world = World::new();
    let ([_a, b], c) = (partial(&world, &[("f.mp4", "1"), ("note", "2")]), world.replica("c"));
    let server = world.serve(&[&b]);
    c.pair(&b, &server);
    c.run(&["sync"]).ok().complains("stay pending");
    c.run(&["sync"]).ok().is_silent();
    assert_eq!(states(&c), ["pending f.mp4", "here note"]);
    b.run(&["get", "f.mp4"]).ok();
    c.run(&["sync", "--path", "f.mp4"]).ok();
    assert_eq!(c.listing(), ["f.mp4=1", "note=2"]);
}

#[test]
fn a_peer_is_not_asked_for_what_it_skips_until_it_holds_it() {
    let world = World::new();
    let names = Vec::from_iter((0..200u8).map(|number| format!("{}.mp4", blake3::hash(&[number]))));
    let ([_a, b], c) =
        (partial(&world, &Vec::from_iter(names.iter().map(|it| (&**it, &**it)))), world.replica("c"));
    c.run(&["sync", "--init", "--peer", "../b"]).ok();
    let again = c.run(&["sync", "--json"]).ok().json()["peers"][0].take();
    assert!(again["bytes_sent"].as_u64().unwrap() < 2000 && again["here"]["awaited"] == 200, "{again}");
    // No sync has told of this copy.
    b.write(&names[0], &names[0]);
    c.sync(0);
    assert_eq!(c.read(&names[0]), names[0]);
}

#[test]
fn a_file_arrives_although_the_peer_lacks_its_twin() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    b.write(".puente/config.toml", "[ignore]\npatterns = ['left-*']");
    for size in [40 << 10, 1100 << 10] {
        ["left", "taken"].iter().for_each(|it| a.write(format!("{it}-{size}"), noise(0, size)));
    }
    b.sync(0);
    let c = world.replica("c");
    c.run(&["sync", "--init", "--peer", "../b"]).ok();
    assert!(c.has("taken-40960") && c.has("taken-1126400"));
}

#[test]
fn get_asks_through_a_drop_box() {
    let world = World::new();
    let ([a, b], stick) = (["a", "b"].map(|name| world.replica(name)), world.folder("stick"));
    let url = format!("box://{}", stick.root.display());
    a.trust(&b, &[&url]);
    b.trust(&a, &[&url]);
    b.write(".puente/config.toml", SMALL_ONLY);
    a.write("f.mp4", "1");
    [&b, &a].iter().for_each(|it| it.sync(0));
    b.run(&["get", "f.mp4"]).exits(3).complains("asked for through the drop box");
    a.sync(0);
    b.run(&["get", "f.mp4"]).ok().prints("fetched  f.mp4");
}
