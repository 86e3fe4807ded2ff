//! What objects are called. To the storage, and to every replica but the writer, a name is random.

use std::fmt;

use data_encoding::HEXLOWER;

use crate::bundle::seal::Checksum;
use crate::replica::identity::Identity;

/// It names the format, so that a later one is left alone and not taken for damage.
pub const PREFIX: &str = "puente1-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    /// That of the bundle's header, so no other bundle can pass under this name.
    pub checksum: Checksum,
    /// Lets the writer know its own objects, even after it has lost its state.
    seal: [u8; 8],
}

impl ObjectName {
    pub fn new(checksum: Checksum, writer: &Identity) -> Self {
        // An Ed25519 signature is the same each time, and this one is shown to nobody.
        let secret = writer.sign(&[&b"puente 1 object name\0"[..], &checksum].concat());
        Self { checksum, seal: blake3::derive_key("puente 1 object name", secret.as_ref()).as_chunks().0[0] }
    }

    pub fn is_by(self, writer: &Identity) -> bool {
        self == Self::new(self.checksum, writer)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&self.checksum[..], &self.seal].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (checksum, seal) = bytes.split_first_chunk()?;
        Some(Self { checksum: *checksum, seal: seal.try_into().ok()? })
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::from_bytes(&HEXLOWER.decode(text.strip_prefix(PREFIX)?.as_bytes()).ok()?)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", HEXLOWER.encode(&self.to_bytes()))
    }
}
