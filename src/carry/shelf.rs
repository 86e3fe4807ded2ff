//! Which versions this replica's folder has.

use super::Live;
use crate::Result;
use crate::folder::Folder;
use crate::folder::checkout::Finder;
use crate::folder::spot::{Spot, holds};
use crate::ledger::Value;
use crate::store::View;

pub struct Shelf<'a> {
    view: &'a View,
    finder: Finder,
}

impl<'a> Shelf<'a> {
    pub fn new(view: &'a View) -> Self {
        Self { view, finder: Finder::default() }
    }

    fn spot(&mut self, live: Live<'_>) -> Result<Option<Spot>> {
        let Some((dir, name)) = live.path.split() else { return Ok(None) };
        let record = self.finder.find(self.view, &dir, &name)?;
        Ok(record.and_then(|record| Spot::showing(&dir, &name, record, live.content)))
    }

    /// Whether the path or one of its copies showed it at the last look.
    pub fn has(&mut self, live: Live<'_>) -> Result<bool> {
        Ok(self.spot(live)?.is_some())
    }

    /// Reads it all, and checks it against its hash.
    pub fn verify(&mut self, folder: &Folder, live: Live<'_>) -> Result<bool> {
        let read = |spot: Spot| {
            let (dir, name) = (folder.dir_of(&spot)?, spot.name.as_bytes());
            holds(&dir, name, &dir.stat(name)?, &Value::File(live.content))
        };
        Ok(self.spot(live)?.is_some_and(|spot| read(spot).unwrap_or(false)))
    }
}
