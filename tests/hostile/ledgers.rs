//! Ledgers that must not be merged.

use puente::causal::{Commit, Dot, MAX_HEADS, MAX_MEMBERS, Member, WriterId};
use puente::dag::{MAX_DEPTH, RelPath};
use puente::ledger::{Content, Fact, MAX_MERGED_VARIANTS, Mode, Timestamp, Value};
use puente::session::message::{Message, Offer, Part};

use crate::rig::forgery::{DOT, Forgery, commit, directory, file, symlink};
use crate::rig::{ROLES, Role, mock};
use crate::{assert_ledger_refused, assert_refused, sync_with, victim};

#[test]
fn the_mock_is_believed_while_it_keeps_the_rules() {
    for role in ROLES {
        let (victim, mut forgery) = (victim(), Forgery::of("new.txt", file("hello")));
        forgery.nest(2, &["a"]);
        forgery.content = "hello".into();
        assert_eq!(sync_with(&victim, role, &forgery).unwrap().here.problems, []);
        assert_eq!([victim.read("a/a/new.txt"), victim.read("notes.txt")], ["hello", "mine"]);
    }
}

#[test]
fn names_that_leave_their_directory_are_refused() {
    for name in ["..", ".", ""] {
        assert_ledger_refused("is not a file name", Forgery::of(name, directory()));
    }
    for name in ["a/b", "../outside/secret", "/a", "a\0b"] {
        assert_ledger_refused("holds a slash or a NUL", Forgery::of(name, file("")));
    }
    assert_ledger_refused("longer than 1,024 bytes", Forgery::of(&"n".repeat(1025), file("")));
}

#[test]
fn the_state_directory_is_refused_at_any_depth_and_in_any_spelling() {
    for (name, depth) in [(".puente", 0), (".puente", 3), (".PUENTE. ", 0)] {
        let mut forgery = Forgery::of(name, directory());
        forgery.nest(depth, &["dir"]);
        assert_ledger_refused("is reserved", forgery);
    }
}

#[test]
fn setuid_and_setgid_are_refused() {
    for bits in [0o4755, 0o2755] {
        let facts = [file(""), vec![Fact::FileMode(Mode { bits, flipped: 0 })]].concat();
        assert_ledger_refused("setuid", Forgery::of("sh", facts));
    }
}

#[test]
fn a_file_of_an_impossible_size_is_refused() {
    let content = Content { hash: Default::default(), size: u64::MAX };
    assert_ledger_refused("too large", Forgery::of("huge", vec![Fact::Value(Value::File(content))]));
}

#[test]
fn a_corrupt_or_missing_node_is_refused() {
    let mut corrupt = Forgery::of("name", file(""));
    corrupt.nodes.values_mut().for_each(|node| node[4] ^= 1);
    assert_ledger_refused("does not match its hash", corrupt);

    let missing = Forgery { nodes: Default::default(), ..Forgery::of("name", file("")) };
    assert_ledger_refused("does not have a node", missing);
}

#[test]
fn a_node_that_matches_its_hash_but_is_not_canonical_is_refused() {
    let mut forgery = Forgery::of("name", file(""));
    let with_a_long_header = [&[0x98, 2], &forgery.nodes[&forgery.root][1..]].concat();
    forgery.node(with_a_long_header);
    assert_ledger_refused("canonical", forgery);

    let mut forgery = Forgery::default();
    forgery.leaf(vec![("twice", symlink("../outside"), None), ("twice", directory(), None)]);
    assert_ledger_refused("repeated or out of order", forgery);
}

#[test]
fn a_tiny_dag_that_expands_without_bound_is_refused_at_its_root() {
    let mut forgery = Forgery::of("leaf", file(""));
    forgery.nest(80, &["a", "b"]);
    forgery.nodes.retain(|hash, _| *hash == forgery.root);
    assert_ledger_refused("more than 268 million names", forgery);
}

#[test]
fn a_dag_that_hides_its_size_is_refused_where_the_lie_shows() {
    let mut forgery = Forgery::of("leaf", file(""));
    forgery.nest(80, &["a", "b"]);
    let mut link = forgery.node(forgery.nodes[&forgery.root].clone());
    link.tally.entries = 1;
    forgery.leaf(vec![("small", directory(), Some(link))]);
    assert_ledger_refused("miscounts", forgery);
}

#[test]
fn endless_nesting_is_refused() {
    let mut deep = Forgery::of("leaf", file(""));
    deep.nest(MAX_DEPTH, &["d"]);
    assert_ledger_refused("more than 4,096 names deep", deep);

    let mut long = Forgery::of("leaf", file(""));
    long.nest(200, &[&"d".repeat(255)]);
    assert_ledger_refused("longer than 32,768 bytes", long);
}

#[test]
fn the_deepest_ledger_that_is_allowed_overflows_no_stack() {
    let (victim, mut forgery) = (victim(), Forgery::default());
    let deleted = || vec![Fact::Value(Value::Tombstone)];
    let mut child = None;
    for _ in 0..MAX_DEPTH {
        child = Some(forgery.leaf(vec![("d", deleted(), child)]));
    }
    assert_eq!(sync_with(&victim, Role::Server, &forgery).unwrap().here.problems, []);
    assert!(victim.ledger().vector.0.contains(&DOT));
    victim.assert_ledger_is_whole();
}

#[test]
fn a_version_that_its_own_vector_does_not_cover_is_refused() {
    for dot in [Dot { counter: 2, ..DOT }, Dot { stamp: 8, ..DOT }, Dot { writer: WriterId(8), ..DOT }] {
        let mut forgery = Forgery { dot, ..Forgery::default() };
        forgery.leaf(vec![("immortal", file(""), None)]);
        assert_ledger_refused("its vector does not cover", forgery);
    }
}

#[test]
fn commits_without_a_parent_or_a_plain_name_are_refused() {
    let with = |commit| Forgery { commits: vec![commit], ..Forgery::of("name", file("")) };
    assert_ledger_refused("do not connect", with(commit(Dot { counter: u64::MAX, ..DOT })));
    assert_ledger_refused("replica name", with(Commit { name: "../outside".into(), ..commit(DOT) }));
}

#[test]
fn a_register_that_could_not_be_read_back_once_merged_is_refused() {
    let touch = |seconds| Fact::Mtime(Timestamp { seconds, nanos: 0 });
    assert_ledger_refused("too many versions", Forgery::of("notes.txt", (0..4096).map(touch).collect()));

    let (victim, most) = (victim(), (0..MAX_MERGED_VARIANTS as i64).map(touch).collect());
    sync_with(&victim, Role::Server, &Forgery::of("full", most)).unwrap();
    victim.write("full", "a local write still has room");
    victim.scan();
    let view = victim.folder.store.view().unwrap();
    assert!(view.tree().entry(&RelPath::parse(b"full").unwrap()).unwrap().is_live());
}

#[test]
fn a_leaf_that_could_outgrow_a_frame_is_refused() {
    let links = || (0..1500).flat_map(|number| symlink(&format!("{number:04000}"))).collect();
    let mut forgery = Forgery::default();
    forgery.leaf(vec![("a", links(), None), ("b", links(), None)]);
    assert_ledger_refused("too many versions", forgery);
}

#[test]
fn a_vector_that_would_grow_past_the_limit_is_refused() {
    // The victim's own head is one too many.
    let commits = (0..MAX_HEADS as u64).map(|stamp| commit(Dot { stamp, ..DOT })).collect();
    assert_ledger_refused("too many writers", Forgery { commits, ..Forgery::of("name", file("")) });
}

#[test]
fn a_crowd_of_members_is_refused() {
    let member = Member { name: "ghost".into(), acknowledged: Default::default(), standing: 0 };
    let crowd = Vec::from_iter((0..=MAX_MEMBERS as u64).map(|id| (WriterId(id), member.clone())));
    let empty = Offer { root: None, vector: Default::default(), ..mock::offer(&Forgery::default()) };
    assert_refused("too many members", |mock| {
        mock.send(Message::Offer(empty.clone()));
        mock.send_part(Part::Members(crowd.clone()));
    });
}
