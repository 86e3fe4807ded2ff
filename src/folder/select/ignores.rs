//! The ignore rules that are in force in one directory. Pure.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{IGNORE_FILE, Patterns};
use crate::dag::cbor::cbor_enum;
use crate::dag::{Cbor, Name, RelPath};
use crate::folder::sys::Fingerprint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IgnoreFile {
    Read(Patterns),
    /// It has a mistake, or cannot be read. All else in its directory is ignored until it is repaired.
    Unusable,
}
cbor_enum!(IgnoreFile { 0 => Read(patterns), 1 => Unusable });

#[derive(Clone, Default)]
pub struct Ignores(Option<Arc<Layers>>);

#[derive(Clone, Default)]
struct Layers {
    local: Patterns,
    /// Outermost first, each with where a path within its directory starts.
    files: Vec<(usize, IgnoreFile)>,
    sum: u64,
}

impl Ignores {
    /// The rules of the settings. They outrank every file, since a peer can write those.
    pub fn local(local: &Patterns) -> Self {
        let sum = xxh3_64_with_seed(&local.encode(), 0);
        Self((!local.is_empty()).then(|| Arc::new(Layers { local: local.clone(), files: Vec::new(), sum })))
    }

    /// These, and then the file in `dir`, which lies beneath the directories of those before it.
    pub fn with(&self, dir: &RelPath, file: IgnoreFile) -> Self {
        let mut layers = self.0.as_deref().cloned().unwrap_or_default();
        let start = dir.sort_key().len();
        layers.sum = xxh3_64_with_seed(&file.encode(), layers.sum ^ start as u64);
        layers.files.push((start, file));
        Self(Some(Arc::new(layers)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether `name` in `dir` is ignored, given that `dir` is not.
    pub fn hide(&self, dir: &RelPath, name: &Name, is_directory: bool) -> bool {
        let Some(layers) = &self.0 else { return false };
        if matches!(layers.files.last(), Some((_, IgnoreFile::Unusable))) && *name != *IGNORE_FILE {
            return true;
        }
        let path = dir.join(name).to_bytes();
        let in_files = || {
            layers.files.iter().rev().find_map(|(start, file)| match file {
                IgnoreFile::Read(patterns) => patterns.verdict(&path[*start..], is_directory),
                IgnoreFile::Unusable => None,
            })
        };
        layers.local.verdict(&path, is_directory).or_else(in_files).unwrap_or(false)
    }

    /// A directory's fingerprint as it is remembered with its listing. Ignored names have no records,
    /// so under any other rules it must not match.
    pub fn stamp(&self, print: Fingerprint) -> Fingerprint {
        Fingerprint { inode: print.inode ^ self.0.as_ref().map_or(0, |layers| layers.sum), ..print }
    }
}
