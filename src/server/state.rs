//! What the listeners, the watchers and the loader share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::auth::Access;
use super::calls::{COLLECT_INTERVAL, LastCalls};
use super::error::{ApiError, Result, quote, quote_all};
use super::inference::{Runner, Samples, Ticket};
use super::metrics::{Metrics, Protocol, RequestCounter};
use super::wire::provenance::Provenance;
use super::{Limits, Models, Settings};
use crate::contract::{self, Config, Failure, Prefetched, ServedModel, Serving, Status};
use crate::source::{self, Fetcher};

pub struct Server {
    pub limits: Limits,
    pub access: Access,
    pub fetcher: Fetcher,
    pub metrics: Metrics,
    pub samples: Samples,
    pub lifecycle: watch::Sender<Lifecycle>,
    pub load_status: Mutex<LoadStatus>,
    /// Holds a token for each inference request that has been accepted and not yet answered.
    pub accepted: TaskTracker,
    /// How long after its last call a model counts as in use.
    pub model_idle: Duration,
    last_calls: Mutex<LastCalls>,
    identity: String,
    is_pod: bool,
    has_override_file: bool,
    live: ArcSwapOption<Live>,
}

/// The revision that answers requests.
struct Live {
    revision: Arc<Revision>,
    /// One for each of its models. A runner cannot hold this, since the next revision may reuse the runner.
    provenances: Vec<Arc<Provenance>>,
}

impl Live {
    fn new(revision: Revision) -> Self {
        let of = |served: &Served| Arc::new(Provenance::new(&served.report.digest, &revision.name));
        Self { provenances: revision.models.iter().map(of).collect(), revision: Arc::new(revision) }
    }
}

/// The models of one config, all loaded.
pub struct Revision {
    pub name: String,
    pub models: Vec<Served>,
}

#[derive(Clone)]
pub struct Served {
    pub report: ServedModel,
    pub runner: Arc<Runner>,
}

/// What status says of the config that is wanted.
#[derive(Default)]
pub struct LoadStatus {
    pub base_revision: Option<String>,
    pub loading: Option<Loading>,
    pub failure: Option<Failure>,
    pub prefetched: Option<Prefetched>,
}

pub struct Loading {
    pub revision: String,
    pub model: String,
    /// What was downloaded for the revision's earlier models.
    pub earlier_bytes: u64,
    pub download: source::Progress,
}

#[derive(Clone, Copy, Default)]
pub struct Lifecycle {
    /// The traffic file says `off`.
    pub traffic_off: bool,
    /// SIGTERM has come.
    pub terminating: bool,
    /// The drain window is over: no more connections, and no more requests on the open ones.
    pub stopped: bool,
}

impl Lifecycle {
    pub fn in_traffic(&self) -> bool {
        !self.traffic_off && !self.terminating
    }
}

impl Server {
    pub fn new(settings: &Settings, access: Access, fetcher: Fetcher) -> Self {
        Self {
            limits: settings.limits,
            fetcher,
            access,
            metrics: Metrics::new(),
            samples: Samples::default(),
            lifecycle: watch::Sender::default(),
            load_status: Mutex::default(),
            accepted: TaskTracker::new(),
            model_idle: settings.model_idle,
            last_calls: Mutex::default(),
            identity: settings.identity.clone(),
            is_pod: settings.is_pod(),
            has_override_file: matches!(settings.models, Models::Watched { overriding: Some(_), .. }),
            live: ArcSwapOption::empty(),
        }
    }

    pub fn revision(&self) -> Option<Arc<Revision>> {
        self.live.load().as_ref().map(|live| live.revision.clone())
    }

    /// Whether the operator has settled this revision, and so pinned all of it. A DaemonSet's config file
    /// names the settled revision, and candidates come in the override file.
    pub fn is_settled(&self, config: &Config) -> bool {
        let is_base = self.load_status.lock().base_revision.as_ref() == Some(&config.revision);
        self.is_pod && (config.trusted || (self.has_override_file && is_base))
    }

    pub fn runners(&self) -> Vec<Arc<Runner>> {
        self.revision()
            .iter()
            .flat_map(|revision| &revision.models)
            .map(|served| served.runner.clone())
            .collect()
    }

    /// Serves `next` from now on, and returns what it replaces.
    pub fn swap(&self, next: Option<Revision>) -> Option<Arc<Revision>> {
        let replaced = self.live.swap(next.map(Live::new).map(Arc::new)).map(|live| live.revision.clone());
        self.collect_calls(replaced.as_deref());
        replaced
    }

    /// The model names that callers have asked for an inference within `model_idle`.
    pub fn recently_called(&self) -> Vec<String> {
        self.collect_calls(self.revision().as_deref());
        self.last_calls.lock().within(self.model_idle, Instant::now())
    }

    /// Does each second what spares requests from reading the clock: dates their calls, and ages the samples.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            tokio::time::sleep(COLLECT_INTERVAL).await;
            self.samples.tick();
            self.collect_calls(self.revision().as_deref());
        }
    }

    fn collect_calls(&self, revision: Option<&Revision>) {
        let (mut last_calls, now) = (self.last_calls.lock(), Instant::now());
        for Served { runner, .. } in revision.iter().flat_map(|revision| &revision.models) {
            last_calls.collect(&runner.name, &runner.called, now);
        }
    }

    /// What the kubelet is told.
    pub fn is_serving(&self) -> bool {
        self.live.load().is_some() && !self.lifecycle.borrow().terminating
    }

    /// What clients and load balancers are told.
    pub fn wants_traffic(&self) -> bool {
        self.live.load().is_some() && self.lifecycle.borrow().in_traffic()
    }

    /// Finds a model. An empty version means the one that is served. `access` is the verdict on the caller's
    /// token: only a caller who passed is told which other models there are.
    pub fn runner(&self, name: &str, version: &str, access: &Result<()>) -> Result<Arc<Runner>> {
        self.find(name, version, access).map(|(runner, _)| runner)
    }

    /// As [`Self::runner`], for an inference. The provenance is of that very runner even during a swap, and
    /// is only for a caller whose token passed.
    pub fn runner_and_provenance(
        &self,
        name: &str,
        version: &str,
        access: &Result<()>,
    ) -> (Result<Arc<Runner>>, Option<Arc<Provenance>>) {
        match self.find(name, version, access) {
            Ok((runner, provenance)) => (Ok(runner), access.is_ok().then_some(provenance)),
            Err(error) => (Err(error), None),
        }
    }

    fn find(&self, name: &str, version: &str, access: &Result<()>) -> Result<(Arc<Runner>, Arc<Provenance>)> {
        let live = self.live.load();
        let live = live.as_ref().ok_or(ApiError::Unavailable("no model is loaded; /status says why"))?;
        let runners = || live.revision.models.iter().map(|served| &served.runner);
        let Some((runner, provenance)) =
            runners().zip(&live.provenances).find(|(runner, _)| runner.name == name)
        else {
            let mut message = format!("there is no model {}", quote(name));
            if access.is_ok() {
                message +=
                    &format!("; this server has {}", quote_all(runners().map(|runner| runner.name.as_str())));
            }
            return Err(ApiError::NotFound(message));
        };
        // TensorFlow Serving's folders may be named with leading zeros, and callers copy those.
        let own = runner.version();
        if !version.is_empty() && version.trim_start_matches('0') != own.trim_start_matches('0') {
            let (name, version) = (quote(name), quote(version));
            return Err(ApiError::NotFound(format!("model {name} has only version {own}, not {version}")));
        }
        Ok((runner.clone(), provenance.clone()))
    }

    /// Admits one inference request, lets `answer` deal with it, and counts the outcome. `access` is the
    /// verdict on the caller's token, which goes before every other error.
    pub async fn call<T, Answer: Future<Output = Result<T>>>(
        &self,
        protocol: Protocol,
        access: Result<()>,
        runner: Result<Arc<Runner>>,
        answer: impl FnOnce(Ticket) -> Answer,
    ) -> Result<T> {
        let runner = match runner {
            Ok(runner) => runner,
            Err(error) => {
                let error = access.err().unwrap_or(error);
                self.metrics.count_without_model(protocol, error.status());
                return Err(error);
            }
        };
        if access.is_ok() {
            runner.called.set();
        }
        let _accepted = self.accepted.token();
        let mut counter = RequestCounter::new(runner.metrics().clone(), protocol);
        let outcome = match access.and_then(|()| Ticket::new(runner)) {
            Ok(ticket) => answer(ticket).await,
            Err(error) => Err(error),
        };
        counter.code = Some(outcome.as_ref().map_or_else(ApiError::status, |_| StatusCode::OK));
        outcome
    }

    pub fn status(&self) -> Status {
        let called = self.recently_called();
        let report = |Served { report, runner, .. }: &Served| ServedModel {
            has_sample: runner.sample().has_enough(),
            recently_called: called.contains(&report.name),
            ..report.clone()
        };
        let load_status = self.load_status.lock();
        Status {
            prefetched: load_status.prefetched.clone(),
            identity: self.identity.clone(),
            base_revision: load_status.base_revision.clone(),
            serving: self.revision().map(|revision| Serving {
                revision: revision.name.clone(),
                models: revision.models.iter().map(report).collect(),
            }),
            progress: load_status.loading.as_ref().map(|loading| contract::Progress {
                revision: loading.revision.clone(),
                model: loading.model.clone(),
                fetched_bytes: loading.earlier_bytes + loading.download.fetched(),
                total_bytes: loading.download.total().map(|total| loading.earlier_bytes + total),
            }),
            failure: load_status.failure.clone(),
            in_traffic: self.lifecycle.borrow().in_traffic(),
            peer_key: self.fetcher.peer_key(),
            contract_version: contract::VERSION,
        }
    }
}
