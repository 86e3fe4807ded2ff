//! The file that makes a directory a replica, and says which. It lies outside the store, so a replica
//! that loses its store keeps its id.

use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::identity::{PublicId, Salt};
use super::state_dir::{Flush, StateDir, any_path, parse};
use crate::causal::is_replica_name;
use crate::{Error, Result};

const FILE: &str = "replica.toml";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    format: u64,
    #[serde(deserialize_with = "plain_name")]
    pub name: String,
    pub id: PublicId,
    #[serde(with = "SaltBytes")]
    pub salt: Salt,
    /// Where the secret was when the replica was made.
    #[serde(with = "any_path")]
    pub home: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Salt")]
struct SaltBytes([u8; 16]);

/// The one key that every format has.
#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

impl Card {
    pub fn new(name: &str, id: PublicId, salt: Salt, home: PathBuf) -> Self {
        Self { format: FORMAT, name: name.to_owned(), id, salt, home }
    }

    pub fn read(state_dir: &StateDir) -> Result<Option<Self>> {
        let Some(text) = state_dir.read_text(FILE)? else { return Ok(None) };
        let mistake = |reason| state_dir.mistake(FILE, reason);
        match parse::<Versioned>(&text).map_err(mistake)?.format {
            FORMAT => parse(&text).map(Some).map_err(mistake),
            found => Err(Error::StoreVersion { found, supported: FORMAT }),
        }
    }

    pub fn write(&self, state_dir: &StateDir) -> Result<()> {
        state_dir.write(FILE, self, Flush::Yes)
    }
}

/// Names are printed as they are, so one that was edited in by hand is checked.
pub(super) fn plain_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if is_replica_name(&name) { Ok(name) } else { Err(D::Error::custom(super::NAME_RULE)) }
}
