//! The binary, used as people and scripts use it.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod support;

mod cli {
    mod bundles;
    mod carrying;
    mod chain;
    mod collecting;
    mod dropboxes;
    mod gitignore;
    mod hooks;
    mod looking;
    mod merging;
    mod network;
    mod packaging;
    mod resolving;
    mod restoring;
    mod selecting;
    mod setup;
    mod standing;
    mod syncing;
    mod trusting;
    mod unattended;
    mod verifying;
    mod watching;
}
