//! Which replicas are on a request's way. Pure.
//!
//! Each replica posts whom it has synced with. A link that is no longer used can make a replica carry in
//! vain, and never keeps one from carrying, since every way within the limit counts and not only the shortest.

use std::collections::{BTreeMap, BTreeSet};

use super::Known;
use super::requests::Open;
use crate::Result;
use crate::causal::WriterId;
use crate::gossip::{Topic, said};

pub type Neighbours = BTreeSet<WriterId>;

/// A replica posts more than this many only while a request is open. Otherwise, in a fleet that meets in
/// random pairs, each meeting would be news to all, and no sync would be idle until every pair had met.
pub const FIRST_NEIGHBOURS: usize = 4;

/// Who has synced with whom.
#[derive(Default)]
pub struct Ways(BTreeMap<WriterId, Neighbours>);

impl Ways {
    pub fn read(known: Known<'_>) -> Result<Self> {
        let mut ways = Self::default();
        for (writer, neighbours) in said::<Neighbours>(known.posts, Topic::NEIGHBOURS)? {
            let both_active = |other: &WriterId| !known.is_retired(writer) && !known.is_retired(*other);
            neighbours.into_iter().filter(both_active).for_each(|other| ways.link(writer, other));
        }
        Ok(ways)
    }

    pub fn link(&mut self, a: WriterId, b: WriterId) {
        self.0.entry(a).or_default().insert(b);
        self.0.entry(b).or_default().insert(a);
    }

    pub fn neighbours(&self, of: WriterId) -> impl Iterator<Item = WriterId> {
        self.0.get(&of).into_iter().flatten().copied()
    }

    fn hops(&self, from: WriterId, to: WriterId, avoiding: &BTreeSet<WriterId>) -> Option<usize> {
        let (mut seen, mut ring, mut hops) = (BTreeSet::from([from]), vec![from], 0);
        while !ring.is_empty() && !ring.contains(&to) {
            let next = ring.iter().flat_map(|&writer| self.neighbours(writer));
            ring = next.filter(|&writer| !avoiding.contains(&writer) && seen.insert(writer)).collect();
            hops += 1;
        }
        (!ring.is_empty()).then_some(hops)
    }

    /// Whether `replica` is within the request's limit. Beyond it, the request is neither listed nor acted on.
    pub fn reaches(&self, Open { origin, request }: &Open, replica: WriterId) -> bool {
        let is_near = |hops| hops <= request.hops.into();
        request.route.contains(&replica) || self.hops(*origin, replica, &BTreeSet::new()).is_some_and(is_near)
    }

    /// Whether `carrier` should take from `giver` some content of the request that `holders` have.
    pub fn is_on_the_way(
        &self,
        open: &Open,
        [giver, carrier]: [WriterId; 2],
        holders: &BTreeSet<WriterId>,
    ) -> bool {
        let Open { origin, request } = open;
        if carrier == request.to || giver == request.to {
            return false;
        }
        let sent = *origin != request.to;
        if !request.route.is_empty() {
            let stop = |writer| request.route.iter().position(|&stop| stop == writer);
            // Content that is asked for travels its route backwards.
            return stop(carrier).is_some_and(|here| stop(giver).is_none_or(|from| (from < here) == sent));
        }
        let behind =
            if sent && carrier != *origin { self.hops(*origin, carrier, &BTreeSet::new()) } else { Some(1) };
        let ahead = self.hops(carrier, request.to, &holders.iter().copied().chain([giver]).collect());
        behind.zip(ahead).is_some_and(|(behind, ahead)| behind + ahead <= request.hops.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::carry::requests::Request;
    use crate::dag::RelPath;

    fn writer(letter: u8) -> WriterId {
        WriterId(letter.into())
    }

    /// The links over which content from `a` is taken on its way to `d`. `x` and `y` are a dead end, and
    /// `e` is a way around `c`.
    fn carried(origin: u8, route: &str, hops: u16) -> String {
        let links = ["ab", "bc", "cd", "bx", "xy", "be", "ed", "cb", "ad"].map(str::as_bytes);
        let mut ways = Ways::default();
        links.iter().for_each(|link| ways.link(writer(link[0]), writer(link[1])));
        let route = route.bytes().map(writer).collect();
        let request = Request { id: 0, path: RelPath::ROOT, to: writer(b'd'), route, hops, made: 0 };
        let open = Open { origin: writer(origin), request };
        let taken = |link: &&[u8]| {
            ways.is_on_the_way(&open, [writer(link[0]), writer(link[1])], &[writer(b'a')].into())
        };
        Vec::from_iter(links.into_iter().filter(taken).map(String::from_utf8_lossy)).join(" ")
    }

    #[test]
    fn only_replicas_that_lead_somewhere_carry() {
        assert_eq!(carried(b'd', "", 8), "ab bc be cb");
        assert_eq!(carried(b'a', "", 3), "ab bc be cb");
        assert_eq!(carried(b'a', "", 2), "");
        assert_eq!(carried(b'd', "", 2), "bc be", "the content is three hops away, and never leaves");
    }

    #[test]
    fn a_route_is_kept_to_in_order() {
        assert_eq!(carried(b'a', "bc", 8), "ab bc");
        assert_eq!(carried(b'd', "eb", 8), "ab be cb");
        assert_eq!(carried(b'a', "cb", 8), "ab cb");
    }
}
