//! Seeded properties of the ledger and its encodings.

#![allow(clippy::unwrap_used)]

mod encoding;
mod laws;
mod replica;
mod shape;

use proptest::test_runner::{Config, RngSeed};

/// The same few cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
