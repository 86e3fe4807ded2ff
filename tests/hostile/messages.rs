//! Frames and messages that are malformed, out of turn or too many, and peers that do not listen.

use puente::causal::{Dot, MAX_HEADS, Vector, WriterId};
use puente::dag::{Cbor, Name, RelPath};
use puente::folder::Notice;
use puente::folder::supply::{MAX_REQUEST_BYTES, Piece, Request};
use puente::session::frame::MAX_FRAME;
use puente::session::message::{Failure, Message, Note, Offer, PROTOCOL, Part, Want};

use crate::rig::forgery::{DOT, Forgery, content};
use crate::rig::mock::{self, Mock};
use crate::rig::{ROLES, Replica, noise};
use crate::{assert_refused, assert_stream_refused, victim};

#[test]
fn another_protocol_version_is_named() {
    let theirs = PROTOCOL + 1;
    assert_stream_refused(&format!("speaks protocol {theirs}, and this program speaks"), |_, stream| {
        let mut mock = Mock::new(stream);
        mock.send(Message::Hello(theirs));
        mock.listen();
    });
}

#[test]
fn a_huge_frame_is_refused_by_its_header() {
    let header = (MAX_FRAME as u32 + 1).to_be_bytes();
    assert_refused("over the limit of 16 MiB", |mock| _ = mock.send_bytes(header.into()));
}

#[test]
fn a_zstd_bomb_is_refused_at_the_length_that_it_states() {
    let bomb = zstd::bulk::compress(&vec![0; 4 * MAX_FRAME], 1).unwrap();
    let header = [1 << 30 | MAX_FRAME as u32, bomb.len() as u32].map(u32::to_be_bytes);
    let frame = [header.as_flattened(), &bomb].concat();
    assert_refused("longer than its header says", |mock| _ = mock.send_bytes(frame.clone()));
}

#[test]
fn malformed_messages_are_refused() {
    let endless_array = [&[0x82, 7, 0x9b][..], &[0xff; 8]].concat();
    let endless_nesting = [&[0x82, 7][..], &[0x81; 100_000], &[0]].concat();
    let trailing = [Message::Part(Part::End).encode(), vec![0]].concat();
    for (frame, reason) in [
        (vec![], "cut short"),
        (vec![0x81, 23], "unknown kind of Message"),
        (endless_array, "cut short"),
        (endless_nesting, "expected an integer"),
        (trailing, "bytes follow a message"),
    ] {
        assert_refused(reason, |mock| _ = mock.send_frame(&frame));
    }
}

#[test]
fn a_frame_of_millions_of_tiny_items_is_refused_before_it_is_decoded() {
    let count = MAX_FRAME / 4 - 2;
    let note = Note::Notice(Notice::Restored).encode();
    let frame = [&[0x82, 7, 0x9a][..], &(count as u32).to_be_bytes(), &note.repeat(count)].concat();
    assert_refused("too many items", |mock| _ = mock.send_frame(&frame));
}

#[test]
fn an_offer_of_a_huge_vector_is_refused() {
    let vector = Vector((0..=MAX_HEADS as u64).map(|stamp| Dot { stamp, ..DOT }).collect());
    let offer = Message::Offer(Offer { vector, ..mock::offer(&Forgery::default()) });
    assert_refused("too many writers", |mock| _ = mock.send(offer.clone()));
}

#[test]
fn messages_out_of_turn_are_refused() {
    assert_stream_refused("out of turn", |_, stream| {
        let mut mock = Mock::new(stream);
        mock.send(mock::SYNC);
        mock.listen();
    });
    for message in [Message::Hello(PROTOCOL), mock::SYNC] {
        assert_refused("out of turn", |mock| _ = mock.send(message.clone()));
    }
    assert_refused("out of turn", |mock| {
        mock.send(Message::Offer(mock::offer(&Forgery::default())));
        mock.send(Message::Answer);
    });
}

#[test]
fn answers_that_nobody_asked_for_are_refused() {
    for message in [Message::Answer, Message::Part(Part::End)] {
        assert_refused("out of turn", |mock| (0..10).for_each(|_| _ = mock.send(message.clone())));
    }
}

#[test]
fn a_peer_cannot_start_over_in_every_round() {
    let victim = victim();
    victim.sync(&Replica::new("friend", &[]));
    let newcomer = Offer { takes: true, ..mock::offer(&Forgery::default()) };
    for role in ROLES {
        let outcome = victim.meet(role, |stream| {
            let mut mock = Mock::greeting(role, stream);
            while let Some((message, _)) = mock.receive() {
                match message {
                    Message::Offer(_) => _ = mock.send(Message::Offer(newcomer.clone())),
                    Message::Done(_) => _ = mock.send(message),
                    _ => {}
                }
            }
        });
        assert!(outcome.unwrap_err().to_string().contains("gives up its ledger again"));
    }
}

#[test]
fn what_a_peer_says_of_its_failure_is_short_and_safe_to_print() {
    let failed = Message::Failed(Failure::Other("\x1b[2J".repeat(1 << 20)));
    for role in ROLES {
        let outcome = victim().meet(role, |stream| {
            let mut mock = Mock::greeting(role, stream);
            mock.send(failed.clone());
            mock.listen();
        });
        let said = outcome.unwrap_err().to_string();
        assert!(said.starts_with("the peer stopped: \\u{1b}[2J") && said.len() < 10_000, "{said:.100}");
    }
}

/// A replica with a file that fills every buffer on the way to a peer, and a request for all of it.
fn victim_with_a_large_file() -> (Replica, Message) {
    let (victim, bytes) = (victim(), noise(MAX_REQUEST_BYTES as usize));
    victim.write("large", &bytes);
    let pieces = vec![Piece::new(Name::new(b"large").unwrap(), content(&bytes), 0, MAX_REQUEST_BYTES)];
    (victim, Message::Request(Request::Pieces { dir: RelPath::ROOT, pieces }))
}

#[test]
fn a_peer_that_floods_and_never_reads_is_cut_off() {
    let (victim, request) = victim_with_a_large_file();
    let want = Message::Want(Want { writers: vec![WriterId(0); 1000], ..Want::default() });
    for (role, flood) in ROLES.into_iter().zip([&request, &want]) {
        let (ended, has_ended) = std::sync::mpsc::channel::<()>();
        let (ours, theirs) = puente::transport::pipe::pair();
        let outcome = std::thread::scope(|scope| {
            let request = &request;
            scope.spawn(move || {
                let mut mock = Mock::greeting(role, theirs);
                mock.their_offer();
                (0..8).for_each(|_| _ = mock.send(request.clone()));
                while mock.send(flood.clone()) {}
                has_ended.recv()
            });
            (victim.play(role, ours), drop(ended)).0
        });
        assert!(outcome.unwrap_err().to_string().contains("too many requests waiting"));
    }
}

#[test]
fn a_peer_that_stops_reading_holds_up_no_other_sync() {
    let (victim, request) = victim_with_a_large_file();
    for role in ROLES {
        let friend = Replica::new("friend", &[]);
        let outcome = victim.meet(role, |stream| {
            let mut mock = Mock::greeting(role, stream);
            mock.their_offer();
            (0..8).for_each(|_| _ = mock.send(request.clone()));
            friend.sync(&victim);
        });
        assert!(matches!(outcome, Err(puente::Error::Disconnected(_))));
        assert_eq!(friend.read("notes.txt"), "mine");
    }
}
