//! Sets of content, at eight bytes each. Pure.

use crate::dag::cbor::{Reader, Writer};
use crate::dag::{Cbor, Invalid};

/// The starts of content hashes. Two contents that shared one would cost a wait, never a wrong file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ids(Vec<u64>);

impl Ids {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many in the set are lower than `id`, if that is in it.
    pub fn rank(&self, id: u64) -> Option<usize> {
        self.0.binary_search(&id).ok()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.rank(id).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u64) -> bool) {
        self.0.retain(|&id| keep(id));
    }

    pub fn add(&mut self, more: &Self) {
        *self = self.iter().chain(more.iter()).collect();
    }
}

impl From<Vec<u64>> for Ids {
    fn from(mut ids: Vec<u64>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self(ids)
    }
}

impl FromIterator<u64> for Ids {
    fn from_iter<I: IntoIterator<Item = u64>>(ids: I) -> Self {
        Vec::from_iter(ids).into()
    }
}

/// One byte string, of big-endian numbers in ascending order.
impl Cbor for Ids {
    fn write(&self, out: &mut Writer) {
        out.bytes(&Vec::from_iter(self.iter().flat_map(u64::to_be_bytes)));
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        let (ids, rest) = input.bytes()?.as_chunks();
        let ids = Vec::from_iter(ids.iter().copied().map(u64::from_be_bytes));
        Invalid::unless(rest.is_empty() && ids.is_sorted_by(|a, b| a < b), "a set of ids is malformed")?;
        Ok(Self(ids))
    }
}
