//! `oci://`: an artifact or an image in a registry.

mod identity;
mod login;
mod manifest;
mod seen;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use reqwest::Response;
use url::Url;

use super::{Body, Item, Listing, Origin};
use crate::contract::{FailureReason, ModelConfig};
use crate::source::address::{Cloud, Reference};
use crate::source::credentials::Credentials;
use crate::source::digest::{self, Hasher};
use crate::source::error::{Result, SourceError, Symptom};
use crate::source::guard;
use crate::source::http::{self as client, Http};
use identity::CloudRegistry;
use login::{Challenge, Login};
use manifest::Manifest;

pub struct Registry {
    http: Http,
    reference: Reference,
    login: Option<Login>,
    /// Set where logins come from the pod's identity.
    cloud: Option<CloudRegistry>,
    session: Mutex<Session>,
}

#[derive(Clone)]
struct Session {
    base: Url,
    authorization: Option<HeaderValue>,
    /// What `authorization` answers.
    challenge: Option<Challenge>,
}

impl Registry {
    pub fn new(
        http: Http,
        reference: &Reference,
        model: &ModelConfig,
        credentials: &Credentials,
    ) -> Result<Self> {
        let mut reference = reference.clone();
        if let Some(pinned) = &model.source_version {
            reference.version = format!("sha256:{}", digest::parse(pinned)?);
        }
        let scheme = if model.plain_http { "http" } else { "https" };
        let base = base_url(scheme, &reference)?;
        let login = Login::find(credentials, &reference)?;
        let cloud =
            CloudRegistry::at(&reference.registry).filter(|_| model.workload_identity && login.is_none());
        if cloud.is_some() && model.plain_http {
            return Err(SourceError::config(
                "plain HTTP would show the pod's identity to the network; remove plainHttp",
            ));
        }
        let session = Mutex::new(Session { base, authorization: None, challenge: None });
        Ok(Self { http, reference, login, cloud, session })
    }

    /// Asks for `route` in the repository, and logs in if challenged, as when a token has expired.
    async fn ask(&self, method: Method, route: &str, offset: u64) -> Result<Response> {
        let response = self.send(method.clone(), route, offset).await?;
        let Some(challenge) = self.challenge_in(&response) else { return Ok(response) };
        let exchanged = match &self.cloud {
            Some(cloud) => Some(cloud.log_in(&self.http).await?),
            None => None,
        };
        let (base, login) = (self.base(), exchanged.as_ref().or(self.login.as_ref()));
        let authorization = challenge.answer(&self.http, &base, &self.reference.repository, login).await?;
        *self.session.lock() = Session { base, authorization, challenge: Some(challenge) };
        self.send(method, route, offset).await
    }

    fn challenge_in(&self, response: &Response) -> Option<Challenge> {
        match response.status() {
            // A host that the registry redirects to has no claim on the login.
            _ if response.url().origin() != self.base().origin() => None,
            StatusCode::UNAUTHORIZED => {
                let offers = response.headers().get_all(header::WWW_AUTHENTICATE);
                offers.iter().find_map(|offer| Challenge::parse(offer.to_str().ok()?))
            }
            // ECR refuses an expired login in this way, with no challenge.
            StatusCode::FORBIDDEN if self.cloud.is_some() => self.session.lock().challenge.clone(),
            _ => None,
        }
    }

    fn base(&self) -> Url {
        self.session.lock().base.clone()
    }

    async fn send(&self, method: Method, route: &str, offset: u64) -> Result<Response> {
        let Session { base, authorization, .. } = self.session.lock().clone();
        let mut request = client::request_from(offset, client::below(&base, route), authorization.as_ref());
        *request.method_mut() = method;
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(manifest::ACCEPTED));
        self.http.send(request).await
    }

    async fn read_manifest(&self, route: &str) -> Result<Bytes> {
        let url = client::below(&self.base(), route);
        if let Some(known) = seen::at(&url) {
            let head = self.ask(Method::HEAD, route, 0).await?;
            let current = client::text(head.headers(), HeaderName::from_static("docker-content-digest"));
            if head.status().is_success() && current == Some(digest_of(&known).as_str()) {
                return Ok(known);
            }
        }
        let response = client::successful(self.ask(Method::GET, route, 0).await?)?;
        let bytes = Bytes::from(client::document(response).await?);
        seen::record(url, bytes.clone());
        Ok(bytes)
    }

    async fn manifest(&self, version: &str) -> Result<(Manifest, String)> {
        let route = format!("manifests/{version}");
        let bytes = match self.read_manifest(&route).await {
            Err(error) if error.shows(Symptom::NotTls) && guard::names_loopback(&self.base()) => {
                self.session.lock().base = base_url("http", &self.reference)?;
                self.read_manifest(&route).await
            }
            outcome => outcome,
        };
        let bytes = bytes.map_err(|error| self.advise(error))?;
        let digest = digest_of(&bytes);
        if version.contains(':') && version != digest {
            return Err(SourceError::mismatch(format!("asked for the manifest {version}, and got {digest}")));
        }
        let not_one =
            |_| SourceError::config("the answer is not an OCI or Docker manifest; is this a registry?");
        Ok((serde_json::from_slice(&bytes).map_err(not_one)?, digest))
    }

    fn advise(&self, error: SourceError) -> SourceError {
        match (error.reason(), &self.login) {
            (FailureReason::AccessDenied, _) if self.cloud.is_some() => {
                error.with_advice("check that the pod's service account has a role that may pull this")
            }
            (FailureReason::AccessDenied, Some(_)) => {
                error.with_advice("check the login, and that it may pull this")
            }
            (FailureReason::AccessDenied, None) => error.with_advice(&format!(
                "the credentials hold no login for {}, or there is no such repository",
                self.reference.registry
            )),
            (FailureReason::ModelNotFound, _) => error.with_advice("check the repository's name and the tag"),
            _ if error.shows(Symptom::NotTls) => {
                SourceError::config(error).with_advice("set plainHttp (--plain-http) to allow plain HTTP")
            }
            _ => error,
        }
    }
}

impl Origin for Registry {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        const MAX_NESTING: usize = 4;
        Box::pin(async {
            let mut version = self.reference.version.clone();
            for _ in 0..MAX_NESTING {
                let (manifest, digest) = self.manifest(&version).await?;
                match manifest.entry_for(std::env::consts::ARCH)? {
                    Some(entry) => version = entry,
                    // Pinning the entry, not its index, gives nodes of every platform the same bytes.
                    None => return manifest.listing(digest),
                }
            }
            Err(SourceError::invalid("its indexes are nested too deeply"))
        })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        let route = format!("blobs/sha256:{}", item.sha256.as_deref().unwrap_or_default());
        Box::pin(async move { client::body(self.ask(Method::GET, &route, offset).await?) })
    }
}

pub fn cloud_of(reference: &Reference) -> Option<Cloud> {
    CloudRegistry::at(&reference.registry).map(|registry| match registry {
        CloudRegistry::Amazon { .. } => Cloud::Amazon,
        CloudRegistry::Google => Cloud::Google,
        CloudRegistry::Azure { .. } => Cloud::Azure,
    })
}

fn digest_of(manifest: &[u8]) -> String {
    let mut hasher = Hasher::new();
    hasher.update(manifest);
    format!("sha256:{}", hasher.hex())
}

fn base_url(scheme: &str, reference: &Reference) -> Result<Url> {
    let host = if reference.is_on_docker_hub() { "registry-1.docker.io" } else { &reference.registry };
    Url::parse(&format!("{scheme}://{host}/v2/{}", reference.repository))
        .map_err(|error| SourceError::config(format!("the registry's name is not valid: {error}")))
}
