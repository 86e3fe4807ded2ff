//! Merging key by key. The merge of the data says what the result must mean. A text is then put together
//! from the versions' own bytes, and is accepted only if it parses to just that.

use super::data::{self, Data};
use super::layout::Node;
use super::{Refusal, Three, aliases, comments, json, lines, splice, toml, yaml};

/// A parsed file takes dozens of times its size in memory.
const MAX_SIZE: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub enum Format {
    Json { trailing_commas: bool },
    Yaml,
    Toml,
}

/// A value in a file: what it says, and how it is written.
pub type Parsed<'a> = (Data, Node<'a>);

/// Why a text cannot be read.
pub struct Mistake {
    pub offset: usize,
    pub reason: String,
}

impl Mistake {
    pub fn new(offset: usize, reason: impl ToString) -> Self {
        Self { offset, reason: reason.to_string() }
    }

    pub fn repeated(offset: usize, key: &str) -> Self {
        Self::new(offset, format!("the key `{key}` is there twice"))
    }

    /// The depth of what lies within a collection at `depth`.
    pub fn check_depth(offset: usize, depth: usize) -> Result<usize, Self> {
        let mistake = || Self::new(offset, format!("it is nested more than {MAX_DEPTH} deep"));
        Some(depth + 1).filter(|&within| within <= MAX_DEPTH).ok_or_else(mistake)
    }
}

impl Format {
    /// Most readers refuse a trailing comma, so it passes only in a file that had one already.
    pub fn json_like(base: &[u8]) -> Self {
        let strict = Self::Json { trailing_commas: false };
        Self::Json { trailing_commas: strict.check(base).is_err() }
    }

    pub fn check(self, text: &[u8]) -> Result<(), Refusal> {
        self.parse(&self.source(text)?, &[]).map(drop)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Json { .. } => "JSON",
            Self::Yaml => "YAML",
            Self::Toml => "TOML",
        }
    }

    /// Starts with a line end, so that the first line is like any other.
    fn source(self, text: &[u8]) -> Result<String, Refusal> {
        if text.len() > MAX_SIZE {
            return Err(Refusal::TooLarge("1 MiB of JSON, YAML or TOML"));
        }
        let invalid = |_| Refusal::Invalid { format: self.name(), reason: "it is not UTF-8".into() };
        Ok(format!("\n{}", str::from_utf8(text).map_err(invalid)?))
    }

    fn parse<'a>(self, source: &'a str, keys: &[String]) -> Result<Parsed<'a>, Refusal> {
        let parsed = match self {
            Self::Json { trailing_commas } => json::parse(source, keys, trailing_commas),
            Self::Yaml => yaml::parse(source, keys),
            Self::Toml => toml::parse(source, keys),
        };
        parsed.map_err(|Mistake { offset, reason }| {
            let line = source.bytes().take(offset).filter(|&byte| byte == b'\n').count().max(1);
            Refusal::Invalid { format: self.name(), reason: format!("line {line}: {reason}") }
        })
    }
}

pub fn merge(format: Format, keys: &[String], texts: Three<&[u8]>) -> Result<Vec<u8>, Refusal> {
    let sources = texts.try_map(|text| format.source(text))?;
    let parsed = sources.as_ref().try_map(|source| format.parse(source, keys))?;
    let versions = parsed.as_ref().map(|(data, _)| data);
    let meant = data::merge(versions, keys)?;
    aliases::check(versions, &meant, keys)?;
    let is_meant = |text: &Vec<u8>| {
        format
            .source(text)
            .is_ok_and(|source| format.parse(&source, keys).is_ok_and(|(data, _)| data == meant))
    };
    let by_keys = || {
        let spliced = splice::merge(parsed.as_ref().map(|(_, node)| node))?;
        let source = comments::without_surplus(sources.as_ref().map(String::as_str), &spliced)?;
        Some(source.strip_prefix('\n').unwrap_or(&source).as_bytes().to_vec())
    };
    if let Some(text) = lines::merge(texts).ok().filter(is_meant) {
        return Ok(text);
    }
    match by_keys() {
        Some(text) if is_meant(&text) => Ok(text),
        Some(_) => Err(Refusal::Unsound(format.name())),
        None => Err(Refusal::Clash("a comment, or in the layout".into())),
    }
}
