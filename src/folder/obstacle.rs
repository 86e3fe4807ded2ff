//! Telling a path that changed during a sync from one that no scan can record.
//!
//! To the apply both are places that are not as recorded. Only the first is helped by another round.

use std::io::ErrorKind;

use super::spot::Spot;
use super::sys::Kind;
use super::{Cause, Folder, Problem, checkout};
use crate::Result;

impl Folder {
    /// Gives each of `problems` that blames a change its lasting cause, if it has one.
    pub fn name_obstacles(&self, problems: &mut [Problem]) -> Result<()> {
        for Problem { path, cause } in problems.iter_mut().filter(|it| it.cause == Cause::Changed) {
            let Some((dir, name)) = path.split() else { continue };
            let record = checkout::record(&self.store.view()?, path)?;
            let mut places = [None].into_iter().chain(record.copies.iter().map(|copy| Some(&copy.at)));
            if let Some(lasting) = places.find_map(|copy| self.obstacle(&Spot::of(&dir, &name, copy))) {
                *cause = lasting;
            }
        }
        Ok(())
    }

    fn obstacle(&self, spot: &Spot) -> Option<Cause> {
        let (dir, name) = (self.dir_of(spot).ok()?, spot.name.as_bytes());
        let stat = dir.stat(name).ok()?;
        match stat.kind {
            Kind::Directory if self.excluded.contains(&stat.identity()) => Some(Cause::Excluded),
            Kind::File | Kind::Directory => {
                let denied = dir.open_file(name).err().filter(|it| it.kind() == ErrorKind::PermissionDenied);
                denied.map(Cause::unreadable)
            }
            Kind::Symlink | Kind::Special => None,
        }
    }
}
