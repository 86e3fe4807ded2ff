//! What the word PEER stands for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Context, Failure};
use crate::dag::printable;
use crate::replica::peers::{Location, Peer, Peers};
use crate::transport::Address;

pub const PEER_HELP: &str = "\
PEER is the first of these that fits:
  NAME                   a peer in `puente peer list`
  puente://HOST[:PORT]   whichever trusted peer is served there
  DIR                    a replica on this machine; write ./DIR if it does not exist yet
  HOST:PORT              as puente://; an IPv6 address goes in brackets";

/// The way to a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Directory(PathBuf),
    /// To a listed peer on another machine, by whatever path it has.
    Peer(Box<Peer>),
    /// To whichever trusted replica is served there.
    Address(Address),
    /// To whoever shares the drop box with this URL.
    DropBox(String),
}

impl Route {
    pub fn resolve(context: &Context<'_>, peers: &Peers, word: &OsStr) -> Result<Self, Failure> {
        match word.to_str().and_then(|name| peers.named(name)) {
            Some(peer) => Self::to(peer),
            None => Self::spelled(context, word)?.ok_or_else(|| unknown(peers, word)),
        }
    }

    pub fn to(peer: &Peer) -> Result<Self, Failure> {
        match &peer.location {
            Some(Location::Directory(path)) => Ok(Self::Directory(path.clone())),
            Some(Location::DropBox(url)) => Ok(Self::DropBox(url.clone())),
            Some(_) => Ok(Self::Peer(peer.clone().into())),
            None => {
                Err(Failure::new(format!("the peer {} has no address, so it can only call us", peer.name))
                    .hint(format!("give it one with `puente peer add {} {} HOST:PORT`", peer.name, peer.id)))
            }
        }
    }

    /// The route that `word` spells out, or `None` if it is a bare name.
    pub fn spelled(context: &Context<'_>, word: &OsStr) -> Result<Option<Self>, Failure> {
        let unsupported = |what| {
            Failure::new(format!("{}: {what} is not supported yet", printable(word.as_bytes())))
                .hint("run `puente serve` there and give its HOST:PORT, or mount it and give its directory")
        };
        let path = context.path(word);
        match form(word.as_bytes(), || path.is_dir()) {
            Form::Address => {
                word.to_string_lossy().parse().map(|it| Some(Self::Address(it))).map_err(Failure::new)
            }
            Form::Directory => Ok(Some(Self::Directory(path))),
            Form::Ssh => Err(unsupported("syncing over ssh")),
            Form::DropBox => Ok(Some(Self::DropBox(word.to_string_lossy().into_owned()))),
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
