//! Turning the content that is due into frames, on all cores. It goes in the order in which an apply asks
//! for it, so that a reader expands each block once, and similar files are compressed together.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::due::Due;
use super::record::{Item, Record};
use super::seal::Squeezer;
use crate::dag::{Cbor, Hash, Name, RelPath, digest_bytes};
use crate::folder::checkout::{Finder, LARGE_FILE};
use crate::folder::spot::Spot;
use crate::folder::supply::recipe_of;
use crate::folder::sys::{self, Dir, Fingerprint};
use crate::folder::{Cause, Folder, Problem, joined};
use crate::ledger::{Content, Entry, Link, Position, Value, deeper, leaves};
use crate::store::View;
use crate::{Error, Result};

/// Blocks of this size compress source code within 1% of one long stream.
pub const BLOCK_BYTES: u64 = 2 << 20;
/// A small file that would fill more blocks than this goes in pieces, so that little room is no bar to it.
const WHOLE_BLOCKS: u64 = 4;
const BLOCK_PIECES: usize = 4096;
const CHUNKS_PER_RECORD: usize = 16 << 10;
/// As many names as the apply sorts at a time.
const SLICE: usize = 1024;
const MAX_WORKERS: usize = 8;

/// A file here that shows some content.
struct Source {
    path: RelPath,
    spot: Spot,
    content: Content,
    /// While the file has this fingerprint, its bytes need no checking.
    print: Option<Fingerprint>,
}

/// A small file or some of it, or one chunk of a large one.
struct Piece {
    source: Arc<Source>,
    offset: u64,
    len: u64,
    hash: Hash,
}

#[derive(Default)]
struct Job {
    /// Instead of pieces.
    recipe: Option<Record>,
    pieces: Vec<Piece>,
    bytes: u64,
    finishes: Vec<u64>,
}

/// Compressed frames that go into a bundle together, or not at all.
#[derive(Default)]
pub struct Load {
    pub frames: Vec<Vec<u8>>,
    /// The bytes of files in it.
    pub bytes: u64,
    /// The content of which nothing more is due after this.
    pub finishes: Vec<u64>,
    /// The file that it ends within, and where.
    pub reaches: Option<(u64, u64)>,
    /// The content that could not be read.
    pub failed: Vec<(u64, Problem)>,
}

/// Hands `stow` one load after another, of about `block_bytes` each, until it returns false.
/// Returns whether it has had them all.
pub fn pack(
    folder: &Folder,
    view: &View,
    due: &Due,
    block_bytes: u64,
    mut stow: impl FnMut(Load) -> Result<bool>,
) -> Result<bool> {
    if due.ids.is_empty() {
        return Ok(true);
    }
    let workers = rayon::current_num_threads().min(MAX_WORKERS);
    let (jobs, to_do) = crossbeam_channel::bounded(workers);
    let (turns, in_turn) = crossbeam_channel::bounded::<Receiver<Result<Load>>>(2 * workers);
    std::thread::scope(|scope| {
        for to_do in std::iter::repeat_n(to_do, workers) {
            scope.spawn(move || work_on(folder, to_do));
        }
        let planning = scope.spawn(move || {
            let (planned, finder, open) = (vec![false; due.ids.len()], Finder::default(), Job::default());
            let mut planner = Planner {
                folder,
                view,
                due,
                block_bytes,
                planned,
                finder,
                cargo: folder.cargo(),
                open,
                jobs,
                turns,
            };
            planner.directory(&RelPath::ROOT, view.state.ledger.root.as_ref())?;
            planner.close_block()
        });
        // Leaving this loop hangs up on the planner, which hangs up on the workers.
        for turn in in_turn {
            if !stow(turn.recv().map_err(|_| Error::Cancelled)??)? {
                return Ok(false);
            }
        }
        joined(planning).map(|()| true)
    })
}

struct Planner<'a> {
    folder: &'a Folder,
    view: &'a View,
    due: &'a Due,
    block_bytes: u64,
    /// For each id that is due.
    planned: Vec<bool>,
    finder: Finder,
    /// What is carried for others.
    cargo: BTreeSet<u64>,
    open: Job,
    jobs: Sender<(Job, Sender<Result<Load>>)>,
    turns: Sender<Receiver<Result<Load>>>,
}

impl Planner<'_> {
    fn directory(&mut self, dir: &RelPath, link: Option<&Link>) -> Result<()> {
        let (mut slice, mut below) = (Vec::new(), Vec::new());
        leaves(self.view, &Position::of(dir.clone()), link, &mut |_, entries| {
            for (name, mut entry) in entries {
                below.extend(entry.child.take().map(|child| (name.clone(), child)));
                slice.push((name, entry));
            }
            if slice.len() < SLICE { Ok(()) } else { self.slice(dir, std::mem::take(&mut slice)) }
        })?;
        self.slice(dir, slice)?;
        below.sort_by(|a, b| a.0.cmp(&b.0));
        below.iter().try_for_each(|(name, link)| deeper(|| self.directory(&dir.join(name), Some(link))))
    }

    fn slice(&mut self, dir: &RelPath, mut entries: Vec<(Name, Entry)>) -> Result<()> {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, entry) in &entries {
            for content in entry.register.values().filter_map(Value::content) {
                if let Some(rank) =
                    self.due.ids.rank(content.hash.short()).filter(|&rank| !self.planned[rank])
                    && let Some(source) = self.source(dir, name, content)?
                {
                    self.planned[rank] = true;
                    self.file(Arc::new(source))?;
                }
            }
        }
        Ok(())
    }

    fn source(&mut self, dir: &RelPath, name: &Name, content: Content) -> Result<Option<Source>> {
        let record = self.finder.find(self.view, dir, name)?.filter(|record| !record.is_ignored());
        let mut places = record.iter().flat_map(|record| record.places());
        let shown =
            places.find(|(_, shown)| shown.value().content() == Some(content)).map(|(copy, shown)| Source {
                path: dir.join(name),
                spot: Spot::of(dir, name, copy),
                content,
                print: shown.trusted.then_some(shown.print),
            });
        let carried =
            || Source { path: dir.join(name), spot: Spot::in_cargo(content.hash), content, print: None };
        Ok(shown.or_else(|| self.cargo.contains(&content.hash.short()).then(carried)))
    }

    fn file(&mut self, source: Arc<Source>) -> Result<()> {
        let Content { hash, size } = source.content;
        if size > LARGE_FILE {
            return self.large_file(source);
        }
        let stretches = self.due.stretches.get(&hash.short());
        let is_cut = stretches.is_some() || size > WHOLE_BLOCKS * self.block_bytes;
        // If it cannot be read, a worker will say why.
        if let Some(bytes) = is_cut.then(|| self.read_small(&source)).flatten() {
            // A reader's stretches may overlap, or end past the file.
            let mut offset = 0;
            for &(start, end) in stretches.unwrap_or(&vec![(0, size)]) {
                offset = offset.max(start);
                while offset < end.min(size) {
                    let len = self.block_bytes.min(end.min(size) - offset);
                    let hash = digest_bytes(&bytes[offset as usize..][..len as usize]).id;
                    self.add(Piece { source: source.clone(), offset, len, hash })?;
                    offset += len;
                }
            }
        } else {
            self.add(Piece { source, offset: 0, len: size, hash })?;
        }
        self.open.finishes.push(hash.short());
        Ok(())
    }

    fn read_small(&self, Source { spot, content, .. }: &Source) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        sys::read_range(&self.folder.open_spot(spot).ok()?, 0, content.size as usize, &mut bytes).ok()?;
        (digest_bytes(&bytes).id == content.hash).then_some(bytes)
    }

    /// Zeros and repeated chunks are left out: the recipe tells the reader of those.
    fn large_file(&mut self, source: Arc<Source>) -> Result<()> {
        let (content, id) = (source.content, source.content.hash.short());
        let Some(recipe) = recipe_of(self.view, content, || self.folder.open_spot(&source.spot))? else {
            return Ok(());
        };
        for chunks in recipe.chunks().chunks(CHUNKS_PER_RECORD) {
            self.send(Job {
                recipe: Some(Record::Recipe { id, chunks: chunks.to_vec() }),
                ..Job::default()
            })?;
        }
        let is_due = |offset| {
            self.due.stretches.get(&id).is_none_or(|due| {
                due.get(due.partition_point(|&(_, end)| end <= offset))
                    .is_some_and(|&(start, _)| start <= offset)
            })
        };
        let mut seen = HashSet::new();
        for (offset, chunk) in recipe.placed() {
            if let Some(hash) = chunk.hash.filter(|hash| seen.insert(hash.short()) && is_due(offset)) {
                self.add(Piece { source: source.clone(), offset, len: chunk.len, hash })?;
            }
        }
        self.open.finishes.push(id);
        Ok(())
    }

    fn add(&mut self, piece: Piece) -> Result<()> {
        if self.open.bytes + piece.len > self.block_bytes || self.open.pieces.len() >= BLOCK_PIECES {
            self.close_block()?;
        }
        self.open.bytes += piece.len;
        self.open.pieces.push(piece);
        Ok(())
    }

    fn close_block(&mut self) -> Result<()> {
        let job = std::mem::take(&mut self.open);
        if job.pieces.is_empty() && job.finishes.is_empty() { Ok(()) } else { self.send(job) }
    }

    fn send(&self, job: Job) -> Result<()> {
        let (done, turn) = crossbeam_channel::bounded(1);
        self.turns.send(turn).ok().and_then(|()| self.jobs.send((job, done)).ok()).ok_or(Error::Cancelled)
    }
}

fn work_on(folder: &Folder, jobs: Receiver<(Job, Sender<Result<Load>>)>) {
    let mut worker = Squeezer::new().map(|squeezer| Worker { folder, squeezer, block: Vec::new() });
    for (job, done) in jobs {
        let _ = done.send(worker.as_mut().map_err(|_| Error::Cancelled).and_then(|worker| worker.load(job)));
    }
}

struct Worker<'a> {
    folder: &'a Folder,
    squeezer: Squeezer,
    block: Vec<u8>,
}

impl Worker<'_> {
    fn load(&mut self, Job { recipe, pieces, bytes, finishes }: Job) -> Result<Load> {
        let mut load = Load { bytes, finishes, ..Load::default() };
        let items = self.read_all(&pieces, &mut load.failed);
        load.reaches = items.last().and_then(|item| Some((item.id, item.offset? + u64::from(item.len))));
        if let Some(recipe) = recipe {
            load.frames = vec![self.squeezer.squeeze(&recipe.encode())?];
        } else if !items.is_empty() {
            let table = self.squeezer.squeeze(&Record::Block(items).encode())?;
            load.frames = vec![table, self.squeezer.squeeze(&self.block)?];
        }
        Ok(load)
    }

    /// Fills the block, leaving out what cannot be read or has changed since the scan.
    fn read_all(&mut self, pieces: &[Piece], failed: &mut Vec<(u64, Problem)>) -> Vec<Item> {
        let (mut items, mut dir) = (Vec::new(), None);
        self.block.clear();
        for pieces in pieces.chunk_by(|a, b| Arc::ptr_eq(&a.source, &b.source)) {
            let (source, start) = (&*pieces[0].source, self.block.len());
            let id = source.content.hash.short();
            match self.open(&source.spot, &mut dir).map_err(cause).and_then(|file| self.read(&file, pieces)) {
                Ok(()) => items.extend(pieces.chunk_by(|a, b| a.offset + a.len == b.offset).map(|run| {
                    Item {
                        id,
                        offset: (source.content.size > LARGE_FILE || run[0].len < source.content.size)
                            .then_some(run[0].offset),
                        len: run.iter().map(|piece| piece.len as u32).sum(),
                    }
                })),
                Err(cause) => {
                    self.block.truncate(start);
                    failed.push((id, Problem { path: source.path.clone(), cause }));
                }
            }
        }
        items
    }

    /// `last` keeps the directory open for the next file.
    fn open<'s>(&self, spot: &'s Spot, last: &mut Option<(&'s Spot, Dir)>) -> io::Result<File> {
        let (_, dir) = match last {
            Some(last) if (&last.0.dir, last.0.area) == (&spot.dir, spot.area) => last,
            last => last.insert((spot, self.folder.dir_of(spot)?)),
        };
        dir.open_file(spot.name.as_bytes())
    }

    fn read(&mut self, file: &File, pieces: &[Piece]) -> Result<(), Cause> {
        let start = self.block.len();
        for piece in pieces {
            sys::read_once(file, piece.offset, piece.len as usize, &mut self.block).map_err(cause)?;
        }
        if Some(sys::stat(file).map_err(cause)?.print) == pieces[0].source.print {
            return Ok(());
        }
        let mut bytes = &self.block[start..];
        let is_right = |it: &Piece| {
            bytes.split_off(..it.len as usize).is_some_and(|read| digest_bytes(read).id == it.hash)
        };
        if pieces.iter().all(is_right) { Ok(()) } else { Err(Cause::Changed) }
    }
}

fn cause(error: io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => Cause::Changed,
        _ => Cause::unreadable(error),
    }
}
