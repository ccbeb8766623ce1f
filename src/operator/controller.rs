//! The leader's loop. It takes one server at a time, so each plan sees what the last one claimed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Settings;
use super::apply::{self, Applied, Failure, Pass, Writer};
use super::metrics::Metrics;
use super::observe::{Key, Store, Update, start_watches};
use super::plan::observed::{Admission, Policy};
use super::plan::{Plan, plan};
use super::probe::Prober;
use crate::api::Cause;

const QUEUE_LENGTH: usize = 1024;
/// Changes come in bursts, and one pass serves a whole burst.
const GATHERING_TIME: Duration = Duration::from_millis(20);
/// The loop rests this many times as long as it planned, which bounds its share of a core.
const REST_FACTOR: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub struct Controller<'a> {
    policy: &'a Policy,
    writer: Writer,
    store: Store,
    prober: Prober,
    updates: mpsc::Receiver<Update>,
    servers: BTreeMap<Key, Memory>,
    sweep_at: Option<Instant>,
    planning_time: Duration,
    _watches: JoinSet<()>,
}

/// What the loop keeps about a server between passes. It saves work, and no decision needs it.
#[derive(Default)]
struct Memory {
    applied: Applied,
    obstacle: Option<Cause>,
    /// Passes in a row in which a write failed.
    setbacks: u32,
    short_of_room: bool,
    wake: Option<Instant>,
}

impl<'a> Controller<'a> {
    pub fn start(
        client: Client,
        http: reqwest::Client,
        settings: &'a Settings,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (sender, updates) = mpsc::channel(QUEUE_LENGTH);
        Self {
            policy: &settings.policy,
            _watches: start_watches(&client, &sender),
            prober: Prober::new(http, sender, metrics.clone()),
            writer: Writer { client, metrics, identity: settings.identity.clone() },
            store: Store::default(),
            updates,
            servers: BTreeMap::new(),
            sweep_at: None,
            planning_time: Duration::ZERO,
        }
    }

    pub async fn run(mut self) {
        loop {
            let wakes = self.servers.values().filter_map(|memory| memory.wake).chain(self.sweep_at);
            let mut deadline = wakes.min().unwrap_or_else(|| Instant::now() + LONGEST_SLEEP);
            let rest = GATHERING_TIME.max(std::mem::take(&mut self.planning_time) * REST_FACTOR);
            let rested = Instant::now() + rest;
            loop {
                if self.store.is_complete() && !self.store.concerns.is_empty() {
                    deadline = deadline.min(rested.max(Instant::now() + GATHERING_TIME));
                }
                // A ready update wins over the deadline, so a busy cluster must not be waited out.
                let Ok(Some(update)) = timeout_at(deadline, self.updates.recv()).await else { break };
                update(&mut self.store);
                if Instant::now() >= deadline {
                    break;
                }
            }
            if self.store.is_complete() {
                self.round().await;
            }
        }
    }

    async fn round(&mut self) {
        let (concerns, now) = (std::mem::take(&mut self.store.concerns), Instant::now());
        if concerns.all_servers {
            self.prober.choose_witnesses(&self.store, self.policy.own_node.as_deref());
        }
        let is_due = |memory: &Memory| {
            concerns.all_servers
                || (concerns.room && memory.short_of_room)
                || memory.wake.is_some_and(|wake| wake <= now)
        };
        let mut due: BTreeSet<Key> =
            self.servers.iter().filter(|(_, memory)| is_due(memory)).map(|(key, _)| key.clone()).collect();
        due.extend(concerns.servers.iter().cloned());
        for key in &due {
            for _ in 0..self.updates.len() {
                self.updates.try_recv().into_iter().for_each(|update| update(&mut self.store));
            }
            self.store.concerns.servers.remove(key);
            self.pass(key).await;
        }
        if concerns.node_labels || self.sweep_at.is_some_and(|at| at <= Instant::now()) {
            let clean = apply::sweep_node_labels(&self.writer, &mut self.store).await;
            self.sweep_at = (!clean).then(|| Instant::now() + LONGEST_RETRY);
        }
    }

    async fn pass(&mut self, key: &Key) {
        let began = Instant::now();
        let Some(server) = self.store.servers.get(key).cloned() else { return self.forget(key) };
        let mut memory = self.servers.remove(key).unwrap_or_default();
        let mut failures = Vec::new();
        let Some(mut plan) = self.plan(key, &memory, None) else { return };
        let mut refused = false;
        // A dry run can hang on a webhook, so a replica that must leave traffic does so first.
        if let Some(pod) = plan.wants_dry_run.as_ref().filter(|_| plan.changes.out_of_traffic.is_empty()) {
            match self.writer.dry_run(key, pod).await {
                Ok(admission) => {
                    refused = matches!(admission, Admission::Refused(_));
                    plan = self.plan(key, &memory, Some(admission)).unwrap_or(plan);
                }
                Err(failure) => failures.push(failure),
            }
        }
        self.prober.aim(&self.store, key, plan.in_motion);
        memory.short_of_room = plan.short_of_room;
        let (wake, status) = (plan.wake, plan.status.clone());

        let (writer, store, applied) = (&self.writer, &mut self.store, &mut memory.applied);
        let mut pass = Pass { writer, store, applied, key, server: &server, failures };
        let finished = pass.apply(plan).await;
        let failures = pass.failures;
        if finished {
            let obstacle = failures.iter().find_map(Failure::refusal).cloned();
            if obstacle != memory.obstacle {
                memory.obstacle = obstacle;
                self.store.concerns.servers.insert(key.clone());
            }
        }
        let worth_logging = |failure: &&Failure| {
            matches!(failure, Failure::Unavailable(_)) || (!finished && failure.refusal().is_some())
        };
        if let Some(failure) = failures.iter().find(worth_logging) {
            tracing::warn!(server = %key, %failure, "a write failed, and will be tried again");
        }

        // No watch shows that a quota, a policy or a stranger's object has changed.
        memory.setbacks = if failures.is_empty() && !refused { 0 } else { memory.setbacks.saturating_add(1) };
        let retry = memory
            .setbacks
            .checked_sub(1)
            .map(|n| FIRST_RETRY.saturating_mul(2u32.saturating_pow(n)).min(LONGEST_RETRY));
        let timer =
            wake.map(|at| Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default());
        memory.wake =
            retry.into_iter().chain(timer).min().map(|delay| Instant::now() + delay.min(LONGEST_SLEEP));
        self.servers.insert(key.clone(), memory);

        let metrics = &self.writer.metrics;
        let states: Vec<_> = self
            .store
            .replicas_of(key, &server)
            .filter_map(|replica| replica.status.as_ref()?.state)
            .collect();
        metrics.describe(key, &status, &states);
        metrics.passes.inc();
        metrics.pass_time.observe(began.elapsed().as_secs_f64());
    }

    fn plan(&mut self, key: &Key, memory: &Memory, admission: Option<Admission>) -> Option<Plan> {
        let began = Instant::now();
        let mut observed = self.store.observed(key, self.policy)?;
        observed.admission = admission;
        observed.obstacle.clone_from(&memory.obstacle);
        let plan = plan(&observed, Timestamp::now());
        self.planning_time += began.elapsed();
        Some(plan)
    }

    fn forget(&mut self, key: &Key) {
        if self.servers.remove(key).is_some() {
            self.prober.aim(&self.store, key, false);
            self.writer.metrics.forget(key);
            self.sweep_at = Some(Instant::now());
        }
    }
}
