//! Whom a replica trusts, and whom it has invited. Both are in one file, so that a ticket is spent and
//! its bearer trusted in one step.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::card::plain_name;
use super::identity::PublicId;
use super::init::free_name;
pub use super::location::{Location, SshLocation};
use super::revocation::Revocation;
use super::state_dir::Flush;
use super::ticket::Secret;
use super::{Replica, check_apart};
use crate::{Error, Result};

const FILE: &str = "peers.toml";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    #[serde(deserialize_with = "plain_name")]
    pub name: String,
    pub id: PublicId,
    /// It may take our changes, but we take none of its own.
    #[serde(default)]
    pub read_only: bool,
    /// It is neither called nor answered for now.
    #[serde(default)]
    pub disabled: bool,
    /// A peer without one can only call us.
    pub location: Option<Location>,
}

impl Peer {
    pub fn new(name: String, id: PublicId, location: Option<Location>) -> Self {
        Self { name, id, read_only: false, disabled: false, location }
    }

    pub fn proxy(&self) -> Option<&str> {
        if let Some(Location::Proxied { proxy, .. }) = &self.location { Some(proxy) } else { None }
    }
}

/// A ticket that is still out. Whoever reads this cannot use it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Invitation {
    secret_hash: String,
    expires: Timestamp,
    read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Peers {
    #[serde(rename = "peer", skip_serializing_if = "Vec::is_empty")]
    peers: Vec<Peer>,
    #[serde(rename = "invitation", skip_serializing_if = "Vec::is_empty")]
    invitations: Vec<Invitation>,
    /// None of these is among the peers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revoked: Vec<Revocation>,
    /// Keys that are trusted again, each with the origin whose word against it no longer counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) pardoned: Vec<(PublicId, PublicId)>,
}

/// Why a peer cannot be added: the entry that is in its way.
#[derive(Debug, PartialEq, Eq)]
pub enum Clash {
    NameTaken,
    KnownAs(String),
    Revoked,
}

/// Why a replica that has proved its key may still not sync.
#[derive(Debug, thiserror::Error)]
pub enum Unwelcome {
    #[error("the key is revoked")]
    Revoked,
    #[error("{0} is disabled in the peer list")]
    Disabled(String),
}

impl Peers {
    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Peer> {
        self.iter().find(|peer| peer.name == name)
    }

    pub fn with_id(&self, id: PublicId) -> Option<&Peer> {
        self.iter().find(|peer| peer.id == id)
    }

    /// The entry that a revoked key had under this name.
    pub fn once_named(&self, name: &str) -> Option<&Peer> {
        self.revoked.iter().rev().filter_map(|revoked| revoked.was.as_ref()).find(|peer| peer.name == name)
    }

    /// Whether to trust an unlisted replica is for the path that it came by to decide.
    pub fn check_welcome(&self, id: PublicId) -> Result<()> {
        match self.with_id(id) {
            _ if self.revocation(id).is_some() => Err(Error::Unwelcome(Unwelcome::Revoked)),
            Some(peer) if peer.disabled => Err(Error::Unwelcome(Unwelcome::Disabled(peer.name.clone()))),
            _ => Ok(()),
        }
    }

    /// Returns whether there is such a peer.
    pub fn set_disabled(&mut self, name: &str, disabled: bool) -> bool {
        self.peers.iter_mut().find(|peer| peer.name == name).map(|peer| peer.disabled = disabled).is_some()
    }

    /// Gives `peer`, which is listed or was until it was revoked, another id.
    pub fn set_id(&mut self, peer: &Peer, id: PublicId) -> Result<(), Clash> {
        let mut after = self.clone();
        after.remove(&peer.name);
        after.add(Peer { id, ..peer.clone() }).map(|()| *self = after)
    }

    /// Refuses a real path inside or around a peer's directory: the folder would come back through the
    /// outer one as a part of itself.
    pub fn check_apart(&self, new: &Path) -> Result<()> {
        for peer in self.iter() {
            if let Some(Location::Directory(listed)) = &peer.location
                && let Err(Error::Nested { .. }) = check_apart(listed, new)
            {
                return Err(Error::OverlapsPeer {
                    new: new.into(),
                    listed: listed.clone(),
                    peer: peer.name.clone(),
                });
            }
        }
        Ok(())
    }

    /// The same for a directory over ssh, where the peer `moving` is to be.
    pub fn check_apart_over_ssh(&self, new: &SshLocation, moving: Option<PublicId>) -> Result<()> {
        self.iter().filter(|peer| Some(peer.id) != moving).try_for_each(|peer| match &peer.location {
            Some(Location::Ssh(listed)) if listed.overlaps(new) => Err(Error::OverlapsPeer {
                new: new.dir.clone(),
                listed: listed.dir.clone(),
                peer: peer.name.clone(),
            }),
            _ => Ok(()),
        })
    }

    /// Adds a peer, or replaces the one with the same name and id, which stays disabled if it is.
    pub fn add(&mut self, peer: Peer) -> Result<(), Clash> {
        if self.revocation(peer.id).is_some_and(|revoked| !self.is_in_doubt(revoked)) {
            return Err(Clash::Revoked);
        }
        let id = peer.id;
        let name_is_taken = self.named(&peer.name).is_some();
        match self.peers.iter_mut().find(|known| known.id == peer.id) {
            Some(known) if known.name == peer.name => *known = Peer { disabled: known.disabled, ..peer },
            Some(known) => return Err(Clash::KnownAs(known.name.clone())),
            None if name_is_taken => return Err(Clash::NameTaken),
            None => self.peers.push(peer),
        }
        self.pardoned.extend(self.revoked.extract_if(.., |it| it.id == id).map(|it| (id, it.origin)));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Option<Peer> {
        self.peers.extract_if(.., |peer| peer.name == name).next()
    }

    /// Records a replica under its own name, with a suffix if that is taken. One that is known keeps
    /// its name and its rights, and one that is revoked stays out. Returns its name here.
    pub fn introduce(&mut self, name: &str, id: PublicId, location: Option<Location>) -> String {
        if self.revocation(id).is_some() {
            return name.to_owned();
        }
        // Another replica is there now, so each later sync with the old one would fail.
        for displaced in self.peers.iter_mut().filter(|peer| peer.id != id) {
            displaced.location.take_if(|old| location.as_ref().is_some_and(|new| old.excludes(new)));
        }
        if let Some(known) = self.peers.iter_mut().find(|peer| peer.id == id) {
            if let Some(new) = location
                && known.location.as_ref().is_none_or(|old| old.gives_way_to(&new))
            {
                known.location = Some(new);
            }
            return known.name.clone();
        }
        let name = free_name(name, |name| self.named(name).is_some());
        self.peers.push(Peer::new(name.clone(), id, location));
        name
    }

    pub fn invite(&mut self, secret: &Secret, read_only: bool, now: Timestamp, expires: Timestamp) {
        self.invitations.retain(|invitation| invitation.expires > now);
        self.invitations.push(Invitation { secret_hash: secret.hash(), expires, read_only });
    }

    /// Spends a ticket and trusts its bearer, whose name here is returned. A replica that is trusted
    /// already needs no ticket, so a join whose answer was lost can be run again.
    pub fn admit(&mut self, secret: &Secret, name: &str, id: PublicId, now: Timestamp) -> Option<String> {
        self.check_welcome(id).ok()?;
        let hash = secret.hash();
        let spent = self.invitations.extract_if(.., |it| it.secret_hash == hash && it.expires > now).next();
        if let Some(known) = self.with_id(id) {
            return Some(known.name.clone());
        }
        let (read_only, name) = (spent?.read_only, free_name(name, |name| self.named(name).is_some()));
        self.peers.push(Peer { read_only, ..Peer::new(name.clone(), id, None) });
        Some(name)
    }
}

impl Replica {
    pub fn peers(&self) -> Result<Peers> {
        Ok(self.state_dir()?.read(FILE)?.unwrap_or_default())
    }

    /// Changes the peer list durably, one caller at a time.
    pub fn edit_peers<T>(&self, edit: impl FnOnce(&mut Peers) -> T) -> Result<T> {
        let state_dir = self.state_dir()?;
        let _lock = state_dir.lock_for_edit()?;
        let before: Peers = state_dir.read(FILE)?.unwrap_or_default();
        let mut after = before.clone();
        let outcome = edit(&mut after);
        if after != before {
            state_dir.write(FILE, &after, Flush::Yes)?;
        }
        Ok(outcome)
    }

    /// Records two replicas on this machine as each other's peers.
    pub fn introduce(&self, other: &Self) -> Result<()> {
        let directory = |path: &Path| Some(Location::Directory(path.to_owned()));
        // A copy of a replica has its id, and is known by their shared history instead.
        for (host, guest) in [(self, other), (other, self)].into_iter().filter(|_| self.id() != other.id()) {
            host.edit_peers(|peers| peers.introduce(guest.name(), guest.id(), directory(guest.path())))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    fn id(number: u8) -> PublicId {
        PublicId([number; 32])
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_ticket_admits_one_replica_until_it_expires() {
        let (mut peers, secret) = (Peers::default(), Secret([1; 16]));
        peers.invite(&secret, true, at(0), at(60));
        assert_eq!(peers.admit(&Secret([2; 16]), "web", id(1), at(1)), None);
        assert_eq!(peers.admit(&secret, "web", id(1), at(60)), None);
        assert_eq!(peers.admit(&secret, "web", id(1), at(59)).unwrap(), "web");
        assert!(peers.named("web").unwrap().read_only);
        assert_eq!(peers.admit(&secret, "other", id(2), at(59)), None);
        assert_eq!(peers.admit(&secret, "web", id(1), at(99)).unwrap(), "web", "its bearer may try again");
    }

    #[test]
    fn a_new_replica_in_a_known_directory_takes_it_over() {
        let (mut peers, usb) = (Peers::default(), Some(Location::Directory("/mnt/usb".into())));
        assert_eq!(peers.introduce("usb", id(1), usb.clone()), "usb");
        assert_eq!(peers.introduce("usb", id(2), usb.clone()), "usb-2");
        assert_eq!(peers.iter().map(|peer| &peer.location).collect::<Vec<_>>(), [&None, &usb]);
    }

    #[test]
    fn a_directory_that_is_not_utf8_is_stored_exactly() {
        let mut peers = Peers::default();
        peers.introduce("usb", id(1), Some(Location::Directory(OsStr::from_bytes(b"/mnt/\xff").into())));
        peers.invite(&Secret([1; 16]), false, at(0), at(60));
        assert_eq!(toml::from_str::<Peers>(&toml::to_string(&peers).unwrap()).unwrap(), peers);
    }
}
