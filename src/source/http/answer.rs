//! Reading a server's answer, and wording its absence.

use std::error::Error;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName};
use reqwest::Response;
use serde::de::DeserializeOwned;
use url::Url;

use crate::source::error::{Result, SourceError, Symptom};
use crate::source::origin::Body;
use crate::source::tls;

const MAX_DOCUMENT: usize = 16 << 20;

pub fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// What a status means for the fetch. The body is left out: servers repeat credentials there.
pub fn refusal(status: StatusCode, url: &Url) -> SourceError {
    let message = format!("{} answered {status}", url.host_str().unwrap_or_default());
    match status.as_u16() {
        401 | 403 | 407 | 451 => SourceError::denied(message),
        404 | 410 => SourceError::not_found(message),
        416 => SourceError::unavailable(message).showing(Symptom::BeyondTheEnd),
        408 | 409 | 412 | 425 | 429 | 500.. => SourceError::unavailable(message),
        _ => SourceError::config(message),
    }
}

pub fn successful(response: Response) -> Result<Response> {
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(refusal(response.status(), response.url()))
    }
}

pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Only the outermost error holds the URL, with its query string.
pub fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

pub fn failure(url: &Url, error: &reqwest::Error) -> SourceError {
    if let Some(refusal) = causes(error).find_map(|cause| cause.downcast_ref::<SourceError>()) {
        return refusal.clone();
    }
    let (host, cause) = (url.host_str().unwrap_or_default(), root_cause(error));
    if cause.contains("UnknownIssuer") || cause.contains(tls::SELF_SIGNED) {
        SourceError::config(format!(
            "the certificate of {host} is not signed by a known authority; put the private CA in the \
             credentials as ca.crt, or name its file in MODELET_CA_FILE"
        ))
    } else if cause.contains("InvalidContentType") {
        SourceError::unavailable(format!("{host} does not speak TLS on this port")).showing(Symptom::NotTls)
    } else if error.is_connect() {
        SourceError::unavailable(format!("cannot connect to {host}: {cause}"))
    } else if error.is_timeout() {
        SourceError::unavailable(format!("the connection to {host} stalled"))
    } else {
        SourceError::unavailable(format!("the connection to {host} broke: {cause}"))
    }
}

/// What tells this state of a file from any other, if the server gives it.
pub fn version(headers: &HeaderMap, size: Option<u64>) -> Option<String> {
    let tag = text(headers, header::ETAG).filter(|tag| !tag.starts_with("W/"));
    // A file can change again within the second that it is sent in.
    let modified =
        text(headers, header::LAST_MODIFIED).filter(|&time| Some(time) != text(headers, header::DATE));
    Some(format!("{} {}", tag.or(modified)?, size.unwrap_or_default()))
}

/// A whole answer that is no model: a manifest, a listing or a token.
pub async fn gather(mut chunks: BoxStream<'static, Result<Bytes>>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_DOCUMENT {
            return Err(SourceError::invalid("a manifest or a listing is larger than 16 MiB"));
        }
    }
    Ok(bytes)
}

pub async fn document(response: Response) -> Result<Vec<u8>> {
    gather(chunks(response)).await
}

pub async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let host = response.url().host_str().unwrap_or_default().to_owned();
    let unexpected =
        |_| SourceError::unavailable(format!("{host} did not answer with the JSON that was expected"));
    serde_json::from_slice(&document(response).await?).map_err(unexpected)
}

fn chunks(response: Response) -> BoxStream<'static, Result<Bytes>> {
    let url = response.url().clone();
    response.bytes_stream().map_err(move |error| failure(&url, &error)).boxed()
}

pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, header::CONTENT_LENGTH)?.parse().ok()
}

/// The answer to [`super::request_from`], whether or not the server honoured the range.
pub fn body(response: Response) -> Result<Body> {
    if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
        return Ok(Body::beyond_the_end());
    }
    let response = successful(response)?;
    let (start, size) = match response.status() {
        StatusCode::PARTIAL_CONTENT => text(response.headers(), header::CONTENT_RANGE)
            .and_then(|range| {
                let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
                Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
            })
            .ok_or_else(|| SourceError::unavailable("it sent a part of the file without saying which"))?,
        _ => (0, content_length(response.headers())),
    };
    let version = version(response.headers(), size);
    Ok(Body { start, size, version, is_gzipped: false, bytes: chunks(response) })
}
