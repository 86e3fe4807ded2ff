//! SQLite databases, used by the real `sqlite3` while they are synced.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::rig::{Inspect, Pair, Verdict, Way, at_first, meet};
use crate::support::{Folder, Running, World};

const IN_USE: &str = "data: a database that is in use";
/// More than the cache holds, so that pages reach the database before the transaction ends.
const SPILL: &str = "pragma cache_size = 1; begin; update t set v = 'torn'; \
                     insert into t select randomblob(200000);";

/// A program that has a database open. Dropping it kills it.
struct Connection(Running);

impl Connection {
    fn start(folder: &Folder, path: &str) -> Self {
        let mut command = Command::new("sqlite3");
        command.arg("-bail").arg(folder.at(path)).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(Running::start(command))
    }

    fn open(folder: &Folder, path: &str, sql: &str) -> Self {
        let mut connection = Self::start(folder, path);
        connection.run(sql);
        connection
    }

    /// Returns the last line that it printed.
    fn run(&mut self, sql: &str) -> String {
        let child = self.0.child();
        writeln!(child.stdin.as_mut().unwrap(), "{sql}\n.print done").unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.take_while(|line| line != "done").last().unwrap_or_default()
    }

    fn close(mut self) {
        drop(self.0.child().stdin.take());
        self.0.wait().ok();
    }
}

fn sql(folder: &Folder, path: &str, sql: &str) -> String {
    let mut connection = Connection::start(folder, path);
    let answer = connection.run(sql);
    connection.close();
    answer
}

#[track_caller]
fn rows(folder: &Folder, path: &str) -> String {
    assert_eq!(sql(folder, path, "pragma integrity_check;"), "ok");
    sql(folder, path, "select group_concat(v) from t;")
}

/// Two replicas that hold the database `data`.
fn with_database(mode: &str) -> Pair {
    let pair = Pair::new(&World::new(), Way::LOCAL, &[]);
    sql(
        &pair.a,
        "data",
        &format!("pragma journal_mode = {mode}; create table t(v); insert into t values (1);"),
    );
    pair.sync().ok();
    pair
}

#[test]
fn a_database_that_is_open_in_wal_mode_waits_and_then_keeps_both_sides_changes() {
    let pair @ Pair { a, b, .. } = &with_database("wal");
    let mut program = Connection::open(a, "data", "insert into t values ('a');");
    a.write("other", "goes on");
    pair.sync().exits(3).complains(IN_USE);
    assert_eq!(b.paths(), ["data", "other"]);

    sql(b, "data", "insert into t values ('b');");
    pair.sync().exits(3).complains(IN_USE);
    program.run("insert into t values ('later');");
    program.close();
    pair.sync().exits(1);
    let copy = a.paths().into_iter().find(|path| path.starts_with("data.conflict-")).unwrap();
    assert_eq!([rows(a, "data"), rows(a, &copy), rows(b, "data")], ["1,a,later", "1,b", "1,b"]);
}

#[test]
fn an_idle_connection_keeps_its_database_from_being_replaced_deleted_or_moved() {
    let pair @ Pair { a, b, .. } = &with_database("delete");
    (0..20).for_each(|index| a.write(format!("app/{index}"), index.to_string()));
    a.rename("data", "app/data");
    pair.sync().ok();
    let mut program = Connection::open(b, "app/data", "select * from t;");
    let changes: [&dyn Fn(); 3] = [&|| a.rename("app", "moved"), &|| a.rename("moved", "app"), &|| {
        drop(sql(a, "app/data", "insert into t values ('a');"))
    }];
    for (change, code) in changes.iter().zip([3, 0, 3]) {
        change();
        pair.sync().exits(code);
    }
    a.remove("app/data");
    pair.sync().exits(3).complains(IN_USE);
    assert_eq!(program.run("insert into t values ('b'); select count(*) from t;"), "2");
    program.close();
    pair.sync().ok();
    assert_eq!([a, b].map(|folder| rows(folder, "app/data")), ["1,b"; 2]);
}

#[test]
fn half_of_a_transaction_is_never_sent_with_a_journal_or_without() {
    for mode in ["delete", "persist", "off"] {
        let pair @ Pair { a, b, .. } = &with_database(mode);
        let before = b.tree();
        let mut program = Connection::open(a, "data", &format!("pragma journal_mode = {mode}; {SPILL}"));
        pair.sync().exits(3).complains(IN_USE);
        assert_eq!(b.tree(), before);
        program.run("delete from t where v != 'torn'; update t set v = 2; commit;");
        pair.sync().ok();
        assert_eq!((b.paths(), rows(b, "data")), (vec!["data".into()], "2".into()));
    }
}

#[test]
fn a_journal_that_a_killed_program_left_meets_no_other_version_also_through_a_relay() {
    for (mode, work, survives) in [("delete", SPILL, "1"), ("wal", "insert into t values ('a');", "1,a")] {
        let pair @ Pair { a, b, .. } = &with_database(mode);
        let c = pair.third();
        drop(Connection::open(a, "data", work));
        sql(&c, "data", "insert into t values ('c');");
        meet(&c, b).ok();
        pair.sync().exits(3).complains("data: a database whose -wal or -journal file was left unfinished");
        meet(&c, b).ok();
        assert_eq!((b.paths(), c.paths()), (vec!["data".into()], vec!["data".into()]));
        assert_eq!([rows(a, "data"), rows(b, "data")], [survives, "1,c"]);
        assert_ne!(pair.sync().code, Some(3));
    }
}

#[test]
fn no_database_is_put_beside_a_journal_that_has_lost_its_own() {
    let pair @ Pair { a, b, .. } = &with_database("wal");
    drop(Connection::open(b, "new", "pragma journal_mode = wal; create table other(v);"));
    b.remove("new");
    a.copy_to("data", &a.at("new"));
    pair.sync().exits(3).complains("new: a database whose");
    assert!(!b.has("new") && !a.has("new-wal") && !a.has("new-shm"));
    b.remove("new-wal");
    pair.sync().ok();
    assert_eq!(rows(b, "new"), "1");
}

#[test]
fn a_program_that_opens_a_database_just_as_it_is_replaced_keeps_it() {
    let pair @ Pair { a, b, .. } = &with_database("wal");
    sql(a, "data", "insert into t values ('a');");
    let mut program = None;
    let open = || {
        program = Some(Connection::start(b, "data"));
        let child = program.as_mut().unwrap().0.child();
        writeln!(child.stdin.as_mut().unwrap(), "insert into t values ('b');").unwrap();
        let waits = |lock: &str| lock.contains("BREAKING") && lock.contains(&format!(":{} ", inode(b)));
        while !std::fs::read_to_string("/proc/locks").unwrap().lines().any(waits) {
            std::thread::yield_now();
        }
        Verdict::Allow
    };
    at_first(|call| call.renames(&b.at("data")), open, || pair.sync()).exits(3).complains(IN_USE);
    program.unwrap().close();
    pair.sync().exits(1);
    assert_eq!([rows(a, "data"), rows(b, "data")], ["1,a", "1,b"]);
}

fn inode(folder: &Folder) -> u64 {
    std::os::unix::fs::MetadataExt::ino(&folder.stat("data"))
}

#[test]
fn files_that_only_have_such_names_are_synced() {
    let files =
        [("travel", "x"), ("travel-journal", "day 1"), ("empty", ""), ("empty-wal", ""), ("-shm", "y")];
    let pair @ Pair { a, .. } = &Pair::new(&World::new(), Way::LOCAL, &files);
    pair.assert_in_sync();
    ["disk", "disk-journal"].iter().for_each(|path| a.write(path, [0; 1024]));
    sql(a, "notes", "create table t(v);");
    ["notes-journal", "doc/HEAD", "doc/refs/a.lock", "doc/objects/tmp_1"]
        .iter()
        .for_each(|it| a.write(it, "text"));
    pair.sync().ok();
    pair.assert_in_sync();
}

#[test]
fn a_spent_journal_neither_outlives_its_database_on_a_peer_nor_stays_in_the_way() {
    let pair @ Pair { a, b, .. } = &with_database("truncate");
    a.remove("data");
    pair.sync().ok();
    sql(a, "data", "pragma journal_mode = truncate; create table t(v);");
    pair.sync().ok();
    pair.sync().ok();
    sql(b, "data", "pragma journal_mode = truncate; insert into t values ('b');");
    pair.sync().ok();
    assert_eq!(rows(a, "data"), "b");
    ["data", "data-journal"].iter().for_each(|path| a.remove(path));
    pair.sync().ok();
    assert!(b.paths().is_empty(), "{:?}", b.paths());
}
