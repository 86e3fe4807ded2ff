//! `.puente/config.toml`: the settings that people edit.

mod attributes;
mod hooks;
mod merge;
mod network;
mod select;
mod serve;

use std::fmt;
use std::time::Duration;

pub use hooks::{Hook, Hooks};
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de};

use super::Replica;
use super::state_dir::{Flush, StateDir};
use crate::Result;
use crate::folder::Rules;
use crate::folder::scan::Guard;
use crate::folder::sys::Fingerprint;

const FILE: &str = "config.toml";
const DEFAULT: &str = include_str!("default-config.toml");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    guard: GuardSection,
    conflicts: ConflictsSection,
    history: HistorySection,
    hooks: Hooks,
    ignore: select::IgnoreSection,
    want: select::WantSection,
    merge: merge::MergeSection,
    serve: serve::ServeSection,
    attributes: attributes::AttributesSection,
    network: network::Network,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section that starts with the line [guard]")]
struct GuardSection {
    percent: Option<Percent>,
    files: Option<Count>,
    all_of: Option<Count>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section that starts with the line [conflicts]")]
struct ConflictsSection {
    copies: Option<Copies>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section that starts with the line [history]")]
struct HistorySection {
    days: Option<Count>,
    disk_percent: Option<Percent>,
}

#[derive(Deserialize, PartialEq)]
#[serde(try_from = "String")]
enum Copies {
    Beside,
    Aside,
}

impl TryFrom<String> for Copies {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "beside" => Ok(Self::Beside),
            "aside" => Ok(Self::Aside),
            _ => Err(r#"expected "beside" or "aside""#),
        }
    }
}

type Count = UpTo<{ u64::MAX }>;
/// Whole, so that `0.5` cannot be taken for a half.
type Percent = UpTo<100>;

/// A whole number. Serde's own complaint would speak of `u64`.
struct UpTo<const MAX: u64>(u64);

impl Percent {
    fn share(self) -> f64 {
        self.0 as f64 / 100.0
    }
}

impl<'de, const MAX: u64> Deserialize<'de> for UpTo<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u64::deserialize(deserializer).ok().filter(|&number| number <= MAX);
        number.map(Self).ok_or_else(|| {
            let range =
                fmt::from_fn(|f| if MAX == u64::MAX { f.write_str("up") } else { write!(f, "to {MAX}") });
            de::Error::custom(format!("expected a whole number from 0 {range}, without quotes or a unit"))
        })
    }
}

/// A length of time above zero, such as `30s` or `7d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let duration = text.parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration.ok().filter(|duration| duration.is_positive()).map(|duration| duration.unsigned_abs())
}

impl Config {
    fn rules(self) -> Rules {
        let (Self { guard, conflicts, history, hooks, ignore, want, merge, attributes, .. }, default) =
            (self, Rules::default());
        Rules {
            guard: Guard {
                share: guard.percent.map_or(default.guard.share, Percent::share),
                files: guard.files.map_or(default.guard.files, |count| count.0),
                all_of: guard.all_of.map_or(default.guard.all_of, |count| count.0),
            },
            copies_aside: conflicts.copies.map_or(default.copies_aside, |copies| copies == Copies::Aside),
            history_days: history.days.map_or(default.history_days, |count| count.0),
            history_share: history.disk_percent.map_or(default.history_share, Percent::share),
            interests: hooks.interests(),
            ignore: ignore.into(),
            wants: want.into(),
            merges: merge.0,
            attributes: attributes.into(),
            scope: default.scope,
        }
    }
}

impl Replica {
    pub fn network(&self) -> Result<network::Network> {
        Ok(self.state_dir()?.read::<Config>(FILE)?.unwrap_or_default().network)
    }

    /// Changes whenever the settings' file is written. `None` if it is not there.
    pub fn settings_print(&self) -> Result<Option<Fingerprint>> {
        Ok(self.state_dir()?.dir().stat(FILE.as_bytes()).ok().map(|stat| stat.print))
    }

    /// The settings as they are now. One mistake refuses them all, so nothing runs under half-read rules.
    pub fn rules(&self) -> Result<Rules> {
        let mut rules = self.state_dir()?.read::<Config>(FILE)?.unwrap_or_default().rules();
        if rules.merges.externals().next().is_some() {
            rules.merges = self.vetted_merges()?;
        }
        Ok(rules)
    }
}

/// The header of the section that has `key`.
pub(super) fn section_of(key: &str) -> Option<&'static str> {
    DEFAULT[..DEFAULT.find(&format!("\n# {key} = "))?].lines().rfind(|line| line.starts_with('['))
}

/// Settings that were put there ahead of `init` are kept.
pub(super) fn write_default(state_dir: &StateDir) -> Result<()> {
    if state_dir.has(FILE)? { Ok(()) } else { state_dir.write_text(FILE, DEFAULT, Flush::Yes) }
}

#[cfg(test)]
mod tests {
    use super::super::state_dir::parse;
    use super::*;

    fn rules(text: &str) -> Result<Rules, String> {
        parse(text).map(Config::rules)
    }

    #[test]
    fn the_values_shown_in_the_default_file_are_the_defaults() {
        let lines = DEFAULT.lines().map(|line| if line.contains(" = ") { &line[2..] } else { line });
        assert_eq!(rules(&lines.collect::<Vec<_>>().join("\n")), Ok(Rules::default()));
        assert_eq!(rules(DEFAULT), Ok(Rules::default()));
    }

    #[test]
    fn every_key_is_read_also_from_a_file_saved_on_windows() {
        let text = "\u{feff}[guard]\r\npercent = 25\r\nfiles = 1\r\nall_of = 2\r\n\
                    [conflicts]\r\ncopies = 'aside'\r\n[history]\r\ndays = 7\r\ndisk_percent = 50\r\n";
        let guard = Guard { share: 0.25, files: 1, all_of: 2 };
        assert_eq!(
            rules(text),
            Ok(Rules { guard, copies_aside: true, history_days: 7, history_share: 0.5, ..Rules::default() })
        );
    }

    #[test]
    fn a_mistake_names_its_line_and_the_fix() {
        let mistake = |text| rules(text).unwrap_err();
        assert_eq!(
            mistake("[history]\n\ndyas = 3"),
            "line 3 (`dyas = 3`): unknown key `dyas`, expected `days` or `disk_percent`"
        );
        assert_eq!(
            mistake("[guard]\npercent = 0.5"),
            "line 2 (`percent = 0.5`): expected a whole number from 0 to 100, without quotes or a unit"
        );
        assert!(mistake("[history]\ndays =\u{a0}3").contains("<no-break space>"));
        assert!(mistake("[guard]\ndays = 3").ends_with("`days` belongs under the line [history]"));
        assert!(mistake("[history]\ndays = -1").starts_with("line 2 "));
        assert!(mistake("[conflicts]\ncopies = 'away'").ends_with(r#"expected "beside" or "aside""#));
    }
}
