//! Staging: workers check bytes against their hash, write them under `.puente` and set their attributes.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::assemble::Assembly;
use super::batch::{Action, Batch, Change, Site};
use super::direct;
use super::heritage::Heritage;
use super::layout::{Origin, Segment};
use super::setback::{Setback, Setbacks};
use crate::dag::{RelPath, delta, digest_bytes};
use crate::folder::history::slot_name;
use crate::folder::record::{COPY_MODE, Shown};
use crate::folder::spot::Spot;
use crate::folder::supply::{Supplier, take_part};
use crate::folder::sys::{self, Dir, Fingerprint};
use crate::folder::{Cause, Work, attributes};
use crate::ledger::{Attribute, Content, Timestamp, Value};
use crate::{Error, Result};

/// Where the bytes of one staged file come from.
pub enum Source {
    /// A symlink, a marker or an empty file.
    Nothing,
    Local(Spot),
    /// The next part of the job's answer. With a base, it is a delta against that file.
    Remote(Option<(Spot, Content)>),
    /// Earlier jobs are filling it, and each reports its failure on `setbacks`.
    Assembled {
        assembly: Arc<Assembly>,
        repeats: Vec<Segment>,
        setbacks: Receiver<Setback>,
        _permit: Permit,
    },
}

/// The right to keep one assembly's files open. Dropping it lets the next begin.
pub struct Permit(pub Receiver<()>);

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.0.try_recv();
    }
}

/// A change whose files are not staged yet. Each source comes with the index of its action.
pub struct Draft {
    pub change: Change,
    pub sources: Vec<(usize, Source)>,
    /// For what is put at the path, if any are replicated.
    pub attributes: Option<Vec<Attribute>>,
}

/// A share in an open batch. The batch is placed once all of them are dropped.
#[derive(Clone)]
pub struct Share {
    pub batch: Arc<Batch>,
    pub _unfinished: Sender<()>,
}

pub struct GroupJob {
    pub share: Share,
    pub ticket: usize,
    pub site: Site,
    /// Where the site is within the batch's directory, if it is new and not placed yet.
    pub hidden: Option<RelPath>,
    pub heritage: Arc<Heritage>,
    pub drafts: Vec<Draft>,
}

pub enum Job {
    Group(GroupJob),
    Segment { assembly: Arc<Assembly>, segment: Segment, delta: bool, setbacks: Sender<Setback> },
}

impl Job {
    /// Whether a request was sent for it. Answers come in the order of the jobs.
    fn has_answer(&self) -> bool {
        match self {
            Self::Group(job) => {
                job.drafts.iter().flat_map(|d| &d.sources).any(|(_, s)| matches!(s, Source::Remote(_)))
            }
            Self::Segment { segment, .. } => matches!(segment.origin, Origin::Remote { .. }),
        }
    }
}

/// What the threads of one pass have in common.
pub struct Stager<'a> {
    pub work: &'a Work<'a>,
    pub supplier: Option<&'a dyn Supplier>,
    pub setbacks: Mutex<Setbacks>,
    /// What ended the pass early. All that arrived before it is still placed.
    pub failure: Mutex<Option<Error>>,
}

impl Stager<'_> {
    pub fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.lock().is_some()
    }

    /// One worker's life.
    pub fn work_on(&self, jobs: &Mutex<Receiver<Job>>) {
        let mut buffer = Vec::new();
        while let Some((job, answer)) = self.next(jobs) {
            let mut parts = &answer[..];
            match job {
                Job::Group(job) => self.stage_group(job, &mut parts, &mut buffer),
                Job::Segment { assembly, segment, delta, setbacks } => {
                    let received = if answer.is_empty() { None } else { self.part(&mut parts) };
                    let stopped = self.work.progress.check().map_err(|_| Cause::Interrupted.into());
                    let filled = stopped.and_then(|()| {
                        assembly.fill(
                            &segment,
                            received.map(|part| (part, delta)),
                            &mut buffer,
                            self.work.progress,
                        )
                    });
                    if let Err(setback) = filled {
                        assembly.skip(&segment);
                        let _ = setbacks.try_send(setback);
                    }
                }
            }
        }
    }

    /// The next job and its answer, which is empty if it has none or the peer is gone.
    fn next(&self, jobs: &Mutex<Receiver<Job>>) -> Option<(Job, Bytes)> {
        let jobs = jobs.lock();
        let job = jobs.recv().ok()?;
        let answer = self.supplier.filter(|_| job.has_answer()).map(|supplier| supplier.answer());
        Some((
            job,
            answer.and_then(|answer| answer.map_err(|error| self.fail(error)).ok()).unwrap_or_default(),
        ))
    }

    fn part<'b>(&self, parts: &mut &'b [u8]) -> Option<&'b [u8]> {
        take_part(parts).map_err(|reason| self.fail(Error::Protocol(reason))).ok()?
    }

    fn stage_group(&self, job: GroupJob, parts: &mut &[u8], buffer: &mut Vec<u8>) {
        let GroupJob { share, ticket, site, hidden, heritage, drafts } = job;
        let placed = LazyCell::new(|| self.work.folder.root.descend(&site.path));
        let hidden = hidden.map(|path| share.batch.dir.descend(&path));
        let mut changes = Vec::with_capacity(drafts.len());
        for Draft { mut change, sources, attributes } in drafts {
            let mut whole = true;
            for (index, source) in sources {
                let received = matches!(source, Source::Remote(_)).then(|| self.part(parts)).flatten();
                let Action::Put { copy, slot, shown } = &mut change.actions[index] else { continue };
                let slot = slot.map(slot_name);
                let (dir, name) = match (&slot, &hidden) {
                    (Some(slot), _) => (Ok(&share.batch.dir), &slot[..]),
                    (None, Some(Ok(hidden))) => (Ok(hidden), change.name.as_bytes()),
                    (None, _) => (Err(Cause::Interrupted.into()), &[][..]),
                };
                let mode = if copy.is_some() { COPY_MODE } else { shown.version.mode };
                let replaces = copy.is_none() && change.record.value().and_then(Value::content).is_some();
                // If the old file cannot be read, it will not be replaced either.
                let kept = replaces
                    .then(|| Heritage::of_file(placed.as_ref().ok()?, change.name.as_bytes()).ok())
                    .flatten();
                let target = |dir| Target {
                    dir,
                    name,
                    mode,
                    heritage: kept.as_ref().unwrap_or(&heritage),
                    mtime: shown.value().content().map(|_| shown.version.mtime),
                };
                let staged = dir.and_then(|dir| {
                    let print = self.stage(&target(dir), shown.value(), source, received, buffer)?;
                    let staged = Shown::staged(shown.version.clone(), print, sys::now());
                    self.give(dir, name, staged, attributes.as_deref().filter(|_| copy.is_none()))
                });
                match staged {
                    Ok(staged) => *shown = staged,
                    Err(setback) => {
                        self.setbacks.lock().note(site.path.join(&change.name), shown.value(), setback);
                        whole = false;
                    }
                }
            }
            if whole {
                changes.push(change);
            }
        }
        self.work.progress.advance(changes.len() as u64, 0);
        share.batch.add(ticket, (site, changes));
    }

    /// Gives something staged its replicated attributes, before anyone can see it with others.
    pub fn give(
        &self,
        dir: &Dir,
        name: &[u8],
        mut shown: Shown,
        wanted: Option<&[Attribute]>,
    ) -> Result<Shown, Setback> {
        let Some(wanted) = wanted else { return Ok(shown) };
        match attributes::give(self.work.rules.attributes, (dir, name), &mut shown, wanted, false) {
            Ok(()) => Ok(shown),
            Err(cause) if *shown.value() == Value::Directory => {
                dir.remove_dir(name).map(|()| Err(cause.into()))?
            }
            Err(cause) => dir.remove_file(name).map(|()| Err(cause.into()))?,
        }
    }

    fn stage(
        &self,
        target: &Target<'_>,
        value: &Value,
        source: Source,
        received: Option<&[u8]>,
        buffer: &mut Vec<u8>,
    ) -> Result<Fingerprint, Setback> {
        let content = match value {
            Value::File(content) => *content,
            Value::Symlink(link) => return Ok(target.symlink(link)?),
            Value::Directory | Value::Tombstone => return Ok(target.write(&[])?),
        };
        buffer.clear();
        let (bytes, if_wrong) = match source {
            Source::Nothing => (&[][..], Cause::WrongBytes.into()),
            Source::Local(spot) => {
                read_whole(self.work, &spot, content, buffer).map_err(|_| Setback::Retry)?;
                (&buffer[..], Setback::Retry)
            }
            Source::Remote(None) => (received.ok_or(Cause::NotHeld)?, Cause::WrongBytes.into()),
            Source::Remote(Some((spot, old))) => {
                let (delta, mut base) = (received.ok_or(Cause::NotHeld)?, Vec::new());
                read_whole(self.work, &spot, old, &mut base).map_err(|_| Setback::Retry)?;
                expand(&base, delta, content.size, buffer)?;
                (&buffer[..], Setback::Retry)
            }
            Source::Assembled { assembly, repeats, setbacks, _permit } => {
                if let Some(setback) = setbacks.iter().reduce(|first, _| first) {
                    return Err(setback);
                }
                assembly.finish(&repeats, buffer, self.work.progress)?;
                return Ok(target.adopt(&assembly)?);
            }
        };
        if bytes.len() as u64 != content.size || digest_bytes(bytes).id != content.hash {
            return Err(if_wrong);
        }
        self.work.progress.advance(0, content.size);
        Ok(target.write(bytes)?)
    }
}

/// Appends a small file that should have `content`.
pub fn read_whole(work: &Work<'_>, spot: &Spot, content: Content, out: &mut Vec<u8>) -> io::Result<()> {
    sys::read_range(&work.folder.open_spot(spot)?, 0, content.size as usize, out)
}

pub fn expand(base: &[u8], delta: &[u8], len: u64, out: &mut Vec<u8>) -> Result<(), Setback> {
    delta::apply(base, delta, len as usize, out).map_err(|_| Setback::Retry)
}

/// Where one thing is staged. If that fails, nothing is left there: the directory may be about to be placed.
struct Target<'a> {
    dir: &'a Dir,
    name: &'a [u8],
    mode: u16,
    mtime: Option<Timestamp>,
    heritage: &'a Heritage,
}

impl Target<'_> {
    fn write(&self, bytes: &[u8]) -> io::Result<Fingerprint> {
        let file = self.dir.create_file(self.name, self.mode)?;
        let written = direct::write_whole(&file, bytes, || self.dir.open_direct(self.name));
        self.or_remove(written.and_then(|()| self.set_attributes(&file)))
    }

    fn adopt(&self, assembly: &Assembly) -> io::Result<Fingerprint> {
        assembly.area.rename(&assembly.name, self.dir, self.name)?;
        self.or_remove(self.set_attributes(&assembly.file))
    }

    fn symlink(&self, link: &[u8]) -> io::Result<Fingerprint> {
        self.dir.make_symlink(self.name, link)?;
        self.or_remove(self.heritage.bestow_on_link(self.dir, self.name).map(|stat| stat.print))
    }

    fn set_attributes(&self, file: &File) -> io::Result<Fingerprint> {
        self.mtime.map_or(Ok(()), |mtime| sys::set_mtime(file, mtime))?;
        self.heritage.bestow(file, self.mode).map(|stat| stat.print)
    }

    fn or_remove(&self, staged: io::Result<Fingerprint>) -> io::Result<Fingerprint> {
        staged.or_else(|error| self.dir.remove_file(self.name).and(Err(error)))
    }
}
