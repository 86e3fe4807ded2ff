//! What each YAML alias stands for. One side may move an anchor, or give its name to another value, as
//! programs that number their anchors do. An alias that the other side has added must not follow it there.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::data::Data;
use super::{Refusal, Three};

/// A hash of the keys and record names that lead to a value in its document.
type Place = u64;

#[derive(PartialEq, Eq, Hash)]
struct Link {
    alias: Place,
    anchor: Option<Place>,
}

/// Each alias in `merged` must lead to the same place as it does on one of the sides.
pub fn check(versions: Three<&Data>, merged: &Data, keys: &[String]) -> Result<(), Refusal> {
    let sides = [versions.ours, versions.theirs].into_iter();
    let known: HashSet<_> = sides.flat_map(|side| links(side, keys)).map(|(_, link)| link).collect();
    let strayed = links(merged, keys).into_iter().find(|(_, link)| !known.contains(link));
    strayed.map_or(Ok(()), |(name, _)| Err(Refusal::Clash(format!("the anchor `&{name}`"))))
}

fn links<'a>(data: &'a Data, keys: &[String]) -> Vec<(&'a String, Link)> {
    let of_document = |document| {
        let (mut anchors, mut aliases) = (HashMap::new(), Vec::new());
        visit(document, keys, 0, &mut |place, data| match data {
            Data::Alias(name) => aliases.push((name, place)),
            Data::Labelled(label, _) => anchors.extend(label.anchor.as_ref().map(|name| (name, place))),
            _ => {}
        });
        aliases
            .into_iter()
            .map(move |(name, alias)| (name, Link { alias, anchor: anchors.get(name).copied() }))
    };
    data.documents().iter().flat_map(of_document).collect()
}

fn visit<'a>(data: &'a Data, keys: &[String], place: Place, see: &mut impl FnMut(Place, &'a Data)) {
    let within = |name: &str| {
        let mut hasher = DefaultHasher::new();
        (place, name).hash(&mut hasher);
        hasher.finish()
    };
    see(place, data);
    match data {
        Data::Labelled(_, inner) => visit(inner, keys, place, see),
        Data::Map(map) => map.iter().for_each(|(name, member)| visit(member, keys, within(name), see)),
        Data::List(list) => list.iter().enumerate().for_each(|(index, item)| {
            visit(item, keys, within(&item.record_name(keys).unwrap_or_else(|| index.to_string())), see);
        }),
        _ => {}
    }
}
