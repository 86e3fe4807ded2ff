//! Three-way merges of files' bytes. No I/O.
//!
//! A wrong merge is worse than a conflict, so each doubt ends in a [`Refusal`].

mod aliases;
mod comments;
mod data;
mod form;
mod front_matter;
mod indent;
mod json;
mod keyed;
mod layout;
mod lines;
mod order;
mod renames;
mod splice;
mod toml;
mod yaml;

use self::form::Form;
use self::keyed::Format;

/// The most bytes in any version, and in the result.
pub const MAX_SIZE: u64 = 4 << 20;

/// Each list names the fields that tell a list's records apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    Text,
    Json(Vec<String>),
    Yaml(Vec<String>),
    Toml(Vec<String>),
    FrontMatter(Vec<String>),
}

/// Why there is no merge.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the changes overlap at line {0} of their ancestor")]
    Overlap(usize),
    #[error("the changes overlap at {0}")]
    Clash(String),
    #[error("a version is binary")]
    Binary,
    #[error("it is too large: the limit is {0}")]
    TooLarge(&'static str),
    #[error("the versions are in different encodings")]
    Encodings,
    #[error("a version is not valid {format}: {reason}")]
    Invalid { format: &'static str, reason: String },
    #[error("the changes do not fit together as {0}")]
    Unsound(&'static str),
}

impl Refusal {
    pub const OVERSIZED: Self = Self::TooLarge("4 MiB");
}

/// The same thing in the ancestor and in each side.
#[derive(Clone, Copy, Debug, Default)]
struct Three<T> {
    base: T,
    ours: T,
    theirs: T,
}

impl<T> Three<T> {
    fn map<U>(self, mut change: impl FnMut(T) -> U) -> Three<U> {
        Three { base: change(self.base), ours: change(self.ours), theirs: change(self.theirs) }
    }

    fn try_map<U, E>(self, mut change: impl FnMut(T) -> Result<U, E>) -> Result<Three<U>, E> {
        Ok(Three { base: change(self.base)?, ours: change(self.ours)?, theirs: change(self.theirs)? })
    }

    fn zip<U>(self, other: Three<U>) -> Three<(T, U)> {
        Three {
            base: (self.base, other.base),
            ours: (self.ours, other.ours),
            theirs: (self.theirs, other.theirs),
        }
    }

    fn as_ref(&self) -> Three<&T> {
        Three { base: &self.base, ours: &self.ours, theirs: &self.theirs }
    }

    fn all(self) -> impl Iterator<Item = T> {
        [self.base, self.ours, self.theirs].into_iter()
    }

    /// The outcome, unless the sides changed it in different ways.
    fn settled(self) -> Option<T>
    where
        T: PartialEq,
    {
        if self.ours == self.base {
            Some(self.theirs)
        } else {
            (self.theirs == self.base || self.theirs == self.ours).then_some(self.ours)
        }
    }
}

impl Driver {
    /// The order of `sides` makes no difference.
    pub fn merge(&self, base: &[u8], mut sides: [&[u8]; 2]) -> Result<Vec<u8>, Refusal> {
        sides.sort_unstable();
        let files = Three { base, ours: sides[0], theirs: sides[1] };
        files.try_map(check_size)?;
        let (form, texts) = Form::take_off(files)?;
        let texts = texts.as_ref().map(|text| &text[..]);
        let merged = match self {
            Self::Text => lines::merge(texts),
            Self::Json(keys) => keyed::merge(Format::json_like(texts.base), keys, texts),
            Self::Yaml(keys) => keyed::merge(Format::Yaml, keys, texts),
            Self::Toml(keys) => keyed::merge(Format::Toml, keys, texts),
            Self::FrontMatter(keys) => front_matter::merge(keys, texts),
        }?;
        form::check_one_encoding(texts, &merged)?;
        let merged = form.put_on(merged)?;
        check_size(&merged).map(|()| merged)
    }

    /// Refuses a merge that was made elsewhere, if this can parse both `sides` but not that.
    pub fn check_syntax(&self, sides: [&[u8]; 2], merged: &[u8]) -> Result<(), Refusal> {
        let texts = [form::text_of(sides[0]), form::text_of(sides[1])];
        let [Ok(ours), Ok(theirs)] = &texts else { return Ok(()) };
        let format = match self {
            Self::Json(_) => Format::json_like(ours),
            Self::Yaml(_) => Format::Yaml,
            Self::Toml(_) => Format::Toml,
            Self::Text | Self::FrontMatter(_) => return Ok(()),
        };
        if format.check(ours).and_then(|()| format.check(theirs)).is_err() {
            return Ok(());
        }
        format.check(&form::text_of(merged)?).map_err(|refusal| match refusal {
            Refusal::Invalid { format, .. } => Refusal::Unsound(format),
            other => other,
        })
    }
}

/// A merge by lines for a person to finish, in the form of the files. The labels name the `sides`.
pub fn draft(base: &[u8], [ours, theirs]: [&[u8]; 2], labels: [&str; 2]) -> Result<Vec<u8>, Refusal> {
    let (form, texts) = Form::take_off(Three { base, ours, theirs })?;
    form.put_on(lines::with_markers(texts.as_ref().map(|text| &text[..]), labels)?)
}

/// Whether `merged` has lines like the markers in a [`draft`], beyond any that the `sides` have.
pub fn has_markers(sides: [&[u8]; 2], merged: &[u8]) -> bool {
    let count = |file| form::text_of(file).map_or(0, |text| lines::count_markers(&text));
    count(merged) > count(sides[0]) + count(sides[1])
}

fn check_size(file: &[u8]) -> Result<(), Refusal> {
    if file.len() as u64 <= MAX_SIZE { Ok(()) } else { Err(Refusal::OVERSIZED) }
}

#[cfg(test)]
mod tests;
