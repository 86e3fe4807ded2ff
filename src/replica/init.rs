//! Making a directory a replica, and naming it.

use std::fs::{self, File};
use std::path::{self, Path};

use super::card::Card;
use super::identity::{Home, Salt};
use super::{Held, LOCK_FILE, Replica, StateDir, config, real_path};
use crate::causal::is_replica_name;
use crate::error::{Doing, shown};
use crate::folder::rebuild::rebuild;
use crate::folder::{Folder, STORE_FILE, Work, new_author};
use crate::store::Durability;
use crate::{Error, Result};

/// What [`is_replica_name`] checks, in words.
pub const NAME_RULE: &str =
    "a name starts with a letter or a digit, may also hold `.`, `_` and `-`, and has at most 64 bytes";
/// Leaves room for the suffix that tells equal names apart.
const LONGEST_STEM: usize = 56;

/// What [`Replica::init`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initialised {
    New,
    /// It was a replica that had lost its store. It keeps its id, name, settings and peers.
    NewStore,
    /// It was a replica, and is unchanged.
    Already,
}

impl Replica {
    /// Makes `path` a replica, creating it if need be. The card is written last, so after a crash the
    /// directory is either a whole replica or none.
    pub fn init(path: &Path, name: &str) -> Result<(Self, Initialised)> {
        create_durably(path).doing(|| format!("create {}", shown(path)))?;
        let state_dir = StateDir::create(path)?;
        let _one_at_a_time = state_dir.lock_for_edit()?;
        if let Some(replica) = Self::find(path)? {
            if state_dir.has(STORE_FILE)? {
                return Ok((replica, Initialised::Already));
            }
            let _lock = state_dir.try_lock(LOCK_FILE)?.ok_or_else(|| Error::Locked(path.to_owned()))?;
            rebuild(path, replica.name())?;
            return Ok((replica, Initialised::NewStore));
        }

        let _lock = state_dir.try_lock(LOCK_FILE)?.ok_or_else(|| Error::Locked(path.to_owned()))?;
        let card = new_card(name)?;
        Folder::create(path, name)?;
        config::write_default(&state_dir)?;
        card.write(&state_dir)?;
        Ok((Self { path: real_path(path)?, card }, Initialised::New))
    }
}

impl Held {
    /// Gives a clone a writer and a key of its own. The writer comes first: after a crash in between,
    /// the clone forks no more, and this can be run again.
    pub fn renew(&self, work: &Work<'_>, name: &str) -> Result<Replica> {
        let (card, author) = (new_card(name)?, new_author(name)?);
        self.folder.store.write(Durability::Now, |_, state| {
            state.author = author;
            Ok(())
        })?;
        let state_dir = self.replica.state_dir()?;
        state_dir.lock_for_edit().and_then(|_one_at_a_time| card.write(&state_dir))?;
        // The first scan of a copy would otherwise advise the user to do what was just done.
        match work.scan(false) {
            Ok(_) | Err(Error::MassDelete { .. }) => Ok(Replica { path: self.replica.path.clone(), card }),
            Err(error) => Err(error),
        }
    }
}

fn new_card(name: &str) -> Result<Card> {
    let (home, salt) = (Home::locate()?, Salt::random());
    let id = home.create_identity(&salt)?.id();
    let home = home.path().canonicalize().doing(|| format!("find {}", shown(home.path())))?;
    Ok(Card::new(name, id, salt, home))
}

/// Files that are flushed later would be lost with a directory whose own name was not.
fn create_durably(path: &Path) -> std::io::Result<()> {
    let path = path::absolute(path)?;
    let new = path.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// The host name. Where the replica's first peer has that name too, the directory's is added, so that
/// conflict copies tell the two apart.
pub fn default_name(path: &Path, first_peer: Option<&str>) -> String {
    let host = made_plain(&rustix::system::uname().nodename().to_string_lossy());
    match path.file_name() {
        Some(dir) if first_peer == Some(&host) => made_plain(&format!("{host}-{}", dir.display())),
        _ => host,
    }
}

/// `name`, or else the first of `name-2`, `name-3` and so on that is free.
pub(super) fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut free, mut number) = (name.to_owned(), 1);
    while is_taken(&free) {
        number += 1;
        free = format!("{}-{number}", made_plain(name));
    }
    free
}

fn made_plain(text: &str) -> String {
    let allowed = |c: char| is_replica_name(&format!("a{c}"));
    let words: Vec<&str> = text.split(|c| !allowed(c)).filter(|word| !word.is_empty()).collect();
    let name = words.join("-");
    match name.trim_start_matches(|c: char| !c.is_alphanumeric()) {
        "" => "replica".to_owned(),
        name => name[..name.floor_char_boundary(LONGEST_STEM)].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_becomes_a_replica_name() {
        let hosts = ["web1.example.org", "Ana's laptop", "(none)", "-x", "", "///"];
        assert_eq!(
            hosts.map(made_plain),
            ["web1.example.org", "Ana-s-laptop", "none", "x", "replica", "replica"]
        );
        assert!(is_replica_name(&made_plain(&"語".repeat(40))));
    }

    #[test]
    fn a_taken_name_gets_a_suffix_that_fits() {
        assert_eq!(free_name("web", |name| ["web", "web-2"].contains(&name)), "web-3");
        let longest = "x".repeat(64);
        assert!(is_replica_name(&free_name(&longest, |name| name == longest)));
    }
}
