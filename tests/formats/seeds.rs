//! The fuzz targets, run on their seeds. With `PUENTE_CORPUS` set, the seeds are also written there.

use std::fs;
use std::path::Path;

use puente::Error;
use puente::dag::Domain;
use puente::ledger::{Nodes, Position};
use puente::session::stream::Stream;
use puente::session::{Options, call, compare};

use crate::capture::{frames, transcripts};
use crate::rig::{Replica, Role};
use crate::schema::files;
use crate::{decoders, session};

fn sow(target: &str, seed: &[u8]) {
    if let Some(corpus) = std::env::var_os("PUENTE_CORPUS") {
        let dir = Path::new(&corpus).join(target);
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join(format!("{:.16}", Domain::Local.hash(seed))), seed).unwrap();
    }
}

/// It differs from the victim in a conflict, a swap of kinds, a link and a new directory.
fn stranger() -> Replica {
    let stranger = Replica::new("stranger", &[("notes.txt", "new"), ("dir", "new"), ("sub/file", "new")]);
    std::os::unix::fs::symlink("../outside", stranger.path("link")).unwrap();
    stranger
}

/// What strangers said to a victim, each followed by the byte that picks the victim's role.
fn sessions() -> Vec<Vec<u8>> {
    let to_a_server = |call: &dyn Fn(&Replica, Stream)| {
        let [said, _] = transcripts(&session::victim(), |stream| call(&stranger(), stream));
        [said, vec![1]].concat()
    };
    let [_, to_a_caller] =
        transcripts(&stranger(), |stream| drop(session::victim().play(Role::Caller, stream).unwrap()));
    let dry_run = Options { dry_run: true, ..Options::default() };
    vec![
        [to_a_caller, vec![0]].concat(),
        to_a_server(&|it, stream| drop(it.play(Role::Caller, stream).unwrap())),
        to_a_server(&|it, stream| {
            drop(call(&it.party(), dry_run.clone(), || Ok::<_, Error>(stream)).unwrap())
        }),
        to_a_server(&|it, stream| compare(&it.party(), || Ok::<_, Error>(stream), |_| ()).unwrap()),
    ]
}

#[test]
fn the_decoders_accept_the_fixtures_and_none_of_the_invalid_ones() {
    for (dir, valid) in [("fixtures", true), ("fixtures/invalid", false)] {
        for file in files(dir, "cbor") {
            let bytes = fs::read(&file).unwrap();
            sow("decoders", &bytes);
            assert_eq!(decoders::run(&bytes) > 0, valid, "{}", file.display());
        }
    }
}

#[test]
fn a_replica_survives_sessions_that_were_meant_for_another() {
    for seed in sessions() {
        sow("session", &seed);
        frames(seed[..seed.len() - 1].to_vec()).iter().for_each(|frame| sow("decoders", frame));
        // It has its own writer id and sees the whole stream at once, so it may well refuse.
        let outcome = session::run(&seed);
        assert!(matches!(outcome, Ok(_) | Err(Error::Protocol(_) | Error::Disconnected(_))), "{outcome:?}");
    }
}

#[test]
fn a_real_node_that_is_served_as_a_ledger_is_merged() {
    let stranger = Replica::new("stranger", &[("notes.txt", "new"), ("dir/file", "new")]);
    let node = stranger.folder.store.view().unwrap().node(&Position::ROOT).unwrap().unwrap();
    for seed in [0, 1].map(|role| [&node[..], &[role]].concat()) {
        sow("session", &seed);
        assert_eq!(session::run(&seed).unwrap().here.conflicts, 1);
    }
}
