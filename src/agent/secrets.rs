//! The Secrets that this node's replicas need, and the folders that they become.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tokio::sync::Notify;

use super::durable::Files;
use super::watch::{Unlisted, Watch};
use crate::api::pod::{ACCESS_FOLDER, CREDENTIALS_FOLDER, TLS_FILES, TLS_FOLDER, TOKEN_FILE};
use crate::api::{Cause, PodSettings, StaticPolicy, reason};
use crate::contract::Config;

/// A folder, inside a replica's config folder, that holds a Secret's keys.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretFolder<'a> {
    pub folder: PathBuf,
    pub secret: &'a str,
    /// The keys that the Secret must have. Only these are written, or every key if this is empty.
    keys: &'static [&'static str],
}

impl<'a> SecretFolder<'a> {
    pub fn of_pod(pod: &'a PodSettings) -> impl Iterator<Item = Self> {
        [(ACCESS_FOLDER, &pod.token_secret, &[TOKEN_FILE][..]), (TLS_FOLDER, &pod.tls_secret, &TLS_FILES)]
            .into_iter()
            .filter_map(|(folder, secret, keys)| {
                Some(Self { folder: folder.into(), secret: secret.as_ref()?, keys })
            })
    }

    pub fn of_config(config: &'a Config) -> impl Iterator<Item = Self> {
        let secrets = config.models.iter().filter_map(|model| model.credentials.as_deref());
        secrets.map(|secret| Self { folder: Path::new(CREDENTIALS_FOLDER).join(secret), secret, keys: &[] })
    }

    pub fn is_tls(&self) -> bool {
        self.keys == TLS_FILES
    }

    fn files(&self, secret: Option<&Secret>) -> Result<Files, Unavailable> {
        let missing = |message| Unavailable::Refused(Cause::new(reason::SECRET_MISSING, message));
        let secret =
            secret.ok_or_else(|| missing(format!("there is no Secret {}; create it", self.secret)))?;
        let files: Files = (secret.data.iter().flatten())
            .filter(|(key, _)| self.keys.is_empty() || self.keys.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect();
        match self.keys.iter().find(|&&key| !files.contains_key(key)) {
            Some(key) => Err(missing(format!("Secret {} has no key `{key}`; add it", self.secret))),
            None if self.is_tls() && certified_key(&files).is_none() => Err(missing(format!(
                "Secret {} holds no matching PEM certificate and key; correct it",
                self.secret
            ))),
            None => Ok(files),
        }
    }
}

/// `None` for a certificate and key that do not match. Such a pair is never written, because a server does
/// not start with one, and a node that boots offline could not get a better one.
fn certified_key(files: &Files) -> Option<CertifiedKey> {
    let [chain, key] = TLS_FILES.map(|name| files.get(name));
    let chain = CertificateDer::pem_slice_iter(chain?).collect::<Result<Vec<_>, _>>().ok()?;
    let key = PrivateKeyDer::from_pem_slice(key?).ok()?;
    CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).ok()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unavailable {
    /// The API server has not answered yet.
    Unknown,
    Refused(Cause),
}

impl Unavailable {
    pub fn refusal(self) -> Option<Cause> {
        match self {
            Self::Unknown => None,
            Self::Refused(cause) => Some(cause),
        }
    }
}

/// Watches each Secret from when it is first asked for until a pass goes by without it.
pub struct Secrets {
    client: Client,
    changed: Arc<Notify>,
    watches: BTreeMap<(String, String), Watch<Secret>>,
    used: BTreeSet<(String, String)>,
}

impl Secrets {
    pub fn new(client: Client, changed: Arc<Notify>) -> Self {
        Self { client, changed, watches: BTreeMap::new(), used: BTreeSet::new() }
    }

    pub fn read(
        &mut self,
        policy: &StaticPolicy,
        namespace: &str,
        need: &SecretFolder,
    ) -> Result<Files, Unavailable> {
        policy
            .check_namespace(namespace)
            .and(policy.check_secret(need.secret))
            .map_err(Unavailable::Refused)?;
        let name = (namespace.to_owned(), need.secret.to_owned());
        self.used.insert(name.clone());
        let watch = self.watches.entry(name).or_insert_with(|| {
            let api = Api::namespaced(self.client.clone(), namespace);
            Watch::start(api, &format!("metadata.name={}", need.secret), self.changed.clone())
        });
        match watch.objects() {
            Ok(found) => need.files(found.first().map(Arc::as_ref)),
            Err(Unlisted::Waiting) => Err(Unavailable::Unknown),
            Err(Unlisted::Forbidden) => Err(Unavailable::Refused(Cause::new(
                reason::SECRET_MISSING,
                format!(
                    "the agent may not read Secret {}; if the namespace was made anew, run helm upgrade to restore its Roles",
                    need.secret
                ),
            ))),
        }
    }

    pub fn forget_unused(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.watches.retain(|name, _| used.contains(name));
    }
}
