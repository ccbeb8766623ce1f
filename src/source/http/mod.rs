//! The HTTP client that every source goes through: CAs, proxies, time-outs, redirects, rate limits
//! and the address rule.

mod answer;
mod proxy;
mod rate_limit;

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use http::header::{self, HeaderValue};
use reqwest::{Client, Request, Response};
use url::Url;

use super::credentials::Credentials;
use super::error::{Result, SourceError};
use super::{guard, tls};
pub use answer::*;
pub use proxy::bypasses_proxy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Debug)]
pub struct Http {
    client: Client,
    forbid_local: bool,
    /// The folder of the credentials, if they are a Secret.
    secret: Option<PathBuf>,
}

impl Http {
    pub fn new(credentials: &Credentials, forbid_local: bool) -> Result<Self> {
        let stall = match credentials.setting(&["MODELET_STALL_TIMEOUT"])? {
            Some(text) => humantime::parse_duration(&text)
                .map_err(|_| SourceError::config("write MODELET_STALL_TIMEOUT as a time, such as 90s"))?,
            None => STALL_TIMEOUT,
        };
        let mut builder = Client::builder()
            .user_agent(concat!("modelet/", env!("CARGO_PKG_VERSION")))
            // A retry must get a new connection, where HTTP/2 would reuse the one that stalled.
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(stall)
            .tls_backend_preconfigured(tls::config(credentials)?)
            .proxy(proxy::from_settings(credentials, forbid_local)?);
        if forbid_local {
            builder = builder.dns_resolver(guard::Resolver);
        }
        let client = builder.build().map_err(|error| SourceError::config(root_cause(&error)))?;
        Ok(Self { client, forbid_local, secret: credentials.folder().map(PathBuf::from) })
    }

    /// Sends `request`, unless its address is forbidden or its server has asked for a wait.
    pub async fn send_once(&self, request: Request) -> Result<Response> {
        let url = request.url().clone();
        if self.forbid_local {
            guard::check(&url)?;
        }
        let caller = rate_limit::Caller::new(&url, self.secret.clone());
        caller.admit()?;
        let response = self.client.execute(request).await.map_err(|error| failure(&url, &error))?;
        caller.heed(&response).map(|()| response)
    }

    /// Sends `request` and follows its redirects. Its credentials stop at the first other host.
    pub async fn send(&self, mut request: Request) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let url = request.url().clone();
            let again = request.try_clone().filter(|request| request.body().is_none());
            let response = self.send_once(request).await?;
            let location = text(response.headers(), header::LOCATION);
            let (Some(location), Some(again), true) = (location, again, response.status().is_redirection())
            else {
                return Ok(response);
            };
            request = again;
            *request.url_mut() = referral(&url, location)?;
            if request.url().origin() != url.origin() {
                request.headers_mut().remove(header::AUTHORIZATION);
            }
        }
        Err(SourceError::unavailable(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

/// A URL that the server at `from` sends us on to. It may not give up TLS.
pub fn referral(from: &Url, location: &str) -> Result<Url> {
    let to = from.join(location).map_err(|_| SourceError::unavailable("it redirects to an invalid URL"))?;
    match (from.scheme(), to.scheme()) {
        (_, "https") | ("http", "http") => Ok(to),
        (_, scheme) => Err(SourceError::config(format!(
            "it redirects from {} to {scheme}://{}, which is not followed",
            from.scheme(),
            to.host_str().unwrap_or_default()
        ))),
    }
}

pub fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

pub fn request(method: Method, url: Url, authorization: Option<&HeaderValue>) -> Request {
    let mut request = Request::new(method, url);
    request.headers_mut().extend(authorization.map(|value| (header::AUTHORIZATION, value.clone())));
    request
}

/// A request for a file from `offset` on.
pub fn request_from(offset: u64, url: Url, authorization: Option<&HeaderValue>) -> Request {
    let mut request = request(Method::GET, url, authorization);
    let range = HeaderValue::try_from(format!("bytes={offset}-")).ok().filter(|_| offset > 0);
    request.headers_mut().extend(range.map(|range| (header::RANGE, range)));
    request
}

pub fn form(url: Url, fields: &[(&str, &str)]) -> Request {
    let mut request = request(Method::POST, url, None);
    let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
    request.headers_mut().insert(header::CONTENT_TYPE, form_type);
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    *request.body_mut() = Some(body.into());
    request
}

pub fn bearer(token: &str) -> Result<HeaderValue> {
    authorization(format!("Bearer {token}"))
}

pub fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    authorization(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn authorization(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| SourceError::config("the token holds a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// `base` with the parts of `name` added to its path, escaped.
pub fn below(base: &Url, name: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(name.split('/'));
    }
    url
}

#[cfg(test)]
mod tests {
    use axum::extract::Path;
    use axum::response::Redirect;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn on_the_host_network_a_redirect_cannot_lead_to_loopback() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let port = address.port();
        let onward =
            move |Path(host): Path<String>| async move { Redirect::to(&format!("http://{host}:{port}/")) };
        let routes = axum::Router::new().route("/", get("model")).route("/to/{host}", get(onward));
        tokio::spawn(axum::serve(listener, routes).into_future());

        // The server passes for a distant one under one name, which skips the resolver.
        let client = Client::builder().no_proxy().tls_certs_only([]).resolve("models.test", address);
        let client = client.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let http = Http { client, forbid_local: true, secret: None };
        let follow = async |host: &str| {
            let url = format!("http://models.test:{port}/to/{host}").parse().unwrap();
            document(http.send(request(Method::GET, url, None)).await?).await
        };
        assert_eq!(follow("models.test").await.unwrap(), b"model");
        for host in ["127.0.0.1", "localhost", "0x7f.1"] {
            assert!(follow(host).await.unwrap_err().to_string().contains("loopback or link-local"), "{host}");
        }
    }
}
