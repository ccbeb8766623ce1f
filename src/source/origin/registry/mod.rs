//! `oci://`: an artifact or an image in a registry.

mod login;
mod manifest;

use futures::future::BoxFuture;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use reqwest::Response;
use url::Url;

use super::{Body, Item, Listing, Origin};
use crate::contract::{FailureReason, ModelConfig};
use crate::source::address::Reference;
use crate::source::credentials::Credentials;
use crate::source::digest::{self, Hasher};
use crate::source::error::{Result, SourceError, Symptom};
use crate::source::guard;
use crate::source::http::{self as client, Http};
use login::{Challenge, Login};
use manifest::Manifest;

pub struct Registry {
    http: Http,
    reference: Reference,
    login: Option<Login>,
    session: Mutex<Session>,
}

#[derive(Clone)]
struct Session {
    base: Url,
    authorization: Option<HeaderValue>,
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
        Ok(Self { http, reference, login, session: Mutex::new(Session { base, authorization: None }) })
    }

    /// Asks for `route` in the repository, and logs in if challenged, as when a token has expired.
    async fn get(&self, route: &str, offset: u64) -> Result<Response> {
        let response = self.send(route, offset).await?;
        let base = self.session.lock().base.clone();
        // A host that the registry redirects to has no claim on the login.
        let is_own = response.url().origin() == base.origin();
        let offers = response.headers().get_all(header::WWW_AUTHENTICATE);
        let challenge = offers.iter().find_map(|offer| Challenge::parse(offer.to_str().ok()?));
        let Some(challenge) = challenge.filter(|_| is_own && response.status() == StatusCode::UNAUTHORIZED)
        else {
            return Ok(response);
        };
        let answer =
            challenge.answer(&self.http, &base, &self.reference.repository, self.login.as_ref()).await?;
        self.session.lock().authorization = answer;
        self.send(route, offset).await
    }

    async fn send(&self, route: &str, offset: u64) -> Result<Response> {
        let Session { base, authorization } = self.session.lock().clone();
        let mut request = client::request_from(offset, client::below(&base, route), authorization.as_ref());
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(manifest::ACCEPTED));
        self.http.send(request).await
    }

    async fn manifest(&self, version: &str) -> Result<(Manifest, String)> {
        let route = format!("manifests/{version}");
        let response = match self.get(&route, 0).await {
            Err(error)
                if error.shows(Symptom::NotTls) && guard::names_loopback(&self.session.lock().base) =>
            {
                self.session.lock().base = base_url("http", &self.reference)?;
                self.get(&route, 0).await
            }
            outcome => outcome,
        };
        let bytes =
            client::document(response.and_then(client::successful).map_err(|e| self.advise(e))?).await?;
        let mut hasher = Hasher::new();
        hasher.update(&bytes);
        let digest = format!("sha256:{}", hasher.hex());
        if version.contains(':') && version != digest {
            return Err(SourceError::mismatch(format!("asked for the manifest {version}, and got {digest}")));
        }
        let not_one =
            |_| SourceError::config("the answer is not an OCI or Docker manifest; is this a registry?");
        Ok((serde_json::from_slice(&bytes).map_err(not_one)?, digest))
    }

    fn advise(&self, error: SourceError) -> SourceError {
        match (error.reason(), &self.login) {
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
        Box::pin(async move { client::body(self.get(&route, offset).await?) })
    }
}

fn base_url(scheme: &str, reference: &Reference) -> Result<Url> {
    let host = if reference.is_on_docker_hub() { "registry-1.docker.io" } else { &reference.registry };
    Url::parse(&format!("{scheme}://{host}/v2/{}", reference.repository))
        .map_err(|error| SourceError::config(format!("the registry's name is not valid: {error}")))
}
