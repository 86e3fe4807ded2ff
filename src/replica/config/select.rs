//! `[ignore]` and `[want]`: the paths and the content that this replica leaves out.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use crate::folder::select::{Patterns, Wants};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section that starts with the line [ignore]")]
pub struct IgnoreSection {
    patterns: List,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section that starts with the line [want]")]
pub struct WantSection {
    skip: List,
    max_size: Option<Size>,
    always: List,
}

impl From<IgnoreSection> for Patterns {
    fn from(section: IgnoreSection) -> Self {
        section.patterns.0
    }
}

impl From<WantSection> for Wants {
    fn from(WantSection { skip, max_size, always }: WantSection) -> Self {
        Self { skip: skip.0, max_size: max_size.and_then(|size| size.0), always: always.0 }
    }
}

#[derive(Default)]
struct List(Patterns);

/// Checked by itself, so that a mistake in a long list names its own line.
struct Pattern;

impl<'de> de::Visitor<'de> for Pattern {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pattern in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Patterns::new(vec![text.to_owned()])
            .map(|_| text.to_owned())
            .map_err(|mistake| E::custom(mistake.fix))
    }
}

impl<'de> de::DeserializeSeed<'de> for Pattern {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> de::Visitor<'de> for List {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a list of patterns, such as ["*.mp4", "cache/"]"#)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut lines = Vec::new();
        while let Some(line) = list.next_element_seed(Pattern)? {
            lines.push(line);
        }
        Patterns::new(lines).map(Self).map_err(|mistake| de::Error::custom(mistake.fix))
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

/// A number of bytes, or no limit.
struct Size(Option<u64>);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) if text.eq_ignore_ascii_case("unlimited") => return Ok(Self(None)),
            toml::Value::String(text) => text.trim().parse().ok().map(|ByteSize(bytes)| bytes),
            toml::Value::Integer(bytes) => bytes.try_into().ok(),
            _ => None,
        };
        let mistake = || de::Error::custom(r#"expected a size such as "20MB" or "1.5GiB", or "unlimited""#);
        bytes.map(|bytes| Self(Some(bytes))).ok_or_else(mistake)
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::state_dir::parse;
    use super::*;

    #[test]
    fn sizes_have_units_and_a_mistake_names_its_line() {
        let wants = |text: &str| parse::<WantSection>(text).map(Wants::from);
        let size = |text| wants(&format!("max_size = {text}")).map(|wants| wants.max_size).ok().flatten();
        assert_eq!(["'20MB'", "'1 kib'", "7"].map(size), [Some(20_000_000), Some(1024), Some(7)]);
        assert!(wants("\nmax_size = 'big'").unwrap_err().starts_with("line 2 "));
        assert!(wants("skip = [\n'a',\n'[b',\n]").unwrap_err().starts_with("line 3 "));
        assert!(wants("skip = '*.mp4'").unwrap_err().contains("a list of patterns"));
    }
}
