//! Who may ask the listener for what.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use hyper::header::{AUTHORIZATION, HOST, HeaderMap};

use crate::error::{Doing, shown};
use crate::{Error, Result};

/// Nothing limits the rate of guesses, so a token must be too long to guess.
const SHORTEST_TOKEN: usize = 16;

/// Only its hash is kept. Those compare in constant time, whatever the lengths.
pub struct Token(blake3::Hash);

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).doing(|| format!("read the token in {}", shown(path)))?;
        Self::parse(&bytes).ok_or_else(|| Error::BadFile {
            path: path.to_owned(),
            reason: format!(
                "expected one line of at least {SHORTEST_TOKEN} ASCII characters, with no spaces; \
                 `openssl rand -hex 32` prints one"
            ),
        })
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let token = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim();
        let is_sound = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
        is_sound.then(|| Self(blake3::hash(token.as_bytes())))
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && blake3::hash(token.trim().as_bytes()) == self.0
        })
    }
}

/// A web page can point its own name at 127.0.0.1, and so have a browser read what listens there. Its
/// requests still carry that name, so on loopback only an address or `localhost` is answered.
pub fn is_for_us(headers: &HeaderMap, listening: SocketAddr) -> bool {
    let is_plain = |host: &str| {
        let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |it| it.0);
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    !listening.ip().to_canonical().is_loopback()
        || headers.get_all(HOST).iter().all(|host| host.to_str().is_ok_and(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_one_long_word_however_its_file_was_saved() {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, "bearer 0123456789abcdef".parse().unwrap())]);
        assert!(Token::parse(b"\xef\xbb\xbf0123456789abcdef\r\n\r\n").unwrap().is_in(&headers));
        assert!(!Token::parse(b"0123456789abcdefg").unwrap().is_in(&headers));
        for unsound in ["", "short", "0123456789abcdef\nmore"] {
            assert!(Token::parse(unsound.as_bytes()).is_none(), "{unsound:?}");
        }
    }

    #[test]
    fn loopback_answers_to_no_name_but_localhost() {
        let answers = |host: &str| {
            is_for_us(&HeaderMap::from_iter([(HOST, host.parse().unwrap())]), ([127, 0, 0, 1], 1).into())
        };
        assert_eq!(["localhost:1", "127.0.0.1", "[::1]", "[::1]:1"].map(answers), [true; 4]);
        assert_eq!(
            ["page.example", "localhost.page.example:1", "127.0.0.1.example"].map(answers),
            [false; 3]
        );
    }
}
