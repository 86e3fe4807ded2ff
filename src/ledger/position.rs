//! Where a node sits in the ledger.

use std::ops::RangeInclusive;

use crate::dag::cbor::{Reader, Writer};
use crate::dag::{Cbor, Invalid, Name, RelPath};

/// How many parts a large directory splits into: one for each hex digit.
pub const FAN_OUT: usize = 16;
/// The hex digits in a name's key.
const MAX_LEVEL: usize = 16;

/// The names in one directory whose keys start with some hex digits. With no digits, it is the whole
/// directory. Positions sort depth first, with a directory's own parts before its subdirectories.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub dir: RelPath,
    digits: Vec<u8>,
}

impl Position {
    pub const ROOT: Self = Self::of(RelPath::ROOT);

    pub const fn of(dir: RelPath) -> Self {
        Self { dir, digits: Vec::new() }
    }

    /// The narrowest position that holds `name`.
    pub fn around(dir: RelPath, name: &Name) -> Self {
        let key = name.key();
        Self { dir, digits: (0..MAX_LEVEL).map(|level| digit(key, level) as u8).collect() }
    }

    pub fn new(dir: RelPath, digits: &[u8]) -> Result<Self, Invalid> {
        let valid = digits.len() <= MAX_LEVEL && digits.iter().all(|&digit| usize::from(digit) < FAN_OUT);
        Invalid::unless(valid, "a position is malformed")?;
        Ok(Self { dir, digits: digits.to_vec() })
    }

    pub fn digits(&self) -> &[u8] {
        &self.digits
    }

    /// Whether every name at `other` is also here.
    pub fn contains(&self, other: &Self) -> bool {
        self.dir == other.dir && other.digits.starts_with(&self.digits)
    }

    pub fn can_split(&self) -> bool {
        self.digits.len() < MAX_LEVEL
    }

    pub fn part(&self, digit: usize) -> Self {
        Self { dir: self.dir.clone(), digits: [&self.digits[..], &[digit as u8]].concat() }
    }

    /// The part of this position that a name with this key belongs to.
    pub fn part_for(&self, key: u64) -> usize {
        digit(key, self.digits.len())
    }

    pub fn child(&self, name: &Name) -> Self {
        Self::of(self.dir.join(name))
    }

    pub fn keys(&self) -> RangeInclusive<u64> {
        let first =
            self.digits.iter().zip(1..).fold(0, |key, (&d, level)| key | u64::from(d) << (64 - 4 * level));
        first..=first | u64::MAX.checked_shr(4 * self.digits.len() as u32).unwrap_or(0)
    }

    /// Tests names for belonging here.
    pub fn holder(&self) -> impl Fn(&Name) -> bool + use<> {
        let (whole, keys) = (self.digits.is_empty(), self.keys());
        move |name| whole || keys.contains(&name.key())
    }
}

fn digit(key: u64, level: usize) -> usize {
    (key >> (60 - 4 * level)) as usize % FAN_OUT
}

impl Cbor for Position {
    fn write(&self, out: &mut Writer) {
        out.array(2).put(&self.dir).bytes(&self.digits);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.array_of(2)?;
        Self::new(input.get()?, input.bytes()?)
    }
}
