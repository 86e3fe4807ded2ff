//! `status`, `conflicts` and `diff`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Folder, World};

#[test]
fn status_looks_at_the_disk_first() {
    let [a, _b] = World::new().synced(&[("f", "1"), ("g", "2")]);
    a.remove("f");
    let status = a.run(&["status", "--json"]).ok().json();
    let counts = ["files", "conflicts", "pending", "tombstones"].map(|key| status[key].as_u64().unwrap());
    assert_eq!(counts, [1, 0, 0, 1]);
    assert_eq!((&status["vector"][0]["name"], &status["vector"][0]["counter"]), (&json!("a"), &json!(2)));
    assert_eq!(status["content_root"].as_str().unwrap().len(), 64);
}

#[test]
fn conflicts_names_each_version_its_writer_and_its_place() {
    let [a, b] = World::new().synced(&[("report", "draft"), ("other", "")]);
    a.write("report", "final");
    b.remove("report");
    assert_eq!(a.run(&["sync", "--json"]).exits(1).json()["conflicts"], 1);

    let conflict = &a.run(&["conflicts", "--json"]).exits(1).json()["conflicts"][0];
    let (edit, delete) = (&conflict["variants"][0], &conflict["variants"][1]);
    assert_eq!(
        [&edit["replica"], &edit["deleted"], &edit["shown_at"]],
        [&json!("a"), &json!(false), &json!("report")]
    );
    assert_eq!([&delete["replica"], &delete["deleted"]], [&json!("b"), &json!(true)]);
    a.run(&["conflicts"]).exits(1).prints(edit["version"].as_str().unwrap()).prints("5 B");

    a.remove(delete["shown_at"].as_str().unwrap());
    a.run(&["conflicts"]).ok().is_silent();
    a.run(&["sync"]).ok();
    assert_eq!(a.files(), b.files());
}

#[test]
fn two_plain_directories_differ_in_every_way_and_stay_plain() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.folder(name));
    let both =
        |path, here: &str, there: &str| [(&a, here), (&b, there)].map(|(side, text)| side.write(path, text));
    both("edited", "1", "2");
    both("mode", "3", "3");
    both("same", "4", "4");
    fs::set_permissions(a.root.join("mode"), Permissions::from_mode(0o700)).unwrap();
    [("here", "5"), ("new-name", "6"), ("type", "7")].iter().for_each(|(path, text)| a.write(path, text));
    [("there", "8"), ("old-name", "6")].iter().for_each(|(path, text)| b.write(path, text));
    world.folder("b/type");

    let diff = world.run(&["diff", "a", "b", "--json"]).exits(1).json();
    let changes = json!([
        { "path": "edited", "change": "modified" },
        { "path": "here", "change": "only-here" },
        { "path": "mode", "change": "mode" },
        { "path": "new-name", "change": "moved", "from": "old-name" },
        { "path": "there", "change": "only-there" },
        { "path": "type", "change": "type" },
    ]);
    assert_eq!((&diff["verdict"], &diff["changes"]), (&json!("unrelated"), &changes));
    assert!(!a.has(".puente") && !b.has(".puente"));
    world.run(&["diff", "a", "a"]).ok().is_silent();
    world.run(&["diff", "a", "missing"]).exits(2).complains("cannot open");
}

fn verdict(here: &Folder, peer: &str) -> String {
    let run = here.run(&["diff", "--peer", peer, "--json"]);
    let verdict = run.json()["verdict"].as_str().unwrap().to_owned();
    run.exits((verdict != "equal").into());
    verdict
}

#[test]
fn the_verdict_follows_the_history() {
    let [a, b] = World::new().synced(&[("f", "1")]);
    assert_eq!(verdict(&a, "b"), "equal");
    a.write("f", "2");
    assert_eq!([verdict(&a, "b"), verdict(&b, "a")], ["ahead", "behind"]);
    b.write("g", "3");
    assert_eq!(verdict(&a, "b"), "diverged");
    assert!(b.read("f") == "1" && !a.has("g"));
}

#[test]
fn a_patch_is_the_same_however_the_other_side_is_reached() {
    let world = World::new();
    let [a, b] = world.synced(&[("text", "one\ntwo\n")]);
    b.write("text", "one\n2\n");
    b.write("binary", "\0");
    b.write("huge", vec![b'x'; 5 << 20]);
    let plain = world.folder("plain");
    plain.write("text", "one\ntwo\n");
    let expected = "only-there  binary\n  (binary, or not UTF-8)\nonly-there  huge\n  (too large to show)\n\
                    modified    text\n--- here/text\n+++ there/text\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n";
    let check = |here: &Folder, args: &[&str]| {
        here.run(&[&["diff", "--patch"], args].concat()).exits(1).prints(expected);
    };
    check(&a, &["--peer", "b"]);
    check(&plain, &[".", "../b"]);
    let server = world.serve(&[&b]);
    check(&a, &["--peer", "b"]);
    check(&plain, &[".", "../b"]);
    check(&a, &["--peer", &server.address]);
}

#[test]
fn odd_names_are_escaped_for_people_and_exact_for_scripts() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let name = OsStr::from_bytes(b"\x1b[2J\n\xff");
    a.write(name, "1");
    b.write(name, "2");
    let diff = a.run(&["diff", "--peer", "b", "--patch"]);
    let plan = a.run(&["sync", "--dry-run"]);
    a.run(&["sync"]).exits(1);
    for run in [diff, plan, a.run(&["conflicts"])] {
        assert!(!run.exits(1).prints(r"\u{1b}[2J\n\xff").stdout.contains('\x1b'));
    }
    assert_eq!(a.run(&["conflicts", "--json"]).json()["conflicts"][0]["path_base64"], "G1sySgr/");
}

#[test]
fn a_conflict_differs_while_the_sides_show_different_versions() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "old\n")]);
    a.write("f", "from a\n");
    b.write("f", "from b\n");
    a.sync(1);
    let server = world.serve(&[&b]);
    for peer in ["b", &server.address] {
        a.run(&["diff", "--peer", peer, "--patch"]).exits(1).prints("modified    f").prints("from b");
    }
    a.write("new", "1");
    assert_eq!(a.run(&["diff", "--peer", "b", "--json"]).json()["verdict"], "ahead");
}
