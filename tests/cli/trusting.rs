//! Peers that are read-only, disabled, revoked, or have a new id.

use crate::support::World;

#[test]
fn a_read_only_peer_changes_nothing_by_any_route() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "old")]);
    b.trust(&a, &["../a", "--read-only"]);
    a.write("f", "new");
    a.run(&["peer", "revoke", &world.replica("c").id()]).ok();
    let refused = |peer| {
        a.run(&["sync", "--push-only", "--peer", peer]).exits(4).complains("only read");
        a.run(&["sync", "--pull-only", "--peer", peer]).ok();
        b.sync(0);
        assert_eq!(b.read("f"), "old");
        assert!(!b.run(&["peer", "list"]).stdout.contains("revoked"));
    };
    refused("b");
    let server = world.serve(&[&b]);
    refused("b");
    refused(&server.address);
}

#[test]
fn a_replica_that_a_stolen_key_has_revoked_can_be_trusted_again() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let stolen = world.replica("stolen");
    stolen.run(&["sync", "--init", "--peer", "../a"]).ok();
    stolen.run(&["peer", "revoke", &b.id()]).ok();
    stolen.sync(0);
    b.run(&["sync"]).exits(4).complains("revoked");
    a.run(&["peer", "revoke", "stolen"]).ok().complains(&format!("puente peer add b {}", b.id()));
    a.trust(&b, &[]);
    b.write("f", "new");
    (0..2).for_each(|_| b.sync(0));
    assert!(a.has("f"));
}

#[test]
fn a_disabled_peer_is_neither_called_nor_answered() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    let c = world.replica("c");
    a.run(&["sync", "--init", "--peer", "../c"]).ok();
    a.write("f", "new");
    a.run(&["peer", "disable", "b"]).ok();
    a.sync(0);
    a.run(&["sync", "--peer", "b"]).exits(2).complains("peer enable");
    b.run(&["sync"]).exits(4).complains("disabled");
    assert!(c.has("f") && !b.has("f"));
    a.run(&["peer", "enable", "b"]).ok();
    b.sync(0);
    assert!(b.has("f"));
}

#[test]
fn a_revocation_spreads_to_a_replica_that_never_met_its_origin() {
    let world = World::new();
    let [a, b] = world.synced(&[("f", "old")]);
    let (c, lost) = (world.replica("c"), world.replica("lost"));
    b.run(&["sync", "--init", "--peer", "../c"]).ok();
    lost.run(&["sync", "--init", "--peer", "../a", "--peer", "../c"]).ok();
    let server = world.serve(&[&c]);
    lost.run(&["sync", "--peer", &server.address]).ok();

    a.remove("f");
    a.run(&["peer", "revoke", "lost"]).ok();
    a.sync(0);
    b.sync(0);
    lost.write("evil", "x");
    for peer in ["a", "c", &server.address] {
        lost.run(&["sync", "--peer", peer]).exits(4).complains("revoked");
    }
    a.run(&["sync", "--init", "--peer", "../lost"]).exits(2).complains("revoked");
    a.run(&["peer", "add", "again", &lost.id()]).exits(2).complains("revoked");
    assert!(!a.has("evil") && !c.has("evil"));
    b.sync(0);
    assert_eq!(b.run(&["status", "--json"]).json()["tombstones"], 0, "it is retired");

    let id = lost.run(&["id", "--new"]).ok().stdout.clone();
    c.run(&["peer", "set-id", "lost", id.trim()]).ok();
    lost.run(&["sync", "--peer", &server.address]).ok();
    assert!(!lost.has("f"));
}
