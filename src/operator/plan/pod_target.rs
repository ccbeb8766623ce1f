//! Which pod the nodes should have: the one that the spec asks for, or the last good one if that failed.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::ResourceExt;

use super::clock::Clock;
use super::facts::Facts;
use super::health::Assessed;
use super::observed::{Observed, Policy};
use super::placement::stuck_replicas;
use super::replica::{HashedPod, Replica, ReplicaCounts};
use super::rollout::Rollout;
use super::trouble::{self, Diagnosis};
use crate::api::{
    Cause, Mode, ModelServer, ModelServerSpec, Phase, PodOptions, PodSettings, PodTarget, RolloutRecord,
    Stall, StaticPolicy, fingerprint, labels, reason,
};
use crate::contract::{Config, FailureReason, Fault};
use crate::source;

/// How long a new pod's warnings are ignored. Its Secret may be applied just after the ModelServer, or the
/// pod network may be slow.
const WARNING_GRACE: Duration = Duration::from_secs(20);
/// A pod that never started is tried again after this long. It did no harm, and what it lacked may exist by
/// now.
const RETRY_AFTER: Duration = Duration::from_secs(120);

pub struct PodChoice {
    /// What the spec asks for.
    pub wanted: PodSettings,
    /// What the nodes are to have now.
    pub target: PodSettings,
    pub target_record: PodTarget,
    /// The last pod that became ready on every healthy node.
    pub settled: Option<PodSettings>,
    pub stall: Option<Stall>,
    /// Why the administrator does not allow the wanted pod.
    pub forbidden: Option<Cause>,
}

impl PodChoice {
    pub fn hashed_target(&self) -> HashedPod<'_> {
        HashedPod { settings: &self.target, hash: &self.target_record.hash }
    }

    /// Whether the pods have finished changing, and have the Secrets that `config` needs. So a stalled
    /// change of pod holds up only the models that depend on it.
    pub fn can_load(&self, config: &Config) -> bool {
        let has_secrets = self.target.mode == Mode::StaticPod
            || credential_secrets(config).is_subset(&self.target.credential_secrets);
        self.settled.as_ref() == Some(&self.target) && has_secrets && self.forbidden.is_none()
    }
}

pub fn choose(
    nodes: &[Assessed],
    observed: &Observed,
    rollout: &Rollout,
    record: &RolloutRecord,
    clock: &Clock,
) -> PodChoice {
    let server = observed.server;
    let settled_config = rollout.settled_config.as_ref();
    let wanted = wanted_pod(&server.spec, rollout, observed.policy);
    // Pods of release 0.1.0 name their user. That alone is no reason to replace them.
    let with_fixed_user = PodSettings { any_user: false, ..wanted.clone() };
    let wanted = if record.settled_pod.as_ref() == Some(&with_fixed_user) { with_fixed_user } else { wanted };
    let namespace = server.namespace().unwrap_or_default();
    let forbidden = check_allowed(&namespace, &server.spec, &wanted, &observed.policy.static_pods).err();

    let relevant_settings = |cause: &Cause| relevant_settings(server, &wanted, settled_config, cause);
    // Another try at the pod would interrupt a rollout of models.
    let models_are_rolling = record.phase == Some(Phase::Spreading)
        || (record.phase == Some(Phase::Canary) && record.draining.is_some());
    let mut stall = record.pod_stall.clone().filter(|stall| {
        let is_retried = !models_are_rolling
            && never_started(&stall.cause)
            && clock.has_passed(stall.since.0, RETRY_AFTER);
        stall.settings == relevant_settings(&stall.cause) && !is_retried
    });

    let mut settled = record.settled_pod.clone();
    if forbidden.is_none() && settled.as_ref() != Some(&wanted) {
        let holders: Vec<_> = nodes.iter().filter(|node| node.current.placed).collect();
        if settled.is_none()
            || settled_config.is_none()
            || all_fail(&holders)
            || has_arrived(&holders, &wanted)
        {
            (settled, stall) = (Some(wanted.clone()), None);
        } else if stall.is_none() {
            let failure = first_failure(&holders, observed, &wanted, record.pod_target.as_ref(), clock);
            stall = failure.map(|cause| Stall {
                settings: relevant_settings(&cause),
                cause,
                since: clock.stamp(),
                memory_limit: None,
                needs_second_replica: false,
            });
        }
    }

    let is_held_back = forbidden.is_some() || stall.is_some();
    let target = settled.as_ref().filter(|_| is_held_back).unwrap_or(&wanted).clone();
    let hash = target.hash();
    let known = record.pod_target.clone().filter(|known| known.hash == hash);
    let target_record = known.unwrap_or_else(|| PodTarget { hash, since: clock.stamp() });
    PodChoice { wanted, target, target_record, settled, stall, forbidden }
}

/// A fingerprint of the settings whose change could mend a pod's failure. A pod that never started is worth
/// another try after any edit. For one that ran and failed, an unrelated edit does not count: it would fail
/// again, and a static pod's node serves nothing during the try.
fn relevant_settings(
    server: &ModelServer,
    pod: &PodSettings,
    settled_config: Option<&Config>,
    cause: &Cause,
) -> String {
    fingerprint(&(
        pod,
        server.metadata.generation.filter(|_| never_started(cause)),
        server.annotations().get(labels::RELOAD),
        settled_config.map(|config| &config.revision),
    ))
}

fn never_started(cause: &Cause) -> bool {
    const REASONS: [&str; 7] = [
        reason::IMAGE_PULL_FAILED,
        reason::POD_CANNOT_START,
        reason::NO_ROOM,
        reason::PORT_TAKEN,
        reason::POD_REFUSED,
        reason::SECRET_MISSING,
        reason::WAITING_FOR_AGENT,
    ];
    REASONS.contains(&cause.reason.as_str()) || cause.is(FailureReason::DiskFailure)
}

fn wanted_pod(spec: &ModelServerSpec, rollout: &Rollout, policy: &Policy) -> PodSettings {
    let PodOptions { labels, annotations, priority_class_name } = spec.pod.clone();
    let shared = PodSettings {
        labels,
        annotations,
        priority_class_name: Some(priority_class_name).filter(|name| !name.is_empty()),
        mode: spec.mode,
        image: policy.image.clone(),
        resources: spec.resources.clone(),
        token_secret: spec.access.token_secret_name.clone(),
        tls_secret: spec.access.tls_secret_name.clone(),
        ..Default::default()
    };
    if spec.mode == Mode::StaticPod {
        return PodSettings { host_port: spec.host_port, ..shared };
    }
    // A new pod starts on the settled revision, so it needs that revision's credentials too. The previous
    // revision's credentials stay during probation, because after a rollback a new pod would have to
    // download it.
    let fallback = rollout.previous_config.iter().filter(|_| rollout.probation.is_some());
    let former: BTreeSet<_> =
        rollout.settled_config.iter().chain(fallback).flat_map(credential_secrets).collect();
    let wanted_secrets =
        spec.models.iter().filter_map(|model| model.credentials_secret_name.clone()).collect();
    PodSettings {
        former_secrets: &former - &wanted_secrets,
        credential_secrets: wanted_secrets,
        image_pull_policy: policy.image_pull_policy.clone(),
        image_pull_secrets: policy.image_pull_secrets.clone(),
        tolerations: spec.tolerations.clone(),
        service_account: spec.service_account_name.clone(),
        any_user: true,
        azure_identity: spec.models.iter().filter(|model| model.workload_identity).any(|model| {
            let check = model.check.as_ref().and_then(|check| check.uri.as_deref());
            let labels = model.labels.as_ref().and_then(|labels| labels.uri.as_deref());
            [Some(model.uri.as_str()), check, labels].into_iter().flatten().any(source::is_in_azure)
        }),
        ..shared
    }
}

fn credential_secrets(config: &Config) -> BTreeSet<String> {
    config.models.iter().filter_map(|model| model.credentials.clone()).collect()
}

fn check_allowed(
    namespace: &str,
    spec: &ModelServerSpec,
    pod: &PodSettings,
    policy: &StaticPolicy,
) -> Result<(), Cause> {
    if pod.mode != Mode::StaticPod {
        return Ok(());
    }
    policy.check_namespace(namespace)?;
    policy.check_port(pod)?;
    policy.check_options(pod)?;
    let credentials = spec.models.iter().map(|model| &model.credentials_secret_name);
    credentials
        .chain([&pod.token_secret, &pod.tls_secret])
        .flatten()
        .try_for_each(|name| policy.check_secret(name))
}

/// With every replica failing there is no good pod to protect, and the new one may be the cure.
fn all_fail(holders: &[&Assessed]) -> bool {
    holders.iter().all(|node| !node.is_ready() && node.trouble.is_some())
}

fn has_arrived(holders: &[&Assessed], pod: &PodSettings) -> bool {
    let (hash, stuck) = (pod.hash(), stuck_replicas(holders.iter().copied()));
    holders.iter().any(|node| node.is_ready_with(&hash))
        && holders
            .iter()
            .all(|node| !node.is_fit() || node.is_ready_with(&hash) || stuck.contains(&node.name()))
}

fn first_failure(
    holders: &[&Assessed],
    observed: &Observed,
    wanted: &PodSettings,
    tried: Option<&PodTarget>,
    clock: &Clock,
) -> Option<Cause> {
    let (hash, diagnosis) = (wanted.hash(), Diagnosis::new(observed, clock));
    let counts = ReplicaCounts::of(holders.iter().map(|node| Replica::unchanged(node)));
    let tried = tried.filter(|tried| tried.hash == hash);
    let failure = |node: &Assessed| {
        if let Some(cause) = node.lacks_room_for(wanted).or_else(|| node.agent_refusal_of(&hash).cloned()) {
            return Some(cause);
        }
        if !counts.has_others(Replica::unchanged(node)) && !fits_beside_old(node, wanted) {
            let message = "the new pod does not fit beside the old, and no other replica would serve meanwhile; \
                           free the node or add a replica";
            return Some(Cause::new(reason::NO_ROOM, message));
        }
        let Some(view) = node.pod_with(&hash) else {
            let tried = tried?;
            return diagnosis.refused(node, tried).filter(|_| clock.has_passed(tried.since.0, WARNING_GRACE));
        };
        let reported = view.probe.report.as_ref().and_then(|report| report.failure.as_ref());
        (reported.filter(|failure| failure.reason.fault() == Fault::Revision))
            .map(|failure| trouble::of_failure(failure, view, &observed.server.spec))
            .or_else(|| trouble::of_pod(view).filter(|cause| cause.reason != reason::NO_ROOM))
            .or_else(|| {
                diagnosis.warned_of(view).filter(|_| clock.has_passed(view.pod.created, WARNING_GRACE))
            })
    };
    (holders.iter().filter(|node| node.is_fit() && !node.down && !node.is_ready_with(&hash)))
        .find_map(|node| Some(failure(node)?.on_node(node.name())))
}

/// A static pod starts after the static pod that it replaces has ended. Any other new pod starts while
/// the old one runs, so the node needs room for both.
pub fn fits_beside_old(node: &Facts, pod: &PodSettings) -> bool {
    let hash = pod.hash();
    let beside = node.live_pods().map(|view| view.pod).filter(|old| {
        old.hash != hash && old.started && (old.mode, pod.mode) != (Mode::StaticPod, Mode::StaticPod)
    });
    let free = beside.fold(node.view.free, |free, old| free - old.footprint);
    pod.resources.footprint().shortfall(free).is_none()
}
