//! What comes before and after the walk, in a folder that may be watched.

use super::Scanned;
use crate::Result;
use crate::folder::Work;
use crate::folder::watch::Sight;

impl Work<'_> {
    /// Runs `walk` with the watch's word on where to look, if there is a watch.
    pub(super) fn with_sight(
        &self,
        everything: bool,
        walk: &dyn Fn(Option<&Sight<'_>>) -> Result<Scanned>,
    ) -> Result<Scanned> {
        // A scan of some paths leaves every hint for the next.
        let watch = self.folder.watch.as_ref().filter(|_| self.rules.scope.is_whole());
        let Some(watch) = watch else { return walk(None) };
        let sight = watch.sight(self, &self.folder.store.view()?, everything)?;
        let mut scanned = walk(Some(&sight))?;
        if sight.finish(&mut scanned.problems) && !self.progress.is_unattended() {
            let mut whole = self.with_sight(true, walk)?;
            scanned.notices.append(&mut whole.notices);
            scanned.problems = whole.problems;
        }
        Ok(scanned)
    }
}
