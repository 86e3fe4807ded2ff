//! Decoding accepts only what encoding produces. Real encodings are damaged in every small way, and
//! whatever still decodes must encode to those very bytes.

use std::fmt::Debug;

use puente::causal::{Member, WriterId};
use puente::dag::delta::Signature;
use puente::dag::{Cbor, RelPath};
use puente::folder::pending::{Effect, Pending};
use puente::folder::supply::{Piece, Request};
use puente::folder::{Cause, Notice, Problem};
use puente::ledger::{MAX_LEAF, Node, Position, Value, Version};
use puente::session::message::{Done, Failure, Message, Note, Offer, Open, PROTOCOL, Purpose, Want};
use puente::session::offer::{Push, Served};

use crate::replica::{Replica, file, name};

/// Heads of other types, of longer forms and of indefinite lengths, and the values at their edges.
const BYTES: [u8; 16] =
    [0x00, 0x17, 0x18, 0x1b, 0x20, 0x40, 0x5f, 0x60, 0x80, 0x9f, 0xa0, 0xc2, 0xf5, 0xf6, 0xf7, 0xff];

fn mutations(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(move |at| {
        let splice = move |removed: usize, with: &[u8]| {
            [&bytes[..at], with, bytes.get(at + removed..).unwrap_or_default()].concat()
        };
        let (byte, next) = (bytes[at], bytes.get(at + 1).copied().unwrap_or(0));
        let mut mutations = vec![
            bytes[..at].to_vec(),
            splice(1, &[]),
            splice(1, &[byte, byte]),
            splice(2, &[next, byte]),
            // The same head in a longer form.
            splice(1, &[byte & 0xe0 | 24, byte & 0x1f]),
            splice(1, &[byte & 0xe0 | 25, 0]),
        ];
        let replacements = BYTES.into_iter().chain([byte.wrapping_add(1), byte.wrapping_sub(1), byte ^ 0x20]);
        mutations.extend(replacements.map(|other| splice(1, &[other])));
        mutations
    })
}

fn assert_canonical<T: Cbor + Debug + PartialEq>(value: &T) {
    let bytes = value.encode();
    assert_eq!(T::decode(&bytes).as_ref(), Ok(value));
    for mutated in mutations(&bytes) {
        if let Ok(decoded) = T::decode(&mutated) {
            assert_eq!(decoded.encode(), mutated, "a second encoding of {decoded:?}");
        }
    }
}

/// A small ledger with a conflict, a subdirectory, a member and every kind of value.
fn sample() -> Replica {
    let [mut a, mut b] = [1, 2].map(Replica::new);
    a.write(&RelPath::ROOT, [0, 1], &file(1));
    a.write(&RelPath::ROOT, [2], &Value::Directory);
    a.write(&RelPath::ROOT.join(&name(2)), [0], &Value::Symlink(b"target".to_vec()));
    b.write(&RelPath::ROOT, [0], &Value::Tombstone);
    let mut both = a.merged(&b);
    let member = Member { name: b.author.name, acknowledged: both.ledger.vector.clone(), standing: 1 };
    both.ledger.learn(&both.memory, b.author.writer, &member).unwrap();
    both
}

#[test]
fn a_node_has_one_encoding() {
    let mut large = Replica::new(1);
    large.write(&RelPath::ROOT, 0..=MAX_LEAF, &Value::Tombstone);
    for bytes in sample().memory.nodes.values().chain([&large.memory.nodes[&Position::ROOT]]) {
        assert_canonical(&Node::decode(bytes).unwrap());
    }
}

#[test]
fn a_leaf_with_names_out_of_order_or_nothing_in_it_is_refused() {
    let Ok(Node::Leaf(entries)) = Node::decode(&sample().memory.nodes[&Position::ROOT]) else {
        panic!("split")
    };
    let (first, second) = (entries[0].clone(), entries[1].clone());
    let empty = (name(0), Default::default());
    for entries in [vec![second, first.clone()], vec![first.clone(), first], vec![empty], vec![]] {
        assert!(Node::decode(&Node::Leaf(entries).encode()).is_err());
    }
}

#[test]
fn a_message_has_one_encoding() {
    let Replica { ledger, memory, author } = sample();
    let (path, content) = (RelPath::ROOT.join(&name(2)).join(&name(0)), file(1).content().unwrap());
    let piece = Piece { base: Some(Signature::of(&[7; 3000])), ..Piece::new(name(0), content, 0, 1) };
    let mut messages = vec![
        Message::Hello(PROTOCOL),
        Message::Open(Open { allow_mass_delete: true, ..Open::plain(Purpose::DryRun) }),
        Message::Offer(Offer::of(&ledger, &author, true, true)),
        Message::Want(Want {
            writers: vec![WriterId(1)],
            nodes: vec![(Position::ROOT.part(3), true)],
            posts: Vec::new(),
        }),
        Message::Request(Request::Pieces { dir: path.clone(), pieces: vec![piece] }),
        Message::Request(Request::Lists { path: path.clone(), content, lists: vec![content.hash] }),
        Message::Answer,
        Message::Notes(vec![
            Note::Problem(Problem { path: path.clone(), cause: Cause::unreadable("no reason") }),
            Note::Notice(Notice::Forked(author.name.clone())),
            Note::Planned(Pending { path: path.clone(), effect: Effect::Delete }),
            Note::Shown { path, version: Some(Version::bare(file(1))) },
        ]),
        Message::Done(Done {
            root: ledger.state_hash(),
            vector: ledger.vector.clone(),
            covers: true,
            counts: Default::default(),
            conflicts: 1,
            stale: false,
            lacking: true,
            round_trips: 300,
            posts: Vec::new(),
        }),
        Message::Failed(Failure::MassDelete { replica: author.name, deleted: 30, of: 70_000 }),
    ];
    let served = Served { ledger: &ledger, nodes: &memory, commits: &memory, posts: &memory };
    let mut keep = |part| {
        messages.push(Message::Part(part));
        Ok(())
    };
    served.push(&Push::everything(&ledger), &mut keep).unwrap();
    messages.iter().for_each(assert_canonical);
}
