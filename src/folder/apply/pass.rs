//! One pass of the apply, with its threads: one walks, several stage, and one places.

use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::batch::Site;
use super::feed::{Feed, Here, News};
use super::heritage::Heritage;
use super::needs::Needs;
use super::place::Placed;
use super::setback::Setbacks;
use super::sources::Sources;
use super::stage::Stager;
use super::walk::Walk;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::history::Occasion;
use crate::folder::pending::Touched;
use crate::folder::select::Selection;
use crate::folder::supply::Supplier;
use crate::folder::{Work, joined, sys};
use crate::store::View;
use crate::{Error, Result};

/// Requests that may be under way. At up to 512 KiB each, they keep a long, fast link full.
const QUEUED_JOBS: usize = 128;

pub struct Pass<'a> {
    pub work: &'a Work<'a>,
    pub selection: &'a Selection,
    pub supplier: Option<&'a dyn Supplier>,
    pub occasion: &'a Occasion,
    pub first: bool,
}

impl Pass<'_> {
    /// Returns whether another pass could do more.
    pub fn run(
        &self,
        touched: &Touched,
        mut needs: Needs,
        setbacks: &mut Setbacks,
        placed: &mut Placed,
    ) -> Result<bool> {
        let (work, view) = (self.work, self.work.folder.store.view()?);
        // A later pass is for what an earlier one failed at, unless it is only the turn of a repository's refs.
        let retries = !self.first && needs.files > needs.order.pointers;
        needs.look_at_home(work.folder, &view, retries || self.supplier.is_none_or(Supplier::is_sparing))?;
        sys::heap::trim();
        let stager =
            Stager { work, supplier: self.supplier, setbacks: Mutex::default(), failure: Mutex::default() };
        let (jobs, queued) = crossbeam_channel::bounded(QUEUED_JOBS);
        let (news, to_place) = crossbeam_channel::bounded(1);
        let queued = Mutex::new(queued);
        // More than there are cores, since some are often waiting for the disk.
        let workers = (rayon::current_num_threads() + 2)
            .min(8)
            .min(1 + needs.names as usize / 16 + (needs.bytes >> 20) as usize);
        let busy = std::thread::scope(|scope| {
            (0..workers).for_each(|_| drop(scope.spawn(|| stager.work_on(&queued))));
            let placer = scope.spawn(|| place_all(&stager, to_place, placed));
            let feed = Feed::new(&stager, self.occasion, jobs, news, view.state.last_batch);
            let busy = self.walk(&stager, &view, setbacks, feed, touched, needs);
            joined(placer);
            busy
        });
        sys::heap::trim();
        let Stager { setbacks: learned, failure, .. } = stager;
        setbacks.absorb(learned.into_inner());
        setbacks.failed.extend(placed.problems.drain(..).map(|problem| (problem.path, problem.cause)));
        failure.into_inner().map_or(busy, Err)
    }

    fn walk(
        &self,
        stager: &Stager<'_>,
        view: &View,
        setbacks: &Setbacks,
        feed: Feed<'_>,
        touched: &Touched,
        needs: Needs,
    ) -> Result<bool> {
        let root = sys::stat(&self.work.folder.root).doing(|| "read the folder")?.print;
        let site = Site { path: RelPath::ROOT, inode: root.inode, mode: root.mode, mtime: None };
        let keeps_deleted = self.first && needs.files > 0;
        let sources = Sources::new(stager, view, setbacks, needs);
        let mut walk = Walk {
            stager,
            view,
            selection: self.selection,
            setbacks,
            feed,
            sources,
            keeps_deleted,
            busy: false,
        };
        let heritage = Heritage::of_directory(&self.work.folder.root).doing(|| "read the folder")?;
        let here = Here { site, mount: RelPath::ROOT, hidden: None, heritage: Arc::new(heritage) };
        let walked = walk.directory(&RelPath::ROOT, Some(&here), view.state.ledger.root.as_ref(), touched);
        let closed = walk.feed.close();
        walked.and(closed).map(|()| walk.busy)
    }
}

/// Places each batch once it is staged. A batch that fails is left for recovery, with those after it.
fn place_all(stager: &Stager<'_>, news: Receiver<News>, placed: &mut Placed) {
    for news in news {
        let (batch, unfinished) = match news {
            News::Closed { batch, unfinished } => (batch, unfinished),
            News::Stretched(mount) => {
                // Through a handle of its own, so that the batch's flush still hears of a failed write.
                let _ = stager.work.folder.root.descend(&mount).and_then(|dir| dir.sync_file_system());
                continue;
            }
        };
        let _ = unfinished.recv();
        let flushed = Arc::into_inner(batch)
            .ok_or(Error::Cancelled)
            .and_then(|batch| batch.flush(stager.work.folder).doing(|| "flush the staged files"));
        if let Err(error) = flushed.and_then(|batch| batch.place(stager.work, placed)) {
            return stager.fail(error);
        }
        sys::heap::trim();
    }
}
