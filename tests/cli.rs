//! The binary, used as people and scripts use it.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod support;

mod cli {
    mod looking;
    mod network;
    mod setup;
    mod syncing;
}
