//! What the checkout knows about one name: the value that each of its places shows.

use super::attributes::Marks;
use super::sys::Fingerprint;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Domain, Name, RelPath};
use crate::ledger::{Content, Timestamp, Value, Version};

/// A conflict copy is readable only by its owner, whatever its version's mode.
pub const COPY_MODE: u16 = 0o600;
pub const COPY_INFIX: &[u8] = b".conflict-";
pub const LONGEST_NAME: usize = 255;

/// One place on the disk, as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shown {
    /// A tombstone is absence at the path, and an empty marker in a copy. The mode and mtime are the
    /// ledger's, also where the disk could not store them and the fingerprint differs.
    pub version: Version,
    pub print: Fingerprint,
    /// Whether the fingerprint vouches for the bytes. One taken within a clock tick of a write does not.
    pub trusted: bool,
    /// For a directory that is a mount point: tells the file system on it from another.
    pub volume: Option<u64>,
    /// For a directory: the ledger has deleted it, but something is still in it.
    pub kept: bool,
    /// It, or a directory above it, was ignored when a scan last came by. It may have changed or gone since.
    pub ignored: bool,
    /// Only where owners, ACLs or xattrs are replicated.
    pub marks: Option<Box<Marks>>,
}
cbor_struct!(Shown { version, print, trusted, volume, kept, ignored, marks });

impl Shown {
    pub fn new(version: Version, print: Fingerprint, trusted: bool) -> Self {
        Self { version, print, trusted, volume: None, kept: false, ignored: false, marks: None }
    }

    pub fn absent() -> Self {
        Self::new(Version::ABSENT, Fingerprint::default(), true)
    }

    /// For something that we staged. Any later write moves its mtime, unless that is the present one.
    pub fn staged(version: Version, print: Fingerprint, now: Timestamp) -> Self {
        let trusted = !matches!(version.value, Value::File(_)) || !within_a_tick(print.mtime, now);
        Self::new(version, print, trusted)
    }

    pub fn value(&self) -> &Value {
        &self.version.value
    }
}

/// Whether a write at `now` could be given the time `stamped` again.
pub fn within_a_tick(stamped: Timestamp, now: Timestamp) -> bool {
    // Linux stamps files from a clock that lags by up to 10 ms. FAT counts in steps of two seconds.
    let tick_ms = if stamped.nanos == 0 { 2020 } else { 20 };
    (now.as_nanos() - stamped.as_nanos()).abs() < tick_ms * 1_000_000
}

/// At most `room` bytes of `name`, cut between characters if it is text.
pub fn cut(name: &[u8], room: usize) -> &[u8] {
    if name.len() <= room {
        return name;
    }
    let starts_a_character = |&at: &usize| name[at] & 0xc0 != 0x80;
    &name[..(room - 3..=room).rev().find(starts_a_character).unwrap_or(room)]
}

/// Where a conflict copy is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyName {
    pub name: Name,
    /// If set, the copy is not beside its path, but in `.puente/conflicts` at the top of this mount.
    pub aside: Option<RelPath>,
}
cbor_struct!(CopyName { name, aside });

impl CopyName {
    /// `NAME.conflict-REPLICA-TAG`, with `.deleted` for a marker. A long name is cut before the suffix.
    pub fn spell(name: &Name, replica: &str, tag: &str, marker: bool) -> Name {
        let ending = format!("{replica}-{tag}{}", if marker { ".deleted" } else { "" });
        let stem = cut(name.as_bytes(), LONGEST_NAME - COPY_INFIX.len() - ending.len());
        Name::new(&[stem, COPY_INFIX, ending.as_bytes()].concat()).expect("replica names and tags are plain")
    }

    /// Copies that are kept aside share one directory, and long names are cut, so those also name the path.
    pub fn path_tag(dir: &RelPath, name: &Name, aside: bool) -> String {
        let ambiguous = aside || name.as_bytes().len() > 150;
        if ambiguous {
            format!("-{:.8}", Domain::Local.hash(dir.join(name).sort_key()))
        } else {
            String::new()
        }
    }

    /// Whether the checkout could know `name` as a copy. Its spelling alone never makes it one.
    pub fn could_be(name: &[u8]) -> bool {
        name.windows(COPY_INFIX.len()).any(|window| window == COPY_INFIX)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConflictCopy {
    pub at: CopyName,
    pub shown: Shown,
}
cbor_struct!(ConflictCopy { at, shown });

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The path itself. With no record, what is found there supersedes nothing.
    pub main: Option<Shown>,
    pub copies: Vec<ConflictCopy>,
}
cbor_struct!(Record { main, copies });

impl Record {
    pub fn showing(shown: Shown) -> Self {
        Self { main: Some(shown), copies: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.main.is_none() && self.copies.is_empty()
    }

    pub fn value(&self) -> Option<&Value> {
        self.main.as_ref().map(Shown::value)
    }

    pub fn is_ignored(&self) -> bool {
        self.main.as_ref().is_some_and(|shown| shown.ignored)
    }

    pub fn directory(&self) -> Option<&Shown> {
        self.main.as_ref().filter(|shown| *shown.value() == Value::Directory)
    }

    /// The path, as `None`, and then its copies.
    pub fn places(&self) -> impl Iterator<Item = (Option<&CopyName>, &Shown)> {
        let copies = self.copies.iter().map(|copy| (Some(&copy.at), &copy.shown));
        self.main.iter().map(|shown| (None, shown)).chain(copies)
    }

    pub fn place(&self, copy: Option<&CopyName>) -> Option<&Shown> {
        self.places().find(|(at, _)| *at == copy).map(|(_, shown)| shown)
    }

    /// Records what a place shows now. For a copy, `None` means that it is gone.
    pub fn set_place(&mut self, copy: Option<&CopyName>, shown: Option<Shown>) {
        let Some(at) = copy else {
            self.main = shown;
            return;
        };
        self.copies.retain(|copy| copy.at != *at);
        self.copies.extend(shown.map(|shown| ConflictCopy { at: at.clone(), shown }));
    }

    pub fn contents(&self) -> impl Iterator<Item = Content> {
        self.places().filter_map(|(_, shown)| shown.value().content())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters_and_keeps_its_suffix() {
        let name = Name::new("é".repeat(127).as_bytes()).unwrap();
        let copy = CopyName::spell(&name, "web1", "1a2b", true);
        let text = std::str::from_utf8(copy.as_bytes()).unwrap();
        assert!(text.len() <= 255 && text.ends_with("é.conflict-web1-1a2b.deleted"));
    }
}
