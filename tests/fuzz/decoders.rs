//! Any bytes, given to every decoder.

use puente::bundle::record::Record;
use puente::causal::Commit;
use puente::dag::delta::{self, Signature};
use puente::dag::{Cbor, Chunk, Descent, Domain, Lists, Recipe, RelPath};
use puente::folder::apply::Group;
use puente::folder::checkout::Records;
use puente::folder::history::{Events, Occasion};
use puente::folder::sys::Fingerprint;
use puente::ledger::{Content, Node};
use puente::replica::ticket::Ticket;
use puente::session::message::Message;
use puente::store::State;

/// Returns how many decoders accepted the bytes.
pub fn run(bytes: &[u8]) -> usize {
    let decoders = [
        canonical::<Message>,
        canonical::<Record>,
        canonical::<Node>,
        canonical::<Commit>,
        canonical::<State>,
        canonical::<Records>,
        canonical::<Recipe>,
        canonical::<Signature>,
        canonical::<Fingerprint>,
        canonical::<(Content, RelPath)>,
        canonical::<Group>,
        canonical::<Occasion>,
        canonical::<Events>,
        canonical::<Ticket>,
        chunk_list,
        applies_as_a_delta,
    ];
    survives_a_delta(bytes);
    decoders.iter().filter(|accepts| accepts(bytes)).count()
}

/// Only what encoding produces is accepted.
fn canonical<T: Cbor>(bytes: &[u8]) -> bool {
    T::decode(bytes).inspect(|value| assert_eq!(value.encode(), bytes)).is_ok()
}

/// As the root list of a file of the size that it claims.
fn chunk_list(bytes: &[u8]) -> bool {
    let Ok((_, entries)) = <(u64, Vec<Chunk>)>::decode(bytes) else { return false };
    let size = entries.iter().fold(0, |size, entry| entry.len.wrapping_add(size));
    let id = Domain::ChunkList.hash(bytes);
    let mut descent = Descent::new(id, size);
    let accepted = descent.wanted(&Lists::default()).and_then(|_| descent.receive(bytes)).is_ok();
    if let Ok(recipe) = descent.finish() {
        assert_eq!((recipe.size(), recipe.lists().get(&id)), (size, Some(bytes)));
    }
    accepted
}

/// A delta yields exactly the length that was asked for, or nothing. The length is that of the fixture.
fn applies_as_a_delta(bytes: &[u8]) -> bool {
    const LEN: usize = 3840;
    let mut out = Vec::new();
    let applied = delta::apply(&[1; LEN], bytes, LEN, &mut out).is_ok();
    assert_eq!(out.len(), if applied { LEN } else { 0 });
    applied
}

/// Tags are short, so a delta may yield wrong bytes, but never a wrong length. That holds for a
/// signature that a peer made up, too.
fn survives_a_delta(bytes: &[u8]) {
    let base = &bytes[bytes.len() / 3..];
    let made_up = puente::dag::cbor::Reader(bytes).get::<Signature>().ok();
    let (mut delta, mut out) = (Vec::new(), Vec::new());
    delta::encode(&Signature::of(base), bytes, &mut delta);
    assert_eq!(delta::apply(base, &delta, bytes.len(), &mut out), Ok(()));
    made_up.iter().for_each(|signature| delta::encode(signature, bytes, &mut delta));
}
