//! Gathers, scatters and searches.

use super::Lowering::{Many, One};
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, unsupported};
use crate::convert::lower::elementwise::{Binary, binary};
use crate::convert::lower::reduce::{self, Reduction};
use crate::convert::lower::shape::{self, as_vector, expand_axes};
use crate::convert::lower::{checks, index};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("DynamicPartition", Many(partition)),
    ("DynamicStitch ParallelDynamicStitch", One(stitch)),
    ("Gather", One(|b, op| op.with_two(b, |b, x, indices| index::checked_gather(b, x, indices, 0, 0)))),
    (
        "GatherNd",
        One(|b, op| {
            strict_indices(op)?;
            op.with_two(b, index::checked_gather_nd)
        }),
    ),
    (
        "GatherV2",
        One(|b, op| {
            let [x, indices, axis] = op.inputs()?;
            index::checked_gather(b, x, indices, b.known_int(axis, "an axis")?, op.int("batch_dims", 0)?)
        }),
    ),
    ("InplaceAdd InplaceSub InplaceUpdate", One(update_rows)),
    ("InvertPermutation", One(invert_permutation)),
    ("ListDiff", Many(difference)),
    (
        "OneHot",
        One(|b, op| {
            let [indices, depth, on, off] = op.inputs()?;
            index::one_hot(b, indices, depth, on, off, op.int("axis", -1)?)
        }),
    ),
    (
        "ScatterNd",
        One(|b, op| {
            strict_indices(op)?;
            let [indices, updates, shape] = op.inputs()?;
            index::scatter_nd(b, indices, updates, shape)
        }),
    ),
    (
        "SparseToDense",
        One(|b, op| {
            let [indices, shape, values, default] = op.inputs()?;
            if op.flag("validate_indices", true)? {
                super::sparse::require_order(b, indices)?;
            }
            index::sparse_to_dense(b, indices, shape, values, default)
        }),
    ),
    (
        "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate",
        One(|b, op| {
            strict_indices(op)?;
            let [x, indices, updates] = op.inputs()?;
            scatter(b, op, x, indices, updates)
        }),
    ),
    ("Unique UniqueWithCounts", Many(unique)),
    ("Where", One(|b, op| index::true_indices(b, op.input()?))),
];

pub fn strict_indices(op: &Op) -> Lowered<()> {
    op.one_of("bad_indices_policy", &["", "DEFAULT", "ERROR"]).map(drop)
}

/// Writes `updates` into `x`, or combines them with what is there, as the operator says.
pub fn scatter(b: &mut Builder, op: &Op, x: Value, indices: Value, mut updates: Value) -> Lowered {
    let reduction = match op.operator() {
        "InplaceAdd" | "ResourceScatterAdd" | "ResourceScatterNdAdd" | "TensorScatterAdd" => "add",
        "InplaceSub" | "TensorScatterSub" => {
            updates = b.op("Neg", &[updates])?;
            "add"
        }
        "TensorScatterMax" => "max",
        "TensorScatterMin" => "min",
        _ => "none",
    };
    let indices = checks::coordinates(b, indices, x)?;
    index::scatter_into(b, x, indices, updates, reduction)
}

fn update_rows(b: &mut Builder, op: &Op) -> Lowered {
    let [x, rows, updates] = op.inputs()?;
    let (rows, count) = (as_vector(b, rows)?, shape::extent(b, x, 0)?);
    let rows = binary(b, Binary::FloorMod, rows, count)?;
    let rows = expand_axes(b, rows, &[1])?;
    scatter(b, op, x, rows, updates)
}

fn invert_permutation(b: &mut Builder, op: &Op) -> Lowered {
    let order = op.input()?;
    // It is mostly on its way to a Transpose, which needs a constant.
    let inverse = if let Ok(order) = b.known_ints(order, "") {
        let mut inverse = Vec::from_iter(0..order.len() as i64);
        inverse.sort_by_key(|&position| order[position as usize]);
        b.ints(&inverse)
    } else {
        let (count, targets) = (shape::extent(b, order, 0)?, expand_axes(b, order, &[1])?);
        let places = shape::count_to(b, count)?;
        let targets = checks::indices_along(b, targets, order, 0)?;
        let inverse = index::scatter_into(b, places, targets, places, "none")?;
        let restored = index::gather(b, inverse, order, 0, 0)?;
        let holds = b.op("Equal", &[restored, places])?;
        b.require(holds, "a permutation names a place twice")?;
        inverse
    };
    b.cast(inverse, b.datatype(order))
}

/// The elements of one vector that another lacks, and their positions.
fn difference(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [x, unwanted] = op.inputs()?;
    let column = expand_axes(b, x, &[1])?;
    let matches = b.op("Equal", &[column, unwanted])?;
    let found = reduce::reduce_axes(b, Reduction::Any, matches, &[1], false)?;
    // Older versions of tensordot work out an order of axes this way, which must stay a constant.
    let positions = if let Ok(found) = b.known_ints(found, "") {
        b.ints(&(0..).zip(found).filter(|&(_, found)| found == 0).map(|(i, _)| i).collect::<Vec<_>>())
    } else {
        let kept = b.op("Not", &[found])?;
        let rows = index::true_indices(b, kept)?;
        as_vector(b, rows)?
    };
    Ok(vec![
        index::gather(b, x, positions, 0, 0)?,
        b.cast(positions, op.datatype("out_idx", DataType::I32)?)?,
    ])
}

fn unique(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [distinct, places] = reduce::unique(b, op.input()?, op.datatype("out_idx", DataType::I32)?)?;
    let (ones, count) = (shape::filled_like(b, places, 1.0)?, shape::extent(b, distinct, 0)?);
    Ok(vec![distinct, places, reduce::segment(b, Reduction::Sum, ones, places, Some(count))?])
}

fn partition(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    const MAX_PARTITIONS: usize = 4096;
    let ([x, partitions], count) = (op.inputs()?, extent(op.int("num_partitions", None)?)?);
    if count > MAX_PARTITIONS || b.rank(partitions)? == 0 {
        unsupported!("a scalar choice, or more than {MAX_PARTITIONS} partitions");
    }
    let limit = b.int(count as i64);
    let partitions = checks::indices(b, partitions, Some(limit))?;
    let part = |number| {
        let chosen = b.op_scalar("Equal", partitions, number as f64)?;
        let places = index::true_indices(b, chosen)?;
        index::gather_nd(b, x, places)
    };
    (0..count).map(part).collect()
}

/// Each row of the result is the last one that was given for its place.
fn stitch(b: &mut Builder, op: &Op) -> Lowered {
    let inputs = op.all_inputs()?;
    if inputs.is_empty() || inputs.len() % 2 != 0 {
        invalid!("its inputs are not in pairs");
    }
    let (mut places, mut rows) = (Vec::new(), Vec::new());
    for (&indices, &data) in inputs.iter().zip(&inputs[inputs.len() / 2..]) {
        let flat = as_vector(b, indices)?;
        let table = [shape::extent(b, flat, 0)?, shape::extents(b, data, b.rank(indices)?..b.rank(data)?)?];
        let table = shape::concat(b, &table, 0)?;
        places.push(flat);
        rows.push(shape::reshape(b, data, table)?);
    }
    let (places, rows) = (shape::concat(b, &places, 0)?, shape::concat(b, &rows, 0)?);
    checks::not_negative(b, places, "an index")?;
    let (given, last) =
        (shape::extent(b, places, 0)?, reduce::reduce_axes(b, Reduction::Max, places, &[0], true)?);
    let (order, count) = (shape::count_to(b, given)?, b.op_scalar("Add", last, 1.0)?);
    let sources = reduce::segment(b, Reduction::Max, order, places, Some(count))?;
    let sources = b.op_scalar("Max", sources, 0.0)?;
    index::gather(b, rows, sources, 0, 0)
}
