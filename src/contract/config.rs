//! The config file: which models a server should serve.
//!
//! These types skip keys that they do not know, since a later release may have written them. The server
//! looks for such keys itself in a file that a person wrote, where they are typos.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Baseline, ImageSettings, TaskName, TextSettings, is_default};

/// A set of models that is swapped in whole or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// A name for this set of models, which status repeats.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: String,
    /// Raise this to retry a revision that failed or crashed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Refuse a model whose tensors would break the callers of the one it replaces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_interface: bool,
    /// Drop the old models before loading the new, where memory cannot hold both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unload_first: bool,
    pub models: Vec<ModelConfig>,
    /// A server or agent with a lower contract version refuses the whole config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_contract_version: u32,
    /// What the callers of each model rely on, by its name. It wins over what the server remembers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baselines: BTreeMap<String, Baseline>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay: Replay,
    /// How long a new revision is watched on live requests, such as `10m`, which is the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probation: Option<String>,
    /// The revision has proved itself before, so it is served with no replay and no probation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted: bool,
    /// A later revision to download now, and not to load.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefetch: Option<Prefetch>,
}

/// How a new revision is judged on the requests that the old one lately answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    /// How many requests to keep for each model, 64 by default. With 0, none is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Option<u32>,
    /// The share of those requests on which the new model must agree with the old, from 0 to 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_agreement: Option<f64>,
    /// How many times as slow as the old model the new one may be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_slowdown: Option<f64>,
    /// Go on even if there is no request to apply these limits to, because another replica has had some.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_empty_sample: bool,
}

impl Replay {
    pub fn has_gate(&self) -> bool {
        self.min_agreement.is_some() || self.max_slowdown.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prefetch {
    pub revision: String,
    pub models: Vec<ModelConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelConfig {
    pub name: String,
    pub uri: String,
    /// Which model, where the source holds several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
    /// The source's immutable version, such as a manifest digest or a commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_version: Option<String>,
    /// The digest of the model's version number, config.pbtxt and labels, where it lies in a numbered folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout_sha256: Option<String>,
    /// Set by the server for a model that has served with these very pins. With no `layout_sha256`, it then has no
    /// layout, even if it lies in a numbered folder: 0.1.0 pinned none.
    #[serde(skip)]
    pub is_settled: bool,
    /// The name of a folder of credentials inside the server's secrets folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<String>,
    /// Let a registry that is not on loopback speak plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Let the cloud's identity service be asked for credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload_identity: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<Check>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: EngineChoice,
    #[serde(default, skip_serializing_if = "is_default")]
    pub convolutions: Convolutions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature: Option<String>,
    /// The nodes of a frozen graph to answer with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// With a task, the model takes text or pictures, and its digest covers the files that describe it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<TaskName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: TextSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: ImageSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Option<Labels>,
}

/// A setting that would have no effect with the model's task.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnusedSetting {
    #[error("the `text` settings need a `task` that takes text, such as text-embedding")]
    Text,
    #[error("the `image` settings need a `task` that takes pictures, such as image-classification")]
    Image,
    #[error("`labels` needs a `task`, such as image-classification")]
    Labels,
}

impl ModelConfig {
    /// The lowest contract version that applies all of this entry.
    pub fn min_contract_version(&self) -> u32 {
        match &self.check {
            _ if self.task.is_some() => 2,
            Some(check) if check.min_agreement.is_some() => 1,
            _ => 0,
        }
    }

    pub fn check_task(&self) -> Result<(), UnusedSetting> {
        let takes_text = self.task.map(TaskName::takes_text);
        if !is_default(&self.text) && takes_text != Some(true) {
            Err(UnusedSetting::Text)
        } else if !is_default(&self.image) && takes_text != Some(false) {
            Err(UnusedSetting::Image)
        } else if self.labels.is_some() && self.task.is_none() {
            Err(UnusedSetting::Labels)
        } else {
            Ok(())
        }
    }
}

/// A text file with the name of each class, one a line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Labels {
    /// A file inside the model's own source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A file with an address of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uri: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
}

/// Recorded inputs and outputs that a model must reproduce before it serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// An .npz file inside the model's own source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// An .npz file with an address of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uri: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: Option<f64>,
    /// The share of rows that must agree, from 0 to 1. Left out, every value must be within the tolerance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_agreement: Option<f64>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    #[default]
    Auto,
    Tract,
    Onnxruntime,
}

/// The instructions that modelet's own convolutions may use. With none, ONNX Runtime's run in their place.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Convolutions {
    #[default]
    Auto,
    Avx2,
    None,
}
