//! Where `puente peer add` is told that a peer is.

use std::ffi::OsString;

use super::route::Route;
use super::{Context, Failure, ssh};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Location, Peer};
use crate::replica::{Replica, check_apart, real_path};
use crate::transport::{Address, Proxy};

#[derive(clap::Args)]
pub struct Place {
    /// Where it is: one or more of HOST[:PORT]; or a directory on this machine, [USER@]HOST:DIR or ssh://
    #[arg(value_name = "ADDR")]
    words: Vec<OsString>,
    /// Call it only through this SOCKS5 proxy, which also resolves its names; Tor's is 127.0.0.1:9050
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "ssh")]
    proxy: Option<Proxy>,
    /// Forget the proxy that it has, which is otherwise kept
    #[arg(long, conflicts_with = "proxy")]
    no_proxy: bool,
    #[command(flatten)]
    ssh: ssh::Options,
}

impl Place {
    pub fn locate(
        self,
        context: &Context<'_>,
        replica: &Replica,
        id: PublicId,
    ) -> Result<Option<Location>, Failure> {
        let kept =
            replica.peers()?.with_id(id).and_then(Peer::proxy).filter(|_| !self.no_proxy).map(Into::into);
        let proxy = self.proxy.as_ref().map(Proxy::to_url).or(kept);
        let other = match &self.words[..] {
            [word] => self.beyond_the_network(replica, Route::spelled(context, word)?)?,
            _ => None,
        };
        if let Some(Location::Ssh(location)) = &other {
            replica.peers()?.check_apart_over_ssh(location, Some(id))?;
        }
        if self.ssh != ssh::Options::default() && !matches!(other, Some(Location::Ssh(_))) {
            return Err(Failure::new("the ssh options need one address, of the form [USER@]HOST:DIR"));
        }
        match (other, proxy) {
            (None, None) if self.words.is_empty() => Ok(None),
            (None, proxy) => {
                let addresses =
                    self.words.iter().map(|word| word.to_string_lossy().parse().map_err(Failure::new));
                on_network(&addresses.collect::<Result<Vec<_>, _>>()?, proxy).map(Some)
            }
            (other, None) => Ok(other),
            (Some(other), Some(_)) => Err(Failure::new(format!(
                "{other} cannot be reached through the peer's proxy"
            ))
            .hint("--no-proxy forgets the proxy; ssh takes one from a ProxyCommand in its own config")),
        }
    }

    fn beyond_the_network(
        &self,
        replica: &Replica,
        route: Option<Route>,
    ) -> Result<Option<Location>, Failure> {
        Ok(match route {
            Some(Route::Directory(path)) => {
                let path = real_path(&path)?;
                check_apart(replica.path(), &path)?;
                Some(Location::Directory(path))
            }
            Some(Route::Ssh(route)) => Some(Location::Ssh(self.ssh.apply_to(route.location))),
            Some(Route::DropBox(url)) => Some(Location::DropBox(url)),
            _ => None,
        })
    }
}

/// Refuses onion names with no proxy, since they could never be called.
pub fn on_network(addresses: &[Address], proxy: Option<String>) -> Result<Location, Failure> {
    match addresses.first() {
        Some(first) if proxy.is_none() && addresses.iter().all(Address::is_onion) => {
            Err(Failure::new(format!("{first} can be reached only through Tor"))
                .hint("name Tor's proxy, as in --proxy 127.0.0.1:9050"))
        }
        _ => Ok(Location::on_network(addresses.iter().map(ToString::to_string).collect(), proxy)),
    }
}
