//! Carries object_store's requests through modelet's own HTTP client, and words its errors.
//!
//! The library's messages quote URLs and answers, which hold signatures and key names, so none of
//! them is passed on. Redirects are not followed, since stores' credentials are in many headers.

use futures::future::BoxFuture;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use url::Url;

use crate::source::error::{Result, SourceError};
use crate::source::guard;
use crate::source::http::{self as client, Http};

#[derive(Clone, Debug)]
pub struct Transport {
    pub http: Http,
    /// Set for the environment's credentials, which the user did not choose for this endpoint.
    pub refuses_cleartext_tokens: bool,
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let (parts, body) = request.into_parts();
        let url = Url::parse(&parts.uri.to_string()).map_err(SourceError::config)?;
        self.http.admit(&url)?;
        if self.refuses_cleartext_tokens && guard::is_cleartext(&url) && carries_token(&url, &parts.headers) {
            return Err(SourceError::config(format!(
                "plain HTTP to {} would show the environment's token to the network; use an https endpoint, \
                 or unset the token",
                url.host_str().unwrap_or_default()
            )));
        }
        let mut request = reqwest::Request::new(parts.method, url.clone());
        *request.headers_mut() = parts.headers;
        *request.body_mut() =
            body.as_bytes().filter(|bytes| !bytes.is_empty()).map(|bytes| bytes.clone().into());
        let response =
            self.http.client.execute(request).await.map_err(|error| client::failure(&url, &error))?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        Ok(http::Response::from(response).map(|body| {
            HttpResponseBody::new(body.map_err(move |error| wrap(client::failure(&url, &error))))
        }))
    }
}

/// Whether an onlooker could reuse the request's credentials: a bearer token, or Azure's SAS token. A
/// request that is signed with a key does not reveal the key.
fn carries_token(url: &Url, headers: &http::HeaderMap) -> bool {
    let authorization = client::text(headers, http::header::AUTHORIZATION).unwrap_or_default();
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
        Box::pin(async { self.send(request).await.map_err(wrap) })
    }
}

fn wrap(error: SourceError) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// Adds the store's code for the error, such as `SignatureDoesNotMatch`.
async fn refusal(response: reqwest::Response) -> SourceError {
    let error = client::refusal(response.status(), response.url());
    if let Some(region) =
        client::text(response.headers(), http::HeaderName::from_static("x-amz-bucket-region"))
        && matches!(response.status().as_u16(), 301 | 307 | 400)
    {
        return error.with_advice(&format!("the bucket is in {region:.30}, which AWS_REGION must say"));
    }
    let body = client::document(response).await.unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    match code.filter(|code| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphabetic())) {
        Some(code) => error.with_advice(&format!("its code is {code}")),
        None => error,
    }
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
