//! What a model needs of a task, which turns text or pictures into a graph's tensors, and its outputs into
//! answers. The tasks themselves are in [`crate::task`].

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Model, RunError};
use crate::contract::{Activation, TaskName};
use crate::engine::Run;
use crate::tensor::{Interface, Tensor};

pub trait Task: Send + Sync {
    fn name(&self) -> TaskName;

    /// What callers see instead of the graph's tensors. Each tensor has a row for each text or picture.
    fn interface(&self) -> &Interface;

    /// How the task prepares and reads the graph's tensors, for people to read.
    fn settings(&self) -> &[Setting];

    /// Inputs that a sound model answers, for its warm-up.
    fn example(&self) -> Vec<Tensor>;

    /// Answers inputs that fit [`Self::interface`]. No row's answer depends on another row.
    fn answer(
        &self,
        inputs: &[Tensor],
        options: &TaskOptions,
        network: Network<'_>,
        run: &Run,
    ) -> Result<Vec<Tensor>, RunError>;
}

/// A model's graph, without the task around it.
#[derive(Clone, Copy)]
pub struct Network<'a>(pub(super) &'a Model);

impl<'a> Network<'a> {
    pub fn interface(self) -> &'a Interface {
        &self.0.signature.interface
    }

    /// What the model's maker wrote into its ONNX file.
    pub fn metadata(self) -> &'a BTreeMap<String, String> {
        &self.0.signature.metadata
    }

    /// The names of the graph's operators.
    pub fn operators(self) -> impl Iterator<Item = &'a str> {
        self.0.profile.operators.keys().map(String::as_str)
    }

    /// Tensors are in the order of [`Self::interface`].
    pub fn run(self, inputs: &[Tensor], run: &Run) -> Result<Vec<Tensor>, RunError> {
        Ok(self.0.call_within(inputs, &self.0.initial_state(), run)?.0)
    }
}

/// What one request asks of a task, beside its text or pictures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskOptions {
    /// One of the prompts that the model's files name.
    pub prompt_name: Option<String>,
    /// Refuse a text that is too long, instead of cutting it.
    pub refuse_long_text: bool,
    /// Overrides which end of a long text is cut off.
    pub truncation_side: Option<Side>,
    /// Read only this many tokens of each text that is ranked.
    pub max_tokens_per_text: Option<usize>,
    /// Overrides how a text's logits become scores.
    pub activation: Option<Activation>,
    /// How tokens are grouped into entities.
    pub aggregation: Aggregation,
    /// The labels of entities to leave out, instead of `O`.
    pub ignore_labels: Option<Vec<String>>,
    /// Keep only this many of an embedding's dimensions.
    pub dimensions: Option<usize>,
    /// Overrides whether embeddings are scaled to a length of 1.
    pub normalize: Option<bool>,
    /// Answer with the graph's own scores, instead of scores from 0 to 1.
    pub raw_scores: bool,
    /// Leave out detections with a lower score.
    pub threshold: Option<f32>,
    /// Keep only this many of the best detections.
    pub top_k: Option<usize>,
    /// A large request runs in parts. This many rows came before these, which messages must count too.
    pub first_row: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    #[serde(alias = "Left")]
    Left,
    #[serde(alias = "Right")]
    Right,
}

/// The aggregation strategies of transformers' pipeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Aggregation {
    /// Each token is an entity.
    None,
    /// Neighbouring tokens with the same label are one entity, even if that divides a word.
    #[default]
    Simple,
    /// As `Simple`, but a whole word takes the label of its first token.
    First,
    /// A word takes the label with the best average over its tokens.
    Average,
    /// A word takes the label of its most certain token.
    Max,
}

/// One thing that a task does, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The spec's field where there is one, such as `text.pooling`.
    pub name: String,
    pub value: String,
    /// Where it was read, such as `1_Pooling/config.json` or `the spec`.
    pub origin: String,
}
