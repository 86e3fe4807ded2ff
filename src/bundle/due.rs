//! Which content goes to a reader.

use std::collections::BTreeMap;

use super::ids::Ids;
use super::known::{Cargo, Holdings};
use super::outline;
use super::record::Stretch;
use super::stock::{Stock, each_file};
use crate::Result;
use crate::carry::routing::Routing;
use crate::dag::{Recipe, RelPath};
use crate::folder::checkout;
use crate::ledger::Content;
use crate::store::View;

/// Readers for which this is equal can share a bundle.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Due {
    pub ids: Ids,
    /// For those files of which only some is due.
    pub stretches: BTreeMap<u64, Vec<Stretch>>,
}

impl Due {
    /// What we hold, and `reader` wants or is to carry, and neither holds nor has `on_its_way`.
    pub fn of(view: &View, stock: &Stock, reader: &Holdings, on_its_way: &Cargo) -> Result<Self> {
        if reader.needs.read_only.contains(stock.holder) {
            return Ok(Self::default());
        }
        let mut ids = stock.held.clone();
        ids.retain(|id| !reader.held.contains(id) && !on_its_way.finished.contains(id));
        if !ids.is_empty() && !reader.needs.wants.is_everything() {
            let mut wanted = Vec::new();
            each_file(view.tree(), |path, _, content| {
                let id = content.hash.short();
                wanted
                    .extend((ids.contains(id) && reader.needs.wants.wants(path, content.size)).then_some(id));
                Ok(())
            })?;
            ids = wanted.into_iter().chain(ids.iter().filter(|&id| reader.asked.contains(id))).collect();
        }
        ids.retain(|id| !reader.declined.contains(id) || reader.asked.contains(id));
        let mut requested = requested(view, reader)?;
        requested.retain(|id| stock.held.contains(id) && !on_its_way.finished.contains(id));
        ids.add(&requested);
        stretches(view, stock, reader, on_its_way, &ids).map(|stretches| Self { ids, stretches })
    }
}

/// What is due of each file among `ids` that is not due whole.
fn stretches(
    view: &View,
    stock: &Stock,
    reader: &Holdings,
    on_its_way: &Cargo,
    ids: &Ids,
) -> Result<BTreeMap<u64, Vec<Stretch>>> {
    let unsent = |id, mut lacking: Vec<Stretch>| {
        let sent = on_its_way.cut.get(&id).copied().unwrap_or(0);
        lacking.retain(|&(_, end)| end > sent);
        lacking.iter_mut().for_each(|(start, _)| *start = sent.max(*start));
        lacking
    };
    let mut stretches = BTreeMap::new();
    let large = if ids.is_empty() { Vec::new() } else { checkout::large_files(view, &[])? };
    for (content, path) in large.iter().chain(&stock.carried).filter(|(it, _)| ids.contains(it.hash.short()))
    {
        let id = content.hash.short();
        let due = unsent(id, lacking_of(view, reader, path, *content)?);
        if due != [(0, content.size)] {
            stretches.entry(id).or_insert(due);
        }
    }
    // This leaves the small files that have begun to go in pieces.
    for &id in reader.needs.begun.keys().chain(on_its_way.cut.keys()).filter(|&&id| ids.contains(id)) {
        let lacking = || reader.needs.begun.get(&id).cloned().unwrap_or_else(|| vec![(0, u64::MAX)]);
        stretches.entry(id).or_insert_with(|| unsent(id, lacking()));
    }
    Ok(stretches)
}

/// What open requests ask `reader` to take from us.
fn requested(view: &View, reader: &Holdings) -> Result<Ids> {
    let mut ids = Vec::new();
    if let Some((reader, routing)) = reader.writer.zip(Routing::of(view, reader.writer)?) {
        routing.each_due([view.state.author.writer, reader], |live| {
            ids.push(live.content.hash.short());
            Ok(())
        })?;
    }
    Ok(ids.into())
}

/// What `reader` lacks of a large file. Its own word counts above what it should have in an older version.
fn lacking_of(view: &View, reader: &Holdings, path: &RelPath, content: Content) -> Result<Vec<Stretch>> {
    let (id, whole) = (content.hash.short(), vec![(0, content.size)]);
    if let Some(missing) = reader.needs.begun.get(&id) {
        return Ok(missing.clone());
    }
    // It had this very version, and has been told to replace it since.
    if reader.large.contains(id) {
        return Ok(whole);
    }
    let held = outline::chunks_at(view, path, &reader.large)?;
    let recipe = if held.is_empty() { None } else { checkout::recipe(view, content.hash)? };
    Ok(recipe.map_or(whole, |recipe| without(&recipe, &held)))
}

fn without(recipe: &Recipe, held: &Ids) -> Vec<Stretch> {
    let mut stretches: Vec<Stretch> = Vec::new();
    for (offset, chunk) in
        recipe.placed().filter(|(_, it)| it.hash.is_some_and(|hash| !held.contains(hash.short())))
    {
        match stretches.last_mut() {
            Some((_, end)) if *end == offset => *end += chunk.len,
            _ => stretches.push((offset, offset + chunk.len)),
        }
    }
    stretches
}
