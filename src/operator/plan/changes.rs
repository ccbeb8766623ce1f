//! The writes that take ModelReplicas, nodes and pods from what was observed to what was decided.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::notices::{self, Notice};
use super::observed::{Observed, PodView};
use super::slot::{Cover, Slot};
use super::{peers, replica_status, traffic};
use crate::api::{Mode, ModelReplicaSpec, ModelReplicaStatus, labels};
use crate::contract::Config;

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

pub fn between(observed: &Observed, slots: &mut [Slot], settled: &Config) -> Changes {
    let mut changes = Changes::default();
    let (mut peer_files, cover) = (peers::introduce(slots), Cover::of(slots));
    for slot in slots.iter_mut() {
        let mirror = slot.live_pods().find(|view| view.pod.mode == Mode::StaticPod);
        slot.next.peers = mirror.and_then(|view| peer_files.remove(view.pod.name.as_str()));
        if slot.labelled != slot.next.daemon_pod {
            changes.node_labels.push((slot.name().to_owned(), slot.next.daemon_pod));
        }
        changes.replicas.extend(replica_change(observed, slot));

        for view in slot.live_pods() {
            let pod = view.pod;
            let reference = || PodRef { name: pod.name.clone(), uid: pod.uid.clone() };
            match (pod.in_traffic, traffic::belongs_in_service(pod, slot, cover)) {
                (false, true) => changes.into_traffic.push(reference()),
                (true, false) => changes.out_of_traffic.push(reference()),
                _ => {}
            }
            if pod.mode == Mode::DaemonSet && slot.next.daemon_pod {
                let peers =
                    peer_files.get(pod.name.as_str()).and_then(|file| serde_json::to_string(file).ok());
                let edits: BTreeMap<_, _> = [
                    (
                        labels::CONFIG,
                        &pod.config_annotation,
                        config_annotation(view, &slot.next.config, settled),
                    ),
                    (labels::PEERS, &pod.peers_annotation, peers),
                ]
                .into_iter()
                .filter_map(|(key, current, wanted)| (*current != wanted).then_some((key, wanted)))
                .collect();
                if !edits.is_empty() {
                    changes.annotations.push((reference(), edits));
                }
            }
        }
    }

    let nodes: BTreeSet<&str> = slots.iter().map(Slot::name).collect();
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

/// A pod is born reading the ConfigMap. Once it has had an annotation it keeps one, since the
/// kubelet may take a minute to show it a new ConfigMap, and the old one would bring an old model back.
fn config_annotation(view: &PodView, config: &Config, settled: &Config) -> Option<String> {
    let base = view.probe.report.as_ref().map(|report| report.base_revision.as_deref().unwrap_or_default());
    let config_map_will_do = view.pod.config_annotation.is_none()
        && config == settled
        && base.is_none_or(|base| base == settled.revision);
    serde_json::to_string(config).ok().filter(|_| !config_map_will_do)
}

fn replica_change(observed: &Observed, slot: &Slot) -> Option<ReplicaChange> {
    let wanted = slot.next.placed || (slot.quarantine.is_some() && slot.matches_selector);
    let status = replica_status::describe(slot);
    let write = if wanted && slot.replica.is_none() {
        ReplicaWrite::Create { spec: Box::new(slot.next.clone()), status: Box::new(status) }
    } else if wanted {
        let known = slot.status().cloned().map(|known| ModelReplicaStatus { agent: None, ..known });
        let spec = (slot.replica.map(|replica| &replica.spec) != Some(&slot.next))
            .then(|| Box::new(slot.next.clone()));
        let status = (known.as_ref() != Some(&status)).then(|| Box::new(status));
        if spec.is_none() && status.is_none() {
            return None;
        }
        ReplicaWrite::Update { spec, status }
    } else {
        slot.replica.map(|_| ReplicaWrite::Delete)?
    };
    let notice = notices::of_replica(slot, observed.server.spec.replicas.is_some());
    Some(ReplicaChange { name: slot.next.object_name(), write, notice })
}
