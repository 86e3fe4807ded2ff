//! Which paths and content a replica deals with.

mod patterns;
pub mod pins;
mod wants;

use std::sync::LazyLock;

pub use patterns::{Mistake, Patterns};
pub use wants::Wants;

use self::pins::Pin;
use super::Rules;
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::store::Rows;

pub static IGNORE_FILE: LazyLock<Name> =
    LazyLock::new(|| Name::new(b".puenteignore").expect("the name is plain"));

/// What this replica's rules and pins choose, at one moment.
pub struct Selection {
    wants: Wants,
}

impl Selection {
    pub fn read(_rows: &impl Rows, rules: &Rules) -> Result<Self> {
        Ok(Self { wants: rules.wants.clone() })
    }

    /// Whether this replica fetches a file of `size` bytes at `path`.
    pub fn wants(&self, rows: &impl Rows, path: &RelPath, size: u64) -> Result<bool> {
        Ok(pins::get(rows, path)?.map_or_else(|| self.wants.wants(path, size), |pin| pin == Pin::Kept))
    }
}
