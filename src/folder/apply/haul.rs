//! Fetching content that is not to be placed yet, with the apply's own recipes, assemblies and disk-space guard.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;

use super::assemble::Assembly;
use super::layout::{Origin, Segment};
use super::needs::Large;
use super::recipes;
use super::room::Room;
use super::setback::{Setback, Setbacks};
use super::tidy::partial_name;
use crate::dag::{RelPath, digest_bytes};
use crate::error::Doing;
use crate::folder::cargo::UNFINISHED;
use crate::folder::checkout::{self, LARGE_FILE};
use crate::folder::flush::flush_tree;
use crate::folder::spot::Area;
use crate::folder::supply::{
    MAX_REQUEST_BYTES, MAX_REQUEST_PARTS, Piece, Request, Supplier, exchange, take_part,
};
use crate::folder::sys::Dir;
use crate::folder::{Cause, Problem, Work};
use crate::ledger::Content;
use crate::{Error, Result};

type File = (RelPath, Content);

struct Haul<'a> {
    work: &'a Work<'a>,
    supplier: &'a dyn Supplier,
    area: Dir,
    /// What a file is called there while it is filled.
    name: fn(Content) -> Vec<u8>,
    room: Room,
    /// Checked, and still under their unfinished names.
    arrived: Vec<Content>,
    problems: Vec<Problem>,
}

pub fn unfinished_name(content: Content) -> Vec<u8> {
    [&partial_name(content.hash), UNFINISHED].concat()
}

impl Work<'_> {
    /// Stows those of `files` that `supplier` has. They are in order of path. After an error, all that had
    /// arrived is stowed, or kept for the next run.
    pub fn haul(&self, supplier: &dyn Supplier, files: &[File]) -> Result<Vec<Problem>> {
        let area =
            self.folder.ensure_area(&RelPath::ROOT, Area::Cargo).doing(|| "make room to carry files")?;
        let (room, arrived, problems) = Default::default();
        let mut haul = Haul { work: self, supplier, area, name: unfinished_name, room, arrived, problems };
        let fetched = haul.fetch(files);
        let stowed = haul.stow().doing(|| "keep the files that are carried");
        fetched.and(stowed).map(|()| haul.problems)
    }

    /// Puts what `supplier` has of `files` where a later apply looks for it, and checks it again.
    /// What there is no room for must come once more.
    pub fn set_aside(&self, supplier: &dyn Supplier, files: &[File]) -> Result<()> {
        let Ok(area) = self.folder.ensure_area(&RelPath::ROOT, Area::Partial) else { return Ok(()) };
        let (room, arrived, problems) = Default::default();
        let name = |content: Content| partial_name(content.hash);
        Haul { work: self, supplier, area, name, room, arrived, problems }.fetch(files)
    }
}

impl Haul<'_> {
    fn fetch(&mut self, files: &[File]) -> Result<()> {
        let mut seen = HashSet::new();
        let distinct = files.iter().filter(|(_, content)| seen.insert(content.hash));
        let (large, small): (Vec<_>, Vec<_>) = distinct.partition(|(_, content)| content.size > LARGE_FILE);
        self.small(small).and_then(|()| self.large(&large))
    }

    fn take_room(&mut self, bytes: u64) -> Result<(), Setback> {
        self.room.take(self.work.folder, &RelPath::ROOT, bytes).then_some(()).ok_or(Cause::NoSpace.into())
    }

    fn note(&mut self, (path, content): &File, outcome: Result<(), Setback>) {
        match outcome {
            Ok(()) => self.arrived.push(*content),
            Err(Setback::Retry | Setback::Failed(Cause::NotHeld)) => {}
            Err(Setback::Failed(cause)) => self.problems.push(Problem { path: path.clone(), cause }),
        }
    }

    fn small(&mut self, files: Vec<&File>) -> Result<()> {
        let (mut requests, mut asked, mut bytes) = (Vec::new(), Vec::<Vec<&File>>::new(), 0);
        for (file @ (_, content), (parent, name)) in
            files.into_iter().filter_map(|it| Some((it, it.0.split()?)))
        {
            if let Err(setback) = self.take_room(content.size) {
                self.note(file, Err(setback));
                continue;
            }
            let piece = Piece::new(name, *content, 0, content.size);
            bytes += content.size;
            match (requests.last_mut(), asked.last_mut()) {
                (Some(Request::Pieces { dir, pieces }), Some(files))
                    if *dir == parent && pieces.len() < MAX_REQUEST_PARTS && bytes <= MAX_REQUEST_BYTES =>
                {
                    pieces.push(piece);
                    files.push(file);
                }
                _ => {
                    requests.push(Request::Pieces { dir: parent, pieces: vec![piece] });
                    asked.push(vec![file]);
                    bytes = content.size;
                }
            }
        }
        exchange(self.supplier, requests, |index, mut answer| {
            asked[index].iter().try_for_each(|file| {
                let written = self.write(file.1, take_part(&mut answer).map_err(Error::Protocol)?);
                self.note(file, written);
                self.work.progress.check()
            })
        })
    }

    fn write(&self, content: Content, received: Option<&[u8]>) -> Result<(), Setback> {
        let bytes = received.ok_or(Cause::NotHeld)?;
        if bytes.len() as u64 != content.size || digest_bytes(bytes).id != content.hash {
            return Err(Cause::WrongBytes.into());
        }
        self.work.progress.advance(1, content.size);
        let file = self.area.open_for_update(&(self.name)(content))?;
        Ok(file.set_len(content.size).and_then(|()| file.write_all_at(bytes, 0))?)
    }

    fn large(&mut self, files: &[&File]) -> Result<()> {
        let large = |(path, content): &&File| Large { path: path.clone(), content: *content, old: None };
        let wanted = Vec::from_iter(files.iter().map(large));
        recipes::fetch(self.work, Some(self.supplier), &wanted, &mut Setbacks::default())?;
        for file @ (_, content) in files {
            let recipe = checkout::recipe(&self.work.folder.store.view()?, content.hash)?;
            let Some(recipe) = recipe.filter(|recipe| recipe.size() == content.size) else { continue };
            let offered = |offset| self.supplier.may_have(*content, offset);
            let started = self.area.child(b".").and_then(|area| {
                Assembly::start(area, (self.name)(*content), recipe, Vec::new(), offered, self.work.progress)
            });
            self.work.progress.check()?;
            let filled = match started {
                Ok((assembly, segments)) => self.fill(file, &assembly, segments)?,
                Err(error) => Err(error.into()),
            };
            self.note(file, filled);
        }
        Ok(())
    }

    fn fill(
        &mut self,
        (path, content): &File,
        assembly: &Assembly,
        segments: Vec<Segment>,
    ) -> Result<Result<(), Setback>> {
        let Some((dir, name)) = path.split() else { return Ok(Err(Cause::NotHeld.into())) };
        if let Err(setback) =
            self.take_room(segments.iter().filter(|it| it.is_written()).map(|it| it.len).sum())
        {
            return Ok(Err(setback));
        }
        let (repeats, others): (Vec<_>, Vec<_>) =
            segments.into_iter().partition(|it| matches!(it.origin, Origin::Repeat { .. }));
        let (remote, local): (Vec<_>, Vec<_>) =
            others.iter().partition(|it| matches!(it.origin, Origin::Remote { .. }));
        let (progress, mut buffer, mut outcome) = (self.work.progress, Vec::new(), Ok(()));
        let mut fill = |segment: &Segment, part: Option<&[u8]>| {
            if let Err(setback) =
                assembly.fill(segment, part.map(|part| (part, false)), &mut buffer, progress)
            {
                assembly.skip(segment);
                outcome = Err(setback);
            }
        };
        local.into_iter().for_each(|segment| fill(segment, None));
        let request = |segment: &&Segment| Request::Pieces {
            dir: dir.clone(),
            pieces: vec![Piece::new(name.clone(), *content, segment.offset, segment.len)],
        };
        exchange(self.supplier, remote.iter().map(request).collect(), |index, mut answer| {
            fill(remote[index], take_part(&mut answer).map_err(Error::Protocol)?);
            progress.check()
        })?;
        Ok(outcome.and_then(|()| assembly.finish(&repeats, &mut buffer, progress)))
    }

    fn stow(&self) -> std::io::Result<()> {
        if self.arrived.is_empty() {
            return Ok(());
        }
        flush_tree(&self.area.child(b"..")?, &self.area, self.arrived.len())?;
        let finish = |&content: &Content| {
            self.area.rename_over(&unfinished_name(content), &self.area, &partial_name(content.hash))
        };
        self.arrived.iter().try_for_each(finish).and_then(|()| self.area.sync())
    }
}
