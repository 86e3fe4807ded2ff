//! What an index says, apart from its cache of `stat` results. See gitformat-index(5).
//!
//! That cache fits only one machine, so a mere `git status` rewrites the index on every replica.

use std::io::{self, BufRead, BufReader, Read, Seek};

use xxhash_rust::xxh3::Xxh3;

use super::layout::{Inside, Locator};
use crate::causal::Dot;
use crate::dag::{Name, RelPath};
use crate::folder::record::{Record, Shown};
use crate::folder::sys::{self, Dir};
use crate::ledger::Register;

/// In an entry's flags: two more bytes of them follow.
const EXTENDED: u16 = 0x4000;
/// In an entry's flags: the length of its path, or this if it is longer.
const PATH_LENGTH: u16 = 0xfff;

/// Git makes these afresh from the rest of a repository, or at each fetch, so one version is as good as another.
pub(super) const DERIVED: [&[u8]; 4] =
    [b"FETCH_HEAD", b"info/refs", b"objects/info/commit-graph", b"objects/info/packs"];

/// Gives a gist to an index or a derived file that `dot` has just written. `before` is its register from
/// before that.
pub fn note_gist(
    root: &Dir,
    (dir, name): (&RelPath, &Name),
    [old, new]: [&Record; 2],
    before: &Register,
    register: &mut Register,
    dot: Dot,
) {
    let could_be = name.as_bytes() == b"index" || DERIVED.iter().any(|path| path.ends_with(name.as_bytes()));
    let is_written = |shown: &&Shown| register.writes().any(|write| write == (shown.value(), dot));
    let Some(shown) = new.main.as_ref().filter(|_| could_be).filter(is_written) else { return };
    let sum = match Locator::default().on_disk(root, dir, name).as_ref().map(Inside::own_path) {
        Some(b"index") => read_index(root, dir, shown),
        path => path.filter(|path| DERIVED.contains(path)).map(|_| 0),
    };
    if let Some(sum) = sum {
        register.write_gist(dot, shown.value(), sum, old.value().and_then(|old| before.gist_of(old)));
    }
}

fn read_index(root: &Dir, dir: &RelPath, shown: &Shown) -> Option<u64> {
    let mut file = BufReader::new(root.descend(dir).and_then(|dir| dir.open_file(b"index")).ok()?);
    let sum = [20, 32].into_iter().find_map(|id_len| meaning(&mut file, shown.print.size, id_len).ok());
    sum.filter(|_| sys::stat(file.get_ref()).is_ok_and(|stat| stat.print == shown.print))
}

/// Sums up the paths, modes, ids and flags. It fails if the ids are not `id_len` bytes long.
fn meaning(file: &mut (impl BufRead + Seek), size: u64, id_len: usize) -> io::Result<u64> {
    let unless = |holds: bool| if holds { Ok(()) } else { Err(io::Error::from(io::ErrorKind::InvalidData)) };
    file.rewind()?;
    let (mut input, mut sum) = (file.take(size.saturating_sub(id_len as u64)), Xxh3::new());
    let (signature, version) = (next::<4>(&mut input)?, u32::from_be_bytes(next(&mut input)?));
    unless(&signature == b"DIRC" && (2..=4).contains(&version))?;
    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes(next(&mut input)?) {
        let (stat, id) = (next::<40>(&mut input)?, &mut [0; 32][..id_len]);
        input.read_exact(id)?;
        let flags = u16::from_be_bytes(next(&mut input)?);
        let more = if flags & EXTENDED == 0 { None } else { Some(next::<2>(&mut input)?) };
        let kept = if version == 4 { path.len().saturating_sub(varint(&mut input)?) } else { 0 };
        path.truncate(kept);
        input.by_ref().take(1 << 16).read_until(0, &mut path)?;
        unless(
            path.pop() == Some(0) && path.len().min(PATH_LENGTH.into()) == usize::from(flags & PATH_LENGTH),
        )?;
        if version < 4 {
            let len = stat.len() + id_len + 2 + more.map_or(0, |more| more.len()) + path.len() + 1;
            input.read_exact(&mut [0; 8][..len.next_multiple_of(8) - len])?;
        }
        let mode = &stat[24..28];
        [mode, id, &flags.to_be_bytes(), &more.unwrap_or_default(), &path]
            .iter()
            .for_each(|it| sum.update(it));
    }
    while input.limit() > 0 {
        let (signature, len) = (next::<4>(&mut input)?, u32::from_be_bytes(next(&mut input)?));
        // The optional extensions are caches, but for the one that can undo a merge's resolutions.
        let counts = !signature[0].is_ascii_uppercase() || &signature == b"REUC";
        let mut extension = input.by_ref().take(len.into());
        while let chunk @ [_, ..] = extension.fill_buf()? {
            sum.update(if counts { chunk } else { &[] });
            let read = chunk.len();
            extension.consume(read);
        }
        unless(extension.limit() == 0)?;
    }
    Ok(sum.digest())
}

fn next<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Seven bits a byte, highest first, with one added at each continuation.
fn varint(input: &mut impl Read) -> io::Result<usize> {
    let mut number = 0_usize;
    loop {
        let [byte] = next(input)?;
        number = number.saturating_add((byte & 0x7f).into());
        if byte & 0x80 == 0 {
            return Ok(number);
        }
        number = number.saturating_add(1).saturating_mul(128);
    }
}
