//! Repeatable file contents for tests. The golden cuts depend on every byte of them.

use std::io::Write;

use proptest::test_runner::{Config, RngSeed};

/// The same few cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// BLAKE3's extended output for the seed's eight little-endian bytes.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// Lines that differ in a few digits, as a server's log has.
pub fn log(seed: u64, len: usize) -> Vec<u8> {
    let mut text = Vec::new();
    for (n, [host, page]) in noise(seed, len / 16 + 2).as_chunks().0.iter().enumerate() {
        writeln!(text, "{n:07} 10.0.0.{} GET /item/{page} HTTP/1.1 200", host % 16).unwrap();
    }
    text.truncate(len);
    text
}
