//! Why a model was not quantized.

use std::io;
use std::path::{Path, PathBuf};

use super::compare::Comparison;
use crate::model::agreement::percent;
use crate::model::{LoadError, RunError};
use crate::onnx::OnnxError;

#[derive(Debug, thiserror::Error)]
pub enum QuantizeError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Onnx(#[from] OnnxError),
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "cannot use a temporary file: {0}; set TMPDIR to a folder with room for the model and the samples"
    )]
    Temporary(#[from] io::Error),
    #[error("the samples do not fit the model: {0}")]
    Unfit(String),
    #[error("the model fails on {name}: {error}")]
    Sample { name: String, error: RunError },
    #[error("the model fails once it is rewritten: {0}")]
    Rewritten(#[from] RunError),
    #[error(
        "{found} different samples are too few to tell whether {} agree; give at least {needed}",
        percent(*.min_agreement)
    )]
    TooFewSamples { found: usize, needed: usize, min_agreement: f64 },
    #[error("the model is already quantized: it has {0}; start from the float model")]
    AlreadyQuantized(String),
    #[error(
        "the model keeps state between requests, so single samples cannot show how rounding errors add up \
         along a sequence; serve it as it is"
    )]
    Stateful,
    #[error(
        "the model has ONNX opset {0}, which has no int8 operators; raise it to 10 or later with \
         onnx.version_converter"
    )]
    OldOpset(i64),
    #[error(
        "the model has nothing to quantize: no convolution, dense layer or embedding table with constant \
         weights, outside loops and branches"
    )]
    NoLayers,
    #[error("the model is over 2 GiB, which one ONNX file cannot hold")]
    TooLarge,
    #[error(
        "{} of the answers must agree, and they do not even with a single layer in int8. With every layer, \
         {all_layers}. Lower --min-agreement or raise --tolerance if that is good enough",
        percent(*.min_agreement)
    )]
    Disagrees { min_agreement: f64, all_layers: Comparison },
}

impl QuantizeError {
    pub(super) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Read { path: path.to_owned(), source }
    }
}
