//! Replaces a node with what the engines run faster.

use super::fuse::per_channel;
use super::{Site, copy_with_inputs};
use crate::convert::graph::{Builder, Lowered, Node, Value};
use crate::convert::lower::conv::{Padding, Window, conv};
use crate::convert::lower::shape::{reshape_to, squeeze};
use crate::tensor::DataType;

/// The builder folds as it goes. This catches what became constant later: variables never assigned.
pub(super) fn fold_constants(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    if node.op == "Identity" {
        return Ok(Some(node.input(0)));
    }
    if node.outputs.len() != 1 || !node.inputs.iter().all(|&input| b.tensor(input).is_some()) {
        return Ok(None);
    }
    // An operator with no shape rule is simply left to the engine.
    Ok(copy_with_inputs(b, node, &node.inputs).ok().filter(|&folded| b.tensor(folded).is_some()))
}

/// TensorFlow puts each assertion in a branch. Both sides of that are only a little logic, which is faster to
/// compute than to choose between.
pub(super) fn inline_assertions(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    let sides: Vec<_> = node.graphs().collect();
    let ("If", [yes, no], &[result]) = (node.op, &sides[..], &node.outputs[..]) else { return Ok(None) };
    let is_scalar = |value: &Value| b.datatype(*value) == DataType::Bool && b.shape(*value) == Some(&[]);
    let inner = || yes.nodes.iter().chain(&no.nodes);
    if !is_scalar(&result)
        || !inner().all(|node| matches!(node.op, "Not" | "Or") && node.outputs.iter().all(is_scalar))
    {
        return Ok(None);
    }
    inner().for_each(|node| b.keep(Node::clone(node)));
    let (taken, not_taken) = (node.input(0), b.op("Not", &[node.input(0)])?);
    let either = [b.op("And", &[taken, yes.outputs[0]])?, b.op("And", &[not_taken, no.outputs[0]])?];
    b.op("Or", &either).map(Some)
}

/// Turns the mean over an image into a pool. Only then does ONNX Runtime keep its blocked layout, and keep
/// quantized values as integers.
pub(super) fn global_average(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    let x = node.input(0);
    let over_image =
        node.op == "ReduceMean" && b.known_ints(node.input(1), "axes").is_ok_and(|axes| axes == [2, 3]);
    if !over_image || !b.is_float(x) || b.rank(x).ok() != Some(4) {
        return Ok(None);
    }
    let mean = b.op("GlobalAveragePool", &[x])?;
    if node.int("keepdims") == Some(0) { squeeze(b, mean, &[2, 3]).map(Some) } else { Ok(Some(mean)) }
}

/// ONNX Runtime converts out of its blocked layout to run PRelu, which costs more than the convolutions
/// around it. It keeps that layout for `slope * x + (1 - slope) * relu(x)`, if the products are depthwise
/// convolutions.
pub(super) fn prelu_as_convolutions(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    let x = node.input(0);
    if node.op != "PRelu" || b.rank(x).ok() != Some(4) || b.made_by(x, "DequantizeLinear").is_some() {
        return Ok(None);
    }
    let Some(slopes) = per_channel(b, node.input(1), x)? else { return Ok(None) };
    let (slopes, one) = (reshape_to(b, slopes, &[-1, 1, 1, 1])?, b.scalar(b.datatype(x), 1.0));
    let (rest, positive) = (b.op("Sub", &[one, slopes])?, b.op("Relu", &[x])?);
    let window = Window { strides: vec![1; 2], dilations: vec![1; 2], padding: Padding::Valid };
    let terms = [conv(b, x, slopes, None, &window)?, conv(b, positive, rest, None, &window)?];
    b.op("Add", &terms).map(Some)
}
