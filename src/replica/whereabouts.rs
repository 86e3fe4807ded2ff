//! What a replica has learnt about reaching others: the addresses that they publish, and which protocol
//! worked. It is kept outside the store, so a call needs no lock. Losing it loses nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::identity::PublicId;
use super::state_dir::Flush;
use super::{Held, Replica};
use crate::Result;
use crate::dag::Cbor;
use crate::gossip::{self, Signed, Topic};
use crate::store::Durability;

const FILE: &str = "whereabouts.toml";
/// By one replica.
pub const MOST_PUBLISHED: usize = 8;
/// As many as there can be members.
const MOST_PUBLISHERS: usize = 8192;

type Published = BTreeMap<PublicId, Vec<Address>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Whereabouts {
    /// The peers that TCP reached last, and not QUIC.
    pub by_tcp: BTreeSet<PublicId>,
    published: Published,
}

impl Whereabouts {
    /// Where the holder of `id` says that it is.
    pub fn published(&self, id: PublicId) -> &[Address] {
        self.published.get(&id).map_or(&[], Vec::as_slice)
    }
}

impl Replica {
    /// A power cut may have torn the file.
    pub fn whereabouts(&self) -> Whereabouts {
        self.state_dir().and_then(|state_dir| state_dir.read(FILE)).ok().flatten().unwrap_or_default()
    }

    pub fn note_protocol(&self, peer: PublicId, by_tcp: bool) {
        self.edit_whereabouts(|known| {
            _ = if by_tcp { known.by_tcp.insert(peer) } else { known.by_tcp.remove(&peer) }
        });
    }

    fn edit_whereabouts(&self, edit: impl FnOnce(&mut Whereabouts)) {
        let edited = self.state_dir().and_then(|state_dir| {
            let _lock = state_dir.lock_for_edit()?;
            let mut known = self.whereabouts();
            edit(&mut known);
            state_dir.write(FILE, &known, Flush::No)
        });
        if let Err(error) = edited {
            tracing::debug!("{error}");
        }
    }
}

impl Held {
    /// Signs the addresses in the settings if they have changed, and notes those of others. It is for
    /// before and after a sync, which goes ahead whatever happens here.
    pub fn review_addresses(&self) {
        if let Err(error) = self.try_review_addresses() {
            tracing::warn!("cannot publish the addresses of {}: {error}", self.replica.name());
        }
    }

    fn try_review_addresses(&self) -> Result<()> {
        let mut published = believed(gossip::signed(&self.folder.store.view()?, Topic::ADDRESSES)?);
        let said = published.remove(&self.replica.id()).unwrap_or_default();
        if published != self.replica.whereabouts().published {
            self.replica.edit_whereabouts(|known| known.published = published);
        }
        let meant = self.replica.network()?.publish;
        if said == meant { Ok(()) } else { self.publish(&meant) }
    }

    fn publish(&self, addresses: &[Address]) -> Result<()> {
        let identity = self.replica.identity()?;
        let texts = Vec::from_iter(addresses.iter().map(Address::to_string));
        let body = if texts.is_empty() { Vec::new() } else { texts.encode() };
        let sign = |message: &[u8]| identity.sign(message).as_ref().to_vec();
        self.folder.store.write(Durability::Now, |txn, state| {
            state
                .ledger
                .gossip
                .publish_signed(txn, (Topic::ADDRESSES, identity.id().0, &[]), body, &sign)
                .map(drop)
        })
    }
}

/// A post can name hosts and ports, and nothing else: no command, directory or proxy.
fn believed(posts: Vec<Signed<Vec<String>>>) -> Published {
    let addresses = |post: Signed<Vec<String>>| {
        (
            PublicId(post.signer),
            post.body.iter().take(MOST_PUBLISHED).filter_map(|it| it.parse().ok()).collect(),
        )
    };
    posts.into_iter().filter(|post| post.subject.is_empty()).take(MOST_PUBLISHERS).map(addresses).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_names_only_hosts_and_ports() {
        let long = "x".repeat(300);
        let body = [
            "/etc",
            "me@web:/srv",
            "ssh://web/srv",
            "socks5://a:1",
            "box:///a",
            "-oX",
            &long,
            "web:1",
            "late:1",
        ];
        let post = Signed { signer: [1; 32], subject: Vec::new(), body: body.map(String::from).into() };
        assert_eq!(believed(vec![post])[&PublicId([1; 32])], ["web:1".parse().unwrap()]);
    }
}
