//! How far a large file has got, for a peer that cannot be asked for the rest.

use super::assemble::Assembly;
use super::haul::unfinished_name;
use super::layout::Origin;
use super::tidy::partial_name;
use crate::Result;
use crate::dag::RelPath;
use crate::folder::spot::Area;
use crate::folder::{Work, checkout};
use crate::ledger::Content;
use crate::store::View;

impl Work<'_> {
    /// The starts and ends of what has not arrived of `content`. `None` if it was never begun.
    pub fn missing_of(&self, view: &View, content: Content) -> Result<Option<Vec<(u64, u64)>>> {
        let partial = view.state.all_mounts().map(|mount| (mount, Area::Partial, partial_name(content.hash)));
        let begun = partial.chain([(RelPath::ROOT, Area::Cargo, unfinished_name(content))]).find_map(
            |(mount, area, name)| {
                self.folder.area(&mount, area).ok().filter(|area| area.stat(&name).is_ok()).zip(Some(name))
            },
        );
        let Some((area, name)) = begun else { return Ok(None) };
        let Some(recipe) = checkout::recipe(view, content.hash)? else { return Ok(None) };
        let Ok((_, segments)) = Assembly::start(area, name, recipe, Vec::new(), |_| false, self.progress)
        else {
            return self.progress.check().map(|()| None);
        };
        let absent = Vec::from_iter(segments.iter().filter(|segment| segment.origin == Origin::Absent));
        let runs = absent.chunk_by(|a, b| a.offset + a.len == b.offset);
        Ok(Some(
            runs.map(|run| (run[0].offset, run[0].offset + run.iter().map(|it| it.len).sum::<u64>()))
                .collect(),
        ))
    }
}
