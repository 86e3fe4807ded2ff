//! Random histories of edits, syncs and accidents, judged by an independent oracle.
//!
//! `PUENTE_HISTORIES` sets how many are played, `PUENTE_SEED` the first seed, and `PUENTE_THREADS` how many
//! are played at once. A history on model disks replays exactly from its seed. On real folders the steps
//! are the same, while writer ids and the timing of threads are not.

#![allow(clippy::unwrap_used)]

mod bundles;
mod exchange;
mod faults;
mod history;
mod machine;
mod merging;
mod model;
mod oracle;
mod partial;
mod real;
mod search;
mod stories;
mod world;

use model::Model;
use real::Real;
use search::{explore, seeds};

#[test]
fn histories_on_model_disks_lose_nothing_and_converge() {
    explore::<Model>(seeds(2000));
}

/// An adopted value that another place superseded, and a directory that stayed marked as kept.
#[test]
fn rare_histories_that_once_failed_pass() {
    [555_536, 526_425].into_iter().for_each(|seed| explore::<Model>(seed..seed + 1));
}

#[test]
fn histories_on_real_folders_lose_nothing_and_converge() {
    explore::<Real>(seeds(60));
}
