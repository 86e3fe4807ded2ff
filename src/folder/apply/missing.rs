//! How far a large file has got, for a peer that cannot be asked for the rest.

use super::assemble::Assembly;
use super::layout::Origin;
use super::tidy::partial_name;
use crate::Result;
use crate::folder::spot::Area;
use crate::folder::{Work, checkout};
use crate::ledger::Content;
use crate::store::View;

impl Work<'_> {
    /// The starts and ends of what has not arrived of `content`. `None` if it was never begun.
    pub fn missing_of(&self, view: &View, content: Content) -> Result<Option<Vec<(u64, u64)>>> {
        let name = partial_name(content.hash);
        let mut areas =
            view.state.all_mounts().filter_map(|mount| self.folder.area(&mount, Area::Partial).ok());
        let Some(area) = areas.find(|area| area.stat(&name).is_ok()) else { return Ok(None) };
        let Some(recipe) = checkout::recipe(view, content.hash)? else { return Ok(None) };
        let Ok((_, segments)) = Assembly::start(area, name, recipe, Vec::new(), |_| false) else {
            return Ok(None);
        };
        let absent = Vec::from_iter(segments.iter().filter(|segment| segment.origin == Origin::Absent));
        let runs = absent.chunk_by(|a, b| a.offset + a.len == b.offset);
        Ok(Some(
            runs.map(|run| (run[0].offset, run[0].offset + run.iter().map(|it| it.len).sum::<u64>()))
                .collect(),
        ))
    }
}
