//! Noticing that a replica's state was restored or copied.
//!
//! A copy has new inodes. A restore in place keeps them, and leaves one of two traces: it sets the
//! store's mtime back, or it writes over the witness, a file that no sync touches.

use std::io;

use super::sys::{self, Dir, Stat};
use super::{STORE_FILE, lasting_identity};
use crate::dag::Domain;
use crate::dag::cbor::Writer;
use crate::ledger::Timestamp;

const WITNESS_FILE: &[u8] = b"witness";

pub struct Anchor {
    pub store_file: (u64, u64),
    /// As in [`crate::store::State::anchor`].
    pub sum: u64,
    /// When these files were made or last restored, as far as they tell.
    pub laid: Option<Timestamp>,
}

impl Anchor {
    /// For a store that is about to be made.
    pub fn create(state_dir: &Dir) -> io::Result<Self> {
        if sys::is_native(state_dir) {
            mark_witness(state_dir, state_dir.stat(STORE_FILE.as_bytes())?.print.ctime)?;
        }
        Self::read(state_dir)
    }

    /// Comes before the store is opened, whose first write wipes out the trace in its times. The witness
    /// takes that over, so the sum differs from the recorded one until a scan has dealt with the restore.
    pub fn open(state_dir: &Dir) -> io::Result<Self> {
        let store = state_dir.stat(STORE_FILE.as_bytes())?.print;
        if store.mtime != store.ctime && sys::is_native(state_dir) {
            mark_witness(state_dir, store.ctime)?;
        }
        Self::read(state_dir)
    }

    fn read(state_dir: &Dir) -> io::Result<Self> {
        let (dir, store) = (sys::stat(state_dir)?, state_dir.stat(STORE_FILE.as_bytes())?);
        let witness = state_dir.find(WITNESS_FILE)?;
        Ok(Self {
            store_file: store.identity(),
            sum: if sys::is_native(state_dir) { sum(dir, store, witness) } else { 0 },
            laid: store.birth.max(witness.map(|witness| witness.print.mtime)),
        })
    }
}

fn sum(dir: Stat, store: Stat, witness: Option<Stat>) -> u64 {
    let changed = |witness: Stat| Domain::Local.hash(&Writer::default().put(&witness.print.ctime).0).short();
    lasting_identity(&[dir, store]) ^ witness.map_or(0, changed)
}

/// Gives the witness a new ctime, durably.
fn mark_witness(state_dir: &Dir, mtime: Timestamp) -> io::Result<()> {
    let witness = state_dir.open_for_update(WITNESS_FILE)?;
    sys::set_mtime(&witness, mtime)?;
    witness.sync_all()?;
    state_dir.sync()
}
