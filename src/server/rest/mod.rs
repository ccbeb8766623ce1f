//! REST: the Open Inference Protocol with Triton's extensions, and TensorFlow Serving's API. A model with a
//! task also speaks Hugging Face's API, and OpenAI's or Cohere's where its task has a route there.

pub(super) mod cohere;
mod documents;
pub(super) mod huggingface;
mod named;
pub(super) mod openai;
mod route;
mod tasks;
pub(super) mod v1;
pub(super) mod v2;

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use self::route::{ModelRoute, Route, ServerRoute};
use super::budget::{Budget, Share};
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
use crate::tensor::{Data, Tensor};

const HEADER_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// A smaller answer fits one packet as it is.
const LEAST_COMPRESSED_BYTES: usize = 1 << 10;

/// How one of the APIs reads a request and writes its answer. A value keeps the parts of the request
/// that the answer depends on, such as its id.
trait Format: Sized + Send + 'static {
    const PROTOCOL: Protocol;

    fn read(body: &[u8], head: &Head, runner: &Runner, inputs: Inputs) -> Result<(Self, Request)>;

    /// Which other signature a body is for. This is asked only of one that could not be read, so that most
    /// requests are read once.
    fn other_signature(_body: &[u8], _runner: &Runner) -> Option<String> {
        None
    }

    /// Returns the body, and the length of its JSON if binary tensors follow.
    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)>;

    /// How many bytes of the request the answer repeats.
    fn echoed_bytes(&self) -> usize {
        0
    }

    fn refusal(error: &ApiError) -> Response {
        refusal(error)
    }
}

/// What a request's headers and address say of its body.
struct Head {
    /// How the body is compressed, unless it has been unpacked already.
    coding: Option<Coding>,
    /// Where binary tensors begin.
    json_length: Option<usize>,
    /// The signature that the body names, once that is known not to be the model's usual one.
    signature: Option<String>,
    /// Only for Hugging Face's API.
    extras: Option<Box<huggingface::Extras>>,
}

impl Head {
    fn of(protocol: Protocol, request: &Parts) -> Result<Self> {
        Ok(Self {
            coding: Coding::of_request(request.headers.get(header::CONTENT_ENCODING))?,
            json_length: json_length(&request.headers)?,
            signature: None,
            extras: matches!(protocol, Protocol::HuggingFace)
                .then(|| Box::new(huggingface::Extras::of(request))),
        })
    }

    fn is_heavy(&self, body: &[u8]) -> bool {
        self.coding.is_some()
            || self.json_length.unwrap_or(body.len()) > HEAVY_PARSED_BYTES
            || body.len() > HEAVY_COPIED_BYTES
    }

    fn unpack(&mut self, body: Bytes, share: &mut Share) -> Result<Bytes> {
        match self.coding.take() {
            Some(coding) => coding.decompress(&body, share),
            None => Ok(body),
        }
    }
}

/// `arriving` holds a body until it is known which model it is for.
pub async fn answer(server: &Server, arriving: &Budget, request: HttpRequest) -> Response {
    let (head, mut body) = request.into_parts();
    let outcome = dispatch(server, arriving, &head, &mut body).await;
    body.discard();
    outcome.unwrap_or_else(|error| refusal(&error))
}

async fn dispatch(server: &Server, arriving: &Budget, head: &Parts, body: &mut Upload) -> Result<Response> {
    let path = head.uri.path();
    let route = Route::parse(path).ok_or_else(|| match route::unsupported(path) {
        Some(why) => ApiError::Unsupported(why.to_owned()),
        None => ApiError::NotFound(format!(
            "there is no route {}; try /v2/models/NAME/infer, or /models/NAME for text and pictures",
            quote(path)
        )),
    })?;
    if let Some(method) = route.other_method(&head.method) {
        return Err(ApiError::WrongMethod(method));
    }
    let access = server.access.check(head.headers.get(header::AUTHORIZATION));
    // The tasks' routes are boxed, so that other requests do not carry room for them.
    let document = match route {
        Route::Alive => serde_json::json!({"status": "alive"}),
        // One body serves both meanings of this path, if a model is named `stats`.
        Route::Server(route @ ServerRoute::Statistics)
            if let Ok(runner) = server.runner("stats", "", &access) =>
        {
            access.map(|()| {
                documents::merged(documents::of_server(server, route), documents::metadata(&runner))
            })?
        }
        Route::Server(route) => access.map(|()| documents::of_server(server, route))?,
        Route::Embeddings => {
            return Ok(Box::pin(named::infer::<openai::Envelope>(server, arriving, access, head, body)).await);
        }
        Route::Rerank => {
            return Ok(Box::pin(named::infer::<cohere::Envelope>(server, arriving, access, head, body)).await);
        }
        Route::Model { name, version, route } => {
            let (runner, provenance) = server.runner_and_provenance(&name, version, &access);
            match route {
                ModelRoute::Infer => {
                    let outcome = infer::<v2::Envelope>(server, access, runner, head, body).await;
                    return Ok(with_provenance::<v2::Envelope>(outcome, provenance));
                }
                ModelRoute::V1Predict => {
                    let outcome = infer::<v1::Envelope>(server, access, runner, head, body).await;
                    return Ok(with_provenance::<v1::Envelope>(outcome, provenance));
                }
                ModelRoute::Task => {
                    let outcome =
                        Box::pin(infer::<huggingface::Envelope>(server, access, runner, head, body)).await;
                    return Ok(with_provenance::<huggingface::Envelope>(outcome, provenance));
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

fn with_provenance<F: Format>(outcome: Result<Response>, provenance: Option<Arc<Provenance>>) -> Response {
    let mut response = outcome.unwrap_or_else(|error| F::refusal(&error));
    if let Some(provenance) = provenance {
        provenance.add_to(response.headers_mut());
    }
    response
}

fn infer<F: Format>(
    server: &Server,
    access: Result<()>,
    runner: Result<Arc<Runner>>,
    request: &Parts,
    body: &mut Upload,
) -> impl Future<Output = Result<Response>> {
    server.call(F::PROTOCOL, access, runner, move |mut ticket| async move {
        let head = Head::of(F::PROTOCOL, request)?;
        let bytes = body.whole(&mut ticket.share).await?;
        answer_body::<F>(ticket, bytes, head, &request.headers, &body.caller).await
    })
}

/// Answers a request that has arrived whole.
async fn answer_body<F: Format>(
    ticket: Ticket,
    bytes: Bytes,
    head: Head,
    headers: &HeaderMap,
    caller: &Arc<Caller>,
) -> Result<Response> {
    let _in_service = caller.in_service();
    let mut reading = read::<F>(ticket, bytes, head).await?;
    let (mut ticket, format, request) = loop {
        match reading {
            (ticket, Reading::Done(format, request)) => break (ticket, format, request),
            (ticket, Reading::ForSignature(name, bytes, head)) => {
                let ticket = Box::pin(ticket.for_signature(&name)).await?;
                reading = read(ticket, bytes, Head { signature: Some(name), ..head }).await?;
            }
        }
    };

    let outputs = ticket.infer(request).await?;

    let coding = Coding::for_response(headers);
    let slow_outputs = outputs.iter().filter(|output| coding.is_some() || !output.binary);
    let is_heavy = slow_outputs.map(|output| printed_elements(&output.tensor)).sum::<usize>()
        > HEAVY_PRINTED_ELEMENTS
        || format.echoed_bytes() > HEAVY_PARSED_BYTES;
    let caller = caller.clone();
    compute(is_heavy, move || respond(format, ticket, &outputs, coding, &caller)).await
}

enum Reading<F> {
    Done(F, Request),
    ForSignature(String, Bytes, Head),
}

fn read<F: Format>(
    mut ticket: Ticket,
    bytes: Bytes,
    mut head: Head,
) -> impl Future<Output = Result<(Ticket, Reading<F>)>> {
    compute(head.is_heavy(&bytes), move || {
        let bytes = head.unpack(bytes, &mut ticket.share)?;
        let reading = match F::read(&bytes, &head, &ticket.runner, ticket.inputs()) {
            Ok((format, request)) => Reading::Done(format, request),
            Err(error) if head.signature.is_some() => return Err(error),
            Err(error) => {
                Reading::ForSignature(F::other_signature(&bytes, &ticket.runner).ok_or(error)?, bytes, head)
            }
        };
        Ok((ticket, reading))
    })
}

/// A string counts as the numbers that would take as long to write.
fn printed_elements(tensor: &Tensor) -> usize {
    const BYTES_PER_ELEMENT: usize = 32;
    match tensor.data() {
        Data::Bytes(strings) => strings.iter().map(|string| 1 + string.len() / BYTES_PER_ELEMENT).sum(),
        numbers => numbers.len(),
    }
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
