//! Names and paths inside a folder. They are bytes, validated once, here.

use std::fmt::{self, Write};

use smallvec::SmallVec;

use super::cbor::{Cbor, Invalid, Reader, Writer};
use super::hash::Domain;

/// Where a replica keeps its state. The name is never synced, at any depth.
pub const STATE_DIR: &str = ".puente";
/// Linux allows 255 bytes. File systems that count UTF-16 units can list three times as many.
pub const MAX_NAME: usize = 1024;
/// The most names in one path: twice what fits `PATH_MAX`.
pub const MAX_DEPTH: usize = 4096;
/// The most bytes in one path: eight times `PATH_MAX`.
pub const MAX_PATH: usize = 32 * 1024;

/// One path component that is safe to hand to the kernel: it cannot leave its directory or reach
/// [`STATE_DIR`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(
    /// Most names fit inline, and decoding a directory then allocates nothing for them.
    SmallVec<[u8; 24]>,
);

impl Name {
    pub fn new(bytes: &[u8]) -> Result<Self, Invalid> {
        Self::check(bytes).map(|()| Self(SmallVec::from_slice(bytes)))
    }

    fn check(bytes: &[u8]) -> Result<(), Invalid> {
        let fault = match bytes {
            b"" | b"." | b".." => "is not a file name",
            _ if bytes.len() > MAX_NAME => return Err(Invalid::new("a name is longer than 1,024 bytes")),
            _ if bytes.iter().any(|byte| matches!(byte, b'/' | 0)) => "holds a slash or a NUL",
            _ if Self::is_reserved(bytes) => "is reserved for a replica's state",
            _ => return Ok(()),
        };
        Err(Invalid::new(format!("the name \"{}\" {fault}", printable(bytes))))
    }

    /// Whether some file system would take this name for [`STATE_DIR`]: FAT and NTFS fold case and
    /// drop trailing dots and spaces.
    pub fn is_reserved(bytes: &[u8]) -> bool {
        bytes.split_at_checked(STATE_DIR.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(STATE_DIR.as_bytes()) && rest.iter().all(|b| b". ".contains(b))
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Decides which part of a large directory holds this name.
    pub fn key(&self) -> u64 {
        Domain::Name.hash(&self.0).short()
    }
}

/// A path from the folder's root, which is the empty path. Paths sort depth first: a directory comes
/// straight before everything beneath it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(
    /// Each name followed by a NUL.
    Vec<u8>,
);

impl RelPath {
    pub const ROOT: Self = Self(Vec::new());

    /// Reads names separated by slashes.
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        if bytes.is_empty() {
            return Ok(Self::ROOT);
        }
        let mut path = Vec::with_capacity(bytes.len() + 1);
        for name in bytes.split(|&b| b == b'/') {
            Name::check(name)?;
            path.extend_from_slice(name);
            path.push(0);
        }
        Self(path).within_limits()
    }

    /// Whether `name` in this directory would be within the limits on a path.
    pub fn check_room_for(&self, name: &Name) -> Result<(), Invalid> {
        if self.0.len() + name.0.len() < MAX_DEPTH {
            Ok(())
        } else {
            self.join(name).within_limits().map(drop)
        }
    }

    fn within_limits(self) -> Result<Self, Invalid> {
        Invalid::unless(self.0.len() <= MAX_PATH, "a path is longer than 32,768 bytes")?;
        let shallow = self.0.len() <= MAX_DEPTH || self.depth() <= MAX_DEPTH;
        Invalid::unless(shallow, "a path is more than 4,096 names deep").map(|()| self)
    }

    /// The inverse of [`Self::sort_key`].
    pub fn from_sort_key(key: &[u8]) -> Result<Self, Invalid> {
        Self::parse(&Self(key.to_vec()).to_bytes())
    }

    /// Bytes that sort as paths do. Those of a directory are a prefix of those of all beneath it.
    pub fn sort_key(&self) -> &[u8] {
        &self.0
    }

    /// The names, separated by slashes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let names = self.0.strip_suffix(&[0]).unwrap_or_default();
        names.iter().map(|&b| if b == 0 { b'/' } else { b }).collect()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn depth(&self) -> usize {
        self.0.iter().filter(|&&b| b == 0).count()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = Name> {
        self.0.split_inclusive(|&b| b == 0).map(|name| Name(SmallVec::from_slice(&name[..name.len() - 1])))
    }

    pub fn join(&self, name: &Name) -> Self {
        Self([&self.0[..], &name.0, &[0]].concat())
    }

    pub fn concat(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0].concat())
    }

    /// The parent and the last name, unless this is the root.
    pub fn split(&self) -> Option<(Self, Name)> {
        let name = self.names().next_back()?;
        Some((Self(self.0[..self.0.len() - name.0.len() - 1].to_vec()), name))
    }

    /// This path, and each directory above it up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |path| path.split().map(|(dir, _)| dir))
    }

    /// Whether this is `dir` or lies beneath it.
    pub fn starts_with(&self, dir: &Self) -> bool {
        self.0.starts_with(&dir.0)
    }

    pub fn strip_prefix(&self, dir: &Self) -> Option<Self> {
        self.0.strip_prefix(&dir.0[..]).map(|rest| Self(rest.to_vec()))
    }
}

/// Text that is safe on a terminal: control characters, characters that reorder text, backslashes and
/// bytes that are not UTF-8 are escaped.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders =
                matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders || c == '\\' {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() { f.pad(".") } else { f.pad(&printable(&self.to_bytes())) }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Cbor for Name {
    fn write(&self, out: &mut Writer) {
        out.bytes(&self.0);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        Self::new(input.bytes()?)
    }
}

impl Cbor for RelPath {
    fn write(&self, out: &mut Writer) {
        out.bytes(&self.to_bytes());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        Self::parse(input.bytes()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_are_refused() {
        for name in ["", ".", "..", "a/b", "a\0b", ".puente", ".PUENTE", ".puente. "] {
            assert!(Name::new(name.as_bytes()).is_err(), "{name:?}");
        }
        for name in ["...", ".puenteignore", "-rf", "a\nb"] {
            assert!(Name::new(name.as_bytes()).is_ok(), "{name:?}");
        }
    }

    #[test]
    fn a_directory_sorts_straight_before_its_contents() {
        let paths = ["", "a", "a/z", "a!", "a.b"].map(|p| RelPath::parse(p.as_bytes()).unwrap());
        assert!(paths.is_sorted());
        assert_eq!(paths[2].split(), Some((paths[1].clone(), Name::new(b"z").unwrap())));
        assert!(paths[2].starts_with(&paths[1]) && !paths[4].starts_with(&paths[1]));
    }

    #[test]
    fn printing_escapes_what_a_terminal_would_obey() {
        assert_eq!(printable(b"a\n\x1b[2J\xff\\\xc3\xa9"), "a\\n\\u{1b}[2J\\xff\\\\é");
    }
}
