//! Finds the nodes that need a guard. A guard takes time and stops fusion, so harmless nodes get none.

use std::collections::{HashMap, HashSet};

use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{GraphProto, ModelProto, NodeProto, TensorProto, type_proto};
use crate::onnx::{attribute, int_attribute, integers, qualified_name};

/// For a `k` up to this, `TopK` takes less than a megabyte, however long its input is.
pub(super) const SMALL_K: i64 = 4096;

/// What is certain about a value.
#[derive(Clone, Copy, PartialEq)]
enum Fact {
    Float,
    /// Integers, of which none is -1.
    NeverMinusOne,
    /// A constant of integers from 0 to [`SMALL_K`].
    Small,
}

type Facts<'a> = HashMap<&'a str, Fact>;

/// Each node is given as the names of its outputs, joined.
pub(in super::super) fn find(model: &ModelProto) -> HashSet<String> {
    let mut found = HashSet::new();
    for graph in model.graph.iter() {
        in_graph(graph, Facts::new(), &mut found);
    }
    for function in &model.functions {
        in_nodes(&function.node, &mut Facts::new(), &mut found);
    }
    found
}

fn in_graph<'a>(graph: &'a GraphProto, mut facts: Facts<'a>, found: &mut HashSet<String>) {
    for input in &graph.input {
        facts.remove(input.name.as_str());
    }
    for value in graph.input.iter().chain(&graph.value_info).chain(&graph.output) {
        if let Some(type_proto::Value::TensorType(tensor)) =
            value.r#type.as_ref().and_then(|kind| kind.value.as_ref())
            && is_float(tensor.elem_type)
        {
            facts.insert(&value.name, Fact::Float);
        }
    }
    for tensor in &graph.initializer {
        match of_constant(tensor) {
            Some(fact) => facts.insert(&tensor.name, fact),
            None => facts.remove(tensor.name.as_str()),
        };
    }
    in_nodes(&graph.node, &mut facts, found);
}

fn in_nodes<'a>(nodes: &'a [NodeProto], facts: &mut Facts<'a>, found: &mut HashSet<String>) {
    for node in nodes {
        for graph in node.attribute.iter().flat_map(|attribute| &attribute.g) {
            in_graph(graph, facts.clone(), found);
        }
        let input = |position: usize| facts.get(node.input.get(position)?.as_str()).copied();
        let (operator, inputs) = (qualified_name(node), [input(0), input(1)]);
        let needs_guard = match operator.as_str() {
            "Div" => inputs[0] != Some(Fact::Float) && inputs[1].is_none(),
            "TopK" => inputs[1] != Some(Fact::Small) && int_attribute(node, "k").is_none_or(|k| k > SMALL_K),
            "GRU" | "LSTM" | "NonMaxSuppression" | "NonZero" | "Unique" => true,
            _ => false,
        };
        if needs_guard {
            found.insert(node.output.concat());
        }
        if let Some(fact) = of_output(node, &operator, inputs) {
            let alike = if operator == "Split" { node.output.len() } else { 1 };
            facts.extend(node.output.iter().take(alike).map(|name| (name.as_str(), fact)));
        }
    }
}

/// What is certain about a node's first output, given the same about its first two inputs.
fn of_output(node: &NodeProto, operator: &str, inputs: [Option<Fact>; 2]) -> Option<Fact> {
    let float = |is_float: bool| is_float.then_some(Fact::Float);
    match operator {
        "Constant" => match attribute(node, "value") {
            Some(value) => of_constant(value.t.as_ref()?),
            None => float(node.attribute.iter().any(|value| value.name.starts_with("value_float"))),
        },
        "Cast" => float(is_float(int_attribute(node, "to")? as i32)),
        "Shape" | "Size" => Some(Fact::NeverMinusOne),
        "CastLike" | "Where" => float(inputs[1] == Some(Fact::Float)),
        "Add" | "Div" | "MatMul" | "Max" | "Min" | "Mul" | "Sub" => {
            float(inputs.contains(&Some(Fact::Float)))
        }
        _ if PICK_ELEMENTS.contains(&operator) => inputs[0],
        _ if KEEP_THEIR_TYPE.contains(&operator) => float(inputs[0] == Some(Fact::Float)),
        _ => float(GIVE_FLOATS.contains(&operator)),
    }
}

fn of_constant(tensor: &TensorProto) -> Option<Fact> {
    if is_float(tensor.data_type) {
        return Some(Fact::Float);
    }
    let elements = if tensor.data_type == DataType::Int32 as i32 && tensor.external_data.is_empty() {
        let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
        raw.chain(tensor.int32_data.iter().copied()).map(i64::from).collect()
    } else {
        integers(tensor)?
    };
    if elements.iter().all(|element| (0..=SMALL_K).contains(element)) {
        return Some(Fact::Small);
    }
    (!elements.contains(&-1)).then_some(Fact::NeverMinusOne)
}

fn is_float(code: i32) -> bool {
    use DataType::{Bfloat16, Double, Float, Float16};
    matches!(DataType::try_from(code), Ok(Bfloat16 | Double | Float | Float16))
}

/// Each element of their output is one of their first input's.
#[rustfmt::skip]
const PICK_ELEMENTS: &[&str] = &[
    "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
];

#[rustfmt::skip]
const KEEP_THEIR_TYPE: &[&str] = &[
    "Abs", "Clip", "Concat", "CumSum", "Einsum", "Erf", "Gemm", "MaxPool", "Neg", "Pad", "Pow", "PRelu", "Range",
    "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare",
    "Relu", "Resize", "ScatterElements", "ScatterND", "Sign", "TopK", "Trilu",
];

#[rustfmt::skip]
const GIVE_FLOATS: &[&str] = &[
    "AveragePool", "BatchNormalization", "Ceil", "Conv", "ConvTranspose", "Cos", "DequantizeLinear", "Elu", "Exp",
    "Floor", "Gelu", "GlobalAveragePool", "GRU", "HardSigmoid", "HardSwish", "InstanceNormalization",
    "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax", "LSTM", "Reciprocal", "Round", "Sigmoid", "Sin",
    "Softmax", "Softplus", "Sqrt", "Sum", "Tanh",
];
