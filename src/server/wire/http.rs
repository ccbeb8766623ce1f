//! The request and response types that both protocols use, and plain HTTP answers.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;
use tonic::body::Body;

use super::body::Upload;
use crate::server::error::ApiError;

pub type Request = http::Request<Upload>;
pub type Response = http::Response<Body>;

pub const JSON: &str = "application/json";

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::new(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(status: StatusCode, body: &impl serde::Serialize) -> Response {
    reply(status, JSON, serde_json::to_vec(body).expect("our documents have only string keys"))
}

pub fn refusal(error: &ApiError) -> Response {
    refusal_as(error, &serde_json::json!({"error": error.to_string()}))
}

/// A refusal whose body is in an API's own form.
pub fn refusal_as(error: &ApiError, body: &serde_json::Value) -> Response {
    let mut response = json(error.status(), body);
    let (name, value) = match error {
        ApiError::Unauthenticated => (header::WWW_AUTHENTICATE, "Bearer"),
        ApiError::WrongMethod(allowed) => (header::ALLOW, *allowed),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
