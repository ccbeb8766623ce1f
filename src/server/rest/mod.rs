//! REST: the Open Inference Protocol with Triton's extensions, and TensorFlow Serving's API.

mod documents;
mod route;
pub(super) mod v1;
pub(super) mod v2;

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use self::route::{ModelRoute, Route};
use super::caller::Caller;
use super::error::{ApiError, Result, invalid, quote};
use super::inference::inputs::Inputs;
use super::inference::request::{Output, Request};
use super::inference::{Runner, Ticket};
use super::metrics::Protocol;
use super::offload::{HEAVY_COPIED_BYTES, HEAVY_PARSED_BYTES, HEAVY_PRINTED_ELEMENTS, compute};
use super::state::Server;
use super::wire::body::Upload;
use super::wire::coding::Coding;
use super::wire::http::{JSON, Request as HttpRequest, Response, json, refusal, reply};
use super::wire::provenance::Provenance;

const HEADER_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// A smaller answer fits one packet as it is.
const LEAST_COMPRESSED_BYTES: usize = 1 << 10;

/// How one of the two APIs reads a request and writes its answer. A value keeps the parts of the request
/// that the answer depends on, such as its id.
trait Format: Sized + Send + 'static {
    const PROTOCOL: Protocol;

    /// `json_length` is the header that says where binary tensors begin.
    fn read(
        body: &[u8],
        json_length: Option<usize>,
        runner: &Runner,
        inputs: Inputs,
    ) -> Result<(Self, Request)>;

    /// Returns the body, and the length of its JSON if binary tensors follow.
    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)>;
}

pub async fn answer(server: &Server, request: HttpRequest) -> Response {
    let (head, mut body) = request.into_parts();
    let outcome = dispatch(server, &head, &mut body).await;
    body.discard();
    outcome.unwrap_or_else(|error| refusal(&error))
}

async fn dispatch(server: &Server, head: &Parts, body: &mut Upload) -> Result<Response> {
    let path = head.uri.path();
    let route = Route::parse(path).ok_or_else(|| match route::unsupported(path) {
        Some(why) => ApiError::Unsupported(why.to_owned()),
        None => ApiError::NotFound(format!("there is no route {}; try /v2/models/NAME/infer", quote(path))),
    })?;
    if let Some(method) = route.other_method(&head.method) {
        return Err(ApiError::WrongMethod(method));
    }
    let access = server.access.check(head.headers.get(header::AUTHORIZATION));
    let document = match route {
        Route::Alive => serde_json::json!({"status": "alive"}),
        Route::Server(route) => access.map(|()| documents::of_server(server, route))?,
        Route::Model { name, version, route } => {
            let (runner, provenance) = server.runner_and_provenance(&name, version, &access);
            match route {
                ModelRoute::Infer => {
                    let outcome = infer::<v2::Envelope>(server, access, runner, &head.headers, body).await;
                    return Ok(with_provenance(outcome, provenance));
                }
                ModelRoute::V1Predict => {
                    let outcome = infer::<v1::Envelope>(server, access, runner, &head.headers, body).await;
                    return Ok(with_provenance(outcome, provenance));
                }
                ModelRoute::Ready => documents::readiness(&*runner?),
                ModelRoute::Metadata => documents::metadata(&*access.and(runner)?),
                ModelRoute::Config => documents::config(&*access.and(runner)?),
                ModelRoute::Statistics => documents::statistics([&*access.and(runner)?]),
                ModelRoute::V1Status => documents::v1_status(&*access.and(runner)?),
                ModelRoute::V1Metadata => documents::v1_metadata(&*access.and(runner)?),
            }
        }
    };
    Ok(json(StatusCode::OK, &document))
}

fn with_provenance(outcome: Result<Response>, provenance: Option<Arc<Provenance>>) -> Response {
    let mut response = outcome.unwrap_or_else(|error| refusal(&error));
    if let Some(provenance) = provenance {
        provenance.add_to(response.headers_mut());
    }
    response
}

fn infer<F: Format>(
    server: &Server,
    access: Result<()>,
    runner: Result<Arc<Runner>>,
    headers: &HeaderMap,
    body: &mut Upload,
) -> impl Future<Output = Result<Response>> {
    server.call(F::PROTOCOL, access, runner, move |mut ticket| async move {
        let (coding, json_length) =
            (Coding::of_request(headers.get(header::CONTENT_ENCODING))?, json_length(headers)?);
        let bytes = body.whole(&mut ticket.share).await?;
        let _in_service = body.caller.in_service();
        let is_heavy = coding.is_some()
            || json_length.unwrap_or(bytes.len()) > HEAVY_PARSED_BYTES
            || bytes.len() > HEAVY_COPIED_BYTES;
        let (mut ticket, format, request) = compute(is_heavy, move || {
            let bytes = match coding {
                Some(coding) => coding.decompress(&bytes, &mut ticket.share)?,
                None => bytes,
            };
            let (format, request) = F::read(&bytes, json_length, &ticket.runner, ticket.inputs())?;
            Ok((ticket, format, request))
        })
        .await?;

        let outputs = ticket.infer(request).await?;

        let coding = Coding::for_response(headers);
        let slow_outputs = outputs.iter().filter(|output| coding.is_some() || !output.binary);
        let is_heavy =
            slow_outputs.map(|output| output.tensor.data().len()).sum::<usize>() > HEAVY_PRINTED_ELEMENTS;
        let caller = body.caller.clone();
        compute(is_heavy, move || respond(format, ticket, &outputs, coding, &caller)).await
    })
}

fn json_length(headers: &HeaderMap) -> Result<Option<usize>> {
    let parse = |value: &HeaderValue| {
        let length = value.to_str().ok().and_then(|digits| digits.parse().ok());
        length.ok_or_else(|| {
            invalid!("Inference-Header-Content-Length must be the length of the JSON in bytes")
        })
    };
    headers.get(HEADER_LENGTH).map(parse).transpose()
}

fn respond(
    format: impl Format,
    ticket: Ticket,
    outputs: &[Output],
    coding: Option<Coding>,
    caller: &Arc<Caller>,
) -> Result<Response> {
    let (mut bytes, json_length) = format.write(&ticket.runner, outputs)?;
    let coding = coding.filter(|_| bytes.len() >= LEAST_COMPRESSED_BYTES);
    if let Some(coding) = coding {
        bytes = coding.compress(&bytes);
    }
    let bytes = ticket.answered().hold_until_read(bytes.into(), caller);
    let mut response = reply(StatusCode::OK, json_length.map_or(JSON, |_| "application/octet-stream"), bytes);
    if let Some(length) = json_length {
        response.headers_mut().insert(HEADER_LENGTH, length.into());
    }
    if let Some(coding) = coding {
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
    }
    Ok(response)
}
