//! Any bytes, as what a peer says to a real replica.

use puente::dag::Cbor;
use puente::ledger::Node;
use puente::session::Report;
use puente::{Error, Result};

use crate::rig::forgery::{Forgery, commit};
use crate::rig::mock::Mock;
use crate::rig::{ROLES, Replica};

/// The seeds are what real peers said to a replica like this one.
pub fn victim() -> Replica {
    Replica::new("victim", &[("notes.txt", "mine"), ("dir/inner.txt", "also mine")])
}

/// The last byte picks the replica's role. Hashes keep a changed node from getting far in a stream, so
/// an input that starts with a node is instead served as a ledger, with its hashes made good.
pub fn run(input: &[u8]) -> Result<Report> {
    let (last, bytes) = input.split_last().unwrap_or((&0, &[]));
    let (victim, role) = (victim(), ROLES[usize::from(last % 2)]);
    let outside = victim.picture_of_outside();
    let outcome = victim.meet(role, |stream| match Node::decode(bytes) {
        Ok(node) => Mock::greeting(role, stream).serve(&forge(node)),
        Err(_) => {
            let mut mock = Mock::new(stream);
            mock.send_bytes(bytes.to_vec());
            mock.hang_up();
        }
    });
    assert!(!matches!(outcome, Err(Error::Damaged(_))), "{outcome:?}");
    assert_eq!(victim.picture_of_outside(), outside);
    victim.assert_ledger_is_whole();
    victim.scan();
    outcome
}

/// Each link of the root leads to a copy of it that has no links.
fn forge(node: Node) -> Forgery {
    let mut forgery = Forgery { content: "new".into(), ..Forgery::default() };
    let Node::Leaf(mut entries) = node else {
        forgery.node(node.encode());
        return forgery;
    };
    let variants = entries.iter().flat_map(|(_, entry)| entry.register.variants());
    forgery.commits = variants.map(|variant| commit(variant.dot)).collect();
    let mut below = entries.clone();
    below.iter_mut().for_each(|(_, entry)| entry.child = None);
    let link = forgery.node(Node::Leaf(below).encode());
    entries.iter_mut().flat_map(|(_, entry)| &mut entry.child).for_each(|child| **child = link.clone());
    forgery.node(Node::Leaf(entries).encode());
    forgery
}
