//! The one word that `invite` prints and `join` takes.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC as BASE32;

use super::identity::{PublicId, random};
use crate::causal::is_replica_name;
use crate::dag::Cbor;
use crate::dag::cbor::cbor_struct;

/// Says what the word is, and its format.
const PREFIX: &str = "puente1";

/// Whoever shows this is trusted, once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret(pub [u8; 16]);
cbor_struct!(Secret(_));

impl Secret {
    pub fn random() -> Self {
        Self(random())
    }

    pub(super) fn hash(&self) -> String {
        BASE32.encode(&blake3::derive_key("puente 1 ticket secret", &self.0))
    }
}

/// The inviting replica, where it listens, and the secret to show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub id: PublicId,
    pub name: String,
    pub addresses: Vec<String>,
    pub secret: Secret,
}
cbor_struct!(Ticket { id, name, addresses, secret });

fn checksum(body: &[u8]) -> [u8; 4] {
    let [a, b, c, d, ..] = blake3::derive_key("puente 1 ticket checksum", body);
    [a, b, c, d]
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = self.encode();
        write!(f, "{PREFIX}{}", BASE32.encode(&[&body[..], &checksum(&body)].concat()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTicket {
    #[error("this is not a ticket: one starts with `{PREFIX}`")]
    Foreign,
    #[error("this ticket is cut short or has a typo")]
    Garbled,
}

impl FromStr for Ticket {
    type Err = InvalidTicket;

    fn from_str(text: &str) -> Result<Self, InvalidTicket> {
        // Mail and terminals break long lines.
        let word: String = text.split_whitespace().collect();
        let word = word.strip_prefix(PREFIX).ok_or(InvalidTicket::Foreign)?;
        let bytes = BASE32.decode(word.as_bytes()).map_err(|_| InvalidTicket::Garbled)?;
        let checked = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum);
        let ticket = checked.and_then(|(body, _)| Self::decode(body).ok());
        ticket.filter(|ticket| is_replica_name(&ticket.name)).ok_or(InvalidTicket::Garbled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_survives_line_breaks_but_not_a_missing_end() {
        let (id, addresses) = (PublicId([7; 32]), vec!["[::1]:7420".into()]);
        let ticket = Ticket { id, name: "web1".into(), addresses, secret: Secret([9; 16]) };
        let word = ticket.to_string();
        assert_eq!(format!(" {}\r\n{}\n", &word[..40], &word[40..]).parse(), Ok(ticket));
        assert!((0..word.len()).all(|end| word[..end].parse::<Ticket>().is_err()));
        assert_eq!(id.to_string().parse::<Ticket>(), Err(InvalidTicket::Foreign));
    }
}
