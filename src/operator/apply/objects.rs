//! Builds the objects that the operator sends.

use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::api::pod::{self, CONFIG_FILE, INFERENCE_PORT_NAME};
use crate::api::{
    HISTORY_FILE, KeptRevisions, ModelServer, PodSettings, ServiceTraffic, ServiceType, labels,
};
use crate::contract::Config;
use crate::operator::plan::observed::abridged;
use crate::operator::plan::{Notice, ServicePlan};

const LONGEST_EVENT_REASON: usize = 128;

/// An object of kind `K`, for server-side apply.
pub fn object<K: Resource<DynamicType = ()>>(
    name: &str,
    mut metadata: Value,
    field: &str,
    content: impl serde::Serialize,
) -> Value {
    metadata["name"] = name.into();
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, field: content})
}

pub fn owned_metadata(server: &ModelServer) -> Value {
    json!({"labels": labels::owned_by(&server.name_any()), "ownerReferences": [server.controller_owner_ref(&())]})
}

pub fn config_map_data(config: &Config, revisions: &KeptRevisions) -> Value {
    json!({CONFIG_FILE: json!(config).to_string(), HISTORY_FILE: json!(revisions).to_string()})
}

pub fn service_spec(server: &ModelServer, plan: ServicePlan, distribution: &str) -> Value {
    let is_local = server.spec.service.traffic == ServiceTraffic::OnlySameNode;
    let mut spec = json!({
        "type": plan.kind,
        "selector": {labels::SERVER: server.name_any(), labels::TRAFFIC: labels::TRAFFIC_ON},
        "ports": [{
            "name": INFERENCE_PORT_NAME,
            "protocol": "TCP",
            "port": server.spec.service.port,
            "targetPort": INFERENCE_PORT_NAME,
        }],
        "sessionAffinity": if plan.sticky { "ClientIP" } else { "None" },
        "trafficDistribution": distribution,
        // Local has no fallback, so it cuts off a node whose replica is out of traffic.
        "internalTrafficPolicy": if is_local { "Local" } else { "Cluster" },
    });
    if is_local && plan.kind != ServiceType::ClusterIP {
        spec["externalTrafficPolicy"] = "Local".into();
    }
    spec
}

pub fn daemon_set_spec(server: &ModelServer, settings: &PodSettings) -> Value {
    let name = server.name_any();
    json!({
        "selector": {"matchLabels": pod::daemon_selector(&name)},
        "template": pod::daemon_template(&server.namespace().unwrap_or_default(), &name, settings),
        // The default strategy stalls on a dead node, and leaves a node without a pod meanwhile.
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "revisionHistoryLimit": 2,
    })
}

pub fn event(server: &ModelServer, notice: &Notice, instance: &str, now: Timestamp) -> Event {
    Event {
        metadata: ObjectMeta { generate_name: Some(format!("{}-", server.name_any())), ..Default::default() },
        regarding: Some(server.object_ref(&())),
        type_: Some(if notice.kind.is_warning() { "Warning" } else { "Normal" }.into()),
        action: Some("Reconcile".into()),
        reason: Some(notice.cause.reason.chars().take(LONGEST_EVENT_REASON).collect()),
        note: Some(abridged(notice.cause.message.clone())),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some("modelet.dev/operator".into()),
        reporting_instance: Some(instance.into()),
        ..Default::default()
    }
}
