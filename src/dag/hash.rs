//! BLAKE3 hashes, with one domain for each kind of object.

use std::fmt;

use super::cbor::{Cbor, Invalid, Reader, Writer};

/// The kind of object that a hash names. Equal bytes in two domains have unrelated hashes.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    Chunk,
    ChunkList,
    Piece,
    State,
    Content,
    Name,
    Stamp,
    Gossip,
    /// Checksums and lookup keys that never leave this replica.
    Local,
}

impl Domain {
    /// The BLAKE3 key: the label, padded with zeros.
    fn key(self) -> [u8; 32] {
        let label: &[u8] = match self {
            Self::Chunk => b"puente 1 chunk",
            Self::ChunkList => b"puente 1 chunk list",
            Self::Piece => b"puente 1 piece",
            Self::State => b"puente 1 state",
            Self::Content => b"puente 1 content",
            Self::Name => b"puente 1 name",
            Self::Stamp => b"puente 1 stamp",
            Self::Gossip => b"puente 1 gossip",
            Self::Local => b"puente 1 local",
        };
        let mut key = [0; 32];
        key[..label.len()].copy_from_slice(label);
        key
    }

    pub fn hash(self, bytes: &[u8]) -> Hash {
        Hash(blake3::keyed_hash(&self.key(), bytes).into())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The first 64 bits: enough to look something up, never enough to trust it.
    pub fn short(&self) -> u64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl Cbor for Hash {
    fn write(&self, out: &mut Writer) {
        self.0.write(out);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        Cbor::read(input).map(Self)
    }
}
