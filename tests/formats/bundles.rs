//! One of each record in a bundle.

use puente::bundle::record::{Head, Item, Needs, Receipt, Record};
use puente::dag::Hash;
use puente::folder::select::{Patterns, Wants};
use puente::replica::identity::PublicId;
use puente::session::message::{Offer, Part};
use puente::store::State;

use crate::samples::{Sample, recipe, sample};

pub fn records(state: &State) -> Vec<Sample> {
    let head = Head {
        writer: PublicId([1; 32]),
        serial: 7,
        readers: [(PublicId([2; 32]), Receipt::default())].into(),
        offer: Offer::of(&state.ledger, &state.author, false, false),
        needs: Hash([3; 32]),
        asks: true,
    };
    let wants = Wants { skip: Patterns::parse(b"*.mp4").unwrap(), max_size: Some(9), ..Wants::default() };
    let needs = Needs {
        wants,
        begun: [(5, vec![(0, 65_536)])].into(),
        outgoing: vec![6].into(),
        read_only: vec![7].into(),
    };
    let items = vec![Item { id: 4, offset: None, len: 5 }, Item { id: 5, offset: Some(0), len: 65_536 }];
    vec![
        sample("bundle-record.head", Record::Head(head.into())),
        sample("bundle-record.signature", Record::Signature(vec![4; 64])),
        sample("bundle-record.part", Record::Part(Part::End)),
        sample("bundle-record.marks", Record::Marks(vec![0, 1, 2])),
        sample("bundle-record.needs", Record::Needs(needs.into())),
        sample("bundle-record.recipe", Record::Recipe { id: 5, chunks: recipe().chunks().into() }),
        sample("bundle-record.block", Record::Block(items)),
        sample("bundle-record.end", Record::End),
    ]
}
