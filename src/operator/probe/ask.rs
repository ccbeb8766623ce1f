//! Single probes of a replica or of its node. Each opens a new connection, as a new client would.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::contract::Status;
use crate::operator::plan::observed::abridged;
pub use crate::status_client::client;
use crate::status_client::{self, CONNECT_TIMEOUT, NoStatus, was_refused};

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

pub async fn status(http: &reqwest::Client, address: SocketAddr, identity: &str) -> Reply {
    let mut status = match status_client::get(http, address).await {
        Ok(status) if status.identity == identity => status,
        Ok(_) | Err(NoStatus::Refused) => return Reply::Refused,
        Err(NoStatus::Silent) => return Reply::Silent,
    };
    if let Some(failure) = &mut status.failure {
        failure.message = abridged(std::mem::take(&mut failure.message));
    }
    Reply::Status(Box::new(status))
}

/// Whether a host is reachable. A refused connection shows that as well as an accepted one.
pub async fn host_answers(address: SocketAddr) -> bool {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => was_refused(&error),
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;
    use crate::contract::STATUS_PATH;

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
        assert!(host_answers(address).await);
    }
}
