//! Helpers that `chains` and `tune` share to read and change a graph.

use std::collections::HashSet;

use crate::onnx::all_nodes;
pub(super) use crate::onnx::is_converted;
use crate::onnx::pb::attribute_proto::AttributeType;
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{AttributeProto, ModelProto, NodeProto, TensorProto};

/// Whether writing the model out again loses nothing. `pb` lacks some fields of functions and of types
/// other than tensors, and the converter writes none of those.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only `chains` calls it"))]
pub(super) fn is_rewritable(model: &ModelProto) -> bool {
    let is_plain = |attribute: &AttributeProto| {
        use AttributeType::{Float, Floats, Int, Ints, String, Strings, Tensor};
        matches!(attribute.r#type(), Float | Floats | Int | Ints | String | Strings | Tensor)
    };
    let mut attributes = model.graph.iter().flat_map(|graph| &graph.node).flat_map(|node| &node.attribute);
    is_converted(model) || (model.functions.is_empty() && attributes.all(is_plain))
}

/// Whether a constant has this type and holds its elements as raw bytes, as exporters write them.
/// A rewrite leaves any other constant alone.
pub(super) fn is_raw(tensor: &TensorProto, datatype: DataType) -> bool {
    tensor.data_type == datatype as i32 && !tensor.raw_data.is_empty() && tensor.external_data.is_empty()
}

pub(super) fn drop_unread_constants(model: &mut ModelProto) {
    let read = all_nodes(model).into_iter().flat_map(|node| &node.input);
    let ends = model.graph.iter().flat_map(|graph| graph.input.iter().chain(&graph.output));
    let used: HashSet<String> = read.chain(ends.map(|end| &end.name)).cloned().collect();
    if let Some(graph) = &mut model.graph {
        graph.initializer.retain(|tensor| used.contains(&tensor.name));
    }
}

pub(super) fn node(
    operator: &str,
    inputs: &[&str],
    output: &str,
    attribute: Vec<AttributeProto>,
) -> NodeProto {
    NodeProto {
        op_type: operator.to_owned(),
        input: inputs.iter().map(|&name| name.to_owned()).collect(),
        output: vec![output.to_owned()],
        attribute,
        ..Default::default()
    }
}

pub(super) fn ints(name: &str, values: &[i64]) -> AttributeProto {
    let kind = AttributeType::Ints as i32;
    AttributeProto { name: name.to_owned(), r#type: kind, ints: values.to_vec(), ..Default::default() }
}
