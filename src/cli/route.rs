//! What the word PEER stands for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::ssh::{self, SshRoute};
use super::{Context, Failure};
use crate::Error;
use crate::bundle::dropbox::Place;
use crate::dag::printable;
use crate::replica::peers::{Location, Peer, Peers, SshLocation};
use crate::transport::{self, Address};

pub const PEER_HELP: &str = "\
PEER is the first of these that fits:
  NAME                   a peer in `puente peer list`
  puente://HOST[:PORT]   whichever trusted peer is served there
  ssh://[USER@]HOST[:PORT]/DIR
                         a replica there, through ssh; /~/DIR starts from the home directory
  box:///DIR, s3://BUCKET/PREFIX
                         a drop box, where bundles wait for their readers; S3 goes by AWS_* variables
  DIR                    a replica on this machine; write ./DIR if it does not exist yet
  HOST:PORT              as puente://; an IPv6 address goes in brackets
  [USER@]HOST:DIR        as ssh://; a relative DIR starts from the home directory";

/// The way to a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Directory(PathBuf),
    /// To a listed peer, over the network.
    Peer(Box<Peer>),
    Ssh(Box<SshRoute>),
    /// To whichever trusted replica is served there.
    Address(Address),
    /// To whoever shares the drop box with this URL.
    DropBox(String),
}

impl Route {
    pub fn resolve(context: &Context<'_>, peers: &Peers, word: &OsStr) -> Result<Self, Failure> {
        if let Some(peer) = word.to_str().and_then(|name| peers.named(name)) {
            return Self::named(context, peer);
        }
        let route = Self::spelled(context, word)?.ok_or_else(|| unknown(peers, word))?;
        // A peer's proxy or ssh options count however it is named.
        let known = context.replica().map(|replica| replica.whereabouts()).unwrap_or_default();
        let is_there = |peer: &&Peer| match (&route, &peer.location) {
            (Self::Ssh(route), Some(Location::Ssh(listed))) => route.location.is_same_place(listed),
            (Self::Address(address), Some(Location::Proxied { addresses, .. })) => {
                let listed = addresses.iter().filter_map(|listed| listed.parse::<Address>().ok());
                let mut all = listed.chain(known.published(peer.id).iter().cloned());
                all.any(|its| its.host().eq_ignore_ascii_case(address.host()) && its.port() == address.port())
            }
            _ => false,
        };
        Ok(peers.iter().find(is_there).map_or(route.clone(), Self::to))
    }

    /// A peer with no address here is called at those that it publishes only when the user names it.
    fn named(context: &Context<'_>, peer: &Peer) -> Result<Self, Failure> {
        let replica = context.replica()?;
        match peer.location {
            Some(_) => Ok(Self::to(peer)),
            None if context.is_connected(&replica, peer) => Ok(Self::to(peer)),
            None if !replica.whereabouts().published(peer.id).is_empty() => {
                Ok(Self::to(&Peer { location: Some(Location::Addresses(Vec::new())), ..peer.clone() }))
            }
            None if transport::is_reachable(&replica, peer) => Ok(Self::to(peer)),
            None => {
                Err(Failure::new(format!("the peer {} has no address, so it can only call us", peer.name))
                    .hint(format!("give it one with `puente peer add {} {} HOST:PORT`", peer.name, peer.id)))
            }
        }
    }

    pub fn to(peer: &Peer) -> Self {
        match &peer.location {
            Some(Location::Directory(path)) => Self::Directory(path.clone()),
            Some(Location::DropBox(url)) => Self::DropBox(url.clone()),
            Some(Location::Ssh(location)) => Self::over_ssh(location.clone(), Some(peer.clone())),
            Some(Location::Addresses(_) | Location::Proxied { .. }) | None => Self::Peer(peer.clone().into()),
        }
    }

    fn over_ssh(location: SshLocation, peer: Option<Peer>) -> Self {
        Self::Ssh(SshRoute { location, peer, given: ssh::Options::default() }.into())
    }

    /// With the ssh options from the command line.
    pub fn with(mut self, given: &ssh::Options) -> Self {
        if let Self::Ssh(route) = &mut self {
            route.given = given.clone();
        }
        self
    }

    /// The route that `word` spells out, or `None` if it is a bare name.
    pub fn spelled(context: &Context<'_>, word: &OsStr) -> Result<Option<Self>, Failure> {
        let path = context.path(word);
        match form(word.as_bytes(), || path.is_dir()) {
            Form::Address => {
                word.to_string_lossy().parse().map(|it| Some(Self::Address(it))).map_err(Failure::new)
            }
            Form::Directory => Ok(Some(Self::Directory(path))),
            Form::Ssh => {
                Ok(Some(Self::over_ssh(transport::ssh::parse(word.as_bytes()).map_err(Error::from)?, None)))
            }
            Form::DropBox => {
                let url = word.to_str().ok_or_else(|| Failure::new("a drop box's URL must be UTF-8"))?;
                Place::parse(url).map_err(Error::from)?;
                Ok(Some(Self::DropBox(url.into())))
            }
            Form::Name => Ok(None),
        }
    }
}

pub fn parse_addresses(addresses: &[String]) -> Result<Vec<Address>, Failure> {
    addresses.iter().map(|address| address.parse().map_err(Failure::new)).collect()
}

pub fn unknown(peers: &Peers, word: &OsStr) -> Failure {
    let word = printable(word.as_bytes());
    let names: Vec<&str> = peers.iter().map(|peer| peer.name.as_str()).collect();
    let known = if names.is_empty() {
        "there are no peers yet".into()
    } else {
        format!("the peers are {}", names.join(", "))
    };
    Failure::new(format!("no peer is called \"{word}\"; {known}"))
        .hint(format!("for a new directory, write ./{word}; for a host, puente://{word}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Address,
    Directory,
    Ssh,
    DropBox,
    Name,
}

fn form(word: &[u8], is_directory: impl FnOnce() -> bool) -> Form {
    let first = word.iter().position(|byte| b"/:".contains(byte)).map(|at| word.split_at(at));
    let port = word.rsplit(|&byte| byte == b':').next().filter(|port| port.iter().all(u8::is_ascii_digit));
    match first {
        Some((b"ssh", [b':', b'/', b'/', ..])) => Form::Ssh,
        Some((b"box" | b"s3", [b':', b'/', b'/', ..])) => Form::DropBox,
        // The address parser explains what is wrong with any other scheme.
        Some((_, [b':', b'/', b'/', ..])) => Form::Address,
        Some((_, [b'/', ..])) => Form::Directory,
        _ if !word.is_empty() && is_directory() => Form::Directory,
        Some(_) if port.is_some_and(|port| !port.is_empty()) || word.ends_with(b"]") => Form::Address,
        Some(_) => Form::Ssh,
        None => Form::Name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_one_form() {
        let forms = [
            (Form::Address, &["puente://web", "web:7420", "[::1]:7420", "[::1]", "http://web"][..]),
            (Form::Directory, &["/mnt/usb", "./new", "a/b:7420", "exists", "exists:7420"]),
            (Form::Ssh, &["ssh://web/srv", "me@web:/srv", "web:data", "web:", "web:7420/x"]),
            (Form::DropBox, &["box:///mnt/box", "s3://bucket/prefix"]),
            (Form::Name, &["web", "7420", ""]),
        ];
        for (expected, words) in forms {
            for word in words {
                assert_eq!(form(word.as_bytes(), || word.starts_with("exists")), expected, "{word}");
            }
        }
    }
}
