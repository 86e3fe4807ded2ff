//! Making and ending requests, and fetching what is sent here.

use super::errands::view_if_requests;
use super::holdings::Holdings;
use super::requests::{Dockets, MAX_REQUESTS, Open, Request};
use super::routing::Routing;
use super::{Errands, Known, Live, Shelf};
use crate::causal::WriterId;
use crate::dag::{Cbor, RelPath};
use crate::folder::select::pins::{self, Pin};
use crate::folder::{Cause, Problem, Work, sys};
use crate::store::{Durability, Rows, Table, View, decode};
use crate::{Error, Result};

impl Work<'_> {
    /// Opens `request`, in place of any of ours for the same path and destination. Unless it leaves this
    /// replica first, it `expires`. Returns false if there are too many.
    pub fn request(&self, request: Request, expires: i64) -> Result<bool> {
        let opened = Errands::save(&self.folder.store, |errands| {
            let mut more = errands.clone();
            more.docket.open.retain(|other| (&other.path, other.to) != (&request.path, request.to));
            more.unmoved.insert(request.id, expires);
            more.docket.open.push(request);
            let fits = more.docket.open.len() <= MAX_REQUESTS && more.fits();
            fits.then(|| *errands = more).is_some()
        })?;
        self.accept_requests(None).map(|()| opened)
    }

    /// Ends requests, whoever made them.
    pub fn cancel_requests(&self, ids: &[u64]) -> Result<()> {
        Errands::save(&self.folder.store, |errands| ids.iter().for_each(|&id| errands.docket.close(id)))?;
        self.accept_requests(None)
    }

    /// Ends those that have never left this replica, and are too old.
    pub fn expire_requests(&self) -> Result<()> {
        let Some(view) = view_if_requests(&self.folder.store)? else { return Ok(()) };
        let now = sys::now().seconds;
        let unmoved = Errands::read(&view, &view.state)?.unmoved.into_iter();
        let expired = Vec::from_iter(unmoved.filter(|&(_, expires)| expires <= now).map(|(id, _)| id));
        if expired.is_empty() { Ok(()) } else { self.cancel_requests(&expired) }
    }

    /// Pins the files that open requests are to bring here, so that the apply fetches them. Those that were
    /// pinned for a request that has ended, and never came, get their old pins back.
    pub fn accept_requests(&self, peer: Option<WriterId>) -> Result<()> {
        let Some(view) = view_if_requests(&self.folder.store)? else { return Ok(()) };
        let (known, mut shelf, inbound) = (Known::from(&view), Shelf::new(&view), inbound(&view, peer)?);
        let (mut asked, mut ended) = (Vec::new(), Vec::new());
        for Open { request, .. } in &inbound {
            known.each_live(&request.path, |live| {
                let is_new = !shelf.has(live)? && view.get(Table::Requested, live.path.sort_key())?.is_none();
                asked.extend(is_new.then(|| live.path.clone()));
                Ok(())
            })?;
        }
        view.each(Table::Requested, &[], |key, before| {
            let path = RelPath::from_sort_key(key).map_err(Error::damaged)?;
            if !inbound.iter().any(|open| path.starts_with(&open.request.path)) {
                let entry = known.tree().entry(&path)?;
                let came = Live::all(&path, &entry)
                    .try_fold(false, |came, it| shelf.has(it).map(|has| came || has))?;
                let restores = !came && pins::get(&view, &path)? == Some(Pin::Kept);
                ended.push((path, restores.then(|| decode::<Option<Pin>>(before)).transpose()?));
            }
            Ok(())
        })?;
        if asked.is_empty() && ended.is_empty() {
            return Ok(());
        }
        self.folder.store.write(Durability::Now, |txn, _| {
            for path in &asked {
                txn.put(Table::Requested, path.sort_key(), &pins::get(&view, path)?.encode())?;
                pins::set(txn, path, Some(Pin::Kept))?;
            }
            ended.iter().try_for_each(|(path, before)| {
                txn.remove(Table::Requested, path.sort_key())?;
                before.map_or(Ok(()), |pin| pins::set(txn, path, pin))
            })
        })
    }

    /// A file that was requested is expected to take several syncs, so a peer that lacks it is no problem.
    pub fn excuse_requested(&self, problems: &mut Vec<Problem>) -> Result<()> {
        let Some(view) = view_if_requests(&self.folder.store)? else { return Ok(()) };
        for problem in std::mem::take(problems) {
            let requested =
                problem.cause == Cause::NotHeld && view.any(Table::Requested, problem.path.sort_key())?;
            problems.extend((!requested).then_some(problem));
        }
        Ok(())
    }

    /// Closes the requests that have been delivered here, and forgets those that all are done with.
    pub(super) fn close_requests(&self, peer: Option<WriterId>) -> Result<()> {
        let Some(view) = view_if_requests(&self.folder.store)? else { return Ok(()) };
        let (known, mut shelf) = (Known::from(&view), Shelf::new(&view));
        let before = Errands::read(&view, &view.state)?.docket;
        let mut docket = before.clone();
        for Open { origin, request } in inbound(&view, peer)? {
            // A sync that goes one way brings the origin's posts without its commits, which may be what it sends.
            let sent = Holdings::of(known, origin)?.as_of.vector;
            let mut awaited = origin != known.me && !known.lineage().knows_all(&sent)?;
            let selection = self.selection()?;
            known.each_live(&request.path, |live| {
                // One that has no pin yet came with a later merge.
                let pinned = view.get(Table::Requested, live.path.sort_key())?.is_some();
                awaited |=
                    !shelf.has(live)? && (!pinned || selection.wants(&view, live.path, live.content.size)?);
                Ok(())
            })?;
            if !awaited {
                docket.close(request.id);
            }
        }
        let dockets = Dockets::read(known, docket.clone())?;
        let open = dockets.open(known);
        docket.open.retain(|own| open.iter().any(|open| open.request.id == own.id));
        docket.closed.retain(|&id| dockets.is_posted(id));
        if docket == before {
            return Ok(());
        }
        Errands::save(&self.folder.store, |errands| errands.docket = docket)?;
        self.accept_requests(peer)
    }
}

/// The open requests whose destination is this replica.
fn inbound(view: &View, peer: Option<WriterId>) -> Result<Vec<Open>> {
    let (me, routing) = (view.state.author.writer, Routing::of(view, peer)?);
    Ok(routing.iter().flat_map(|it| it.reaching(me)).filter(|open| open.request.to == me).cloned().collect())
}
