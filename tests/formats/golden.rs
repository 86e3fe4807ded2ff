//! Encodings and hashes that must not change while the format's number stays.

use std::fs;

use puente::dag::{Domain, Invalid, digest_bytes};
use puente::ledger::{Ledger, Value};
use puente::session::message::Offer;

use crate::samples::{self, Sample};
use crate::schema::{Schema, files, in_repository};

/// The bytes of a fixture, which must be `fresh`.
fn fixture(path: &str, fresh: &[u8]) -> Vec<u8> {
    if std::env::var_os("PUENTE_REWRITE_FIXTURES").is_some() {
        fs::write(in_repository(path), fresh).unwrap();
    }
    let stored = fs::read(in_repository(path)).expect(path);
    assert!(stored == fresh, "{path} has changed; if that is meant, set PUENTE_REWRITE_FIXTURES=1");
    stored
}

fn recode(dir: &str, sample: &Sample) -> Result<Vec<u8>, Invalid> {
    (sample.recode)(&fixture(&format!("{dir}/{}.cbor", sample.name), &sample.bytes))
}

#[test]
fn each_fixture_is_canonical_fits_the_schema_and_is_encoded_as_before() {
    let (samples, mut schema) = (samples::valid(), Schema::load());
    for sample in &samples {
        assert_eq!(recode("fixtures", sample).as_ref(), Ok(&sample.bytes), "{}", sample.name);
        schema.assert_holds(sample.rule(), &sample.bytes);
    }
    assert_eq!(files("fixtures", "cbor").len(), samples.len(), "a fixture has no sample");
}

#[test]
fn each_invalid_fixture_is_refused_for_its_own_reason() {
    let samples = samples::invalid();
    for (sample, reason) in &samples {
        let refusal = recode("fixtures/invalid", sample).expect_err(sample.name).to_string();
        assert!(refusal.contains(reason), "{}: {refusal}", sample.name);
    }
    assert_eq!(files("fixtures/invalid", "cbor").len(), samples.len(), "a fixture has no sample");
}

#[test]
fn hashes_are_as_before() {
    let (state, _) = samples::ledger();
    let hashes = [
        ("id of an empty file", digest_bytes(b"").id),
        ("id of the file \"hello\"", digest_bytes(b"hello").id),
        ("id of the file in chunk-list.cbor", samples::recipe().id()),
        ("state hash of an empty ledger", Ledger::default().state_hash()),
        ("content hash of an empty ledger", Ledger::default().content_hash()),
        ("state hash of node.leaf.cbor", state.ledger.state_hash()),
        ("content hash of node.leaf.cbor", state.ledger.content_hash()),
        ("gossip hash of state.cbor", Offer::of(&state.ledger, &state.author, true, true).gossip),
    ];
    let mut text = String::from_iter(hashes.map(|(what, hash)| format!("{hash}  {what}\n")));
    text += &format!("{:016x}  key of the name \"hello.txt\"\n", samples::name("hello.txt").key());
    text += &format!("{}  version id of a tombstone\n", Value::Tombstone.id());
    fixture("fixtures/hashes.txt", text.as_bytes());

    let key = *b"puente 1 chunk\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    assert_eq!(Domain::Chunk.hash(b"hello").0, *blake3::keyed_hash(&key, b"hello").as_bytes());
}
