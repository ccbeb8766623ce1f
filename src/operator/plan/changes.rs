//! The writes that take ModelReplicas, nodes and pods from what was observed to what was decided.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::ResourceExt;

use super::clock::Clock;
use super::decision::Decision;
use super::notices::{self, Notice};
use super::observed::{Contact, Observed, PodView, ServerPod};
use super::{peers, replica_status};
use crate::api::{Mode, ModelReplicaSpec, ModelReplicaStatus, RolloutRecord, labels};
use crate::contract::Config;

/// A config reaches its server in a second, and on a large fleet a probe shows that within four more.
const RESEND_AFTER: Duration = Duration::from_secs(6);

/// Every list is empty when all is as it should be.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub into_traffic: Vec<PodRef>,
    pub out_of_traffic: Vec<PodRef>,
    /// Nodes, and whether each should have the placement label.
    pub node_labels: Vec<(String, bool)>,
    /// Those with a notice come first.
    pub replicas: Vec<ReplicaChange>,
    /// Annotations to set, or to remove.
    pub annotations: Vec<(PodRef, BTreeMap<&'static str, Option<String>>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
}

impl From<&ServerPod> for PodRef {
    fn from(pod: &ServerPod) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

#[derive(Debug, PartialEq)]
pub struct ReplicaChange {
    pub name: String,
    pub write: ReplicaWrite,
    pub notice: Option<Notice>,
}

#[derive(Debug, PartialEq)]
pub enum ReplicaWrite {
    Create {
        spec: Box<ModelReplicaSpec>,
        status: Box<ModelReplicaStatus>,
    },
    /// Each part is there only if it differs.
    Update {
        spec: Option<Box<ModelReplicaSpec>>,
        status: Option<Box<ModelReplicaStatus>>,
    },
    Delete,
}

pub fn between(
    observed: &Observed,
    decisions: &[Decision],
    settled: &Config,
    record: &RolloutRecord,
    clock: &Clock,
) -> Changes {
    let mut changes = Changes::default();
    let mut peer_files = peers::introduce(decisions, record);
    let missed_peers = peers::may_have_missed(decisions, &peer_files, clock);
    let mut texts = ConfigTexts::default();
    for decision in decisions {
        let node = decision.node;
        if node.labelled != decision.daemon_pod() {
            changes.node_labels.push((node.name().to_owned(), decision.daemon_pod()));
        }
        let mirror = node.live_pods().find(|view| view.pod.mode == Mode::StaticPod);
        let spec = decision.spec(mirror.and_then(|view| peer_files.remove(view.pod.name.as_str())));
        changes.replicas.extend(replica_change(observed, decision, spec, clock));

        let left_over = node.pods.iter().map(|view| view.pod).filter(|pod| node.is_left_over(pod));
        changes.out_of_traffic.extend(left_over.filter(|pod| pod.in_traffic).map(PodRef::from));
        for view in node.live_pods() {
            let pod = view.pod;
            match (pod.in_traffic, decision.routes_to(pod)) {
                (false, true) => changes.into_traffic.push(pod.into()),
                (true, false) => changes.out_of_traffic.push(pod.into()),
                _ => {}
            }
            if pod.mode == Mode::DaemonSet && decision.daemon_pod() {
                let config =
                    needs_annotation(view, &decision.config, settled).then(|| texts.of(&decision.config));
                let peers =
                    peer_files.get(pod.name.as_str()).and_then(|file| serde_json::to_string(file).ok());
                let mut edits: BTreeMap<_, _> = [
                    (labels::CONFIG, pod.config_annotation.as_deref(), config),
                    (labels::PEERS, pod.peers_annotation.as_deref(), peers.as_deref()),
                ]
                .into_iter()
                .filter(|(_, current, wanted)| current != wanted)
                .map(|(key, _, wanted)| (key, wanted.map(String::from)))
                .collect();
                if edits.contains_key(labels::CONFIG)
                    || has_missed(view, &decision.config, clock)
                    || missed_peers.contains(pod.name.as_str())
                {
                    edits.insert(labels::CONFIG_SENT, Some(clock.now().to_string()));
                }
                if !edits.is_empty() {
                    changes.annotations.push((pod.into(), edits));
                }
            }
        }
    }

    let nodes: BTreeSet<&str> = decisions.iter().map(|decision| decision.node.name()).collect();
    for replica in observed.replicas.iter().filter(|replica| !nodes.contains(replica.spec.node.as_str())) {
        changes.replicas.push(ReplicaChange {
            name: replica.name_any(),
            write: ReplicaWrite::Delete,
            notice: None,
        });
    }
    changes.replicas.sort_by_key(|change| change.notice.is_none());
    changes
}

/// Whether a pod needs its config in an annotation. A new pod reads the ConfigMap. Once a pod has had the
/// annotation it keeps it, because the kubelet may take a minute to show it a new ConfigMap, and the stale
/// one would bring an old model back.
fn needs_annotation(view: &PodView, config: &Config, settled: &Config) -> bool {
    let mounted =
        view.probe.report.as_ref().map(|report| report.base_revision.as_deref().unwrap_or_default());
    view.pod.config_annotation.is_some()
        || config != settled
        || mounted.is_some_and(|revision| revision != settled.revision)
}

/// A busy kubelet can project the annotations as they were before a change, and mends that only at its
/// next sync, a minute later. Any further change to the pod makes it sync at once.
fn has_missed(view: &PodView, config: &Config, clock: &Clock) -> bool {
    let (Some(sent), Some(report), Contact::Answering) =
        (view.pod.config_sent, &view.probe.report, view.probe.contact)
    else {
        return false;
    };
    let revision = &config.revision;
    let has_it = config.models.is_empty()
        || report.serving.as_ref().is_some_and(|serving| serving.revision == *revision)
        || report.progress.as_ref().is_some_and(|progress| progress.revision == *revision)
        || report
            .failure
            .as_ref()
            .is_some_and(|failure| (&failure.revision, failure.attempt) == (revision, config.attempt));
    !has_it && clock.has_passed(sent, RESEND_AFTER)
}

/// Configs as JSON. A fleet's pods share a few, so each is serialized once.
#[derive(Default)]
struct ConfigTexts<'a>(Vec<(&'a Config, String)>);

impl<'a> ConfigTexts<'a> {
    fn of(&mut self, config: &'a Config) -> &str {
        let index = self.0.iter().position(|(known, _)| *known == config).unwrap_or_else(|| {
            self.0.push((config, serde_json::to_string(config).expect("a config has only string keys")));
            self.0.len() - 1
        });
        &self.0[index].1
    }
}

fn replica_change(
    observed: &Observed,
    decision: &Decision,
    spec: ModelReplicaSpec,
    clock: &Clock,
) -> Option<ReplicaChange> {
    let node = decision.node;
    let is_wanted = decision.is_placed() || (node.quarantine.is_some() && node.matches_selector);
    let status = replica_status::describe(decision, clock);
    let write = match (node.resource, is_wanted) {
        (None, false) => return None,
        (Some(_), false) => ReplicaWrite::Delete,
        (None, true) => ReplicaWrite::Create { spec: Box::new(spec), status: Box::new(status) },
        (Some(known), true) => {
            let known_status =
                known.status.clone().map(|status| ModelReplicaStatus { agent: None, ..status });
            let spec = (known.spec != spec).then(|| Box::new(spec));
            let status = (known_status.as_ref() != Some(&status)).then(|| Box::new(status));
            if spec.is_none() && status.is_none() {
                return None;
            }
            ReplicaWrite::Update { spec, status }
        }
    };
    let notice = notices::of_replica(decision, observed.server.spec.replicas.is_some());
    Some(ReplicaChange { name: node.current.object_name(), write, notice })
}
