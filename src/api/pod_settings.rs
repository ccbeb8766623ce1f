use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Resources, fingerprint};
use crate::contract::is_default;

/// The settings that can be changed only by replacing the pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    pub mode: Mode,
    pub image: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub token_secret: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls_secret: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: Option<String>,
    /// StaticPod only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_port: Option<i32>,
    /// DaemonSet only, like the fields after it. The agent gives a static pod its credentials as files.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub credential_secrets: BTreeSet<String>,
    /// Those that only the settled revision names. The user may already have deleted them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub former_secrets: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_pull_policy: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_pull_secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub azure_identity: bool,
    /// The pod names no user, so it gets the image's or one that the cluster assigns, as OpenShift does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub any_user: bool,
}

impl PodSettings {
    /// The value of the pod's [`super::labels::POD_HASH`].
    pub fn hash(&self) -> String {
        fingerprint(self)
    }

    /// Whether it has anything from the ModelServer's `pod`.
    pub fn has_options(&self) -> bool {
        !self.labels.is_empty() || !self.annotations.is_empty() || self.priority_class_name.is_some()
    }

    /// The node's ports that the pod takes: inference, then status.
    pub fn host_ports(&self) -> Option<[i32; 2]> {
        self.host_port.map(|port| [port, port.saturating_add(1)])
    }
}
