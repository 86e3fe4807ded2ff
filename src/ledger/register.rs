//! One path's concurrent versions. There is no winner here.

use super::ancestry::Ancestry;
use super::attribute::Attribute;
use super::gist::Gist;
use super::value::{MODE_BITS, Timestamp, Value, Version};
use crate::causal::Dot;
use crate::dag::Invalid;
use crate::dag::cbor::{cbor_enum, cbor_struct};

/// The bits that follow the side that changed them. Read and write bits intersect instead.
const FOLLOWING: u16 = 0o1111;
/// Nobody has said who may see this, so only the owner may.
const PRIVATE_FILE: u16 = 0o600;
const PRIVATE_DIRECTORY: u16 = 0o700;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mode {
    pub bits: u16,
    /// The execute and sticky bits that this write changed.
    pub flipped: u16,
}
cbor_struct!(Mode { bits, flipped });

/// Something written about a path. Attributes are facts apart from the value, so a chmod or a touch
/// never conflicts with an edit or a delete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Value(Value),
    FileMode(Mode),
    DirectoryMode(Mode),
    Mtime(Timestamp),
    DirectoryMtime(Timestamp),
    Attribute(Box<Attribute>),
    Gist(Box<Gist>),
}
cbor_enum!(Fact {
    0 => Value(value), 1 => FileMode(mode), 2 => DirectoryMode(mode), 3 => Mtime(time),
    4 => DirectoryMtime(time), 5 => Attribute(attribute), 6 => Gist(gist),
});

impl Fact {
    /// The mode that this gives to values of the same kind as `value`.
    fn mode_for(&self, value: &Value) -> Option<Mode> {
        match (self, value) {
            (Self::FileMode(mode), Value::File(_)) | (Self::DirectoryMode(mode), Value::Directory) => {
                Some(*mode)
            }
            _ => None,
        }
    }

    fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Value(value) => value.check(),
            Self::FileMode(mode) | Self::DirectoryMode(mode) => Invalid::unless(
                mode.bits & !MODE_BITS == 0 && mode.flipped & !FOLLOWING == 0,
                "a mode has a setuid, setgid or unknown bit",
            ),
            Self::Attribute(attribute) => attribute.check(),
            Self::Gist(gist) => gist.check(),
            Self::Mtime(time) | Self::DirectoryMtime(time) => {
                Invalid::unless(time.nanos < Timestamp::NANOS_PER_SECOND, "an mtime is malformed")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub fact: Fact,
    pub dot: Dot,
    /// Only for a file that was made out of another.
    pub ancestry: Option<Box<Ancestry>>,
}

impl Variant {
    /// What tells it from the others in its register.
    fn key(&self) -> (&Fact, Dot) {
        (&self.fact, self.dot)
    }

    fn check(&self) -> Result<(), Invalid> {
        if let Some(ancestry) = &self.ancestry {
            Invalid::unless(matches!(self.fact, Fact::Value(Value::File(_))), "only files have an ancestry")?;
            ancestry.check()?;
        }
        self.fact.check()
    }
}

/// A set of variants, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register(Vec<Variant>);

impl Register {
    pub fn new(variants: Vec<Variant>) -> Result<Self, Invalid> {
        Invalid::unless(variants.is_sorted_by(|a, b| a.key() < b.key()), "variants are out of order")?;
        variants.iter().try_for_each(Variant::check)?;
        Ok(Self(variants))
    }

    pub fn variants(&self) -> &[Variant] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each write of a value, unless it has yielded by its gist. Equal values are adjacent.
    pub fn writes(&self) -> impl Iterator<Item = (&Value, Dot)> {
        let all = self.0.iter().map_while(|variant| match &variant.fact {
            Fact::Value(value) => Some((value, variant.dot)),
            _ => None,
        });
        all.filter(|&(value, dot)| !self.has_yielded(value, dot))
    }

    /// The distinct values, in ascending order.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let mut last = None;
        self.writes().map(|(value, _)| value).filter(move |&value| last.replace(value) != Some(value))
    }

    pub fn holds(&self, value: &Value) -> bool {
        self.writes().any(|(held, _)| held == value)
    }

    /// The mode that concurrent chmods come to, for values of the same kind as `value`.
    pub fn mode(&self, value: &Value) -> Option<u16> {
        let modes = || self.0.iter().filter_map(|variant| variant.fact.mode_for(value));
        let common = modes().map(|mode| mode.bits).reduce(|a, b| a & b)?;
        let set = modes().fold(0, |set, mode| set | (mode.flipped & mode.bits));
        let cleared = modes().fold(0, |cleared, mode| cleared | (mode.flipped & !mode.bits));
        Some(common | (set & !cleared))
    }

    /// The mtime of `value`: the latest that was written with it, or else the latest touch.
    fn mtime(&self, value: &Value) -> Timestamp {
        let rank = |dot| {
            let with_it = self.writes().any(|write| write == (value, dot));
            (with_it, !self.writes().any(|(_, other)| other == dot))
        };
        let times = self.0.iter().filter_map(|variant| match variant.fact {
            Fact::Mtime(time) => Some((rank(variant.dot), time)),
            _ => None,
        });
        times.max().map(|(_, time)| time).unwrap_or_default()
    }

    /// The latest of concurrent ones. A directory that is only implied may have none.
    pub fn directory_mtime(&self) -> Option<Timestamp> {
        self.0.iter().rev().find_map(|variant| match variant.fact {
            Fact::DirectoryMtime(time) => Some(time),
            _ => None,
        })
    }

    /// `value` with the attributes that it has here.
    pub fn version(&self, value: &Value) -> Version {
        let bare = Version::bare(value.clone());
        match value {
            Value::File(_) => {
                Version { mode: self.mode(value).unwrap_or(PRIVATE_FILE), mtime: self.mtime(value), ..bare }
            }
            Value::Directory => Version {
                mode: self.mode(value).unwrap_or(PRIVATE_DIRECTORY),
                mtime: self.directory_mtime().unwrap_or_default(),
                ..bare
            },
            Value::Symlink(_) | Value::Tombstone => bare,
        }
    }

    /// Replaces the values in `superseded` with `value`. There is no way to remove without adding:
    /// two such removals could empty the register.
    pub fn write(&mut self, dot: Dot, superseded: &[Value], value: Value) {
        self.write_descendant(dot, superseded, value, None);
    }

    /// Like [`Self::write`], with what [`Self::ancestry_for`] gave before this commit changed the register.
    pub fn write_descendant(
        &mut self,
        dot: Dot,
        superseded: &[Value],
        value: Value,
        ancestry: Option<Ancestry>,
    ) {
        self.supersede_gists(dot, superseded, &value);
        self.restate_attributes(dot);
        self.0.retain(|old| old.dot == dot || !matches!(&old.fact, Fact::Value(v) if superseded.contains(v)));
        self.add(Variant { fact: Fact::Value(value), dot, ancestry: ancestry.map(Box::new) });
    }

    /// States the mode of `version`, whose place had the mode `before`. A chmod that the place has not
    /// shown yet is left standing.
    pub fn write_mode(&mut self, dot: Dot, version: &Version, before: Option<u16>) {
        let value = &version.value;
        let same_kind = |other: &Value| std::mem::discriminant(other) == std::mem::discriminant(value);
        let alone = self.writes().all(|(other, written)| written == dot || !same_kind(other));
        let all_shown = before.map_or(alone, |before| self.mode(value) == Some(before));
        self.0.retain(|old| {
            old.fact.mode_for(value).is_none_or(|mode| !all_shown && Some(mode.bits) != before)
        });
        let mode = Mode {
            bits: version.mode,
            flipped: before.map_or(0, |before| (before ^ version.mode) & FOLLOWING),
        };
        match value {
            Value::File(_) => self.insert(dot, Fact::FileMode(mode)),
            Value::Directory => self.insert(dot, Fact::DirectoryMode(mode)),
            Value::Symlink(_) | Value::Tombstone => {}
        }
    }

    /// States the mtime of `version`. Those that were written with other values stay.
    pub fn write_mtime(&mut self, dot: Dot, version: &Version) {
        if version.value == Value::Directory {
            self.0.retain(|old| !matches!(old.fact, Fact::DirectoryMtime(_)));
            self.insert(dot, Fact::DirectoryMtime(version.mtime));
        } else if version.value.content().is_some() {
            let others =
                self.writes().filter(|&(other, _)| other.content().is_some() && *other != version.value);
            let others: Vec<Dot> = others.map(|(_, dot)| dot).collect();
            self.0.retain(|old| !matches!(old.fact, Fact::Mtime(_)) || others.contains(&old.dot));
            self.insert(dot, Fact::Mtime(version.mtime));
        }
    }

    pub(super) fn retain(&mut self, stays: impl FnMut(&Variant) -> bool) {
        self.0.retain(stays);
    }

    pub(super) fn insert(&mut self, dot: Dot, fact: Fact) {
        self.add(Variant { fact, dot, ancestry: None });
    }

    fn add(&mut self, variant: Variant) {
        if let Err(index) = self.0.binary_search_by(|other| other.key().cmp(&variant.key())) {
            self.0.insert(index, variant);
        }
    }

    /// Keeps a variant if both sides have it, or if the side that lacks it has never seen it.
    pub fn merge(
        self,
        mut theirs: Self,
        we_cover: impl Fn(Dot) -> bool,
        they_cover: impl Fn(Dot) -> bool,
    ) -> Self {
        let mut ours = self.0;
        ours.retain(|variant| !they_cover(variant.dot) || theirs.0.binary_search(variant).is_ok());
        theirs.0.retain(|variant| !we_cover(variant.dot));
        if !ours.is_empty() {
            theirs.0.append(&mut ours);
            theirs.0.sort();
        }
        theirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::WriterId;
    use crate::dag::Hash;
    use crate::ledger::Content;

    fn dot(writer: u64) -> Dot {
        Dot { writer: WriterId(writer), counter: 1, stamp: 0 }
    }

    fn file(size: u64, mode: u16, seconds: i64) -> Version {
        let value = Value::File(Content { hash: Hash::default(), size });
        Version { value, mode, mtime: Timestamp { seconds, nanos: 0 } }
    }

    /// The result of two concurrent changes to a file of size 1, mode 644 and mtime 10.
    fn after(a: Version, b: Version) -> Version {
        let change = |mut register: Register, dot, old: Option<&Version>, new: &Version| {
            let edited = old.is_none_or(|old| old.value != new.value);
            if edited {
                register.write(dot, old.map(|old| old.value.clone()).as_slice(), new.value.clone());
            }
            if edited || old.is_some_and(|old| old.mode != new.mode) {
                register.write_mode(dot, new, old.map(|old| old.mode));
            }
            if edited || old.is_some_and(|old| old.mtime != new.mtime) {
                register.write_mtime(dot, new);
            }
            register
        };
        let start = file(1, 0o644, 10);
        let base = change(Register::default(), dot(0), None, &start);
        let (a, b) = (change(base.clone(), dot(1), Some(&start), &a), change(base, dot(2), Some(&start), &b));
        let merged = a.merge(b, |d| d != dot(2), |d| d != dot(1));
        let [value] = merged.values().collect::<Vec<_>>()[..] else { panic!("in conflict: {merged:?}") };
        merged.version(value)
    }

    #[test]
    fn attributes_never_conflict() {
        let edit = file(2, 0o644, 20);
        assert_eq!(after(edit.clone(), file(1, 0o600, 10)), file(2, 0o600, 20));
        assert_eq!(after(edit.clone(), file(1, 0o755, 10)), file(2, 0o755, 20));
        assert_eq!(after(edit.clone(), file(1, 0o666, 10)), edit, "a chmod does not publish an unseen edit");
        assert_eq!(after(edit.clone(), file(1, 0o644, 99)), edit, "an edit's mtime beats a touch");
        assert_eq!(after(file(1, 0o644, 5), file(1, 0o640, 10)), file(1, 0o640, 5));
        assert_eq!(after(Version::ABSENT, file(1, 0o700, 99)), Version::ABSENT);
    }
}
