//! Carries object_store's requests through modelet's own HTTP client, and words its errors.
//!
//! The library's messages quote URLs and answers, which hold signatures and key names, so none of
//! them is passed on. Redirects are not followed, since stores' credentials are in many headers.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use http::header::{self, HeaderName, HeaderValue};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use url::Url;

use crate::source::error::{Result, SourceError};
use crate::source::guard;
use crate::source::http::{self as client, Http};

#[derive(Clone, Debug)]
pub struct Transport {
    http: Http,
    /// Set for the environment's credentials, which the user did not choose for this endpoint.
    refuses_cleartext_tokens: bool,
    /// The bucket's region, once S3 has refused a request that was made for another.
    named_region: Arc<OnceLock<String>>,
}

/// Marks a request for an object as it is stored. Google would otherwise unpack a gzip-encoded object, past
/// its listed size and with no way to resume.
#[derive(Clone)]
pub struct AsStored;

impl Transport {
    pub fn new(http: Http, refuses_cleartext_tokens: bool) -> Self {
        Self { http, refuses_cleartext_tokens, named_region: Arc::default() }
    }

    pub fn named_region(&self) -> Option<&str> {
        self.named_region.get().map(String::as_str)
    }

    pub async fn send(&self, request: HttpRequest) -> Result<reqwest::Response> {
        let (mut parts, body) = request.into_parts();
        let url = Url::parse(&parts.uri.to_string()).map_err(SourceError::config)?;
        if self.refuses_cleartext_tokens && guard::is_cleartext(&url) && carries_token(&url, &parts.headers) {
            return Err(SourceError::config(format!(
                "plain HTTP to {} would show the environment's token to the network; use an https endpoint, \
                 or unset the token",
                url.host_str().unwrap_or_default()
            )));
        }
        if parts.extensions.get::<AsStored>().is_some() {
            parts.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut request = reqwest::Request::new(parts.method, url);
        *request.headers_mut() = parts.headers;
        *request.body_mut() =
            body.as_bytes().filter(|bytes| !bytes.is_empty()).map(|bytes| bytes.clone().into());
        let response = self.http.send_once(request).await?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response).await) }
    }

    /// Adds the store's code for the error, such as `SignatureDoesNotMatch`.
    async fn refusal(&self, response: reqwest::Response) -> SourceError {
        let error = client::refusal(response.status(), response.url());
        let may_be_elsewhere = matches!(response.status().as_u16(), 301 | 302 | 307 | 400);
        let in_header = client::text(response.headers(), HeaderName::from_static("x-amz-bucket-region"));
        let in_header = in_header.map(String::from);
        let body = client::document(response).await.unwrap_or_default();
        let body = String::from_utf8_lossy(&body);
        let element = |tag: &str| Some(body.split_once(tag)?.1.split_once('<')?.0);
        // One goes into a host name, and the other into status.
        let is_word = |text: &&str| {
            (1..64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if may_be_elsewhere && let Some(region) = in_header.as_deref().or(element("<Region>")).filter(is_word)
        {
            self.named_region.get_or_init(|| region.to_owned());
            return error.with_advice(&format!("the bucket is in {region}; check the endpoint"));
        }
        match element("<Code>").filter(is_word) {
            Some(code) => error.with_advice(&format!("its code is {code}")),
            None => error,
        }
    }
}

/// Whether an onlooker could reuse the request's credentials: a bearer token, or Azure's SAS token. A
/// request that is signed with a key does not reveal the key.
fn carries_token(url: &Url, headers: &http::HeaderMap) -> bool {
    let authorization = client::text(headers, header::AUTHORIZATION).unwrap_or_default();
    authorization.strip_prefix("Bearer ").is_some_and(|token| !token.is_empty())
        || url.query_pairs().any(|(key, _)| key == "sig")
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl HttpService for Transport {
    fn call<'a, 'future>(
        &'a self,
        request: HttpRequest,
    ) -> BoxFuture<'future, std::result::Result<HttpResponse, HttpError>>
    where
        'a: 'future,
    {
        Box::pin(async {
            let response = self.send(request).await.map_err(wrap)?;
            let url = response.url().clone();
            Ok(http::Response::from(response).map(|body| {
                HttpResponseBody::new(body.map_err(move |error| wrap(client::failure(&url, &error))))
            }))
        })
    }
}

fn wrap(error: SourceError) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// Downloads retry and resume by themselves.
pub fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

pub fn failure(error: object_store::Error) -> SourceError {
    client::causes(&error).find_map(|cause| cause.downcast_ref::<SourceError>()).cloned().unwrap_or_else(
        || {
            SourceError::unavailable(
                "the store's answer was not understood; check the endpoint and the credentials",
            )
        },
    )
}
