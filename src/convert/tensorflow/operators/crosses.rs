//! Feature crosses of dense, sparse and ragged columns. Each column is first made ragged.

use super::Lowering::Many;
use super::Table;
use super::own::{call, own, splits_of, text, vector_of, wide};
use super::ragged::{row_splits, to_sparse, uniform_splits};
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid};
use crate::convert::lower::shape::reshape_to;
use crate::convert::lower::slice::pick;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::DataType::{Bytes, I64};

pub const OPERATORS: Table =
    &[("RaggedCross", Many(ragged_cross)), ("SparseCross SparseCrossV2", Many(sparse_cross))];

/// Values and their row splits.
type Column = [Value; 2];

/// Reads `count` indices, as many values and as many shapes, and then dense matrices.
fn sparse_and_dense(b: &mut Builder, inputs: &[Value], count: usize) -> Lowered<[Vec<Column>; 2]> {
    let Some((sparse, dense)) = inputs.split_at_checked(3 * count) else { invalid!("an input is missing") };
    let sparse = (0..count).map(|column| {
        let [indices, values, shape] = [0, 1, 2].map(|part| sparse[part * count + column]);
        let (rows, row_count) = (pick(b, indices, 1, 0)?, pick(b, shape, 0, 0)?);
        Ok([values, row_splits(b, rows, row_count)?])
    });
    let sparse = sparse.collect::<Lowered<_>>()?;
    let dense = dense.iter().map(|&matrix| {
        know_rank(b, matrix, 2);
        let [splits] = uniform_splits(b, matrix)?[..] else { invalid!("a dense column is not a matrix") };
        Ok([reshape_to(b, matrix, &[-1])?, splits])
    });
    Ok([sparse, dense.collect::<Lowered<_>>()?])
}

/// `separator` is given if it is an input, and the result is then never hashed.
fn cross(b: &mut Builder, op: &Op, columns: &[Column], separator: Option<Value>) -> Lowered<Column> {
    op.ignore(&["dense_types", "internal_type", "out_type", "out_values_type", "sparse_types"]);
    op.ignore(&[
        "hash_key",
        "num_buckets",
        "ragged_splits_types",
        "ragged_values_types",
        "sparse_values_types",
    ]);
    if columns.is_empty() || columns.iter().any(|column| !matches!(b.datatype(column[0]), Bytes | I64)) {
        invalid!("it has no columns, or one that is neither strings nor int64");
    }
    let (operator, settings, datatype) = match separator {
        Some(separator) => (own!("CrossJoined"), vec![separator], Bytes),
        None if op.flag("hashed_output", None)? => {
            let settings = vec![b.int(op.int("num_buckets", None)?), b.int(op.int("hash_key", None)?)];
            (own!("CrossHashed"), settings, I64)
        }
        None => (own!("CrossJoined"), vec![text(b, b"_X_")?], Bytes),
    };
    let inputs = [&settings, columns.as_flattened()].concat();
    call(b, operator, &inputs, [vector_of(datatype, None), splits_of(None)])
}

fn sparse_cross(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let mut inputs = op.all_inputs()?;
    let separator = if op.is("SparseCrossV2") { inputs.pop() } else { None };
    let columns = sparse_and_dense(b, &inputs, extent(op.int("N", None)?)?)?.concat();
    let [values, splits] = cross(b, op, &columns, separator)?;
    to_sparse(b, values, &[splits]).map(Vec::from)
}

fn ragged_cross(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let (inputs, order) = (op.all_inputs()?, op.bytes("input_order", b"")?);
    let count = order.iter().filter(|&&kind| kind == b'R').count();
    let Some((ragged, rest)) = inputs.split_at_checked(2 * count) else { invalid!("an input is missing") };
    let ragged = (0..count).map(|column| Ok([ragged[column], wide(b, ragged[count + column])?]));
    let ragged = ragged.collect::<Lowered<Vec<_>>>()?;
    let [sparse, dense] = sparse_and_dense(b, rest, extent(op.int("Nsparse", None)?)?)?;
    let mut kinds = [ragged, sparse, dense].map(Vec::into_iter);
    let next = |kind: &u8| kinds[b"RSD".iter().position(|known| known == kind)?].next();
    let Some(columns) = order.iter().map(next).collect::<Option<Vec<_>>>() else {
        invalid!("its order does not fit its inputs")
    };
    let [values, splits] = cross(b, op, &columns, None)?;
    Ok(vec![values, b.cast(splits, op.datatype("out_row_splits_type", None)?)?])
}
