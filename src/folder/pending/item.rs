//! One name with its register and its record, and what is left to do for it. Pure.

use crate::dag::Name;
use crate::dag::cbor::cbor_enum;
use crate::folder::attributes;
use crate::folder::plan::{Step, plan};
use crate::folder::record::{Record, Shown};
use crate::folder::select::Allowance;
use crate::ledger::{Attribute, Entry, Timestamp, Value};

pub struct Item {
    pub name: Name,
    pub entry: Entry,
    pub record: Record,
    pub allowance: Allowance,
}

impl Item {
    /// The steps that the selection allows. Content that is not wanted is planned for as content that
    /// cannot be had, so what it supersedes stays.
    pub fn plan(&self, have: impl Fn(&Value) -> bool) -> Vec<Step> {
        match self.allowance {
            Allowance::Later | Allowance::Ignored => Vec::new(),
            _ => plan(&self.entry, &self.record, |value| self.wants(value) && have(value)),
        }
    }

    pub fn wants(&self, value: &Value) -> bool {
        match self.allowance {
            Allowance::Later | Allowance::Ignored => false,
            allowance => value.content().is_none_or(|it| allowance.fetches(it.size) || self.shows(value)),
        }
    }

    pub fn shows(&self, value: &Value) -> bool {
        self.record.places().any(|(_, shown)| shown.value() == value)
    }

    pub(super) fn is_put_off(&self) -> bool {
        self.allowance == Allowance::Later && is_unsettled(&self.entry, &self.record)
    }

    fn is_allowed(&self) -> bool {
        !matches!(self.allowance, Allowance::Later | Allowance::Ignored)
    }

    /// The mtime that a directory is to get.
    pub fn due_mtime(&self) -> Option<Timestamp> {
        due_mtime(&self.entry, &self.record).filter(|_| self.is_allowed())
    }

    /// The owners, ACLs and xattrs that what is at the path is to get.
    pub fn due_attributes(&self) -> Vec<Attribute> {
        if self.is_allowed() { due_attributes(&self.entry, &self.record) } else { Vec::new() }
    }

    /// Whether there is something to do that takes no step.
    pub(super) fn needs_care(&self) -> bool {
        self.is_occupied() || self.due_mtime().is_some() || !self.due_attributes().is_empty()
    }

    /// Whether a file is to have the name of a directory that could not be emptied. There is no step to
    /// take then, and yet the name is pending.
    pub fn is_occupied(&self) -> bool {
        self.record.directory().is_some_and(|shown| shown.kept)
            && !self.entry.is_directory()
            && self.entry.values().any(|value| value.is_leaf() && self.wants(value))
    }

    /// Whether its one version is a merge, and its places still show what went before.
    pub fn awaits_merge(&self) -> bool {
        let is_new = |value: &Value| self.record.value() != Some(value) || !self.record.copies.is_empty();
        let register = &self.entry.register;
        register.values().any(|value| register.is_merge(value) && is_new(value)) && !self.entry.in_conflict()
    }

    /// `None` if the name is not pending: `steps` change only its record, or only a directory's mtime is due.
    pub fn effect(&self, steps: &[Step]) -> Option<Effect> {
        let adjusted = || (!self.due_attributes().is_empty()).then_some(Effect::Adjust);
        if self.is_occupied() {
            Some(Effect::Update)
        } else {
            Effect::of(&self.record, steps).or_else(adjusted)
        }
    }
}

/// Whether an apply with no selection would have something to do for a name.
pub fn is_unsettled(entry: &Entry, record: &Record) -> bool {
    !plan(entry, record, |_| true).is_empty()
        || due_mtime(entry, record).is_some()
        || !due_attributes(entry, record).is_empty()
}

fn due_mtime(entry: &Entry, record: &Record) -> Option<Timestamp> {
    let shown = record.directory().filter(|shown| !shown.kept && entry.is_directory())?;
    entry.register.directory_mtime().filter(|&mtime| mtime != shown.version.mtime)
}

/// A pending path's old file gets none.
fn due_attributes(entry: &Entry, record: &Record) -> Vec<Attribute> {
    let is_live =
        |shown: &&Shown| shown.marks.is_some() && entry.values().any(|value| value == shown.value());
    record
        .main
        .as_ref()
        .filter(is_live)
        .map(|shown| attributes::due(&entry.register, shown))
        .unwrap_or_default()
}

/// What a sync does to one path, as people would say it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Create,
    Update,
    Delete,
    /// Only the mode, the mtime or another attribute changes.
    Adjust,
    /// A conflict copy appears.
    Conflict,
    /// A conflict copy goes.
    Resolve,
}
cbor_enum!(Effect { 0 => Create, 1 => Update, 2 => Delete, 3 => Adjust, 4 => Conflict, 5 => Resolve });

impl Effect {
    /// `None` if the steps change only the record.
    pub fn of(record: &Record, steps: &[Step]) -> Option<Self> {
        let exists = record.value().is_some_and(|value| *value != Value::Tombstone);
        let added = steps.iter().find(|step| matches!(step, Step::AddCopy(_)));
        added.into_iter().chain(steps).find_map(|step| match step {
            Step::Show(version) if version.value == Value::Tombstone => exists.then_some(Self::Delete),
            Step::Show(_) => Some(if exists { Self::Update } else { Self::Create }),
            Step::Adjust(_) => Some(Self::Adjust),
            Step::AddCopy(_) => Some(Self::Conflict),
            Step::RemoveCopy(_) => Some(Self::Resolve),
            Step::Forget => None,
        })
    }
}
