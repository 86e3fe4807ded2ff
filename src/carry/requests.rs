//! Requests for content, and which of them are open. Pure.
//!
//! A request is open while its origin posts it and nobody posts that it is closed. The origin then stops
//! posting it, and the closer stops once it sees that, so nothing is left.

use std::collections::{BTreeMap, BTreeSet};

use super::Known;
use crate::Result;
use crate::causal::WriterId;
use crate::dag::RelPath;
use crate::dag::cbor::cbor_struct;
use crate::gossip::{Topic, said};

/// The most that one replica may have open.
pub const MAX_REQUESTS: usize = 1024;
pub const MAX_HOPS: u16 = 64;

/// Asks that `to` get every live version at and beneath `path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub id: u64,
    pub path: RelPath,
    pub to: WriterId,
    /// The only replicas that may carry it, from its origin outwards. With none, any may.
    pub route: Vec<WriterId>,
    /// How far from its origin it reaches.
    pub hops: u16,
    /// Unix seconds on its origin's clock, for display only.
    pub made: i64,
}
cbor_struct!(Request { id, path, to, route, hops, made });

/// What one replica posts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Docket {
    pub open: Vec<Request>,
    /// Others' requests that were delivered here, or cancelled here.
    pub closed: BTreeSet<u64>,
}
cbor_struct!(Docket { open, closed });

impl Docket {
    pub fn close(&mut self, id: u64) {
        if self.open.extract_if(.., |own| own.id == id).count() == 0 {
            self.closed.insert(id);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    pub origin: WriterId,
    pub request: Request,
}

/// Everyone's dockets.
pub struct Dockets(BTreeMap<WriterId, Docket>);

impl Dockets {
    /// Our post may be from before a restore, so `own` takes its place.
    pub fn read(known: Known<'_>, own: Docket) -> Result<Self> {
        let mut dockets = said(known.posts, Topic::REQUESTS)?;
        dockets.insert(known.me, own);
        Ok(Self(dockets))
    }

    pub fn is_posted(&self, id: u64) -> bool {
        self.0.values().flat_map(|docket| &docket.open).any(|request| request.id == id)
    }

    /// Leaves out those from or to a replica that is retired. One that only reads from us is no member: it
    /// can ask only for itself, and close only what is sent to it.
    pub fn open(&self, known: Known<'_>) -> Vec<Open> {
        let has_a_say = |writer, request: &Request| writer == request.to || known.is_active(writer);
        let is_closed = |request: &Request| {
            self.0.iter().any(|(&by, docket)| docket.closed.contains(&request.id) && has_a_say(by, request))
        };
        let mut open = Vec::new();
        for (&origin, docket) in self.0.iter().filter(|(origin, _)| !known.is_retired(**origin)) {
            let posted = docket.open.iter().take(MAX_REQUESTS);
            let standing =
                posted.filter(|it| has_a_say(origin, it) && !is_closed(it) && !known.is_retired(it.to));
            open.extend(standing.map(|request| Open { origin, request: request.clone() }));
        }
        open
    }
}
