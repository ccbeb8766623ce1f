//! Readies the float model for rewriting, and loads what is made of it.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use prost::Message;

use super::{QuantizeError, Result};
use crate::contract::EngineChoice;
use crate::convert::{self, Format, TFLITE_METADATA_KEY};
use crate::model::{self, LoadError, Model};
use crate::onnx::pb::StringStringEntryProto;
use crate::onnx::{editable, inline_functions, is_standard_domain};

/// The first opset with integer convolutions and products, and its version of the file format.
const INTEGER_OPSET: i64 = 10;
const INTEGER_IR_VERSION: i64 = 5;
/// From this opset on, only the operators below changed before [`INTEGER_OPSET`].
const OLDEST_OPSET: i64 = 7;
const CHANGED_OPERATORS: [&str; 7] = ["If", "Loop", "Scan", "Slice", "TopK", "Upsample", "ImageScaler"];
const QUANTIZED_OPERATORS: [&str; 4] = ["Quantize", "QLinear", "Integer", "NBits"];
/// Protobuf parsers refuse a larger message.
const MAX_ONNX_BYTES: usize = i32::MAX as usize;

/// The graph of `model`, which was loaded from `path`, with all its constants as initializers.
pub(super) fn read(path: &Path, options: &model::Options, model: &Model) -> Result<editable::Model> {
    if model.is_stateful() {
        return Err(QuantizeError::Stateful);
    }
    let is_quantized = |operator: &&str| QUANTIZED_OPERATORS.iter().any(|part| operator.contains(part));
    if let Some(operator) = model.network().operators().find(is_quantized) {
        return Err(QuantizeError::AlreadyQuantized(operator.to_owned()));
    }
    let (format, mut options) = (convert::recognise(path).map_err(LoadError::from)?, options.clone());
    if format == Format::Transformers && model.task().is_some() {
        // The task has chosen between the encoder and its head.
        options.outputs = model.network().interface().outputs.iter().map(|spec| spec.name.clone()).collect();
    }
    let mut graph = model::read_graph(path, &options)?;
    // The file still has what reading takes out of the graph, such as the labels of a ZipMap.
    graph.file = (format == Format::Onnx).then(|| path.to_owned());
    let mut float = graph.into_editable()?;
    inline_functions(&mut float)?;
    float.graph.constants_to_initializers();
    raise_opset(&mut float)?;
    if format == Format::Tflite {
        float.metadata_props.extend(tflite_metadata(path, options.signature.as_deref()));
    }

    // Some exporters list the weights as inputs too.
    let mut stored: HashSet<_> = float.graph.initializer.iter().map(|tensor| tensor.name.clone()).collect();
    for optional in model.defaults().into_iter().flat_map(|defaults| &defaults.specs) {
        stored.remove(&optional.name);
    }
    float.graph.input.retain(|input| !stored.contains(&input.name));
    Ok(float)
}

/// The labels and the rest that a picture task reads from a TFLite file, as an entry of ONNX's metadata. If they
/// cannot be read, then the float model has no use of them either.
fn tflite_metadata(path: &Path, signature: Option<&str>) -> Option<Vec<u8>> {
    let value = serde_json::to_string(&convert::tflite_metadata(path, signature).ok()?).ok()?;
    Some(StringStringEntryProto { key: TFLITE_METADATA_KEY.to_owned(), value }.encode_to_vec())
}

fn raise_opset(model: &mut editable::Model) -> Result<()> {
    model.ir_version = model.ir_version.max(INTEGER_IR_VERSION);
    let opset = model.opset();
    if opset >= INTEGER_OPSET {
        return Ok(());
    }
    let has_changed = |node: &editable::Node| {
        CHANGED_OPERATORS.contains(&node.op_type.as_str())
            || node.attribute("spatial").is_some_and(|spatial| spatial.i == Some(0))
    };
    if opset < OLDEST_OPSET || model.graph.node.iter().any(has_changed) {
        return Err(if opset == 0 { QuantizeError::NoLayers } else { QuantizeError::OldOpset(opset) });
    }
    for node in model.graph.node.iter_mut().filter(|node| node.op_type == "BatchNormalization") {
        node.attribute.retain(|attribute| attribute.name != "spatial");
    }
    for import in model.opset_import.iter_mut().filter(|import| is_standard_domain(&import.domain)) {
        import.version = INTEGER_OPSET;
    }
    Ok(())
}

pub(super) fn encode(model: editable::Model) -> Result<Vec<u8>> {
    if model.encoded_len() > MAX_ONNX_BYTES {
        return Err(QuantizeError::TooLarge);
    }
    Ok(model.encode_to_vec())
}

/// Goes through a file, so that the graph is loaded exactly as a server would load it.
pub(super) fn load(graph: editable::Model, threads: usize) -> Result<Model> {
    let mut file = tempfile::Builder::new().suffix(".onnx").tempfile()?;
    file.write_all(&encode(graph)?)?;
    let options = model::Options { engine: EngineChoice::Onnxruntime, threads, ..Default::default() };
    Ok(Model::open(file.path(), &options)?)
}
