//! Replicating owners, ACLs and xattrs, where the settings ask for it.
//!
//! A record marks what the disk had for each, and which of the ledger's settings that stands for. Only a
//! change of the first is written, and only one of the second is applied. So what a replica cannot store
//! neither comes back as a change nor is tried for ever.

mod acl;
mod disk;
mod moves;
mod note;
mod portable;

pub use disk::give;
pub use moves::Moves;
pub use note::note;

use super::record::Shown;
use super::sys::Stat;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::ledger::{Attribute, Key, Register, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owners {
    #[default]
    Local,
    ByName,
    ByNumber,
}
cbor_enum!(Owners { 0 => Local, 1 => ByName, 2 => ByNumber });

/// Which attributes this replica reads and sets. It relays the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replicated {
    pub owners: Owners,
    pub xattrs: bool,
    pub acls: bool,
}
cbor_struct!(Replicated { owners, xattrs, acls });

/// One attribute of one place. Both sums are zero for one that is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Mark {
    key: Key,
    /// Sums up what the disk had.
    seen: u64,
    /// Sums up the ledger's setting that this stands for.
    shown: u64,
    /// Whether the disk took that setting.
    met: bool,
}
cbor_struct!(Mark { key, seen, shown, met });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks {
    under: Replicated,
    all: Vec<Mark>,
}
cbor_struct!(Marks { under, all });

fn sum(bytes: Option<&Vec<u8>>) -> u64 {
    bytes.map_or(0, |bytes| xxhash_rust::xxh3::xxh3_64(bytes) | 1)
}

impl Marks {
    /// `None` if `key` was not looked at in the way that it is `now`.
    fn get(&self, key: &Key, now: Replicated) -> Option<Mark> {
        let absent = || Mark { key: key.clone(), seen: 0, shown: 0, met: true };
        let alike = matches!(key, Key::Xattr(_)) || self.under.uses_names() == now.uses_names();
        (alike && self.under.covers(key))
            .then(|| self.all.iter().find(|it| it.key == *key).cloned().unwrap_or_else(absent))
    }

    /// Whether something was not set that this process had the right to.
    pub fn fall_short(&self) -> bool {
        let is_owner = |mark: &Mark| matches!(mark.key, Key::User | Key::Group);
        self.all.iter().any(|mark| !mark.met && (!is_owner(mark) || super::sys::is_root_user()))
    }
}

impl Replicated {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    fn uses_names(self) -> bool {
        self.owners != Owners::ByNumber
    }

    fn covers(self, key: &Key) -> bool {
        match key {
            Key::User | Key::Group => self.owners != Owners::Local,
            Key::Xattr(_) => self.xattrs,
            Key::AccessAcl | Key::DefaultAcl => self.acls,
        }
    }

    /// Whether a scan must read the attributes of a place that is otherwise as recorded.
    pub fn is_stale(self, shown: &Shown, stat: &Stat) -> bool {
        match &shown.marks {
            Some(marks) => marks.under != self || shown.print.ctime != stat.print.ctime,
            None => self.any(),
        }
    }

    /// Those in `register` that this replica gives to `value`.
    pub fn wanted(self, register: &Register, value: &Value) -> Vec<Attribute> {
        let fits = |key: &Key| match value {
            Value::Directory => true,
            Value::File(_) => *key != Key::DefaultAcl,
            Value::Symlink(_) => matches!(key, Key::User | Key::Group),
            Value::Tombstone => false,
        };
        register.attributes().filter(|it| self.covers(&it.key) && fits(&it.key)).cloned().collect()
    }
}

/// The attributes that a place does not show yet.
pub fn due(register: &Register, shown: &Shown) -> Vec<Attribute> {
    let Some(marks) = &shown.marks else { return Vec::new() };
    let mut wanted = marks.under.wanted(register, shown.value());
    wanted.retain(|it| {
        marks.get(&it.key, marks.under).is_some_and(|mark| mark.shown != sum(it.setting.as_ref()))
    });
    wanted
}
