//! TLS 1.3 between replicas, with raw public keys (RFC 7250) in place of certificates.
//!
//! There is no authority, name or date to check. Each end accepts only the keys in its peers file, and
//! rustls makes the other end prove that it holds the private half.

use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime, alg_id};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, public_key_to_spki};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Names what is spoken inside TLS, so that two versions that differ fail in the handshake.
const PROTOCOL: &[u8] = b"modelet-peer/1";
const HAS_TLS13: &str = "the provider has TLS 1.3";

/// This process's key pair. The private half never leaves memory.
pub struct Identity {
    /// In hex, as the status document and the peers file have it.
    pub public_key: String,
    key: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
}

impl Identity {
    pub fn generate() -> Self {
        let pair = Ed25519KeyPair::generate().expect("the system has a source of randomness");
        let encoded = pair.to_pkcs8v1().expect("a new key can be encoded");
        let signer = crypto::aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(encoded.as_ref()));
        let key = CertifiedKey::new(
            vec![as_presented(pair.public_key().as_ref())],
            signer.expect("the provider has Ed25519"),
        );
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        Self { public_key: hex::encode(pair.public_key()), key: Arc::new(key), provider }
    }

    /// Connects only to the holder of `source`.
    pub fn connector(&self, source: &str) -> TlsConnector {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect(HAS_TLS13)
            .dangerous()
            .with_custom_certificate_verifier(self.pinned([source]))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.key.clone())));
        config.alpn_protocols = vec![PROTOCOL.to_vec()];
        config.resumption = Resumption::disabled();
        Arc::new(config).into()
    }

    /// Accepts only the holders of `readers`.
    pub fn acceptor(&self, readers: &[String]) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect(HAS_TLS13)
            .with_client_cert_verifier(self.pinned(readers.iter().map(String::as_str)))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        config.alpn_protocols = vec![PROTOCOL.to_vec()];
        // A resumed session would skip the check of the reader's key.
        config.send_tls13_tickets = 0;
        Arc::new(config).into()
    }

    /// A key that is not hex matches nobody.
    fn pinned<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Arc<Pinned> {
        let keys = keys.into_iter().filter_map(|key| hex::decode(key).ok()).map(|key| as_presented(&key));
        Arc::new(Pinned { keys: keys.collect(), provider: self.provider.clone() })
    }
}

/// rustls carries a raw public key where a certificate would be.
fn as_presented(public_key: &[u8]) -> CertificateDer<'static> {
    public_key_to_spki(&alg_id::ED25519, public_key).to_vec().into()
}

#[derive(Debug)]
struct Pinned {
    keys: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl Pinned {
    /// The other end sees this error as the alert `access_denied`.
    fn verify_key(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        let is_pinned = self.keys.iter().any(|key| key == presented);
        is_pinned.then_some(()).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, algorithms)
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_key(presented).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_signature(message, key, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for Pinned {
    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_key(presented).map(|()| ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_signature(message, key, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether both ends finish a handshake, when each expects the other to have the key of `listed`.
    async fn connects(reader: &Identity, source: &Identity, listed: [&Identity; 2]) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let name = ServerName::try_from("replica").unwrap();
        let connecting = reader.connector(&listed[1].public_key).connect(name, near);
        let accepting = source.acceptor(std::slice::from_ref(&listed[0].public_key)).accept(far);
        matches!(tokio::join!(connecting, accepting), (Ok(_), Ok(_)))
    }

    /// Presents the public key of `victim`, without its private key.
    fn impostor_of(victim: &Identity) -> Identity {
        let own = Identity::generate();
        Identity { key: Arc::new(CertifiedKey::new(victim.key.cert.clone(), own.key.key.clone())), ..own }
    }

    #[tokio::test]
    async fn each_end_must_be_listed_and_hold_its_private_key() {
        let [reader, source, stranger] = [(); 3].map(|()| Identity::generate());
        let listed = [&reader, &source];
        assert!(connects(&reader, &source, listed).await);
        assert!(!connects(&stranger, &source, listed).await);
        assert!(!connects(&reader, &stranger, listed).await);
        assert!(!connects(&impostor_of(&reader), &source, listed).await);
        assert!(!connects(&reader, &impostor_of(&source), listed).await);
    }
}
