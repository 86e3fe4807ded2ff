//! `resolve`

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{Folder, World};

fn in_conflict(paths: &[&str]) -> [Folder; 2] {
    let [a, b] = World::new().synced(&paths.iter().map(|path| (*path, "old")).collect::<Vec<_>>());
    for path in paths {
        a.write(path, "a");
        b.write(path, "b");
    }
    a.sync(1);
    [a, b]
}

fn version_from(folder: &Folder, replica: &str) -> String {
    let listed = folder.run(&["conflicts", "--json"]).exits(1).json();
    let variants = listed["conflicts"][0]["variants"].as_array().unwrap();
    variants.iter().find(|it| it["replica"] == replica).unwrap()["version"].as_str().unwrap().to_owned()
}

#[track_caller]
fn settles_on([a, b]: &[Folder; 2], expected: &[&str]) {
    assert_eq!(a.listing(), expected);
    a.sync(0);
    assert_eq!(a.listing(), expected);
    assert_eq!(b.listing(), expected);
}

#[test]
fn each_choice_ends_the_conflict_everywhere() {
    for (how, expected) in [
        (&["--keep", "mine"][..], &["f.txt=a"][..]),
        (&["--keep", "b"], &["f.txt=b"]),
        (&["--keep", "both"], &["f-b.txt=b", "f.txt=a"]),
        (&["--delete"], &[]),
    ] {
        let pair = in_conflict(&["f.txt"]);
        pair[0].run(&[&["resolve", "f.txt"], how].concat()).ok().prints("f.txt");
        settles_on(&pair, expected);
    }
}

#[test]
fn a_version_is_named_by_a_prefix_and_the_loser_is_in_history() {
    let pair @ [a, _] = &in_conflict(&["f"]);
    let (mine, theirs, mode) =
        (version_from(a, "a"), version_from(a, "b"), fs::metadata(a.root.join("f")).unwrap().permissions());
    a.run(&["resolve", "f", "--version", "xyz"]).exits(2).complains("no version");
    a.run(&["resolve", "f", "--keep", "c"]).exits(2).complains("none of its versions is from c");
    a.run(&["resolve", "f", "--version", &theirs[..5]]).ok();
    assert_eq!(fs::metadata(a.root.join("f")).unwrap().permissions().mode(), mode.mode());
    settles_on(pair, &["f=b"]);
    a.run(&["resolve", "f", "--keep", "mine"]).exits(2).complains("no conflict at f");
    a.run(&["log", "f"]).ok().prints("(resolve)").prints(&mine);
    a.run(&["restore", "f"]).ok();
    settles_on(pair, &["f=a"]);
}

#[test]
fn a_directory_stands_for_its_conflicts_also_with_copies_kept_aside() {
    let pair @ [a, b] = &World::new().synced(&[("d/x", "old"), ("d/e/y", "old"), ("z", "old")]);
    a.write(".puente/config.toml", "[conflicts]\ncopies = 'aside'");
    for path in ["d/x", "d/e/y", "z"] {
        a.write(path, "a");
        b.write(path, "b");
    }
    a.sync(1);
    assert_eq!(a.run(&["resolve", "d", "--keep", "b", "--json"]).ok().json()["resolved"][1]["path"], "d/x");
    a.run(&["conflicts"]).exits(1).prints("z");
    a.run(&["resolve", ".", "--keep", "both"]).ok();
    settles_on(pair, &["d/e/y=b", "d/x=b", "z=a", "z-b=b"]);
    assert_eq!(fs::read_dir(a.root.join(".puente/conflicts")).unwrap().count(), 0);
}

#[test]
fn either_side_of_an_edit_against_a_delete_can_win_on_either_replica() {
    for (resolver, keep, expected) in [
        (0, "mine", &[][..]),
        (0, "b", &["f=b"]),
        (0, "both", &["f=b"]),
        (1, "mine", &["f=b"]),
        (1, "a", &[]),
    ] {
        let mut pair = World::new().synced(&[("f", "old")]);
        pair[0].remove("f");
        pair[1].write("f", "b");
        pair[0].sync(1);
        pair.rotate_left(resolver);
        pair[0].run(&["resolve", "f", "--keep", keep]).ok();
        settles_on(&pair, expected);
    }
}

#[test]
fn a_symlink_can_win() {
    let [a, b] = World::new().synced(&[]);
    a.write("f", "a");
    symlink("nowhere", b.root.join("f")).unwrap();
    a.sync(1);
    a.run(&["resolve", "f", "--keep", "b"]).ok();
    a.sync(0);
    assert_eq!(fs::read_link(a.root.join("f")).unwrap().as_os_str(), "nowhere");
    assert!(a.files().is_empty() && b.files().is_empty());
}

#[test]
fn a_file_against_a_directory_can_end_each_way() {
    for (keep, expected) in [("mine", &["y=a"][..]), ("b", &["y/e/z=b"]), ("both", &["y/e/z=b", "y-a=a"])] {
        let pair @ [a, b] = &World::new().synced(&[]);
        a.write("y", "a");
        b.write("y/e/z", "b");
        a.sync(1);
        a.run(&["resolve", "y", "--keep", keep]).ok();
        settles_on(pair, expected);
    }
}

#[test]
fn different_resolutions_are_a_new_conflict() {
    let [a, b] = in_conflict(&["f"]);
    a.run(&["resolve", "f", "--keep", "b"]).ok();
    b.run(&["resolve", "f", "--keep", "a"]).ok();
    a.sync(1);
    assert_eq!(a.files().into_values().collect::<Vec<_>>(), [b"b", b"a"]);
}

#[test]
fn a_pending_version_goes_only_if_it_is_abandoned_by_name() {
    let [a, b] = World::new().synced(&[("f", "old")]);
    a.write("f", "a");
    b.write("f", "b");
    b.rot("f");
    a.sync(3);
    let lost = version_from(&a, "b");
    a.run(&["resolve", "f", "--keep", "mine"]).exits(2).complains(&format!("--abandon {lost}"));
    a.run(&["resolve", "f", "--abandon", &version_from(&a, "a")]).exits(2).complains("no pending version");
    a.run(&["resolve", "f", "--abandon", &lost[..6]]).ok();
    settles_on(&[a, b], &["f=a"]);
}
