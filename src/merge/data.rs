//! What a structured file says, apart from how it is written, and the merge of that. A merged text is
//! accepted only if it says the same.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::renames::{self, Members};
use super::{Refusal, Three, order};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    /// A YAML key with no value, or a file with no document.
    Nothing,
    String(String),
    /// A number, a date, or any other scalar that may not be a string, as it is spelled.
    Bare(String),
    /// The name of a YAML anchor.
    Alias(String),
    List(Vec<Data>),
    Map(BTreeMap<String, Data>),
    Labelled(Box<Label>, Box<Data>),
    /// Two or more in one YAML file.
    Documents(Vec<Data>),
}

/// What YAML can put before a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub anchor: Option<String>,
    pub tag: Option<String>,
}

impl Data {
    /// What tells this record from the others in its list: the first of `keys` that it has, with its value.
    pub fn record_name(&self, keys: &[String]) -> Option<String> {
        match self {
            Self::Labelled(_, inner) => inner.record_name(keys),
            Self::Map(fields) => keys.iter().find_map(|key| match fields.get(key)? {
                Self::String(value) | Self::Bare(value) => Some(format!("{key}={value}")),
                _ => None,
            }),
            _ => None,
        }
    }

    fn label(&self) -> Option<&Label> {
        if let Self::Labelled(label, _) = self { Some(label) } else { None }
    }

    pub fn unlabelled(&self) -> &Self {
        if let Self::Labelled(_, inner) = self { inner } else { self }
    }

    pub fn labelled(self, label: Label) -> Self {
        if label == Label::default() { self } else { Self::Labelled(Box::new(label), Box::new(self)) }
    }

    /// What a file with these says.
    pub fn of_documents(mut documents: Vec<Self>) -> Self {
        if documents.len() > 1 {
            Self::Documents(documents)
        } else {
            documents.pop().unwrap_or(Self::Nothing)
        }
    }

    pub fn documents(&self) -> &[Self] {
        if let Self::Documents(documents) = self { documents } else { std::slice::from_ref(self) }
    }
}

/// `keys` names the fields that tell a list's records apart. Other lists change as a whole.
pub fn merge(data: Three<&Data>, keys: &[String]) -> Result<Data, Refusal> {
    let (merger, documents) = (Merger { keys }, data.map(Data::documents));
    let merged = if documents.all().any(|documents| documents.len() > 1) && data.settled().is_none() {
        merger.documents(documents).map(Data::of_documents)
    } else {
        merger.member(data.map(Some)).map(|data| data.unwrap_or(Data::Nothing))
    };
    merged.map_err(|Clash(mut path)| {
        path.reverse();
        Refusal::Clash(if path.is_empty() { "the top level".into() } else { format!("`{}`", path.join(".")) })
    })
}

/// The names that lead to it, innermost first.
#[derive(Default)]
struct Clash(Vec<String>);

impl Clash {
    fn within(mut self, name: impl ToString) -> Self {
        self.0.push(name.to_string());
        self
    }
}

struct Merger<'a> {
    keys: &'a [String],
}

impl Merger<'_> {
    fn member(&self, data: Three<Option<&Data>>) -> Result<Option<Data>, Clash> {
        if let Some(outcome) = data.settled() {
            return Ok(outcome.cloned());
        }
        let (ours, theirs) = data.ours.zip(data.theirs).ok_or_else(Clash::default)?;
        let data = Three { base: data.base.unwrap_or(&Data::Nothing), ours, theirs };
        let label = data.map(Data::label).settled().ok_or_else(Clash::default)?;
        Ok(Some(self.collection(data.map(Data::unlabelled))?.labelled(label.cloned().unwrap_or_default())))
    }

    /// Both sides may have made one where there was nothing.
    fn collection(&self, data: Three<&Data>) -> Result<Data, Clash> {
        use Data::{List, Map, Nothing};
        match (data.base, data.ours, data.theirs) {
            (Map(base), Map(ours), Map(theirs)) => self.map(Three { base, ours, theirs }),
            (Nothing, Map(ours), Map(theirs)) => self.map(Three { base: &BTreeMap::new(), ours, theirs }),
            (List(base), List(ours), List(theirs)) => self.records(Three { base, ours, theirs }),
            (Nothing, List(ours), List(theirs)) => self.records(Three { base: &[], ours, theirs }),
            _ => Err(Clash::default()),
        }
    }

    fn map(&self, maps: Three<&BTreeMap<String, Data>>) -> Result<Data, Clash> {
        let members = maps.map(|map| map.iter().map(|(name, data)| (name.as_str(), data)).collect());
        let names: BTreeSet<_> = maps.all().flat_map(BTreeMap::keys).map(String::as_str).collect();
        let merged = self.members(members.as_ref(), names)?;
        Ok(Data::Map(merged.into_iter().map(|(name, data)| (name.to_owned(), data)).collect()))
    }

    fn records(&self, lists: Three<&[Data]>) -> Result<Data, Clash> {
        let name = |record: &Data| record.record_name(self.keys).ok_or_else(Clash::default);
        let owned = lists.try_map(|list| list.iter().map(name).collect::<Result<Vec<_>, _>>())?;
        let names = owned.as_ref().map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
        let records = names.as_ref().zip(lists).try_map(|(names, list)| {
            let mut records = Members::new();
            let twice = names.iter().zip(list).find(|&(name, record)| records.insert(name, record).is_some());
            twice.map_or(Ok(records), |(name, _)| Err(Clash::default().within(name)))
        })?;
        let order = order::merge(names.as_ref().map(Vec::as_slice)).ok_or_else(Clash::default)?;
        Ok(Data::List(self.members(records.as_ref(), order)?.into_iter().map(|(_, record)| record).collect()))
    }

    /// Those of `names` that stay, in that order.
    fn members<'n>(
        &self,
        members: Three<&Members<'_>>,
        names: impl IntoIterator<Item = &'n str>,
    ) -> Result<Vec<(&'n str, Data)>, Clash> {
        if let Some(name) = renames::disputed(members, self.keys) {
            return Err(Clash::default().within(name));
        }
        let mut merged = Vec::new();
        for name in names {
            let member = self.member(members.map(|members| members.get(name).copied()));
            merged.extend(member.map_err(|clash| clash.within(name))?.map(|member| (name, member)));
        }
        Ok(merged)
    }

    /// Documents are known only by their places, and a side that changed several may have moved them.
    fn documents(&self, all: Three<&[Data]>) -> Result<Vec<Data>, Clash> {
        if all.all().any(|documents| documents.len() != all.base.len()) {
            return replace_runs(all).ok_or_else(Clash::default);
        }
        let changed = |side: &[Data]| side.iter().zip(all.base).filter(|(now, before)| now != before).count();
        let in_place = changed(all.ours) == 1 && changed(all.theirs) == 1;
        let mut merged = Vec::new();
        for index in 0..all.base.len() {
            let document = all.map(|documents| documents.get(index));
            let outcome = match document.settled() {
                Some(outcome) => Ok(outcome.cloned()),
                None if in_place => self.member(document),
                None => Err(Clash::default()),
            };
            merged.extend(outcome.map_err(|clash| clash.within(format!("document {}", index + 1)))?);
        }
        Ok(merged)
    }
}

/// Makes both sides' changes to `all`, if each has kept to a run of documents of its own.
fn replace_runs(all: Three<&[Data]>) -> Option<Vec<Data>> {
    let Three { base, ours, theirs } = all;
    let mut runs = [ours, theirs].map(|side| {
        let above = side.iter().zip(base).take_while(|(a, b)| a == b).count();
        let from_the_end = side[above..].iter().rev().zip(base[above..].iter().rev());
        let below = from_the_end.take_while(|(a, b)| a == b).count();
        (above..base.len() - below, &side[above..side.len() - below])
    });
    runs.sort_by_key(|(old, _)| (old.start, old.end));
    let [(first, upper), (second, lower)] = runs;
    let in_both = upper.iter().collect::<HashSet<_>>().intersection(&lower.iter().collect()).next().is_some();
    (first != second && first.end <= second.start && !in_both).then(|| {
        [&base[..first.start], upper, &base[first.end..second.start], lower, &base[second.end..]].concat()
    })
}
