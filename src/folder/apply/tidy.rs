//! What becomes of a batch's directory, also after a crash. Displaced files go to history, and staged
//! ones that were not placed are kept by hash, so that they need not be sent again.

use std::collections::HashSet;
use std::io;

use super::batch::{FlushedBatch, PLAN};
use super::discard;
use super::place::Placed;
use super::swap::is_an_answer;
use crate::Result;
use crate::dag::{Hash, RelPath, digest};
use crate::error::Doing;
use crate::folder::history::{LOG, Log, admit, batch_name, batch_numbers, slot_name, untold};
use crate::folder::spot::Area;
use crate::folder::sys::{self, Dir, Kind};
use crate::folder::{Folder, Work};
use crate::store::{BatchId, Durability};

/// Finishes what a crash or a failure interrupted. It comes before any scan or merge.
pub fn recover(work: &Work<'_>) -> Result<()> {
    let (folder, failed) = (work.folder, || "clear up after an interrupted sync");
    let state = folder.store.view()?.state;
    for id in &state.placing {
        match folder.area(&id.mount, Area::Stage).and_then(|stage| stage.child(&batch_name(id.number))) {
            Ok(dir) => FlushedBatch { id: id.clone(), dir }.settle(work, true, &mut Placed::default())?,
            // The scan leaves an unmounted file system alone too, so this can wait for its return.
            Err(error) if !id.mount.is_root() && is_an_answer(&error) => {}
            // Only a copy of a replica in mid-sync lacks it, and its first scan believes no record.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                folder.store.write(Durability::Now, |_, state| {
                    state.placing.retain(|other| other != id);
                    state.anchor = !state.anchor;
                    Ok(())
                })?
            }
            Err(error) => return Err(error).doing(failed),
        }
    }
    for mount in state.all_mounts() {
        let Ok(stage) = folder.area(&mount, Area::Stage) else { continue };
        for number in batch_numbers(&stage).doing(failed)? {
            close(work, &BatchId { number, mount: mount.clone() }).doing(failed)?;
        }
    }
    Ok(())
}

/// Disposes of a batch that is recorded in the checkout, or was never begun to be placed.
pub fn close(work: &Work<'_>, id: &BatchId) -> io::Result<()> {
    let folder = work.folder;
    let (stage, name) = (folder.area(&id.mount, Area::Stage)?, batch_name(id.number));
    let batch = stage.child(&name)?;
    let (mut kept, mut logged, mut discards) = (HashSet::new(), false, false);
    if batch.find(LOG)?.is_some() {
        let read = Log::open(&batch).and_then(|mut log| {
            discards = log.occasion.peer == discard::occasion().peer;
            log.try_for_each(|events| {
                let events = events?.1;
                logged |= !events.is_empty();
                kept.extend(events.iter().filter_map(|event| event.slot).map(slot_name));
                Ok(())
            })
        });
        // Without a whole log there is no telling what was displaced, so everything is kept.
        if read.is_err() {
            return admit(folder, &stage, id);
        }
    }
    for leftover in batch.names()?.iter().filter(|&name| name != LOG && !kept.contains(name)) {
        if leftover == PLAN || discards {
            batch.remove_file(leftover)?
        } else {
            salvage(folder, &id.mount, &batch, leftover)?
        }
    }
    if logged {
        untold::keep(folder, &batch, id.number, &work.rules.interests)?;
        return admit(folder, &stage, id);
    }
    if batch.find(LOG)?.is_some() {
        batch.remove_file(LOG)?;
    }
    stage.remove_dir(&name)
}

/// Takes apart something that we staged, holding few descriptors however deep it is.
fn salvage(folder: &Folder, mount: &RelPath, batch: &Dir, name: &[u8]) -> io::Result<()> {
    let mut waiting = vec![name.to_vec()];
    let mut lifted = 0;
    while let Some(name) = waiting.pop() {
        if batch.stat(&name)?.kind != Kind::Directory {
            salvage_file(folder, mount, batch, &name)?;
            continue;
        }
        let dir = batch.child(&name)?;
        for inner in dir.names()? {
            if dir.stat(&inner)?.kind == Kind::Directory {
                lifted += 1;
                waiting
                    .push(format!("lifted-{}-{lifted}", crate::folder::history::micros_now()).into_bytes());
                dir.rename(&inner, batch, &waiting[waiting.len() - 1])?;
            } else {
                salvage_file(folder, mount, &dir, &inner)?;
            }
        }
        batch.remove_dir(&name)?;
    }
    Ok(())
}

fn salvage_file(folder: &Folder, mount: &RelPath, dir: &Dir, name: &[u8]) -> io::Result<()> {
    let keep = || {
        let stat = Some(dir.stat(name)?)
            .filter(|stat| stat.kind == Kind::File)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let file = dir.open_file(name)?;
        sys::set_mode(&file, &stat, 0o600)?;
        let hash = digest(&file, stat.print.size, &|_| ())?.id;
        dir.rename_over(name, &folder.ensure_area(mount, Area::Partial)?, &partial_name(hash))
    };
    keep().or_else(|_| dir.remove_file(name))
}

pub fn partial_name(hash: Hash) -> Vec<u8> {
    hash.to_string().into_bytes()
}

/// The start of the hash that a file in the partial area is named by.
pub fn partial_hash(name: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(name.get(..16).filter(|_| name.len() == 64)?).ok()?, 16).ok()
}

/// Removes partial content that no pending path needs. Whatever cannot be removed only takes space.
pub fn purge_partial(folder: &Folder, mount: &RelPath, wanted: impl Fn(u64) -> bool) {
    let Ok(area) = folder.area(mount, Area::Partial) else { return };
    for name in
        area.names().unwrap_or_default().iter().filter(|name| !partial_hash(name).is_some_and(&wanted))
    {
        let _ = area.remove_file(name);
    }
    // With the area gone, later runs need not look. It stays if anything is in it.
    let _ = area.child(b"..").and_then(|state| state.remove_dir(Area::Partial.name().as_bytes()));
}
