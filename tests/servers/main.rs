//! Puente against real servers, and on real network interfaces.
//!
//! Plain `cargo test` leaves these out, as they need root and other programs. `just test-servers` runs
//! them. Each starts by making a [`network::Host`], so that nothing it sends can leave the machine.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod network;
mod sshd;
#[path = "../support/mod.rs"]
mod support;

mod finding;
mod paths;
mod s3;
mod ssh;
