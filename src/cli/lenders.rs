//! Asking peers for files without syncing, so that nothing else changes on either side.

use std::ffi::OsString;

use super::meeting::Meeting;
use super::route::Route;
use super::{Context, Exit, Failure, Stop};
use crate::Result;
use crate::bundle::dropbox::is_same;
use crate::folder::Work;
use crate::folder::supply::Supplier;
use crate::ledger::Tree;
use crate::replica::Replica;
use crate::replica::peers::Peer;
use crate::transport::callable;

pub type Meet<'a> = &'a dyn Fn() -> Result<Meeting, Stop>;

pub struct Lenders<'a> {
    context: &'a Context<'a>,
    replica: Replica,
    /// Each with the word that names it.
    routes: Vec<(OsString, Route)>,
}

/// The peers to ask for files or their confirmation, if the user names none. Nothing is taken from one
/// that is read-only.
pub fn within_reach(context: &Context<'_>, replica: &Replica) -> Result<Vec<Peer>> {
    let peers = replica.peers()?;
    let (connected, others): (Vec<_>, Vec<_>) = (peers.iter().filter(|it| !it.read_only && !it.disabled))
        .partition(|peer| peer.location.is_none() && context.is_connected(replica, peer));
    Ok(callable(replica, others.into_iter()).into_iter().chain(connected).cloned().collect())
}

impl<'a> Lenders<'a> {
    /// The peers in `given`, or else all that are [`within_reach`].
    pub fn new(context: &'a Context<'a>, replica: &Replica, given: &[OsString]) -> Result<Self, Failure> {
        let peers = replica.peers()?;
        let listed = if given.is_empty() { within_reach(context, replica)? } else { Vec::new() };
        let routes = given
            .iter()
            .map(|word| Ok((word.clone(), Route::resolve(context, &peers, word)?)))
            .chain(listed.iter().map(|peer| Ok(((&peer.name).into(), Route::to(peer)))));
        Ok(Self { context, replica: replica.clone(), routes: routes.collect::<Result<_, Failure>>()? })
    }

    /// Takes out the drop boxes, which only a sync can use. Returns a word for each that `--peer` accepts.
    pub fn take_boxes(&mut self) -> Vec<OsString> {
        let mut boxes: Vec<(OsString, String)> = Vec::new();
        self.routes.retain(|(word, route)| {
            let Route::DropBox(url) = route else { return true };
            if !boxes.iter().any(|(_, other)| is_same(url, other)) {
                boxes.push((word.clone(), url.clone()));
            }
            false
        });
        boxes.into_iter().map(|(word, _)| word).collect()
    }

    /// Gives `borrow` one peer's ledger and files after another, until it says that it has all it needs.
    /// If it never does, the peers that failed are reported. The replica must not be held.
    pub fn ask(
        &self,
        mut borrow: impl FnMut(&Work<'_>, Tree<'_>, Option<&dyn Supplier>) -> Result<bool>,
    ) -> Result<Exit, Stop> {
        self.each(|meet| Ok(meet()?.borrow(self.context, &mut borrow)?))
    }

    /// Like [`Self::ask`], for a `visit` that makes its own use of each meeting.
    pub fn each(&self, mut visit: impl FnMut(Meet<'_>) -> Result<bool, Stop>) -> Result<Exit, Stop> {
        let mut failures = Vec::new();
        for (_, route) in &self.routes {
            match visit(&|| self.meet(route.clone())) {
                Ok(true) => return Ok(Exit::Done),
                Ok(false) => {}
                Err(Stop::Failed(failure)) => failures.push(failure),
                Err(served) => return Err(served),
            }
        }
        Ok(failures.iter().map(|failure| failure.report(self.context.console)).max().unwrap_or(Exit::Done))
    }

    fn meet(&self, route: Route) -> Result<Meeting, Stop> {
        if let Route::Directory(path) = &route {
            // An unmounted disk would otherwise pass for a peer that has nothing.
            Replica::at(path).map_err(|error| Failure::from(error).exit(Exit::Unreachable))?;
        }
        Meeting::by(self.context, self.replica.path(), route)
    }
}
