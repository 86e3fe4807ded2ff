//! Times the steps of a sync, and a whole one. Folders are made in `$TMPDIR`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/rig/mod.rs"]
mod rig;

use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use puente::causal::{Author, WriterId};
use puente::dag::{Domain, Hash, Name, RelPath, digest_bytes};
use puente::ledger::{Content, Edits, Ledger, Memory, Snapshot, Value};
use rig::{Replica, noise};

const FILES_PER_DIRECTORY: usize = 20;
const FILES_ON_DISK: usize = 2000;
const FILES_IN_LEDGER: usize = 100_000;

fn main() {
    divan::main();
}

#[divan::bench(args = [1 << 10, 64 << 10])]
fn hash_one_chunk(bencher: Bencher, len: usize) {
    let bytes = noise(len);
    bencher.counter(BytesCount::new(len)).bench(|| Domain::Chunk.hash(divan::black_box(&bytes)));
}

/// The smaller file takes one core, and the larger one all of them.
#[divan::bench(args = [8 << 20, 64 << 20], sample_count = 20)]
fn chunk_and_hash(bencher: Bencher, len: usize) {
    let bytes = noise(len);
    bencher.counter(BytesCount::new(len)).bench(|| digest_bytes(&bytes));
}

/// A replica with distinct files of 4 KiB, which it has not scanned.
fn filled() -> Replica {
    let replica = Replica::new("a", &[]);
    for (number, bytes) in noise(FILES_ON_DISK << 12).chunks(1 << 12).enumerate() {
        replica.write(&format!("{}/{number}", number / FILES_PER_DIRECTORY), bytes);
    }
    replica
}

#[divan::bench_group(sample_count = 10, sample_size = 1, items_count = FILES_ON_DISK)]
mod scan {
    use super::*;

    #[divan::bench]
    fn first(bencher: Bencher) {
        bencher.with_inputs(filled).bench_local_refs(|replica| replica.scan());
    }

    #[divan::bench]
    fn unchanged(bencher: Bencher) {
        let replica = filled();
        replica.scan();
        bencher.bench_local(|| replica.scan());
    }
}

#[divan::bench_group(sample_count = 10, sample_size = 1, items_count = FILES_ON_DISK)]
mod sync {
    use super::*;

    #[divan::bench]
    fn first(bencher: Bencher) {
        bencher.with_inputs(|| (filled(), Replica::new("b", &[]))).bench_local_refs(|(a, b)| a.sync(b));
    }

    #[divan::bench(args = [0, 1, 100])]
    fn edits(bencher: Bencher, count: usize) {
        let (a, b, rounds) = (filled(), Replica::new("b", &[]), std::cell::Cell::new(0));
        a.sync(&b);
        let edit = || {
            let round = rounds.replace(rounds.get() + 1);
            (0..count).for_each(|dir| a.write(&format!("{dir}/edited"), format!("{dir} in round {round}")));
        };
        bencher.with_inputs(edit).bench_local_values(|()| a.sync(&b));
    }
}

/// Has `writer` give a new value to `count` files, spread evenly over the ledger.
fn write(ledger: &mut Ledger, memory: &mut Memory, writer: u64, count: usize) {
    let name = |number: usize| Name::new(number.to_string().as_bytes()).unwrap();
    let mut edits = Edits::default();
    for number in (0..FILES_IN_LEDGER).step_by(FILES_IN_LEDGER / count) {
        edits.add(&RelPath::ROOT.join(&name(number / FILES_PER_DIRECTORY)), [(name(number), ())]);
    }
    let mut author = Author { writer: WriterId(writer), name: "bench".into(), last: None };
    let commit = author.next(Hash::default(), 0);
    let value = Value::File(Content { hash: Hash::default(), size: writer });
    let written = ledger.write(memory, &mut author, &commit, edits, |_, _, entry, ()| {
        let superseded = Vec::from_iter(entry.register.values().cloned());
        entry.register.write(commit.dot, &superseded, value.clone());
    });
    assert!(written.unwrap());
}

/// In memory, with this many of the files changed on the other side.
#[divan::bench(args = [1, 1000, FILES_IN_LEDGER], sample_count = 10, sample_size = 1)]
fn merge(bencher: Bencher, changed: usize) {
    let mut ours = <(Ledger, Memory)>::default();
    write(&mut ours.0, &mut ours.1, 1, FILES_IN_LEDGER);
    let (mut ledger, mut memory) = ours.clone();
    write(&mut ledger, &mut memory, 2, changed);
    let theirs = Snapshot {
        root: ledger.root.as_ref(),
        vector: &ledger.vector,
        nodes: &memory,
        commits: &memory.commits,
    };
    (bencher.counter(ItemsCount::new(changed)).with_inputs(|| ours.clone()))
        .bench_local_refs(|(ledger, memory)| ledger.merge(memory, &theirs).unwrap());
}
