//! What happens without the operator: the DaemonSet's controller, the agents, the kubelets and the servers.

use std::net::SocketAddr;

use jiff::SignedDuration;

use super::server::{Process, Surroundings};
use super::world::{NAME, Pod, World};
use crate::api::{AgentStatus, Cause, Mode, PodSettings, labels, reason};
use crate::contract::{self, Config};
use crate::operator::plan::observed::{Crash, ServerPod};

pub const BAD_IMAGE: &str = "no-such-image";
/// Its server has contract version 0.
pub const OLD_IMAGE: &str = "v0";
/// An image that knows rollouts' gates, and no tasks.
pub const IMAGE_BEFORE_TASKS: &str = "v0.5";
const NODE_GRACE: SignedDuration = SignedDuration::from_secs(40);
const DRAIN: SignedDuration = SignedDuration::from_secs(3);

impl World {
    pub(super) fn run_kubernetes(&mut self) {
        for index in 0..self.hosts.len() {
            self.run_node_controller(index);
            if !self.daemon_set_controller_stuck {
                self.run_daemon_set_controller(index);
            }
            if self.hosts[index].off_since.is_none() {
                self.run_agent(index);
                self.run_kubelet(index);
                self.guards.run_kubelet(&self.hosts[index].node.name, self.now);
            }
        }
    }

    fn run_node_controller(&mut self, index: usize) {
        let name = self.hosts[index].node.name.clone();
        match self.hosts[index].off_since {
            None => self.set_condition(&name, "Ready", "True"),
            Some(since) if self.now >= since + NODE_GRACE => {
                self.set_condition(&name, "Ready", "Unknown");
                self.pods
                    .iter_mut()
                    .filter(|pod| pod.view.node == name)
                    .for_each(|pod| pod.view.ready = false);
            }
            Some(_) => {}
        }
    }

    /// With `maxSurge: 1` and `maxUnavailable: 0`.
    fn run_daemon_set_controller(&mut self, index: usize) {
        let node = self.hosts[index].node.clone();
        let template =
            self.daemon_set.clone().filter(|_| node.labels.contains_key(&labels::placement("", NAME)));
        let hash = self.daemon_set.as_ref().map(PodSettings::hash).unwrap_or_default();
        let live = |pod: &&Pod| pod.view.mode == Mode::DaemonSet && !pod.view.terminating;
        let on = |name: &str, new: bool| {
            self.pods.iter().filter(live).find(|pod| pod.view.node == name && (pod.view.hash == hash) == new)
        };
        let surging = self.hosts.iter().any(|host| {
            on(&host.node.name, false).is_some()
                && on(&host.node.name, true).is_some_and(|pod| !pod.view.ready)
        });
        let (old, new) =
            (on(&node.name, false).map(|pod| pod.view.ready), on(&node.name, true).map(|pod| pod.view.ready));
        let now = self.now;
        for pod in
            self.pods.iter_mut().filter(|pod| pod.view.mode == Mode::DaemonSet && pod.view.node == node.name)
        {
            let is_old = pod.view.hash != hash;
            if template.is_none() || (is_old && (new == Some(true) || !pod.view.ready)) {
                pod.terminate(now);
            }
        }
        if let Some(template) =
            template.filter(|_| new.is_none() && (old != Some(true) || !surging) && node.is_ready())
        {
            self.create_pod(&node.name, &template);
        }
    }

    fn run_agent(&mut self, index: usize) {
        let (node, now) = (self.hosts[index].node.name.clone(), self.now);
        let disk_full = self.hosts[index].disk_full;
        let replica = self.replicas.values_mut().find(|replica| replica.spec.node == node);
        let wanted = replica.and_then(|replica| {
            let pod = replica.spec.static_pod.clone();
            let agent = AgentStatus {
                image: self.policy.image.clone(),
                pod_hash: pod.as_ref().map(PodSettings::hash),
                refusal: (disk_full && pod.is_some()).then(|| Cause::new("DiskFailure", "the disk is full")),
                contract_version: self.agent_contract_version,
            };
            replica.status.get_or_insert_default().agent = Some(agent);
            pod
        });
        match self.pods.iter_mut().find(|pod| pod.view.mode == Mode::StaticPod && pod.view.node == node) {
            _ if disk_full && wanted.is_some() => {}
            Some(pod) if wanted.as_ref() != Some(&pod.settings) => pod.terminate(now),
            Some(_) => {}
            None => wanted.into_iter().for_each(|settings| self.create_pod(&node, &settings)),
        }
    }

    fn create_pod(&mut self, node: &str, settings: &PodSettings) {
        self.pods_made += 1;
        let name = format!("pod-{}", self.pods_made);
        let view = ServerPod {
            uid: name.clone(),
            identity: name.clone(),
            node: node.into(),
            mode: settings.mode,
            hash: settings.hash(),
            footprint: settings.resources.footprint(),
            created: self.now,
            in_traffic: true,
            status_address: Some(SocketAddr::from(([192, 0, 2, 1], self.pods_made))),
            name,
            ..Default::default()
        };
        let (settings, mounted) = (settings.clone(), self.config_map.clone().unwrap_or_default());
        self.pods.push(Pod {
            view,
            settings,
            mounted,
            projected: None,
            refuses_readers: false,
            process: Process::default(),
            probe: Default::default(),
            ends: None,
        });
    }

    fn run_kubelet(&mut self, index: usize) {
        let (host, now) = (&self.hosts[index], self.now);
        let around = Surroundings {
            disk_full: host.disk_full,
            source_down: self.source_down,
            peer_refuses: self.pods.iter().any(|pod| pod.refuses_readers),
            source_edition: self.source_edition,
            memory_limit: None,
            has_sample: !host.called.is_empty(),
            rare_inputs: host.rare_inputs,
        };
        self.pods.retain(|pod| pod.view.node != host.node.name || pod.ends.is_none_or(|end| now < end));
        let spec =
            self.replicas.values().map(|replica| &replica.spec).find(|spec| spec.node == host.node.name);
        let mut free = host.node.allocatable;
        for pod in
            self.pods.iter_mut().filter(|pod| pod.view.node == host.node.name && pod.view.created < now)
        {
            let no_room = pod.view.footprint.shortfall(free).map(|why| Cause::new(reason::NO_ROOM, why));
            let no_image = (pod.settings.image == BAD_IMAGE)
                .then(|| Cause::new(reason::IMAGE_PULL_FAILED, "no such image"));
            pod.view.blocked = no_room.or(no_image).filter(|_| !pod.view.started);
            if pod.view.blocked.is_some() {
                continue;
            }
            free = free - pod.view.footprint;
            pod.view.started = true;
            if host.crash_loop {
                pod.view.ready = false;
                continue;
            }
            let (config, in_traffic) = match (pod.view.mode, &pod.projected) {
                (Mode::StaticPod, _) => {
                    if !host.disk_full {
                        pod.mounted = spec.map(|spec| spec.config.clone()).unwrap_or_default();
                    }
                    (pod.mounted.clone(), spec.is_some_and(|spec| spec.traffic))
                }
                (_, Some(text)) => (serde_json::from_str::<Config>(text).unwrap(), pod.view.in_traffic),
                (_, None) => (pod.mounted.clone(), pod.view.in_traffic),
            };
            let status = &mut pod.process.status;
            (status.base_revision, status.in_traffic) = (Some(pod.mounted.revision.clone()), in_traffic);
            status.peer_key = Some(pod.view.name.clone());
            status.contract_version = match pod.settings.image.as_str() {
                OLD_IMAGE => 0,
                IMAGE_BEFORE_TASKS => 1,
                _ => contract::VERSION,
            };
            let around = Surroundings { memory_limit: pod.settings.resources.memory_limit(), ..around };
            if pod.process.step(&config, around).is_err() {
                pod.view.crash = Some(Crash {
                    cause: Cause::new(reason::OOM_KILLED, "the server was OOMKilled"),
                    at: now,
                });
                pod.process.restart();
            }
            pod.view.ready = pod.process.status.serving.is_some();
        }
    }
}

impl Pod {
    /// A mirror pod shows no sign that its pod is ending.
    pub fn terminate(&mut self, now: jiff::Timestamp) {
        self.view.terminating = self.view.mode == Mode::DaemonSet;
        self.ends.get_or_insert(now + DRAIN);
    }
}
