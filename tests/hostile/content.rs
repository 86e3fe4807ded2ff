//! Content that must not be written, and files that must not be read.

use std::fs;

use puente::causal::{Commit, Dot};
use puente::dag::cbor::Writer;
use puente::dag::{Cbor, Domain, Name, RelPath};
use puente::folder::Cause;
use puente::folder::supply::{MAX_REQUEST_BYTES, Piece, Request, take_part};
use puente::ledger::{Content, Fact, Value};
use puente::session::message::Message;

use crate::rig::forgery::{DOT, Forgery, commit, content, directory, file, symlink};
use crate::rig::mock::Mock;
use crate::rig::{ROLES, Replica};
use crate::{assert_refused, sync_with, victim};

#[test]
fn wrong_bytes_get_no_name_in_the_folder() {
    for (role, bytes) in ROLES.into_iter().zip(["jello", "hello, and more"]) {
        let victim = victim();
        let before = victim.picture();
        let forgery = Forgery { content: bytes.into(), ..Forgery::of("new.txt", file("hello")) };
        let problems = sync_with(&victim, role, &forgery).unwrap().here.problems;
        assert_eq!(Vec::from_iter(problems.into_iter().map(|problem| problem.cause)), [Cause::WrongBytes]);
        assert_eq!(victim.picture(), before);
    }
}

#[test]
fn a_chunk_list_that_does_not_add_up_is_refused() {
    let list = (0u64, vec![(1u64 << 16, Some(Domain::Chunk.hash(b"")))]).encode();
    let claimed = Content { hash: Domain::ChunkList.hash(&list), size: 1 << 50 };
    let forgery = Forgery { content: list, ..Forgery::of("huge", vec![Fact::Value(Value::File(claimed))]) };
    for role in ROLES {
        let victim = victim();
        let before = victim.picture();
        assert!(sync_with(&victim, role, &forgery).unwrap_err().to_string().contains("do not add up"));
        assert_eq!(victim.picture(), before);
    }
}

#[test]
fn a_file_beneath_a_link_is_not_written_through_it() {
    for (role, link_comes_first) in ROLES.into_iter().flat_map(|role| [(role, false), (role, true)]) {
        let victim = victim();
        let outside = victim.picture_of_outside();
        let mut forgery = Forgery::of("link", symlink("../outside"));
        if link_comes_first {
            sync_with(&victim, role, &forgery).unwrap();
            assert!(victim.path("link").is_symlink());
        }
        let later = Dot { counter: 2, ..DOT };
        forgery.commits.push(Commit { parent_stamp: DOT.stamp, ..commit(later) });
        (forgery.dot, forgery.content) = (later, "planted".into());
        let beneath = forgery.leaf(vec![("secret", file("planted"), None)]);
        forgery.dot = DOT;
        forgery.leaf(vec![("link", symlink("../outside"), Some(beneath))]);
        sync_with(&victim, role, &forgery).unwrap();

        assert_eq!(victim.picture_of_outside(), outside);
        assert!(!victim.path("link").is_symlink(), "the directory takes the name");
        assert_eq!(victim.read("link/secret"), "planted");
    }
}

#[test]
fn a_directory_that_becomes_a_link_after_the_scan_is_not_written_through() {
    for role in ROLES {
        let (victim, mut forgery) = (victim(), Forgery::default());
        let outside = victim.picture_of_outside();
        let beneath = forgery.leaf(vec![("planted", file(""), None)]);
        forgery.leaf(vec![("dir", directory(), Some(beneath))]);
        let outcome = victim.meet(role, |stream| {
            let mut mock = Mock::greeting(role, stream);
            mock.their_offer();
            swap_for_a_link(&victim, "dir", "../outside");
            mock.push(&forgery);
            mock.serve(&forgery);
        });
        outcome.unwrap();
        assert_eq!(victim.picture_of_outside(), outside);
    }
}

fn swap_for_a_link(victim: &Replica, path: &str, target: &str) {
    fs::rename(victim.path(path), victim.path(&format!("{path}.old"))).unwrap();
    std::os::unix::fs::symlink(target, victim.path(path)).unwrap();
}

/// The first four bytes of the file at `path`, whose text the asker knows.
fn request(path: &str, text: &str) -> Request {
    let (dir, name) = RelPath::parse(path.as_bytes()).unwrap().split().unwrap();
    Request::Pieces { dir, pieces: vec![Piece::new(name, content(text.as_bytes()), 0, 4)] }
}

fn fetch(mock: &mut Mock, path: &str, text: &str) -> Option<String> {
    mock.send(Message::Request(request(path, text)));
    let answer = mock.receive_until(|message, rest| (message == Message::Answer).then_some(rest));
    take_part(&mut &answer[..]).unwrap().map(|bytes| String::from_utf8_lossy(bytes).into())
}

#[test]
fn only_files_that_the_checkout_records_are_served() {
    for role in ROLES {
        let victim = Replica::new("victim", &[("shared", "mine"), ("file", "mine"), ("dir/secret", "mine")]);
        std::os::unix::fs::symlink("../outside", victim.path("link")).unwrap();
        let ended = victim.meet(role, |stream| {
            let mock = &mut Mock::greeting(role, stream);
            mock.their_offer();
            victim.write("unscanned", "mine");
            swap_for_a_link(&victim, "file", "../outside/secret");
            swap_for_a_link(&victim, "dir", "../outside");

            assert_eq!(fetch(mock, "shared", "mine").as_deref(), Some("mine"));
            assert_eq!(fetch(mock, "link/secret", "secret"), None);
            for path in ["unscanned", "file", "dir/secret"] {
                assert_eq!(fetch(mock, path, "mine"), None, "{path}");
            }
        });
        assert!(ended.unwrap_err().to_string().contains("ended the session early"));
    }
}

#[test]
fn a_request_that_names_the_state_or_the_outside_is_refused() {
    for (dir, reason) in
        [(".puente", "is reserved"), ("../outside", "not a file name"), ("/", "not a file name")]
    {
        let piece = Piece::new(Name::new(b"store.redb").unwrap(), content(b""), 0, 0);
        let mut frame = Writer::default();
        frame.array(2).put(&5u64).array(3).put(&0u64).bytes(dir.as_bytes()).put(&vec![piece]);
        assert_refused(reason, |mock| _ = mock.send_frame(&frame.0));
    }
}

#[test]
fn a_request_for_a_huge_length_is_refused() {
    for len in [MAX_REQUEST_BYTES + 1, u64::MAX] {
        let pieces = vec![Piece::new(Name::new(b"notes.txt").unwrap(), content(b"mine"), 0, len)];
        let request = Message::Request(Request::Pieces { dir: RelPath::ROOT, pieces });
        assert_refused("too much at once", |mock| _ = mock.send(request.clone()));
    }
}
