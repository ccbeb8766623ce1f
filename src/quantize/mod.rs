//! Turns a float model into an int8 ONNX model that is known to agree with it.
//!
//! `samples` divides the user's samples in two. `layers` finds what can run on bytes, `calibrate` chooses the
//! activations' scales on the first part, `weights` rounds the weights, and `rewrite` writes the graph. `search`
//! has `compare` judge it on the second part, and leaves layers in floats until it passes.

mod builder;
mod calibrate;
mod calls;
mod check_file;
mod compare;
mod constants;
mod error;
mod float_graph;
mod layers;
mod progress;
mod rewrite;
mod samples;
mod search;
mod sources;
mod speed;
mod spool;
mod statistics;
mod weights;

use std::path::Path;

pub use error::QuantizeError;
pub use samples::MOST_HELD_OUT;
pub use speed::time_per_call;

use self::calls::Calls;
use self::compare::{Comparison, Reference};
use self::rewrite::Calibrated;
use self::samples::Samples;
use crate::model::{self, Model};
use crate::onnx::TENSORFLOW_DOMAIN;
use crate::tensor::Tensor;

type Result<T, E = QuantizeError> = std::result::Result<T, E>;

const TIMED_CALLS: usize = 4;

#[derive(Clone, Copy)]
pub struct Settings {
    /// The share of the held-out answers that must agree.
    pub min_agreement: f64,
    /// How far their numbers may be off.
    pub tolerance: f64,
    pub threads: usize,
}

pub struct Quantized {
    pub onnx: Vec<u8>,
    /// False if the float graph has operators that only modelet knows.
    pub is_standard: bool,
    /// The arrays of its check file.
    pub check: Vec<(String, Tensor)>,
    /// A few inputs of the graph, to time it on.
    pub calls: Vec<Vec<Tensor>>,
    pub samples: SampleCounts,
    pub layer_count: usize,
    /// The names of the layers that stay in floats, the most sensitive first.
    pub float_layers: Vec<String>,
    pub comparison: Comparison,
    /// How the answers were with every layer in int8, if that was not good enough.
    pub rejected: Option<Comparison>,
}

pub struct SampleCounts {
    pub found: usize,
    pub for_calibration: usize,
    pub held_out: usize,
}

/// `model` was loaded from `path` with `options`. It is given back, to be timed beside the result.
pub fn quantize(
    model: Model,
    (path, options): (&Path, &model::Options),
    samples: &Path,
    settings: Settings,
) -> Result<(Quantized, Model)> {
    let float = float_graph::read(path, options, &model)?;
    let is_standard = float.opset_import.iter().all(|import| import.domain != TENSORFLOW_DOMAIN);
    let found = layers::find(&float);
    if found.layers.is_empty() {
        return Err(QuantizeError::NoLayers);
    }
    let samples = Samples::choose(samples, &model, settings.min_agreement)?;
    let (calls, model) = Calls::record(model, &samples)?;
    let reference = Reference::record(&model, &samples, settings)?;
    let encodings = calibrate::calibrate(&float, &found, &calls, settings.threads)?;
    let calibrated = Calibrated::new(float, found, encodings);
    if calibrated.layers().is_empty() {
        return Err(QuantizeError::Unfit("NaN or infinity reaches every layer on all of them".to_owned()));
    }

    let choice = search::choose(&calibrated, &reference, &calls)?;
    let (floats, int8) = choice.layers.split_at(choice.floats);
    let quantized = Quantized {
        onnx: float_graph::encode(calibrated.with_int8(int8))?,
        is_standard,
        check: check_file::arrays(&reference, &choice.comparison)?,
        calls: calls.iter().take(TIMED_CALLS).collect::<Result<_>>()?,
        samples: SampleCounts {
            found: samples.found,
            for_calibration: samples.for_calibration().len(),
            held_out: samples.held_out().len(),
        },
        layer_count: choice.layers.len(),
        float_layers: floats.iter().map(|&at| calibrated.layers()[at].name.clone()).collect(),
        comparison: choice.comparison,
        rejected: choice.rejected,
    };
    Ok((quantized, model))
}
