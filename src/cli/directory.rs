//! Meeting a directory on this machine, for a sync.

use std::path::Path;

use super::meeting::{Meeting, stranger};
use super::{Context, Failure, Stop};
use crate::Error;
use crate::daemon::Control;
use crate::error::shown;
use crate::replica::{Replica, check_apart, default_name, real_path};

pub fn meet(
    context: &Context<'_>,
    here: &Path,
    there: &Path,
    init: bool,
    dry_run: bool,
) -> Result<Meeting, Stop> {
    let there = real_path(there)?;
    check_apart(here, &there)?;
    for (host, guest) in [(here, &*there), (&there, here)] {
        if let Some(host) = Replica::find(host)? {
            host.peers()?.check_apart(guest)?;
        }
    }
    match (init, dry_run) {
        (false, _) => meet_known(context, here, &there),
        (true, true) => Meeting::rehearsed(context, here, &there),
        (true, false) => {
            introduce(here, &there)?;
            Meeting::local(context, here, &there)
        }
    }
}

/// The replica at `there`, and ours, if it falls to this process to run the former's hooks. A server runs
/// its own, and a disk that someone else prepared gets to run nothing.
pub fn with_hooks(context: &Context<'_>, here: &Path, there: &Path) -> Result<Option<[Replica; 2]>, Error> {
    let Some((far, near)) = Replica::find(there)?.zip(Replica::find(here)?) else { return Ok(None) };
    let has_hooks = far.hooks().map_or(true, |hooks| hooks.named().next().is_some());
    if !has_hooks || far.path() == near.path() || far.identity().is_err() {
        return Ok(None);
    }
    let probed = far.clone();
    let server = context.progress.unless_cancelled(move || Control::connect(&probed))??;
    Ok(server.is_none().then_some([far, near]))
}

/// Refuses a directory that is a stranger: that is what an unmounted disk or a mistyped path looks like.
fn meet_known(context: &Context<'_>, here: &Path, there: &Path) -> Result<Meeting, Stop> {
    let Some(theirs) = Replica::find(there)? else {
        return Err(Failure::from(Error::NotAReplica(there.to_owned()))
            .hint("if its disk is not mounted, mount it; to start a new replica there, add --init")
            .into());
    };
    let meeting = Meeting::local(context, here, there)?;
    if meeting.peer.listed
        || meeting.share_history()?
        || theirs.peers()?.with_id(Replica::at(here)?.id()).is_some()
    {
        return Ok(meeting);
    }
    Err(stranger(shown(there)).into())
}

fn introduce(here: &Path, there: &Path) -> Result<(), Error> {
    let known = Replica::find(there)?;
    let (ours, _) = Replica::init(here, &default_name(here, known.as_ref().map(Replica::name)))?;
    let (theirs, _) = Replica::init(there, &default_name(there, Some(ours.name())))?;
    ours.introduce(&theirs)
}
