//! Who a replica is: one secret for each user, and a key derived from it for each replica.
//!
//! A folder holds only a salt and a public id, so whoever reads or copies it gains no key.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt};

use aws_lc_rs::digest::{SHA512, digest};
use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, Signature};
use data_encoding::BASE32_DNSSEC as BASE32;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::dag::cbor::cbor_struct;

/// The directory that holds the user's secret.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `$PUENTE_HOME`, else `$XDG_CONFIG_HOME/puente`, else `~/.config/puente`. Touches no disk.
    pub fn locate() -> Result<Self, IdentityError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let config = || {
            // The XDG specification says to ignore a relative path.
            let xdg = variable("XDG_CONFIG_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(env::home_dir()?.join(".config")))
        };
        let path = variable("PUENTE_HOME").or_else(|| Some(config()?.join("puente")));
        path.map(Self).ok_or(IdentityError::NoHome)
    }

    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The key of the replica that has this salt.
    pub fn identity(&self, salt: &Salt) -> Result<Identity, IdentityError> {
        let path = self.secret_path();
        let text = match fs::read(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(IdentityError::Missing(path));
            }
            Err(source) => return Err(IdentityError::Io { path, source }),
        };
        let secret = from_word(SECRET_CHECKSUM, &text).ok_or(IdentityError::Damaged(path))?;
        Ok(Identity::derive(&secret, salt))
    }

    /// Like [`Self::identity`], but makes the secret if there is none. This is only for a new replica:
    /// under a new secret, an existing one would become a stranger to its peers.
    pub fn create_identity(&self, salt: &Salt) -> Result<Identity, IdentityError> {
        match self.identity(salt) {
            Err(IdentityError::Missing(path)) => {
                self.create_secret().map_err(|source| IdentityError::Io { path, source })?;
                self.identity(salt)
            }
            found => found,
        }
    }

    fn secret_path(&self) -> PathBuf {
        self.0.join("secret")
    }

    /// The file gets its name only when it is whole and durable. Of several racing callers, one wins.
    fn create_secret(&self) -> io::Result<()> {
        let home = std::path::absolute(&self.0)?;
        let new_directories = home.ancestors().take_while(|directory| !directory.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&home)?;

        let mut file = tempfile::NamedTempFile::new_in(&home)?; // mode 0600
        writeln!(file, "{}", to_word(SECRET_CHECKSUM, &random()))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(self.secret_path()) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
        home.ancestors().take(new_directories + 1).try_for_each(|directory| File::open(directory)?.sync_all())
    }
}

/// What makes one replica's key differ from those of the same user's other replicas. Not secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub [u8; 16]);
cbor_struct!(Salt(_));

impl Salt {
    pub fn random() -> Self {
        Self(random())
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// A replica's private Ed25519 key.
#[derive(Clone)]
pub struct Identity(Arc<Ed25519KeyPair>);

impl Identity {
    pub fn derive(secret: &[u8; 32], salt: &Salt) -> Self {
        let seed = blake3::derive_key("puente 1 replica key", &[&secret[..], &salt.0].concat());
        Self(Arc::new(Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed")))
    }

    pub fn id(&self) -> PublicId {
        PublicId(self.0.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes"))
    }

    /// In the form that TLS libraries load.
    pub(crate) fn private_key(&self) -> PrivatePkcs8KeyDer<'static> {
        self.0.to_pkcs8v1().expect("an Ed25519 key has a PKCS #8 form").as_ref().to_vec().into()
    }

    /// The same scalar as an X25519 key (RFC 8032 section 5.1.5), which opens what is encrypted to the id.
    pub(crate) fn agreement_key(&self) -> Vec<u8> {
        let seed = self.0.seed().and_then(|seed| seed.as_be_bytes()).expect("the key was made from a seed");
        digest(&SHA512, seed.as_ref()).as_ref()[..32].to_vec()
    }

    /// TLS signs with this key too, so any other use must start `message` with a label of its own.
    pub fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.id()).finish()
    }
}

/// A replica's public Ed25519 key. As text, it is one word of 56 letters and digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicId(pub [u8; 32]);
cbor_struct!(PublicId(_));

impl fmt::Display for PublicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&to_word(ID_CHECKSUM, &self.0))
    }
}

impl fmt::Debug for PublicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl FromStr for PublicId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let text = text.trim();
        match text.chars().count() {
            WORD_LEN => from_word(ID_CHECKSUM, text.as_bytes()).map(Self).ok_or(InvalidId::Mistyped),
            other => Err(InvalidId::Length(other)),
        }
    }
}

impl Serialize for PublicId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PublicId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// 32 bytes and 3 of checksum, which base32 spells with no spare bits.
const WORD_LEN: usize = 56;
// The checksums differ, so that a secret pasted by mistake is not taken for an id and passed around.
const ID_CHECKSUM: &str = "puente 1 id checksum";
const SECRET_CHECKSUM: &str = "puente 1 secret checksum";

fn to_word(checksum: &str, bytes: &[u8; 32]) -> String {
    BASE32.encode(&[bytes, &blake3::derive_key(checksum, bytes)[..3]].concat())
}

fn from_word(checksum: &str, word: &[u8]) -> Option<[u8; 32]> {
    let word = word.trim_ascii();
    let bytes = *BASE32.decode(word).ok()?.first_chunk()?;
    to_word(checksum, &bytes).as_bytes().eq_ignore_ascii_case(word).then_some(bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidId {
    #[error("a replica id has {WORD_LEN} characters, not {0}; `puente id` prints it")]
    Length(usize),
    #[error("this replica id has a typo: its checksum does not match")]
    Mistyped,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("this user has no home directory to keep a secret in")]
    NoHome,
    #[error("the secret {} is missing", .0.display())]
    Missing(PathBuf),
    #[error("the secret {} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("cannot use the secret {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl IdentityError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoHome => "set PUENTE_HOME to a private directory",
            Self::Missing(_) => {
                "run as the user who made this replica, or set PUENTE_HOME to the directory that holds its secret"
            }
            Self::Damaged(_) => "restore it from a backup; the keys of this user's replicas derive from it",
            Self::Io { .. } => "check its owner and permissions, or set PUENTE_HOME to another directory",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::thread;

    use super::*;

    const SALT: Salt = Salt([1; 16]);

    #[test]
    fn racing_creators_agree_on_one_private_secret() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::at(scratch.path().join("config/puente"));
        let ids = thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| home.create_identity(&SALT).unwrap().id()))
                .map(|t| t.join().unwrap())
        });
        assert_eq!(ids, [home.identity(&SALT).unwrap().id(); 8]);
        assert_ne!(ids[0], home.identity(&Salt([2; 16])).unwrap().id());

        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(home.path()), mode(&home.secret_path())), (0o700, 0o600));
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_missing_or_damaged_secret_is_not_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::at(scratch.path());
        assert!(matches!(home.identity(&SALT), Err(IdentityError::Missing(_))));
        fs::write(home.secret_path(), "torn").unwrap();
        assert!(matches!(home.create_identity(&SALT), Err(IdentityError::Damaged(_))));
        assert_eq!(fs::read(home.secret_path()).unwrap(), b"torn");
    }

    #[test]
    fn the_derivation_never_changes() {
        assert_eq!(
            Identity::derive(&[7; 32], &SALT).id().to_string(),
            "jvjulfdi9i1h9kvgqldadilddutgvpnl79hm0a08e301fnc0bcqmt9dv"
        );
    }

    #[test]
    fn an_id_survives_pasting_but_not_a_typo() {
        let id = PublicId([9; 32]);
        let text = id.to_string();
        assert_eq!(format!(" {}\n", text.to_uppercase()).parse(), Ok(id));
        assert_eq!(text[1..].parse::<PublicId>(), Err(InvalidId::Length(55)));
        for at in 0..WORD_LEN {
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "a" { "b" } else { "a" });
            assert_eq!(typo.parse::<PublicId>(), Err(InvalidId::Mistyped));
        }
        assert_eq!(to_word(SECRET_CHECKSUM, &id.0).parse::<PublicId>(), Err(InvalidId::Mistyped));
    }
}
