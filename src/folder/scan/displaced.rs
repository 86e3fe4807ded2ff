//! What the log says has left each path. A backup whose files are older than its state holds these
//! again, and they are not the user's changes.

use std::collections::HashSet;

use crate::Result;
use crate::dag::RelPath;
use crate::folder::Folder;
use crate::folder::history::Logged;
use crate::ledger::{Value, VersionId};

#[derive(Default)]
pub struct Displaced(HashSet<(RelPath, VersionId)>);

impl Displaced {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut displaced = Self::default();
        for episode in folder.episodes()? {
            episode.changes(folder, &RelPath::ROOT)?.into_iter().for_each(|change| displaced.note(change));
        }
        Ok(displaced)
    }

    fn note(&mut self, Logged { path, event, .. }: Logged) {
        self.0.extend(event.moved_from.zip(event.after));
        let place = match event.copy {
            None => Some(path),
            Some(copy) => path.split().filter(|_| copy.aside.is_none()).map(|(dir, _)| dir.join(&copy.name)),
        };
        let left = event.before.map(|before| before.value.id()).filter(|&id| Some(id) != event.after);
        self.0.extend(place.zip(left));
    }

    pub fn has(&self, path: &RelPath, value: &Value) -> bool {
        !self.0.is_empty() && self.0.contains(&(path.clone(), value.id()))
    }
}
