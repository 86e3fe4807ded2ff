//! Putting a large file together, segment by segment. It grows in the partial area under its hash, so
//! a later run, with any peer, goes on where this one stopped.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::arrived::Arrived;
use super::direct::DirectWriter;
use super::heritage::Heritage;
use super::layout::{Origin, Segment, layout};
use super::setback::Setback;
use super::stage::expand;
use crate::dag::{Domain, Recipe};
use crate::folder::bookmark::WORTH_A_BOOKMARK;
use crate::folder::sys::{self, Dir};
use crate::folder::{Cause, Progress};

/// A file here that has some of the chunks.
pub struct Donor {
    pub file: File,
    pub recipe: Recipe,
}

pub struct Assembly {
    pub area: Dir,
    pub name: Vec<u8>,
    pub file: File,
    recipe: Recipe,
    donors: Vec<File>,
    /// Whether the file began as one hole.
    blank: bool,
    direct: Option<DirectWriter>,
    /// Last, since `direct` still writes when it is dropped.
    _arrived: Option<Arrived>,
}

impl Assembly {
    /// Opens the partial file, checks what is already in it, and returns the segments that it is made of.
    /// It fails if `progress` is stopped meanwhile.
    pub fn start(
        area: Dir,
        name: Vec<u8>,
        recipe: Recipe,
        donors: Vec<Donor>,
        offered: impl Fn(u64) -> bool,
        progress: &Progress,
    ) -> io::Result<(Self, Vec<Segment>)> {
        Heritage::clear(&area)?;
        let file = area.open_for_update(&name)?;
        let stat = sys::stat(&file)?;
        let resumed = stat.print.size > 0;
        let mut arrived = resumed.then(|| Arrived::new(&area, &name, &file, &stat)).transpose()?;
        let cloned = !resumed && donors.first().is_some_and(|donor| sys::reflink(&file, &donor.file));
        file.set_len(recipe.size())?;
        let present = |offset, len, hash| {
            progress.check().is_ok() && arrived.as_mut().is_some_and(|it| it.has(offset, len, hash))
        };
        let sources = Vec::from_iter(donors.iter().map(|donor| &donor.recipe));
        let segments = layout(&recipe, &sources, cloned, present, offered);
        progress.check().map_err(|_| io::ErrorKind::Interrupted)?;
        let _arrived = arrived.filter(|_| recipe.size() > WORTH_A_BOOKMARK);
        let donors = donors.into_iter().map(|donor| donor.file).collect();
        let fresh = segments
            .iter()
            .filter(|segment| matches!(segment.origin, Origin::Local { .. } | Origin::Remote { .. }));
        let direct = (!cloned).then(|| {
            let planned = fresh.map(|segment| segment.offset..segment.offset + segment.len);
            Some(DirectWriter::new(file.try_clone().ok()?, area.open_direct(&name)?, planned))
        });
        let (blank, direct) = (!resumed && !cloned, direct.flatten());
        Ok((Self { area, name, file, recipe, donors, blank, direct, _arrived }, segments))
    }

    /// The bytes that a remote segment may be sent as a delta against.
    pub fn base(&self, segment: &Segment) -> Option<Vec<u8>> {
        let Origin::Remote { base } = &segment.origin else { return None };
        let mut bytes = Vec::new();
        sys::read_range(self.donors.first()?, base.start, (base.end - base.start) as usize, &mut bytes)
            .ok()?;
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Writes one segment. For a remote one, `received` is the peer's part and whether it is a delta.
    pub fn fill(
        &self,
        segment: &Segment,
        received: Option<(&[u8], bool)>,
        buffer: &mut Vec<u8>,
        progress: &Progress,
    ) -> Result<(), Setback> {
        buffer.clear();
        let mut read = |file: &File, offset| {
            sys::read_once(file, offset, segment.len as usize, buffer).map_err(|_| Setback::Retry)
        };
        match (&segment.origin, received) {
            (Origin::Zeros, _) if !self.blank => sys::zero_range(&self.file, segment.offset, segment.len)?,
            (Origin::Zeros | Origin::Present, _) => {}
            (Origin::Cloned, _) => read(&self.file, segment.offset)
                .and_then(|()| self.check(segment, buffer).ok_or(Setback::Retry))?,
            (Origin::Local { source, offset }, _) => {
                read(&self.donors[*source], *offset)?;
                self.write(segment, buffer, Setback::Retry)?;
            }
            (Origin::Repeat { offset }, _) => {
                read(&self.file, *offset)?;
                self.write(segment, buffer, Setback::Retry)?;
            }
            (Origin::Remote { .. }, None) | (Origin::Absent, _) => return Err(Cause::NotHeld.into()),
            (Origin::Remote { .. }, Some((bytes, false))) => {
                self.write(segment, bytes, Cause::WrongBytes.into())?
            }
            (Origin::Remote { .. }, Some((delta, true))) => {
                expand(&self.base(segment).unwrap_or_default(), delta, segment.len, buffer)?;
                self.write(segment, buffer, Setback::Retry)?;
            }
        }
        progress.advance(0, segment.len);
        Ok(())
    }

    fn check(&self, segment: &Segment, mut bytes: &[u8]) -> Option<()> {
        for chunk in &self.recipe.chunks()[segment.chunks.clone()] {
            (Some(Domain::Chunk.hash(bytes.split_off(..chunk.len as usize)?)) == chunk.hash).then_some(())?;
        }
        bytes.is_empty().then_some(())
    }

    fn write(&self, segment: &Segment, bytes: &[u8], if_wrong: Setback) -> Result<(), Setback> {
        self.check(segment, bytes).ok_or(if_wrong)?;
        Ok(match &self.direct {
            Some(direct) => direct.write_at(bytes, segment.offset),
            None => self.file.write_all_at(bytes, segment.offset),
        }?)
    }

    /// Says that a segment has failed.
    pub fn skip(&self, segment: &Segment) {
        self.direct.iter().for_each(|direct| direct.skip(segment.offset..segment.offset + segment.len));
    }

    /// Copies the chunks that come twice, once every other segment is filled.
    pub fn finish(
        &self,
        repeats: &[Segment],
        buffer: &mut Vec<u8>,
        progress: &Progress,
    ) -> Result<(), Setback> {
        if !self.direct.as_ref().is_none_or(DirectWriter::is_drained) {
            return Err(Setback::Retry);
        }
        repeats.iter().try_for_each(|segment| {
            progress.check().map_err(|_| Cause::Interrupted)?;
            self.fill(segment, None, buffer, progress)
        })
    }
}
