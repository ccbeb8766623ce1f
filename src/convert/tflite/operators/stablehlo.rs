//! The StableHLO operators that PyTorch's and JAX's exporters leave where TFLite has none of its own.

use super::Family;
use super::Lowering::{Items, Real};
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, resolve_axis, unsupported};
use crate::convert::lower::conv::{Padding, Window, conv};
use crate::convert::lower::elementwise::select;
use crate::convert::lower::index::{gather_nd, scatter_into};
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::{
    self, as_scalar, concat, expand_axes, extents, move_axis, permute, reshape,
};
use crate::convert::lower::slice::{along, flip, inverse, stepping};
use crate::convert::tflite::flatbuffer::Table;
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::session::Session;
use crate::tensor::DataType;

pub const OPERATORS: Family = &[
    ("STABLEHLO_CONVOLUTION", Real(convolution)),
    ("STABLEHLO_GATHER", Real(gather)),
    ("STABLEHLO_PAD", Real(pad)),
    ("STABLEHLO_REDUCE_WINDOW", Items(reduce_window)),
    ("STABLEHLO_SCATTER", Items(scatter)),
];

/// A list of `count` numbers, or `default` for each if the list is left out.
fn numbers(options: Table, field: usize, count: usize, default: i64) -> Lowered<Vec<i64>> {
    let given = options.numbers::<i64>(field)?;
    given.iter().try_for_each(|number| extent(number.saturating_abs()).map(drop))?;
    match given.len() {
        0 => Ok(vec![default; count]),
        length if length == count => Ok(given),
        length => invalid!("an option has {length} numbers, not {count}"),
    }
}

fn positive(options: Table, field: usize, count: usize) -> Lowered<Vec<i64>> {
    let given = numbers(options, field, count, 1)?;
    if given.iter().any(|&number| number < 1) {
        invalid!("a size, stride or dilation is not positive");
    }
    Ok(given)
}

/// The axes that are `named`, and then the others in their own order.
fn leading(named: &[i64], rank: usize) -> Lowered<Vec<usize>> {
    let mut order = named.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Lowered<Vec<_>>>()?;
    let others: Vec<_> = (0..rank).filter(|axis| !order.contains(axis)).collect();
    order.extend(others);
    if order.len() != rank {
        invalid!("axes {named:?} repeat");
    }
    Ok(order)
}

/// Puts `filling` before, after and between the elements along an axis. A negative amount cuts elements off.
fn spaced(
    b: &mut Builder,
    mut x: Value,
    axis: usize,
    [before, mut after, between]: [i64; 3],
    filling: Value,
) -> Lowered {
    let padded = |b: &mut Builder, x, axis: usize, amounts: [i64; 2]| {
        let rank = b.rank(x)?;
        let mut pads = vec![0; 2 * rank];
        [pads[axis], pads[rank + axis]] = amounts;
        let pads = b.ints(&pads);
        if amounts == [0, 0] { Ok(x) } else { b.op("Pad", &[x, pads, filling]) }
    };
    if between > 0 {
        let length = shape::extent(b, x, axis)?;
        let length = b.op_scalar("Mul", length, (between + 1) as f64)?;
        let parts = [extents(b, x, 0..axis)?, length, extents(b, x, axis + 1..b.rank(x)?)?];
        let (merged, apart) = (concat(b, &parts, 0)?, expand_axes(b, x, &[axis as i64 + 1])?);
        let apart = padded(b, apart, axis + 1, [0, between])?;
        x = reshape(b, apart, merged)?;
        // The last element has no gap after it.
        after -= between;
    }
    x = padded(b, x, axis, [before.max(0), after.max(0)])?;
    if before >= 0 && after >= 0 {
        return Ok(x);
    }
    along(b, x, axis as i64, (-before).max(0), if after < 0 { after } else { i64::MAX })
}

fn pad(b: &mut Builder, op: &Op) -> Lowered {
    let ([mut x, filling], options) = (op.inputs()?, op.options(256 + 10, 3)?);
    let (rank, filling) = (b.rank(x)?, as_scalar(b, filling)?);
    let amounts =
        [numbers(options, 0, rank, 0)?, numbers(options, 1, rank, 0)?, numbers(options, 2, rank, 0)?];
    for axis in 0..rank {
        x = spaced(b, x, axis, amounts.each_ref().map(|list| list[axis]), filling)?;
    }
    Ok(x)
}

/// The ONNX operator that a subgraph applies to its two inputs, or `None` if it returns the second as it is.
fn combiner(session: &Session, subgraph: usize) -> Lowered<Option<&'static str>> {
    let body = session.model.subgraph(subgraph)?;
    let name = match (&body.nodes[..], &body.inputs[..]) {
        ([], &[_, second]) if body.outputs == [second] => return Ok(None),
        ([node], &[first, second])
            if node.outputs == body.outputs
                && [[first, second], [second, first]].iter().any(|order| node.inputs == order.map(Some))
                // Only ADD and MUL have options, of which the first is a fused activation.
                && !node.options.flag(0)? =>
        {
            session.model.codes[node.code].name.as_str()
        }
        _ => "",
    };
    Ok(Some(match name {
        "ADD" | "STABLEHLO_ADD" => "Add",
        "MAXIMUM" | "STABLEHLO_MAXIMUM" => "Max",
        "MINIMUM" | "STABLEHLO_MINIMUM" => "Min",
        "MUL" | "STABLEHLO_MULTIPLY" => "Mul",
        _ => unsupported!("a body other than one sum, product, maximum or minimum"),
    }))
}

/// Works along one axis at a time, and combines a slice for each place in the window.
fn reduce_window(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let options = op.options(256 + 13, 6)?;
    let (Some(combine), 2) = (combiner(session, options.index(5)?)?, op.operands.len()) else {
        unsupported!("several inputs, or a body that combines nothing")
    };
    let (mut x, first) = (op.real(b, 0)?, op.real(b, 1)?);
    let (rank, first) = (b.rank(x)?, as_scalar(b, first)?);
    let [sizes, strides, spacings, dilations] = [0, 1, 2, 3].map(|field| positive(options, field, rank));
    let (sizes, strides, spacings, dilations) = (sizes?, strides?, spacings?, dilations?);
    let pads = numbers(options, 4, 2 * rank, 0)?;
    for axis in 0..rank {
        x = spaced(b, x, axis, [pads[2 * axis], pads[2 * axis + 1], spacings[axis] - 1], first)?;
    }
    for axis in (0..rank).filter(|&axis| (sizes[axis], strides[axis]) != (1, 1)) {
        let (whole, last) = (x, sizes[axis] - 1);
        for place in 0..=last {
            let end = if place == last { i64::MAX } else { (place - last) * dilations[axis] };
            let part = stepping(b, whole, axis as i64, [place * dilations[axis], end, strides[axis]])?;
            x = if place == 0 { part } else { b.op(combine, &[x, part])? };
        }
    }
    let is_neutral = matches!(
        (combine, b.number(first)),
        ("Add", Some(0.0))
            | ("Mul", Some(1.0))
            | ("Max", Some(f64::NEG_INFINITY))
            | ("Min", Some(f64::INFINITY))
    );
    let y = if is_neutral { x } else { b.op(combine, &[x, first])? };
    Ok(vec![Item::Tensor(op.store(b, y)?)])
}

/// The input with its `indexed` axes first, the order that put them there, and INT64 indices whose last axis
/// has a number for each of those axes.
fn addressed(
    b: &mut Builder,
    [x, indices]: [Value; 2],
    indexed: &[i64],
    vector_axis: i64,
) -> Lowered<(Value, Vec<usize>, Value)> {
    let (order, rank) = (leading(indexed, b.rank(x)?)?, b.rank(indices)?);
    let indices = match vector_axis == rank as i64 {
        true => expand_axes(b, indices, &[vector_axis])?,
        false => move_axis(b, indices, resolve_axis(vector_axis, rank)?, rank - 1)?,
    };
    if indexed.is_empty() || b.dim(indices, -1) != Some(indexed.len()) {
        invalid!("its indices do not fit its indexed axes");
    }
    Ok((permute(b, x, &order)?, order, b.cast(indices, DataType::I64)?))
}

fn is_same_set(first: &[i64], second: &[i64]) -> bool {
    first.len() == second.len() && first.iter().all(|axis| second.contains(axis))
}

/// The axes that are not `named`, and then those that are.
fn trailing(named: &[i64], rank: usize) -> Lowered<Vec<usize>> {
    let mut order = leading(named, rank)?;
    order.rotate_left(named.len());
    Ok(order)
}

/// An index that is out of range is moved to the nearest one in range.
fn gather(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, indices], options) = (op.inputs()?, op.options(256 + 16, 6)?);
    let (indexed, sizes) = (options.numbers::<i64>(2)?, numbers(options, 4, b.rank(x)?, 1)?);
    let is_whole =
        |(axis, &size): (i64, &i64)| indexed.contains(&axis) || b.dim(x, axis) == Some(size as usize);
    if !is_same_set(&indexed, &options.numbers::<i64>(1)?) || !(0..).zip(&sizes).all(is_whole) {
        unsupported!("slices that take part of an axis");
    }
    let (x, _, indices) = addressed(b, [x, indices], &indexed, options.number(3)?)?;
    let lengths = extents(b, x, 0..indexed.len())?;
    let last = b.op_scalar("Sub", lengths, 1.0)?;
    let indices = b.op("Min", &[indices, last])?;
    let indices = b.op_scalar("Max", indices, 0.0)?;
    let gathered = gather_nd(b, x, indices)?;
    let order = trailing(&options.numbers::<i64>(0)?, b.rank(gathered)?)?;
    permute(b, gathered, &inverse(&order))
}

/// An update whose index is out of range is dropped. Here it goes to a spare row, which is then cut off.
fn scatter(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let ([_, indices, _], options) = (op.inputs()?, op.options(256 + 7, 7)?);
    let (x, updates, indexed) = (op.real(b, 0)?, op.real(b, 2)?, options.numbers::<i64>(3)?);
    let reduction = combiner(session, options.index(6)?)?.unwrap_or("None").to_lowercase();
    let (x, order, indices) = addressed(b, [x, indices], &indexed, options.number(4)?)?;
    let update_order = trailing(&options.numbers::<i64>(1)?, b.rank(updates)?)?;
    let updates = permute(b, updates, &update_order)?;
    let is_whole = b.dims(updates)?.get(b.rank(indices)? - 1..) == b.dims(x)?.get(indexed.len()..);
    if !is_same_set(&indexed, &options.numbers::<i64>(2)?) || !is_whole {
        unsupported!("updates that cover part of an axis");
    }
    let lengths = extents(b, x, 0..indexed.len())?;
    let sides = [b.op_scalar("Less", indices, 0.0)?, b.op("GreaterOrEqual", &[indices, lengths])?];
    let is_outside = b.op("Or", &sides)?;
    let is_dropped = reduce_axes(b, Reduction::Any, is_outside, &[-1], true)?;
    let spare = [shape::extent(b, x, 0)?, b.ints(&vec![0; indexed.len() - 1])];
    let (spare, zero) = (concat(b, &spare, 0)?, b.scalar(b.datatype(x), 0.0));
    let (indices, longer) = (select(b, is_dropped, spare, indices)?, spaced(b, x, 0, [0, 1, 0], zero)?);
    let changed = scatter_into(b, longer, indices, updates, &reduction)?;
    let changed = along(b, changed, 0, 0, -1)?;
    let y = permute(b, changed, &inverse(&order))?;
    Ok(vec![Item::Tensor(op.store(b, y)?)])
}

/// With gaps between the input's elements, it is a transposed convolution.
fn convolution(b: &mut Builder, op: &Op) -> Lowered {
    // The shapes repeat the number of feature groups, and the last option only allows less precision.
    let ([x, weights], options) = (op.inputs()?, op.options(256 + 4, 17)?);
    let rank = b.rank(x)?;
    if rank < 3 || !b.is_float(x) || options.number::<i64>(15)? > 1 {
        unsupported!("no spatial axis, integers or groups in its batch");
    }
    let order = |first, second, spatial| {
        leading(
            &[vec![options.number(first)?, options.number(second)?], options.numbers::<i64>(spatial)?]
                .concat(),
            rank,
        )
    };
    let (mut x, mut weights) = (permute(b, x, &order(5, 6, 7)?)?, permute(b, weights, &order(9, 8, 10)?)?);
    let (spatial, zero) = (rank - 2, b.scalar(b.datatype(x), 0.0));
    let (pads, spacings) = (numbers(options, 1, 2 * spatial, 0)?, positive(options, 2, spatial)?);
    for axis in 0..spatial {
        x = spaced(b, x, axis + 2, [pads[2 * axis], pads[2 * axis + 1], spacings[axis] - 1], zero)?;
        if options.bytes(4)?.get(axis).is_some_and(|&is_reversed| is_reversed != 0) {
            weights = flip(b, weights, axis as i64 + 2)?;
        }
    }
    let listed = |field| positive(options, field, spatial)?.into_iter().map(extent).collect::<Lowered<_>>();
    let window = Window { strides: listed(0)?, dilations: listed(3)?, padding: Padding::Valid };
    let y = conv(b, x, weights, None, &window)?;
    permute(b, y, &inverse(&order(11, 12, 13)?))
}
