//! TLS 1.3 with self-signed certificates, for QUIC and TCP alike.
//!
//! A certificate only carries a key: its names, its dates and its own signature count for nothing.
//! The caller accepts only the keys that it names. The server accepts any key whose holder proves it,
//! and leaves trust to whoever takes the [`Incoming`](super::Incoming).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group, sign};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ParsedCertificate, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, SignatureScheme,
};

use super::Failure;
use crate::replica::identity::{Identity, PublicId};

/// What a caller wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Sync,
    /// To become trusted, by presenting a ticket over the stream.
    Join,
}

impl Purpose {
    const ALL: [Self; 2] = [Self::Sync, Self::Join];

    /// The number is the version of the protocol.
    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Sync => b"puente/1",
            Self::Join => b"puente-join/1",
        }
    }

    pub(super) fn from_alpn(alpn: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|purpose| purpose.alpn() == alpn)
    }
}

/// The settings for all the handshakes of one dial. At most one of them completes.
#[derive(Clone)]
pub struct Caller {
    pub config: Arc<ClientConfig>,
    pub server_name: String,
}

impl Caller {
    /// How many labels fit in the 253 bytes of a server name.
    pub const MAX_WANTED: usize = 20;

    pub fn new(identity: &Identity, wanted: &[PublicId], purpose: Purpose) -> Self {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned { wanted: wanted.into(), won: false.into() }))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(credentials(identity))));
        config.alpn_protocols = vec![purpose.alpn().into()];
        // A resumed handshake would skip the verifier.
        config.resumption = Resumption::disabled();
        let server_name = wanted.iter().map(|id| label(id) + ".").chain(["puente".into()]).collect();
        Self { config: Arc::new(config), server_name }
    }

    /// Says that the call comes through a proxy. To the server, a call through Tor looks like a local one.
    pub fn relayed(self) -> Self {
        Self { server_name: self.server_name + RELAYED, ..self }
    }
}

const RELAYED: &str = ".relayed";

pub fn is_relayed(server_name: &str) -> bool {
    server_name.ends_with(RELAYED)
}

/// The replicas behind one port.
#[derive(Debug)]
pub struct Replicas(Vec<(PublicId, Arc<CertifiedKey>)>);

impl Replicas {
    pub fn new(identities: &[Identity]) -> Arc<Self> {
        Arc::new(Self(identities.iter().map(|identity| (identity.id(), credentials(identity))).collect()))
    }

    pub fn server_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(Arc::new(AnyProvenKey))
            .with_cert_resolver(self.clone());
        config.alpn_protocols = Purpose::ALL.map(|purpose| purpose.alpn().into()).into();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Arc::new(config)
    }

    /// A secret that is the same in each run that serves these replicas at `address`. It is a signature,
    /// which Ed25519 makes alike each time, of words that are signed for nobody else.
    pub fn reset_secret(&self, address: std::net::SocketAddr) -> Option<Vec<u8>> {
        let signer = self.0.first()?.1.key.choose_scheme(&[rustls::SignatureScheme::ED25519])?;
        signer.sign(format!("puente 1 stateless reset {address}").as_bytes()).ok()
    }

    /// The first replica that `server_name` asks for. A caller who knows no id here is shown no key.
    pub fn named(&self, server_name: &str) -> Option<&(PublicId, Arc<CertifiedKey>)> {
        self.0.iter().find(|(id, _)| {
            let label = label(id);
            server_name.split('.').any(|asked| asked == label)
        })
    }
}

impl ResolvesServerCert for Replicas {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.named(hello.server_name()?).map(|(_, credentials)| credentials.clone())
    }
}

/// Stands for an id in the server name, which travels in the clear.
fn label(id: &PublicId) -> String {
    data_encoding::BASE32_DNSSEC.encode(&blake3::derive_key("puente 1 server name", &id.0)[..6])
}

fn provider() -> Arc<CryptoProvider> {
    let mut cipher_suites =
        vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    if !has_aes_instructions() {
        cipher_suites.reverse();
    }
    // With a single group, the caller's first key share is always the right one.
    Arc::new(CryptoProvider {
        cipher_suites,
        kx_groups: vec![kx_group::X25519MLKEM768],
        ..default_provider()
    })
}

fn has_aes_instructions() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

/// What precedes an Ed25519 key in its DER `SubjectPublicKeyInfo` (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn credentials(identity: &Identity) -> Arc<CertifiedKey> {
    let private = identity.private_key();
    let mut contents = rcgen::CertificateParams::default();
    contents.distinguished_name.push(rcgen::DnType::CommonName, "puente");
    let certificate = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&private, &rcgen::PKCS_ED25519)
        .and_then(|key| contents.self_signed(&key))
        .expect("rcgen signs with any Ed25519 key");
    let key = sign::any_eddsa_type(&private).expect("rustls loads any Ed25519 key");
    Arc::new(CertifiedKey::new(vec![certificate.into()], key))
}

/// The id in what the other side presented.
pub fn presented_id(presented: &CertificateDer<'_>) -> Option<PublicId> {
    let key = ParsedCertificate::try_from(presented).ok()?.subject_public_key_info();
    key.strip_prefix(KEY_PREFIX)?.try_into().ok().map(PublicId)
}

/// What the alert that ended a handshake means for the caller, whichever side sent it.
pub fn failure(alert: AlertDescription) -> Option<Failure> {
    match alert {
        // The first is from a server without the replica, or from `Pinned`. The second is a bad signature.
        AlertDescription::AccessDenied | AlertDescription::DecryptError => Some(Failure::WrongKey),
        AlertDescription::NoApplicationProtocol => Some(Failure::Version),
        _ => None,
    }
}

type Proof = Result<HandshakeSignatureValid, Error>;

/// Anyone can present a certificate. This checks that the other side holds its private key.
fn prove(message: &[u8], presented: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Proof {
    presented_id(presented).ok_or(CertificateError::BadEncoding)?;
    verify_tls13_signature(message, presented, signed, &default_provider().signature_verification_algorithms)
}

/// The methods that rustls asks of both kinds of verifier, and that do not differ.
macro_rules! ed25519_only {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Proof {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

#[derive(Debug)]
struct Pinned {
    wanted: Vec<PublicId>,
    /// Set by the first handshake to prove a wanted key. Those that raced it stop short,
    /// so a server never takes a loser for a session.
    won: AtomicBool,
}

impl ServerCertVerifier for Pinned {
    ed25519_only!();

    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match presented_id(presented) {
            Some(id) if self.wanted.contains(&id) => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Proof {
        let proof = prove(message, key, signed)?;
        if self.won.swap(true, Ordering::Relaxed) {
            return Err(Error::General("another route answered first".into()));
        }
        Ok(proof)
    }
}

#[derive(Debug)]
struct AnyProvenKey;

impl ClientCertVerifier for AnyProvenKey {
    ed25519_only!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Proof {
        prove(message, key, signed)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::sync::Arc;

    use super::*;
    use crate::replica::identity::{Home, Salt};
    use crate::session::stream::Stream;
    use crate::transport::{Limits, Listener, quic, tcp};

    type Connect = fn(&Caller, SocketAddr) -> Result<(PublicId, Stream), Failure>;
    const PROTOCOLS: [Connect; 2] = [quic::connect, tcp::connect];

    fn identities() -> [Identity; 3] {
        let scratch = tempfile::tempdir().unwrap();
        [(); 3].map(|()| Home::at(scratch.path()).create_identity(&Salt::random()).unwrap())
    }

    /// Presents one replica's certificate, and signs with another's private key.
    fn mismatched(shown: &Identity, held: &Identity) -> Arc<CertifiedKey> {
        Arc::new(CertifiedKey::new(credentials(shown).cert.clone(), credentials(held).key.clone()))
    }

    fn listen(id: PublicId, credentials: Arc<CertifiedKey>) -> Listener {
        let replicas = Arc::new(Replicas(vec![(id, credentials)]));
        Listener::start(([127, 0, 0, 1], 0).into(), replicas, Limits::default()).unwrap()
    }

    #[test]
    fn a_server_must_show_the_pinned_key_and_hold_its_private_half() {
        let [a, b, other] = identities();
        for credentials in [credentials(&other), mismatched(&b, &other)] {
            let listener = listen(b.id(), credentials);
            for connect in PROTOCOLS {
                let caller = Caller::new(&a, &[b.id()], Purpose::Sync);
                assert_eq!(connect(&caller, listener.local_addr()).err(), Some(Failure::WrongKey));
            }
        }
    }

    #[test]
    fn a_caller_must_hold_the_private_half_of_the_key_that_it_shows() {
        let [a, b, other] = identities();
        let listener = listen(b.id(), credentials(&b));
        for connect in PROTOCOLS {
            let mut caller = Caller::new(&other, &[b.id()], Purpose::Sync);
            Arc::make_mut(&mut caller.config).client_auth_cert_resolver =
                Arc::new(SingleCertAndKey::from(mismatched(&a, &other)));
            let (_, mut stream) = connect(&caller, listener.local_addr()).unwrap();
            assert!(stream.source.read(&mut [0]).is_err());

            let _honest = connect(&Caller::new(&other, &[b.id()], Purpose::Sync), listener.local_addr());
            assert_eq!(listener.accept().unwrap().peer, other.id());
        }
    }

    #[test]
    fn a_key_of_another_kind_is_no_replica() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        assert_eq!(presented_id(certificate.der()), None);
    }

    #[test]
    fn another_version_is_reported_as_such() {
        let [a, b, _] = identities();
        let listener = listen(b.id(), credentials(&b));
        for connect in PROTOCOLS {
            let mut caller = Caller::new(&a, &[b.id()], Purpose::Sync);
            Arc::make_mut(&mut caller.config).alpn_protocols = vec![b"puente/2".into()];
            assert_eq!(connect(&caller, listener.local_addr()).err(), Some(Failure::Version));
        }
    }

    #[test]
    fn only_one_handshake_of_a_dial_completes() {
        let [a, b, _] = identities();
        let listener = listen(b.id(), credentials(&b));
        let caller = Caller::new(&a, &[b.id()], Purpose::Sync);
        assert_eq!(PROTOCOLS.map(|connect| connect(&caller, listener.local_addr()).is_ok()), [true, false]);
    }
}
