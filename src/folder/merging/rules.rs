//! Which files are merged, and how. Pure.

use xxhash_rust::xxh3::xxh3_64;

use super::external::External;
use crate::dag::RelPath;
use crate::folder::select::Patterns;
use crate::merge::Driver;

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    BuiltIn(Driver),
    External(External),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Automatic(Method),
    /// Ancestors are kept, for a merge by hand.
    Manual,
    /// As if it were not listed.
    Off,
}

/// In the order of the settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Merges(pub Vec<(Patterns, Rule)>);

impl Merges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn externals(&mut self) -> impl Iterator<Item = &mut External> {
        self.0.iter_mut().filter_map(|(_, rule)| match rule {
            Rule::Automatic(Method::External(external)) => Some(external),
            _ => None,
        })
    }

    /// As in an ignore file, the last pattern that fits decides.
    fn rule(&self, path: &RelPath) -> &Rule {
        self.0.iter().rfind(|(pattern, _)| pattern.covers(path)).map_or(&Rule::Off, |(_, rule)| rule)
    }

    pub(super) fn lists(&self, path: &RelPath) -> bool {
        *self.rule(path) != Rule::Off
    }

    pub(super) fn automatic(&self, path: &RelPath) -> Option<&Method> {
        if let Rule::Automatic(method) = self.rule(path) { Some(method) } else { None }
    }

    /// With no driver listed, a merge that is asked for goes by the file's extension.
    pub(super) fn method(&self, path: &RelPath) -> Method {
        self.automatic(path).cloned().unwrap_or_else(|| Method::BuiltIn(driver_by_extension(path)))
    }

    /// Changes when the rules do. It may also change with the program, which only costs a second look.
    pub(super) fn sum(&self) -> u64 {
        xxh3_64(format!("{self:?}").as_bytes())
    }
}

pub(super) fn driver_by_extension(path: &RelPath) -> Driver {
    match extension(path).to_ascii_lowercase().as_str() {
        ".json" => Driver::Json(Vec::new()),
        ".yaml" | ".yml" => Driver::Yaml(Vec::new()),
        ".toml" => Driver::Toml(Vec::new()),
        _ => Driver::Text,
    }
}

/// With its dot, for naming the files that a program is given. A peer chooses names, so one that is not
/// plain counts as none.
pub fn extension(path: &RelPath) -> String {
    let path = path.to_bytes();
    let plain = path.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).take(16).count();
    let ending = &path[path.len().saturating_sub(plain + 1)..];
    str::from_utf8(ending).ok().filter(|ending| ending.starts_with('.')).unwrap_or_default().to_owned()
}
