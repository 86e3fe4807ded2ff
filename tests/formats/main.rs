//! What is stored and sent: its shapes in `proto/`, and its golden encodings in `fixtures/`.
//!
//! After a change of format, `PUENTE_REWRITE_FIXTURES=1 cargo test --test formats golden` rewrites the fixtures.
#![allow(clippy::unwrap_used)]

mod bundles;
mod capture;
#[path = "../fuzz/decoders.rs"]
mod decoders;
mod golden;
mod gossip;
mod real;
#[path = "../rig/mod.rs"]
mod rig;
mod samples;
mod schema;
mod seeds;
#[path = "../fuzz/session.rs"]
mod session;
