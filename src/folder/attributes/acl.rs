//! POSIX ACLs, as Linux keeps them in xattrs. See acl(5) and `<linux/posix_acl_xattr.h>`. Pure.

use crate::folder::sys::Account;

const VERSION: [u8; 4] = 2_u32.to_le_bytes();
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
/// The id of an entry that names nobody.
pub const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub tag: u16,
    pub id: u32,
    pub rights: u16,
}

/// The kind of account that an entry with this tag names, if any.
pub fn account(tag: u16) -> Option<Account> {
    match tag {
        USER => Some(Account::User),
        GROUP => Some(Account::Group),
        _ => None,
    }
}

pub fn decode(xattr: &[u8]) -> Vec<Entry> {
    let entries = xattr.strip_prefix(&VERSION).unwrap_or_default().as_chunks().0.iter();
    let entry = |&[t0, t1, r0, r1, id @ ..]: &[u8; 8]| Entry {
        tag: u16::from_le_bytes([t0, t1]),
        rights: u16::from_le_bytes([r0, r1]),
        id: u32::from_le_bytes(id),
    };
    entries.map(entry).collect()
}

pub fn encode(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort();
    entries.dedup_by_key(|entry| (entry.tag, entry.id));
    let entry =
        |it: Entry| [&it.tag.to_le_bytes()[..], &it.rights.to_le_bytes(), &it.id.to_le_bytes()].concat();
    VERSION.into_iter().chain(entries.into_iter().flat_map(entry)).collect()
}

/// An access ACL with `mode` in the three entries that are the mode. It travels with zero there, so a
/// chmod does not change it, and it cannot change the mode.
pub fn with_mode(xattr: &[u8], mode: u16) -> Vec<u8> {
    let mut entries = decode(xattr);
    let group_class = if entries.iter().any(|entry| entry.tag == MASK) { MASK } else { OWNING_GROUP };
    for entry in &mut entries {
        if let Some(digit) = [OTHERS, group_class, OWNER].iter().position(|&tag| tag == entry.tag) {
            entry.rights = (mode >> (3 * digit)) & 0o7;
        }
    }
    encode(entries)
}
