//! The operator's writes, in the order and with the limits of the real applier, made on the simulated cluster.

use super::world::{NAME, World};
use crate::api::{Cause, ModelReplica, labels, reason};
use crate::contract::Peers;
use crate::operator::apply::{Batch, Failure, Write};
use crate::operator::plan::Plan;
use crate::operator::plan::observed::{GuardRefusal, ServerPod};

#[derive(Clone, Copy, PartialEq)]
pub enum Applied {
    Whole,
    /// Some writes failed, or were left for the next plan.
    InPart,
    OperatorDied,
}

impl World {
    pub(super) fn apply(&mut self, plan: Plan) -> Applied {
        let planned =
            [plan.changes.replicas.len(), plan.changes.annotations.len(), plan.changes.node_labels.len()];
        self.guards.refusals.retain(|name, _| plan.guards.postponed.contains(name));
        let (mut batch, mut made) = (Batch::new(plan, self.server.status.as_ref()), 0);
        while let Some(step) = batch.next_write() {
            let mut result = Ok(());
            if self.would_change_something(&step.write) {
                if self.writes_left == Some(0) {
                    return Applied::OperatorDied;
                }
                self.writes_left = self.writes_left.map(|left| left - 1);
                self.writes += 1;
                made += 1;
                if self.failing_writes & 1 == 1 {
                    result = Err(Failure::Unavailable("the API server is busy".into()));
                }
                self.failing_writes >>= 1;
            }
            if let (Write::CreateGuard(_), Some(message)) = (&step.write, self.guards.refused_with) {
                result = Err(Failure::Refused(Cause::new(reason::WRITE_REFUSED, message)));
            }
            if result.is_ok() {
                self.write(step.write.clone());
            }
            batch.finish(step, result);
        }
        assert!(batch.is_done());
        let outcome = batch.into_outcome();
        for (name, message) in outcome.refused_guards {
            self.guards.refusals.insert(name, GuardRefusal { message, at: self.now });
        }
        let is_whole = outcome.failures.is_empty() && made >= planned.iter().sum::<usize>();
        if is_whole { Applied::Whole } else { Applied::InPart }
    }

    fn would_change_something(&self, write: &Write) -> bool {
        match write {
            Write::ConfigMap(config, revisions) => {
                self.config_map.as_ref() != Some(config) || self.revisions != **revisions
            }
            Write::DaemonSet(pod) => self.daemon_set.as_ref() != pod.as_deref(),
            Write::Service(_) | Write::Event(_) => false,
            _ => true,
        }
    }

    fn pod(&mut self, name: &str) -> &mut ServerPod {
        &mut self.pods.iter_mut().find(|pod| pod.view.name == name).unwrap().view
    }

    fn write(&mut self, write: Write) {
        match write {
            Write::Traffic { pod, on } => self.pod(&pod.name).in_traffic = on,
            Write::Status(status) => self.server.status = Some(*status),
            Write::ConfigMap(config, revisions) => {
                (self.config_map, self.revisions) = (Some(*config), *revisions)
            }
            Write::DaemonSet(pod) => self.daemon_set = pod.map(|pod| *pod),
            Write::ReplicaSpec { name, spec } => {
                let new = ModelReplica::new(&name, Default::default());
                self.replicas.entry(name).or_insert(new).spec = *spec;
            }
            Write::ReplicaStatus { name, mut status } => {
                let known = &mut self.replicas.get_mut(&name).unwrap().status;
                status.agent = known.take().and_then(|known| known.agent);
                *known = Some(*status);
            }
            Write::DeleteReplica { name } => drop(self.replicas.remove(&name)),
            Write::NodeLabel { node, wanted } => {
                let (all, label) = (&mut self.host(&node).node.labels, labels::placement("", NAME));
                drop(if wanted { all.insert(label, String::new()) } else { all.remove(&label) });
            }
            Write::Annotations { pod, edits } => {
                let is_missed =
                    edits.contains_key(labels::CONFIG) && std::mem::take(&mut self.kubelet_misses_a_change);
                let pod = self.pods.iter_mut().find(|known| known.view.name == pod.name).unwrap();
                let peers =
                    edits.get(labels::PEERS).and_then(|text| serde_json::from_str(text.as_ref()?).ok());
                pod.refuses_readers =
                    self.kubelets_miss_readers && peers.is_some_and(|peers: Peers| !peers.readers.is_empty());
                for (key, value) in edits {
                    match key {
                        labels::CONFIG => pod.view.config_annotation = value,
                        labels::CONFIG_SENT => pod.view.config_sent = value.map(|time| time.parse().unwrap()),
                        _ => pod.view.peers_annotation = value,
                    }
                }
                if !is_missed {
                    pod.projected.clone_from(&pod.view.config_annotation);
                }
            }
            Write::Event(notice) => self.notices.push(notice),
            Write::CreateGuard(guard) => self.guards.create(*guard, self.now),
            Write::RemoveGuard(guard) => self.remove_guard(&guard.uid),
            Write::Service(_) | Write::DryRun(_) | Write::NudgeDaemonSet => {}
        }
    }
}
