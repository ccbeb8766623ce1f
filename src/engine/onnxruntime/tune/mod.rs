//! Exact rewrites that put a converted model's integer convolutions on the library's fastest
//! kernels. Those kernels take signed weights and saturate without VNNI, so the rewrites are made at
//! load time and not by the converter, whose output must suit any processor.

mod widen;

use std::collections::HashMap;

use super::edit::{drop_unread_constants, is_converted, is_raw};
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{GraphProto, ModelProto, NodeProto, TensorProto};
use crate::onnx::qualified_name;

/// The operands of QLinearConv.
const WEIGHTS: usize = 3;
const WEIGHT_SCALES: usize = 4;
const WEIGHT_ZERO_POINTS: usize = 5;
const BIAS: usize = 8;

pub(super) fn applies_to(model: &ModelProto) -> bool {
    is_converted(model) && has_vnni()
}

pub(super) fn has_vnni() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512vnni") || is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub(super) fn apply(model: &mut ModelProto) {
    let Some(graph) = &mut model.graph else { return };
    let signed = make_weights_signed(graph);
    let widened = widen::colour_convolutions(graph);
    let additions = replace_xor_with_add(graph);
    tracing::debug!(signed, widened, additions, "tuned the graph for VNNI");
    drop_unread_constants(model);
}

fn is_integer_convolution(node: &NodeProto) -> bool {
    qualified_name(node) == "QLinearConv" && node.input.len() > WEIGHT_ZERO_POINTS
}

fn constant<'a>(constants: &'a [TensorProto], name: &str, datatype: DataType) -> Option<&'a TensorProto> {
    constants.iter().find(|tensor| tensor.name == name).filter(|tensor| is_raw(tensor, datatype))
}

/// The converter flips a byte's top bit with `BitwiseXor`. Adding 128 does the same, and the library
/// has vector instructions for that. Returns how many nodes it replaced.
fn replace_xor_with_add(graph: &mut GraphProto) -> usize {
    let mut count = 0;
    for node in graph.node.iter_mut().filter(|node| qualified_name(node) == "BitwiseXor") {
        let mask = node.input.get(1).and_then(|name| constant(&graph.initializer, name, DataType::Uint8));
        if mask.is_some_and(|mask| mask.raw_data == [128]) {
            node.op_type = "Add".to_owned();
            count += 1;
        }
    }
    count
}

/// Unsigned weights around 128 become signed weights around 0. Returns how many convolutions changed.
fn make_weights_signed(graph: &mut GraphProto) -> usize {
    let mut count = 0;
    let mut signed = HashMap::new();
    for node in graph.node.iter_mut().filter(|node| is_integer_convolution(node)) {
        let unsigned = |operand: usize| constant(&graph.initializer, &node.input[operand], DataType::Uint8);
        let (Some(weights), Some(zeros)) = (unsigned(WEIGHTS), unsigned(WEIGHT_ZERO_POINTS)) else {
            continue;
        };
        if zeros.raw_data.iter().any(|&zero| zero != 128) {
            continue;
        }
        count += 1;
        for (operand, tensor) in [(WEIGHTS, weights), (WEIGHT_ZERO_POINTS, zeros)] {
            let name = format!("{}/signed", tensor.name);
            node.input[operand].clone_from(&name);
            signed.entry(name.clone()).or_insert_with(|| TensorProto {
                name,
                dims: tensor.dims.clone(),
                data_type: DataType::Int8 as i32,
                raw_data: tensor.raw_data.iter().map(|byte| byte ^ 128).collect(),
                ..Default::default()
            });
        }
    }
    graph.initializer.extend(signed.into_values());
    count
}
