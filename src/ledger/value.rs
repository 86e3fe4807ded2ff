//! What a path can hold.

use std::fmt;

use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::{Cbor, Domain, Hash, Invalid, MAX_FILE_SIZE};

/// The bits of a mode that are synced. Setuid and setgid never are.
pub const MODE_BITS: u16 = 0o1777;
/// Linux's limit.
const MAX_LINK_TARGET: usize = 4095;

/// A file's bytes, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
}
cbor_struct!(Content { hash, size });

/// The order is the one in which values take a vacated path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Directory,
    File(Content),
    Symlink(Vec<u8>),
    Tombstone,
}
cbor_enum!(Value { 0 => Directory, 1 => File(content), 2 => Symlink(target), 3 => Tombstone });

impl Value {
    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File(content) => Some(*content),
            _ => None,
        }
    }

    /// Whether this is a file or a symlink: something that counts as a file and can go to history.
    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::File(_) | Self::Symlink(_))
    }

    pub fn id(&self) -> VersionId {
        VersionId(Domain::Content.hash(&self.encode()).short())
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::File(content) => Invalid::unless(content.size <= MAX_FILE_SIZE, "a file is too large"),
            Self::Symlink(target) => Invalid::unless(
                (1..=MAX_LINK_TARGET).contains(&target.len()) && !target.contains(&0),
                "a link's target is empty, too long or holds a NUL",
            ),
            Self::Directory | Self::Tombstone => Ok(()),
        }
    }
}

/// What people call a value. It is the same on every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VersionId(pub u64);
cbor_struct!(VersionId(_));

impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:016x}", self.0))
    }
}

/// A file time, from the Unix epoch. It is data: it never orders versions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanos: u32,
}
cbor_struct!(Timestamp { seconds, nanos });

impl Timestamp {
    pub const NANOS_PER_SECOND: u32 = 1_000_000_000;

    pub fn as_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(Self::NANOS_PER_SECOND) + i128::from(self.nanos)
    }
}

/// A value with the attributes that go with it. Only files and directories have a mode and
/// an mtime; the others hold zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub value: Value,
    pub mode: u16,
    pub mtime: Timestamp,
}
cbor_struct!(Version { value, mode, mtime });

impl Version {
    pub const ABSENT: Self = Self::bare(Value::Tombstone);

    pub const fn bare(value: Value) -> Self {
        Self { value, mode: 0, mtime: Timestamp { seconds: 0, nanos: 0 } }
    }
}
