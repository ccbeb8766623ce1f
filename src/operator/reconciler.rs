//! One ModelServer's passes: it plans, starts the plan's writes, and takes in their results.
//!
//! No method here waits. Requests run as tasks, so a slow one delays only the writes that depend on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::apply::{
    self, Applied, Batch, Failure, MissingPods, Nudges, Outcome, Reply, Sender, Step, Write, Writer,
};
use super::observe::{Key, Store};
use super::plan::observed::{Admission, GuardRefusal, Policy};
use super::plan::{Plan, PodRef, plan};
use super::probe::Prober;
use super::schedule::{Schedule, Urgency};
use crate::api::{Cause, PodSettings, labels};

/// A plan's wake time comes from the user's spec, and may be too far off for an `Instant`.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const CLAIM_RECHECK: Duration = Duration::from_secs(2);

/// What all servers' reconcilers share.
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub writer: Arc<Writer>,
    pub store: Store,
    pub prober: Prober,
    /// Dropping this cancels every request in flight.
    pub requests: JoinSet<(Key, Response)>,
}

pub enum Response {
    Write(Step, Result<Reply, Failure>),
    CleanedUp(Vec<Result<Reply, Failure>>),
}

/// All of this is lost with the lease. It saves work, and a new leader rebuilds it.
pub struct Reconciler {
    key: Key,
    state: State,
    pub schedule: Schedule,
    /// Whether the last plan could change if other people's pods came or went.
    pub short_of_room: bool,
    applied: Arc<Mutex<Applied>>,
    nudges: Nudges,
    /// Why the API server refused a write of the last pass.
    obstacle: Option<Cause>,
    /// By the guard's name.
    guard_refusals: BTreeMap<String, GuardRefusal>,
    /// A finished dry run, for the next pass.
    dry_run: Option<DryRun>,
}

enum State {
    Idle,
    Writing(Box<Pass>),
    /// The server was deleted, and its node labels and guards are being removed. A new server of the same
    /// name waits, or its labels could be removed too.
    CleaningUp,
}

struct Pass {
    batch: Batch,
    sender: Arc<Sender>,
    began: Instant,
    /// The dry run's answer that the plan was made with. A traffic check must use the same one, or it would
    /// undo the plan's traffic writes.
    admission: Option<Admission>,
    /// Set in a pass that only makes a dry run.
    dry_run: Option<DryRun>,
    /// The dry run for this pass failed or was refused, so it is to be retried.
    dry_run_failed: bool,
}

struct DryRun {
    pod: PodSettings,
    /// `None` if the API server did not answer.
    admission: Option<Admission>,
}

impl Reconciler {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            state: State::Idle,
            schedule: Schedule::default(),
            short_of_room: false,
            applied: Arc::default(),
            nudges: Nudges::default(),
            obstacle: None,
            guard_refusals: BTreeMap::new(),
            dry_run: None,
        }
    }

    /// When to call [`Self::reconcile`].
    pub fn due(&self) -> Option<Instant> {
        match &self.state {
            State::Idle => self.schedule.pass_due().into_iter().chain(self.nudges.due()).min(),
            State::Writing(pass) if !pass.batch.is_moving_traffic() => {
                self.schedule.traffic_check_due(pass.began)
            }
            State::Writing(_) | State::CleaningUp => None,
        }
    }

    /// Whether the server is deleted, with nothing left to do for it.
    pub fn is_finished(&self, store: &Store) -> bool {
        matches!(self.state, State::Idle) && self.due().is_none() && store.servers.get(&self.key).is_none()
    }

    pub fn reconcile(&mut self, context: &mut Context) {
        match self.state {
            State::Idle => self.begin_pass(context),
            State::Writing(_) => self.check_traffic(context),
            State::CleaningUp => {}
        }
        self.advance(context);
    }

    pub fn take_response(&mut self, response: Response, context: &mut Context) {
        match (response, &mut self.state) {
            (Response::Write(step, result), State::Writing(pass)) => {
                let result = result.map(|reply| match (reply, &mut pass.dry_run) {
                    (Reply::Written(update), _) => update(&mut context.store),
                    (Reply::Admission(admission), Some(dry_run)) => dry_run.admission = Some(admission),
                    (Reply::Admission(_) | Reply::Nothing, _) => {}
                });
                pass.batch.finish(step, result);
                self.advance(context);
            }
            (Response::Write(..), _) => {}
            (Response::CleanedUp(results), _) => self.end_clean_up(results, context),
        }
    }

    fn begin_pass(&mut self, context: &mut Context) {
        let (began, key) = (Instant::now(), self.key.clone());
        self.schedule.begin_pass(context.store.replica_count(&key), began);
        let sender = Sender::new(context.writer.clone(), &context.store, &key, self.applied.clone());
        let (Some(sender), Some(mut plan)) = (sender, self.plan(None, context)) else {
            return self.clean_up(context);
        };
        let mut pass = Pass {
            batch: Batch::default(),
            sender: Arc::new(sender),
            began,
            admission: None,
            dry_run: None,
            dry_run_failed: false,
        };

        // A dry run can hang on a webhook, so it waits until no replica has to leave traffic.
        let wanted = plan.wants_dry_run.clone().filter(|_| plan.changes.out_of_traffic.is_empty());
        match (wanted, self.dry_run.take()) {
            (None, _) => {}
            (Some(pod), Some(done)) if done.pod == pod => {
                pass.dry_run_failed = !matches!(done.admission, Some(Admission::Admitted { .. }));
                pass.admission = done.admission;
                plan = self.plan(pass.admission.clone(), context).unwrap_or(plan);
            }
            (Some(pod), _) => {
                pass.batch.add(Write::DryRun(Box::new(pod.clone())));
                pass.dry_run = Some(DryRun { pod, admission: None });
                // Schedule the pass that uses the answer to follow at once. If the answer is slow, this
                // also causes a traffic check.
                self.schedule.note_change(Urgency::Urgent, began);
                self.state = State::Writing(Box::new(pass));
                return;
            }
        }

        self.set_probes_and_timers(&plan, context);
        context.store.set_claims(&key, &plan.changes.replicas);
        self.guard_refusals.retain(|name, _| plan.guards.postponed.contains(name));
        let missing = plan.daemon_set.as_ref().and_then(|_| MissingPods::find(&context.store, &key));
        pass.batch = Batch::new(plan, pass.sender.server.status.as_ref());
        if self.nudges.update(missing, began) {
            pass.batch.add(Write::NudgeDaemonSet);
        }
        self.state = State::Writing(Box::new(pass));
    }

    /// Plans from the writes that have finished so far, as a new leader would, to see if traffic must move.
    fn check_traffic(&mut self, context: &mut Context) {
        let now = Instant::now();
        self.schedule.begin_traffic_check(context.store.replica_count(&self.key), now);
        let State::Writing(pass) = &self.state else { return };
        let uid = context.store.servers.get(&self.key).map(|server| &server.metadata.uid);
        let is_same_server = uid == Some(&pass.sender.server.metadata.uid);
        let plan = is_same_server.then(|| self.plan(pass.admission.clone(), context)).flatten();
        if let Some(plan) = &plan {
            self.set_probes_and_timers(plan, context);
        }
        let State::Writing(pass) = &mut self.state else { return };
        match plan {
            Some(plan) if pass.batch.preempt(&plan.changes) => {
                self.schedule.note_change(Urgency::Urgent, now)
            }
            Some(_) => {}
            None => pass.batch.abandon(),
        }
    }

    fn plan(&self, admission: Option<Admission>, context: &Context) -> Option<Plan> {
        let mut observed = context.store.observed(&self.key, context.policy)?;
        context.store.subtract_claims(&self.key, &mut observed);
        observed.admission = admission;
        observed.guard_refusals = Some(&self.guard_refusals);
        observed.obstacle.clone_from(&self.obstacle);
        context.writer.metrics.passes.inc();
        Some(plan(&observed, Timestamp::now()))
    }

    /// Sets up the probes and timers that show when the plan is out of date.
    fn set_probes_and_timers(&mut self, plan: &Plan, context: &mut Context) {
        context.prober.set_targets(&context.store, &self.key, plan.probe_often);
        self.short_of_room = plan.short_of_room;
        // If another server's write fails, the room that it claimed is free again, and no watch says so.
        if plan.short_of_room && context.store.others_have_claims(&self.key) {
            self.schedule.wake_at(Instant::now() + CLAIM_RECHECK);
        }
        if let Some(wake) = plan.wake {
            let delay = Duration::try_from(wake.duration_since(Timestamp::now())).unwrap_or_default();
            self.schedule.wake_at(Instant::now() + delay.min(LONGEST_SLEEP));
        }
    }

    /// Starts every write that may start, and ends the pass if none is left.
    fn advance(&mut self, context: &mut Context) {
        let State::Writing(pass) = &mut self.state else { return };
        while let Some(step) = pass.batch.next_write() {
            let (key, sender) = (self.key.clone(), pass.sender.clone());
            context.requests.spawn(async move {
                let result = sender.send(&step.write).await;
                (key, Response::Write(step, result))
            });
        }
        if pass.batch.is_done()
            && let State::Writing(pass) = std::mem::replace(&mut self.state, State::Idle)
        {
            self.end_pass(*pass, context);
        }
    }

    fn end_pass(&mut self, pass: Pass, context: &mut Context) {
        let (key, now) = (&self.key, Instant::now());
        let Outcome { failures, refused_guards, abandoned } = pass.batch.into_outcome();
        for (name, message) in refused_guards {
            self.guard_refusals.insert(name, GuardRefusal { message, at: Timestamp::now() });
            self.schedule.note_change(Urgency::Routine, now);
        }
        // A refusal is reported in the status rather than the log, unless the pass was abandoned.
        let is_unreported = |failure: &&Failure| {
            matches!(failure, Failure::Unavailable(_)) || (abandoned && failure.refusal().is_some())
        };
        if let Some(failure) = failures.iter().find(is_unreported) {
            tracing::warn!(server = %key, %failure, "a write failed, and will be tried again");
        }
        if pass.dry_run.is_some() {
            self.dry_run = pass.dry_run;
            return;
        }

        let obstacle = failures.iter().find_map(Failure::refusal).cloned();
        if !abandoned && obstacle != self.obstacle {
            self.obstacle = obstacle;
            self.schedule.note_change(Urgency::Routine, now);
        }
        // A write that got no answer may still take effect, so its claim stands until the next pass.
        if !failures.iter().any(|failure| matches!(failure, Failure::Unavailable(_))) {
            context.store.set_claims(key, &[]);
        }
        self.schedule.end_pass(!failures.is_empty() || pass.dry_run_failed, now);

        let (store, metrics) = (&context.store, &context.writer.metrics);
        if let Some(server) = store.servers.get(key)
            && let Some(status) = &server.status
        {
            let states: Vec<_> =
                store.replicas_of(key, server).filter_map(|replica| replica.status.as_ref()?.state).collect();
            metrics.describe(key, status, &states);
        }
        metrics.pass_time.observe((now - pass.began).as_secs_f64());
    }

    /// The garbage collector removes a deleted server's objects, but not its labels on nodes. It would
    /// leave each guard for its whole grace period.
    fn clean_up(&mut self, context: &mut Context) {
        let key = self.key.clone();
        *self = Self { schedule: std::mem::take(&mut self.schedule), ..Self::new(key.clone()) };
        context.prober.set_targets(&context.store, &key, false);
        context.store.set_claims(&key, &[]);
        context.writer.metrics.forget(&key);

        let label = labels::placement(&key.namespace, &key.name);
        let labelled = context.store.nodes.iter().filter(|(_, node)| node.labels.contains_key(&label));
        let nodes: Vec<_> = labelled.map(|(node, _)| node.name.clone()).collect();
        let guards: Vec<_> = context.store.guards_of(&key).map(PodRef::from).collect();
        if !nodes.is_empty() || !guards.is_empty() {
            self.state = State::CleaningUp;
            let writer = context.writer.clone();
            context.requests.spawn(async move {
                let results = apply::remove_leftovers(&writer, &key, nodes, guards).await;
                (key, Response::CleanedUp(results))
            });
        }
    }

    fn end_clean_up(&mut self, results: Vec<Result<Reply, Failure>>, context: &mut Context) {
        let mut last_failure = None;
        for result in results {
            match result {
                Ok(Reply::Written(update)) => update(&mut context.store),
                Ok(_) => {}
                Err(failure) => last_failure = Some(failure),
            }
        }
        if let Some(failure) = &last_failure {
            tracing::warn!(server = %self.key, %failure, "cannot remove a deleted ModelServer's node label or guard");
        }
        self.schedule.end_pass(last_failure.is_some(), Instant::now());
        self.state = State::Idle;
    }
}
