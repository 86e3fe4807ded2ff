//! The schema against what real replicas say and keep.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::mpsc;

use puente::Error;
use puente::dag::Cbor;
use puente::dag::cbor::Reader;
use puente::folder::Folder;
use puente::folder::supply::{Request, take_part};
use puente::session::message::Message;
use puente::store::{Durability, FORMAT, Rows, Table};
use puente::transport::pipe;

use crate::capture::{frames, tap, transcripts};
use crate::rig::{Replica, Role, noise};
use crate::schema::Schema;

/// Two replicas that have synced, and have since made changes of every kind.
fn diverged() -> [Replica; 2] {
    let a = Replica::new("a", &[("both", "old"), ("deleted", "old"), ("dir/moved", "on its way")]);
    let (b, mut large) = (Replica::new("b", &[]), noise(2 << 20));
    a.write("large", &large);
    (0..65).for_each(|number| a.write(&format!("many/{number}"), ""));
    a.sync(&b);

    large[1 << 20] ^= 1;
    b.write("large", large);
    b.write("both", "b's");
    a.write("both", "a's");
    fs::remove_file(b.path("deleted")).unwrap();
    fs::rename(b.path("dir/moved"), b.path("moved")).unwrap();
    std::os::unix::fs::symlink("both", b.path("link")).unwrap();
    UnixListener::bind(a.path("socket")).unwrap();
    [a, b]
}

fn first_item(bytes: &[u8]) -> &[u8] {
    let mut rest = Reader(bytes);
    rest.count_items(usize::MAX).unwrap();
    &bytes[..bytes.len() - rest.0.len()]
}

/// The parts of an answer, a plan or a log.
fn parts(mut bytes: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| if bytes.is_empty() { None } else { take_part(&mut bytes).unwrap() }).collect()
}

#[test]
fn all_that_is_sent_in_a_sync_fits_the_schema() {
    let ([a, b], mut schema) = (diverged(), Schema::load());
    let [called, answered] =
        transcripts(&b, |stream| drop(a.play(Role::Caller, stream).unwrap())).map(frames);
    for frame in called.iter().chain(&answered) {
        schema.assert_holds("message", first_item(frame));
    }

    let requests = called.iter().filter_map(|frame| match Message::decode(first_item(frame)) {
        Ok(Message::Request(request)) => Some(request),
        _ => None,
    });
    let answers = answered.iter().filter_map(|frame| frame.strip_prefix(&Message::Answer.encode()[..]));
    let mut seen = BTreeSet::new();
    for (request, answer) in requests.zip(answers) {
        for (index, part) in parts(answer).into_iter().enumerate() {
            let rule = match &request {
                Request::Lists { .. } => "chunk-list",
                Request::Pieces { pieces, .. } if pieces[index].base.is_some() => "delta",
                Request::Pieces { .. } => continue,
            };
            schema.assert_holds(rule, first_item(part));
            seen.insert(rule);
        }
    }
    assert_eq!(seen, ["chunk-list", "delta"].into());
}

#[test]
fn the_rows_of_a_store_fit_the_schema() {
    let ([a, b], mut schema) = (diverged(), Schema::load());
    a.sync(&b);
    let view = a.folder.store.view().unwrap();
    for (table, prefix, rule) in [
        (Table::Top, "format", "format"),
        (Table::Top, "state", "state"),
        (Table::Nodes, "", "node"),
        (Table::Commits, "", "commit"),
        (Table::Checkout, "", "page"),
        (Table::Listings, "", "fingerprint"),
        (Table::Recipes, "", "recipe"),
        (Table::Holders, "", "holder"),
    ] {
        let keys = view.keys(table, prefix.as_bytes()).unwrap();
        // A listing is recorded only once the clock has left the directory's last change behind.
        assert!(!keys.is_empty() || rule == "fingerprint", "the store has no {rule}");
        keys.iter().for_each(|key| schema.assert_holds(rule, &view.get(table, key).unwrap().unwrap()));
    }
}

/// The file of this name in each batch of an area.
fn batch_files(area: &Path, name: &str) -> Vec<File> {
    let batches = area.read_dir().into_iter().flatten().flatten();
    batches.filter_map(|batch| File::open(batch.path().join(name)).ok()).collect()
}

#[test]
fn plans_and_logs_fit_the_schema() {
    let ([a, b], mut schema) = (diverged(), Schema::load());
    // A plan is removed once it is carried out, so it is opened while its content is asked for.
    let ((near, far), (opened, plans), stage) = (pipe::pair(), mpsc::channel(), a.path(".puente/stage"));
    let near = tap(near, move |_| opened.send(batch_files(&stage, "plan")).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| b.play(Role::Server, far).unwrap());
        a.play(Role::Caller, near).unwrap();
    });
    let plans = plans.into_iter().find(|plans| !plans.is_empty()).unwrap();

    for (files, rule) in [(plans, "group"), (batch_files(&a.path(".puente/history"), "log"), "events")] {
        let mut checked = 0;
        for mut file in files {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).unwrap();
            let items = parts(&bytes);
            schema.assert_holds("occasion", items[0]);
            items[1..].iter().for_each(|item| schema.assert_holds(rule, item));
            checked += items.len() - 1;
        }
        assert!(checked > 0, "no {rule} was written");
    }
}

#[test]
fn a_store_of_another_format_is_refused_and_left_as_it_is() {
    let (replica, newer) = (Replica::new("a", &[("file", "text")]), FORMAT + 1);
    let store = &replica.folder.store;
    store.write(Durability::Now, |txn, _| txn.put(Table::Top, b"format", &newer.encode())).unwrap();
    let (path, file) = (replica.path(""), replica.path(".puente/store.redb"));
    drop(replica.folder);
    let before = fs::read(&file).unwrap();

    let error = Folder::open(&path, &[]).err().unwrap();
    assert!(matches!(error, Error::StoreVersion { found, supported: FORMAT } if found == newer));
    assert!(
        error.to_string().contains(&format!("has format {newer}, and this program reads format {FORMAT}"))
    );
    assert!(fs::read(&file).unwrap() == before, "it was written to");
}
