//! Which servers are trusted: those of the system's authorities, and of the user's own.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

use super::credentials::Credentials;
use super::error::{Result, SourceError};

const CA_KEYS: [&str; 2] = ["ca.crt", "cabundle.crt"];
const CA_VARIABLES: [&str; 4] = ["MODELET_CA_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
/// The verifier's word for a server that presents an authority's certificate as its own.
pub const SELF_SIGNED: &str = "CaUsedAsEndEntity";

pub fn config(credentials: &Credentials) -> Result<ClientConfig> {
    let private = credentials.document(&CA_KEYS, &CA_VARIABLES)?.as_deref().map_or(Ok(Vec::new()), parse)?;
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let trust = Trust {
        chains: Verifier::new_with_extra_roots(private.clone(), provider.clone()),
        algorithms: provider.signature_verification_algorithms,
        private,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("the default provider speaks the default versions");
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth())
}

fn parse(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| SourceError::config("the private CA's file holds no certificate in PEM form"))
}

#[derive(Debug)]
struct Trust {
    /// An error if the machine has no CA roots. It is reported only at a handshake, so plain HTTP still works.
    chains: std::result::Result<Verifier, Error>,
    private: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, Error> {
        let chains = self.chains.as_ref().map_err(Error::clone)?;
        match chains.verify_server_cert(presented, intermediates, name, ocsp_response, now) {
            // `openssl req -x509` makes such certificates, and Docker and curl take them once told to.
            // The verifier says this only after it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if why.to_string() == SELF_SIGNED && self.private.iter().any(|own| own == presented) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
