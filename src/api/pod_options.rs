//! What a user adds to the pods. Its doc comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::model_server::{OBJECT_NAME, rule};
use crate::contract::is_default;

/// Kubernetes' form of a label's or an annotation's key.
pub(super) const KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

pub(super) fn label_value() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE})
}

/// `reserved` lists the keys outside modelet.dev that modelet or Kubernetes sets.
fn key_rules(reserved: &[&str]) -> Value {
    json!([
        rule(
            &format!("self.all(k, k.matches('{KEY}') && !k.matches('^[^/]{{254}}'))"),
            "write keys such as cost-center or example.com/team, with up to 63 characters after the '/'",
        ),
        rule(
            &format!("self.all(k, !k.matches('(^|[.])modelet[.]dev/') && !(k in {}))", json!(reserved)),
            &format!(
                "modelet or Kubernetes sets {} and the keys in modelet.dev; remove them",
                reserved.join(", ")
            ),
        ),
    ])
}

/// Extra settings for every pod. A change here replaces the pods. In mode StaticPod, the administrator must
/// have allowed each key and the priority class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodOptions {
    /// Labels to add to each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = label_value()))]
    #[schemars(extend("x-kubernetes-validations" = key_rules(&[
        "app.kubernetes.io/managed-by",
        "controller-revision-hash",
        "pod-template-generation",
    ])))]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add to each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = {"type": "string", "maxLength": 4096}))]
    #[schemars(extend("x-kubernetes-validations" = key_rules(&[
        "kubectl.kubernetes.io/restartedAt",
        "kubernetes.io/config.hash",
        "kubernetes.io/config.mirror",
        "kubernetes.io/config.seen",
        "kubernetes.io/config.source",
    ])))]
    pub annotations: BTreeMap<String, String>,
    /// The name of the pods' PriorityClass.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = object_name_or_empty()))]
    pub priority_class_name: String,
}

fn object_name_or_empty() -> Value {
    json!([rule(
        &format!("self == '' || self.matches('{OBJECT_NAME}')"),
        "write the name of a PriorityClass"
    )])
}
