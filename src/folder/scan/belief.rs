//! How far a scan believes the checkout. Pure.

use super::look::Found;
use crate::folder::record::Shown;
use crate::ledger::{Timestamp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Belief {
    Full,
    /// The first look at a restored replica. It records only what is unchanged.
    Probing,
    /// The files may be older or newer than their records. One that differs is an edit only if its
    /// ctime is no earlier than this, the time of the restore. Its mtime can only count against it.
    EditsFrom(Timestamp),
    /// The files were ignored at the last scan. One that differs is an edit, but none has been deleted.
    Lifted,
    /// The records say nothing about what was changed.
    None,
}

/// One place before and after, as the ledger should hear of it. With no `before`, what is there
/// supersedes nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Judgement {
    pub before: Option<Shown>,
    pub after: Option<Shown>,
}

impl Belief {
    /// `None` leaves the place's record as it is. `gone` is what the place shows once it is deleted.
    pub fn judge(self, old: Option<&Shown>, found: Found, gone: Option<Shown>) -> Option<Judgement> {
        let unrecorded = |after| Some(Judgement { before: None, after });
        let was_absent = old.is_none_or(|old| *old.value() == Value::Tombstone && gone.is_some());
        match (self, found) {
            (Self::None, Found::Unchanged) => unrecorded(old.cloned()),
            (_, Found::Unchanged) => None,
            (_, Found::Gone) if was_absent && self != Self::None => None,
            (Self::Full, Found::Gone) => Some(Judgement { before: old.cloned(), after: gone }),
            (Self::Full | Self::Probing, Found::Gone | Found::Vanished | Found::Unreadable(_)) => None,
            (Self::Lifted, Found::Vanished | Found::Unreadable(_)) => old.map(|old| Judgement {
                before: Some(old.clone()),
                after: Some(Shown { ignored: true, ..old.clone() }),
            }),
            // The next scan believes the checkout, so nothing unconfirmed may stay in it.
            (_, Found::Gone | Found::Vanished | Found::Unreadable(_)) => old.and(unrecorded(None)),
            (_, Found::Present(new)) => {
                let believed = match self {
                    Self::Full | Self::Lifted => true,
                    Self::Probing if !is_intact(old, &new) => return None,
                    Self::Probing | Self::None => false,
                    Self::EditsFrom(since) => {
                        // The file that was restored last has such a ctime too, but seldom such an mtime.
                        let replaced = old.filter(|old| new.value().is_leaf() && old.value() != new.value());
                        new.print.ctime >= since
                            && replaced.is_none_or(|old| new.print.mtime >= since.max(old.version.mtime))
                    }
                };
                let before = match old {
                    Some(old) if believed => Some(old.clone()),
                    // Its attributes are not the user's doing, and the apply puts them right.
                    Some(old) if old.value() == new.value() && self != Self::None => Some(new.clone()),
                    _ => None,
                };
                Some(Judgement { before, after: Some(new) })
            }
        }
    }
}

/// Whether a restored file is what its record says. Backups often lose mtimes, so those do not count.
pub fn is_intact(old: Option<&Shown>, new: &Shown) -> bool {
    old.is_some_and(|old| old.value() == new.value() && old.version.mode == new.version.mode)
}
