//! The part of a picture task that comes after the graph.

use super::ImageError;
use super::classify::Classifier;
use super::describe::Description;
use super::detect::Detections;
use super::embed::Embedder;
use super::outputs::Outputs;
use super::placement::Axis;
use crate::contract::TaskName;
use crate::model::{Network, RunError, TaskOptions};
use crate::task::names;
use crate::task::scores::best;
use crate::task::settings::Settings;
use crate::tensor::{Data, DataType, Tensor, TensorSpec};

/// Runs the graph on the made-up picture of this number.
pub(super) type Trial<'a> = &'a dyn Fn(u32) -> Result<Outputs, ImageError>;

pub(super) enum Head {
    Classify(Classifier),
    Detect(Box<Detections>),
    Embed(Embedder),
    /// The graph's own outputs.
    Raw(Vec<TensorSpec>),
}

impl Head {
    pub fn settle(
        task: TaskName,
        description: &Description,
        network: Network<'_>,
        trial: Trial<'_>,
        settings: &mut Settings,
    ) -> Result<Self, ImageError> {
        let specs = &network.interface().outputs;
        Ok(match task {
            TaskName::ImageClassification => {
                Self::Classify(Classifier::settle(description, network, trial, settings)?)
            }
            TaskName::ObjectDetection => {
                Self::Detect(Box::new(Detections::settle(description, specs, &trial(0)?, settings)?))
            }
            TaskName::ImageEmbedding => {
                Self::Embed(Embedder::settle(description, specs, &trial(0)?, settings)?)
            }
            _ => Self::Raw(
                specs.iter().zip(trial(0)?.0).map(|(spec, tensor)| raw_spec(spec, &tensor)).collect(),
            ),
        })
    }

    pub fn outputs(&self) -> Vec<TensorSpec> {
        match self {
            Self::Classify(classifier) => {
                let scores = column(names::SCORES, DataType::F32, Some(classifier.labels.len()));
                let scores = TensorSpec { column_labels: classifier.labels.clone(), ..scores };
                vec![scores, column(names::LABEL, DataType::Bytes, None)]
            }
            Self::Detect(_) => vec![column(names::DETECTIONS, DataType::Bytes, None)],
            Self::Embed(embedder) => vec![column(names::EMBEDDING, DataType::F32, Some(embedder.width))],
            Self::Raw(specs) => specs.clone(),
        }
    }

    /// One row of each of [`Self::outputs`].
    pub fn answer(
        &self,
        outputs: Outputs,
        placement: &[Axis; 2],
        options: &TaskOptions,
    ) -> Result<Vec<Tensor>, RunError> {
        let numbers = |values: Vec<f32>| (vec![1, values.len()], Data::F32(values));
        let text = |text: Vec<u8>| (vec![1], Data::Bytes(vec![text]));
        let parts = match self {
            Self::Classify(classifier) => {
                let scores = classifier.scores(&outputs, options)?;
                let label = classifier.labels[best(&scores)].clone();
                vec![numbers(scores), text(label.into_bytes())]
            }
            Self::Detect(detections) => vec![text(detections.as_json(&outputs, placement, options)?)],
            Self::Embed(embedder) => vec![numbers(embedder.embed(&outputs, options)?)],
            Self::Raw(_) => return Ok(outputs.0),
        };
        let tensor =
            |(shape, data)| Tensor::new(shape, data).map_err(|error| RunError::Engine(error.to_string()));
        parts.into_iter().map(tensor).collect()
    }
}

/// A tensor with a row for each picture, and a second axis if `width` is given.
pub(super) fn column(name: &str, datatype: DataType, width: Option<usize>) -> TensorSpec {
    let shape = Some([None].into_iter().chain(width.map(Some)).collect());
    TensorSpec { name: name.to_owned(), datatype, shape, quantization: None, column_labels: Vec::new() }
}

/// An output as callers get it, of which `example` is one row.
fn raw_spec(spec: &TensorSpec, example: &Tensor) -> TensorSpec {
    let shape = spec.shape.as_ref().map(|declared| {
        let row = &declared[(declared.len() + 1).saturating_sub(example.shape().len()).min(declared.len())..];
        [&[None], row].concat()
    });
    TensorSpec { datatype: example.datatype(), shape, quantization: None, ..spec.clone() }
}
