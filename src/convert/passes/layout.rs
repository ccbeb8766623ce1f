//! Removes the transposes before and after every convolution.
//!
//! Each is pushed towards the outputs, past whatever can work in either layout, until it meets its
//! inverse at the next convolution.

use super::{Site, copy_with_inputs};
use crate::convert::graph::{BROADCASTING, Builder, ELEMENTWISE, Lowered, Node, REDUCING, Value};
use crate::convert::lower::shape::{expand_axes, permute, reshape_to};
use crate::convert::lower::slice::inverse;

/// If `x` is a transpose, its input and its permutation.
pub(super) fn untransposed(b: &Builder, x: Value) -> Option<(Value, Vec<usize>)> {
    let node = b.made_by(x, "Transpose")?;
    Some((node.input(0), node.ints("perm")?.iter().map(|&axis| axis as usize).collect()))
}

pub(super) fn push_transposes(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    if node.op == "Concat" || BROADCASTING.contains(&node.op) {
        return past_several(b, node);
    }
    let Some((x, mut order)) = untransposed(b, node.input(0)) else { return Ok(None) };
    let (mut node, seen) = (node.clone(), node.input(0));
    node.inputs[0] = x;
    let moved = |b: &Builder, axes: &[i64]| -> Lowered<Vec<i64>> {
        axes.iter().map(|&axis| Ok(order[b.axis(seen, axis)?] as i64)).collect()
    };
    match node.op {
        op if ELEMENTWISE.contains(&op) => {}
        "Transpose" => {
            let both = moved(b, node.ints("perm").unwrap_or_default())?;
            return permute(b, x, &both.iter().map(|&axis| axis as usize).collect::<Vec<_>>()).map(Some);
        }
        "Shape" => {
            let order: Vec<_> = order.iter().map(|&axis| axis as i64).collect();
            let (shape, order) = (b.op("Shape", &[x])?, b.ints(&order));
            return b.op("Gather", &[shape, order]).map(Some);
        }
        "Slice" => node.inputs[3] = b.ints(&moved(b, &b.known_ints(node.input(3), "axes")?)?),
        "Gather" if b.shape(node.input(1)).is_some_and(|indices| indices.len() == 1) => {
            node.attrs = vec![("axis", moved(b, &[node.int("axis").unwrap_or(0)])?[0].into())];
        }
        "Pad" if b.tensor(node.input(1)).is_some() => {
            let (pads, back) = (b.known_ints(node.input(1), "paddings")?, inverse(&order));
            let sides = pads.chunks(order.len()).flat_map(|side| back.iter().map(|&axis| side[axis]));
            node.inputs[1] = b.ints(&sides.collect::<Vec<_>>());
        }
        op if REDUCING.contains(&op) && node.inputs.len() == 2 => {
            let mut axes = moved(b, &b.known_ints(node.input(1), "axes")?)?;
            axes.sort_unstable();
            node.inputs[1] = b.ints(&axes);
            if node.int("keepdims") == Some(0) {
                order.retain(|&axis| !axes.contains(&(axis as i64)));
                // The remaining axes are numbered from zero again, in the same order.
                order = inverse(&inverse(&order));
            }
        }
        _ => return Ok(None),
    }
    let y = copy_with_inputs(b, &node, &node.inputs)?;
    permute(b, y, &order).map(Some)
}

/// Pushes past an operator with several inputs, if the others can change layout at no cost.
fn past_several(b: &mut Builder, node: &Node) -> Lowered<Option<Value>> {
    // A transposed operand that is broadcast would leave a larger tensor to transpose.
    let is_full = |input: Value| node.op == "Concat" || b.shape(input) == b.shape(node.outputs[0]);
    let lead = node.inputs.iter().find_map(|&input| untransposed(b, input).filter(|_| is_full(input)));
    let Some((_, order)) = lead else { return Ok(None) };
    let source = |b: &Builder, input| untransposed(b, input).filter(|(_, own)| *own == order).map(|(x, _)| x);
    let is_cheap = |&input: &Value| {
        let is_thin =
            |dims: &[Option<usize>]| dims.iter().skip(1).filter(|&&dim| dim != Some(1)).count() <= 1;
        source(b, input).is_some() || b.tensor(input).is_some() || b.shape(input).is_some_and(is_thin)
    };
    if !node.inputs.iter().all(is_cheap) {
        return Ok(None);
    }
    let mut node = node.clone();
    for input in &mut node.inputs {
        *input = match source(b, *input) {
            Some(x) => x,
            None if b.rank(*input)? == 0 => *input,
            None => {
                let missing: Vec<_> = (0..order.len() as i64 - b.rank(*input)? as i64).collect();
                let full = expand_axes(b, *input, &missing)?;
                permute(b, full, &inverse(&order))?
            }
        };
    }
    if let Some(axis) = node.int("axis") {
        node.attrs = vec![("axis", order[b.axis(node.outputs[0], axis)?].into())];
    }
    let y = copy_with_inputs(b, &node, &node.inputs)?;
    permute(b, y, &order).map(Some)
}

/// A transpose that moves only axes of extent 1 moves no element.
pub(super) fn transposes_as_reshapes(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    let ("Transpose", Some(order)) = (node.op, node.ints("perm")) else { return Ok(None) };
    let (x, dims) = (node.input(0), b.dims(node.outputs[0])?);
    let in_place =
        order.iter().zip(&dims).filter(|(_, dim)| **dim != Some(1)).map(|(axis, _)| axis).is_sorted();
    if !in_place || dims.contains(&Some(0)) || dims.iter().filter(|dim| dim.is_none()).count() > 1 {
        return Ok(None);
    }
    let shape: Vec<_> = dims.iter().map(|dim| dim.map_or(-1, |extent| extent as i64)).collect();
    reshape_to(b, x, &shape).map(Some)
}
