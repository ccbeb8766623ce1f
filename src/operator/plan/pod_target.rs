//! Which pod the nodes should have: the one that the spec asks for, or the last good one if that failed.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::ResourceExt;

use super::clock::Clock;
use super::observed::{Observed, Policy};
use super::placement::stuck_replicas;
use super::slot::{Cover, Slot};
use super::trouble;
use crate::api::{
    Cause, Mode, ModelServerSpec, PodSettings, PodTarget, RolloutRecord, Stall, StaticPolicy, fingerprint,
    labels, reason,
};
use crate::contract::{Config, FailureReason, Fault};

/// A Secret applied just after its ModelServer, or a slow pod network, gets this long.
const WARNING_GRACE: Duration = Duration::from_secs(20);
/// A pod that never started did no harm, and what it lacked may have come since.
const RETRY_AFTER: Duration = Duration::from_secs(120);

pub struct PodChoice {
    pub wanted: PodSettings,
    pub target: PodSettings,
    /// Why the administrator does not allow the wanted pod.
    pub forbidden: Option<Cause>,
}

pub fn choose(
    slots: &[Slot],
    observed: &Observed,
    settled: Option<&Config>,
    record: &mut RolloutRecord,
    clock: &Clock,
) -> PodChoice {
    let server = observed.server;
    let wanted = wanted_pod(&server.spec, settled, observed.policy);
    let forbidden = check_allowed(
        &server.namespace().unwrap_or_default(),
        &server.spec,
        &wanted,
        &observed.policy.static_pods,
    )
    .err();
    let attempt = fingerprint(&(
        &wanted,
        server.metadata.generation,
        server.annotations().get(labels::RELOAD),
        settled.map(|config| &config.revision),
    ));
    // Another try at the pod would put an end to a rollout of models.
    let is_busy = record
        .trial
        .as_ref()
        .is_some_and(|trial| trial.stall.is_none() && (!trial.pins.is_empty() || record.turn.is_some()));
    record.pod_stall.take_if(|stall| {
        let harmless = [
            reason::IMAGE_PULL_FAILED,
            reason::POD_CANNOT_START,
            reason::NO_ROOM,
            reason::PORT_TAKEN,
            reason::POD_REFUSED,
            reason::SECRET_MISSING,
            reason::WAITING_FOR_AGENT,
            &FailureReason::DiskFailure.to_string(),
        ];
        stall.attempt != attempt
            || (!is_busy
                && harmless.contains(&stall.cause.reason.as_str())
                && clock.has_passed(stall.since.0, RETRY_AFTER))
    });

    if forbidden.is_none() && record.settled_pod.as_ref() != Some(&wanted) {
        if record.settled_pod.is_none()
            || settled.is_none()
            || nothing_serves(slots)
            || has_arrived(slots, &wanted)
        {
            record.settled_pod = Some(wanted.clone());
            record.pod_stall = None;
        } else if record.pod_stall.is_none() {
            let failure = first_failure(slots, observed, &wanted, record.pod_target.as_ref(), clock);
            record.pod_stall = failure.map(|cause| Stall { attempt, cause, since: clock.stamp() });
        }
    }

    let held_back = forbidden.is_some() || record.pod_stall.is_some();
    let target = record.settled_pod.as_ref().filter(|_| held_back).unwrap_or(&wanted).clone();
    let hash = target.hash();
    if record.pod_target.as_ref().is_none_or(|known| known.hash != hash) {
        record.pod_target = Some(PodTarget { hash, since: clock.stamp() });
    }
    PodChoice { wanted, target, forbidden }
}

fn wanted_pod(spec: &ModelServerSpec, settled: Option<&Config>, policy: &Policy) -> PodSettings {
    let shared = PodSettings {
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
    // A new pod starts on the settled revision, so it needs that one's credentials too.
    let wanted_secrets =
        spec.models.iter().filter_map(|model| model.credentials_secret_name.clone()).collect();
    PodSettings {
        former_secrets: &settled.map(credential_secrets).unwrap_or_default() - &wanted_secrets,
        credential_secrets: wanted_secrets,
        image_pull_policy: policy.image_pull_policy.clone(),
        image_pull_secrets: policy.image_pull_secrets.clone(),
        tolerations: spec.tolerations.clone(),
        service_account: spec.service_account_name.clone(),
        azure_identity: spec
            .models
            .iter()
            .any(|model| model.workload_identity && model.uri.to_ascii_lowercase().starts_with("az:")),
        ..shared
    }
}

pub fn credential_secrets(config: &Config) -> BTreeSet<String> {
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
    let credentials = spec.models.iter().map(|model| &model.credentials_secret_name);
    credentials
        .chain([&pod.token_secret, &pod.tls_secret])
        .flatten()
        .try_for_each(|name| policy.check_secret(name))
}

/// With every replica failing there is no good pod to protect, and the new one may be the cure.
fn nothing_serves(slots: &[Slot]) -> bool {
    slots.iter().filter(|slot| slot.next.placed).all(|slot| !slot.is_up() && slot.trouble.is_some())
}

fn has_arrived(slots: &[Slot], pod: &PodSettings) -> bool {
    let (hash, stuck) = (pod.hash(), stuck_replicas(slots));
    slots.iter().any(|slot| slot.is_ready_with(&hash))
        && (slots.iter().enumerate())
            .all(|(index, slot)| !slot.is_good() || slot.is_ready_with(&hash) || stuck.contains(&index))
}

fn first_failure(
    slots: &[Slot],
    observed: &Observed,
    wanted: &PodSettings,
    tried: Option<&PodTarget>,
    clock: &Clock,
) -> Option<Cause> {
    let (hash, cover) = (wanted.hash(), Cover::of(slots));
    let tried = tried.filter(|tried| tried.hash == hash);
    let failure = |slot: &Slot| {
        if let Some(cause) = slot.lacks_room_for(wanted).or_else(|| trouble::agent_refusal(slot, &hash)) {
            return Some(cause);
        }
        if !fits_beside_old(slot, wanted) && !cover.has_others(slot) {
            let message = "the new pod does not fit beside the old, and no other replica would serve meanwhile; \
                           free the node or add a replica";
            return Some(Cause::new(reason::NO_ROOM, message));
        }
        let Some(view) = slot.pod_with(&hash) else {
            let tried = tried?;
            return trouble::never_created(slot, observed, tried)
                .filter(|_| clock.has_passed(tried.since.0, WARNING_GRACE));
        };
        let reported = view.probe.report.as_ref().and_then(|report| report.failure.as_ref());
        (reported.filter(|failure| failure.reason.fault() == Fault::Revision))
            .map(|failure| trouble::of_failure(failure, view, &observed.server.spec))
            .or_else(|| trouble::of_pod(view).filter(|cause| cause.reason != reason::NO_ROOM))
            .or_else(|| {
                trouble::warned_of(view, observed)
                    .filter(|_| clock.has_passed(view.pod.created, WARNING_GRACE))
            })
    };
    (slots.iter().filter(|slot| slot.is_good() && !slot.dead && !slot.is_ready_with(&hash)))
        .find_map(|slot| Some(failure(slot)?.on_node(slot.name())))
}

/// One static pod replaces another in turn. Any other new pod starts while the old one runs.
pub fn fits_beside_old(slot: &Slot, pod: &PodSettings) -> bool {
    let hash = pod.hash();
    let beside = slot.live_pods().map(|view| view.pod).filter(|old| {
        old.hash != hash && old.started && (old.mode, pod.mode) != (Mode::StaticPod, Mode::StaticPod)
    });
    let free = beside.fold(slot.view.free, |free, old| free - old.footprint);
    pod.resources.footprint().shortfall(free).is_none()
}
