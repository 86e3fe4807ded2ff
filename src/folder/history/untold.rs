//! The changes that a hook has yet to hear of. Each placed batch leaves its log in `.puente/untold`
//! before it is closed, so neither a crash nor the pruning of history loses any.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};

use rustix::fs::{AtFlags, linkat};

use super::{Event, LOG, Log, batch_name};
use crate::dag::{Domain, RelPath};
use crate::folder::Folder;
use crate::folder::sequence::SequenceReader;
use crate::folder::spot::Area;
use crate::folder::sys::Dir;

/// What a hook listens for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Changes,
    Conflicts,
}

impl Interest {
    fn suffix(self) -> &'static [u8] {
        match self {
            Self::Changes => b".changes",
            Self::Conflicts => b".conflicts",
        }
    }
}

/// Keeps the log of `batch` for each of `interests`. It may be repeated after a crash.
pub fn keep(folder: &Folder, batch: &Dir, number: u64, interests: &[Interest]) -> io::Result<()> {
    if interests.is_empty() {
        return Ok(());
    }
    let area = folder.ensure_area(&RelPath::ROOT, Area::Untold)?;
    for interest in interests {
        let name = [&batch_name(number), interest.suffix()].concat();
        // A link needs no space, but only some disks have them, and none across a mount point.
        if area.find(&name)?.is_none() && linkat(batch, LOG, &area, &name, AtFlags::empty()).is_err() {
            let mut copy = area.open_for_update(LOG)?;
            copy.set_len(0)?;
            io::copy(&mut batch.open_file(LOG)?, &mut copy)?;
            copy.sync_data()?;
            area.rename_over(LOG, &area, &name)?;
        }
    }
    area.sync()
}

/// The logs that were waiting for one hook at one moment.
pub struct Untold {
    area: Dir,
    interest: Interest,
    logs: Vec<Vec<u8>>,
}

impl Untold {
    /// `None` if nothing is waiting. This needs neither the store nor the replica's lock.
    pub fn find(state_dir: &Dir, interest: Interest) -> io::Result<Option<Self>> {
        let area = match state_dir.child(Area::Untold.name().as_bytes()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            area => area?,
        };
        let mut logs = area.names()?;
        logs.retain(|name| name.ends_with(interest.suffix()));
        logs.sort();
        Ok((!logs.is_empty()).then_some(Self { area, interest, logs }))
    }

    /// Visits each path once.
    pub fn paths(&self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut seen = HashSet::new();
        let mut once = |path: &RelPath| {
            let path = path.to_bytes();
            let [digest, _] = Domain::Local.hash(&path).0.as_chunks::<16>().0[..] else {
                return visit(&path);
            };
            if seen.insert(digest) { visit(&path) } else { Ok(()) }
        };
        match self.interest {
            Interest::Changes => {
                self.events(|path, event| event.moved_from.iter().chain([&path]).try_for_each(&mut once))
            }
            Interest::Conflicts => self.new_copies()?.iter().try_for_each(|(path, _)| once(path)),
        }
    }

    /// The conflict copies that have appeared and not gone again, each with its path.
    fn new_copies(&self) -> io::Result<BTreeSet<(RelPath, Vec<u8>)>> {
        let mut copies = BTreeSet::new();
        self.events(|path, event| {
            match event.copy.map(|copy| (path, copy.name.as_bytes().to_vec())) {
                Some(copy) if event.after.is_some() => copies.insert(copy),
                Some(copy) => copies.remove(&copy),
                None => false,
            };
            Ok(())
        })?;
        Ok(copies)
    }

    /// A log that is damaged gives what it has, since it would otherwise fail the hook for ever.
    fn events(&self, mut visit: impl FnMut(RelPath, Event) -> io::Result<()>) -> io::Result<()> {
        for name in &self.logs {
            let log = Log::read(SequenceReader::open(&self.area, name)?).into_iter().flatten();
            for (dir, events) in log.map_while(io::Result::ok) {
                events.into_iter().try_for_each(|event| visit(dir.join(&event.name), event))?;
            }
        }
        Ok(())
    }

    pub fn forget(self) -> io::Result<()> {
        self.logs.iter().try_for_each(|name| self.area.remove_file(name))
    }
}
