//! A bundle's content, where an apply can ask for it in any order. Only an index is in memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::BundleError;
use super::known::Cargo;
use super::open::out_of_place;
use super::record::{Item, Record};
use super::scraps::Scrap;
use super::seal::{Input, Key, Opener, decode, reading};
use super::volumes::Volumes;
use crate::dag::chunker::MIN_CHUNK;
use crate::dag::{Lists, Recipe, STATE_DIR};
use crate::error::Doing;
use crate::folder::checkout::LARGE_FILE;
use crate::folder::supply::{Piece, Request, Supplier, push_part};
use crate::folder::{Folder, Progress};
use crate::ledger::Content;
use crate::store::Store;
use crate::{Error, Result};

/// So much of a file is checked before anything is changed, and is then still in the page cache. Reading
/// more twice would double the time on a slow stick, so the rest is checked as it is used.
const CHECKED_AHEAD: u64 = 1 << 30;
/// A stream is kept on the disk in instalments of a quarter of the free space, up to this.
const MAX_INSTALMENT: u64 = 3 << 30;
/// An apply reads along the bundle, and goes back now and then for a duplicate.
const CACHED_BLOCKS: usize = 2;

/// Where a frame's bytes are.
#[derive(Clone, Copy)]
struct Frame {
    number: u64,
    offset: u64,
    len: usize,
}

/// Sorts the frames that follow a snapshot, and keeps those of a stream.
struct Stocker<'a, 'b> {
    opener: &'a mut Opener<'b>,
    /// With its length.
    spool: Option<(File, u64)>,
    sealed: Vec<u8>,
}

impl Stocker<'_, '_> {
    /// Returns whether the frame's bytes were read.
    fn next(&mut self, may_skip: bool) -> Result<(Frame, bool)> {
        let len = self.opener.frame_len()?;
        let mut frame = Frame { number: self.opener.frames - 1, offset: self.opener.bytes, len };
        if may_skip && matches!(self.opener.input, Input::Files(_)) && frame.offset > CHECKED_AHEAD {
            self.opener.bytes += len as u64;
            return Ok((frame, false));
        }
        self.opener.read(len, &mut self.sealed)?;
        if let Some((spool, end)) = &mut self.spool {
            spool.write_all_at(&self.sealed, *end).doing(|| "keep the bundle's content")?;
            frame.offset = std::mem::replace(end, *end + len as u64);
        }
        Ok((frame, true))
    }

    fn record(&mut self) -> Result<(Frame, Record)> {
        let (frame, _) = self.next(false)?;
        Ok((frame, decode(&self.opener.key.expand(frame.number, &mut self.sealed)?)?))
    }

    fn block(&mut self) -> Result<Frame> {
        let (frame, was_read) = self.next(true)?;
        if was_read {
            self.opener.key.open(frame.number, &mut self.sealed)?;
        }
        Ok(frame)
    }
}

/// Checks the rest of a bundle whose content is not to be taken.
pub fn skim(opener: &mut Opener<'_>, progress: &Progress) -> Result<()> {
    let mut stocker = Stocker { opener, spool: None, sealed: Vec::new() };
    loop {
        progress.check()?;
        match stocker.record()?.1 {
            Record::Recipe { .. } => {}
            Record::Block(_) => _ = stocker.block()?,
            Record::End => return stocker.opener.check_end(),
            _ => return Err(out_of_place()),
        }
    }
}

#[derive(Default)]
struct Index {
    /// Each block's table and bytes.
    blocks: Vec<[Frame; 2]>,
    /// The top half of each small file's id, with its block, in order.
    small: Vec<(u32, u32)>,
    /// From a file's id and the start of a run, to its end and its block.
    runs: BTreeMap<(u64, u64), (u64, u32)>,
    recipes: HashMap<u64, Vec<Frame>>,
}

fn top_half(id: u64) -> u32 {
    (id >> 32) as u32
}

impl Index {
    fn add_block(&mut self, items: &[Item], frames: [Frame; 2]) {
        let block = self.blocks.len() as u32;
        self.blocks.push(frames);
        for &Item { id, offset, len } in items {
            match offset {
                Some(start) => drop(self.runs.insert((id, start), (start.saturating_add(len.into()), block))),
                None => self.small.push((top_half(id), block)),
            }
        }
    }

    /// The start of the run that has this byte, and its block.
    fn run_at(&self, id: u64, offset: u64) -> Option<(u64, u32)> {
        let (&(_, start), &(end, block)) = self.runs.range((id, 0)..=(id, offset)).next_back()?;
        (offset < end).then_some((start, block))
    }

    fn blocks_for_small(&self, id: u64) -> impl Iterator<Item = u32> {
        let first = self.small.partition_point(|&(half, _)| half < top_half(id));
        self.small[first..].iter().take_while(move |(half, _)| *half == top_half(id)).map(|&(_, block)| block)
    }
}

/// A block that has been expanded.
struct Block {
    number: u32,
    /// From an item's id and offset to where it is in the bytes.
    items: HashMap<(u64, Option<u64>), (usize, usize)>,
    bytes: Vec<u8>,
}

impl Block {
    fn item(&self, id: u64, offset: Option<u64>) -> Option<&[u8]> {
        self.items.get(&(id, offset)).and_then(|&(start, end)| self.bytes.get(start..end))
    }
}

pub struct Shelf<'a> {
    store: &'a Store,
    source: Option<(Volumes, Arc<Key>)>,
    index: Index,
    /// The latest first.
    cache: Mutex<VecDeque<Block>>,
    /// Those of the last file that was asked about. A huge one takes many requests.
    lists: Mutex<Option<(Content, Lists)>>,
    requests: (Sender<Request>, Receiver<Request>),
    /// Whether the bundle ends with this.
    pub is_last: bool,
}

impl<'a> Shelf<'a> {
    pub fn empty(store: &'a Store) -> Self {
        let (index, cache, lists) = Default::default();
        Self {
            store,
            source: None,
            index,
            cache,
            lists,
            requests: crossbeam_channel::unbounded(),
            is_last: true,
        }
    }

    /// Reads the rest of a bundle, or the next instalment of a stream, and notes its `cargo`.
    pub fn stock(
        opener: &mut Opener<'_>,
        folder: &'a Folder,
        progress: &Progress,
        cargo: &mut Cargo,
    ) -> Result<Self> {
        let (volumes, spool) = match &opener.input {
            Input::Files(volumes) => volumes.try_clone().map(|volumes| (volumes, None)),
            Input::Stream(_) => tempfile::tempfile_in(folder.path.join(STATE_DIR))
                .and_then(|file| Ok((Volumes::single(file.try_clone()?, u64::MAX), Some((file, 0))))),
        }
        .doing(|| "keep the bundle's content")?;
        let room = folder.root.space().map_or(0, |space| space.available / 4).min(MAX_INSTALMENT);
        let (key, mut index, mut ids) = (opener.key.clone(), Index::default(), Vec::new());
        let mut stocker = Stocker { opener, spool, sealed: Vec::new() };
        let is_last = loop {
            progress.check()?;
            match stocker.record()? {
                (frame, Record::Recipe { id, .. }) => {
                    ids.push(id);
                    index.recipes.entry(id).or_default().push(frame);
                }
                (table, Record::Block(items)) => {
                    ids.extend(items.iter().map(|item| item.id));
                    index.add_block(&items, [table, stocker.block()?]);
                    if stocker.spool.as_ref().is_some_and(|(_, len)| *len > room) {
                        break false;
                    }
                }
                (_, Record::End) => break stocker.opener.check_end().map(|()| true)?,
                _ => return Err(out_of_place()),
            }
        };
        index.small.sort_unstable();
        cargo.finished.add(&ids.into());
        Ok(Self { source: Some((volumes, key)), index, is_last, ..Self::empty(&folder.store) })
    }

    /// Whether some of `content` may be here.
    pub fn has(&self, content: Content) -> bool {
        let (id, index) = (content.hash.short(), &self.index);
        index.blocks_for_small(id).next().is_some()
            || index.runs.range((id, 0)..(id, u64::MAX)).next().is_some()
    }

    fn expand(&self, Frame { number, offset, len }: Frame, buffer: Vec<u8>) -> Result<Vec<u8>> {
        let ((volumes, key), mut sealed) = (self.source.as_ref().ok_or(BundleError::CutShort)?, vec![0; len]);
        reading(volumes.read_exact_at(&mut sealed, offset))?;
        key.expand_into(number, &mut sealed, buffer)
    }

    fn with_block<T>(&self, number: u32, look: impl FnOnce(&Block) -> T) -> Result<T> {
        let mut cache = self.cache.lock();
        let cached = cache.iter().position(|block| block.number == number).and_then(|at| cache.remove(at));
        // All workers wait for this, so the oldest block's pages are used again rather than mapped afresh.
        let spare = cache.remove(CACHED_BLOCKS - 1).map(|oldest| oldest.bytes).unwrap_or_default();
        let block = cached.map_or_else(|| self.read_block(number, spare), Ok)?;
        let seen = look(&block);
        cache.push_front(block);
        Ok(seen)
    }

    fn read_block(&self, number: u32, buffer: Vec<u8>) -> Result<Block> {
        let [table, bytes] = self.index.blocks[number as usize];
        let table = if let Record::Block(items) = decode(&self.expand(table, Vec::new())?)? {
            items
        } else {
            Vec::new()
        };
        let placed = table.iter().scan(0, |end: &mut usize, item| {
            let start = std::mem::replace(end, end.saturating_add(item.len as usize));
            Some(((item.id, item.offset), (start, *end)))
        });
        Ok(Block { number, items: placed.collect(), bytes: self.expand(bytes, buffer)? })
    }

    /// Appends a piece. Returns false if some of it is not here.
    fn read(&self, piece: &Piece, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        if self.copy(piece, out)? {
            return Ok(true);
        }
        out.truncate(start);
        // Of a large file, only what is here is asked for.
        let is_small = piece.offset == 0 && piece.len <= LARGE_FILE;
        let whole = if is_small { self.piece_together(piece.version, piece.len)? } else { None };
        Ok(whole.map(|bytes| out.extend(bytes)).is_some())
    }

    /// Adds what is here of a small file to what earlier trips brought. Returns it if that is all.
    fn piece_together(&self, id: u64, size: u64) -> Result<Option<Vec<u8>>> {
        let mut runs = self.index.runs.range((id, 0)..(id, size)).peekable();
        if runs.peek().is_none() {
            return Ok(None);
        }
        let earlier = Scrap::read(&self.store.view()?, id)?.filter(|it| it.bytes.len() as u64 == size);
        let mut scrap = earlier.unwrap_or_else(|| Scrap::new(size));
        for (&(_, start), &(_, block)) in runs {
            self.with_block(block, |block| {
                scrap.add(start, block.item(id, Some(start)).unwrap_or_default())
            })?;
        }
        scrap.keep(self.store, id)?;
        Ok(scrap.missing.is_empty().then_some(scrap.bytes))
    }

    fn copy(
        &self,
        &Piece { version: id, mut offset, mut len, .. }: &Piece,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let mut copy = |item: Option<&[u8]>, from: u64, len: u64| {
            let bytes = item.and_then(|item| item.get(from as usize..)).unwrap_or_default();
            let bytes = &bytes[..len.min(bytes.len() as u64) as usize];
            out.extend_from_slice(bytes);
            bytes.len() as u64
        };
        for block in self.index.blocks_for_small(id) {
            match self.with_block(block, |block| copy(block.item(id, None), offset, len))? {
                0 => continue,
                copied => return Ok(copied == len),
            }
        }
        while let Some((start, block)) = self.index.run_at(id, offset).filter(|_| len > 0) {
            match self.with_block(block, |block| copy(block.item(id, Some(start)), offset - start, len))? {
                0 => break,
                copied => (offset, len) = (offset + copied, len - copied),
            }
        }
        Ok(len == 0)
    }

    fn read_lists(&self, content: Content) -> Result<Lists> {
        let mut all = Vec::new();
        for &frame in self.index.recipes.get(&content.hash.short()).into_iter().flatten() {
            if let Record::Recipe { mut chunks, .. } = decode(&self.expand(frame, Vec::new())?)? {
                all.append(&mut chunks);
            }
            if all.len() as u64 > content.size / MIN_CHUNK as u64 + 1 {
                return Err(Error::protocol("a recipe in its bundle is longer than its file"));
            }
        }
        Ok(Recipe::from_chunks(all).map(|recipe| recipe.lists()).unwrap_or_default())
    }
}

impl Supplier for Shelf<'_> {
    fn ask(&self, request: Request) -> Result<()> {
        self.requests.0.send(request).map_err(|_| Error::Cancelled)
    }

    fn answer(&self) -> Result<Bytes> {
        let (mut answer, absent) = (Vec::new(), || io::Error::from(io::ErrorKind::NotFound));
        match self.requests.1.recv().map_err(|_| Error::Cancelled)? {
            Request::Pieces { pieces, .. } => {
                answer.reserve(pieces.iter().map(|piece| piece.len as usize + 4).sum());
                for piece in &pieces {
                    let mut found = Ok(false);
                    push_part(&mut answer, |out| {
                        found = self.read(piece, out);
                        if matches!(found, Ok(true)) { Ok(()) } else { Err(absent()) }
                    });
                    found?;
                }
            }
            Request::Lists { content, lists: wanted, .. } => {
                let mut last = self.lists.lock();
                let (_, lists) = match &mut *last {
                    Some(last) if last.0 == content => last,
                    last => last.insert((content, self.read_lists(content)?)),
                };
                for hash in &wanted {
                    push_part(&mut answer, |out| out.write_all(lists.get(hash).ok_or_else(absent)?));
                }
            }
        }
        Ok(answer.into())
    }

    fn is_local(&self) -> bool {
        true
    }

    fn is_sparing(&self) -> bool {
        true
    }

    fn may_have(&self, content: Content, offset: u64) -> bool {
        self.index.run_at(content.hash.short(), offset).is_some()
    }
}
