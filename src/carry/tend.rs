//! Bringing this replica's posts up to date.

use std::cell::Cell;

use super::drops::confirm;
use super::holdings::{AsOf, Holders, Holdings, MAX_MANIFEST, Manifest};
use super::requests::Dockets;
use super::ways::{FIRST_NEIGHBOURS, Neighbours};
use super::{Errands, Known, Live, Marks, Shelf};
use crate::Result;
use crate::causal::{MAX_MEMBERS, WriterId};
use crate::dag::RelPath;
use crate::folder::select::Selection;
use crate::folder::{Work, sys};
use crate::gossip::{Posts, Slot, Topic, body, said_by};
use crate::ledger::Link;
use crate::store::{Durability, Rows, Table, View};

type Bodies = Vec<(Topic, Vec<u8>)>;

impl Work<'_> {
    /// Answers what the others have asked, and says what this replica holds. It follows each apply, and
    /// comes before a bundle is made. `peer` is the replica that we are syncing with. Nothing is written
    /// unless something has changed.
    pub fn tend(&self, peer: Option<WriterId>) -> Result<()> {
        self.close_requests(peer)?;
        let view = self.folder.store.view()?;
        // A replica that has met nobody may yet give up its ledger and its writer.
        if !view.state.may_apply() || view.state.ledger.members.0.is_empty() {
            return Ok(());
        }
        let (known, errands) = (Known::from(&view), Errands::read(&view, &view.state)?);
        let mut neighbours: Neighbours = said_by(&view, Topic::NEIGHBOURS, known.me)?.unwrap_or_default();
        let is_quiet = Dockets::read(known, errands.docket.clone())?.open(known).is_empty();
        let most = if is_quiet { FIRST_NEIGHBOURS } else { MAX_MEMBERS };
        neighbours.extend(peer.filter(|&peer| peer != known.me && neighbours.len() < most));
        let (selection, mut shelf, mut reader) =
            (Selection::read(&view, self.rules)?, Shelf::new(&view), Shelf::new(&view));
        // The deletion of an ignored file would reach nobody.
        let held = &mut |live: Live<'_>| Ok(!selection.ignores(live.path, false) && shelf.has(live)?);
        let verified =
            &mut |live: Live<'_>| self.progress.check().and_then(|()| reader.verify(self.folder, live));
        let confirmations = confirm(known, &errands.intents, held, verified)?;
        let mut bodies = vec![
            (Topic::NEIGHBOURS, body(&neighbours)),
            (Topic::CONFIRMATIONS, body(&confirmations)),
            self.manifest(),
        ];
        bodies.extend(errands.bodies().into_iter().chain(self.holdings(&view)?.bodies()));
        self.post(&view, bodies)
    }

    /// The paths with a live version that is neither here nor known to be anywhere else, in order.
    pub fn unheld(&self) -> Result<Vec<RelPath>> {
        let view = self.folder.store.view()?;
        let (known, mut shelf, mut unheld) = (Known::from(&view), Shelf::new(&view), Vec::new());
        if self.holds_everything(&view, &Holdings::of(known, known.me)?)? {
            return Ok(unheld);
        }
        let (holders, cargo) = (Holders::read(known)?, self.folder.cargo());
        known.each_live(&RelPath::ROOT, |live| {
            let is_here =
                live.content.size == 0 || shelf.has(live)? || cargo.contains(&live.content.hash.short());
            if !is_here && holders.sightings(live).next().transpose()?.is_none() {
                unheld.push(live.path.clone());
            }
            Ok(())
        })?;
        unheld.sort();
        unheld.dedup();
        Ok(unheld)
    }

    pub(super) fn post_cargo(&self) -> Result<()> {
        self.post(&self.folder.store.view()?, vec![self.manifest()])
    }

    fn manifest(&self) -> (Topic, Vec<u8>) {
        (Topic::CARGO, body(&Manifest::from_iter(self.folder.cargo().into_iter().take(MAX_MANIFEST))))
    }

    fn post(&self, view: &View, bodies: Bodies) -> Result<()> {
        let (me, mut news) = (view.state.author.writer, Bodies::new());
        for (topic, body) in bodies {
            let said = view.post(&Slot::of(topic, me))?.map(|post| post.body).unwrap_or_default();
            news.extend((said != body).then_some((topic, body)));
        }
        if news.is_empty() {
            return Ok(());
        }
        self.folder.store.write(Durability::Later, |txn, state| {
            news.into_iter()
                .try_for_each(|(topic, body)| state.ledger.gossip.publish(txn, topic, me, body).map(drop))
        })
    }

    fn holdings(&self, view: &View) -> Result<Holdings> {
        let (known, mut shelf) = (Known::from(view), Shelf::new(view));
        let before = Holdings::of(known, known.me)?;
        let marks = if self.holds_everything(view, &before)? {
            Marks::default()
        } else {
            Marks::of(known.tree(), &RelPath::ROOT, &self.rules.wants, &mut |live| shelf.has(live))?
        };
        let as_of = AsOf { vector: known.ledger.vector.clone(), time: sys::now().seconds };
        let now = Holdings { as_of, marks };
        Ok(if now.differs_from(&before) { now } else { before })
    }

    /// Spares most replicas a walk over the whole ledger. False if it cannot tell.
    fn holds_everything(&self, view: &View, before: &Holdings) -> Result<bool> {
        let selection = Selection::read(view, self.rules)?;
        if selection.is_partial() || view.any(Table::Touched, &[])? {
            return Ok(false);
        }
        if !selection.has_ignores() {
            return Ok(true);
        }
        // Only a version that has come since can be missing for being ignored.
        let (all, mut shelf) = (Cell::new(before.marks == Marks::default()), Shelf::new(view));
        let enter = |link: &Link| all.get() && link.is_news_to(&before.as_of.vector);
        view.tree().visit(&RelPath::ROOT, &enter, &mut |path, entry| {
            Live::all(&path, entry).try_for_each(|live| shelf.has(live).map(|has| all.set(all.get() && has)))
        })?;
        Ok(all.get())
    }
}
