//! How far a stopped run had read a huge file, so that the next need not start again.
//!
//! A bookmark counts only while the file has the same fingerprint, and until the machine restarts: it is
//! not flushed, and neither is the file. Without one the file is read whole, so nothing here can fail.

use std::fs::File;
use std::io::{self, Read, Write};

use super::sys::{self, Dir, Stat};
use crate::dag::cbor::Writer;
use crate::dag::{Cbor, Domain, Hash};

/// A smaller file is read in a moment.
pub const WORTH_A_BOOKMARK: u64 = 64 << 20;
const PREFIX: &str = "bookmark-";
/// After this long, its file has probably changed or gone.
const STALE_SECONDS: i64 = 7 * 24 * 3600;

/// Keeps `read` in `state_dir`, for the file whose `stat` is given.
pub fn leave(state_dir: &Dir, stat: &Stat, read: &impl Cbor) {
    let write = || -> io::Result<()> {
        let (mut file, body) = (state_dir.open_for_update(&name(stat))?, read.encode());
        file.set_len(0)?;
        file.write_all(&seal(stat, &body)?.0)?;
        file.write_all(&body)?;
        remove_stale(state_dir)
    };
    if let Err(error) = write() {
        tracing::debug!("cannot leave a bookmark: {error}");
    }
}

/// Removes the file's bookmark, and returns it if it counts.
pub fn take<T: Cbor>(state_dir: &Dir, stat: &Stat) -> Option<T> {
    let (mut file, mut bytes): (File, _) = (state_dir.open_file(&name(stat)).ok()?, Vec::new());
    state_dir.remove_file(&name(stat)).ok();
    file.read_to_end(&mut bytes).ok()?;
    let (sealed, body) = bytes.split_first_chunk()?;
    (*sealed == seal(stat, body).ok()?.0).then(|| T::decode(body).ok())?
}

fn name(stat: &Stat) -> Vec<u8> {
    format!("{PREFIX}{}-{}", stat.device, stat.print.inode).into_bytes()
}

fn seal(stat: &Stat, body: &[u8]) -> io::Result<Hash> {
    let mut sealed = Writer::default();
    sealed.put(&sys::processes::boot_id()?).put(&stat.print).put(&Domain::Local.hash(body));
    Ok(Domain::Local.hash(&sealed.0))
}

fn remove_stale(state_dir: &Dir) -> io::Result<()> {
    for name in state_dir.names()?.iter().filter(|name| name.starts_with(PREFIX.as_bytes())) {
        if sys::now().seconds.saturating_sub(state_dir.stat(name)?.print.mtime.seconds) > STALE_SECONDS {
            state_dir.remove_file(name)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_counts_once_and_only_for_the_file_as_it_was() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = Dir::open(temporary.path()).unwrap();
        let file = dir.open_for_update(b"f").unwrap();
        let before = sys::stat(&file).unwrap();
        leave(&dir, &before, &7u64);
        assert_eq!([take(&dir, &before), take(&dir, &before)], [Some(7u64), None]);
        leave(&dir, &before, &7u64);
        file.set_len(1).unwrap();
        assert_eq!(take::<u64>(&dir, &sys::stat(&file).unwrap()), None);
        assert_eq!(dir.names().unwrap(), [b"f"]);
    }
}
