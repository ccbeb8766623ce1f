//! Messages and statuses, as gRPC lays them on HTTP/2.

use std::convert::Infallible;

use bytes::{BufMut, Bytes};
use futures::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::server::budget::{Budget, Share};
use crate::server::error::{ApiError, Result, invalid};
use crate::server::offload::compute;
use crate::server::wire::body::Upload;
use crate::server::wire::coding::Coding;
use crate::server::wire::http::{Request, Response};

pub const CONTENT_TYPE: &str = "application/grpc";
/// The limit for a message that carries no tensors.
pub const SMALL_BYTES: usize = 16 << 10;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// The messages of one call.
pub struct Messages {
    upload: Upload,
    coding: Option<Coding>,
    budget: Budget,
}

/// A whole message, unpacked, with the memory that it holds.
pub struct Message {
    pub bytes: Bytes,
    pub share: Share,
}

impl Messages {
    pub fn new(request: Request, budget: &Budget) -> Result<Self> {
        let coding = Coding::of_request(request.headers().get("grpc-encoding"));
        let coding = coding.map_err(|error| ApiError::Unsupported(error.to_string()))?;
        Ok(Self { upload: request.into_body(), coding, budget: budget.clone() })
    }

    pub async fn next(&mut self) -> Result<Option<Message>> {
        if !self.upload.has_more().await? {
            return Ok(None);
        }
        let mut share = self.budget.share();
        let cut_short = || invalid!("a gRPC message was cut short");
        let prefix = self.upload.up_to(PREFIX_BYTES, &mut share).await?;
        let [is_compressed, length @ ..] = *prefix.first_chunk::<PREFIX_BYTES>().ok_or_else(cut_short)?;
        let length = u32::from_be_bytes(length) as usize;
        share.admit(length)?;
        // The prefix is done with, and a caller who stalls here must hold nothing.
        share.hold(0)?;
        let bytes = self.upload.up_to(length, &mut share).await?;
        if bytes.len() < length {
            return Err(cut_short());
        }
        if is_compressed == 0 {
            return Ok(Some(Message { bytes, share }));
        }
        let coding =
            self.coding.ok_or_else(|| invalid!("a compressed message needs the header grpc-encoding"))?;
        compute(true, move || Ok(Some(Message { bytes: coding.decompress(&bytes, &mut share)?, share })))
            .await
    }

    pub async fn only(mut self) -> Result<Message> {
        if let Some(mut message) = self.next().await?
            && self.upload.ends(&mut message.share).await?
        {
            return Ok(message);
        }
        Err(invalid!("this method takes exactly one message"))
    }
}

/// Has a budget of its own, so that health is answered however many tensors are arriving.
pub async fn small_message(request: Request) -> Result<Bytes> {
    Ok(Messages::new(request, &Budget::new(SMALL_BYTES))?.only().await?.bytes)
}

pub fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| invalid!("{error}"))
}

pub fn encode(message: &impl prost::Message) -> Bytes {
    frame(message.encoded_len(), |bytes| append(message, bytes))
}

/// Frames the message that `write` appends, which must be `length` bytes long.
pub fn frame(length: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    write(&mut bytes);
    bytes.into()
}

pub fn append(message: &impl prost::Message, bytes: &mut Vec<u8>) {
    message.encode(bytes).expect("a vector has room");
}

pub fn reply(encoded: Bytes) -> Response {
    respond(stream::iter([Frame::data(encoded), Frame::trailers(status(None))]))
}

/// Sends encoded messages until they end, or up to the first error.
pub fn reply_many(messages: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    respond(stream::unfold(Some(Box::pin(messages)), |messages| async {
        let mut messages = messages?;
        Some(match messages.next().await.transpose() {
            Ok(Some(encoded)) => (Frame::data(encoded), Some(messages)),
            ended => (Frame::trailers(status(ended.err().as_ref())), None),
        })
    }))
}

pub fn refusal(error: &ApiError) -> Response {
    let mut response = with_headers(Body::empty());
    response.headers_mut().extend(status(Some(error)));
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity,deflate,gzip"));
    response
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    with_headers(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
}

fn with_headers(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    response
}

fn status(error: Option<&ApiError>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let Some(error) = error else {
        headers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
        return headers;
    };
    let code = match error {
        ApiError::Invalid(_) => Code::InvalidArgument,
        ApiError::Unauthenticated => Code::Unauthenticated,
        ApiError::NotFound(_) => Code::NotFound,
        ApiError::TooLarge(_) | ApiError::OverMemoryLimit(_) => Code::ResourceExhausted,
        ApiError::TimedOut(_) => Code::DeadlineExceeded,
        ApiError::Engine(_) => Code::Internal,
        ApiError::Unsupported(_) | ApiError::WrongMethod(_) => Code::Unimplemented,
        ApiError::Unavailable(_) => Code::Unavailable,
    };
    // Clients drop a status whose headers pass 8 KiB, and a byte may be written as three.
    let text = error.to_string();
    let message = &text[..text.floor_char_boundary(2000)];
    Status::new(code, message).add_header(&mut headers).expect("the message is percent-encoded");
    headers
}
