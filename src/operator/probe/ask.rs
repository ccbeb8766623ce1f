//! One question to a replica or to its node. Each takes a new connection, as a new client would.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::contract::{LARGEST_STATUS, STATUS_PATH, Status};
use crate::operator::plan::observed::abridged;

const CONNECT_TIME: Duration = Duration::from_secs(1);
const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Reply {
    Status(Box<Status>),
    /// Something replied that is not the server asked for.
    Refused,
    Silent,
}

impl Reply {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Status(_) => "answered",
            Self::Refused => "refused",
            Self::Silent => "silent",
        }
    }
}

pub fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([])
        .pool_max_idle_per_host(0)
        .connect_timeout(CONNECT_TIME)
        .timeout(ANSWER_TIME)
        .build()
}

pub async fn status(http: &reqwest::Client, address: SocketAddr, identity: &str) -> Reply {
    let response = match http.get(format!("http://{address}{STATUS_PATH}")).send().await {
        Ok(response) => http::Response::from(response),
        Err(error) if error.is_timeout() || (error.is_connect() && !was_refused(&error)) => {
            return Reply::Silent;
        }
        Err(_) => return Reply::Refused,
    };
    let body = Limited::new(response.into_body(), LARGEST_STATUS).collect().await;
    let status = body.ok().and_then(|body| serde_json::from_slice::<Status>(&body.to_bytes()).ok());
    let Some(mut status) = status.filter(|status| status.identity == identity) else { return Reply::Refused };
    if let Some(failure) = &mut status.failure {
        failure.message = abridged(std::mem::take(&mut failure.message));
    }
    Reply::Status(Box::new(status))
}

/// Whether a host is there. A closed port shows that as well as an open one.
pub async fn knock(address: SocketAddr) -> bool {
    match timeout(CONNECT_TIME, TcpStream::connect(address)).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => was_refused(&error),
        Err(_) => false,
    }
}

fn was_refused(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source())
        .filter_map(|error| error.downcast_ref::<std::io::Error>())
        .any(|error| error.kind() == ErrorKind::ConnectionRefused)
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_the_pod_that_was_asked_for_counts_as_answering() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, http) = (listener.local_addr().unwrap(), client().unwrap());
        let routes = axum::Router::new().route(STATUS_PATH, get(r#"{"identity": "new"}"#));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        assert!(matches!(status(&http, address, "new").await, Reply::Status(_)));
        assert_eq!(status(&http, address, "old").await, Reply::Refused);

        server.abort();
        assert!(server.await.is_err());
        assert_eq!(status(&http, address, "new").await, Reply::Refused);
        assert!(knock(address).await);
    }
}
