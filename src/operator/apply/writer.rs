//! Sends one request to the API server, and says what its failure means.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::api::PatchParams;
use kube::{Api, Client, Resource};

use crate::api::{Cause, platform, reason};
use crate::operator::metrics::Metrics;
use crate::operator::plan::observed::abridged;

pub const MANAGER: &str = "modelet-operator";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the object changed or went since it was observed")]
    Stale,
    /// It will fail again until someone changes something.
    #[error("{}", .0.message)]
    Refused(Cause),
    #[error("{0}")]
    Unavailable(String),
}

impl Failure {
    pub fn refusal(&self) -> Option<&Cause> {
        if let Self::Refused(cause) = self { Some(cause) } else { None }
    }
}

pub struct Writer {
    pub client: Client,
    pub metrics: Arc<Metrics>,
    /// This process's name in events.
    pub identity: String,
}

/// Server-side apply that takes back any field which someone else has set.
pub fn forced() -> PatchParams {
    PatchParams::apply(MANAGER).force()
}

pub fn merged() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() }
}

impl Writer {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn write<T>(
        &self,
        kind: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        self.metrics.writes.with_label_values(&[kind]).inc();
        let result = request(kind, call).await;
        if matches!(result, Err(Failure::Refused(_) | Failure::Unavailable(_))) {
            self.metrics.write_errors.with_label_values(&[kind]).inc();
        }
        result
    }
}

/// Unlike [`Writer::write`], this is not counted in the metrics.
pub async fn request<T>(kind: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(answer)) => Ok(answer),
        // If a pod was replaced, a patch that names the old one's UID is refused as invalid.
        Ok(Err(kube::Error::Api(status)))
            if status.is_conflict() || status.is_not_found() || status.message.contains("metadata.uid") =>
        {
            Err(Failure::Stale)
        }
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 413 | 422) => {
            let message = format!("the API server refused the {kind}: {}", status.message);
            Err(Failure::Refused(Cause::new(reason::WRITE_REFUSED, abridged(platform::with_remedy(message)))))
        }
        Ok(Err(error)) => Err(Failure::Unavailable(format!("{kind}: {error}"))),
        Err(elapsed) => Err(Failure::Unavailable(format!("{kind}: {elapsed}"))),
    }
}
