//! What a user says of a model's task: its name, and the settings that override the model's own files.
//!
//! Each setting is at once a field of the ModelServer, a key of the config file and a flag.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// What a model is for. With a task, callers send text or pictures instead of tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum TaskName {
    TextEmbedding,
    TextRanking,
    TextClassification,
    TokenClassification,
    ImageClassification,
    ObjectDetection,
    ImageEmbedding,
    Image,
}

impl TaskName {
    pub fn takes_text(self) -> bool {
        matches!(
            self,
            Self::TextEmbedding | Self::TextRanking | Self::TextClassification | Self::TokenClassification
        )
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How text is prepared and pooled. Write only what the model's own files leave out, or should not decide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct TextSettings {
    /// How the vectors of a text's tokens become one vector.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub pooling: Option<Pooling>,
    /// Scale each embedding to a length of 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub normalize: Option<bool>,
    /// The most tokens that the model reads. A longer text is cut.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1_000_000))]
    #[arg(long, value_name = "COUNT")]
    pub max_tokens: Option<u32>,
    /// Words that are put before each text, unless the request names another prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4096))]
    #[arg(long, value_name = "TEXT")]
    pub prompt: Option<String>,
    /// Put each text into lower case.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub lowercase: Option<bool>,
    /// How a classifier's or ranker's logits become scores.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub activation: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Softmax,
    Sigmoid,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Pooling {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
    Weightedmean,
    Lasttoken,
}

/// How a picture is prepared. Write only what the model's own files leave out, or should not decide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct ImageSettings {
    /// How a picture is brought to the model's size.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub resize: Option<Resize>,
    /// What is subtracted from each channel, on a scale from 0 to 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f64>,
    /// What each channel is then divided by.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    pub std: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Resize {
    Stretch,
    Crop,
    Letterbox,
}
