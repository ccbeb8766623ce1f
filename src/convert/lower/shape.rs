//! Operators that read, change or make shapes.

use std::ops::Range;

use super::slice::along;
use crate::convert::graph::{Builder, Lowered, Value, invalid, resolve_axis, signed, unsupported};
use crate::tensor::DataType;

pub fn shape_of(b: &mut Builder, x: Value, datatype: DataType) -> Lowered {
    let shape = match b.fixed_shape(x) {
        Some(shape) => b.ints(&signed(&shape)),
        None => b.op("Shape", &[x])?,
    };
    b.cast(shape, datatype)
}

pub fn size_of(b: &mut Builder, x: Value, datatype: DataType) -> Lowered {
    let size = b.op("Size", &[x])?;
    b.cast(size, datatype)
}

/// One extent, as an INT64 vector of one element.
pub fn extent(b: &mut Builder, x: Value, axis: usize) -> Lowered {
    extents(b, x, axis..axis + 1)
}

pub fn extents(b: &mut Builder, x: Value, axes: Range<usize>) -> Lowered {
    let shape = shape_of(b, x, DataType::I64)?;
    along(b, shape, 0, axes.start as i64, axes.end as i64)
}

/// Integers of any shape as an INT64 vector, which is how ONNX takes shapes and positions.
pub fn as_vector(b: &mut Builder, x: Value) -> Lowered {
    let x = b.cast(x, DataType::I64)?;
    if b.shape(x).is_some_and(|shape| shape.len() == 1) { Ok(x) } else { reshape_to(b, x, &[-1]) }
}

pub fn as_scalar(b: &mut Builder, x: Value) -> Lowered {
    reshape_to(b, x, &[])
}

pub fn reshape(b: &mut Builder, x: Value, shape: Value) -> Lowered {
    let shape = as_vector(b, shape)?;
    let known = b.partial_ints(shape).and_then(|all| all.into_iter().collect::<Option<Vec<_>>>());
    if known.is_some() && known == b.fixed_shape(x).map(|own| signed(&own)) {
        return Ok(x);
    }
    // By default ONNX reads an extent of 0 as "unchanged".
    let may_be_empty = known.is_none_or(|extents| extents.contains(&0));
    b.op_with("Reshape", &[x, shape], may_be_empty.then(|| ("allowzero", true.into())))
}

pub fn reshape_to(b: &mut Builder, x: Value, shape: &[i64]) -> Lowered {
    let shape = b.ints(shape);
    reshape(b, x, shape)
}

/// Removes the given axes, or with none given, every axis of extent 1.
pub fn squeeze(b: &mut Builder, x: Value, axes: &[i64]) -> Lowered {
    let mut axes = axes.to_vec();
    if axes.is_empty() {
        let Some(shape) = b.fixed_shape(x) else { unsupported!("no axes and a shape that is not fixed") };
        axes = (0..).zip(shape).filter(|&(_, extent)| extent == 1).map(|(axis, _)| axis).collect();
    }
    with_axes(b, "Squeeze", x, &axes)
}

pub fn expand_dims(b: &mut Builder, x: Value, axis: Value) -> Lowered {
    let axis = b.known_int(axis, "an axis")?;
    expand_axes(b, x, &[axis])
}

/// Adds axes of extent 1, at these places in the result.
pub fn expand_axes(b: &mut Builder, x: Value, axes: &[i64]) -> Lowered {
    with_axes(b, "Unsqueeze", x, axes)
}

fn with_axes(b: &mut Builder, op: &'static str, x: Value, axes: &[i64]) -> Lowered {
    if axes.is_empty() {
        return Ok(x);
    }
    let axes = b.ints(axes);
    b.op(op, &[x, axes])
}

pub fn transpose(b: &mut Builder, x: Value, order: Value) -> Lowered {
    let order = b.known_ints(order, "an order of axes")?;
    let order = order.iter().map(|&axis| resolve_axis(axis, order.len())).collect::<Lowered<Vec<_>>>()?;
    permute(b, x, &order)
}

pub fn permute(b: &mut Builder, x: Value, order: &[usize]) -> Lowered {
    if order.iter().copied().eq(0..order.len()) {
        return Ok(x);
    }
    b.cached(x, "Transpose", &signed(order), |b| b.op_with("Transpose", &[x], [("perm", order.into())]))
}

/// Moves one axis, and keeps the order of the rest.
pub fn move_axis(b: &mut Builder, x: Value, from: usize, to: usize) -> Lowered {
    let rank = b.rank(x)?;
    if from.max(to) >= rank {
        invalid!("an input has too few axes");
    }
    let mut order: Vec<_> = (0..rank).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    permute(b, x, &order)
}

pub fn concat(b: &mut Builder, parts: &[Value], axis: i64) -> Lowered {
    let filled: Vec<_> = parts.iter().copied().filter(|&part| b.dim(part, axis) != Some(0)).collect();
    match (&filled[..], parts) {
        ([only], _) | ([], [only, ..]) => Ok(*only),
        _ => {
            let axis =
                parts.iter().find_map(|&part| b.axis(part, axis).ok()).map_or(axis, |axis| axis as i64);
            b.op_with("Concat", &filled, [("axis", axis.into())])
        }
    }
}

pub fn pack(b: &mut Builder, parts: &[Value], axis: i64) -> Lowered {
    let parts = parts.iter().map(|&part| expand_axes(b, part, &[axis])).collect::<Lowered<Vec<_>>>()?;
    concat(b, &parts, axis)
}

pub fn tile(b: &mut Builder, x: Value, repeats: Value) -> Lowered {
    let repeats = as_vector(b, repeats)?;
    b.op("Tile", &[x, repeats])
}

pub fn broadcast_to(b: &mut Builder, x: Value, shape: Value) -> Lowered {
    let shape = as_vector(b, shape)?;
    b.op("Expand", &[x, shape])
}

/// The shape to which two shapes broadcast.
pub fn broadcast_shapes(b: &mut Builder, first: Value, second: Value) -> Lowered {
    let (Some(m), Some(n)) = (b.dim(first, 0), b.dim(second, 0)) else {
        unsupported!("shapes of unknown rank")
    };
    let mut aligned = |shape, missing: usize| {
        let (length, one) = (b.ints(&[missing as i64]), b.scalar(b.datatype(shape), 1.0));
        let ones = fill(b, length, one)?;
        concat(b, &[ones, shape], 0)
    };
    let (first, second) = (aligned(first, n.saturating_sub(m))?, aligned(second, m.saturating_sub(n))?);
    let stretches = b.op_scalar("Equal", first, 1.0)?;
    b.op("Where", &[stretches, second, first])
}

pub fn fill(b: &mut Builder, shape: Value, value: Value) -> Lowered {
    let value = as_scalar(b, value)?;
    broadcast_to(b, value, shape)
}

pub fn filled_like(b: &mut Builder, x: Value, value: f64) -> Lowered {
    let (shape, value) = (shape_of(b, x, DataType::I64)?, b.scalar(b.datatype(x), value));
    fill(b, shape, value)
}

pub fn range(b: &mut Builder, start: Value, limit: Value, step: Value) -> Lowered {
    let bounds = [as_scalar(b, start)?, as_scalar(b, limit)?, as_scalar(b, step)?];
    if b.is_float(start) || b.number(step).is_some_and(|step| step > 0.0) {
        return b.op("Range", &bounds);
    }
    // ONNX Runtime turns a Gather from a Range into a Slice, which is empty if it counts down to -1.
    let [start, limit, step] = bounds.map(|bound| b.op_scalar("Mul", bound, -1.0));
    let negated = b.op("Range", &[start?, limit?, step?])?;
    b.op_scalar("Mul", negated, -1.0)
}

/// 0, 1, 2 and so on below `count`, in its type.
pub fn count_to(b: &mut Builder, count: Value) -> Lowered {
    let [zero, one] = [0.0, 1.0].map(|number| b.scalar(b.datatype(count), number));
    range(b, zero, count, one)
}
