//! Merges a node into its neighbour.

use super::layout::untransposed;
use super::{Site, copy_with_inputs};
use crate::convert::graph::{Attr, Builder, Lowered, Node, Value};
use crate::convert::lower::elementwise::clip;
use crate::convert::lower::shape::{broadcast_to, permute, reshape_to};

/// A convolution can do the zero padding that comes before it.
pub(super) fn padding(b: &mut Builder, site: &Site) -> Lowered<Option<Value>> {
    let zero = match site.node.op {
        "Conv" => Some(0.0),
        "QLinearConv" => b.number(site.node.input(2)),
        _ => return Ok(None),
    };
    // The padding of a model's own input comes before the transpose into channels first.
    let (padded, order) = untransposed(b, site.node.input(0)).unwrap_or((site.node.input(0), Vec::new()));
    let (Some(pad), Some(own)) = (b.made_by(padded, "Pad"), site.node.ints("pads")) else { return Ok(None) };
    let Ok(mut added) = b.known_ints(pad.input(1), "paddings") else { return Ok(None) };
    if added.len() == 2 * order.len() && !order.is_empty() {
        added = added.chunks(order.len()).flat_map(|side| order.iter().map(|&axis| side[axis])).collect();
    }
    let filling = if pad.input(2) == Value::ABSENT { Some(0.0) } else { b.number(pad.input(2)) };
    let (before, after) = added.split_at(added.len() / 2);
    if pad.attr("mode").is_some()
        || added.len() != own.len() + 4
        || filling != zero
        || !before.starts_with(&[0, 0])
        || !after.starts_with(&[0, 0])
    {
        return Ok(None);
    }
    let pads = before[2..].iter().chain(&after[2..]).zip(own).map(|(added, own)| added + own).collect();
    let mut conv = site.node.clone();
    conv.inputs[0] = permute(b, pad.input(0), &order)?;
    conv.attrs.retain(|(name, _)| *name != "pads");
    conv.attrs.push(("pads", Attr::Ints(pads)));
    copy_with_inputs(b, &conv, &conv.inputs).map(Some)
}

/// `x` as a vector with an element for each channel of `image`, if it is a constant that varies along
/// no other axis.
pub(super) fn per_channel(b: &mut Builder, x: Value, image: Value) -> Lowered<Option<Value>> {
    let (Some(tensor), Some(channels), Ok(rank)) = (b.tensor(x), b.dim(image, 1), b.rank(image)) else {
        return Ok(None);
    };
    let fits = |(axis, &extent): (usize, &usize)| extent == 1 || (axis == 1 && extent == channels);
    if tensor.shape().len() > rank || !(0..rank).rev().zip(tensor.shape().iter().rev()).all(fits) {
        return Ok(None);
    }
    let (flat, length) = (reshape_to(b, x, &[-1])?, b.ints(&[channels as i64]));
    broadcast_to(b, flat, length).map(Some)
}

/// Arithmetic with a constant for each channel goes into the weights and bias of the convolution
/// before it. Batch normalisation and bias addition are lowered to such arithmetic.
pub(super) fn scale_and_bias(b: &mut Builder, site: &Site) -> Lowered<Option<Value>> {
    let op = site.node.op;
    let sides = match op {
        "Add" | "Mul" => 0..2,
        "Sub" | "Div" => 0..1,
        _ => return Ok(None),
    };
    for side in sides {
        let Some(conv) = site.absorbable(b, side, "Conv").or(site.absorbable(b, side, "ConvTranspose"))
        else {
            continue;
        };
        let (mut weights, mut bias) = (conv.input(1), conv.input(2));
        let Some(operand) = per_channel(b, site.node.input(1 - side), conv.outputs[0])? else { continue };
        if bias == Value::ABSENT {
            bias = b.scalar(b.datatype(operand), 0.0);
        }
        if b.tensor(weights).is_none() || b.tensor(bias).is_none() {
            continue;
        }
        if matches!(op, "Mul" | "Div") {
            let mut shape = vec![1; b.rank(weights)?];
            shape[usize::from(conv.op == "ConvTranspose")] = -1;
            let factors = reshape_to(b, operand, &shape)?;
            weights = b.op(op, &[weights, factors])?;
        }
        bias = b.op(op, &[bias, operand])?;
        return copy_with_inputs(b, &conv, &[conv.input(0), weights, bias]).map(Some);
    }
    Ok(None)
}

/// The input and bounds of a node that only clamps floats.
fn clamp(b: &Builder, node: &Node) -> Option<(Value, f64, f64)> {
    let x = Some(node.input(0)).filter(|&x| x != Value::ABSENT && b.is_float(x))?;
    let bound =
        |position| b.number(node.input(position)).filter(|_| b.shape(node.input(position)) == Some(&[]));
    match node.op {
        "Relu" => Some((x, 0.0, f64::INFINITY)),
        "Clip" => Some((x, bound(1)?, bound(2)?)),
        "Max" => Some((x, bound(1)?, f64::INFINITY)),
        "Min" => Some((x, f64::NEG_INFINITY, bound(1)?)),
        _ => None,
    }
}

/// Clamps in a row become one Clip, which engines run inside the convolution before it.
pub(super) fn clamps(b: &mut Builder, site: &Site) -> Lowered<Option<Value>> {
    let Some((_, low, high)) = clamp(b, &site.node) else { return Ok(None) };
    let earlier = ["Relu", "Clip", "Max", "Min"].into_iter().find_map(|op| site.absorbable(b, 0, op));
    let Some((x, first_low, first_high)) = earlier.and_then(|node| clamp(b, &node)) else { return Ok(None) };
    let (low, high) = (low.max(first_low), high.min(first_high));
    if low > high {
        return Ok(None);
    }
    clip(b, x, low, high).map(Some)
}
