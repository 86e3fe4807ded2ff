//! One post, and which of two for the same slot is kept.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};

use crate::causal::WriterId;
use crate::dag::cbor::{Writer, cbor_enum, cbor_struct};
use crate::dag::{Cbor, Domain, Hash, Invalid};

pub const MAX_BODY: usize = 1 << 20;
const MAX_SUBJECT: usize = 64;
/// Each topic in use adds its sum to every offer.
const TOPICS: u16 = 32;
/// TLS signs with the same key.
const SIGNING_LABEL: &[u8] = b"puente 1 post\0";

/// An Ed25519 key: a replica's public id.
pub type PublicKey = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(pub u16);
cbor_struct!(Topic(_));

impl Topic {
    pub const REVOCATIONS: Self = Self(0);
    pub const ADDRESSES: Self = Self(1);
    pub const HOLDINGS: Self = Self(2);
    pub const EXCEPTIONS: Self = Self(3);
    pub const DROPS: Self = Self(4);
    pub const CONFIRMATIONS: Self = Self(5);
    pub const NEIGHBOURS: Self = Self(6);
    pub const REQUESTS: Self = Self(7);
    pub const CARGO: Self = Self(8);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..TOPICS).map(Self)
    }
}

/// Who alone writes a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Needs no secret, so a local directory can speak for itself.
    Writer(WriterId),
    /// Its posts are signed.
    Key(PublicKey),
}
cbor_enum!(Origin { 0 => Writer(writer), 1 => Key(key) });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub topic: Topic,
    pub origin: Origin,
    /// Tells apart a key's posts on one topic. A writer has only the empty one.
    pub subject: Vec<u8>,
}
cbor_struct!(Slot { topic, origin, subject });

impl Slot {
    pub fn of(topic: Topic, writer: WriterId) -> Self {
        Self { topic, origin: Origin::Writer(writer), subject: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Post {
    pub slot: Slot,
    /// One more than that of the post which its origin replaced.
    pub serial: u64,
    /// Empty once it is withdrawn.
    pub body: Vec<u8>,
    pub signature: Option<Vec<u8>>,
}
cbor_struct!(Post { slot, serial, body, signature });

/// Enough of a post to tell whether it is news.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Heading {
    pub slot: Slot,
    pub serial: u64,
    pub hash: Hash,
}
cbor_struct!(Heading { slot, serial, hash });

impl Heading {
    /// Only a restored or cloned origin uses a serial twice. The hash then decides, alike everywhere.
    pub fn supersedes(&self, old: Option<&Post>) -> bool {
        old.is_none_or(|old| *self > old.heading())
    }
}

impl Post {
    pub fn heading(&self) -> Heading {
        Heading { slot: self.slot.clone(), serial: self.serial, hash: Domain::Gossip.hash(&self.encode()) }
    }

    pub(super) fn signed_bytes(&self) -> Vec<u8> {
        let mut out = Writer(SIGNING_LABEL.to_vec());
        out.array(3).put(&self.slot).put(&self.serial).put(&self.body);
        out.0
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let Slot { topic, origin, subject } = &self.slot;
        let within_limits = topic.0 < TOPICS && subject.len() <= MAX_SUBJECT && self.body.len() <= MAX_BODY;
        Invalid::unless(within_limits, "a post is past the limits")?;
        let genuine = match (origin, &self.signature) {
            (Origin::Writer(_), None) => subject.is_empty(),
            (Origin::Key(key), Some(signature)) => {
                UnparsedPublicKey::new(&ED25519, key).verify(&self.signed_bytes(), signature).is_ok()
            }
            _ => false,
        };
        Invalid::unless(genuine, "a post is not signed by its origin")
    }
}
