//! A graph's inputs, outputs and variables.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::pb::tensor_proto::DataType as OnnxType;
use super::pb::tensor_shape_proto::dimension::Value as Extent;
use super::tensor::{self, datatype};
use super::{Defaults, OnnxError, pb};
use crate::tensor::{DataType, Interface, Quantization, Tensor, TensorSpec};

/// Model metadata: `{"TENSOR": {"scale": 0.5, "zeroPoint": 3}}`.
pub const QUANTIZATION_KEY: &str = "modelet.quantization";
/// Model metadata: `[{"input": NAME, "output": NAME}]`. An initializer gives each input's first value.
pub const STATE_KEY: &str = "modelet.state";
/// Model metadata: `["INPUT"]`. A request is rejected if one of these inputs holds NaN.
pub const NO_NAN_KEY: &str = "modelet.noNaN";
/// Model metadata: `true` if the first extent of every input and output is a batch of 1. A request may then
/// hold more rows, and each is run by itself.
pub const ROW_BY_ROW_KEY: &str = "modelet.rowByRow";

/// Sizes for a dynamic leading axis and for any other dynamic axis. The later ones are large enough for the
/// strides of most image and audio models.
const GUESSES: [(usize, usize); 4] = [(1, 8), (1, 64), (1, 224), (512, 1)];

#[derive(Clone, Debug)]
pub struct Signature {
    pub interface: Interface,
    /// Empty until [`super::Graph::take_defaults`]. An engine takes them after the interface's inputs.
    pub defaults: Defaults,
    pub state: Vec<Variable>,
    pub metadata: BTreeMap<String, String>,
    /// The names of the inputs that must not hold NaN.
    pub inputs_without_nan: Vec<String>,
    /// For a graph that runs a batch row by row, its inputs with their first extent left open.
    pub batched_inputs: Option<Vec<TensorSpec>>,
}

/// A value that is kept from one call to the next.
#[derive(Clone, Debug)]
pub struct Variable {
    pub input: String,
    pub output: String,
    pub initial: Tensor,
}

impl Signature {
    /// Takes the variables' initializers out of the graph, so that no engine mistakes them for constants.
    pub(super) fn extract(
        model: &mut pb::ModelProto,
        mut column_labels: HashMap<String, Vec<String>>,
        folder: Option<&Path>,
    ) -> Result<Self, OnnxError> {
        let quantization: HashMap<String, Quantization> = metadata(model, QUANTIZATION_KEY)?;
        let pairs: Vec<Pair> = metadata(model, STATE_KEY)?;
        let inputs_without_nan = metadata(model, NO_NAN_KEY)?;
        let is_row_by_row = metadata::<bool>(model, ROW_BY_ROW_KEY)? && pairs.is_empty();
        let graph = model.graph.as_mut().ok_or(OnnxError::NoGraph)?;

        let dense = graph.initializer.iter();
        let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
        let initialized: HashSet<&str> = dense.chain(sparse).map(|tensor| tensor.name.as_str()).collect();
        let describe = |info: &pb::ValueInfoProto| {
            Ok(TensorSpec { quantization: quantization.get(&info.name).copied(), ..spec(info)? })
        };
        let inputs = graph.input.iter().filter(|info| !initialized.contains(info.name.as_str()));
        let outputs = graph.output.iter().filter(|info| pairs.iter().all(|pair| pair.output != info.name));
        let mut interface = Interface {
            inputs: inputs.map(describe).collect::<Result<_, OnnxError>>()?,
            outputs: outputs.map(describe).collect::<Result<_, OnnxError>>()?,
        };
        for output in &mut interface.outputs {
            output.column_labels = column_labels.remove(&output.name).unwrap_or_default();
        }
        let state =
            pairs.into_iter().map(|pair| take_variable(graph, pair, folder)).collect::<Result<_, _>>()?;
        let batched_inputs =
            is_row_by_row.then(|| interface.inputs.iter().map(with_open_batch).collect()).transpose()?;
        let metadata = model.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone()));
        Ok(Self {
            interface,
            defaults: Defaults::default(),
            state,
            inputs_without_nan,
            batched_inputs,
            metadata: metadata.collect(),
        })
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        let visible = self.interface.inputs.iter().chain(&self.defaults.specs).map(|spec| spec.name.as_str());
        visible.chain(self.state.iter().map(|variable| variable.input.as_str()))
    }

    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        let visible = self.interface.outputs.iter().map(|spec| spec.name.as_str());
        visible.chain(self.state.iter().map(|variable| variable.output.as_str()))
    }

    /// Sets of input shapes to try before any request is known, the likeliest first. There is exactly
    /// one where the interface leaves nothing open.
    pub fn guessed_shapes(&self) -> Vec<Vec<Vec<usize>>> {
        let mut guesses = Vec::from(GUESSES.map(|(rows, extent)| {
            let guess = |(axis, fixed): (usize, &Option<usize>)| {
                fixed.unwrap_or(if axis == 0 { rows } else { extent })
            };
            let visible = self.interface.inputs.iter().map(|spec| match &spec.shape {
                Some(shape) => shape.iter().enumerate().map(guess).collect(),
                None => vec![rows, extent],
            });
            visible
                .chain(self.defaults.values.iter().map(|value| value.shape().to_vec()))
                .chain(self.state.iter().map(|variable| variable.initial.shape().to_vec()))
                .collect::<Vec<_>>()
        }));
        guesses.dedup();
        guesses
    }

    pub fn output_types(&self) -> impl Iterator<Item = DataType> {
        let visible = self.interface.outputs.iter().map(|spec| spec.datatype);
        visible.chain(self.state.iter().map(|variable| variable.initial.datatype()))
    }
}

fn with_open_batch(spec: &TensorSpec) -> Result<TensorSpec, OnnxError> {
    let Some([Some(1), row @ ..]) = spec.shape.as_deref() else {
        let why = format!("the first extent of {:?} is not 1", spec.name);
        return Err(OnnxError::Metadata { key: ROW_BY_ROW_KEY, why });
    };
    Ok(TensorSpec { shape: Some([&[None], row].concat()), ..spec.clone() })
}

#[derive(Deserialize)]
struct Pair {
    input: String,
    output: String,
}

fn metadata<T: DeserializeOwned + Default>(
    model: &pb::ModelProto,
    key: &'static str,
) -> Result<T, OnnxError> {
    let Some(entry) = model.metadata_props.iter().find(|entry| entry.key == key) else {
        return Ok(T::default());
    };
    serde_json::from_str(&entry.value).map_err(|error| OnnxError::Metadata { key, why: error.to_string() })
}

fn take_variable(
    graph: &mut pb::GraphProto,
    pair: Pair,
    folder: Option<&Path>,
) -> Result<Variable, OnnxError> {
    let Pair { input, output } = pair;
    let wrong = |why: String| OnnxError::Metadata { key: STATE_KEY, why };
    let find = |infos: &[pb::ValueInfoProto], name: &str, side: &str| {
        let info = infos.iter().find(|info| info.name == name);
        spec(info.ok_or_else(|| wrong(format!("the graph has no {side} {name:?}")))?)
    };
    let datatype = find(&graph.input, &input, "input")?.datatype;
    if find(&graph.output, &output, "output")?.datatype != datatype {
        return Err(wrong(format!("{input:?} and {output:?} have different datatypes")));
    }
    let position = graph.initializer.iter().position(|tensor| tensor.name == input);
    let stored =
        graph.initializer.remove(position.ok_or_else(|| wrong(format!("{input:?} has no initializer")))?);
    let initial = tensor::read(&stored, folder)
        .map_err(|error| wrong(format!("the first value of {input:?} cannot be read: {error}")))?;
    if initial.datatype() != datatype {
        return Err(wrong(format!("{input:?} and its initializer have different datatypes")));
    }
    Ok(Variable { input, output, initial })
}

pub(super) fn spec(info: &pb::ValueInfoProto) -> Result<TensorSpec, OnnxError> {
    let refuse = |why: String| OnnxError::Tensor { name: info.name.clone(), why };
    let declared = info.r#type.as_ref().ok_or_else(|| refuse("the graph declares no type for it".into()))?;
    let Some(pb::type_proto::Value::TensorType(tensor)) = &declared.value else {
        return Err(refuse("it is a sequence, map or optional; export the model with plain tensors".into()));
    };
    let datatype = datatype(tensor.elem_type).ok_or_else(|| {
        let name = OnnxType::try_from(tensor.elem_type).map_or("unknown", |known| known.as_str_name());
        refuse(format!("no inference protocol carries its element type ({name}); add a Cast to the graph"))
    })?;
    let extent = |dimension: &pb::tensor_shape_proto::Dimension| match dimension.value {
        Some(Extent::DimValue(extent)) => usize::try_from(extent).ok(),
        _ => None,
    };
    Ok(TensorSpec {
        name: info.name.clone(),
        datatype,
        shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(extent).collect()),
        quantization: None,
        column_labels: Vec::new(),
    })
}
