//! gRPC's standard health service, which says what `/v2/health/ready` says.

use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::framing::{decode, encode, reply, reply_many, small_message};
use super::{SERVICE, unknown_method};
use crate::server::error::{ApiError, Result, quote};
use crate::server::state::Server;
use crate::server::wire::http::{Request, Response};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub async fn answer(server: &Arc<Server>, method: &str, request: Request) -> Result<Response> {
    let HealthCheckRequest { service } = decode(&small_message(request).await?)?;
    let is_known = service.is_empty() || service == SERVICE;
    match method {
        "Check" if is_known => Ok(reply(encode(&health(server, is_known)))),
        "Check" => Err(ApiError::NotFound(format!("there is no service {}", quote(&service)))),
        "Watch" => Ok(reply_many(stream::unfold((server.clone(), None), move |(server, told)| async move {
            while told == Some(health(&server, is_known)) {
                if server.lifecycle.borrow().stopped {
                    return None;
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            let now = health(&server, is_known);
            Some((Ok(encode(&now)), (server, Some(now))))
        }))),
        _ => Err(unknown_method(method)),
    }
}

fn health(server: &Server, is_known: bool) -> HealthCheckResponse {
    let status = match (is_known, server.wants_traffic()) {
        (false, _) => ServingStatus::ServiceUnknown,
        (true, true) => ServingStatus::Serving,
        (true, false) => ServingStatus::NotServing,
    };
    HealthCheckResponse { status: status.into() }
}
