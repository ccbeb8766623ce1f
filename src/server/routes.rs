//! Sends each request to its protocol, and answers the kubelet, the operator and Prometheus.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;

use super::budget::Budget;
use super::error::{ApiError, quote};
use super::grpc::Grpc;
use super::metrics::ModelGauges;
use super::rest;
use super::state::Server;
use super::wire::http::{Request, Response, json, refusal, reply};
use crate::contract::{LIVENESS_PATH, READINESS_PATH, STATUS_PATH};
use crate::engine::has_stuck_run;

const METRICS_PATH: &str = "/metrics";

/// What one port offers. Health is on every port.
pub struct Routes {
    pub server: Arc<Server>,
    /// Present where the port has inference.
    grpc: Option<Grpc>,
    /// For requests that are still arriving, and name their model in their body.
    arriving: Budget,
    pub has_status: bool,
}

impl Routes {
    pub fn status(server: Arc<Server>) -> Self {
        Self { grpc: None, arriving: Budget::new(0), has_status: true, server }
    }

    pub fn inference(server: Arc<Server>, has_status: bool) -> Self {
        let arriving = Budget::new(server.limits.max_request_bytes);
        Self { grpc: Some(Grpc::new(server.clone(), arriving.clone())), arriving, has_status, server }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let (server, path) = (&*self.server, request.uri().path());
        match path {
            "/v2/health/live" => {
                let live = is_live();
                json(health(live), &serde_json::json!({"live": live}))
            }
            "/v2/health/ready" => {
                let ready = server.wants_traffic();
                // The specification names the key `live`, and clients read `ready`.
                json(health(ready), &serde_json::json!({"ready": ready, "live": is_live()}))
            }
            LIVENESS_PATH if self.has_status => {
                let live = is_live();
                reply(health(live), "text/plain", if live { "ok\n" } else { "a run cannot be stopped\n" })
            }
            READINESS_PATH if self.has_status => {
                let ready = server.is_serving();
                reply(health(ready), "text/plain", if ready { "ok\n" } else { "not serving\n" })
            }
            STATUS_PATH if self.has_status => json(StatusCode::OK, &server.status()),
            METRICS_PATH if self.has_status => {
                let revision = server.revision();
                let models = revision.iter().flat_map(|revision| &revision.models);
                let text = server.metrics.render(models.map(|served| ModelGauges {
                    report: &served.report,
                    queue_depth: served.runner.queue_depth(),
                    open_sequences: served.runner.open_sequences(),
                }));
                reply(StatusCode::OK, prometheus::TEXT_FORMAT, text)
            }
            _ => match &self.grpc {
                // Boxed, so that each REST request does not carry room for it.
                Some(grpc) if Grpc::is_grpc(&request) => Box::pin(grpc.answer(request)).await,
                Some(_) => rest::answer(server, &self.arriving, request).await,
                None => refusal(&ApiError::NotFound(format!("the status port has no route {}", quote(path)))),
            },
        }
    }
}

/// A run that cannot be stopped keeps its thread and a core until the process is restarted.
fn is_live() -> bool {
    !has_stuck_run(Instant::now())
}

fn health(is_good: bool) -> StatusCode {
    if is_good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}
