//! Between an attribute as this machine has it, with its own ids, and as the ledger does.

use super::{Replicated, acl};
use crate::dag::Cbor;
use crate::dag::cbor::cbor_struct;
use crate::folder::sys::Account;
use crate::ledger::Key;

/// Both are sent, and each replica goes by the one that its settings choose.
struct Principal {
    id: u32,
    name: Option<Vec<u8>>,
}
cbor_struct!(Principal { id, name });

struct Grant {
    tag: u16,
    rights: u16,
    to: Option<Principal>,
}
cbor_struct!(Grant { tag, rights, to });

/// What the disk is to have for one of the ledger's settings.
pub struct Local {
    pub raw: Option<Vec<u8>>,
    /// False for an ACL that has lost its entries for unknown accounts.
    pub whole: bool,
}

impl Principal {
    fn of(account: Account, id: u32) -> Self {
        Self { id, name: account.name_of(id) }
    }

    /// A name that is unknown here is nobody. Its number may well be someone else's.
    fn id_here(&self, account: Account, replicated: Replicated) -> Option<u32> {
        let name = self.name.as_ref().filter(|_| replicated.uses_names());
        name.map_or(Some(self.id), |name| account.id_of(name)).filter(|&id| id != acl::NOBODY)
    }
}

impl Grant {
    fn entry(&self, replicated: Replicated) -> Option<acl::Entry> {
        let id = acl::account(self.tag)
            .map_or(Some(acl::NOBODY), |kind| self.to.as_ref()?.id_here(kind, replicated))?;
        Some(acl::Entry { tag: self.tag, id, rights: self.rights })
    }
}

pub fn id_in(raw: &[u8]) -> Option<u32> {
    raw.try_into().ok().map(u32::from_le_bytes)
}

fn account(key: &Key) -> Account {
    if *key == Key::User { Account::User } else { Account::Group }
}

impl Replicated {
    /// `None` if the setting means nothing here.
    pub(super) fn to_local(self, key: &Key, setting: Option<&Vec<u8>>) -> Option<Local> {
        let whole = |raw| Some(Local { raw, whole: true });
        match (key, setting) {
            (Key::User | Key::Group, _) => whole(Some(
                Principal::decode(setting?).ok()?.id_here(account(key), self)?.to_le_bytes().into(),
            )),
            (Key::AccessAcl | Key::DefaultAcl, Some(setting)) => {
                let grants = Vec::<Grant>::decode(setting).ok()?;
                let entries: Vec<_> = grants.iter().filter_map(|grant| grant.entry(self)).collect();
                Some(Local { whole: entries.len() == grants.len(), raw: Some(acl::encode(entries)) })
            }
            _ => whole(setting.cloned()),
        }
    }

    /// An ACL keeps those entries of the `standing` one that nobody here could see.
    pub(super) fn to_setting(self, key: &Key, raw: &[u8], standing: Option<&Vec<u8>>) -> Vec<u8> {
        match key {
            Key::Xattr(_) => raw.to_vec(),
            Key::User | Key::Group => Principal::of(account(key), id_in(raw).unwrap_or(acl::NOBODY)).encode(),
            Key::AccessAcl | Key::DefaultAcl => {
                let grant = |acl::Entry { tag, id, rights }| Grant {
                    tag,
                    rights,
                    to: acl::account(tag).map(|kind| Principal::of(kind, id)),
                };
                let standing = standing.and_then(|setting| Vec::<Grant>::decode(setting).ok());
                let unseen = standing.into_iter().flatten().filter(|grant| grant.entry(self).is_none());
                acl::decode(raw).into_iter().map(grant).chain(unseen).collect::<Vec<_>>().encode()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Owners;
    use super::*;

    #[test]
    fn an_unknown_name_is_nobody_and_keeps_its_place_in_an_acl() {
        let [by_name, by_number] =
            [Owners::ByName, Owners::ByNumber].map(|owners| Replicated { owners, xattrs: false, acls: true });
        let user = |name: &str| Principal { id: 77, name: Some(name.into()) };
        let id = |replicated: Replicated, name| {
            id_in(&replicated.to_local(&Key::User, Some(&user(name).encode()))?.raw?)
        };
        assert_eq!(
            [id(by_name, "root"), id(by_name, "no one"), id(by_number, "root")],
            [Some(0), None, Some(77)]
        );

        let setting =
            Vec::from(["root", "no one"].map(|name| Grant { tag: 2, rights: 4, to: Some(user(name)) }))
                .encode();
        let Local { raw: Some(raw), whole: false } =
            by_name.to_local(&Key::AccessAcl, Some(&setting)).unwrap()
        else {
            panic!()
        };
        assert_eq!(acl::decode(&raw).iter().map(|entry| entry.id).collect::<Vec<_>>(), [0]);
        assert_eq!(
            Vec::<Grant>::decode(&by_name.to_setting(&Key::AccessAcl, &raw, Some(&setting))).unwrap().len(),
            2
        );
    }
}
