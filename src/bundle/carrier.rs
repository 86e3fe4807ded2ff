//! Our side of an exchange of bundles.

use super::known::{AboutPeer, Holdings};
use super::outline;
use super::record::Needs;
use crate::Result;
use crate::causal::WriterId;
use crate::dag::{Cbor, Domain};
use crate::folder::scan::Scanned;
use crate::replica::contact::{Contact, Contacts};
use crate::replica::identity::{Identity, PublicId};
use crate::session::Party;
use crate::store::Durability;

#[derive(Clone, Copy)]
pub struct Carrier<'a> {
    pub party: Party<'a>,
    pub identity: &'a Identity,
    /// The peers from which nothing is taken.
    pub read_only: &'a [PublicId],
    pub allow_mass_delete: bool,
}

/// A peer that bundles are written for.
#[derive(Clone, Copy, Debug)]
pub struct Reader {
    pub(super) id: PublicId,
    /// Its writer, if the last that was heard of it was a session that left nothing pending.
    in_session_as: Option<WriterId>,
}

impl Reader {
    pub fn of(id: PublicId, contacts: &Contacts) -> Self {
        let contact = contacts.get(&id).filter(|it| it.last_success.is_some() && !it.by_bundle);
        Self { id, in_session_as: contact.and_then(Contact::writer) }
    }
}

impl Carrier<'_> {
    /// Comes before a bundle is written or taken. What `readers` hold is noted first, while the ledger
    /// still has the files that have been moved or edited since.
    pub fn scan(&self, readers: &[Reader]) -> Result<Scanned> {
        readers.iter().try_for_each(|reader| self.infer_holdings(reader))?;
        outline::refresh(&self.party.folder.store)?;
        let scanned = self.party.scan_at_leisure(self.allow_mass_delete)?;
        self.party.keep_ancestors().map(|()| scanned)
    }

    fn infer_holdings(&self, reader: &Reader) -> Result<()> {
        let store = &self.party.folder.store;
        let view = store.view()?;
        let ledger = &view.state.ledger;
        let Some(member) = reader.in_session_as.and_then(|writer| ledger.members.0.get(&writer)) else {
            return Ok(());
        };
        let inferred_from = Some(Domain::Local.hash(&member.acknowledged.encode()));
        let known = Holdings::read_for(&view, reader.id)?;
        if known.inferred_from == inferred_from {
            return Ok(());
        }
        let acknowledged = ledger.lineage(&view).coverage(&member.acknowledged)?;
        let needs = Needs { wants: known.needs.wants, ..Needs::default() };
        let holdings = Holdings {
            inferred_from,
            writer: reader.in_session_as,
            ..Holdings::inferred(view.tree(), &acknowledged, needs)?
        };
        store.write(Durability::Later, |txn, _| holdings.write_for(txn, reader.id))
    }
}
