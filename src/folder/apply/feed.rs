//! Feeding the pipeline: changes go into groups, groups into batches, and requests to the peer.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::batch::{Batch, Site};
use super::heritage::Heritage;
use super::stage::{Draft, GroupJob, Job, Permit, Share, Stager};
use crate::dag::RelPath;
use crate::folder::history::Occasion;
use crate::folder::supply::{Piece, Request};
use crate::folder::sys;
use crate::{Error, Result};

/// One group is one request and one worker's job.
const GROUP_CHANGES: usize = 64;
const GROUP_BYTES: u64 = 512 << 10;
/// A batch is closed past these sizes. Each costs a few flushes, and while one is flushed and placed
/// the next is staged.
const BATCH_CHANGES: usize = 16 << 10;
const BATCH_BYTES: u64 = 128 << 20;
/// A batch may grow this far to finish a new directory, which is then placed with one rename.
const STRETCHED_CHANGES: usize = 2 << 20;
const STRETCHED_BYTES: u64 = 2 << 30;

/// One request can hold only so much, so a conflict with more versions takes several passes.
pub const MAX_FILES_PER_CHANGE: usize = 3;

/// A directory that the walk is in.
#[derive(Clone)]
pub struct Here {
    pub site: Site,
    /// The top of its file system.
    pub mount: RelPath,
    /// If it is new: the batch that stages it, and where in that batch's directory.
    pub hidden: Option<(u64, RelPath)>,
    /// For what is new in it.
    pub heritage: Arc<Heritage>,
}

/// What the placer hears of the batches.
pub enum News {
    /// The open one on this mount has grown so large that its files should start for the disk now.
    Stretched(RelPath),
    /// It takes no more changes, and is staged once `unfinished` has no senders.
    Closed { batch: Arc<Batch>, unfinished: Receiver<()> },
}

struct Open {
    share: Share,
    unfinished: Receiver<()>,
    tickets: usize,
    changes: usize,
    bytes: u64,
}

struct Gathering {
    site: Site,
    hidden: Option<RelPath>,
    heritage: Arc<Heritage>,
    drafts: Vec<Draft>,
    pieces: Vec<Piece>,
    bytes: u64,
}

pub struct Feed<'a> {
    stager: &'a Stager<'a>,
    occasion: &'a Occasion,
    jobs: Sender<Job>,
    news: Sender<News>,
    last_batch: u64,
    open: Option<Open>,
    group: Option<Gathering>,
    /// Holds one message for each [`Permit`].
    assemblies: (Sender<()>, Receiver<()>),
}

impl<'a> Feed<'a> {
    pub fn new(
        stager: &'a Stager<'a>,
        occasion: &'a Occasion,
        jobs: Sender<Job>,
        news: Sender<News>,
        last_batch: u64,
    ) -> Self {
        // Each holds up to eight descriptors, and together they may take a quarter of the limit.
        let assemblies =
            crossbeam_channel::bounded((sys::descriptor_limit() / 32).clamp(MAX_FILES_PER_CHANGE, 64));
        Self { stager, occasion, jobs, news, last_batch, open: None, group: None, assemblies }
    }

    /// The batch for the next change in `here`, and where in it `here` is hidden, if it is.
    /// `entering` says that the change makes a directory, which is a good moment for a new batch.
    pub fn batch_for(&mut self, here: &Here, entering: bool) -> Result<(Arc<Batch>, Option<RelPath>)> {
        let hidden_in =
            |open: &Open| here.hidden.as_ref().filter(|(number, _)| *number == open.share.batch.id.number);
        if let Some(open) = &self.open {
            let full = match hidden_in(open).is_some() && !entering {
                true => open.changes >= STRETCHED_CHANGES || open.bytes >= STRETCHED_BYTES,
                false => open.changes >= BATCH_CHANGES || open.bytes >= BATCH_BYTES,
            };
            if full || open.share.batch.id.mount != here.mount {
                self.close()?;
            }
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => self.begin(&here.mount)?,
        };
        let open = self.open.insert(open);
        Ok((open.share.batch.clone(), hidden_in(open).map(|(_, path)| path.clone())))
    }

    fn begin(&mut self, mount: &RelPath) -> Result<Open> {
        let batch = Batch::begin_after(self.stager.work.folder, &mut self.last_batch, mount, self.occasion)?;
        let (_unfinished, unfinished) = crossbeam_channel::bounded(0);
        Ok(Open {
            share: Share { batch: Arc::new(batch), _unfinished },
            unfinished,
            tickets: 0,
            changes: 0,
            bytes: 0,
        })
    }

    /// Adds a change to the batch that `batch_for` last gave. It has `bytes` to stage, of which
    /// `pieces` are to be asked for.
    pub fn push(
        &mut self,
        here: &Here,
        hidden: Option<RelPath>,
        mut draft: Draft,
        pieces: Vec<Piece>,
        bytes: u64,
    ) -> Result<()> {
        let asked: u64 = pieces.iter().map(|piece| piece.len).sum();
        self.gather(here, hidden, asked)?;
        let Some(group) = &mut self.group else { return Ok(()) };
        // Thousands may be queued, and most have one action in room for four.
        draft.change.actions.shrink_to_fit();
        draft.sources.shrink_to_fit();
        group.drafts.push(draft);
        group.pieces.extend(pieces);
        group.bytes = group.bytes.saturating_add(bytes);
        if let Some(open) = &mut self.open {
            (open.changes, open.bytes) = (open.changes + 1, open.bytes.saturating_add(bytes));
            if open.changes > BATCH_CHANGES && open.changes % (BATCH_CHANGES / 2) == 0 {
                // A placer that is busy is flushing already.
                let _ = self.news.try_send(News::Stretched(here.mount.clone()));
            }
        }
        if group.drafts.len() >= GROUP_CHANGES || group.bytes >= GROUP_BYTES {
            self.send_group()
        } else {
            Ok(())
        }
    }

    /// Makes sure that the batch comes by `here`, even if nothing changes in it.
    pub fn visit(&mut self, here: &Here) -> Result<()> {
        self.batch_for(here, false).and_then(|(_, hidden)| self.gather(here, hidden, 0))
    }

    /// Has a group ready for `here`, with room to ask for this many bytes.
    fn gather(&mut self, here: &Here, hidden: Option<RelPath>, asked: u64) -> Result<()> {
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.site != here.site || group.bytes + asked > GROUP_BYTES)
        {
            self.send_group()?;
        }
        self.group.get_or_insert_with(|| Gathering {
            site: here.site.clone(),
            hidden,
            heritage: here.heritage.clone(),
            drafts: Vec::new(),
            pieces: Vec::new(),
            bytes: 0,
        });
        Ok(())
    }

    fn send_group(&mut self) -> Result<()> {
        let (Some(group), Some(open)) = (self.group.take(), &mut self.open) else { return Ok(()) };
        let Gathering { site, hidden, heritage, drafts, pieces, .. } = group;
        let (dir, share, ticket) = (site.path.clone(), open.share.clone(), open.tickets);
        open.tickets += 1;
        self.send(dir, pieces, Job::Group(GroupJob { share, ticket, site, hidden, heritage, drafts }))
    }

    /// Asks for `pieces`, if any, and queues the job that takes the answer.
    pub fn send(&mut self, dir: RelPath, pieces: Vec<Piece>, job: Job) -> Result<()> {
        // The job is queued even if the peer is gone, since the plan waits for every ticket.
        let supplier = self.stager.supplier.filter(|_| !pieces.is_empty());
        let asked = supplier.map_or(Ok(()), |supplier| supplier.ask(Request::Pieces { dir, pieces }));
        asked.and(self.jobs.send(job).map_err(|_| Error::Cancelled))
    }

    /// Waits until few enough large files are open.
    pub fn wait_for_descriptors(&mut self) -> Result<Permit> {
        if self.assemblies.0.is_full() {
            self.send_group()?;
        }
        self.assemblies.0.send(()).map(|()| Permit(self.assemblies.1.clone())).map_err(|_| Error::Cancelled)
    }

    pub fn close(&mut self) -> Result<()> {
        let sent = self.send_group();
        let Some(Open { share, unfinished, .. }) = self.open.take() else { return sent };
        let closed = News::Closed { batch: share.batch.clone(), unfinished };
        drop(share);
        sent.and(self.news.send(closed).map_err(|_| Error::Cancelled))
    }
}
