//! The guard: a small ordinary pod beside a replica, for the tools that overlook DaemonSet pods and static
//! pods.
//!
//! A drain evicts the guard and waits until it has gone. The guard takes its whole grace period to end,
//! unless the operator removes it sooner. So the kubelet bounds the wait, with or without an operator.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Toleration;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::{ModelServer, NodeExpression, Period, PodSettings, labels, parse_quantity, platform};

const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
const CONTAINER_NAME: &str = "guard";
const CPU_LIMIT: &str = "100m";
const MEMORY_LIMIT: &str = "32Mi";

/// All that a server's guards are made from. A change to any of it replaces them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GuardSettings {
    server_uid: Option<String>,
    image: GuardImage,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    priority_class_name: Option<String>,
    tolerations: Vec<Toleration>,
    node_selector: BTreeMap<String, String>,
    node_expressions: Vec<NodeExpression>,
    pub drain_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GuardImage {
    pub name: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
}

impl GuardSettings {
    /// `None` if the server is to have no guards. `replica` is the pod that they stand beside.
    pub fn of(server: &ModelServer, replica: &PodSettings, image: GuardImage) -> Option<Self> {
        let spec = &server.spec;
        let drain_timeout =
            spec.drain_timeout.as_ref().and_then(Period::duration).unwrap_or(DEFAULT_DRAIN_TIMEOUT);
        (spec.replicas.is_some() && !drain_timeout.is_zero()).then(|| Self {
            server_uid: server.uid(),
            image,
            labels: replica.labels.clone(),
            annotations: replica.annotations.clone(),
            priority_class_name: replica.priority_class_name.clone(),
            tolerations: spec.tolerations.iter().filter_map(guard_toleration).collect(),
            node_selector: spec.node_selector.clone(),
            node_expressions: spec.node_expressions.clone(),
            drain_timeout,
        })
    }

    /// Keeps the guard to machines like the node with these labels. A guard requests nothing, so an
    /// autoscaler would otherwise swap its node for the cheapest one, where the replica may not fit or run.
    pub fn for_node(mut self, node_labels: &BTreeMap<String, String>) -> Self {
        self.node_selector.extend(platform::machine_labels(node_labels));
        self
    }

    /// How much one guard uses of a resource that a ResourceQuota names.
    pub fn quota_share(resource: &str) -> Option<f64> {
        match resource {
            "pods" | "count/pods" => Some(1.0),
            "limits.cpu" => parse_quantity(CPU_LIMIT),
            "limits.memory" => parse_quantity(MEMORY_LIMIT),
            _ => None,
        }
    }

    pub fn pod(&self, server: &ModelServer, name: &str, node: &str) -> Value {
        // It lacks `labels::SERVER`, so the Service, an HPA and Prometheus do not select it.
        let selector = json!({labels::GUARD: server.name_any()});
        let mut all_labels = json!(self.labels);
        all_labels[labels::GUARD] = server.name_any().into();
        all_labels[labels::MANAGED_BY.0] = labels::MANAGED_BY.1.into();
        // The chart's admission policy refuses a guard with a second container.
        all_labels["sidecar.istio.io/inject"] = "false".into();
        let mut annotations = json!(self.annotations);
        annotations["linkerd.io/inject"] = "disabled".into();

        // The scheduler never sees a pod that names its node. The selector and the affinity are for node
        // autoscalers, which remove a node only if they find another for each of its pods.
        let mut affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": selector}, "topologyKey": "kubernetes.io/hostname"},
        ]}});
        if !self.node_expressions.is_empty() {
            affinity["nodeAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": self.node_expressions}],
            }});
        }
        let pull_secrets: Vec<_> = self.image.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": all_labels,
                "annotations": annotations,
                // `kubectl drain` refuses a pod that has no controller.
                "ownerReferences": [server.controller_owner_ref(&())],
            },
            "spec": {
                "nodeName": node,
                "nodeSelector": self.node_selector,
                "affinity": affinity,
                "tolerations": self.tolerations,
                "priorityClassName": self.priority_class_name,
                "terminationGracePeriodSeconds": self.drain_timeout.as_secs(),
                "imagePullSecrets": pull_secrets,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [self.container()],
            },
        })
    }

    fn container(&self) -> Value {
        json!({
            "name": CONTAINER_NAME,
            "image": self.image.name,
            "imagePullPolicy": self.image.pull_policy,
            "args": ["guard"],
            // The kubelet waits, not the process. A process that ignored SIGTERM would also delay a shutdown.
            "lifecycle": {"preStop": {"sleep": {"seconds": self.drain_timeout.as_secs()}}},
            // It requests nothing, so that it takes no room from a replica. A quota may require all four.
            "resources": {
                "requests": {"cpu": "0", "memory": "0"},
                "limits": {"cpu": CPU_LIMIT, "memory": MEMORY_LIMIT},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }
}

/// Karpenter neither evicts nor waits for a pod that tolerates its NoSchedule taint. So a toleration of
/// that taint is dropped, and one of every key is narrowed to NoExecute, the only effect that applies to a
/// pod which names its node.
fn guard_toleration(toleration: &Toleration) -> Option<Toleration> {
    let is_empty = |field: &Option<String>| field.as_deref().is_none_or(str::is_empty);
    if !is_empty(&toleration.key) {
        return (toleration.key.as_deref() != Some(platform::KARPENTER_TAINT)).then(|| toleration.clone());
    }
    (is_empty(&toleration.effect) || toleration.effect.as_deref() == Some("NoExecute"))
        .then(|| Toleration { effect: Some("NoExecute".into()), ..toleration.clone() })
}
