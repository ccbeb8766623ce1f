//! The operator's Prometheus metrics and its port. docs/metrics.md lists the series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{StatusCode, header};
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};
use tokio::net::TcpListener;

use super::observe::Key;
use super::plan::{Notice, NoticeKind};
use crate::api::{ModelServerStatus, Phase, ReplicaState};
use crate::contract::{LIVENESS_PATH, READINESS_PATH};
use crate::metrics::register;

const STATES: [ReplicaState; 7] = {
    use ReplicaState::*;
    [Starting, Serving, Swapping, Failing, Quarantined, Leaving, Recovered]
};
const PHASES: [Phase; 7] = {
    use Phase::*;
    [Settled, Pending, Canary, Spreading, Holding, Probation, Stalled]
};
const WRITTEN_KINDS: [&str; 8] =
    ["ConfigMap", "DaemonSet", "Event", "ModelReplica", "ModelServer", "Node", "Pod", "Service"];
const OUTCOMES: [&str; 3] = ["settled", "stalled", "rolled_back"];

pub struct Metrics {
    registry: Registry,
    ready: AtomicBool,
    leader: IntGauge,
    pub passes: IntCounter,
    pub pass_time: Histogram,
    pub writes: IntCounterVec,
    pub write_errors: IntCounterVec,
    pub probes: IntCounterVec,
    replicas: IntGaugeVec,
    conditions: IntGaugeVec,
    phases: IntGaugeVec,
    moves: IntCounterVec,
    rollouts: IntCounterVec,
    /// The five series above are filled from this at each scrape, so that a deleted server leaves none.
    servers: Mutex<BTreeMap<Key, ServerMetrics>>,
}

#[derive(Default)]
struct ServerMetrics {
    replicas: [usize; STATES.len()],
    conditions: Vec<(String, bool)>,
    phase: Option<Phase>,
    moves: BTreeMap<String, u64>,
    rollouts: [u64; OUTCOMES.len()],
}

impl Metrics {
    pub fn new() -> Self {
        let registry =
            Registry::new_custom(Some("modelet_operator".into()), None).expect("the prefix is not empty");
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the registry is empty");
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name, help, labels: &[&str]| {
            register(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let by_server = |label| ["server_namespace", "server", label];
        let pass_time = HistogramOpts::new(
            "pass_duration_seconds",
            "Time to plan for one ModelServer and write the changes.",
        );
        Self {
            ready: AtomicBool::new(false),
            leader: register(
                &registry,
                IntGauge::new("leader", "Is 1 in the operator that holds the lease."),
            ),
            passes: register(
                &registry,
                IntCounter::new("passes_total", "Plans made, each for one ModelServer."),
            ),
            pass_time: register(&registry, Histogram::with_opts(pass_time)),
            writes: counter("writes_total", "Writes to the API server, apart from the lease.", &["kind"]),
            write_errors: counter(
                "write_errors_total",
                "Writes that were refused or not answered.",
                &["kind"],
            ),
            probes: counter("probes_total", "Probes of replicas.", &["result"]),
            replicas: gauge("replicas", "ModelReplicas in each state.", &by_server("state")),
            conditions: gauge(
                "condition",
                "Is 1 while a ModelServer's condition is True.",
                &by_server("type"),
            ),
            phases: gauge(
                "phase",
                "Is 1 for the phase that a ModelServer's rollout is in.",
                &by_server("phase"),
            ),
            moves: counter(
                "moves_total",
                "Replicas taken off a bad node, or out of its traffic.",
                &by_server("reason"),
            ),
            rollouts: counter(
                "rollouts_total",
                "Changes that settled, stalled or were rolled back.",
                &by_server("outcome"),
            ),
            servers: Mutex::default(),
            registry,
        }
    }

    pub fn reached_api_server(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// A counter that first appears at 1 shows no increase, so each starts at 0.
    pub fn lead(&self) {
        for kind in WRITTEN_KINDS {
            self.writes.with_label_values(&[kind]);
            self.write_errors.with_label_values(&[kind]);
        }
        self.leader.set(1);
    }

    /// Drops the servers' series, which the new leader now reports.
    pub fn stand_by(&self) {
        self.leader.set(0);
        self.servers.lock().clear();
    }

    pub fn describe(&self, server: &Key, status: &ModelServerStatus, states: &[ReplicaState]) {
        let mut servers = self.servers.lock();
        let server_metrics = servers.entry(server.clone()).or_default();
        server_metrics.replicas =
            STATES.map(|wanted| states.iter().filter(|&&state| state == wanted).count());
        server_metrics.conditions =
            status.conditions.iter().map(|c| (c.type_.clone(), c.status == "True")).collect();
        server_metrics.phase = status.rollout.phase;
    }

    pub fn count(&self, server: &Key, notice: &Notice) {
        let mut servers = self.servers.lock();
        let server_metrics = servers.entry(server.clone()).or_default();
        match notice.kind {
            NoticeKind::Move => *server_metrics.moves.entry(notice.cause.reason.clone()).or_default() += 1,
            NoticeKind::Settled => server_metrics.rollouts[0] += 1,
            NoticeKind::Stalled => server_metrics.rollouts[1] += 1,
            NoticeKind::RolledBack => server_metrics.rollouts[2] += 1,
            NoticeKind::Normal | NoticeKind::Warning => {}
        }
    }

    pub fn forget(&self, server: &Key) {
        self.servers.lock().remove(server);
    }

    fn render(&self) -> String {
        let servers = self.servers.lock();
        [&self.replicas, &self.conditions, &self.phases].into_iter().for_each(IntGaugeVec::reset);
        [&self.moves, &self.rollouts].into_iter().for_each(IntCounterVec::reset);
        for (Key { namespace, name }, server_metrics) in servers.iter() {
            let of = |value: &str| [namespace.clone(), name.clone(), value.to_owned()];
            for (state, count) in STATES.iter().zip(server_metrics.replicas) {
                self.replicas.with_label_values(&of(&format!("{state:?}"))).set(count as i64);
            }
            for (kind, holds) in &server_metrics.conditions {
                self.conditions.with_label_values(&of(kind)).set((*holds).into());
            }
            for phase in PHASES {
                let is_current = server_metrics.phase == Some(phase);
                self.phases.with_label_values(&of(&format!("{phase:?}"))).set(is_current.into());
            }
            for (reason, &count) in &server_metrics.moves {
                self.moves.with_label_values(&of(reason)).inc_by(count);
            }
            for (outcome, count) in OUTCOMES.iter().zip(server_metrics.rollouts) {
                self.rollouts.with_label_values(&of(outcome)).inc_by(count);
            }
        }
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("gathered families are never empty")
    }
}

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> std::io::Result<()> {
    let scrape = |State(metrics): State<Arc<Metrics>>| async move {
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render())
    };
    let ready = |State(metrics): State<Arc<Metrics>>| async move {
        if metrics.ready.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route(LIVENESS_PATH, get(StatusCode::OK))
        .route(READINESS_PATH, get(ready));
    axum::serve(listener, routes.with_state(metrics)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Cause;

    #[test]
    fn a_hold_and_a_rollback_are_shown_until_their_server_is_deleted() {
        let (metrics, key) = (Metrics::new(), Key { namespace: "shop".into(), name: "till".into() });
        let mut status = ModelServerStatus::default();
        for phase in [Phase::Canary, Phase::Holding] {
            status.rollout.phase = Some(phase);
            metrics.describe(&key, &status, &[]);
        }
        metrics
            .count(&key, &Notice { kind: NoticeKind::RolledBack, cause: Cause::new("ProbationFailed", "") });

        let text = metrics.render();
        let series: Vec<_> =
            text.lines().filter(|line| line.contains("till") && !line.ends_with(" 0")).collect();
        let wanted = [
            r#"modelet_operator_phase{phase="Holding",server="till",server_namespace="shop"} 1"#,
            r#"modelet_operator_rollouts_total{outcome="rolled_back",server="till",server_namespace="shop"} 1"#,
        ];
        assert_eq!(series, wanted);
        metrics.forget(&key);
        assert!(!metrics.render().contains("till"));
    }
}
