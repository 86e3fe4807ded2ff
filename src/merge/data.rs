//! What a structured file says, apart from how it is written, and the merge of that. A merged text is
//! accepted only if it says the same.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Refusal, Three, order};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// A YAML key with no value, or a file with no document.
    Nothing,
    String(String),
    /// A number, a date, an alias or any other scalar without quotes, as it is spelled.
    Bare(String),
    List(Vec<Data>),
    Map(BTreeMap<String, Data>),
    /// With a YAML tag or anchor.
    Labelled(String, Box<Data>),
    /// Two or more in one YAML file.
    Documents(Vec<Data>),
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

    fn label(&self) -> (&str, &Self) {
        match self {
            Self::Labelled(label, inner) => (label, inner),
            plain => ("", plain),
        }
    }

    pub fn labelled(self, label: String) -> Self {
        if label.is_empty() { self } else { Self::Labelled(label, Box::new(self)) }
    }
}

/// `keys` names the fields that tell a list's records apart. Other lists change as a whole.
pub fn merge(data: Three<&Data>, keys: &[String]) -> Result<Data, Refusal> {
    let merged = Merger { keys }.member(data.map(Some));
    merged.map(|data| data.unwrap_or(Data::Nothing)).map_err(|Clash(mut path)| {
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
        let labelled = Three { base: data.base.unwrap_or(&Data::Nothing), ours, theirs }.map(Data::label);
        let label = labelled.map(|(label, _)| label).settled().ok_or_else(Clash::default)?;
        Ok(Some(self.collection(labelled.map(|(_, data)| data))?.labelled(label.to_owned())))
    }

    /// Both sides may have made one where there was nothing.
    fn collection(&self, data: Three<&Data>) -> Result<Data, Clash> {
        use Data::{Documents, List, Map, Nothing};
        match (data.base, data.ours, data.theirs) {
            (Map(base), Map(ours), Map(theirs)) => self.map(Three { base, ours, theirs }),
            (Nothing, Map(ours), Map(theirs)) => self.map(Three { base: &BTreeMap::new(), ours, theirs }),
            (List(base), List(ours), List(theirs)) => self.records(Three { base, ours, theirs }),
            (Nothing, List(ours), List(theirs)) => self.records(Three { base: &[], ours, theirs }),
            (Documents(base), Documents(ours), Documents(theirs)) => {
                self.documents(Three { base, ours, theirs })
            }
            _ => Err(Clash::default()),
        }
    }

    fn map(&self, maps: Three<&BTreeMap<String, Data>>) -> Result<Data, Clash> {
        let mut merged = BTreeMap::new();
        for name in maps.all().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let member = self.member(maps.map(|map| map.get(name))).map_err(|clash| clash.within(name))?;
            merged.extend(member.map(|member| (name.clone(), member)));
        }
        Ok(Data::Map(merged))
    }

    fn records(&self, lists: Three<&[Data]>) -> Result<Data, Clash> {
        let name = |record: &Data| record.record_name(self.keys).ok_or_else(Clash::default);
        let owned = lists.try_map(|list| list.iter().map(name).collect::<Result<Vec<_>, _>>())?;
        let names = owned.as_ref().map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
        let records = lists.try_map(|list| {
            let mut records = HashMap::new();
            for record in list {
                if records.insert(name(record)?, record).is_some() {
                    return Err(Clash::default().within(name(record)?));
                }
            }
            Ok(records)
        })?;
        let order = order::merge(names.as_ref().map(Vec::as_slice)).ok_or_else(Clash::default)?;
        let mut merged = Vec::new();
        for name in order {
            let record = records.as_ref().map(|records| records.get(name).copied());
            merged.extend(self.member(record).map_err(|clash| clash.within(name))?);
        }
        Ok(Data::List(merged))
    }

    /// Documents are known only by their places, and a side that changed several may have moved them.
    fn documents(&self, all: Three<&[Data]>) -> Result<Data, Clash> {
        if all.all().any(|documents| documents.len() != all.base.len()) {
            return Err(Clash::default());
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
        Ok(Data::Documents(merged))
    }
}
