//! The names in one directory, packed, since there can be millions.

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;

use crate::dag::{Invalid, Name, STATE_DIR};
use crate::folder::database::database_of;
use crate::folder::sys::{self, Dir, Stat};

pub struct Listing {
    /// Each name followed by a NUL.
    bytes: Vec<u8>,
    /// Each name's key and offset, in ascending order.
    index: Vec<(u64, usize)>,
    /// Whether the directory held still. If not, a name can be missing that was only being replaced.
    pub steady: bool,
    /// Why some names cannot be synced.
    pub refused: Vec<Invalid>,
    /// False if it is known that no name looks like that of a database's journal.
    pub journals: bool,
}

impl Listing {
    pub fn read(dir: &Dir, before: &Stat) -> io::Result<Self> {
        let (mut bytes, mut index, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        let mut journals = false;
        dir.list(|listed| match Name::new(listed) {
            Ok(name) => {
                journals |= database_of(listed).is_some();
                index.push((name.key(), bytes.len()));
                bytes.extend_from_slice(listed);
                bytes.push(0);
            }
            Err(_) if listed == STATE_DIR.as_bytes() => {}
            Err(reason) => refused.push(reason),
        })?;
        index.sort_unstable();
        Ok(Self { bytes, index, steady: sys::stat(dir)?.print == before.print, refused, journals })
    }

    /// Lists only `wanted`, by looking each up. One that gives an error counts as there.
    pub fn look_up(dir: &Dir, wanted: &BTreeSet<Name>) -> Self {
        let (mut bytes, mut index) = (Vec::new(), Vec::new());
        for name in wanted.iter().filter(|name| !matches!(dir.find(name.as_bytes()), Ok(None))) {
            index.push((name.key(), bytes.len()));
            bytes.extend(name.as_bytes().iter().chain(&[0]));
        }
        index.sort_unstable();
        Self { bytes, index, steady: false, refused: Vec::new(), journals: true }
    }

    /// The names whose keys are in `keys`, in ascending order.
    pub fn names(&self, keys: RangeInclusive<u64>) -> Vec<Name> {
        let from_first = &self.index[self.index.partition_point(|(key, _)| key < keys.start())..];
        let within = from_first.iter().take_while(|(key, _)| key <= keys.end());
        let names =
            within.filter_map(|&(_, offset)| Name::new(self.bytes[offset..].split(|&b| b == 0).next()?).ok());
        let mut names: Vec<Name> = names.collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The keys at which to cut the listing into slices of `len` names. None is zero or repeated.
    pub fn slice_starts(&self, len: usize) -> Vec<u64> {
        let mut starts: Vec<u64> =
            self.index.iter().step_by(len).skip(1).map(|&(key, _)| key.max(1)).collect();
        starts.dedup();
        starts
    }
}
