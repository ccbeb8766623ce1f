//! The server's Prometheus metrics, which docs/metrics.md lists. Labels come from the config and
//! from fixed sets, never from a request.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::StatusCode;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use crate::contract::{FailureReason, ServedModel, TaskName};
use crate::metrics::register;

const BUCKETS: [f64; 18] = [
    0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

/// The code of a request whose caller left before the answer, as nginx writes it.
const CALLER_LEFT: &str = "499";

#[derive(Clone, Copy)]
pub enum Protocol {
    Rest,
    Grpc,
    V1,
    HuggingFace,
    OpenAi,
    Cohere,
}

impl Protocol {
    const COUNT: usize = Self::Cohere as usize + 1;

    fn label(self) -> &'static str {
        match self {
            Self::Rest => "rest",
            Self::Grpc => "grpc",
            Self::V1 => "v1",
            Self::HuggingFace => "huggingface",
            Self::OpenAi => "openai",
            Self::Cohere => "cohere",
        }
    }
}

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_time: HistogramVec,
    queue_time: HistogramVec,
    inference_time: HistogramVec,
    executions: IntCounterVec,
    engine_errors: IntCounterVec,
    timeouts: IntCounterVec,
    truncated_texts: IntCounterVec,
    loads: IntCounterVec,
    load_failures: IntCounterVec,
    replays: IntCounterVec,
    probations: IntCounterVec,
    probation_reviews: IntCounterVec,
    pub in_probation: IntGauge,
    /// These describe what is served at the moment, so they are filled at each scrape.
    info: IntGaugeVec,
    queue_depth: IntGaugeVec,
    open_sequences: IntGaugeVec,
    scrape: parking_lot::Mutex<()>,
}

/// One model's series, looked up once.
pub struct ModelMetrics {
    model: String,
    requests: IntCounterVec,
    request_time: HistogramVec,
    truncated_texts: IntCounterVec,
    /// By protocol. A model has no series for one that it cannot speak.
    successes: [OnceLock<(IntCounter, Histogram)>; Protocol::COUNT],
    pub queue_time: Histogram,
    pub inference_time: Histogram,
    pub executions: IntCounter,
    /// Engine errors in which an operator failed on a request's inputs.
    pub rejections: IntCounter,
    /// Engine errors that the inputs do not explain.
    pub failures: IntCounter,
    pub over_memory_limit: IntCounter,
    pub queue_timeouts: IntCounter,
    pub run_timeouts: IntCounter,
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::new(
                std::process::id() as libc::pid_t,
                "modelet",
            )))
            .expect("the registry is empty");
        let counter =
            |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels| {
            register(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(BUCKETS.into()), labels),
            )
        };
        let requests = counter(
            "modelet_requests_total",
            "Inference requests, by HTTP status.",
            &["model", "protocol", "code"],
        );
        let request_time = histogram(
            "modelet_request_duration_seconds",
            "Time from a successful request's arrival to its answer.",
            &["model", "protocol"],
        );
        Self {
            queue_time: histogram(
                "modelet_queue_duration_seconds",
                "Time a request waited for the model.",
                &["model"],
            ),
            inference_time: histogram(
                "modelet_inference_duration_seconds",
                "Time a request spent in the engine.",
                &["model"],
            ),
            executions: counter(
                "modelet_executions_total",
                "Calls of the engine. A batch is one.",
                &["model"],
            ),
            engine_errors: counter(
                "modelet_engine_errors_total",
                "Well-formed requests that the engine could not answer.",
                &["model", "kind"],
            ),
            timeouts: counter(
                "modelet_timeouts_total",
                "Requests whose timeout passed.",
                &["model", "stage"],
            ),
            truncated_texts: counter(
                "modelet_truncated_texts_total",
                "Texts that were cut to the length that the model reads.",
                &["model"],
            ),
            loads: counter("modelet_model_loads_total", "Models loaded and warmed.", &["model"]),
            load_failures: counter(
                "modelet_model_load_failures_total",
                "Failed attempts to serve a model.",
                &["model", "reason"],
            ),
            replays: counter(
                "modelet_replays_total",
                "New models tried on recent requests.",
                &["model", "outcome"],
            ),
            probations: counter("modelet_probations_total", "Probations that have ended.", &["outcome"]),
            probation_reviews: counter(
                "modelet_probation_reviews_total",
                "Failed live requests that were run again during a probation.",
                &["model", "outcome"],
            ),
            in_probation: register(
                &registry,
                IntGauge::new("modelet_in_probation", "Is 1 while the served revision is in probation."),
            ),
            info: gauge(
                "modelet_model_info",
                "Is 1 for each model that is served.",
                &["model", "digest", "engine"],
            ),
            queue_depth: gauge("modelet_queue_depth", "Requests waiting for the model.", &["model"]),
            open_sequences: gauge("modelet_open_sequences", "Sequences whose state is held.", &["model"]),
            scrape: parking_lot::Mutex::new(()),
            requests,
            request_time,
            registry,
        }
    }

    pub fn for_model(&self, model: &str) -> Arc<ModelMetrics> {
        let metrics = ModelMetrics {
            model: model.to_owned(),
            requests: self.requests.clone(),
            request_time: self.request_time.clone(),
            truncated_texts: self.truncated_texts.clone(),
            successes: Default::default(),
            queue_time: self.queue_time.with_label_values(&[model]),
            inference_time: self.inference_time.with_label_values(&[model]),
            executions: self.executions.with_label_values(&[model]),
            rejections: self.engine_errors.with_label_values(&[model, "rejected"]),
            failures: self.engine_errors.with_label_values(&[model, "failed"]),
            over_memory_limit: self.engine_errors.with_label_values(&[model, "memory"]),
            queue_timeouts: self.timeouts.with_label_values(&[model, "queue"]),
            run_timeouts: self.timeouts.with_label_values(&[model, "run"]),
        };
        for protocol in [Protocol::Rest, Protocol::Grpc, Protocol::V1] {
            metrics.successes(protocol);
        }
        Arc::new(metrics)
    }

    /// Counts a request whose model is not served, or not yet known, under an empty name.
    pub fn count_without_model(&self, protocol: Protocol, code: StatusCode) {
        self.requests.with_label_values(&["", protocol.label(), code.as_str()]).inc();
    }

    pub fn count_load(&self, model: &str) {
        self.loads.with_label_values(&[model]).inc();
    }

    pub fn count_load_failure(&self, model: &str, reason: FailureReason) {
        self.load_failures.with_label_values(&[model, &reason.to_string()]).inc();
    }

    pub fn count_replay(&self, model: &str, outcome: &str) {
        self.replays.with_label_values(&[model, outcome]).inc();
    }

    pub fn count_probation(&self, outcome: &str) {
        self.probations.with_label_values(&[outcome]).inc();
    }

    pub fn count_probation_review(&self, model: &str, outcome: &str) {
        self.probation_reviews.with_label_values(&[model, outcome]).inc();
    }

    pub fn render<'a>(&self, models: impl Iterator<Item = ModelGauges<'a>>) -> String {
        let _one_at_a_time = self.scrape.lock();
        self.info.reset();
        self.queue_depth.reset();
        self.open_sequences.reset();
        for ModelGauges { report, queue_depth, open_sequences } in models {
            self.info.with_label_values(&[&report.name, &report.digest, &report.engine]).set(1);
            self.queue_depth.with_label_values(&[&report.name]).set(queue_depth as i64);
            self.open_sequences.with_label_values(&[&report.name]).set(open_sequences as i64);
        }
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("gathered families are never empty")
    }
}

/// What a scrape reads from one served model.
pub struct ModelGauges<'a> {
    pub report: &'a ServedModel,
    pub queue_depth: usize,
    pub open_sequences: usize,
}

impl ModelMetrics {
    /// Starts a task's series at zero, so that a rate counts their first requests.
    pub fn add_series_for(&self, task: TaskName) {
        self.successes(Protocol::HuggingFace);
        match task {
            TaskName::TextEmbedding => _ = self.successes(Protocol::OpenAi),
            TaskName::TextRanking => _ = self.successes(Protocol::Cohere),
            _ => {}
        }
        if task.takes_text() {
            self.truncated_texts();
        }
    }

    pub fn truncated_texts(&self) -> IntCounter {
        self.truncated_texts.with_label_values(&[&self.model])
    }

    fn successes(&self, protocol: Protocol) -> &(IntCounter, Histogram) {
        self.successes[protocol as usize].get_or_init(|| {
            let answered = self.requests.with_label_values(&[&self.model, protocol.label(), "200"]);
            (answered, self.request_time.with_label_values(&[&self.model, protocol.label()]))
        })
    }

    /// Over every model that has had this name. It is zero before the first request.
    pub fn mean_inference_time(&self) -> Duration {
        let mean = self.inference_time.get_sample_sum() / self.inference_time.get_sample_count() as f64;
        Duration::try_from_secs_f64(mean).unwrap_or_default()
    }

    /// How many requests were answered, and the seconds that they took together.
    pub fn answered(&self) -> (u64, f64) {
        let times = self
            .successes
            .iter()
            .filter_map(OnceLock::get)
            .map(|(_, time)| (time.get_sample_count(), time.get_sample_sum()));
        times.fold((0, 0.0), |total, each| (total.0 + each.0, total.1 + each.1))
    }
}

/// Counts one request when it is dropped, which also happens when its caller leaves.
pub struct RequestCounter {
    metrics: Arc<ModelMetrics>,
    protocol: Protocol,
    arrived: Instant,
    pub code: Option<StatusCode>,
}

impl RequestCounter {
    pub fn new(metrics: Arc<ModelMetrics>, protocol: Protocol) -> Self {
        Self { metrics, protocol, arrived: Instant::now(), code: None }
    }
}

impl Drop for RequestCounter {
    fn drop(&mut self) {
        if self.code == Some(StatusCode::OK) {
            let (count, time) = self.metrics.successes(self.protocol);
            count.inc();
            time.observe(self.arrived.elapsed().as_secs_f64());
        } else {
            let code = self.code.as_ref().map_or(CALLER_LEFT, StatusCode::as_str);
            self.metrics
                .requests
                .with_label_values(&[&self.metrics.model, self.protocol.label(), code])
                .inc();
        }
    }
}
