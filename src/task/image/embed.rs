//! From a graph's features to one vector.

use super::ImageError;
use super::describe::Description;
use super::outputs::{self, Outputs};
use crate::contract::ImagePooling;
use crate::model::{RunError, TaskOptions};
use crate::task::scores::normalize;
use crate::task::settings::{GRAPH, SPEC, Settings};
use crate::tensor::TensorSpec;

/// What transformers' exports call their outputs, the most finished first.
const USUAL_NAMES: [&str; 4] = ["image_embeds", "pooler_output", "embedding", "last_hidden_state"];

pub(super) struct Embedder {
    output: usize,
    /// `None` where the graph gives one vector.
    pooling: Option<ImagePooling>,
    pub width: usize,
}

impl Embedder {
    pub fn settle(
        description: &Description,
        specs: &[TensorSpec],
        example: &Outputs,
        settings: &mut Settings,
    ) -> Result<Self, ImageError> {
        let spec = description.spec();
        let usual = if spec.pooling.is_some() { &USUAL_NAMES[3..] } else { &USUAL_NAMES[..] };
        let output = outputs::choose(specs, spec.output.as_deref(), usual)?;
        settings.note("image.output", &specs[output].name, if spec.output.is_some() { SPEC } else { GRAPH });
        let count = example.floats(output).len();
        let long_axes = example.shape(output).iter().filter(|&&extent| extent > 1).count();
        match *example.shape(output) {
            _ if count > 0 && long_axes <= 1 && spec.pooling.is_some() => Err(ImageError::setting(
                "image.pooling",
                "has nothing to pool, since the graph gives one vector",
            )),
            _ if count > 0 && long_axes <= 1 => Ok(Self { output, pooling: None, width: count }),
            [_tokens, width] if count > 0 => {
                let pooling = description.first(|layer| layer.pooling);
                let unstated =
                    || ImageError::unstated("how to pool its tokens", "`image.pooling` (cls or mean)");
                Ok(Self {
                    output,
                    pooling: Some(settings.take("image.pooling", pooling.ok_or_else(unstated)?)),
                    width,
                })
            }
            _ => Err(ImageError::Unsuitable(format!(
                "it gives {}, and not a vector or one for each token; export it with its pooling layer",
                example.listed(specs)
            ))),
        }
    }

    pub fn embed(&self, outputs: &Outputs, options: &TaskOptions) -> Result<Vec<f32>, RunError> {
        let (values, width) = (outputs.floats(self.output), self.width);
        let tokens = values.len() / width;
        if tokens == 0 || values.len() != if self.pooling.is_some() { tokens * width } else { width } {
            return Err(RunError::Engine(format!(
                "the model gave {} values for vectors of {width}",
                values.len()
            )));
        }
        let dimensions = options.dimensions.unwrap_or(width);
        if !(1..=width).contains(&dimensions) {
            return Err(RunError::Input(format!("`dimensions` must be from 1 to {width}, not {dimensions}")));
        }
        let mut vector = match self.pooling {
            Some(ImagePooling::Mean) => {
                let mean =
                    |column: usize| values[column..].iter().step_by(width).sum::<f32>() / tokens as f32;
                (0..dimensions).map(mean).collect()
            }
            Some(ImagePooling::Cls) | None => values[..dimensions].to_vec(),
        };
        if options.normalize == Some(true) {
            normalize(&mut vector);
        }
        Ok(vector)
    }
}
