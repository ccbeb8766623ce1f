//! The leader's loop. It owns the store, and plans for one server at a time, so that each plan sees
//! what the others have claimed. It never waits for a write: those of all servers run side by side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep_until};

use super::Settings;
use super::apply::Writer;
use super::metrics::Metrics;
use super::observe::{Key, Store, Update, start_watches};
use super::probe::Prober;
use super::reconciler::{Context, Reconciler, Response};
use super::schedule::Urgency;
use crate::api::labels;

const QUEUE_LENGTH: usize = 1024;
/// Changes come in bursts. The loop waits this long after the first, so that one plan covers them all.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// After a round the loop rests this many times as long as it planned, which bounds its share of a core.
const REST_FACTOR: u32 = 4;

pub struct Controller<'a> {
    context: Context<'a>,
    updates: mpsc::Receiver<Update>,
    reconcilers: BTreeMap<Key, Reconciler>,
    /// When the store first had a change that no round has taken yet.
    changed_at: Option<Instant>,
    rest_until: Instant,
    _watches: JoinSet<()>,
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
            _watches: start_watches(&client, &sender),
            context: Context {
                policy: &settings.policy,
                prober: Prober::new(http, sender, metrics.clone()),
                writer: Arc::new(Writer { client, metrics, identity: settings.identity.clone() }),
                store: Store::default(),
                requests: JoinSet::new(),
            },
            updates,
            reconcilers: BTreeMap::new(),
            changed_at: None,
            rest_until: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let round = self.next_round();
            tokio::select! {
                Some(update) = self.updates.recv() => update(&mut self.context.store),
                Some(joined) = self.context.requests.join_next() => self.take_response(joined),
                () = sleep_until(round.unwrap_or(self.rest_until)), if round.is_some() => self.round().await,
            }
        }
    }

    fn next_round(&mut self) -> Option<Instant> {
        let store = &self.context.store;
        if !store.is_complete() {
            return None;
        }
        if !store.affected.is_empty() {
            self.changed_at.get_or_insert_with(Instant::now);
        }
        let due = self.reconcilers.values().filter_map(Reconciler::due);
        Some(due.chain(self.changed_at.map(|at| at + DEBOUNCE)).min()?.max(self.rest_until))
    }

    /// Reconciles every server that is due.
    async fn round(&mut self) {
        let now = Instant::now();
        self.schedule_changed_servers(now);
        let is_due = |reconciler: &Reconciler| reconciler.due().is_some_and(|due| due <= now);
        let due: Vec<Key> = self
            .reconcilers
            .iter()
            .filter(|(_, reconciler)| is_due(reconciler))
            .map(|(key, _)| key.clone())
            .collect();
        let mut planning_time = now.elapsed();
        for key in due {
            self.catch_up();
            let began = Instant::now();
            if let Some(reconciler) = self.reconcilers.get_mut(&key).filter(|reconciler| is_due(reconciler)) {
                reconciler.reconcile(&mut self.context);
            }
            planning_time += began.elapsed();
            // Yield, so that this server's first writes and the renewal of the lease need not wait for the
            // other plans.
            yield_now().await;
        }
        self.reconcilers.retain(|_, reconciler| !reconciler.is_finished(&self.context.store));
        self.rest_until = Instant::now() + DEBOUNCE.max(planning_time * REST_FACTOR);
    }

    fn schedule_changed_servers(&mut self, now: Instant) {
        let Context { store, prober, policy, .. } = &mut self.context;
        let affected = std::mem::take(&mut store.affected);
        self.changed_at = None;
        let mut servers = affected.servers;
        if affected.room && !servers.is_empty() {
            servers.extend(store.servers_with_guards_on_full_nodes());
        }
        if affected.node_labels {
            let orphans = store.orphaned_labels().into_iter().flat_map(|(_, labels)| labels);
            servers.extend(orphans.filter_map(|label| {
                labels::placement_owner(&label).map(|(namespace, name)| Key::new(namespace, name))
            }));
        }
        if affected.all_servers {
            prober.choose_reference_kubelets(store, policy.own_node.as_deref());
        }
        for key in &servers {
            self.reconcilers.entry(key.clone()).or_insert_with(|| Reconciler::new(key.clone()));
        }
        for (key, reconciler) in &mut self.reconcilers {
            if affected.all_servers || affected.urgent.contains(key) {
                reconciler.schedule.note_change(Urgency::Urgent, now);
            } else if servers.contains(key) || (affected.room && reconciler.short_of_room) {
                reconciler.schedule.note_change(Urgency::Routine, now);
            }
        }
    }

    /// Takes in what has arrived, so that no plan is made from a store that lacks a finished write.
    fn catch_up(&mut self) {
        for _ in 0..self.updates.len() {
            self.updates.try_recv().into_iter().for_each(|update| update(&mut self.context.store));
        }
        while let Some(joined) = self.context.requests.try_join_next() {
            self.take_response(joined);
        }
    }

    fn take_response(&mut self, joined: Result<(Key, Response), tokio::task::JoinError>) {
        // Requests are cancelled only when the controller is dropped, so an error here is a panic.
        let (key, response) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if let Some(reconciler) = self.reconcilers.get_mut(&key) {
            reconciler.take_response(response, &mut self.context);
        }
    }
}
