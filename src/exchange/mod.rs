//! What surrounds every sync of a replica, whoever began it and whatever carries it: the settings, the
//! peer's standing, the hooks, and the record of how it went.
//!
//! There are two layers. [`hooked`] goes around the claim of a replica, and [`conduct`] within it.
//! [`call`] and [`answer`] are `conduct` for a session on a stream, and [`attend`] is both layers.

mod echo;
mod hooks;
mod presence;
pub mod revocations;

use std::ops::Deref;

pub use echo::expect_echoes;
pub use hooks::{Hooked, hooked};
pub use presence::{dismiss, dismiss_each};

use self::presence::Presence;
use crate::folder::{Problem, Progress};
use crate::replica::contact::Ending;
use crate::replica::identity::PublicId;
use crate::replica::{Held, Replica};
use crate::session::message::Purpose;
use crate::session::stream::Stream;
use crate::session::{self, Options, Party, Report};
use crate::{Error, Result};

/// The other side. Its `name` counts only if it is not in the peer list, and a plain directory has no id.
#[derive(Clone, Copy)]
pub struct Other<'a> {
    pub id: Option<PublicId>,
    pub name: &'a str,
    /// Whether it may only read, whatever the peer list says.
    pub read_only: bool,
}

impl<'a> Other<'a> {
    pub fn new(id: Option<PublicId>, name: &'a str) -> Self {
        Self { id, name, read_only: false }
    }
}

/// Runs `sync` under the settings and the peer list as they are now, and tells it whether the peer is
/// read-only. A revoked or disabled peer is refused. A sync that ends is recorded; see [`note_failure`].
pub fn conduct(
    held: &Held,
    other: Other<'_>,
    progress: &Progress,
    sync: impl FnOnce(&Party<'_>, bool) -> Result<Report>,
) -> Result<Report> {
    let (rules, (peers, _)) = (held.replica.rules()?, revocations::settle(held)?);
    other.id.iter().try_for_each(|&id| peers.check_welcome(id))?;
    let peer = other.id.and_then(|id| peers.with_id(id));
    let name = peer.map_or(other.name, |peer| &peer.name);
    let party = Party { folder: &held.folder, rules: &rules, progress, peer: name };
    held.review_addresses();
    let outcome = sync(&party, other.read_only || peer.is_some_and(|peer| peer.read_only));
    // What was merged counts, whatever became of the files.
    held.review_addresses();
    let settled = revocations::settle(held);
    let mut report = outcome?;
    report.learned |= settled?.1;
    if let Some(id) = other.id.filter(|_| report.sync_id != 0) {
        held.replica.note_contact(id, ending(&report));
    }
    Ok(report)
}

/// Records that a sync failed, also if it never got as far as [`conduct`].
pub fn note_failure(replica: &Replica, peer: Option<PublicId>, reason: impl ToString) {
    if let Some(peer) = peer {
        replica.note_contact(peer, Ending { error: Some(reason.to_string()), ..Ending::default() });
    }
}

pub fn ending(report: &Report) -> Ending {
    let error = match report.here.problems.iter().chain(&report.there.problems).next() {
        Some(Problem { path, cause }) => Some(format!("not every path was synced; {path}: {cause}")),
        None => report.refused.then(|| "the peer takes no changes from this replica".into()),
    };
    Ending { error, writer: report.writer_there, vector: report.vector_there.clone(), by_bundle: false }
}

/// Syncs with the peer that `connect` reaches. Nothing is taken from one that is read-only.
pub fn call(
    held: &Held,
    other: Other<'_>,
    options: Options,
    progress: &Progress,
    connect: impl FnOnce() -> Result<Stream>,
) -> Result<Report> {
    let (is_real, mut presence) = (!options.dry_run, None);
    let outcome = conduct(held, other, progress, |party, read_only| {
        let enlist = |stream: &Stream| presence = other.id.map(|id| Presence::new(&held.replica, id, stream));
        let options = Options { read_only, ..options };
        session::call(party, options, || connect().inspect(enlist))
    });
    outcome.inspect_err(|error| note_failure(&held.replica, other.id.filter(|_| is_real), error))
}

/// Answers one session of `caller`. If there can be none, the caller is told why.
pub fn answer(held: &Held, caller: Other<'_>, progress: &Progress, stream: Stream) -> Result<Report> {
    let (_presence, mut unused) =
        (caller.id.map(|id| Presence::new(&held.replica, id, &stream)), Some(stream));
    let outcome = conduct(held, caller, progress, |party, read_only| {
        session::answer(party, read_only, unused.take().ok_or(Error::Cancelled)?)
    });
    if let Err(error) = &outcome {
        note_failure(&held.replica, caller.id, error);
        unused.into_iter().for_each(|stream| session::refuse(stream, progress, error));
    }
    outcome
}

/// Like [`answer`], with the hooks around it, which a comparison or a dry run does not set off. `hold`
/// claims the replica once the hook before has run, and what it gives is dropped before those after.
pub fn attend<H: Deref<Target = Held>>(
    replica: &Replica,
    hold: impl FnOnce() -> Result<H>,
    caller: Other<'_>,
    progress: &Progress,
    mut stream: Stream,
) -> Result<Report> {
    let prepare = || {
        let peers = replica.peers()?;
        caller.id.iter().try_for_each(|&id| peers.check_welcome(id))?;
        let listed = caller.id.and_then(|id| peers.with_id(id));
        let hooked = Hooked::new(replica, listed.map_or(caller.name, |peer| &peer.name))?;
        if hooked.has_before() && session::foresee(&mut stream, progress)? == Some(Purpose::Sync) {
            hooked.before(progress)?;
        }
        Ok((hooked, hold()?))
    };
    let (hooked, held) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => {
            note_failure(replica, caller.id, &error);
            session::refuse(stream, progress, &error);
            return Err(error);
        }
    };
    let outcome = answer(&held, caller, progress, stream);
    drop(held);
    let only_looked = outcome.as_ref().is_ok_and(|report| report.sync_id == 0);
    let told = if only_looked { Ok(()) } else { hooked.after(progress) };
    outcome.and_then(|report| told.map(|()| report))
}
