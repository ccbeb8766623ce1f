//! Ragged tensors, which a graph holds as values and a vector of row splits for each ragged axis.

use super::Lowering::{Many, One};
use super::Table;
use super::own::{call, own, row_count, splits_of, take, take_or, vector_of, wide};
use crate::convert::graph::{Builder, Fact, Lowered, MAX_RANK, Value, extent, invalid, unsupported};
use crate::convert::lower::shape::{as_scalar, as_vector, concat, count_to, extents, reshape_to, shape_of};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType::I64;

pub const OPERATORS: Table = &[
    ("RaggedGather", Many(gather)),
    ("RaggedRange", Many(range)),
    ("RaggedTensorToSparse", Many(tensor_to_sparse)),
    ("RaggedTensorToTensor", One(tensor_to_dense)),
];

/// The splits of `count` rows, given the row of each value.
pub fn row_splits(b: &mut Builder, rows: Value, count: Value) -> Lowered {
    let (rows, count) = (wide(b, rows)?, wide(b, count)?);
    let count = as_scalar(b, count)?;
    let known = b.number(count).map(|count| extent(count as i64)).transpose()?;
    call(b, own!("RowSplits"), &[rows, count], [splits_of(known)]).map(|[splits]| splits)
}

/// Splits for each axis of `x` after the first, as if those were ragged.
pub fn uniform_splits(b: &mut Builder, x: Value) -> Lowered<Vec<Value>> {
    let (shape, mut rows, mut all) = (shape_of(b, x, I64)?, b.int(1), Vec::new());
    for axis in 1..b.rank(x)? as i64 {
        let (outer, width) = (pick(b, shape, 0, axis - 1)?, pick(b, shape, 0, axis)?);
        rows = b.op("Mul", &[rows, outer])?;
        let split_count = b.op_scalar("Add", rows, 1.0)?;
        let places = count_to(b, split_count)?;
        all.push(b.op("Mul", &[places, width])?);
    }
    Ok(all)
}

/// The indices, values and shape of a sparse tensor. `values` is a vector, and `splits` are INT64.
pub fn to_sparse(b: &mut Builder, values: Value, splits: &[Value]) -> Lowered<[Value; 3]> {
    let (rank, count) = (Some(splits.len() + 1), row_count(b, values)?);
    let outputs = [Fact::new(I64, Some(vec![b.dim(values, 0), rank])), vector_of(I64, rank)];
    let [indices, shape] = call(b, own!("RaggedToSparse"), &[&[count], splits].concat(), outputs)?;
    Ok([indices, values, shape])
}

fn tensor_to_sparse(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    op.ignore(&["RAGGED_RANK"]);
    let [ref ragged @ .., values] = op.all_inputs()?[..] else { invalid!("it has no inputs") };
    let mut splits = ragged.iter().map(|&splits| wide(b, splits)).collect::<Lowered<Vec<_>>>()?;
    splits.extend(uniform_splits(b, values)?);
    let flat = reshape_to(b, values, &[-1])?;
    let [indices, flat, shape] = to_sparse(b, flat, &splits)?;
    // The inner extents hold even where there is no value to show them.
    let shape = [along(b, shape, 0, 0, ragged.len() as i64 + 1)?, extents(b, values, 1..b.rank(values)?)?];
    Ok(vec![indices, flat, concat(b, &shape, 0)?])
}

/// Pads or cuts the rows to the extents in `wanted`. Where it has -1 or nothing, they are padded to the longest.
pub fn to_dense(b: &mut Builder, values: Value, splits: &[Value], default: Value, wanted: Value) -> Lowered {
    let Some(&outermost) = splits.first().filter(|_| splits.len() < MAX_RANK) else {
        invalid!("it has {} ragged axes", splits.len())
    };
    let (wanted, count) = (as_vector(b, wanted)?, row_count(b, values)?);
    let known = b.partial_ints(wanted).unwrap_or_else(|| vec![None; splits.len() + 1]);
    let dim = |axis: usize| match known.get(axis).copied().unwrap_or(Some(-1)) {
        Some(..0) if axis == 0 => Ok(b.dim(outermost, 0).and_then(|count| count.checked_sub(1))),
        Some(number @ 0..) => extent(number).map(Some),
        _ => Ok(None),
    };
    let positions = Fact::new(I64, Some((0..=splits.len()).map(dim).collect::<Lowered<_>>()?));
    let [positions] = call(b, own!("RaggedToDense"), &[&[count, wanted], splits].concat(), [positions])?;
    take_or(b, values, default, positions)
}

fn tensor_to_dense(b: &mut Builder, op: &Op) -> Lowered {
    op.ignore(&["num_row_partition_tensors"]);
    let [wanted, values, default, ref partitions @ ..] = op.all_inputs()?[..] else {
        invalid!("an input is missing")
    };
    let (mut splits, mut rows) = (Vec::new(), None);
    for (kind, &partition) in op.list("row_partition_types", |list| &list.texts)?.iter().zip(partitions) {
        match (&kind[..], rows) {
            (b"FIRST_DIM_SIZE", None) => rows = Some(partition),
            (b"ROW_SPLITS", _) => {
                let own = wide(b, partition)?;
                splits.push(own);
                rows = Some(pick(b, own, 0, -1)?);
            }
            (b"VALUE_ROWIDS", Some(count)) => {
                splits.push(row_splits(b, partition, count)?);
                rows = Some(row_count(b, partition)?);
            }
            _ => unsupported!("rows that are given as {}", kind.escape_ascii()),
        }
    }
    to_dense(b, values, &splits, default, wanted)
}

fn gather(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    op.ignore(&["OUTPUT_RAGGED_RANK", "PARAMS_RAGGED_RANK", "Tvalues"]);
    let [ref ragged @ .., values, indices] = op.all_inputs()?[..] else { invalid!("an input is missing") };
    let (mut outputs, mut rows) = (uniform_splits(b, indices)?, as_vector(b, indices)?);
    for &splits in ragged {
        let (inputs, facts) = ([wide(b, splits)?, rows], [vector_of(I64, None), splits_of(b.dim(rows, 0))]);
        let [positions, splits] = call(b, own!("RaggedGather"), &inputs, facts)?;
        outputs.push(splits);
        rows = positions;
    }
    for splits in &mut outputs {
        *splits = b.cast(*splits, op.datatype("Tsplits", I64)?)?;
    }
    outputs.push(take(b, values, rows)?);
    Ok(outputs)
}

fn range(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [starts, limits, steps] = op.inputs()?;
    if b.is_float(starts) {
        unsupported!("floats");
    }
    let inputs = [wide(b, starts)?, wide(b, limits)?, wide(b, steps)?];
    let [values, splits] = call(b, own!("RaggedRange"), &inputs, [vector_of(I64, None), splits_of(None)])?;
    Ok(vec![b.cast(splits, op.datatype("Tsplits", I64)?)?, b.cast(values, b.datatype(starts))?])
}
