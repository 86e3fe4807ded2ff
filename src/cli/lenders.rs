//! Asking peers for files without syncing, so that nothing else changes on either side.

use std::ffi::OsString;

use super::meeting::Meeting;
use super::route::Route;
use super::{Context, Exit, Failure, Stop};
use crate::Result;
use crate::folder::Work;
use crate::folder::supply::Supplier;
use crate::ledger::Tree;
use crate::replica::Replica;
use crate::replica::peers::Peer;

pub type Meet<'a> = &'a dyn Fn() -> Result<Meeting, Stop>;

pub struct Lenders<'a> {
    context: &'a Context<'a>,
    replica: Replica,
    routes: Vec<Route>,
}

impl<'a> Lenders<'a> {
    /// The peers in `given`, or else all that have an address. We take nothing from a read-only one
    /// unless it is named.
    pub fn new(context: &'a Context<'a>, replica: &Replica, given: &[OsString]) -> Result<Self, Failure> {
        let peers = replica.peers()?;
        let is_in_reach = |peer: &Peer| peer.location.is_some() || context.is_connected(replica, peer);
        let listed = peers
            .iter()
            .filter(|peer| given.is_empty() && is_in_reach(peer) && !peer.read_only && !peer.disabled);
        let routes = given
            .iter()
            .map(|word| Route::resolve(context, &peers, word))
            .chain(listed.map(Route::to).map(Ok));
        Ok(Self { context, replica: replica.clone(), routes: routes.collect::<Result<_, _>>()? })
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
        for route in &self.routes {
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
