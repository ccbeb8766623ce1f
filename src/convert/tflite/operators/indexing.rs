//! Operators that choose, rank or place elements.

use super::Family;
use super::Lowering::{Held, HeldMany, Moves, Real, RealMany};
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::convert::lower::elementwise::{select, select_rows};
use crate::convert::lower::reduce::{self, Reduction};
use crate::convert::lower::shape::{as_vector, count_to, expand_axes, extent, reshape_to};
use crate::convert::lower::{checks, index, slice};
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;
use crate::tensor::DataType;

pub const OPERATORS: Family = &[
    ("DYNAMIC_UPDATE_SLICE", Held(update_slice)),
    ("EMBEDDING_LOOKUP", Held(embedding_lookup)),
    ("GATHER", Moves(gather)),
    ("GATHER_ND", Moves(|b, op| index::checked_gather_nd(b, op.input(0)?, op.input(1)?))),
    ("MATRIX_DIAG", Real(matrix_diag)),
    ("MATRIX_SET_DIAG", Held(|b, op| index::matrix_set_diag(b, op.input(0)?, op.input(1)?))),
    ("ONE_HOT", Real(one_hot)),
    ("SCATTER_ND", Real(|b, op| index::scatter_nd(b, op.input(0)?, op.input(1)?, op.input(2)?))),
    (
        "SEGMENT_SUM",
        Real(|b, op| reduce::checked_segment(b, Reduction::Sum, op.input(0)?, op.input(1)?, None)),
    ),
    ("SELECT", Held(|b, op| select_rows(b, op.input(0)?, op.input(1)?, op.input(2)?))),
    ("SELECT_V2", Held(|b, op| select(b, op.input(0)?, op.input(1)?, op.input(2)?))),
    ("SPARSE_TO_DENSE", Held(sparse_to_dense)),
    ("TOPK_V2", HeldMany(top_k)),
    ("UNIQUE", RealMany(unique)),
    ("UNSORTED_SEGMENT_MAX", Real(|b, op| unsorted_segment(b, op, Reduction::Max))),
    ("UNSORTED_SEGMENT_MIN", Real(|b, op| unsorted_segment(b, op, Reduction::Min))),
    ("UNSORTED_SEGMENT_PROD", Real(|b, op| unsorted_segment(b, op, Reduction::Prod))),
    ("UNSORTED_SEGMENT_SUM", Real(|b, op| unsorted_segment(b, op, Reduction::Sum))),
    ("WHERE", Real(|b, op| index::true_indices(b, op.input(0)?))),
];

fn gather(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, indices], options) = (op.inputs()?, op.options(23, 2)?);
    index::checked_gather(b, x, indices, options.int(0)?, options.int(1)?)
}

/// A quantized table stays so, and only the rows that are looked up become floats.
fn embedding_lookup(b: &mut Builder, op: &Op) -> Lowered {
    let ([ids, table], declared) = (op.inputs()?, op.declared(1)?);
    let ids = checks::indices_along(b, ids, table, 0)?;
    if storage::held_type(op.result()?)? == b.datatype(table) {
        return index::gather(b, table, ids, 0, 0);
    }
    let by_row = storage::scales(declared).filter(|scales| scales.only().is_some() || scales.axis == Some(0));
    let (Some(scales), Some(zero), DataType::I8) =
        (by_row, storage::common_zero_point(declared), declared.datatype()?)
    else {
        let table = op.weights(b, 1)?;
        let rows = index::gather(b, table, ids, 0, 0)?;
        return op.store(b, rows);
    };
    let rows = index::gather(b, table, ids, 0, 0)?;
    let rows = b.cast(rows, DataType::F32)?;
    let steps = b.op_scalar("Sub", rows, zero as f64)?;
    let mut factors = b.floats(&scales.pairs.iter().map(|pair| pair.scale).collect::<Vec<_>>());
    if scales.axis.is_some() {
        factors = reshape_to(b, factors, &[vec![-1], vec![1; b.rank(table)?.saturating_sub(1)]].concat())?;
        factors = index::gather(b, factors, ids, 0, 0)?;
    }
    let y = b.op("Mul", &[steps, factors])?;
    op.store(b, y)
}

fn matrix_diag(b: &mut Builder, op: &Op) -> Lowered {
    let zero = b.scalar(b.datatype(op.input(0)?), 0.0);
    index::matrix_diag(b, op.input(0)?, zero)
}

fn one_hot(b: &mut Builder, op: &Op) -> Lowered {
    let [indices, depth, on, off] = op.inputs()?;
    index::one_hot(b, indices, depth, on, off, op.options(61, 1)?.int(0)?)
}

fn sparse_to_dense(b: &mut Builder, op: &Op) -> Lowered {
    // LiteRT never acts on the option to validate the indices.
    op.options(50, 1)?;
    let [indices, shape, values, default] = op.inputs()?;
    index::sparse_to_dense(b, indices, shape, values, default)
}

fn top_k(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let ([x, k], [_, index_type]) = (op.inputs()?, &op.results[..]) else { invalid!("it needs two outputs") };
    let [values, positions] = reduce::checked_top_k(b, x, k)?;
    Ok(vec![values, storage::store(b, positions, index_type)?])
}

fn unique(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    // The option repeats the second output's type.
    op.options(80, 1)?;
    reduce::unique(b, op.input(0)?, DataType::I64).map(Vec::from)
}

fn unsorted_segment(b: &mut Builder, op: &Op, reduction: Reduction) -> Lowered {
    let [x, ids, count] = op.inputs()?;
    reduce::checked_segment(b, reduction, x, ids, Some(count))
}

/// Stretches the update over the whole tensor, one axis at a time, and chooses it where it belongs.
fn update_slice(b: &mut Builder, op: &Op) -> Lowered {
    let [x, mut update, starts] = op.inputs()?;
    let (rank, starts) = (b.rank(x)?, as_vector(b, starts)?);
    let mut inside = b.scalar(DataType::Bool, 1.0);
    for axis in 0..rank as i64 {
        if b.dim(x, axis).is_some() && b.dim(x, axis) == b.dim(update, axis) {
            continue;
        }
        let (whole, part) = (extent(b, x, axis as usize)?, extent(b, update, axis as usize)?);
        // An update that would stick out is moved back inside.
        let (start, latest) = (slice::along(b, starts, 0, axis, axis + 1)?, b.op("Sub", &[whole, part])?);
        let start = within(b, start, latest)?;
        let (places, last) = (count_to(b, whole)?, b.op_scalar("Sub", part, 1.0)?);
        let offsets = b.op("Sub", &[places, start])?;
        let sources = within(b, offsets, last)?;
        update = index::gather(b, update, sources, axis, 0)?;
        let covered = b.op("Equal", &[offsets, sources])?;
        let covered = expand_axes(b, covered, &(1..rank as i64 - axis).collect::<Vec<_>>())?;
        inside = b.op("And", &[inside, covered])?;
    }
    select(b, inside, update, x)
}

fn within(b: &mut Builder, x: Value, last: Value) -> Lowered {
    let x = b.op("Min", &[x, last])?;
    b.op_scalar("Max", x, 0.0)
}
