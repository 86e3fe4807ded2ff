//! One folder with its ledger, settings and identity.

pub mod identity;
