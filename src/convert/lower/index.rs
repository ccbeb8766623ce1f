//! Operators that read or write elements at computed positions.

use super::checks;
use super::elementwise::select;
use super::shape::{
    as_scalar, as_vector, count_to, expand_axes, extent, fill, move_axis, permute, reshape_to,
};
use crate::convert::graph::{Builder, Lowered, Value, invalid, resolve_axis};
use crate::tensor::DataType;

/// [`gather`], for indices that the model gives, which must be in range.
pub fn checked_gather(b: &mut Builder, x: Value, indices: Value, axis: i64, batch_dims: i64) -> Lowered {
    let indices = checks::indices_along(b, indices, x, axis)?;
    gather(b, x, indices, axis, batch_dims)
}

pub fn checked_gather_nd(b: &mut Builder, x: Value, indices: Value) -> Lowered {
    let indices = checks::coordinates(b, indices, x)?;
    gather_nd(b, x, indices)
}

/// The first `batch_dims` axes are batch axes, which `x` and `indices` share.
pub fn gather(b: &mut Builder, x: Value, indices: Value, axis: i64, batch_dims: i64) -> Lowered {
    if batch_dims == 0 {
        let is_wide = b.datatype(indices) == DataType::I64;
        let indices = if is_wide { indices } else { b.cast(indices, DataType::I32)? };
        return b.op_with("Gather", &[x, indices], [("axis", axis.into())]);
    }
    let (axis, index_rank) = (b.axis(x, axis)?, b.rank(indices)?);
    let batch = resolve_axis(batch_dims, index_rank + usize::from(batch_dims > 0))?;
    if batch > axis {
        invalid!("its axis is one of its batch axes");
    }
    // GatherND indexes the axis straight after the batch, so the axes in between are moved away and then
    // back.
    let (x, indices) = (move_axis(b, x, axis, batch)?, expand_axes(b, indices, &[index_rank as i64])?);
    let indices = b.cast(indices, DataType::I64)?;
    let gathered = b.op_with("GatherND", &[x, indices], [("batch_dims", batch.into())])?;
    let aside = index_rank..index_rank + axis - batch;
    let order: Vec<_> = (0..batch)
        .chain(aside.clone())
        .chain(batch..index_rank)
        .chain(aside.end..b.rank(gathered)?)
        .collect();
    permute(b, gathered, &order)
}

pub fn gather_nd(b: &mut Builder, x: Value, indices: Value) -> Lowered {
    let indices = b.cast(indices, DataType::I64)?;
    b.op("GatherND", &[x, indices])
}

/// Adds `updates` into zeros of the given shape.
pub fn scatter_nd(b: &mut Builder, indices: Value, updates: Value, shape: Value) -> Lowered {
    let zero = b.scalar(b.datatype(updates), 0.0);
    let zeros = fill(b, shape, zero)?;
    let indices = checks::coordinates(b, indices, zeros)?;
    scatter_into(b, zeros, indices, updates, "add")
}

/// `reduction` is ONNX's: "none" to overwrite, or "add", "mul", "max" or "min".
pub fn scatter_into(b: &mut Builder, x: Value, indices: Value, updates: Value, reduction: &str) -> Lowered {
    let indices = b.cast(indices, DataType::I64)?;
    b.op_with("ScatterND", &[x, indices, updates], [("reduction", reduction.into())])
}

/// A row of coordinates for each element that is not zero.
pub fn true_indices(b: &mut Builder, x: Value) -> Lowered {
    let holds = b.cast(x, DataType::Bool)?;
    let columns = b.op("NonZero", &[holds])?;
    permute(b, columns, &[1, 0])
}

/// Unlike in ONNX's OneHot, a negative index gives a row that is all `off`.
pub fn one_hot(b: &mut Builder, indices: Value, depth: Value, on: Value, off: Value, axis: i64) -> Lowered {
    let rank = b.rank(indices)? + 1;
    let axis = resolve_axis(axis, rank)?;
    let wide = b.datatype(indices) == DataType::I64;
    let depth = b.cast(depth, if wide { DataType::I64 } else { DataType::I32 })?;
    let classes = count_to(b, depth)?;
    let classes = expand_axes(b, classes, &(1..(rank - axis) as i64).collect::<Vec<_>>())?;
    let indices = b.cast(indices, b.datatype(classes))?;
    let indices = expand_axes(b, indices, &[axis as i64])?;
    let (hot, on, off) = (b.op("Equal", &[indices, classes])?, as_scalar(b, on)?, as_scalar(b, off)?);
    select(b, hot, on, off)
}

pub fn sparse_to_dense(
    b: &mut Builder,
    indices: Value,
    shape: Value,
    values: Value,
    default: Value,
) -> Lowered {
    let indices = if b.rank(indices)? < 2 { reshape_to(b, indices, &[-1, 1])? } else { indices };
    let (count, shape) = (extent(b, indices, 0)?, as_vector(b, shape)?);
    let (values, dense) = (b.op("Expand", &[values, count])?, fill(b, shape, default)?);
    let indices = checks::coordinates(b, indices, dense)?;
    scatter_into(b, dense, indices, values, "none")
}

/// Whether each place of a matrix is on its diagonal.
fn diagonal_mask(b: &mut Builder, rows: Value, columns: Value) -> Lowered {
    let (rows, columns) = (count_to(b, rows)?, count_to(b, columns)?);
    let rows = expand_axes(b, rows, &[1])?;
    b.op("Equal", &[rows, columns])
}

/// Square matrices with the last axis of `diagonal` on their diagonals, and `off` elsewhere.
pub fn matrix_diag(b: &mut Builder, diagonal: Value, off: Value) -> Lowered {
    let last = b.axis(diagonal, -1)?;
    let side = extent(b, diagonal, last)?;
    let (mask, column) = (diagonal_mask(b, side, side)?, expand_axes(b, diagonal, &[last as i64 + 1])?);
    select(b, mask, column, off)
}

pub fn matrix_set_diag(b: &mut Builder, x: Value, diagonal: Value) -> Lowered {
    let row_axis = b.axis(x, -2)?;
    let (rows, columns) = (extent(b, x, row_axis)?, extent(b, x, row_axis + 1)?);
    // In a tall matrix the rows below the diagonal read its last element, which is then masked out.
    let (each_row, last) = (count_to(b, rows)?, b.op_scalar("Sub", columns, 1.0)?);
    let each_row = b.op("Min", &[each_row, last])?;
    let column = gather(b, diagonal, each_row, row_axis as i64, 0)?;
    let (mask, column) = (diagonal_mask(b, rows, columns)?, expand_axes(b, column, &[row_axis as i64 + 1])?);
    select(b, mask, column, x)
}
