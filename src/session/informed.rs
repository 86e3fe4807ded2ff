//! A peer that is not asked for what it has said that it leaves out.

use std::collections::HashSet;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Result;
use crate::carry::{Live, Omissions};
use crate::dag::RelPath;
use crate::folder::supply::{Request, Supplier};
use crate::folder::{Cause, Problem};
use crate::ledger::{Content, Entry};

pub struct Informed<'a> {
    peer: &'a dyn Supplier,
    omissions: Option<Omissions>,
    unasked: Mutex<HashSet<RelPath>>,
}

impl<'a> Informed<'a> {
    pub fn new(peer: &'a dyn Supplier, omissions: Option<Omissions>) -> Self {
        Self { peer, omissions, unasked: Mutex::default() }
    }

    /// Removes the problems of the paths that were not asked for, and returns how many.
    pub fn excuse(self, problems: &mut Vec<Problem>) -> u64 {
        let (unasked, before) = (self.unasked.into_inner(), problems.len());
        problems.retain(|it| it.cause != Cause::NotHeld || !unasked.contains(&it.path));
        (before - problems.len()) as u64
    }
}

impl Supplier for Informed<'_> {
    fn omits(&self, path: &RelPath, entry: &Entry, content: Content) -> bool {
        let omits = self.omissions.as_ref().is_some_and(|it| it.has(Live { path, entry, content }));
        if omits {
            self.unasked.lock().insert(path.clone());
        }
        omits
    }

    fn may_omit(&self) -> bool {
        self.omissions.is_some()
    }

    fn ask(&self, request: Request) -> Result<()> {
        self.peer.ask(request)
    }

    fn answer(&self) -> Result<Bytes> {
        self.peer.answer()
    }

    fn is_local(&self) -> bool {
        self.peer.is_local()
    }

    fn has_ample_link(&self) -> bool {
        self.peer.has_ample_link()
    }

    fn announce(&self, bytes: u64) -> Result<()> {
        self.peer.announce(bytes)
    }
}
