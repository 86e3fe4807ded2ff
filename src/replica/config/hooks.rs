//! `[hooks]`: the programs to run around a sync.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::super::toml_text::{mistake_at, parse};
use super::super::{Replica, real_path};
use super::{Config, FILE, parse_duration};
use crate::dag::STATE_DIR;
use crate::error::{Doing, shown};
use crate::folder::history::untold::Interest;
use crate::{Error, Result};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section that starts with the line [hooks]")]
pub struct Hooks {
    pub before: Hook,
    pub after: Hook,
    pub conflict: Hook,
    pub timeout: Limit,
}

/// A program and its arguments, or nothing.
#[derive(Clone, Default)]
pub struct Hook(pub Vec<String>);

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_sound = |words: &Vec<String>| {
            words.first().is_none_or(|program| !program.is_empty())
                && !words.iter().any(|word| word.contains('\0'))
        };
        let fix = match Vec::deserialize(deserializer).ok().filter(is_sound) {
            Some(words) if words.first().is_some_and(|program| program.starts_with(['~', '$'])) => {
                "no shell expands ~ or $ here; write the program's whole path"
            }
            Some(words) => return Ok(Self(words)),
            None => r#"expected a program and its arguments as a list, such as ["nginx", "-s", "reload"]"#,
        };
        Err(de::Error::custom(fix))
    }
}

#[derive(Clone, Copy)]
pub struct Limit(pub Duration);

impl Default for Limit {
    fn default() -> Self {
        Self(Duration::from_secs(5 * 60))
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let limit = String::deserialize(deserializer).ok().and_then(|text| parse_duration(&text));
        limit
            .map(Self)
            .ok_or_else(|| de::Error::custom(r#"expected a time in quotes, such as "30s" or "5m""#))
    }
}

impl Hooks {
    pub fn listener(&self, interest: Interest) -> &Hook {
        match interest {
            Interest::Changes => &self.after,
            Interest::Conflicts => &self.conflict,
        }
    }

    pub(super) fn interests(&self) -> Vec<Interest> {
        let all = [Interest::Changes, Interest::Conflicts].into_iter();
        all.filter(|&interest| !self.listener(interest).0.is_empty()).collect()
    }

    /// The hooks that are set, each with its program.
    pub fn named(&self) -> impl Iterator<Item = (&str, &String)> {
        let all = [("before", &self.before), ("after", &self.after), ("conflict", &self.conflict)];
        all.into_iter().filter_map(|(name, hook)| Some((name, hook.0.first()?)))
    }
}

impl Replica {
    /// The settings, and whether only this user and root can have written them.
    pub(super) fn config_for_programs(&self) -> Result<(Config, bool)> {
        let state_dir = self.state_dir()?;
        let path = self.path.join(STATE_DIR).join(FILE);
        // Through the handles, so that what is checked is what was read.
        let read = || {
            let file = File::open(state_dir.dir().path_to(FILE))?;
            let owners = [file.metadata()?, state_dir.dir().open_file(b".")?.metadata()?];
            Ok::<_, io::Error>((io::read_to_string(file)?, owners))
        };
        let (text, owners) = match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((Config::default(), true)),
            // That words the mistake better, if it is one.
            Err(error) => {
                return state_dir.read_text(FILE).and(Err(error).doing(|| format!("read {}", shown(&path))));
            }
            Ok(read) => read,
        };
        let config = parse(&text).map_err(|reason| state_dir.mistake(FILE, reason))?;
        let user = rustix::process::geteuid().as_raw();
        Ok((config, owners.iter().all(|it| is_private(it.uid(), it.mode(), user))))
    }

    /// The hooks as they are now. They are refused if another user, or a peer, could choose what they run.
    pub fn hooks(&self) -> Result<Hooks> {
        let (Config { hooks, .. }, is_private) = self.config_for_programs()?;
        if hooks.named().next().is_some() && !is_private {
            return Err(Error::UnsafeHooks(self.path.join(STATE_DIR).join(FILE)));
        }
        let Some((name, _)) = hooks.named().find(|(_, program)| self.is_synced(program)) else {
            return Ok(hooks);
        };
        let state_dir = self.state_dir()?;
        let text = state_dir.read_text(FILE)?.unwrap_or_default();
        let line =
            text.lines().position(|line| line.split('#').next().is_some_and(|line| line.contains(name)));
        let fix = "the program lies in the folder, where any peer can rewrite it; move it into .puente or out of the folder";
        Err(state_dir.mistake(FILE, mistake_at(line.unwrap_or(0), &text, fix)))
    }

    /// Where a hook's program is. A bare name is looked up on `PATH`.
    pub fn locate_program(&self, program: &str) -> PathBuf {
        if program.contains('/') { self.path.join(program) } else { program.into() }
    }

    pub(super) fn is_synced(&self, program: &str) -> bool {
        let path = self.locate_program(program);
        let inside = |path: &Path| {
            path.strip_prefix(&self.path)
                .is_ok_and(|rest| !rest.starts_with(STATE_DIR) && !rest.starts_with(".."))
        };
        path.is_absolute() && (inside(&path) || real_path(&path).is_ok_and(|real| inside(&real)))
    }
}

/// Whether only `user` and root can write. A group of its own is usual for anyone but root.
fn is_private(owner: u32, mode: u32, user: u32) -> bool {
    (owner == user || owner == 0) && mode & if user == 0 { 0o022 } else { 0o002 } == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_runs_only_what_root_alone_can_write() {
        assert!(is_private(0, 0o644, 0) && is_private(0, 0o644, 33) && is_private(33, 0o664, 33));
        assert!(!is_private(33, 0o600, 0) && !is_private(0, 0o664, 0) && !is_private(33, 0o666, 33));
    }

    #[test]
    fn a_command_line_is_not_split_or_given_to_a_shell() {
        let mistake = parse::<Hooks>("\nafter = 'nginx -s reload'").err().unwrap();
        assert!(mistake.starts_with("line 2 ") && mistake.contains("as a list"), "{mistake}");
    }
}
