//! Reading every version of a repository's refs, and ending the conflicts that no work has caused.

use std::io::{self, BufRead, BufReader};

use super::index::DERIVED;
use super::layout::Inside;
use crate::Result;
use crate::dag::{RelPath, digest_bytes};
use crate::folder::Work;
use crate::folder::conflict::{Conflict, Variant, conflicts};
use crate::folder::edit::{Edit, Superseded};
use crate::ledger::{Content, Value, Version};
use crate::store::View;

pub struct Refs<'a> {
    pub work: &'a Work<'a>,
    pub view: &'a View,
    pub repository: &'a RelPath,
}

/// The bytes of a loose ref, and their name.
pub fn loose_ref(id: &[u8]) -> (Vec<u8>, Content) {
    let bytes = [id, b"\n"].concat();
    let content = Content { hash: digest_bytes(&bytes).id, size: bytes.len() as u64 };
    (bytes, content)
}

impl Refs<'_> {
    pub fn path(&self, inside: &[u8]) -> RelPath {
        self.repository.concat(&RelPath::parse(inside).unwrap_or_default())
    }

    pub fn versions(&self, inside: &[u8]) -> Result<Vec<Variant>> {
        let path = self.path(inside);
        Ok(Conflict::at(self.view, path.clone(), &self.view.tree().entry(&path)?)?.variants)
    }

    /// The refs that are in conflict, by name.
    pub fn contested(&self) -> Result<Vec<(Vec<u8>, Conflict)>> {
        let named = |conflict: Conflict| {
            let path = conflict.path.strip_prefix(self.repository)?.to_bytes();
            let inside = Inside { repository: self.repository.clone(), path };
            (inside.own_path().starts_with(b"refs/") || inside.own_path() == b"HEAD")
                .then_some((inside.path, conflict))
        };
        Ok(conflicts(self.view, self.repository)?.into_iter().filter_map(named).collect())
    }

    /// Nothing if the version is no file, or is not here.
    pub fn lines(&self, variant: &Variant) -> impl Iterator<Item = Vec<u8>> + use<> {
        let file = variant.shown_at.as_ref().and_then(|spot| self.work.folder.open_spot(spot).ok());
        file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(io::Result::ok))
    }

    /// The names and ids in a version of `packed-refs`.
    pub fn packed(&self, variant: &Variant) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<> {
        self.lines(variant).filter_map(|line| {
            let (id, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            Some((name[1..].to_vec(), id.to_vec())).filter(|(name, _)| name.starts_with(b"refs/"))
        })
    }

    /// Whether the loose ref `name` is known to have held `id` on its way.
    pub fn has_moved_from(&self, name: &[u8], id: &[u8]) -> Result<bool> {
        let register = self.view.tree().entry(&self.path(name))?.register;
        Ok(register.past(&Value::File(loose_ref(id).1)).is_some())
    }

    /// A ref that was packed on one side looks deleted. If the other side has moved it on from the very id
    /// that was packed, that move is all that happened. Returns whether there was such a ref.
    pub fn settle_packed(&self) -> Result<bool> {
        let (contested, lists) = (self.contested()?, self.versions(b"packed-refs")?);
        let ([list], false) = (&lists[..], contested.is_empty()) else { return Ok(false) };
        let mut winners = Vec::new();
        for (name, id) in self.packed(list) {
            let Some((_, Conflict { path, variants, .. })) =
                contested.iter().find(|(other, _)| *other == name)
            else {
                continue;
            };
            let mut live = variants.iter().filter(|variant| variant.version.value != Value::Tombstone);
            if let (Some(moved), None) = (live.next(), live.next())
                && variants.iter().all(|variant| variant.shown_at.is_some())
                && self.has_moved_from(&name, &id)?
            {
                winners.push((path.clone(), moved.version.clone()));
            }
        }
        self.resolve(winners)
    }

    /// Whether the ledger has any object or ref here.
    pub fn holds_work(&self) -> Result<bool> {
        let files = |part| -> Result<u64> {
            Ok(self.view.tree().entry(&self.path(part))?.live_child().map_or(0, |link| link.tally.files))
        };
        Ok(files(b"objects")? > 0 || files(b"refs")? > 0)
    }

    /// Whether it was deleted or moved, and at most some lesser file was written meanwhile.
    pub fn is_gone(&self) -> Result<bool> {
        Ok(!self.holds_work()? && !self.view.tree().entry(&self.path(b"HEAD"))?.is_live())
    }

    /// An index that `git status` rewrote goes with a repository that was deleted or moved meanwhile.
    /// Returns whether there was such a file.
    pub fn settle_remains(&self) -> Result<bool> {
        if !self.is_gone()? {
            return Ok(false);
        }
        let mut winners = Vec::new();
        for name in DERIVED.into_iter().chain([&b"index"[..]]) {
            let variants = self.versions(name)?;
            if variants.len() > 1 && variants.iter().all(|variant| variant.shown_at.is_some()) {
                winners.push((self.path(name), Version::ABSENT));
            }
        }
        self.resolve(winners)
    }

    /// Ends the conflict at each path with that version. Returns whether there was any.
    fn resolve(&self, winners: Vec<(RelPath, Version)>) -> Result<bool> {
        let also = Superseded { copies: true, ..Superseded::default() };
        let edit = |(path, version)| Edit { also: also.clone(), ..Edit::new(path, version, None) };
        let edits: Vec<Edit> = winners.into_iter().map(edit).collect();
        if edits.is_empty() {
            return Ok(false);
        }
        self.work.write_edits(self.view, edits.iter(), &[]).map(|()| true)
    }
}
