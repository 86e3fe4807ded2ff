//! Owners, ACLs and xattrs. Each is a small register beside the value, so it conflicts with nothing.

use super::register::{Fact, Register};
use crate::causal::Dot;
use crate::dag::Invalid;
use crate::dag::cbor::{cbor_enum, cbor_struct};

/// As much as ext4 holds for a whole file.
const MAX_SETTING: usize = 4096;
/// What one replica may add to one path, so that a full leaf stays well within a frame.
const MAX_ATTRIBUTES: usize = 64;
const MAX_BYTES: usize = 16 << 10;
/// Linux's limit.
const MAX_XATTR_NAME: usize = 255;
/// The other namespaces give privileges, or speak for one machine's kernel.
pub const XATTR_NAMESPACE: &[u8] = b"user.";

/// The order is the one in which they are set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Xattr(Vec<u8>),
    User,
    Group,
    AccessAcl,
    DefaultAcl,
}
cbor_enum!(Key { 0 => Xattr(name), 1 => User, 2 => Group, 3 => AccessAcl, 4 => DefaultAcl });

/// Of concurrent ones with one key, the greatest holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attribute {
    pub key: Key,
    /// A change raises it, so it beats what was only stated again.
    pub generation: u64,
    /// `None` if it was removed.
    pub setting: Option<Vec<u8>>,
}
cbor_struct!(Attribute { key, generation, setting });

impl Attribute {
    fn len(&self) -> usize {
        self.setting.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        if let Key::Xattr(name) = &self.key {
            let plain =
                name.starts_with(XATTR_NAMESPACE) && name.len() <= MAX_XATTR_NAME && !name.contains(&0);
            Invalid::unless(plain, "an xattr is outside the user namespace, or its name is malformed")?;
        }
        Invalid::unless(self.len() <= MAX_SETTING, "an attribute is larger than 4,096 bytes")
    }
}

impl Register {
    /// Those that hold, in order of key.
    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        let all = self.variants().iter().filter_map(|variant| match &variant.fact {
            Fact::Attribute(attribute) => Some(&**attribute),
            _ => None,
        });
        let mut all = all.peekable();
        std::iter::from_fn(move || {
            let mut last = all.next()?;
            while let Some(next) = all.next_if(|next| next.key == last.key) {
                last = next;
            }
            Some(last)
        })
    }

    pub fn attribute(&self, key: &Key) -> Option<&Attribute> {
        self.attributes().find(|attribute| attribute.key == *key)
    }

    /// Returns whether it was within the limits. Removed ones make room if need be.
    pub fn write_attribute(&mut self, dot: Dot, attribute: Attribute) -> bool {
        let others = || self.attributes().filter(|other| other.key != attribute.key);
        let present = || others().filter(|other| other.setting.is_some());
        let fits = attribute.check().is_ok()
            && present().count() < MAX_ATTRIBUTES
            && present().map(Attribute::len).sum::<usize>() + attribute.len() <= MAX_BYTES;
        if fits {
            let crowded = others().count() >= MAX_ATTRIBUTES;
            let goes = |old: &Attribute| old.key == attribute.key || (crowded && old.setting.is_none());
            self.retain(|old| !matches!(&old.fact, Fact::Attribute(old) if goes(old)));
            self.insert(dot, Fact::Attribute(Box::new(attribute)));
        }
        fits
    }

    pub fn clear_attributes(&mut self) {
        self.retain(|old| !matches!(old.fact, Fact::Attribute(_)));
    }

    /// Makes them last as long as a value that `dot` has written.
    pub(super) fn restate_attributes(&mut self, dot: Dot) {
        let standing: Vec<Attribute> = self.attributes().cloned().collect();
        self.clear_attributes();
        standing.into_iter().for_each(|attribute| self.insert(dot, Fact::Attribute(Box::new(attribute))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::WriterId;
    use crate::ledger::Variant;

    const DOT: Dot = Dot { writer: WriterId(1), counter: 1, stamp: 0 };

    fn xattr(name: &str, len: usize) -> Attribute {
        Attribute { key: Key::Xattr(name.into()), generation: 0, setting: Some(vec![0; len]) }
    }

    #[test]
    fn a_peer_can_state_only_small_xattrs_of_users() {
        let is_read = |(name, len)| {
            let fact = Fact::Attribute(Box::new(xattr(name, len)));
            Register::new(vec![Variant { fact, dot: DOT, ancestry: None }]).is_ok()
        };
        assert!(is_read(("user.tag", 4096)));
        let refused = [
            ("user.tag", 4097),
            ("security.capability", 1),
            ("trusted.x", 1),
            ("system.nfs4_acl", 1),
            ("user.\0", 1),
        ];
        assert_eq!(refused.map(is_read), [false; 5]);
    }

    #[test]
    fn one_path_holds_only_so_much() {
        for (len, most) in [(1, 64), (4096, 4)] {
            let mut register = Register::default();
            let written =
                (0..100).filter(|index| register.write_attribute(DOT, xattr(&format!("user.{index}"), len)));
            assert_eq!(written.count(), most);
        }
    }
}
