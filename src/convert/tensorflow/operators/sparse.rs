//! Sparse tensors, which a graph holds as indices, values and a dense shape.

use super::Lowering::{Many, One};
use super::Table;
use super::own::{call, own, take, take_or, vector_of};
use crate::convert::graph::{
    Builder, Dim, Fact, Lowered, MAX_RANK, Value, invalid, resolve_axis, unsupported,
};
use crate::convert::lower::checks;
use crate::convert::lower::index::{checked_gather_nd, gather, scatter_into, scatter_nd};
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::{as_vector, broadcast_to, concat, expand_axes, extent};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType::{Bool, I64};

pub const OPERATORS: Table = &[
    (
        "RaggedFillEmptyRows",
        Many(|b, op| {
            let [rows, values, count, default] = op.inputs()?;
            let sparse = [expand_axes(b, rows, &[1])?, values, as_vector(b, count)?];
            let mut filled = fill_empty_rows(b, sparse, default)?;
            filled[0] = pick(b, filled[0], 1, 0)?;
            Ok(filled)
        }),
    ),
    ("SparseConcat", Many(joined)),
    ("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul", One(with_dense)),
    (
        "SparseFillEmptyRows",
        Many(|b, op| {
            let [indices, values, shape, default] = op.inputs()?;
            fill_empty_rows(b, [indices, values, shape], default)
        }),
    ),
    ("SparseReduceSum", One(sum)),
    ("SparseReorder", Many(|b, op| in_order(b, op.inputs()?).map(Vec::from))),
    ("SparseReshape", Many(reshaped)),
    ("SparseSlice", Many(sliced)),
    (
        "SparseTensorDenseAdd",
        One(|b, op| {
            let [indices, values, _, dense] = op.inputs()?;
            let indices = checks::coordinates(b, indices, dense)?;
            scatter_into(b, dense, indices, values, "add")
        }),
    ),
];

fn rank_of(b: &Builder, indices: Value, shape: Value) -> Dim {
    b.dim(indices, 1).or(b.dim(shape, 0))
}

pub fn known_rank(b: &Builder, indices: Value, shape: Value) -> Lowered<usize> {
    let Some(rank @ ..=MAX_RANK) = rank_of(b, indices, shape) else {
        unsupported!("an input of unknown rank")
    };
    Ok(rank)
}

pub fn indices_of(count: Dim, rank: Dim) -> Fact {
    Fact::new(I64, Some(vec![count, rank]))
}

/// Rejects indices that repeat or are not in row-major order. They may come straight from a `tf.Example`.
pub fn require_order(b: &mut Builder, indices: Value) -> Lowered<()> {
    let (indices, rank) = match b.shape(indices) {
        Some([_]) => (expand_axes(b, indices, &[1])?, 1),
        Some(&[_, Some(rank @ ..=MAX_RANK)]) => (indices, rank),
        _ => return Ok(()),
    };
    let mut rises = b.scalar(Bool, 0.0);
    for axis in (0..rank as i64).rev() {
        let column = pick(b, indices, 1, axis)?;
        let pairs = [along(b, column, 0, 0, -1)?, along(b, column, 0, 1, i64::MAX)?];
        let (is_less, is_equal) = (b.op("Less", &pairs)?, b.op("Equal", &pairs)?);
        let rises_later = b.op("And", &[is_equal, rises])?;
        rises = b.op("Or", &[is_less, rises_later])?;
    }
    b.require(rises, "the indices of a sparse tensor repeat, or are out of order")
}

fn in_order(b: &mut Builder, [indices, values, shape]: [Value; 3]) -> Lowered<[Value; 2]> {
    let (count, wanted) = (b.dim(indices, 0), extent(b, indices, 0)?);
    checks::extent_is(b, values, 0, wanted, "a sparse tensor does not have one value for each index")?;
    let outputs = [indices_of(count, rank_of(b, indices, shape)), vector_of(I64, count)];
    let [indices, positions] = call(b, own!("SparseOrder"), &[indices, shape], outputs)?;
    Ok([indices, take(b, values, positions)?])
}

fn reshaped(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [indices, shape, wanted] = op.inputs()?;
    let outputs = [indices_of(b.dim(indices, 0), b.dim(wanted, 0)), vector_of(I64, b.dim(wanted, 0))];
    call(b, own!("SparseReshape"), &[indices, shape, wanted], outputs).map(Vec::from)
}

fn sliced(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [indices, values, shape, starts, sizes] = op.inputs()?;
    let rank = rank_of(b, indices, shape).or(b.dim(starts, 0));
    let outputs = [indices_of(None, rank), vector_of(I64, None), vector_of(I64, rank)];
    let [indices, positions, shape] =
        call(b, own!("SparseSlice"), &[indices, shape, starts, sizes], outputs)?;
    Ok(vec![indices, take(b, values, positions)?, shape])
}

fn joined(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let all = op.all_inputs()?;
    if all.is_empty() || all.len() % 3 != 0 {
        invalid!("its inputs are not in threes");
    }
    let [indices, values, shapes] = [0, 1, 2].map(|part| &all[part * all.len() / 3..][..all.len() / 3]);
    let rank = known_rank(b, indices[0], shapes[0])?;
    let mut inputs = vec![b.int(resolve_axis(op.int("concat_dim", None)?, rank)? as i64)];
    inputs.extend(indices.iter().zip(shapes).flat_map(|(&indices, &shape)| [indices, shape]));
    let outputs = [indices_of(None, Some(rank)), vector_of(I64, Some(rank))];
    let ([indices, shape], values) =
        (call(b, own!("SparseConcat"), &inputs, outputs)?, concat(b, values, 0)?);
    let [indices, values] = in_order(b, [indices, values, shape])?;
    Ok(vec![indices, values, shape])
}

fn fill_empty_rows(
    b: &mut Builder,
    [indices, values, shape]: [Value; 3],
    default: Value,
) -> Lowered<Vec<Value>> {
    let outputs = [
        indices_of(None, rank_of(b, indices, shape)),
        vector_of(I64, None),
        vector_of(Bool, None),
        vector_of(I64, b.dim(indices, 0)),
    ];
    let [indices, positions, were_empty, destinations] =
        call(b, own!("SparseFillEmptyRows"), &[indices, shape], outputs)?;
    b.refine(values, &[None]);
    Ok(vec![indices, take_or(b, values, default, positions)?, were_empty, destinations])
}

fn with_dense(b: &mut Builder, op: &Op) -> Lowered {
    let [indices, values, shape, mut dense] = op.inputs()?;
    if b.shape(dense) != Some(&[]) {
        let whole = broadcast_to(b, dense, shape)?;
        dense = checked_gather_nd(b, whole, indices)?;
    }
    let operation = ["Add", "Div"].into_iter().find(|name| op.operator().ends_with(name)).unwrap_or("Mul");
    b.op(operation, &[values, dense])
}

fn sum(b: &mut Builder, op: &Op) -> Lowered {
    let [indices, values, shape, axes] = op.inputs()?;
    let rank = known_rank(b, indices, shape)?;
    let axes = b.known_ints(axes, "axes")?.into_iter().map(|axis| resolve_axis(axis, rank));
    let axes = axes.collect::<Lowered<Vec<_>>>()?;
    let (summed, kept): (Vec<_>, Vec<_>) =
        (0..rank as i64).partition(|&axis| axes.contains(&(axis as usize)));
    let sums = if kept.is_empty() {
        reduce_axes(b, Reduction::Sum, values, &[0], false)?
    } else {
        let kept = b.ints(&kept);
        let (indices, shape) = (gather(b, indices, kept, 1, 0)?, gather(b, shape, kept, 0, 0)?);
        scatter_nd(b, indices, values, shape)?
    };
    if op.flag("keep_dims", false)? { expand_axes(b, sums, &summed) } else { Ok(sums) }
}
