//! gRPC: the Open Inference service with Triton's extensions, health and reflection.
//!
//! Messages are framed and inference requests are read here, and not by generated code, so that their
//! memory is counted as it arrives and their tensors go straight into typed buffers.

mod documents;
mod fields;
mod framing;
mod health;
mod infer;
pub(super) mod request;

#[allow(dead_code, clippy::enum_variant_names, reason = "generated, and requests are read without it")]
pub(super) mod pb {
    tonic::include_proto!("inference");
}

use std::sync::Arc;

use http::header;
use tonic::body::Body;
use tower::ServiceExt;

use self::framing::Messages;
#[cfg(test)]
pub(super) use self::infer::typed as typed_contents;
use super::budget::Budget;
use super::error::{ApiError, Result, quote};
use super::metrics::Protocol;
use super::state::Server;
use super::wire::http::{Request, Response};

const SERVICE: &str = "inference.GRPCInferenceService";
const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inference.bin"));

pub struct Grpc {
    server: Arc<Server>,
    /// For messages that are still arriving, whose model is not yet known.
    arriving: Budget,
}

impl Grpc {
    pub fn new(server: Arc<Server>, arriving: Budget) -> Self {
        Self { server, arriving }
    }

    /// A REST path stays REST even if the client sends gRPC's content type.
    pub fn is_grpc(request: &Request) -> bool {
        let content_type = request.headers().get(header::CONTENT_TYPE);
        content_type.is_some_and(|value| value.as_bytes().starts_with(framing::CONTENT_TYPE.as_bytes()))
            && !["/v1/", "/v2/", "/models/"].iter().any(|rest| request.uri().path().starts_with(rest))
    }

    pub async fn answer(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        let (service, method) = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
        let outcome = match service {
            SERVICE => self.inference(method, request).await,
            "grpc.health.v1.Health" => health::answer(&self.server, method, request).await,
            _ => Box::pin(reflect(service, request)).await,
        };
        outcome.unwrap_or_else(|error| framing::refusal(&error))
    }

    async fn inference(&self, method: &str, request: Request) -> Result<Response> {
        let server = &self.server;
        let access = server.access.check(request.headers().get(header::AUTHORIZATION));
        let caller = request.body().caller.clone();
        match method {
            "ModelInfer" => {
                let message = async { access.and(Messages::new(request, &self.arriving))?.only().await };
                infer::unary(server, &caller, message.await).await
            }
            "ModelStreamInfer" => {
                let token = request.headers().get(header::AUTHORIZATION).cloned();
                let messages = access.and(Messages::new(request, &self.arriving));
                let messages = messages.inspect_err(|error| {
                    server.metrics.count_without_model(Protocol::Grpc, error.status())
                })?;
                Ok(infer::stream(server.clone(), caller, token, messages))
            }
            _ => documents::answer(server, method, access, &framing::small_message(request).await?),
        }
    }
}

async fn reflect(service: &str, request: Request) -> Result<Response> {
    let builder = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let request = request.map(|upload| Body::new(upload.into_body()));
    const VALID: &str = "the descriptors come from the protobuf compiler";
    let Ok(response) = match service {
        "grpc.reflection.v1.ServerReflection" => {
            let service = builder.build_v1().expect(VALID).max_decoding_message_size(framing::SMALL_BYTES);
            service.oneshot(request).await
        }
        "grpc.reflection.v1alpha.ServerReflection" => {
            let service =
                builder.build_v1alpha().expect(VALID).max_decoding_message_size(framing::SMALL_BYTES);
            service.oneshot(request).await
        }
        _ => {
            return Err(ApiError::Unsupported(format!(
                "there is no service {}; use {SERVICE}",
                quote(service)
            )));
        }
    };
    Ok(response)
}

fn unknown_method(method: &str) -> ApiError {
    ApiError::Unsupported(format!("the method {} is not supported", quote(method)))
}
