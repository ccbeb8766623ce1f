//! Asks a server for its status, for the operator and for the agent.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};

use crate::contract::{LARGEST_STATUS, STATUS_PATH, Status};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum NoStatus {
    /// The host is there, but its port is closed or another program holds it.
    Refused,
    /// Nothing came back in time.
    Silent,
}

/// A client that makes a new connection for each request, as a new caller would.
pub fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([])
        .pool_max_idle_per_host(0)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(ANSWER_TIMEOUT)
        .build()
}

pub async fn get(http: &reqwest::Client, address: SocketAddr) -> Result<Status, NoStatus> {
    let response = http.get(format!("http://{address}{STATUS_PATH}")).send().await;
    let response = response.and_then(reqwest::Response::error_for_status).map_err(|error| {
        let is_silent = error.is_timeout() || (error.is_connect() && !was_refused(&error));
        if is_silent { NoStatus::Silent } else { NoStatus::Refused }
    })?;
    let body = Limited::new(http::Response::from(response).into_body(), LARGEST_STATUS).collect().await;
    body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()).ok_or(NoStatus::Refused)
}

/// Whether a connection failed because its port is closed.
pub fn was_refused(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source())
        .filter_map(|error| error.downcast_ref::<std::io::Error>())
        .any(|error| error.kind() == ErrorKind::ConnectionRefused)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tokio::net::TcpListener;

    use super::*;

    async fn answered_with(code: StatusCode, length: usize) -> Result<Status, NoStatus> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let document = "{}".to_owned() + &" ".repeat(length - 2);
        let routes = axum::Router::new().route(STATUS_PATH, axum::routing::get((code, document)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        get(&client().unwrap(), address).await
    }

    #[tokio::test]
    async fn an_answer_that_is_too_long_or_an_error_is_no_status() {
        assert_eq!(answered_with(StatusCode::OK, LARGEST_STATUS).await, Ok(Status::default()));
        assert_eq!(answered_with(StatusCode::OK, LARGEST_STATUS + 1).await, Err(NoStatus::Refused));
        assert_eq!(answered_with(StatusCode::NOT_FOUND, 2).await, Err(NoStatus::Refused));
    }

    #[tokio::test]
    async fn a_port_that_accepts_and_says_nothing_is_silent() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_eq!(get(&client().unwrap(), listener.local_addr().unwrap()).await, Err(NoStatus::Silent));
    }
}
