//! Turns TFLite, TensorFlow and transformers models into ONNX.
//!
//! A reader walks its format's operators and lowers each into the one [`graph`], mostly through the
//! shared families in [`lower`]. Then [`passes`] tidy the graph, and [`onnx`] writes it.

mod error;
mod format;
mod graph;
mod lower;
mod nan;
mod onnx;
mod passes;
mod tensorflow;
mod tflite;
pub mod transformers;

use std::path::Path;

pub use error::{ConvertError, Refusal};
pub use format::{Format, model_files, recognise};
use graph::{Builder, Lowered};
pub use tensorflow::operators as tensorflow_operators;
pub use tflite::metadata::{Anchors, Metadata as TfliteMetadata, ScoreCalibration};
pub use tflite::operators as tflite_operators;

use self::onnx::Declaring;
use self::tflite::Batch;
use crate::onnx::{ROW_BY_ROW_KEY, are_independent_with_declared_shapes, pb};

/// Raised whenever a model would convert differently, so that cached conversions are made again.
pub const VERSION: u32 = 2;

/// The key under which an ONNX model keeps the [`TfliteMetadata`] of the file that it was made from.
pub const TFLITE_METADATA_KEY: &str = "modelet.tflite";

pub const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By default `serving_default`, or the only one.
    pub signature: Option<String>,
    /// The outputs to keep. By default a signature's, or a graph's ends.
    pub outputs: Vec<String>,
}

/// Converts the model at `path` into a graph with no side effects, whose variables are inputs and outputs.
pub fn to_onnx(path: &Path, options: &Options) -> Result<pb::ModelProto, ConvertError> {
    match recognise(path)? {
        Format::Onnx => Err(ConvertError::NotAModel {
            path: path.to_owned(),
            what: "already ONNX",
            advice: "serve it as it is",
        }),
        Format::Tflite => {
            let bytes = std::fs::read(path).map_err(ConvertError::io(path))?;
            let takes_batches = takes_batches(&bytes, options);
            let read = move |b: &mut Builder| tflite::read(b, &bytes, options, Batch::AsDeclared);
            let mut model = build(read, Declaring::InputsAndOutputs)?;
            let note = pb::StringStringEntryProto { key: ROW_BY_ROW_KEY.to_owned(), value: true.to_string() };
            model.metadata_props.extend(takes_batches.then_some(note));
            Ok(model)
        }
        format @ (Format::SavedModel | Format::FrozenGraph) => {
            build(|b| tensorflow::read(b, path, format, options), Declaring::InputsAndOutputs)
        }
        Format::Transformers => transformers::to_onnx(path, options, transformers::Padding::Compute),
    }
}

pub fn tflite_metadata(path: &Path, signature: Option<&str>) -> Result<TfliteMetadata, ConvertError> {
    let bytes = std::fs::read(path).map_err(ConvertError::io(path))?;
    Builder::default().outcome(tflite::metadata::read(&bytes, signature))
}

/// The signatures that a model has. Only a SavedModel and a TFLite file can have any.
pub fn signature_names(path: &Path) -> Result<Vec<String>, ConvertError> {
    match recognise(path)? {
        Format::SavedModel => tensorflow::signature_names(path),
        Format::Tflite => {
            let bytes = std::fs::read(path).map_err(ConvertError::io(path))?;
            Builder::default().outcome(tflite::signature_names(&bytes))
        }
        _ => Ok(Vec::new()),
    }
}

/// LiteRT lets a caller resize a batch of 1, whatever comes of it. Here the model is converted with that extent
/// left open, and must then prove that each row gets the answer that it would get alone.
fn takes_batches(bytes: &[u8], options: &Options) -> bool {
    let open = build(|b| tflite::read(b, bytes, options, Batch::Open), Declaring::AllValues);
    open.is_ok_and(|model| are_independent_with_declared_shapes(&model))
}

fn build(
    read: impl FnOnce(&mut Builder) -> Lowered<()>,
    declaring: Declaring,
) -> Result<pb::ModelProto, ConvertError> {
    let mut b = Builder::default();
    let read = read(&mut b).and_then(|()| lower::checks::enforce(&mut b));
    b.outcome(read)?;
    let written = b.finish().and_then(|(graph, states)| {
        let graph = passes::run(&mut b, graph)?;
        onnx::write_declaring(&b, &graph, &states, declaring)
    });
    b.outcome(written)
}
