//! `[merge]`: the files whose concurrent edits are merged, each pattern with its driver.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use toml::{Spanned, Value};

use super::super::Replica;
use super::hooks::{Hook, Limit};
use crate::folder::merging::{External, Merges, Method, Rule};
use crate::folder::select::Patterns;
use crate::merge::Driver;

/// A sync waits for its drivers.
const TIMEOUT: Duration = Duration::from_secs(30);
const DRIVERS: &str =
    r#"expected "text", "json", "yaml", "toml", "front-matter", "manual", "none", or { command = [...] }"#;

#[derive(Default)]
pub struct MergeSection(pub Merges);

impl<'de> Deserialize<'de> for MergeSection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for MergeSection {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a section that starts with the line [merge]")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut lines: Vec<(Spanned<Pattern>, Setting)> = Vec::new();
        while let Some(line) = map.next_entry()? {
            lines.push(line);
        }
        // TOML gives keys no order, and here it decides.
        lines.sort_by_key(|(pattern, _)| pattern.span().start);
        Ok(Self(Merges(lines.into_iter().map(|(pattern, rule)| (pattern.into_inner().0, rule.0)).collect())))
    }
}

impl Replica {
    /// The rules as they are now, with each command held to the same terms as a hook.
    pub(super) fn vetted_merges(&self) -> crate::Result<Merges> {
        let (config, is_private) = self.config_for_programs()?;
        let MergeSection(mut merges) = config.merge;
        for external in merges.externals() {
            let program = external.program.to_string_lossy().into_owned();
            external.program = self.locate_program(&program);
            if !is_private {
                external.barred = Some("is not run, because another user can change .puente/config.toml");
            } else if self.is_synced(&program) {
                external.barred = Some(
                    "lies in the folder, where any peer can rewrite it; move it into .puente or out of the folder",
                );
            }
        }
        Ok(merges)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Patterns);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().chars().next() {
            Some('!') => {
                Err(r#"a pattern here cannot start with !; give it the driver "none" instead"#.into())
            }
            None | Some('#') => Err(r"this pattern fits nothing; write '\#' for a # at its start".into()),
            Some(_) => Patterns::new(vec![text]).map(Self).map_err(|mistake| mistake.fix),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Setting(Rule);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Details {
    driver: Option<String>,
    key: Option<Keys>,
    command: Option<Hook>,
    timeout: Option<Limit>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a field's name in quotes, or a list of such")]
enum Keys {
    One(String),
    Several(Vec<String>),
}

impl TryFrom<Value> for Setting {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let details = match value {
            Value::String(driver) => Details { driver: Some(driver), ..Details::default() },
            Value::Table(table) => {
                table.try_into().map_err(|error: toml::de::Error| match error.message() {
                    // TOML reads `notes.md = "text"` as a table.
                    unknown if unknown.starts_with("unknown") => {
                        format!("{unknown}; a pattern goes in quotes")
                    }
                    other => other.to_owned(),
                })?
            }
            _ => Details::default(),
        };
        details.rule().map(Self).map_err(str::to_owned)
    }
}

impl Details {
    fn rule(self) -> Result<Rule, &'static str> {
        match self {
            Self { driver: Some(name), key, command: None, timeout: None } => built_in(&name, key),
            Self { command: Some(Hook(words)), timeout, driver: None, key: None } => {
                let (program, arguments) = words.split_first().ok_or("the command names no program")?;
                let timeout = timeout.map_or(TIMEOUT, |limit| limit.0);
                let external = External {
                    program: program.into(),
                    arguments: arguments.to_vec(),
                    timeout,
                    barred: None,
                };
                Ok(Rule::Automatic(Method::External(external)))
            }
            Self { driver: None, key: None, command: None, timeout: None } => Err(DRIVERS),
            _ => Err("expected `driver` and perhaps `key`, or else `command` and perhaps `timeout`"),
        }
    }
}

fn built_in(name: &str, key: Option<Keys>) -> Result<Rule, &'static str> {
    let keys = match key {
        Some(Keys::One(key)) => vec![key],
        Some(Keys::Several(keys)) => keys,
        None => Vec::new(),
    };
    let driver = match name.trim().to_ascii_lowercase().as_str() {
        "json" => Driver::Json(keys),
        "yaml" => Driver::Yaml(keys),
        "toml" => Driver::Toml(keys),
        "front-matter" => Driver::FrontMatter(keys),
        "text" | "manual" | "none" if !keys.is_empty() => return Err("this driver takes no `key`"),
        "text" => Driver::Text,
        "manual" => return Ok(Rule::Manual),
        "none" => return Ok(Rule::Off),
        _ => return Err(DRIVERS),
    };
    Ok(Rule::Automatic(Method::BuiltIn(driver)))
}

#[cfg(test)]
mod tests {
    use super::super::super::state_dir::parse;
    use super::*;

    #[test]
    fn rules_keep_the_order_of_their_lines() {
        let MergeSection(Merges(rules)) =
            parse("'z*' = { driver = 'YAML', key = 'id' }\n'a*' = 'none'").unwrap();
        let yaml = Rule::Automatic(Method::BuiltIn(Driver::Yaml(vec!["id".into()])));
        assert_eq!(rules.into_iter().map(|(_, rule)| rule).collect::<Vec<_>>(), [yaml, Rule::Off]);
    }

    #[test]
    fn a_mistake_names_its_line_and_the_fix() {
        for (line, fix) in [
            ("'*.md' = 'txt'", r#"expected "text""#),
            ("notes.md = 'text'", "a pattern goes in quotes"),
            ("'!a' = 'text'", r#"the driver "none""#),
            ("'[a' = 'text'", "close it"),
            ("'b' = { command = 'merge -x' }", "as a list"),
            ("'b' = { command = [] }", "names no program"),
            ("'b' = { command = ['m'], timeout = 3 }", r#"such as "30s""#),
            ("'b' = { driver = 'text', key = 'id' }", "takes no `key`"),
        ] {
            let mistake = parse::<MergeSection>(&format!("a = 'text'\n{line}")).err().unwrap();
            assert!(mistake.starts_with("line 2 ") && mistake.contains(fix), "{mistake}");
        }
    }
}
