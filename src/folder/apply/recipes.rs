//! Getting ready for large files: their recipes, and the files here that have some of their chunks.

use std::collections::{HashMap, HashSet};

use super::assemble::Donor;
use super::needs::Large;
use super::setback::Setbacks;
use crate::dag::{Descent, Hash, Lists, Recipe, RelPath};
use crate::folder::spot::Spot;
use crate::folder::supply::{MAX_REQUEST_PARTS, Request, Supplier, exchange, recipe_of, take_part};
use crate::folder::{Cause, Folder, Work, checkout};
use crate::ledger::Content;
use crate::store::{Durability, Rows, Table, View};
use crate::{Error, Result};

/// Files descend together, a level for each round trip, up to this many or this many bytes of them.
const FILES_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: u64 = 16 << 30;
/// One chunk in this many is indexed, to find the files that share some.
const SAMPLE: u64 = 8;
/// Each donor is an open file.
const MAX_DONORS: usize = 4;
/// A recipe is about 1/2000 of its file, so the index is read only if it is less than what is missing.
const HELD_PER_MISSING_BYTE: u64 = 2000;

/// Stores the recipe of each wanted file, fetching only the chunk lists that its old version lacks.
pub fn fetch(
    work: &Work<'_>,
    supplier: Option<&dyn Supplier>,
    large: &[Large],
    setbacks: &mut Setbacks,
) -> Result<()> {
    let view = work.folder.store.view()?;
    let (mut offered, mut omitted) = (Vec::new(), Vec::new());
    for file @ Large { path, content, .. } in large {
        match supplier.filter(|it| it.may_omit()) {
            _ if view.any(Table::Recipes, &content.hash.0)? => {}
            Some(peer) if peer.omits(path, &view.tree().entry(path)?, *content) => omitted.push(file),
            _ => offered.push(file),
        }
    }
    let mut seen = HashSet::new();
    for (mut files, supplier) in [(offered, supplier), (omitted, None)] {
        files.retain(|file| seen.insert(file.content.hash));
        in_groups(&files, |group| fetch_together(work, &view, supplier, group, setbacks))?;
    }
    Ok(())
}

fn in_groups(files: &[&Large], mut visit: impl FnMut(&[&Large]) -> Result<()>) -> Result<()> {
    let (mut first, mut bytes) = (0, 0);
    for (at, file) in files.iter().enumerate() {
        bytes = file.content.size.saturating_add(bytes);
        if at + 1 == files.len() || at + 1 - first >= FILES_AT_ONCE || bytes >= BYTES_AT_ONCE {
            visit(&files[first..=at])?;
            (first, bytes) = (at + 1, 0);
        }
    }
    Ok(())
}

fn fetch_together(
    work: &Work<'_>,
    view: &View,
    supplier: Option<&dyn Supplier>,
    files: &[&Large],
    setbacks: &mut Setbacks,
) -> Result<()> {
    let mut known = Lists::default();
    for file in files {
        let old = donor(work.folder, view, file.old.as_ref())?;
        let same = donor(work.folder, view, Some(&equal(view, file.content)?))?;
        old.into_iter().chain(same).for_each(|donor| known.extend(donor.recipe.lists()));
    }
    let descent = |file: &&Large| Ok(Descent::new(file.content.hash, file.content.size));
    let mut descents: Vec<Result<Descent, Cause>> = files.iter().map(descent).collect();
    loop {
        let (mut requests, mut askers) = (Vec::new(), Vec::new());
        for (index, (file, descent)) in files.iter().zip(&mut descents).enumerate() {
            let wanted = descent
                .as_mut()
                .map_or(Ok(Vec::new()), |descent| descent.wanted(&known))
                .map_err(Error::Protocol)?;
            for lists in wanted.chunks(MAX_REQUEST_PARTS) {
                requests.push(Request::Lists {
                    path: file.path.clone(),
                    content: file.content,
                    lists: lists.to_vec(),
                });
                askers.push((index, lists.len()));
            }
        }
        let Some(supplier) = supplier.filter(|_| !requests.is_empty()) else {
            askers.iter().for_each(|&(index, _)| descents[index] = Err(Cause::NotHeld));
            break;
        };
        exchange(supplier, requests, |at, answer| {
            receive(&mut descents[askers[at].0], answer, askers[at].1)
        })?;
    }
    work.folder.store.write(Durability::Later, |txn, _| {
        for (file, descent) in files.iter().zip(descents) {
            match descent {
                Ok(descent) => {
                    checkout::put_recipe(txn, file.content.hash, &descent.finish().map_err(Error::Protocol)?)?
                }
                Err(cause) => drop(setbacks.missing.insert(file.content.hash, cause)),
            }
        }
        Ok(())
    })
}

fn receive(descent: &mut Result<Descent, Cause>, mut answer: &[u8], lists: usize) -> Result<()> {
    for _ in 0..lists {
        match (take_part(&mut answer).map_err(Error::Protocol)?, descent.as_mut()) {
            (Some(list), Ok(descent)) => descent.receive(list).map_err(Error::Protocol)?,
            _ => *descent = Err(Cause::NotHeld),
        }
    }
    Ok(())
}

/// A place that shows the large file with this hash.
fn holder(view: &View, hash: Hash) -> Result<Option<(Spot, Content)>> {
    let Some((content, path)) = checkout::large_files(view, &hash.0)?.pop() else { return Ok(None) };
    let record = checkout::record(view, &path)?;
    Ok(path
        .split()
        .and_then(|(dir, name)| Spot::showing(&dir, &name, &record, content))
        .map(|spot| (spot, content)))
}

/// Where `content` is, if it is here at all: in the folder, or else carried for another replica.
fn equal(view: &View, content: Content) -> Result<(Spot, Content)> {
    Ok(holder(view, content.hash)?.unwrap_or_else(|| (Spot::in_cargo(content.hash), content)))
}

fn donor(folder: &Folder, view: &View, file: Option<&(Spot, Content)>) -> Result<Option<Donor>> {
    let Some((Ok(file), content)) = file.map(|(spot, content)| (folder.open_spot(spot), *content)) else {
        return Ok(None);
    };
    Ok(recipe_of(view, content, || file.try_clone())?.map(|recipe| Donor { file, recipe }))
}

/// Finds the files here that share chunks with a wanted one.
#[derive(Default)]
pub struct Donors {
    held: Option<Vec<(Content, RelPath)>>,
    /// From sampled chunks to the hash of a file that has each.
    index: Option<HashMap<u64, Hash>>,
}

fn chunk_keys(recipe: &Recipe) -> impl Iterator<Item = (u64, u64)> {
    recipe.chunks().iter().filter_map(|chunk| Some((chunk.hash?.short(), chunk.len)))
}

impl Donors {
    /// The likest comes first: an equal file, or else the `old` one at the path.
    pub fn find(
        &mut self,
        folder: &Folder,
        view: &View,
        recipe: &Recipe,
        old: Option<&(Spot, Content)>,
    ) -> Result<Vec<Donor>> {
        if let Some(equal) =
            donor(folder, view, Some(&equal(view, Content { hash: recipe.id(), size: recipe.size() })?))?
        {
            return Ok(vec![equal]);
        }
        let mut donors = Vec::from_iter(donor(folder, view, old)?);
        let known: HashSet<u64> =
            donors.iter().flat_map(|donor| chunk_keys(&donor.recipe)).map(|(key, _)| key).collect();
        let missing = || chunk_keys(recipe).filter(|(key, _)| !known.contains(key));
        let mut votes: HashMap<Hash, usize> = HashMap::new();
        if let Some(index) = self.index(view, missing().map(|(_, len)| len).sum())? {
            missing()
                .filter_map(|(key, _)| index.get(&key))
                .for_each(|&hash| *votes.entry(hash).or_default() += 1);
        }
        let mut votes = Vec::from_iter(votes);
        votes.sort_unstable_by_key(|&(hash, votes)| (std::cmp::Reverse(votes), hash));
        for (hash, _) in votes.into_iter().take(MAX_DONORS - donors.len()) {
            donors.extend(donor(folder, view, holder(view, hash)?.as_ref())?);
        }
        Ok(donors)
    }

    fn index(&mut self, view: &View, missing_bytes: u64) -> Result<Option<&HashMap<u64, Hash>>> {
        let held = match &mut self.held {
            Some(held) => held,
            unread => unread.insert(checkout::large_files(view, &[])?),
        };
        let held_bytes = || held.iter().fold(0, |bytes, (content, _)| content.size.saturating_add(bytes));
        if self.index.is_none() && held_bytes() / HELD_PER_MISSING_BYTE < missing_bytes {
            let mut index = HashMap::new();
            for (content, _) in held.iter() {
                let Some(recipe) = checkout::recipe(view, content.hash)? else { continue };
                let sampled =
                    chunk_keys(&recipe).enumerate().filter(|(at, (key, _))| *at < 4 || key % SAMPLE == 0);
                index.extend(sampled.map(|(_, (key, _))| (key, content.hash)));
            }
            self.index = Some(index);
        }
        Ok(self.index.as_ref())
    }
}
