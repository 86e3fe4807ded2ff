//! A file's way from bytes to an id, and from an id back to its chunks.

#![cfg(test)]

#[path = "../src/dag/samples.rs"]
mod samples;

use std::fmt::Write;

use proptest::prelude::*;
use puente::dag::chunker::{MAX_CHUNK, MIN_CHUNK, ONE_CHUNK};
use puente::dag::digest::{Digest, digest_bytes};
use puente::dag::recipe::{Chunk, Descent, Lists, MAX_FILE_SIZE, Recipe};
use puente::dag::{Cbor, Domain, Hash, Invalid};
use samples::{log, noise, seeded};

const FULL: u64 = MAX_CHUNK as u64;

fn recipe_of(bytes: &[u8]) -> Recipe {
    digest_bytes(bytes).recipe.unwrap()
}

fn data(len: u64, seed: u64) -> Chunk {
    Chunk { len, hash: Some(Domain::Chunk.hash(&seed.to_le_bytes())) }
}

fn zeros(len: u64) -> Chunk {
    Chunk { len, hash: None }
}

/// Descends as a receiver does. Also returns how many lists it asked for in each round.
fn descend(
    id: Hash,
    size: u64,
    known: &Lists,
    peer: impl Fn(&Hash) -> Vec<u8>,
) -> Result<(Recipe, Vec<usize>), Invalid> {
    let (mut descent, mut rounds) = (Descent::new(id, size), Vec::new());
    loop {
        let wanted = descent.wanted(known)?;
        if wanted.is_empty() {
            return Ok((descent.finish()?, rounds));
        }
        rounds.push(wanted.len());
        wanted.iter().try_for_each(|hash| descent.receive(&peer(hash)))?;
    }
}

fn fetch(recipe: &Recipe, known: &Lists) -> Vec<usize> {
    let lists = recipe.lists();
    let (fetched, rounds) =
        descend(recipe.id(), recipe.size(), known, |hash| lists.get(hash).unwrap().to_vec()).unwrap();
    assert_eq!(&fetched, recipe);
    rounds
}

/// If this fails, every large file has a new id: that is a new format version.
#[test]
fn the_cuts_are_those_of_the_fixture() {
    let files = [
        ("noise", noise(0, 4 << 20)),
        ("log", log(0, 1 << 20)),
        (
            "gaps",
            [vec![0; 20_000], noise(1, 200_000), vec![0; 500_000], noise(2, 9), vec![0; 300_000]].concat(),
        ),
        ("ones", vec![0xff; 400_000]),
    ];
    let mut cuts = String::new();
    for (name, bytes) in files {
        let recipe = recipe_of(&bytes);
        writeln!(cuts, "{name} {}", recipe.id()).unwrap();
        for (offset, Chunk { len, hash }) in recipe.placed() {
            let hash = hash.map_or("zeros".into(), |hash| format!("{hash:.16}"));
            writeln!(cuts, "  {offset:7} {len:6} {hash}").unwrap();
        }
    }
    assert!(cuts == include_str!("../fixtures/cuts.txt"), "the cuts are now:\n{cuts}");
}

#[test]
fn a_small_file_is_one_chunk_with_no_recipe() {
    for bytes in [Vec::new(), vec![0; ONE_CHUNK], noise(0, ONE_CHUNK)] {
        assert_eq!(digest_bytes(&bytes), Digest { id: Domain::Chunk.hash(&bytes), recipe: None });
    }
    assert_eq!(recipe_of(&vec![0; ONE_CHUNK + 1]).chunks(), [zeros(ONE_CHUNK as u64 + 1)]);
}

#[test]
fn an_insertion_changes_only_the_chunks_around_it() {
    for mut bytes in [noise(1, 8 << 20), log(1, 8 << 20)] {
        let old = recipe_of(&bytes);
        for mebibyte in 0..8 {
            bytes.splice(mebibyte << 20..mebibyte << 20, log(2, 1000));
        }
        let changed = recipe_of(&bytes).chunks().iter().filter(|chunk| !old.chunks().contains(chunk)).count();
        assert!((8..=12).contains(&changed), "{changed}");
    }
}

#[test]
fn a_descent_asks_only_for_the_lists_that_changed() {
    let mut chunks: Vec<Chunk> = (0..15_000).map(|n| data(FULL, n)).collect();
    let old = Recipe::from_chunks(chunks.clone()).unwrap();
    chunks.insert(7000, data(FULL, u64::MAX));
    let new = Recipe::from_chunks(chunks).unwrap();
    assert!(matches!(fetch(&new, &Lists::default())[..], [1, 10..20, 400..540]));
    assert!(matches!(fetch(&new, &old.lists())[..], [1, 1..=2, 1..=2]));
    assert!(fetch(&old, &old.lists()).is_empty());
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_recipe_survives_encoding_and_descent(
        count in prop_oneof![9..60u64, 9..3000u64],
        distinct in 1..999u64,
        last in 1..FULL,
    ) {
        let chunk = |n| if n % distinct == 5 { zeros(n << 20) } else { data(MIN_CHUNK as u64, n % distinct) };
        let recipe = Recipe::from_chunks((0..count).map(chunk).chain([data(last, 0)]).collect()).unwrap();
        prop_assert_eq!(&Recipe::decode(&recipe.encode()).unwrap(), &recipe);
        fetch(&recipe, &Lists::default());
    }
}

/// A peer's lists, made with no regard for the rules. The last is the root.
#[derive(Default)]
struct Forged(Vec<Vec<u8>>);

impl Forged {
    /// Returns a link to the new list.
    fn list(&mut self, level: u64, entries: Vec<Chunk>) -> Chunk {
        let len = entries.iter().fold(0u64, |sum, entry| sum.wrapping_add(entry.len));
        self.0.push((level, entries).encode());
        Chunk { len, hash: self.0.last().map(|list| Domain::ChunkList.hash(list)) }
    }

    /// Each level repeats the one below.
    fn tower(&mut self, levels: u64, width: usize) -> Chunk {
        (0..levels).fold(data(FULL, 0), |below, level| self.list(level, vec![below; width]))
    }

    fn refusal(build: fn(&mut Self) -> Chunk) -> String {
        let mut forged = Self::default();
        let root = build(&mut forged);
        let peer =
            |hash: &Hash| forged.0.iter().find(|list| Domain::ChunkList.hash(list) == *hash).unwrap().clone();
        descend(root.hash.unwrap(), root.len, &Lists::default(), peer).unwrap_err().to_string()
    }
}

#[test]
fn hostile_trees_are_refused() {
    let refused = |reason: &str, build| {
        let refusal = Forged::refusal(build);
        assert!(refusal.contains(reason), "{reason}: {refusal}");
    };
    refused("do not add up", |f| Chunk { len: 3 * FULL, ..f.tower(1, 2) });
    refused("more than 2^64", |f| f.list(0, vec![zeros(u64::MAX), data(FULL, 0), data(FULL, 0)]));
    refused("over 128 KiB", |f| f.list(0, vec![data(FULL + 1, 0)]));
    refused("under 16 KiB", |f| f.list(0, vec![data(1, 0), data(FULL, 0)]));
    refused("is empty", |f| f.list(0, vec![zeros(2 * FULL), data(0, 0)]));
    refused("adjacent", |f| f.list(0, vec![zeros(FULL), zeros(FULL)]));
    refused("is null", |f| f.list(1, vec![zeros(2 * FULL)]));
    refused("too long", |f| f.tower(1, 49));
    refused("no recipe", |f| f.tower(1, 1));
    refused("1 PiB", |f| f.list(0, vec![zeros(MAX_FILE_SIZE + 1)]));
    refused("too deeply", |f| f.tower(20, 2));
    refused("too many chunks", |f| f.tower(5, 48));
    refused("too many chunks", |f| f.tower(7, 24));
    refused("wrong places", |f| f.tower(2, 2));
    refused("wrong level", |f| {
        let leaf = f.tower(1, 2);
        f.list(2, vec![leaf])
    });
    refused("disagree", |f| {
        let leaf = f.tower(1, 2);
        f.list(1, vec![leaf, Chunk { len: FULL, ..leaf }])
    });
    refused("too many chunk lists", |f| f.list(1, (0..48).map(|n| data(9000, n)).collect()));
    refused("under 16 KiB", |f| {
        let leaf = f.list(0, vec![data(FULL, 0), data(1, 0)]);
        f.list(1, vec![leaf, leaf])
    });
}

#[test]
fn a_descent_takes_only_what_it_asked_for_and_does_not_finish_early() {
    let mut descent = Descent::new(Hash::default(), 2 * FULL);
    assert!(descent.receive(&(0u64, vec![zeros(2 * FULL)]).encode()).is_err());
    assert!(descent.finish().is_err());
}
