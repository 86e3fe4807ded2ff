//! Where a peer is, as the peer list records it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::state_dir::any_path;
use crate::dag::printable;
use crate::error::shown;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Location {
    Addresses(Vec<String>),
    /// Behind a SOCKS5 proxy, and never to be reached in any other way.
    Proxied {
        proxy: String,
        addresses: Vec<String>,
    },
    Directory(#[serde(with = "any_path")] PathBuf),
    Ssh(SshLocation),
    /// `box:///DIR` or `s3://BUCKET/PREFIX`.
    DropBox(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SshLocation {
    /// `[USER@]HOST`, with no brackets.
    pub login: String,
    pub port: Option<u16>,
    /// A relative one starts from the home directory there.
    #[serde(with = "any_path")]
    pub dir: PathBuf,
    /// What runs instead of `ssh`, before it is split into words.
    pub ssh_command: Option<String>,
    /// The far program, instead of `puente`.
    pub remote_path: Option<String>,
}

impl Location {
    pub fn on_network(addresses: Vec<String>, proxy: Option<String>) -> Self {
        match proxy {
            Some(proxy) => Self::Proxied { proxy, addresses },
            None => Self::Addresses(addresses),
        }
    }

    /// Whether a sync with the peer is a session over a connection, as `transport::reach` makes.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::Proxied { .. } | Self::Ssh(_))
    }

    /// Whether two replicas cannot both be here. A server can have several on one port.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Directory(one), Self::Directory(other)) => one == other,
            (Self::Ssh(one), Self::Ssh(other)) => one.is_same_place(other),
            _ => false,
        }
    }

    /// Whether meeting a peer at `new` replaces this. A visit to its disk does not take away its network
    /// addresses, and nothing takes away its proxy.
    pub(super) fn gives_way_to(&self, new: &Self) -> bool {
        let rank = |location: &Self| match location {
            Self::Directory(_) | Self::DropBox(_) => 0,
            Self::Ssh(_) => 1,
            Self::Addresses(_) => 2,
            Self::Proxied { .. } => 3,
        };
        rank(new) >= rank(self)
    }
}

impl SshLocation {
    /// Whether one directory lies inside the other, as far as their spelling shows.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [one, two] = [self, other].map(Self::full_dir);
        let is_nested = one != two && (one.starts_with(&two) || two.starts_with(&one));
        is_nested && (&self.login, self.port) == (&other.login, other.port)
    }

    /// The options do not count.
    pub fn is_same_place(&self, other: &Self) -> bool {
        (&self.login, self.port, self.full_dir()) == (&other.login, other.port, other.full_dir())
    }

    /// One spelling for `data`, `./data` and `~/data`.
    fn full_dir(&self) -> PathBuf {
        Path::new("~").join(self.dir.strip_prefix("~").unwrap_or(&self.dir))
    }
}

/// Safe to print.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |text: &str| printable(text.as_bytes());
        match self {
            Self::Addresses(addresses) => f.write_str(&text(&addresses.join(", "))),
            Self::Proxied { proxy, addresses } => {
                // A password is no part of where the proxy is.
                let proxy = proxy.rsplit(['@', '/']).next().unwrap_or_default();
                f.write_str(text(&format!("{} through the proxy {proxy}", addresses.join(", "))).trim_start())
            }
            Self::Directory(path) => f.write_str(&shown(path)),
            Self::Ssh(ssh) => ssh.fmt(f),
            Self::DropBox(url) => f.write_str(&text(url)),
        }
    }
}

/// As it can be typed, and safe to print.
impl fmt::Display for SshLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, host) = self.login.split_at(self.login.rfind('@').map_or(0, |at| at + 1));
        let login = if host.contains(':') { format!("{user}[{host}]") } else { self.login.clone() };
        let (login, dir) = (printable(login.as_bytes()), shown(&self.dir));
        match self.port {
            None => write!(f, "{login}:{dir}"),
            Some(port) if self.dir.is_absolute() => write!(f, "ssh://{login}:{port}{dir}"),
            Some(port) if dir.starts_with('~') => write!(f, "ssh://{login}:{port}/{dir}"),
            Some(port) => write!(f, "ssh://{login}:{port}/~/{dir}"),
        }
    }
}
