//! The envelope: a header that gives each reader the key, and then frames that are compressed, encrypted
//! and numbered. Every reader has the key, so only a signature says who wrote something.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use curve25519_dalek::edwards::CompressedEdwardsY;
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as HPKE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::BundleError;
use super::record::Record;
use super::volumes::Volumes;
use crate::dag::Cbor;
use crate::dag::cbor::Reader;
use crate::error::Doing;
use crate::replica::identity::{Identity, PublicId, random};
use crate::{Error, Result};

pub const MAGIC: &[u8; 16] = b"puente bundle 1\n";
/// The part of it that every format will start with.
pub const ANY_FORMAT: &[u8] = MAGIC.split_at(14).0;
/// A reader tries every wrapped key, at about 0.1 ms each.
pub const MAX_READERS: usize = 256;
/// The encapsulated secret, and the encrypted key with its tag.
const WRAPPED_LEN: usize = 32 + 32 + TAG_LEN;
const TAG_LEN: usize = 16;
/// What a frame takes beyond its compressed bytes.
pub const FRAME_OVERHEAD: u64 = 4 + TAG_LEN as u64;
/// As in a session, for the bytes and for the CBOR items in them.
const MAX_FRAME: usize = 16 << 20;
const MAX_ITEMS: usize = 1 << 20;
const LEVEL: i32 = 3;
/// On source code these save a sixth of that level's time, for 2% more bytes. Level 2 takes 6% more.
const TUNING: [CParameter; 3] = [CParameter::MinMatch(6), CParameter::HashLog(16), CParameter::ChainLog(15)];

/// Tells damage to a header from a bundle for someone else. No two bundles have the same.
pub type Checksum = [u8; 16];

fn checksum(header: &[u8]) -> Checksum {
    blake3::derive_key("puente 1 bundle header", header).as_chunks().0[0]
}

fn transcript(header: &[u8]) -> blake3::Hasher {
    let mut transcript = blake3::Hasher::new_derive_key("puente 1 bundle transcript");
    transcript.update(header);
    transcript
}

fn signed_bytes(transcript: &blake3::Hasher) -> Vec<u8> {
    [&b"puente 1 bundle signature\0"[..], transcript.finalize().as_bytes()].concat()
}

/// The key to one bundle's frames. It is used for no other, so their numbers can be the nonces.
pub struct Key(LessSafeKey);

impl Key {
    fn new(secret: &[u8; 32], header: &[u8]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, blake3::keyed_hash(secret, header).as_bytes());
        Self(LessSafeKey::new(key.expect("a hash is as long as a key")))
    }

    fn nonce(number: u64) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[NONCE_LEN - 8..].copy_from_slice(&number.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    /// Checks a frame, and returns its compressed bytes.
    pub fn open<'a>(&self, number: u64, sealed: &'a mut [u8]) -> Result<&'a [u8]> {
        let opened = self.0.open_in_place(Self::nonce(number), Aad::empty(), sealed);
        Ok(opened.map_err(|_| BundleError::Altered)?)
    }

    pub fn expand(&self, number: u64, sealed: &mut [u8]) -> Result<Vec<u8>> {
        self.expand_into(number, sealed, Vec::new())
    }

    /// Only the memory of `buffer` is used.
    pub fn expand_into(&self, number: u64, sealed: &mut [u8], mut buffer: Vec<u8>) -> Result<Vec<u8>> {
        let compressed = self.open(number, sealed)?;
        let len = zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten();
        let expanded = len.filter(|&len| len <= MAX_FRAME as u64).and_then(|len| {
            buffer.clear();
            buffer.reserve_exact(len as usize);
            zstd::zstd_safe::decompress(&mut buffer, compressed).ok().filter(|&got| got as u64 == len)
        });
        expanded.map(|_| buffer).ok_or(Error::protocol("a frame of its bundle is malformed or too large"))
    }
}

pub fn decode(bytes: &[u8]) -> Result<Record> {
    Reader(bytes).count_items(MAX_ITEMS).and_then(|_| Record::decode(bytes)).map_err(Error::Protocol)
}

/// Compresses frames. Each stands alone, so that threads can share the work and a reader can skip.
pub struct Squeezer(Compressor<'static>);

impl Squeezer {
    pub fn new() -> Result<Self> {
        let tuned = Compressor::new(LEVEL).and_then(|mut compressor| {
            TUNING.into_iter().try_for_each(|it| compressor.set_parameter(it)).map(|()| Self(compressor))
        });
        tuned.doing(|| "compress the bundle")
    }

    pub fn squeeze(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.0.compress(bytes).doing(|| "compress the bundle")
    }
}

/// The start of a bundle that is yet to be written.
pub struct Envelope {
    header: Vec<u8>,
    key: Key,
    pub checksum: Checksum,
}

impl Envelope {
    /// There are at most [`MAX_READERS`].
    pub fn to(readers: &[PublicId]) -> Result<Self> {
        let secret: [u8; 32] = random();
        let mut header = [&MAGIC[..], &(readers.len() as u16).to_be_bytes()].concat();
        for &reader in readers {
            let wrap = |key| HPKE.seal(MAGIC, &[], &secret, &key).ok();
            let (encapsulated, wrapped) =
                agreement_key(reader).and_then(wrap).ok_or(BundleError::BadKey(reader))?;
            header.extend(encapsulated.0.into_iter().chain(wrapped));
        }
        let checksum = checksum(&header);
        header.extend(checksum);
        Ok(Self { key: Key::new(&secret, &header), header, checksum })
    }
}

/// The same point as an X25519 key (RFC 7748 section 4.1).
fn agreement_key(id: PublicId) -> Option<HpkePublicKey> {
    let point = CompressedEdwardsY(id.0).decompress().filter(|point| !point.is_small_order())?;
    Some(HpkePublicKey(point.to_montgomery().0.to_vec()))
}

pub struct Sealer<'a> {
    out: &'a mut dyn Write,
    key: Key,
    squeezer: Squeezer,
    transcript: blake3::Hasher,
    frames: u64,
    /// All that is past this many bytes is only counted.
    limit: u64,
    pub bytes: u64,
}

impl<'a> Sealer<'a> {
    pub fn start(Envelope { header, key, .. }: Envelope, out: &'a mut dyn Write, limit: u64) -> Result<Self> {
        let (squeezer, transcript) = (Squeezer::new()?, transcript(&header));
        let mut sealer = Self { out, key, squeezer, transcript, frames: 0, limit, bytes: 0 };
        sealer.write(&header).map(|()| sealer)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > self.limit {
            Ok(())
        } else {
            let failed = |source| Error::Io { action: "write the bundle".into(), source };
            self.out.write_all(bytes).map_err(|error| error.downcast().unwrap_or_else(failed))
        }
    }

    pub fn frame(&mut self, mut compressed: Vec<u8>) -> Result<()> {
        let sealed =
            self.key.0.seal_in_place_append_tag(Key::nonce(self.frames), Aad::empty(), &mut compressed);
        sealed.expect("a frame is within the limit of AES-GCM");
        self.frames += 1;
        self.write(&(compressed.len() as u32).to_be_bytes())?;
        self.write(&compressed)
    }

    pub fn record(&mut self, record: &Record) -> Result<()> {
        let bytes = record.encode();
        self.transcript.update(&bytes);
        self.squeezer.squeeze(&bytes).and_then(|compressed| self.frame(compressed))
    }

    pub fn sign(&mut self, identity: &Identity) -> Result<()> {
        self.record(&Record::Signature(identity.sign(&signed_bytes(&self.transcript)).as_ref().to_vec()))
    }
}

/// Where a bundle is read from.
pub enum Input<'a> {
    Files(Volumes),
    /// It can be read only once.
    Stream(Box<dyn Read + 'a>),
}

pub struct Opener<'a> {
    pub input: Input<'a>,
    pub key: Arc<Key>,
    transcript: blake3::Hasher,
    pub frames: u64,
    pub bytes: u64,
}

impl Input<'_> {
    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<()> {
        reading(match self {
            Self::Files(volumes) => volumes.read_exact_at(bytes, offset),
            Self::Stream(stream) => stream.read_exact(bytes),
        })
    }

    fn extend(&mut self, header: &mut Vec<u8>, len: usize) -> Result<()> {
        let start = header.len();
        header.resize(start + len, 0);
        self.read_at(&mut header[start..], start as u64)
    }

    fn header(&mut self) -> Result<Vec<u8>> {
        let mut header = Vec::new();
        // A byte at a time, so that a short file of something else is not taken for a bundle's start.
        for (at, &expected) in MAGIC.iter().enumerate() {
            self.extend(&mut header, 1)?;
            if header[at] != expected {
                let known = at >= ANY_FORMAT.len() && header[at].is_ascii_digit();
                return Err(if known { BundleError::Format } else { BundleError::NotABundle }.into());
            }
        }
        self.extend(&mut header, 2)?;
        let readers = usize::from(u16::from_be_bytes([header[MAGIC.len()], header[MAGIC.len() + 1]]));
        if readers > MAX_READERS {
            return Err(BundleError::Altered.into());
        }
        self.extend(&mut header, readers * WRAPPED_LEN + size_of::<Checksum>()).map(|()| header)
    }
}

/// A stream from a drop box has errors of our own kind to tell.
pub fn reading(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| match error.downcast::<Error>() {
        Ok(own) => own,
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => BundleError::CutShort.into(),
        Err(error) => BundleError::Unreadable(error.to_string()).into(),
    })
}

impl<'a> Opener<'a> {
    /// With `expected`, any other bundle counts as an altered one.
    pub fn start(mut input: Input<'a>, identity: &Identity, expected: Option<Checksum>) -> Result<Self> {
        let header = input.header()?;
        let (body, stated) = header.split_at(header.len() - size_of::<Checksum>());
        let checksum = checksum(body);
        if checksum != stated || expected.is_some_and(|expected| expected != checksum) {
            return Err(BundleError::Altered.into());
        }
        let private = identity.agreement_key().into();
        let unwrap = |wrapped: &[u8]| {
            let (encapsulated, wrapped) = wrapped.split_at(32);
            HPKE.open(&EncapsulatedSecret(encapsulated.into()), MAGIC, &[], wrapped, &private)
                .ok()?
                .try_into()
                .ok()
        };
        let secret = body[MAGIC.len() + 2..].chunks(WRAPPED_LEN).find_map(unwrap);
        let key = Key::new(&secret.ok_or(BundleError::Misaddressed)?, &header);
        Ok(Self {
            input,
            key: key.into(),
            transcript: transcript(&header),
            frames: 0,
            bytes: header.len() as u64,
        })
    }

    /// Begins the next frame. Its bytes must then be read or skipped.
    pub fn frame_len(&mut self) -> Result<usize> {
        let mut len = [0; 4];
        self.input.read_at(&mut len, self.bytes)?;
        (self.bytes, self.frames) = (self.bytes + 4, self.frames + 1);
        let len = u32::from_be_bytes(len) as usize;
        if len <= MAX_FRAME { Ok(len) } else { Err(BundleError::Altered.into()) }
    }

    pub fn read(&mut self, len: usize, sealed: &mut Vec<u8>) -> Result<()> {
        sealed.resize(len, 0);
        self.input.read_at(sealed, self.bytes).map(|()| self.bytes += len as u64)
    }

    pub fn record(&mut self) -> Result<Record> {
        let (len, mut sealed) = (self.frame_len()?, Vec::new());
        self.read(len, &mut sealed)?;
        let bytes = self.key.expand(self.frames - 1, &mut sealed)?;
        self.transcript.update(&bytes);
        decode(&bytes)
    }

    /// Reads a signature, which must be that of `writer` over all that came before.
    pub fn check_signature(&mut self, writer: PublicId) -> Result<()> {
        let (signed, key) = (signed_bytes(&self.transcript), UnparsedPublicKey::new(&ED25519, writer.0));
        match self.record()? {
            Record::Signature(signature) if key.verify(&signed, &signature).is_ok() => Ok(()),
            _ => Err(BundleError::Altered.into()),
        }
    }

    /// Checks that nothing follows the last frame.
    pub fn check_end(&mut self) -> Result<()> {
        let ended = match &mut self.input {
            Input::Files(volumes) => volumes.ends_at(self.bytes),
            Input::Stream(_) => match self.input.read_at(&mut [0], self.bytes) {
                Err(Error::Bundle(BundleError::CutShort)) => true,
                read => read.map(|()| false)?,
            },
        };
        if ended { Ok(()) } else { Err(BundleError::Altered.into()) }
    }
}
