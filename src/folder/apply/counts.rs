//! How many places an apply has changed.

use crate::dag::cbor::cbor_struct;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub created: u64,
    pub updated: u64,
    pub deleted: u64,
    pub moved: u64,
    pub merged: u64,
    /// The conflict copies among those that were created.
    pub copied: u64,
    /// The conflict copies that went because of a merge. They are not among those that were deleted.
    pub absorbed: u64,
}
cbor_struct!(Counts { created, updated, deleted, moved, merged, copied, absorbed });

impl Counts {
    pub fn total(&self) -> u64 {
        let all = [self.created, self.updated, self.deleted, self.moved, self.merged, self.absorbed];
        all.into_iter().fold(0, u64::saturating_add)
    }

    /// What was created, less the copies that were only there until their versions were merged.
    pub fn lastingly_created(&self) -> u64 {
        self.created.saturating_sub(self.copied.min(self.absorbed))
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.created = self.created.saturating_add(more.created);
        self.updated = self.updated.saturating_add(more.updated);
        self.deleted = self.deleted.saturating_add(more.deleted);
        self.moved = self.moved.saturating_add(more.moved);
        self.merged = self.merged.saturating_add(more.merged);
        self.copied = self.copied.saturating_add(more.copied);
        self.absorbed = self.absorbed.saturating_add(more.absorbed);
    }
}
