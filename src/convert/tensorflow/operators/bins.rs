//! Counting how often each number occurs in each row of a sparse or ragged tensor, or into a sparse one.

use super::Lowering::{Many, One};
use super::Table;
use super::own::{call, map, own, row_count, vector_of, wide};
use super::ragged::{to_sparse, uniform_splits};
use super::sparse::{indices_of, known_rank};
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::convert::lower::reduce::{Reduction, segment};
use crate::convert::lower::shape::{as_scalar, filled_like, pack, reshape, reshape_to};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType::I64;

pub const OPERATORS: Table = &[
    ("DenseCountSparseOutput RaggedCountSparseOutput SparseCountSparseOutput", Many(count_sparsely)),
    ("RaggedBincount SparseBincount", One(count_densely)),
];

struct Numbers {
    numbers: Value,
    rows: Value,
    row_count: Value,
    /// A vector is counted as one row, and gives a vector.
    is_vector: bool,
}

impl Numbers {
    /// From a dense tensor, from splits and values, or from indices, values and a shape.
    fn new(b: &mut Builder, parts: &[Value]) -> Lowered<Self> {
        let (numbers, sparse) = match *parts {
            [vector] if b.rank(vector)? == 1 => (vector, None),
            [matrix] => {
                let (splits, flat) = (uniform_splits(b, matrix)?, reshape_to(b, matrix, &[-1])?);
                (flat, Some(to_sparse(b, flat, &splits)?))
            }
            [splits, values] => {
                let splits = wide(b, splits)?;
                (values, Some(to_sparse(b, values, &[splits])?))
            }
            [indices, values, shape] if known_rank(b, indices, shape)? == 1 => (values, None),
            [indices, values, shape] => (values, Some([indices, values, shape])),
            _ => invalid!("an input is missing"),
        };
        b.refine(numbers, &[None]);
        let numbers = wide(b, numbers)?;
        let (rows, row_count) = match sparse {
            Some([indices, _, shape]) => (pick(b, indices, 1, 0)?, pick(b, shape, 0, 0)?),
            None => (filled_like(b, numbers, 0.0)?, b.int(1)),
        };
        Ok(Self { numbers, rows, row_count, is_vector: sparse.is_none() })
    }
}

/// Adds each number's weight, or 1 if there are none, at its place among `count`.
fn add_up(b: &mut Builder, op: &Op, weights: Value, places: Value, count: Value) -> Lowered {
    let is_binary = op.flag("binary_output", false)?;
    let weights = if is_binary || b.dims(weights)?.contains(&Some(0)) {
        let ones = filled_like(b, places, 1.0)?;
        b.cast(ones, b.datatype(weights))?
    } else {
        reshape_to(b, weights, &[-1])?
    };
    let sums = segment(b, Reduction::Sum, weights, places, Some(count))?;
    if is_binary { b.op_scalar("Min", sums, 1.0) } else { Ok(sums) }
}

fn count_densely(b: &mut Builder, op: &Op) -> Lowered {
    let [ref parts @ .., bins, weights] = op.all_inputs()?[..] else { invalid!("an input is missing") };
    let (Numbers { numbers, rows, row_count, is_vector }, bins) = (Numbers::new(b, parts)?, wide(b, bins)?);
    let bins = as_scalar(b, bins)?;
    let places = map(b, own!("BinPositions"), &[numbers, rows, row_count, bins], I64)?;
    let total = b.op("Mul", &[row_count, bins])?;
    let (counts, shape) =
        (add_up(b, op, weights, places, total)?, pack(b, &[row_count, bins][usize::from(is_vector)..], 0)?);
    reshape(b, counts, shape)
}

fn count_sparsely(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    // The weights have this type.
    op.ignore(&["output_type"]);
    let [ref parts @ .., weights] = op.all_inputs()?[..] else { invalid!("an input is missing") };
    let (given, fewest, exact) =
        (Numbers::new(b, parts)?, op.int("minlength", -1)?, op.int("maxlength", -1)?);
    let inputs = [given.numbers, given.rows, given.row_count, b.int(fewest), b.int(exact)];
    let outputs = [indices_of(None, Some(2)), vector_of(I64, None), vector_of(I64, Some(2))];
    let [indices, places, shape] = call(b, own!("BinsInUse"), &inputs, outputs)?;
    let (used, first_axis) = (row_count(b, indices)?, i64::from(given.is_vector));
    let counts = add_up(b, op, weights, places, used)?;
    Ok(vec![along(b, indices, 1, first_axis, 2)?, counts, along(b, shape, 0, first_axis, 2)?])
}
