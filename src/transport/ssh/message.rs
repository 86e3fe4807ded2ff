//! What is said over ssh before the session. `proto/ssh.cddl` has the shapes.
//!
//! The far side greets with one line of text, so that anything else on its stdout can be told apart.
//! The caller then visits a directory, as often as it likes, and at last begins with the latest.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::proof::Challenge;
use crate::causal::WriterId;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::replica::identity::PublicId;
use crate::session::message::PROTOCOL;

/// Room for the longest path, and for every writer that a ledger can have.
pub const MAX_MESSAGE: u32 = 256 << 10;
const GREETING: &str = "puente over ssh, ";

pub fn version() -> String {
    format!("protocol {PROTOCOL} (release {})", env!("CARGO_PKG_VERSION"))
}

pub fn greeting() -> String {
    format!("{GREETING}{}\n", version())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Greeted<'a> {
    Rightly,
    OtherVersion(&'a str),
    Noise,
}

pub fn judge_greeting(line: &str) -> Greeted<'_> {
    match line.strip_prefix(GREETING) {
        Some(version) if version.starts_with(&format!("protocol {PROTOCOL} ")) => Greeted::Rightly,
        Some(version) => Greeted::OtherVersion(version),
        None => Greeted::Noise,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub id: PublicId,
    pub name: String,
}
cbor_struct!(Card { id, name });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Lets go of what was visited before, and takes the lock of the replica in `dir`. With `init`, it is
    /// made a replica if need be, and lists the caller.
    Visit { dir: Vec<u8>, caller: Option<Card>, init: bool },
    /// The rest of the stream is a session with what was found. With nothing, it is an empty directory.
    /// `proof` answers the challenge, if there was one.
    Begin { proof: Option<Vec<u8>> },
}
cbor_enum!(Request { 0 => Visit { dir, caller, init }, 1 => Begin { proof } });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Found(Found),
    /// The key may not visit that directory.
    Confined,
    Failed(String),
    /// The key is for another replica than the caller.
    OtherCaller,
}
cbor_enum!(Reply { 0 => Found(found), 1 => Confined, 2 => Failed(reason), 3 => OtherCaller });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// Absolute, and free of symlinks.
    pub path: Vec<u8>,
    pub machine: Option<Machine>,
    pub occupant: Occupant,
    /// For a confined key.
    pub challenge: Option<Challenge>,
}
cbor_struct!(Found { path, machine, occupant, challenge });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Occupant {
    Nothing,
    Directory,
    /// A replica whose lock another command has.
    Busy(Card),
    Replica {
        card: Card,
        lists_caller: bool,
        writers: BTreeSet<WriterId>,
    },
}
cbor_enum!(Occupant {
    0 => Nothing, 1 => Directory, 2 => Busy(card), 3 => Replica { card, lists_caller, writers },
});

impl Occupant {
    pub fn card(&self) -> Option<&Card> {
        match self {
            Self::Busy(card) | Self::Replica { card, .. } => Some(card),
            Self::Nothing | Self::Directory => None,
        }
    }
}

/// Equal for two processes that mean the same by a path, as after `ssh localhost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine([u8; 32]);
cbor_struct!(Machine(_));

impl Machine {
    pub fn this() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        // Containers share a kernel, but not a root.
        let root = fs::metadata("/").ok()?;
        let marks = format!("{boot} {} {}", root.dev(), root.ino());
        Some(Self(blake3::derive_key("puente 1 machine", marks.as_bytes())))
    }
}
