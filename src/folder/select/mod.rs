//! Which paths and content a replica deals with: ignore rules, `[want]` rules, and the scope of one sync.
//!
//! The ledger always holds every name. What is left out is only not scanned, or not applied.

mod census;
mod ignores;
mod patterns;
pub mod pins;
mod scope;
pub mod stored;
mod wants;

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

pub use census::{Holding, LeftOut, Listed, count_shown};
pub use ignores::{IgnoreFile, Ignores};
pub use patterns::{MAX_LIST, Mistake, Patterns};
pub use scope::Scope;
pub use wants::Wants;

use self::pins::Pin;
use super::Rules;
use super::record::Record;
use crate::dag::{Cbor, Name, RelPath};
use crate::ledger::{Entry, Nodes, Position, Value, deeper, leaves};
use crate::store::{Rows, Table};
use crate::{Error, Result};

pub static IGNORE_FILE: LazyLock<Name> =
    LazyLock::new(|| Name::new(b".puenteignore").expect("the name is plain"));

/// What the apply may do with one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Anything, with files of up to this size.
    UpTo(u64),
    /// Anything that needs no file to be fetched.
    NoContent,
    /// Nothing in this run. It stays touched.
    Later,
    /// Nothing, until a rule changes.
    Ignored,
}

impl Allowance {
    pub const ALL: Self = Self::UpTo(u64::MAX);

    pub fn fetches(self, size: u64) -> bool {
        matches!(self, Self::UpTo(largest) if size <= largest)
    }
}

/// What this replica's rules and pins choose. The ignore files are as the last scan read them.
#[derive(Clone, Default)]
pub struct Selection {
    wants: Wants,
    has_pins: bool,
    local: Ignores,
    /// By directory. Each is compiled when it is first needed.
    files: BTreeMap<RelPath, (Vec<u8>, OnceLock<IgnoreFile>)>,
    pub scope: Scope,
    /// Directories whose ignore file is pending. It may protect any file in them, so none is changed.
    pub waiting: Vec<RelPath>,
}

impl Selection {
    pub fn read(rows: &impl Rows, rules: &Rules) -> Result<Self> {
        let mut files = BTreeMap::new();
        rows.each(Table::Ignores, &[], |dir, file| {
            let dir = RelPath::from_sort_key(dir).map_err(Error::damaged)?;
            files.insert(dir, (file.to_vec(), OnceLock::new()));
            Ok(())
        })?;
        Ok(Self {
            wants: rules.wants.clone(),
            has_pins: rows.any(Table::Pins, &[])?,
            local: Ignores::local(&rules.ignore),
            files,
            scope: rules.scope.clone(),
            waiting: Vec::new(),
        })
    }

    /// The same paths, with every file's content.
    pub fn with_all_content(&self) -> Self {
        Self { wants: Wants::default(), has_pins: false, ..self.clone() }
    }

    pub fn has_ignores(&self) -> bool {
        !self.local.is_empty() || !self.files.is_empty()
    }

    pub fn is_partial(&self) -> bool {
        self.has_pins || !self.wants.is_everything()
    }

    /// Whether the disk may lack something by choice.
    pub fn leaves_out(&self) -> bool {
        self.has_ignores() || self.is_partial()
    }

    /// Whether this replica fetches a file of `size` bytes at `path`.
    pub fn wants(&self, rows: &impl Rows, path: &RelPath, size: u64) -> Result<bool> {
        Ok(!self.ignores(path, false) && self.content_at(rows, path)?.fetches(size))
    }

    /// Whether `path` is ignored, itself or through a directory above it.
    pub fn ignores(&self, path: &RelPath, is_directory: bool) -> bool {
        self.has_ignores()
            && path.split().is_some_and(|(dir, name)| {
                self.ignores_in(&dir).is_none_or(|ignores| ignores.hide(&dir, &name, is_directory))
            })
    }

    /// Whether what is at `path` must stay as it is until an ignore file has arrived.
    pub fn waits(&self, path: &RelPath) -> bool {
        self.waiting.iter().any(|dir| path.starts_with(dir) && path != dir)
            && path.names().next_back().is_some_and(|name| name != *IGNORE_FILE)
    }

    /// The rules for the names in `dir`, unless it is ignored itself.
    pub fn ignores_in(&self, dir: &RelPath) -> Option<Ignores> {
        if !self.has_ignores() {
            return Some(Ignores::default());
        }
        let (mut above, mut ignores) = (RelPath::ROOT, self.entering(&self.local, &RelPath::ROOT));
        for name in dir.names() {
            if ignores.hide(&above, &name, true) {
                return None;
            }
            above = above.join(&name);
            ignores = self.entering(&ignores, &above);
        }
        Some(ignores)
    }

    fn entering(&self, outer: &Ignores, dir: &RelPath) -> Ignores {
        let Some((encoded, file)) = self.files.get(dir) else { return outer.clone() };
        outer.with(
            dir,
            file.get_or_init(|| IgnoreFile::decode(encoded).unwrap_or(IgnoreFile::Unusable)).clone(),
        )
    }

    fn content_at(&self, rows: &impl Rows, path: &RelPath) -> Result<Allowance> {
        Ok(match if self.has_pins { pins::get(rows, path)? } else { None } {
            Some(Pin::Kept) => Allowance::ALL,
            Some(Pin::Dropped) => Allowance::NoContent,
            None => self.wants.largest(path).map_or(Allowance::NoContent, Allowance::UpTo),
        })
    }

    /// Judges the names in `dir`.
    pub fn within<'a, R: Rows + Nodes>(&'a self, rows: &'a R, dir: &'a RelPath) -> Within<'a, R> {
        let takes_all = !self.leaves_out() && self.waiting.is_empty() && self.scope.holds(dir);
        Within { selection: self, rows, dir, ignores: self.ignores_in(dir), takes_all }
    }
}

pub struct Within<'a, R> {
    selection: &'a Selection,
    rows: &'a R,
    dir: &'a RelPath,
    ignores: Option<Ignores>,
    takes_all: bool,
}

impl<R: Rows + Nodes> Within<'_, R> {
    pub fn allowance(&self, name: &Name, entry: &Entry, record: &Record) -> Result<Allowance> {
        if self.takes_all {
            return Ok(Allowance::ALL);
        }
        let (path, shown) = (self.dir.join(name), record.value().filter(|it| **it != Value::Tombstone));
        let (is_directory, was_directory) = (entry.is_directory(), record.directory().is_some());
        let hidden =
            |is_directory| self.ignores.as_ref().is_none_or(|it| it.hide(self.dir, name, is_directory));
        if hidden(is_directory) || (shown.is_some() && was_directory != is_directory && hidden(was_directory))
        {
            return Ok(Allowance::Ignored);
        }
        // A directory that was deleted here does not come back just to stand empty.
        let implied = is_directory && !entry.register.holds(&Value::Directory) && !entry.in_conflict();
        if implied && shown.is_none() && !self.selection.within(self.rows, &path).shows_any(entry)? {
            return Ok(Allowance::Ignored);
        }
        let scope = &self.selection.scope;
        let leads_in = is_directory && !was_directory && scope.reaches(&path);
        let waits = shown.is_some() && self.selection.waits(&path);
        if waits || !(scope.holds(&path) || leads_in) {
            Ok(Allowance::Later)
        } else if self.selection.is_partial() && entry.values().any(|value| value.content().is_some()) {
            self.selection.content_at(self.rows, &path)
        } else {
            Ok(Allowance::ALL)
        }
    }

    /// Whether anything is to be shown in this directory, whose own entry is `entry`.
    fn shows_any(&self, entry: &Entry) -> Result<bool> {
        let mut any = false;
        leaves(self.rows, &Position::of(self.dir.clone()), entry.child.as_deref(), &mut |_, entries| {
            for (name, entry) in entries.iter().filter(|(_, entry)| entry.is_live()) {
                any = any
                    || match deeper(|| self.allowance(name, entry, &Record::default()))? {
                        Allowance::Ignored => false,
                        Allowance::Later => true,
                        allowance => entry.versions().iter().any(|version| {
                            version.value.content().is_none_or(|content| allowance.fetches(content.size))
                        }),
                    };
            }
            Ok(())
        })?;
        Ok(any)
    }
}
