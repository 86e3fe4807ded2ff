//! Puente, a two-way file synchroniser for servers that work disconnected.
//!
//! `docs/architecture.md` describes the modules. Each uses only those listed before it there.

pub mod bundle;
pub mod carry;
pub mod causal;
pub mod cli;
pub mod daemon;
pub mod dag;
pub mod error;
pub mod exchange;
pub mod folder;
pub mod gossip;
pub mod ledger;
pub mod merge;
pub mod replica;
pub mod session;
pub mod store;
pub mod transport;

pub use error::{Error, Result};
