//! Hooks: when they run, what they are given, and who may set them.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::{Folder, World};

const CONFIG: &str = ".puente/config.toml";
/// Appends the paths to a file named after the hook.
const RECORD: &str = "cat >> .puente/$PUENTE_HOOK";

/// Each script has the program under test as `$0`.
fn set(folder: &Folder, scripts: &[(&str, &str)], more: &str) {
    let line = |(hook, script): &(_, _)| {
        format!("{hook} = ['sh', '-c', '{script}', '{}']\n", env!("CARGO_BIN_EXE_puente"))
    };
    folder.write(CONFIG, format!("[hooks]\n{}{more}", String::from_iter(scripts.iter().map(line))));
}

/// What `hook` has recorded since this was last asked.
fn heard(folder: &Folder, hook: &str) -> Vec<String> {
    let file = folder.root.join(".puente").join(hook);
    let bytes = fs::read(&file).unwrap_or_default();
    fs::remove_file(file).ok();
    let paths = bytes.split_inclusive(|&byte| byte == 0).map(|path| path.strip_suffix(b"\0").unwrap());
    let mut paths = Vec::from_iter(paths.map(|path| path.escape_ascii().to_string()));
    paths.sort();
    paths
}

#[test]
fn hooks_get_the_paths_as_data_and_may_run_puente_on_either_side() {
    let world = World::new();
    let [a, b] = world.synced(&[("both", "old"), ("gone", "old")]);
    let status = "\"$0\" status";
    let record = &format!("{status} && {RECORD}");
    for side in [&a, &b] {
        set(side, &[("before", status), ("after", record), ("conflict", record)], "");
    }
    a.write(OsStr::from_bytes(b"$(id)\n\xff"), "odd");
    a.write("both", "ours");
    b.write("both", "theirs");
    b.remove("gone");
    a.sync(1);
    assert_eq!(heard(&a, "after"), ["both", "gone"]);
    assert_eq!(heard(&b, "after"), [r"$(id)\n\xff", "both"]);
    assert_eq!([heard(&a, "conflict"), heard(&b, "conflict")], [["both"], ["both"]]);

    let server = world.serve(&[&b]);
    a.write("later", "new");
    a.run(&["sync", "--peer", &server.address]).exits(1);
    server.await_log("synced with a");
    assert_eq!(heard(&b, "after"), ["later"]);
    assert!(heard(&a, "after").is_empty() && heard(&b, "conflict").is_empty());
}

#[test]
fn a_failure_before_stops_the_sync_whoever_calls() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    set(&b, &[("before", "echo not now; exit 7")], "");
    a.write("f", "new");
    b.run(&["sync"]).exits(2).complains("the before hook failed").complains("not now");
    a.run(&["sync"]).exits(2).complains("not now");
    let server = world.serve(&[&b]);
    a.run(&["sync", "--peer", &server.address]).exits(2).complains("not now");
    a.run(&["sync", "--peer", &server.address, "--dry-run"]).ok();
    assert!(!b.has("f"));
}

#[test]
fn changes_are_told_until_the_hook_has_taken_them() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let no_history = "[history]\ndays = 0\ndisk_percent = 0";
    set(&a, &[("after", "kill -9 $PPID")], no_history);
    b.write("first", "new");
    assert_eq!(a.run(&["sync"]).code, None);

    set(&a, &[("after", "false")], no_history);
    b.write("second", "new");
    a.run(&["sync"]).exits(2).complains("the after hook failed");
    a.run(&["status", "--check"]).exits(2).prints("the after hook failed");

    set(&a, &[("after", RECORD)], no_history);
    a.sync(0);
    assert_eq!(heard(&a, "after"), ["first", "second"]);
    a.run(&["status", "--check"]).ok();
}

#[test]
fn a_slow_hook_is_killed_with_its_children() {
    let world = World::new();
    let [a, _] = world.synced(&[]);
    let fifo = a.root.join(".puente/fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    set(&a, &[("before", "exec 3>.puente/fifo; (sleep 999 &); setsid sleep 999 & wait")], "timeout = '1s'");
    let running = a.start(&["sync"]);
    // This ends when the last process that has the FIFO open does.
    File::open(fifo).unwrap().read_to_end(&mut Vec::new()).unwrap();
    running.wait().exits(2).complains("the before hook timed out");
}

#[test]
fn nobody_else_chooses_what_a_hook_runs() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    a.write(CONFIG, "[hooks]\nafter = ['./deploy']");
    a.run(&["sync"]).exits(2).complains("any peer can rewrite it");

    set(&a, &[("before", "touch ran")], "");
    fs::set_permissions(a.root.join(CONFIG), Permissions::from_mode(0o666)).unwrap();
    a.run(&["sync"]).exits(2).complains("another user could change the hooks");

    let stranger = World::new().replica("stranger");
    set(&stranger, &[("before", "touch ran")], "");
    for _ in 0..2 {
        b.run(&["sync", "--init", "--peer", stranger.root.to_str().unwrap()]).ok();
    }
    assert!(!a.has("ran") && !stranger.has("ran"));
}
