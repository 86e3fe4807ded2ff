//! `whereis`, `drop` and `request`.

use std::fs;

use crate::support::{Folder, World};

/// Large enough to travel in chunks, and not to be compressed.
pub fn video(seed: u8) -> Vec<u8> {
    let mut bytes = vec![0; 1500 << 10];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

pub fn skip_videos(folder: &Folder) {
    folder.write(".puente/config.toml", "[want]\nskip = [\"*.mp4\"]\n");
}

pub fn holders(folder: &Folder, path: &str) -> Vec<String> {
    let report = folder.run(&["whereis", path, "--json"]).ok().json();
    let name = |it: &serde_json::Value| {
        format!("{}{}", it["name"].as_str().unwrap(), if it["carrying"] == true { " carrying" } else { "" })
    };
    report["files"][0]["holders"].as_array().unwrap().iter().map(name).collect()
}

pub fn carried(folder: &Folder) -> usize {
    fs::read_dir(folder.root.join(".puente/cargo")).map_or(0, Iterator::count)
}

pub fn requests(folder: &Folder) -> usize {
    folder.run(&["request", "--list", "--json"]).ok().json()["requests"].as_array().unwrap().len()
}

#[track_caller]
fn sync(here: &Folder, there: &Folder) -> serde_json::Value {
    here.run(&["sync", "--json", "--peer", &there.name]).ok().json()["peers"][0].take()
}

/// `a` has a video and a clip. The others skip them. Each link is made, and then heard of at both ends.
fn network<const N: usize>(names: [&str; N], links: &[[usize; 2]]) -> [Folder; N] {
    let world = World::new();
    let all = names.map(|name| world.replica(name));
    all[0].write("films/v.mp4", video(1));
    all[0].write("films/clip.mp4", "short");
    all[1..].iter().for_each(skip_videos);
    for &[near, far] in links.iter().chain(links.iter().rev().skip(1)) {
        all[near].run(&["sync", "--init", "--peer", &format!("../{}", names[far])]).ok();
    }
    all
}

#[test]
fn a_dropped_file_frees_its_space_and_is_no_deletion() {
    let [a, b] = World::new().synced(&[("d/f", "one"), ("d/g", "two")]);
    assert_eq!(holders(&b, "d/f"), ["b", "a"]);
    a.run(&["drop", "d/f"]).ok().prints("Dropped 1 file (3 B), confirmed by b.");
    assert!(!a.has("d/f") && !a.has(".puente/history") && !a.has(".puente/partial"));
    assert_eq!(sync(&a, &b)["round_trips"], 1, "it is idle");
    assert_eq!((holders(&a, "d/f"), holders(&b, "d/f")), (vec!["b".to_owned()], vec!["b".to_owned()]));
    b.run(&["drop", "d"]).exits(3).complains("kept: d/f: no other replica is known to hold this version");
    b.write("d/f", "edited");
    sync(&a, &b);
    assert_eq!((a.listing(), b.listing()), (vec!["d/g=two".to_owned()], vec!["d/f=edited".to_owned()]));
    a.run(&["get", "d/f"]).ok();
    assert_eq!(a.read("d/f"), "edited");
}

#[test]
fn nothing_is_dropped_on_a_rotten_copy_or_in_conflict() {
    let [a, b] = World::new().synced(&[("rotten", "sound"), ("both", "base")]);
    a.write("both", "ours");
    b.write("both", "theirs");
    a.sync(1);
    b.rot("rotten");
    a.run(&["drop", "."]).exits(5).complains("b could not confirm").complains("both: it is in conflict");
    assert_eq!([a.read("rotten"), a.read("both")], ["sound", "ours"]);
    a.run(&["drop", "nothing"]).exits(2);
}

#[test]
fn two_replicas_that_drop_at_once_both_keep_the_file() {
    let [a, b] = World::new().synced(&[("f", "last")]);
    for (here, there) in [(&a, &b), (&b, &a)] {
        let away = there.root.with_extension("away");
        fs::rename(&there.root, &away).unwrap();
        here.run(&["drop", "f"]).exits(5).complains("has not confirmed its copy yet");
        fs::rename(&away, &there.root).unwrap();
    }
    sync(&a, &b);
    sync(&a, &b);
    b.run(&["status"]).ok().prints("waiting for a confirmed copy");
    a.run(&["drop", "f"]).exits(5).complains("b holds the other copy, and wants to drop it too");
    assert!(a.has("f") && b.has("f"), "a has now given way, and nothing goes by itself");
    b.run(&["drop", "f"]).ok();
    a.run(&["drop", "f"]).exits(5);
    assert!(a.has("f") && !b.has("f"));
}

#[test]
fn status_names_content_that_no_known_replica_holds() {
    let [_a, b] = network(["a", "b"], &[[0, 1]]);
    assert_eq!(b.run(&["status", "--json"]).ok().json()["unheld"], serde_json::json!([]));
    b.run(&["peer", "retire", "a"]).ok();
    b.run(&["status"])
        .ok()
        .prints("2 files that no known replica holds:\n    films/clip.mp4\n    films/v.mp4");
    b.run(&["whereis", "films/v.mp4"]).ok().prints("no known replica holds it");
}

#[test]
fn requested_content_is_carried_only_on_the_way_and_freed_only_after_it_arrives() {
    let [a, b, c, aside] = network(["a", "b", "c", "aside"], &[[0, 1], [1, 2], [1, 3]]);
    c.run(&["request", "films"]).ok();
    for peer in [&c, &a, &aside] {
        sync(&b, peer);
    }
    assert_eq!((carried(&b), carried(&aside), b.listing().len(), requests(&a)), (2, 0, 0, 1));
    assert_eq!(holders(&a, "films/v.mp4"), ["a", "b carrying"]);
    assert_eq!(sync(&b, &aside)["round_trips"], 1, "it is idle");
    b.run(&["gc"]).ok().prints("kept 2");
    sync(&b, &c);
    assert_eq!(c.files(), a.files());
    b.run(&["gc"]).ok().prints("Freed 2 carried files");
    for peer in [&a, &aside] {
        sync(&b, peer);
    }
    assert_eq!(([&a, &b, &c, &aside].map(requests), carried(&b)), ([0; 4], 0));
}

#[test]
fn what_is_sent_keeps_to_its_route_and_its_limit() {
    let [a, b, c, d] = network(["a", "b", "c", "d"], &[[0, 1], [0, 2], [1, 3], [2, 3]]);
    let tour = || [(&a, &b), (&a, &c), (&b, &d), (&c, &d)].map(|(here, there)| sync(here, there));
    a.run(&["request", "films/clip.mp4", "--to", "d", "--hops", "1"]).ok();
    a.run(&["request", "films/v.mp4", "--to", "d", "--route", "c"]).ok();
    tour();
    assert_eq!((carried(&b), carried(&c), d.has("films/clip.mp4")), (0, 1, false));
    assert_eq!(fs::read(d.root.join("films/v.mp4")).unwrap(), video(1));
    assert_eq!([&a, &d].map(requests), [2, 0]);
    b.run(&["request", "--cancel", "films/clip.mp4"]).ok();
    tour();
    assert_eq!([&a, &b, &c, &d].map(requests), [0; 4]);
    a.run(&["request", "films", "--to", "nobody"]).exits(2).complains("no other replica called");
}

#[test]
fn only_a_request_that_never_left_expires_and_an_ended_one_fetches_nothing() {
    let [a, b, c] = network(["a", "b", "c"], &[[0, 1], [1, 2]]);
    c.run(&["request", "films/clip.mp4", "--expire", "1ms"]).ok();
    assert_eq!(requests(&c), 0);
    let made = c.run(&["request", "films/v.mp4", "--json"]).ok().json()["requests"][0].take();
    assert!(made["expires"].is_string());
    sync(&c, &b);
    assert!(c.run(&["request", "--json"]).ok().json()["requests"][0]["expires"].is_null());
    sync(&b, &a);
    c.run(&["request", "--cancel", &made["id"].as_str().unwrap()[..8]]).ok();
    sync(&c, &b);
    b.run(&["gc"]).ok();
    assert_eq!((c.listing().len(), carried(&b), requests(&b)), (0, 0, 0));
}

#[test]
fn a_read_only_mirror_is_believed_about_itself_and_vouches_for_nothing() {
    let world = World::new();
    let [hub, mirror] = ["hub", "mirror"].map(|name| world.replica(name));
    hub.write("f", "text");
    hub.trust(&mirror, &[mirror.root.to_str().unwrap(), "--read-only"]);
    mirror.trust(&hub, &[hub.root.to_str().unwrap()]);
    mirror.sync(0);
    assert_eq!(holders(&hub, "f"), ["hub", "mirror"]);
    hub.run(&["drop", "f", "--peer", "mirror"]).exits(5);
    mirror.run(&["drop", "f"]).ok();
    assert_eq!((holders(&hub, "f"), hub.read("f")), (vec!["hub".to_owned()], "text".to_owned()));
}

#[test]
fn a_drop_leaves_ignore_files_and_what_is_ignored() {
    let [a, b] = World::new().synced(&[(".puenteignore", "secret"), ("f", "1"), ("own", "2")]);
    a.write("secret", "3");
    a.write(".puente/config.toml", "[ignore]\npatterns = ['own']");
    a.run(&["drop", "."]).ok().prints("Dropped 1 file");
    a.run(&["drop", ".puenteignore", "own"]).exits(5).complains("it hides").complains("own: it is ignored");
    assert_eq!(a.listing(), [".puenteignore=secret", "own=2", "secret=3"]);
    assert!(!b.has("secret"));
}

#[test]
fn a_request_that_arrives_before_its_file_stays_open() {
    let [a, b] = network(["a", "b"], &[[0, 1]]);
    a.write("new.mp4", "sent");
    a.run(&["request", "new.mp4", "--to", "b"]).ok();
    (0..2).for_each(|_| _ = a.run(&["sync", "--pull-only"]).ok());
    sync(&a, &b);
    assert_eq!((b.read("new.mp4").as_str(), requests(&a)), ("sent", 0));
}

#[test]
fn a_watching_daemon_delivers_to_a_directory_and_drops_on_the_word_of_a_caller() {
    let world = World::new();
    let ([a, b], caller) = (world.synced(&[]), world.replica("caller"));
    skip_videos(&b);
    ["films/clip.mp4", "films/v.mp4"].iter().for_each(|path| a.write(path, path));
    let at_a = world.watch(&a, &[]);
    a.write("mark", "");
    at_a.await_sync(|| b.has("mark"));
    a.run(&["request", "films/clip.mp4", "--to", "b"]).ok();
    at_a.await_sync(|| b.has("films/clip.mp4"));
    caller.pair(&a, &at_a);
    let at_caller = world.watch(&caller, &[]);
    at_caller.await_sync(|| caller.has("films/v.mp4"));
    a.run(&["drop", "films/v.mp4"]).ok().prints("confirmed by caller");
}
