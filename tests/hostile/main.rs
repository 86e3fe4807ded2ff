//! A peer whose key is trusted, and which breaks the rules. Each test runs with the replica as caller
//! and as server.
#![allow(clippy::unwrap_used)]

mod content;
mod ledgers;
mod messages;
#[path = "../rig/mod.rs"]
mod rig;

use puente::session::Report;
use puente::session::stream::Stream;
use rig::forgery::Forgery;
use rig::mock::Mock;
use rig::{ROLES, Replica, Role};

/// It has synced before, since a replica lists itself as a member before its first push to anyone.
fn victim() -> Replica {
    let victim = Replica::new("victim", &[("notes.txt", "mine"), ("dir/inner.txt", "also mine")]);
    victim.sync(&Replica::new("friend", &[]));
    victim
}

fn sync_with(victim: &Replica, role: Role, forgery: &Forgery) -> puente::Result<Report> {
    victim.meet(role, |stream| Mock::greeting(role, stream).serve(forgery))
}

/// The session must fail with an error that holds `reason`, and leave the disk and the ledger as they were.
#[track_caller]
fn assert_stream_refused(reason: &str, peer: impl Fn(Role, Stream) + Sync) {
    let victim = victim();
    let before = (victim.picture(), victim.ledger());
    for role in ROLES {
        let error = victim.meet(role, |stream| peer(role, stream)).unwrap_err().to_string();
        assert!(error.contains(reason), "as {role:?}: {error:.300}");
        assert_eq!((victim.picture(), victim.ledger()), before);
    }
}

/// The same, for what a mock says after a proper greeting.
#[track_caller]
fn assert_refused(reason: &str, script: impl Fn(&mut Mock) + Sync) {
    assert_stream_refused(reason, |role, stream| {
        let mut mock = Mock::greeting(role, stream);
        script(&mut mock);
        mock.listen();
    });
}

#[track_caller]
fn assert_ledger_refused(reason: &str, forgery: Forgery) {
    assert_refused(reason, |mock| mock.serve(&forgery));
}
