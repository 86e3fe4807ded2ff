//! The few short messages that are not part of a session: a 32-bit length, then CBOR.

use std::io::{self, ErrorKind, Read};

use crate::dag::Cbor;

pub fn encode(message: &impl Cbor) -> Vec<u8> {
    let body = message.encode();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// Reads no further than the message's end, so a session can follow on the same stream.
pub fn read<T: Cbor>(mut source: impl Read, limit: u32) -> io::Result<T> {
    let mut length = [0; 4];
    source.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > limit {
        return Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"));
    }
    let mut body = vec![0; length as usize];
    source.read_exact(&mut body)?;
    T::decode(&body).map_err(|invalid| io::Error::new(ErrorKind::InvalidData, invalid.to_string()))
}
