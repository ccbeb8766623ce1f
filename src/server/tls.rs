//! TLS for the inference port, with a certificate that may be renewed while the server runs.

use std::path::Path;
use std::sync::{Arc, mpsc};

use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::StartError;
use super::watch::{self, Contents};

pub struct Tls(Arc<ArcSwapOption<ServerConfig>>);

impl Tls {
    /// Fails if the folder holds no usable pair now. Later, a bad pair leaves the last good one in use.
    pub fn from_folder(folder: &Path) -> Result<Self, StartError> {
        let current = Arc::new(ArcSwapOption::empty());
        let (shared, (first_problem, problems)) = (current.clone(), mpsc::channel());
        watch::files([folder.join("tls.crt"), folder.join("tls.key")], move |[chain, key]| match configure(
            chain, key,
        ) {
            Ok(config) => {
                shared.store(Some(Arc::new(config)));
                tracing::info!("read the TLS certificate");
            }
            Err(problem) if shared.load().is_some() => {
                tracing::warn!(problem, "keeping the last TLS certificate")
            }
            Err(problem) => drop(first_problem.send(problem)),
        })?;
        match problems.try_recv() {
            Ok(problem) => Err(StartError::Tls { folder: folder.to_owned(), problem }),
            Err(_) => Ok(Self(current)),
        }
    }

    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.load_full().map(TlsAcceptor::from)
    }
}

fn configure(chain: &Contents, key: &Contents) -> Result<ServerConfig, String> {
    let chain = chain.as_ref().map_err(|error| format!("tls.crt: {error}"))?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no PEM certificate")?;
    let key = key.as_ref().map_err(|error| format!("tls.key: {error}"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "tls.key holds no unencrypted PEM private key")?;
    let mut config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("tls.crt and tls.key are not a usable pair: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
