//! What the store keeps of pods: the resources and ports that any pod takes, and the state of a server's
//! pods.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec, PodStatus};
use kube::ResourceExt;

use super::guard::guard_pod;
use super::{Affected, Key, Store, Table, Watched};
use crate::api::pod::{CONTAINER_NAME, STATUS_PORT_NAME};
use crate::api::{Cause, Footprint, Mode, labels, platform, reason};
use crate::operator::plan::observed::{Crash, GuardPod, ServerPod, abridged};

/// Its value is the UID of the static pod that the mirror stands for.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const KILLED: i32 = 128 + libc::SIGKILL;

#[derive(Debug, PartialEq)]
pub struct PodRecord {
    pub node: String,
    pub footprint: Footprint,
    pub host_ports: Vec<i32>,
    /// The ModelServer's name and the pod's state.
    pub of_server: Option<Box<(String, ServerPod)>>,
    /// The same, for a guard.
    pub guard: Option<Box<(String, GuardPod)>>,
}

impl Watched for Pod {
    type Row = PodRecord;

    fn into_row(self) -> Option<PodRecord> {
        let spec = self.spec.as_ref()?;
        let failed = self.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"));
        let footprint = if failed { Footprint::default() } else { footprint(spec) };
        let of_server = server_pod(&self, spec, footprint).map(Box::new);
        let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        let ports =
            ports.filter(|port| !failed && port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
        Some(PodRecord {
            node: spec.node_name.clone().or_else(|| Some(of_server.as_ref()?.1.node.clone()))?,
            footprint,
            host_ports: ports.filter_map(|port| port.host_port).collect(),
            guard: guard_pod(&self).map(Box::new),
            of_server,
        })
    }

    fn table(store: &mut Store) -> &mut Table<PodRecord> {
        &mut store.pods
    }

    fn note_change(key: &Key, record: &PodRecord, affected: &mut Affected) {
        affected.room = true;
        let server = record.of_server.as_deref().map(|(server, _)| server);
        let server = server.or(record.guard.as_deref().map(|(server, _)| server));
        affected.servers.extend(server.map(|server| Key::new(&key.namespace, server)));
    }
}

/// A pod's requests as the scheduler counts them: sidecars run beside the containers, and other init
/// containers run before them.
fn footprint(spec: &PodSpec) -> Footprint {
    let request =
        |container: &Container| Footprint::of(container.resources.as_ref().and_then(|r| r.requests.as_ref()));
    let (mut running, mut peak) = (Footprint::default(), Footprint::default());
    for container in spec.init_containers.iter().flatten() {
        peak = peak.max(running + request(container));
        if container.restart_policy.as_deref() == Some("Always") {
            running = running + request(container);
        }
    }
    let running = spec.containers.iter().fold(running, |sum, container| sum + request(container));
    Footprint { pods: 1, ..running.max(peak) + Footprint::of(spec.overhead.as_ref()) }
}

fn server_pod(pod: &Pod, spec: &PodSpec, footprint: Footprint) -> Option<(String, ServerPod)> {
    let server = pod.labels().get(labels::SERVER)?;
    let hash = pod.labels().get(labels::POD_HASH)?.clone();
    let (mode, identity) = match pod.annotations().get(MIRROR_ANNOTATION) {
        Some(static_uid) => (Mode::StaticPod, static_uid.clone()),
        None => {
            pod.owner_references().iter().find(|owner| owner.kind == "DaemonSet" && owner.name == *server)?;
            (Mode::DaemonSet, pod.uid()?)
        }
    };
    let no_status = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let container =
        status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER_NAME);
    let state = container.and_then(|container| container.state.as_ref());
    let view = ServerPod {
        name: pod.name_any(),
        uid: pod.uid()?,
        node: spec.node_name.clone().or_else(|| node_in_affinity(spec))?,
        created: pod.creation_timestamp()?.0,
        terminating: pod.metadata.deletion_timestamp.is_some(),
        started: state.is_some_and(|state| state.running.is_some() || state.terminated.is_some())
            || container
                .is_some_and(|container| container.restart_count > 0 || last_end(container).is_some()),
        ready: status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
        status_address: status_address(spec, status),
        in_traffic: pod.labels().get(labels::TRAFFIC).is_some_and(|value| value == labels::TRAFFIC_ON),
        config_annotation: pod.annotations().get(labels::CONFIG).cloned(),
        config_sent: pod.annotations().get(labels::CONFIG_SENT).and_then(|time| time.parse().ok()),
        peers_annotation: pod.annotations().get(labels::PEERS).cloned(),
        blocked: blocked(status, container, mode),
        crash: container.and_then(|container| crash(container, spec)),
        owner: pod.annotations().get(labels::OWNER).cloned(),
        identity,
        mode,
        hash,
        footprint,
    };
    Some((server.clone(), view))
}

/// Until it is scheduled, a DaemonSet's pod names its node only in its affinity.
fn node_in_affinity(spec: &PodSpec) -> Option<String> {
    let required = spec
        .affinity
        .as_ref()?
        .node_affinity
        .as_ref()?
        .required_during_scheduling_ignored_during_execution
        .as_ref()?;
    required.node_selector_terms.first()?.match_fields.as_ref()?.first()?.values.as_ref()?.first().cloned()
}

fn status_address(spec: &PodSpec, status: &PodStatus) -> Option<SocketAddr> {
    let container = spec.containers.iter().find(|container| container.name == CONTAINER_NAME)?;
    let port =
        container.ports.as_ref()?.iter().find(|port| port.name.as_deref() == Some(STATUS_PORT_NAME))?;
    Some(SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, port.container_port.try_into().ok()?))
}

pub(super) fn blocked(status: &PodStatus, container: Option<&ContainerStatus>, mode: Mode) -> Option<Cause> {
    let because = |reason, lead: &str, message: &Option<String>| {
        let message = format!("{lead}: {}", message.as_deref().unwrap_or("no reason given"));
        Some(Cause::new(reason, abridged(platform::with_remedy(message))))
    };
    if status.phase.as_deref() == Some("Failed") {
        return because(reason::POD_CANNOT_START, "the kubelet ended the pod", &status.message);
    }
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unschedulable) = conditions.find(|c| c.reason.as_deref() == Some("Unschedulable")) {
        return because(reason::NO_ROOM, "the pod cannot be scheduled", &unschedulable.message);
    }
    let container = container?;
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            let mut lead = format!("cannot pull the image {}", container.image);
            if mode == Mode::StaticPod {
                lead = format!("{lead} ({})", platform::STATIC_POD_PULL_REMEDY);
            }
            because(reason::IMAGE_PULL_FAILED, &lead, &waiting.message)
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            because(reason::POD_CANNOT_START, "the container cannot start", &waiting.message)
        }
        _ => None,
    }
}

fn last_end(container: &ContainerStatus) -> Option<&k8s_openapi::api::core::v1::ContainerStateTerminated> {
    [&container.state, &container.last_state]
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())
}

fn crash(container: &ContainerStatus, spec: &PodSpec) -> Option<Crash> {
    let end = last_end(container)?;
    let limit =
        spec.containers.first().and_then(|first| first.resources.as_ref()?.limits.as_ref()?.get("memory"));
    let cause = match (end.reason.as_deref(), limit) {
        // The container was lost with its node.
        (Some("Unknown" | "ContainerStatusUnknown"), _) => return None,
        // A SIGKILL counts too, because the container runtime can miss the kernel's OOM notice when the
        // process ends at the same moment.
        (why, Some(limit)) if why == Some("OOMKilled") || end.exit_code == KILLED => Cause::new(
            reason::OOM_KILLED,
            format!(
                "the server was {} at its memory limit of {}; raise resources.limits.memory",
                if why == Some("OOMKilled") { "OOMKilled" } else { "killed, most likely" },
                limit.0
            ),
        ),
        (Some("OOMKilled"), None) => {
            Cause::new(reason::OOM_KILLED, "the server was OOMKilled as its node ran out of memory")
        }
        _ if end.exit_code == 0 => return None,
        _ => {
            let last_line = end
                .message
                .as_deref()
                .and_then(|log| log.lines().next_back())
                .map(|line| format!(": {line}"));
            let message =
                format!("the server ended with code {}{}", end.exit_code, last_line.unwrap_or_default());
            Cause::new(reason::POD_CRASHED, abridged(platform::with_remedy(message)))
        }
    };
    Some(Crash { cause, at: end.finished_at.as_ref()?.0 })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_takes_the_larger_of_its_running_containers_and_each_init_step() {
        let container = |cpu: &str, memory: &str, restart: Value| json!({"name": "c", "restartPolicy": restart, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let spec = json!({
            "initContainers": [container("100m", "1Mi", json!("Always")), container("2", "1Mi", Value::Null)],
            "containers": [container("1", "8Mi", Value::Null)],
        });
        let footprint = footprint(&serde_json::from_value(spec).unwrap());
        assert_eq!(footprint, Footprint { millicores: 2100, bytes: 9 << 20, pods: 1 });
    }

    #[test]
    fn a_crash_on_the_wrong_architecture_says_what_to_set() {
        let log = "exec /usr/local/bin/modelet: exec format error\n";
        let end = json!({"exitCode": 255, "message": log, "finishedAt": "2020-01-01T00:00:00Z"});
        let status = serde_json::from_value(json!({"lastState": {"terminated": end}})).unwrap();
        assert!(crash(&status, &PodSpec::default()).unwrap().cause.message.contains("image.architectures"));
    }

    #[test]
    fn only_a_death_of_the_servers_own_is_a_crash() {
        let spec = json!({"containers": [{"name": "server", "resources": {"limits": {"memory": "64Mi"}}}]});
        let spec = serde_json::from_value(spec).unwrap();
        let cases = [
            ("OOMKilled", 137, Some(reason::OOM_KILLED)),
            ("Error", 139, Some(reason::POD_CRASHED)),
            ("Unknown", 255, None),
            ("Completed", 0, None),
        ];
        for (why, code, expected) in cases {
            let end = json!({"reason": why, "exitCode": code, "finishedAt": "2020-01-01T00:00:00Z"});
            let status = serde_json::from_value(json!({"lastState": {"terminated": end}})).unwrap();
            assert_eq!(crash(&status, &spec).map(|crash| crash.cause.reason).as_deref(), expected, "{why}");
        }
    }
}
