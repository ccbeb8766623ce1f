//! How a ModelServer's changes are rolled out. The doc comments are what `kubectl explain` shows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::model_server::rule;
use super::{Period, Window};
use crate::contract::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// Roll out a revision that changes the tensors that callers use now, or removes a model that they call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_interface_change: bool,
    /// How long a rollout may go without progress before it stalls, 10m by default. A download that
    /// advances is progress, and a hold does not count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Period>,
    /// Groups of nodes that take a new revision one after another. Every other node follows the last.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub stages: Vec<Stage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<Window>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay: ReplaySpec,
    /// How long after activation a failure on live requests rolls a revision back, 10m by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probation: Option<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Labels that a node must have. A node belongs to the first stage that it matches.
    pub node_selector: BTreeMap<String, String>,
    /// How long to wait once the stage serves the revision, or Manual to wait for `modelet rollout promote`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
}

/// How a new revision is judged on the requests that the old one lately answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!has(self.requests) || self.requests > 0 || !(has(self.minAgreement) || has(self.maxSlowdown))",
    "minAgreement and maxSlowdown need requests to compare on; remove requests: 0",
)]))]
pub struct ReplaySpec {
    /// How many requests each replica keeps in memory for each model, 64 by default. With 0, none is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 4096))]
    pub requests: Option<u32>,
    /// The share of those requests on which the new model must agree with the old, from 0 to 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1))]
    pub min_agreement: Option<f64>,
    /// How many times as slow as the old model the new one may be.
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
