//! `[merge]`, `resolve --merge`, `resolve --tool` and `conflicts --patch`

use crate::support::{Folder, World};

const BASE: &str = "1\n2\n3\n4\n5\n";
const FROM_A: &str = "a\n2\n3\n4\n5\n";
const FROM_B: &str = "1\n2\n3\n4\nb\n";
const MERGED: &str = "a\n2\n3\n4\nb\n";

fn set_rules(folder: &Folder, rules: &str) {
    folder.write(".puente/config.toml", format!("[merge]\n{rules}"));
}

/// `a` and `b`, each with its rules, have both seen `f.txt` and have then edited it.
fn diverged(world: &World, rules: [&str; 2]) -> [Folder; 2] {
    let [a, b] = world.synced(&[("f.txt", BASE)]);
    set_rules(&a, rules[0]);
    set_rules(&b, rules[1]);
    a.sync(0);
    a.write("f.txt", FROM_A);
    b.write("f.txt", FROM_B);
    [a, b]
}

#[track_caller]
fn all_show(folders: &[&Folder], text: &str) {
    folders.iter().for_each(|it| assert_eq!(it.listing(), [format!("f.txt={}", text.escape_default())]));
}

fn root(folder: &Folder) -> serde_json::Value {
    folder.run(&["status", "--json"]).json()["root"].take()
}

#[test]
fn one_sync_merges_on_both_sides_and_the_versions_can_be_restored() {
    for rules in [["'*.txt' = 'text'"; 2], ["'*' = 'text'", ""], ["", "'*' = 'text'"]] {
        let [a, b] = diverged(&World::new(), rules);
        let report = a.run(&["sync", "--json"]).ok().json();
        all_show(&[&a, &b], MERGED);
        for (side, folder) in [("here", &a), ("there", &b)] {
            let counts =
                ["merged", "created", "updated", "deleted"].map(|key| &report["peers"][0][side][key]);
            assert_eq!(counts, [1, 0, 0, 0]);
            folder.run(&["log"]).ok().prints("merged");
        }
        let log = a.run(&["log", "-n", "1", "--json"]).json();
        let kept =
            log["syncs"][0]["changes"].as_array().unwrap().iter().filter_map(|it| it["version"].as_str());
        let restore = |id| {
            a.run(&["restore", "f.txt", "--version", id]).ok();
            a.read("f.txt")
        };
        assert_eq!(kept.map(restore).collect::<Vec<_>>(), [FROM_A, FROM_B]);
    }
}

#[test]
fn the_last_pattern_that_fits_decides() {
    let [a, _] = diverged(&World::new(), ["'f*' = 'text'\n'*.txt' = 'none'", ""]);
    a.sync(1);
    a.run(&["resolve", "f.txt", "--merge"]).exits(1).complains("ancestor is not kept here");
}

#[test]
fn the_ancestor_outlasts_many_versions_that_went_to_a_third_replica() {
    let world = World::new();
    let ([a, b], c) = (diverged(&world, ["'*' = 'text'", ""]), world.replica("c"));
    for edit in 0..10 {
        a.write("f.txt", format!("{edit}\n2\n3\n4\n5\n"));
        a.run(&["sync", "--peer", "../c", "--init"]).ok();
    }
    c.write("f.txt", "9\n2\nc\n4\n5\n");
    b.run(&["sync", "--peer", "../c", "--init"]).exits(1);
    a.sync(0);
    a.sync(0);
    all_show(&[&a, &b, &c], "9\n2\nc\n4\nb\n");
}

#[test]
fn merges_that_cross_in_bundles_are_merged_in_turn() {
    let [a, b] = diverged(&World::new(), ["'*' = 'text'"; 2]);
    a.run(&["bundle", "create", "../for-b", "--for", "b"]).ok();
    b.run(&["bundle", "create", "../for-a", "--for", "a"]).ok();
    a.write("f.txt", "again\n2\n3\n4\n5\n");
    b.write("f.txt", BASE);
    a.run(&["bundle", "apply", "../for-a"]).ok();
    b.run(&["bundle", "apply", "../for-b"]).ok();
    all_show(&[&a], "again\n2\n3\n4\nb\n");
    a.sync(0);
    all_show(&[&a, &b], "again\n2\n3\n4\n5\n");
}

#[test]
fn history_has_the_ancestor_of_a_file_that_no_rule_lists() {
    let world = World::new();
    let ([a, b], c) = (world.synced(&[("f.txt", BASE)]), world.replica("c"));
    c.run(&["sync", "--peer", "../a", "--init"]).ok();
    a.write("f.txt", FROM_A);
    b.write("f.txt", FROM_B);
    c.sync(0);
    c.run(&["sync", "--peer", "../b", "--init"]).exits(1);
    c.run(&["resolve", ".", "--merge"]).ok().prints("resolved  f.txt");
    c.sync(0);
    all_show(&[&a, &b, &c], MERGED);
}

#[test]
fn what_is_not_merged_stays_a_conflict_and_says_why() {
    let [a, b] = diverged(&World::new(), ["'*' = 'text'"; 2]);
    b.write("f.txt", "b\n2\n3\n4\n5\n");
    [&a, &b].iter().for_each(|folder| folder.write("new", &folder.name));
    let overlap = "not merged: the changes overlap at line 1";
    a.run(&["sync"])
        .exits(1)
        .complains(overlap)
        .complains("new: not merged: the versions have no common ancestor");
    assert!(!a.run(&["sync"]).exits(1).stderr.contains("not merged"));
    a.run(&["conflicts", "--patch"])
        .exits(1)
        .prints(overlap)
        .prints("--- a/f.txt\n+++ b/f.txt\n")
        .prints("-a\n+b\n");
    a.run(&["resolve", "f.txt", "--merge"]).exits(1).complains(overlap);
    assert_eq!(a.listing().len(), 4);
}

#[test]
fn a_purge_takes_the_ancestors_too() {
    let [a, _] = diverged(&World::new(), ["'*' = 'text'", ""]);
    a.run(&["gc", "--purge", "f.txt"]).ok();
    a.run(&["sync"]).exits(1).complains("ancestor is not kept here");
}

#[test]
fn a_command_merges_in_place_or_into_a_result() {
    for command in [
        "'git', 'merge-file', '{ours}', '{base}', '{theirs}'",
        "'sh', '-c', 'diff3 -m {ours} {base} {theirs} > {result}'",
    ] {
        let [a, b] = diverged(&World::new(), [&format!("'*' = {{ command = [{command}] }}"); 2]);
        a.sync(0);
        all_show(&[&a, &b], MERGED);
    }
}

#[test]
fn a_command_that_does_not_deliver_leaves_the_conflict() {
    for (setting, reason) in [
        ("['false']", "its driver failed"),
        ("['cat']", "left {ours} as it was"),
        ("['sh', '-c', 'sleep 600'], timeout = '50ms'", "its driver timed out"),
        ("['sh', '-c', 'false | cat > {result}']", "left an empty result"),
        ("['sh', '-c', 'diff3 -m {base} {ours} {theirs} | cat > {result}']", "left conflict markers"),
        ("['./merge.sh']", "where any peer can rewrite it"),
    ] {
        let [a, _] = diverged(&World::new(), [&format!("'*' = {{ command = {setting} }}"), ""]);
        a.run(&["sync"]).exits(1).complains(reason);
        assert_eq!(a.read("f.txt"), FROM_A);
    }
}

#[test]
fn a_command_must_leave_a_structured_file_valid() {
    let world = World::new();
    let [a, b] = world.synced(&[("f.json", "[]")]);
    set_rules(&a, "'*' = { command = ['sh', '-c', 'cat {ours} {theirs} > {result}'] }");
    a.sync(0);
    a.write("f.json", "[1]");
    b.write("f.json", "[2]");
    a.run(&["sync"]).exits(1).complains("do not fit together as JSON");
}

#[test]
fn merges_that_differ_come_to_rest_as_a_conflict() {
    let [a, b] = diverged(&World::new(), ["'*' = { command = ['sh', '-c', 'echo $$ > {result}'] }"; 2]);
    a.run(&["sync"]).exits(1).complains("no single latest common ancestor");
    let before = root(&a);
    b.sync(1);
    assert_eq!([root(&a), root(&b)], [before.clone(), before]);
}

#[test]
fn a_tool_runs_for_the_user_with_the_replica_free() {
    for served in [false, true] {
        let world = World::new();
        let [a, b] = diverged(&world, ["'*' = 'manual'", ""]);
        b.write("f.txt", "b\n2\n3\n4\nb\n");
        a.sync(1);
        let server = served.then(|| world.serve(&[&a]));
        a.run(&["resolve", "f.txt", "--tool", "true"]).exits(1).complains("still has conflict markers");
        a.run(&["resolve", "f.txt", "--tool", "false"]).exits(1).complains("`false` ended with");
        let mut command = a.command(&["resolve", "f.txt", "--tool"]);
        let editor = format!("'{}' conflicts; sed -i '/^[<=>]/d'", env!("CARGO_BIN_EXE_puente"));
        command.env("PUENTE_MERGE_TOOL", editor);
        crate::support::Running::start(command).wait().ok().prints("resolved  f.txt");
        server.map(|server| server.stop());
        a.sync(0);
        all_show(&[&a, &b], "a\nb\n2\n3\n4\nb\n");
    }
}

#[test]
fn a_tool_does_not_supersede_an_edit_that_it_has_not_seen() {
    let [a, _] = diverged(&World::new(), [""; 2]);
    a.sync(1);
    let tool = r#"echo late > f.txt; cat "$LOCAL" "$REMOTE" > "$MERGED""#;
    a.run(&["resolve", "f.txt", "--tool", tool])
        .exits(1)
        .complains("changed while")
        .complains("your work is in");
    assert_eq!(a.read("f.txt"), "late\n");
}
