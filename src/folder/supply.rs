//! Requests for content, and answering them from the folder. Only files that the checkout records,
//! or that are carried for others, are ever read on a peer's word. Nothing is checked here: the receiver checks every byte.

use std::fs::File;
use std::io;

use bytes::Bytes;

use super::apply::partial_name;
use super::checkout::{self, Finder};
pub use super::sequence::{push_part, take_part};
use super::spot::{Area, Spot};
use super::sys::{self, Dir};
use super::{Folder, joined};
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::delta::{self, Signature};
use crate::dag::{Hash, Lists, Name, Recipe, RelPath, digest};
use crate::ledger::{Content, Entry, Value};
use crate::store::View;
use crate::{Error, Result};

/// The most content that one request may ask for.
pub const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// The most pieces or lists in one request.
pub const MAX_REQUEST_PARTS: usize = 1024;

/// Some bytes of the version of `name` whose hash starts with `version`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub name: Name,
    pub version: u64,
    pub offset: u64,
    pub len: u64,
    /// Describes bytes that the asker has. If set, the answer is a delta against them.
    pub base: Option<Signature>,
}
cbor_struct!(Piece { name, version, offset, len, base });

impl Piece {
    pub fn new(name: Name, of: Content, offset: u64, len: u64) -> Self {
        Self { name, version: of.hash.short(), offset, len, base: None }
    }
}

/// The answer has one part for each piece or list, in order. A part that is not held is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Pieces { dir: RelPath, pieces: Vec<Piece> },
    Lists { path: RelPath, content: Content, lists: Vec<Hash> },
}
cbor_enum!(Request { 0 => Pieces { dir, pieces }, 1 => Lists { path, content, lists } });

/// A peer, as the apply sees it. Requests may run far ahead of their answers.
pub trait Supplier: Sync {
    fn ask(&self, request: Request) -> Result<()>;

    /// The answer to the oldest request that is not answered yet.
    fn answer(&self) -> Result<Bytes>;

    /// Whether sending bytes is cheaper than working out a delta.
    fn is_local(&self) -> bool;

    /// Whether that is so for small files, at least for now.
    fn has_ample_link(&self) -> bool {
        false
    }

    /// Whether it has left out the content that it takes to be at home here, as a bundle does.
    fn is_sparing(&self) -> bool {
        false
    }

    /// False if it is known to lack the chunk at `offset` of a large file.
    fn may_have(&self, _content: Content, _offset: u64) -> bool {
        true
    }

    /// Whether it is known to leave out this version of `path`, so that asking would be in vain.
    fn omits(&self, _path: &RelPath, _entry: &Entry, _content: Content) -> bool {
        false
    }

    /// False if it [`omits`](Self::omits) nothing.
    fn may_omit(&self) -> bool {
        false
    }

    /// Says about how much will be asked for, so that the peer can show the time left.
    fn announce(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
}

/// Sends `requests`, and gives each answer to `take` with the index of its request.
pub fn exchange(
    supplier: &dyn Supplier,
    requests: Vec<Request>,
    mut take: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    /// Well within what a peer lets wait.
    const AT_ONCE: usize = 4096;
    let (count, mut requests) = (requests.len(), requests.into_iter());
    // Answers must be taken while requests go out, or two peers could wait on each other's buffers.
    (0..count).step_by(AT_ONCE).try_for_each(|first| {
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| requests.by_ref().take(AT_ONCE).try_for_each(|it| supplier.ask(it)));
            let mut outcome = Ok(());
            for index in first..count.min(first + AT_ONCE) {
                let answer = supplier.answer()?;
                outcome = outcome.and_then(|()| take(index, &answer));
            }
            outcome.and(joined(asking))
        })
    })
}

/// Answers one peer's requests.
#[derive(Default)]
pub struct Provider {
    /// For the directory of the last request.
    last: Option<(RelPath, View, Finder, io::Result<Dir>)>,
    lists: Option<(Hash, Lists)>,
    buffer: Vec<u8>,
}

impl Provider {
    /// Appends the answer to `out`. Returns how many bytes of files it covers.
    pub fn answer(&mut self, folder: &Folder, request: &Request, out: &mut Vec<u8>) -> Result<u64> {
        match request {
            Request::Pieces { dir, pieces } => {
                let total = pieces.iter().fold(0, |total, piece| piece.len.saturating_add(total));
                if total > MAX_REQUEST_BYTES || pieces.len() > MAX_REQUEST_PARTS {
                    return Err(Error::protocol("a request asks for too much at once"));
                }
                out.reserve(total as usize + 4 * pieces.len());
                for piece in pieces {
                    let file = self.open(folder, dir, &piece.name, piece.version, |content| {
                        piece.offset.saturating_add(piece.len) <= content.size
                    })?;
                    push_part(out, |out| self.read(&file?, piece, out));
                }
                Ok(total)
            }
            Request::Lists { path, content, lists } => {
                let (dir, name) = path
                    .split()
                    .filter(|_| lists.len() <= MAX_REQUEST_PARTS)
                    .ok_or(Error::protocol("a request for chunk lists is malformed"))?;
                if self.lists.as_ref().is_none_or(|(hash, _)| *hash != content.hash) {
                    let file =
                        self.open(folder, &dir, &name, content.hash.short(), |held| held == *content)?;
                    let recipe =
                        file.ok().map(|file| recipe_of(&folder.store.view()?, *content, || Ok(file)));
                    self.lists = recipe.transpose()?.flatten().map(|recipe| (content.hash, recipe.lists()));
                }
                for hash in lists {
                    let list = self
                        .lists
                        .as_ref()
                        .and_then(|(_, lists)| lists.get(hash))
                        .ok_or(io::ErrorKind::NotFound);
                    push_part(out, |out| io::Write::write_all(out, list?));
                }
                Ok(0)
            }
        }
    }

    /// Opens the place of `name` that shows a content whose hash starts with `version`, and that `fits`.
    fn open(
        &mut self,
        folder: &Folder,
        dir: &RelPath,
        name: &Name,
        version: u64,
        fits: impl Fn(Content) -> bool,
    ) -> Result<io::Result<File>> {
        let wanted = |content: Content| content.hash.short() == version && fits(content);
        let (_, view, finder, opened) = match &mut self.last {
            Some(last) if last.0 == *dir => last,
            last => {
                last.insert((dir.clone(), folder.store.view()?, Finder::default(), folder.root.descend(dir)))
            }
        };
        let place = finder.find(view, dir, name)?.filter(|record| !record.is_ignored()).and_then(|record| {
            record
                .places()
                .find(|(_, shown)| shown.value().content().is_some_and(wanted))
                .map(|(copy, _)| copy)
        });
        Ok(match (place, opened) {
            (Some(None), Ok(opened)) => opened.open_file(name.as_bytes()),
            (Some(copy), _) => folder.open_spot(&Spot::of(dir, name, copy)),
            (None, _) => match twin(view, version, wanted)? {
                Some(spot) => folder.open_spot(&spot),
                None => open_carried(folder, view, &dir.join(name), wanted)?,
            },
        })
    }

    fn read(&mut self, file: &File, piece: &Piece, out: &mut Vec<u8>) -> io::Result<()> {
        let Some(base) = &piece.base else {
            return sys::read_once(file, piece.offset, piece.len as usize, out);
        };
        self.buffer.clear();
        sys::read_once(file, piece.offset, piece.len as usize, &mut self.buffer)?;
        delta::encode(base, &self.buffer, out);
        Ok(())
    }
}

/// Another place that shows a large file. It is asked for under only one of its paths, which may be left
/// out here.
fn twin(view: &View, version: u64, wanted: impl Fn(Content) -> bool) -> Result<Option<Spot>> {
    for (content, path) in checkout::large_files(view, &version.to_be_bytes())? {
        let record = checkout::record(view, &path)?;
        if let Some((dir, name)) = path.split().filter(|_| wanted(content) && !record.is_ignored()) {
            return Ok(Spot::showing(&dir, &name, &record, content));
        }
    }
    Ok(None)
}

fn open_carried(
    folder: &Folder,
    view: &View,
    path: &RelPath,
    wanted: impl Fn(Content) -> bool,
) -> Result<io::Result<File>> {
    let not_found = || Err(io::ErrorKind::NotFound.into());
    let Ok(cargo) = folder.area(&RelPath::ROOT, Area::Cargo) else { return Ok(not_found()) };
    let live = view.tree().entry(path)?.values().filter_map(Value::content).find(|&it| wanted(it));
    Ok(live.map_or_else(not_found, |it| cargo.open_file(&partial_name(it.hash))))
}

/// The stored recipe of `content`, or else that of the file that `open` gives, if it has that content.
pub fn recipe_of(
    view: &View,
    content: Content,
    open: impl FnOnce() -> io::Result<File>,
) -> Result<Option<Recipe>> {
    let compute = || {
        let read = digest(&open().ok()?, content.size, &|_| ()).ok()?;
        read.recipe.filter(|_| read.id == content.hash)
    };
    Ok(checkout::recipe(view, content.hash)?.or_else(compute))
}
