//! The resource that users write. Its doc comments are what `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, ValidationRule,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ModelServerStatus, NodeExpression, Period, PodOptions, Resources, RolloutSpec, fingerprint, labels,
};
use crate::contract::{
    Check, Config, Convolutions, EngineChoice, ImageSettings, Labels, ModelConfig, TaskName, TextSettings,
    is_default,
};

pub(super) fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

pub(super) const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

fn object_name() -> Value {
    json!([rule(
        &format!("self.matches('{OBJECT_NAME}')"),
        "write the name of an object in this namespace: lower-case letters, digits, '-' and '.'",
    )])
}

fn remote_uri() -> Value {
    json!([
        rule(
            "self.matches('^(?i)(https?|oci|s3|gs|az|hf)://[^/ ]')",
            "write an address that starts with https://, http://, oci://, s3://, gs://, az:// or hf://",
        ),
        rule(
            "!self.matches('^(?i)https?://[^/?#]*@')",
            "put the user and password in a Secret and name it in credentialsSecretName",
        ),
    ])
}

fn path_in_source() -> Value {
    json!([rule(
        "!self.matches('^/|(^|/)[.][.](/|$)')",
        "write a path inside the source, with no leading '/' and no '..'",
    )])
}

fn path_or_uri() -> Value {
    json!([rule(
        "has(self.path) != has(self.uri)",
        "give either path, for a file in the model's source, or uri"
    )])
}

/// Models to serve on a set of nodes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "modelet.dev",
    version = "v1alpha1",
    kind = "ModelServer",
    namespaced,
    shortname = "msrv",
    category = "modelet",
    doc = "A ModelServer names models, and the nodes that should serve them.",
    status = "ModelServerStatus",
    derive = "PartialEq",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Serving", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Wanted", type_ = "integer", json_path = ".status.wantedReplicas"),
    printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.servingRevision"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.rollout.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("self.mode != 'StaticPod' || has(self.hostPort)", "mode StaticPod needs hostPort, such as 8500"),
    rule("self.mode == 'StaticPod' || !has(self.hostPort)", "hostPort is only for mode StaticPod; remove it, or use service.type NodePort"),
    rule(
        "(self.mode != 'StaticPod' && (!has(self.service) || self.service.type == 'ClusterIP')) || (has(self.access) && (has(self.access.tokenSecretName) || (has(self.access.anonymous) && self.access.anonymous)))",
        "mode StaticPod, and any service.type but ClusterIP, opens the port beyond the cluster: set access.tokenSecretName, or access.anonymous: true",
    ),
    rule("self.mode != 'StaticPod' || !has(self.serviceAccountName)", "a static pod cannot have a service account; remove serviceAccountName"),
    rule(
        "self.mode != 'StaticPod' || self.models.all(m, !has(m.workloadIdentity) || !m.workloadIdentity)",
        "a static pod would use the node's own identity; use credentialsSecretName in place of workloadIdentity",
    ),
]))]
pub struct ModelServerSpec {
    /// The models to serve. Each chosen node runs one replica, which serves all of them. Any change here
    /// makes a new revision, which the operator rolls out.
    #[schemars(length(min = 1, max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub models: Vec<ModelSpec>,
    /// How the pods are run: DaemonSet, or StaticPod for pods that boot and serve without the control plane.
    /// StaticPod also needs `hostPort` and `access`.
    #[serde(default)]
    pub mode: Mode,
    /// The labels that a node must have. If you leave this out, every node without a taint is selected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    /// Further rules for a node's labels, as in a pod's node affinity. A node must match all of them, and
    /// `nodeSelector` too.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub node_expressions: Vec<NodeExpression>,
    /// The taints that a node may have and still get a replica. Write them as in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [
        rule(
            "self.all(t, has(t.operator) && t.operator == 'Exists' ? !has(t.value) || t.value == '' : has(t.key) && (!has(t.operator) || t.operator == 'Equal'))",
            "a toleration has operator Equal and a key, or operator Exists and no value",
        ),
        rule(
            "self.all(t, !has(t.effect) || t.effect in ['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute'])",
            "a toleration's effect is NoSchedule, PreferNoSchedule or NoExecute",
        ),
    ]))]
    pub tolerations: Vec<Toleration>,
    /// How many of the selected nodes get a replica. If you leave this out, all of them do.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100_000))]
    pub replicas: Option<i32>,
    /// With replicas set, the longest that a node's drain waits for a replacement to serve, 5m by default.
    /// With 0s there are no guard pods, so drains and node autoscalers overlook the replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_timeout: Option<Period>,
    /// The CPU and memory of each pod. The server runs one thread for each whole core of its CPU limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: PodOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: ServiceSpec,
    /// The port on which each node answers, in mode StaticPod. The next port up serves status and metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1024, max = 65534))]
    pub host_port: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Access,
    /// The pods' service account, which a model with `workloadIdentity` needs. Its API token is not mounted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = object_name()))]
    pub service_account_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_problems: NodeProblems,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "!has(self.text) || (has(self.task) && self.task in ['text-embedding', 'text-ranking', 'text-classification', 'token-classification'])",
        "text needs a task that takes text, such as text-embedding",
    ),
    rule(
        "!has(self.image) || (has(self.task) && self.task in ['image-classification', 'object-detection', 'image-embedding', 'image'])",
        "image needs a task that takes pictures, such as image-classification",
    ),
    rule("!has(self.labels) || has(self.task)", "labels needs a task, such as image-classification"),
]))]
pub struct ModelSpec {
    /// The name by which clients ask for this model.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [rule(
        "self.matches('^[A-Za-z0-9][-A-Za-z0-9_.]*$')",
        "write a name of letters, digits, '-', '_' and '.' that starts with a letter or digit",
    )]))]
    pub name: String,
    /// The model's address. It starts with https://, http://, oci://, s3://, gs://, az:// or hf://.
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = remote_uri()))]
    pub uri: String,
    /// The file or folder to serve, if the address holds several models.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = path_in_source()))]
    pub path: Option<String>,
    /// The digest that the model must have, as `modelet inspect` prints it. If you leave this out, every
    /// replica is held to the digest that the first one finds.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [rule(
        "self.matches('^(?i)(sha256:)?[0-9a-f]{64}$')",
        "write the 64 hexadecimal digits that `modelet inspect` prints",
    )]))]
    pub sha256: Option<String>,
    /// A Secret with the credentials, CA certificate or proxy needed to download the model.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = object_name()))]
    pub credentials_secret_name: Option<String>,
    /// Allows an OCI registry to be reached over plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Downloads the model with the cloud identity of `serviceAccountName`, instead of with a Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload_identity: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<CheckSpec>,
    /// The engine that runs the model: tract, onnxruntime, or auto (the default), which chooses by the
    /// model's size and operators.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: EngineChoice,
    /// The instructions that modelet's own convolutions use: auto (the default), avx2, or none to leave every
    /// convolution to the engine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub convolutions: Convolutions,
    /// Which signature to serve, if a TensorFlow or TFLite model has several.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub signature: Option<String>,
    /// Which outputs to serve: nodes of a frozen TensorFlow graph, or some of a signature's outputs.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), inner(length(max = 512)))]
    pub outputs: Vec<String>,
    /// What the model is for. With a task, callers send text or pictures instead of tensors. To serve the
    /// tensors too, list the model a second time under another name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<TaskName>,
    /// Settings for a text task. They override what the model's own files say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: TextSettings,
    /// Settings for a picture task. They override what the model's own files say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: ImageSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Option<LabelsSpec>,
}

/// A text file with the name of one class on each line. It overrides the model's own labels, and needs a
/// `task`. Give either `path` or `uri`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = path_or_uri()))]
pub struct LabelsSpec {
    /// The file's path in the model's own folder, archive or repository.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = path_in_source()))]
    pub path: Option<String>,
    /// The file's address, if it is stored apart from the model.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = remote_uri()))]
    pub uri: Option<String>,
}

/// An .npz file of recorded inputs and outputs, in arrays named in/NAME and out/NAME. The model must
/// reproduce the outputs on each node before it serves there. Give either `path` or `uri`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = path_or_uri()))]
pub struct CheckSpec {
    /// The file's path in the model's own folder, archive or repository.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = path_in_source()))]
    pub path: Option<String>,
    /// The file's address, if it is stored apart from the model.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = remote_uri()))]
    pub uri: Option<String>,
    /// How far a number may be from the recorded one, as a share of the largest magnitude in that output. The
    /// default is 0.001.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub tolerance: Option<f64>,
    /// The share of rows that must agree with the recorded ones, from 0 to 1. If you leave this out, every
    /// value must be within the tolerance.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1))]
    pub min_agreement: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    DaemonSet,
    StaticPod,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::DaemonSet => "DaemonSet",
            Self::StaticPod => "StaticPod",
        }
    }
}

/// The Service in front of the replicas. It has the ModelServer's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServiceSpec {
    /// The Service's port, for both REST and gRPC.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The Service's type. Any type but ClusterIP also needs `access`.
    #[serde(rename = "type")]
    pub kind: ServiceType,
    /// Annotations for the Service, such as those that a cloud's load balancer reads.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// Which replica a client reaches: PreferSameNode (the default), PreferSameZone or OnlySameNode. With
    /// OnlySameNode, a client gets no answer while its own node has no replica in the Service.
    #[serde(skip_serializing_if = "is_default")]
    pub traffic: ServiceTraffic,
}

impl Default for ServiceSpec {
    fn default() -> Self {
        Self {
            port: super::pod::INFERENCE_PORT,
            kind: ServiceType::ClusterIP,
            annotations: BTreeMap::new(),
            traffic: ServiceTraffic::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceTraffic {
    #[default]
    PreferSameNode,
    PreferSameZone,
    OnlySameNode,
}

/// Who may call the models. Health checks and metrics never need a token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!(has(self.tokenSecretName) && has(self.anonymous) && self.anonymous)",
    "set either tokenSecretName or anonymous: true, not both",
)]))]
pub struct Access {
    /// A Secret whose key `token` holds the valid bearer tokens, one on each line. A change to the Secret can
    /// take about a minute to reach the pods.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = object_name()))]
    pub token_secret_name: Option<String>,
    /// Lets anyone who reaches the port call the models, with no token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub anonymous: bool,
    /// A Secret with `tls.crt` and `tls.key`. With it, the inference port speaks TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = object_name()))]
    pub tls_secret_name: Option<String>,
}

/// When a node counts as bad. The operator quarantines a bad node: it gets no traffic and no new replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeProblems {
    /// Node conditions to act on, in addition to the built-in ones. An entry replaces the built-in rule of
    /// the same type and status.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub conditions: Vec<ConditionRule>,
    /// How long a quarantined node must stay healthy before it gets traffic again. The default is 5m, and the
    /// time doubles whenever the node goes bad again soon.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recover_after: Option<Period>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "has(self.status) || (has(self.ignore) && self.ignore)",
    "give the status that is bad, such as status: \"True\", or ignore: true",
)]))]
pub struct ConditionRule {
    /// The type of a node condition. With `ignore`, it may also be the reason of a kernel event.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub kind: String,
    /// The condition's status that makes the node bad.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: Option<String>,
    /// How long the condition must have that status before the node counts as bad. If you leave this out, it
    /// counts at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unhealthy_after: Option<Period>,
    /// Tells the operator never to act on this type.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: bool,
}

impl ModelServer {
    /// The config that the spec asks for, before anything is pinned.
    pub fn wanted_config(&self) -> Config {
        let mut models: Vec<_> = self.spec.models.iter().map(ModelSpec::config).collect();
        models.sort_by(|a, b| a.name.cmp(&b.name));
        let revision = fingerprint(&(&models, self.annotations().get(labels::RELOAD)));
        let min_contract_version = models.iter().map(ModelConfig::min_contract_version).max().unwrap_or(0);
        Config { revision, models, min_contract_version, ..Default::default() }
    }
}

impl ModelServerSpec {
    /// Whether a node with these labels matches `node_selector` and `node_expressions`.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.node_expressions.iter().all(|expression| expression.matches(labels))
    }
}

impl ModelSpec {
    fn config(&self) -> ModelConfig {
        let spec = self.clone();
        ModelConfig {
            name: spec.name,
            uri: spec.uri,
            path: spec.path,
            sha256: spec.sha256,
            source_version: None,
            layout_sha256: None,
            is_settled: false,
            credentials: spec.credentials_secret_name,
            plain_http: spec.plain_http,
            workload_identity: spec.workload_identity,
            check: spec.check.map(|CheckSpec { path, uri, tolerance, min_agreement }| Check {
                min_agreement,
                path,
                uri,
                tolerance,
                sha256: None,
            }),
            engine: spec.engine,
            convolutions: spec.convolutions,
            signature: spec.signature,
            outputs: spec.outputs,
            task: spec.task,
            text: spec.text,
            image: spec.image,
            labels: spec.labels.map(|LabelsSpec { path, uri }| Labels { path, uri, sha256: None }),
        }
    }
}

/// The derived definition, with what the derive cannot say about the object's root.
pub(super) fn crd() -> CustomResourceDefinition {
    let mut crd = ModelServer::crd();
    for root in crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        root.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')".into(),
            message: Some(
                "the name becomes a Service's: write up to 63 lower-case letters, digits and '-', starting with a letter"
                    .into(),
            ),
            ..Default::default()
        }]);
        // Flux takes an object with no status for a healthy one.
        if let Some(status) = root.properties.as_mut().and_then(|properties| properties.get_mut("status")) {
            status.default = Some(JSON(json!({"observedGeneration": -1})));
        }
    }
    crd
}
