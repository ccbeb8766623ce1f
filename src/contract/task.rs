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

/// The longest side of a model's input.
pub const MAX_INPUT_SIDE: u32 = 8192;

/// How a picture is prepared and the model's outputs are read. Write only what the model's own files leave
/// out, or should not decide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct ImageSettings {
    /// How a picture is brought to the model's size. `fit` keeps its shape, for a graph that takes any size.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub resize: Option<Resize>,
    /// The width to resize to, if the model accepts any width.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = MAX_INPUT_SIDE))]
    #[arg(long, value_name = "PIXELS")]
    pub width: Option<u32>,
    /// The height to resize to, if the model accepts any height.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = MAX_INPUT_SIDE))]
    #[arg(long, value_name = "PIXELS")]
    pub height: Option<u32>,
    /// The share of each side that is kept after resizing: 0.875 resizes to 256 and crops to 224.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.1, max = 1.0))]
    #[arg(long, value_name = "FRACTION")]
    pub crop_fraction: Option<f64>,
    /// The library and the filter that resized the pictures in training.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub interpolation: Option<Interpolation>,
    /// The grey level of a letterbox's padding, from 0 to 255.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_name = "LEVEL")]
    pub pad: Option<u8>,
    /// The channels that the model takes, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub channels: Option<Channels>,
    /// The order of the input's axes, where its shape does not show it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub layout: Option<Layout>,
    /// The mean to subtract from each channel, with pixels from 0 to 1. Give one number, or one per channel.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f64>,
    /// The standard deviation to divide each channel by, after subtracting the mean.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    pub std: Vec<f64>,
    /// The value of a white pixel on the scale of `mean` and `std`, such as 255. The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_name = "NUMBER")]
    pub max_value: Option<f64>,
    /// The output that holds the scores or the embedding, where the graph has several.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    #[arg(id = "image_output", long = "image-output", value_name = "NAME")]
    pub output: Option<String>,
    /// How a classifier's output becomes scores.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(id = "image_activation", long = "image-activation", value_enum, value_name = "ACTIVATION")]
    pub activation: Option<Activation>,
    /// How the vectors of a picture's tokens become one embedding.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(id = "image_pooling", long = "image-pooling", value_enum, value_name = "POOLING")]
    pub pooling: Option<ImagePooling>,
    /// How a detector's outputs are laid out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[arg(long, value_enum)]
    pub detector: Option<Detector>,
    /// Leave out detections with a lower score, unless the request sets another.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.0, max = 1.0))]
    #[arg(long, value_name = "SCORE")]
    pub threshold: Option<f64>,
    /// If two boxes overlap by more than this (intersection over union), keep only the better one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.0, max = 1.0))]
    #[arg(long, value_name = "FRACTION")]
    pub max_overlap: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Resize {
    Stretch,
    Crop,
    Letterbox,
    Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Interpolation {
    PillowNearest,
    PillowBilinear,
    PillowBicubic,
    PillowLanczos,
    OpencvNearest,
    OpencvBilinear,
    OpencvBicubic,
    OpencvArea,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Channels {
    Rgb,
    Bgr,
    Grey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ImagePooling {
    Cls,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Detector {
    Ssd,
    Mediapipe,
    Yolo,
    YoloEnd2end,
    Yolov5,
    Detr,
    RtDetr,
}
