//! Situations in which synchronisers have lost people's data, played out with the real binary.
//!
//! Tests that mount disks are ignored by default. `just test-root` runs them.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod rig;
#[path = "../support/mod.rs"]
mod support;

mod attributes;
mod conflicts;
mod crashes;
mod databases;
mod directories;
mod disks;
mod dropping;
mod guards;
mod ignoring;
mod merges;
mod moves;
mod oddities;
mod owners;
mod races;
mod repositories;
mod restores;
