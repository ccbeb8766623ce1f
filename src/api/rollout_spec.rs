//! How a ModelServer's changes are rolled out. The doc comments are what `kubectl explain` shows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::model_server::rule;
use super::{Period, Window};
use crate::contract::is_default;

/// How the operator rolls out a new revision of the models.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// Allows a revision that could break today's callers, because it changes a model's tensors or removes a
    /// model that is still being called.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_interface_change: bool,
    /// How long a rollout may go without progress before the operator stops it. The default is 10m. A
    /// download that advances counts as progress, and time spent in a hold is not counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Period>,
    /// Groups of nodes that get a new revision one after another. The remaining nodes get it last.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub stages: Vec<Stage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<Window>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay: ReplaySpec,
    /// For this long after a swap, a failure on live requests rolls the revision back. The default is 10m,
    /// and 0s turns this off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probation: Option<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// The labels that put a node in this stage. A node belongs to the first stage that it matches.
    pub node_selector: BTreeMap<String, String>,
    /// How long to wait once this stage serves the revision, such as 30m. With Manual, the rollout waits for
    /// `modelet rollout promote`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
}

/// Replay tests a new model on requests that the old one recently answered, before any caller reaches it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!has(self.requests) || self.requests > 0 || !(has(self.minAgreement) || has(self.maxSlowdown))",
    "minAgreement and maxSlowdown need requests to compare on; remove requests: 0",
)]))]
pub struct ReplaySpec {
    /// How many recent requests each replica keeps in memory for each model. The default is 64, and 0 turns
    /// replay off.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 4096))]
    pub requests: Option<u32>,
    /// The share of those requests on which the new model must agree with the old one, from 0 to 1. There is
    /// no limit by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1))]
    pub min_agreement: Option<f64>,
    /// How many times as slow as the old model the new one may be. There is no limit by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_slowdown: Option<f64>,
}

/// `Manual`, or a length of time. It stays text, as a [`Period`] does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold(pub String);

impl Hold {
    /// `None` for Manual.
    pub fn duration(&self) -> Option<Duration> {
        humantime::parse_duration(&self.0).ok()
    }
}

impl JsonSchema for Hold {
    fn schema_name() -> Cow<'static, str> {
        "Hold".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [rule(
                "self.matches('^(Manual|([0-9]{1,5}(h|m|s))+)$')",
                "write Manual, or a time such as 30s, 5m or 1h30m",
            )],
        })
    }
}
