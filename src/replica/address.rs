//! Where a peer listens, as the user wrote it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub const DEFAULT_PORT: u16 = 7420;
/// The longest name that DNS has.
const MAX_HOST: usize = 253;

/// `HOST`, `HOST:PORT` or `puente://HOST[:PORT]`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// With no brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn is_onion(&self) -> bool {
        self.host.trim_end_matches('.').to_ascii_lowercase().ends_with(".onion")
    }

    /// Asks the system's resolver, which may take long. It never hears an onion name (RFC 7686).
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        if self.is_onion() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "only Tor can find an onion name"));
        }
        Ok((self.host.as_str(), self.port).to_socket_addrs()?.collect())
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let host = match (socket, socket.ip().to_canonical()) {
            (SocketAddr::V6(v6), IpAddr::V6(ip)) if v6.scope_id() != 0 => format!("{ip}%{}", v6.scope_id()),
            (_, ip) => ip.to_string(),
        };
        Self { host, port: socket.port() }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, InvalidAddress> {
        text.parse()
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        parse(text).map_err(|reason| InvalidAddress { text: text.to_owned(), reason })
    }
}

fn parse(text: &str) -> Result<Address, &'static str> {
    let text = match text.split_once("://") {
        Some(("puente", rest)) => rest.strip_suffix('/').unwrap_or(rest),
        Some(_) => return Err("its scheme is not puente://"),
        None => text,
    };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if is_ipv6(inner) => inner,
        Some(_) => return Err("what is in brackets is not an IPv6 address"),
        None if is_ipv6(text) || is_ipv6(host) => {
            return Err("an IPv6 address goes in brackets, as in [::1]:7420");
        }
        None if is_name(host) => host,
        None => return Err("expected HOST or HOST:PORT"),
    };
    let port = match port {
        Some(digits) => {
            let number = digits.parse().ok().filter(|_| !digits.starts_with('+'));
            number.ok_or("its port is not a number up to 65535")?
        }
        None => DEFAULT_PORT,
    };
    Ok(Address { host: host.to_owned(), port })
}

/// A link-local address is followed by `%` and its interface.
fn is_ipv6(text: &str) -> bool {
    match text.split_once('%') {
        Some((ip, interface)) => ip.parse::<Ipv6Addr>().is_ok() && is_name(interface),
        None => text.parse::<Ipv6Addr>().is_ok(),
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= MAX_HOST
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        f.pad(&if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {reason}")]
pub struct InvalidAddress {
    text: String,
    reason: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_plain_form() {
        for (text, plain) in [
            ("example.org", "example.org:7420"),
            ("192.0.2.1:80", "192.0.2.1:80"),
            ("puente://nas", "nas:7420"),
            ("puente://nas:1/", "nas:1"),
            ("[::1]", "[::1]:7420"),
            ("puente://[2001:db8::1]:9", "[2001:db8::1]:9"),
            ("[fe80::1%eth0]:9", "[fe80::1%eth0]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), plain);
            assert_eq!(plain.parse::<Address>(), text.parse());
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "", ":1", "a:", "a:65536", "a:+1", "a:dir", "::1", "[a]", "[::1", "ssh://a", "a/b", "me@a", "-a",
            "a b",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
