//! Finding what a merge takes: the bytes of a conflict's versions, and those of their ancestor.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;

use bytes::Bytes;

use super::combine::{Side, value_of};
use super::{Unmerged, ancestors};
use crate::causal::{Commits, Dot};
use crate::dag::RelPath;
use crate::folder::conflict::{Conflict, Variant};
use crate::folder::history::{Kept, slot_name};
use crate::folder::spot::Spot;
use crate::folder::{Folder, sys};
use crate::ledger::{Content, Register, Value, VersionId};
use crate::merge::{MAX_SIZE, Refusal};
use crate::store::View;

/// Far more than people make at once. Each is held in memory.
const MAX_VERSIONS: usize = 64;

impl Folder {
    /// The bytes at `spot`, if they are still `content`.
    pub fn read_version(&self, spot: &Spot, content: Content) -> io::Result<Vec<u8>> {
        read_checked(&self.open_spot(spot)?, content)
    }
}

fn read_checked(file: &File, content: Content) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    sys::read_range(file, 0, content.size as usize, &mut bytes)?;
    let unchanged = value_of(&bytes) == Value::File(content);
    if unchanged { Ok(bytes) } else { Err(io::Error::other("it has changed since the scan")) }
}

pub struct Inputs<'a> {
    folder: &'a Folder,
    view: &'a View,
    /// The paths that ancestors will be asked for, in order.
    paths: &'a [RelPath],
    /// Read at the first ancestor that the store lacks.
    history: OnceCell<HashMap<VersionId, (Kept, Content)>>,
}

impl<'a> Inputs<'a> {
    pub fn new(folder: &'a Folder, view: &'a View, paths: &'a [RelPath]) -> Self {
        Self { folder, view, paths, history: OnceCell::new() }
    }

    /// In the order of the conflict's variants.
    pub fn sides(&self, conflict: &Conflict, register: &Register) -> Result<Vec<Side>, Unmerged> {
        if conflict.variants.len() > MAX_VERSIONS {
            return Err(Refusal::TooLarge("64 versions").into());
        }
        let side = |Variant { version, shown_at, .. }: &Variant| {
            let (content, past) =
                version.value.content().zip(register.past(&version.value)).ok_or(Unmerged::NotFiles)?;
            if content.size > MAX_SIZE {
                return Err(Refusal::OVERSIZED.into());
            }
            let bytes = self.folder.read_version(shown_at.as_ref().ok_or(Unmerged::Pending)?, content)?;
            Ok(Side { past, bytes: bytes.into() })
        };
        conflict.variants.iter().map(side).collect()
    }

    pub fn ancestor(&self, path: &RelPath, version: VersionId) -> Option<Bytes> {
        let displaced = || {
            let (kept, content) = self.history.get_or_init(|| self.displaced()).get(&version)?;
            let file =
                self.folder.open_batch(&kept.batch).and_then(|batch| batch.open_file(&slot_name(kept.slot)));
            read_checked(&file.ok()?, *content).ok()
        };
        ancestors::read(self.view, path, version).or_else(displaced).map(Bytes::from)
    }

    /// What history keeps of the paths. A part of it that cannot be read has nothing.
    fn displaced(&self) -> HashMap<VersionId, (Kept, Content)> {
        let within = if let [only] = self.paths { only.clone() } else { RelPath::ROOT };
        let episodes = self.folder.episodes().unwrap_or_default();
        let changes =
            episodes.iter().flat_map(|episode| episode.changes(self.folder, &within).unwrap_or_default());
        let kept =
            changes.filter(|change| self.paths.binary_search(&change.path).is_ok()).filter_map(|change| {
                let value = change.displaced()?.value.clone();
                Some((
                    value.id(),
                    (change.kept?, value.content().filter(|content| content.size <= MAX_SIZE)?),
                ))
            });
        kept.collect()
    }

    /// Whether `early` is the commit `late`, or an ancestor of it. Both are by one writer.
    pub fn leads_to(&self, early: Dot, late: Dot) -> bool {
        let forked = self.view.state.ledger.vector.heads_of(late.writer).count() > 1;
        let mut chain = std::iter::successors(Some(late), |&dot| self.view.commit(dot).ok()??.parent());
        !forked || chain.find(|dot| dot.counter <= early.counter) == Some(early)
    }
}
