//! Leader election over a Lease. Each write names the version that it read, and expiry is timed on
//! this process's clock, so neither a race nor a wrong clock makes two leaders.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Settings;
use super::metrics::Metrics;

const NAME: &str = "modelet-operator";
/// How long a lease must stand unchanged before another may take it.
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// A leader that has not renewed for this long stops, well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(9);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    api: Api<Lease>,
    identity: String,
    metrics: Arc<Metrics>,
    /// The lease as last seen, and when it last changed.
    seen: Option<(Lease, Instant)>,
    /// When the last successful renewal was sent.
    renewed: Instant,
    /// Kept so that an outage is logged once.
    failing: bool,
}

impl Election {
    pub fn new(client: Client, settings: &Settings, metrics: Arc<Metrics>) -> Self {
        let api = Api::namespaced(client, &settings.namespace);
        Self {
            api,
            identity: settings.identity.clone(),
            metrics,
            seen: None,
            renewed: Instant::now(),
            failing: false,
        }
    }

    pub async fn acquire(&mut self) {
        while self.attempt().await != Some(true) {
            sleep(RETRY_EVERY).await;
        }
        self.metrics.lead();
    }

    /// Returns when the lease is lost, or could not be renewed in time.
    pub async fn keep_renewing(&mut self) {
        let mut pause = RENEW_EVERY;
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok(Some(true)) => RENEW_EVERY,
                Ok(None) => RETRY_EVERY,
                Ok(Some(false)) | Err(_) => return,
            };
        }
    }

    /// Frees the lease, so that the standby need not wait for it to expire.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(REQUEST_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the lease; it will expire");
        }
    }

    /// Whether this process leads, or `None` if the API server did not say.
    async fn attempt(&mut self) -> Option<bool> {
        let error = match timeout(REQUEST_TIMEOUT, self.acquire_or_renew()).await {
            Ok(Ok(leads)) => {
                self.failing = false;
                self.metrics.reached_api_server();
                return Some(leads);
            }
            Ok(Err(kube::Error::Api(status))) if status.is_conflict() || status.is_already_exists() => {
                return None;
            }
            Ok(Err(error)) => error.to_string(),
            Err(elapsed) => elapsed.to_string(),
        };
        if !std::mem::replace(&mut self.failing, true) {
            tracing::warn!(error, "cannot read or write the lease");
        }
        None
    }

    async fn acquire_or_renew(&mut self) -> kube::Result<bool> {
        let sent = Instant::now();
        let written = match self.api.get_opt(NAME).await? {
            // If someone deleted the lease, its holder may not have noticed yet.
            None if self
                .seen
                .as_ref()
                .is_some_and(|(lease, since)| !may_take(lease, &self.identity, since.elapsed())) =>
            {
                return Ok(false);
            }
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..Default::default() };
                self.api.create(&PostParams::default(), &self.held(Lease { metadata, spec: None })).await?
            }
            Some(lease) => {
                self.seen.take_if(|(known, _)| *known != lease);
                let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
                if !may_take(&lease, &self.identity, since.elapsed()) {
                    return Ok(false);
                }
                self.api.replace(NAME, &PostParams::default(), &self.held(lease)).await?
            }
        };
        self.seen = Some((written, sent));
        self.renewed = sent;
        Ok(true)
    }

    fn held(&self, lease: Lease) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        };
        Lease { spec: Some(spec), ..lease }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|name| !name.is_empty())
}

fn may_take(lease: &Lease, identity: &str, unchanged_for: Duration) -> bool {
    holder(lease).is_none_or(|holder| holder == identity) || unchanged_for >= LEASE_DURATION
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_holders_lease_is_taken_only_after_a_whole_duration_whatever_its_timestamps_say() {
        let lease = |holder: &str| Lease {
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.into()),
                renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
                ..Default::default()
            }),
            ..Default::default()
        };
        assert!(!may_take(&lease("other"), "me", RENEW_DEADLINE));
        assert!(may_take(&lease("other"), "me", LEASE_DURATION));
        assert!(may_take(&lease("me"), "me", Duration::ZERO));
        assert!(may_take(&lease(""), "me", Duration::ZERO));
    }
}
