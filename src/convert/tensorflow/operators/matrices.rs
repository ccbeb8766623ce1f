//! Matrix products, diagonals and bands.

use super::Lowering::One;
use super::{Table, einsum};
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::checks;
use crate::convert::lower::elementwise::select;
use crate::convert::lower::index::{gather, matrix_diag, matrix_set_diag};
use crate::convert::lower::matmul::{matmul, transposed};
use crate::convert::lower::reduce::{Reduction, segment};
use crate::convert::lower::shape::{concat, count_to, expand_axes, extent, extents, reshape};
use crate::convert::lower::slice::pick;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", One(batch_product)),
    ("Einsum", One(|b, op| einsum::lower(b, op.text("equation", None)?, &op.all_inputs()?))),
    ("MatMul", One(product)),
    ("MatrixBandPart", One(band)),
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", One(from_diagonal)),
    (
        "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3",
        One(|b, op| {
            let [x] = main_diagonal_inputs(b, op)?;
            diagonal(b, x)
        }),
    ),
    (
        "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3",
        One(|b, op| {
            let [x, diagonal] = main_diagonal_inputs(b, op)?;
            matrix_set_diag(b, x, diagonal)
        }),
    ),
    ("SparseTensorDenseMatMul", One(sparse_product)),
];

fn product(b: &mut Builder, op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    know_rank(b, x, 2);
    know_rank(b, y, 2);
    matmul(b, x, y, op.flag("transpose_a", false)?, op.flag("transpose_b", false)?)
}

fn batch_product(b: &mut Builder, op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    let datatype = op.datatype("Tout", b.datatype(x))?;
    let (x, y) = (b.cast(x, datatype)?, b.cast(y, datatype)?);
    matmul(b, x, y, op.flag("adj_x", false)?, op.flag("adj_y", false)?)
}

/// Each stored element adds its multiple of one row of the dense matrix to one row of the result.
fn sparse_product(b: &mut Builder, op: &Op) -> Lowered {
    let [places, values, shape, dense] = op.inputs()?;
    let dense = transposed(b, dense, op.flag("adjoint_b", false)?)?;
    checks::not_negative(b, places, "an index")?;
    let outer = i64::from(op.flag("adjoint_a", false)?);
    let (targets, sources) = (pick(b, places, 1, outer)?, pick(b, places, 1, 1 - outer)?);
    let (rows, factors) = (gather(b, dense, sources, 0, 0)?, expand_axes(b, values, &[1])?);
    let (terms, count) = (b.op("Mul", &[rows, factors])?, pick(b, shape, 0, outer)?);
    checks::segment_ids(b, targets, Some(count))?;
    segment(b, Reduction::Sum, terms, targets, Some(count))
}

fn sides(b: &mut Builder, x: Value) -> Lowered<[Value; 2]> {
    let row_axis = b.axis(x, -2)?;
    Ok([extent(b, x, row_axis)?, extent(b, x, row_axis + 1)?])
}

/// Keeps so many diagonals below and above the main one. A negative number keeps them all.
fn band(b: &mut Builder, op: &Op) -> Lowered {
    let [x, below, above] = op.inputs()?;
    let [rows, columns] = sides(b, x)?;
    let (rows, columns) = (count_to(b, rows)?, count_to(b, columns)?);
    let rows = expand_axes(b, rows, &[1])?;
    let mut within = |limit: Value, from: Value, to: Value| {
        let (limit, distance) = (b.cast(limit, DataType::I64)?, b.op("Sub", &[from, to])?);
        let either = [b.op_scalar("Less", limit, 0.0)?, b.op("LessOrEqual", &[distance, limit])?];
        b.op("Or", &either)
    };
    let both = [within(below, rows, columns)?, within(above, columns, rows)?];
    let (kept, zero) = (b.op("And", &both)?, b.scalar(b.datatype(x), 0.0));
    select(b, kept, x, zero)
}

/// The inputs before the one with which later versions choose other diagonals.
fn main_diagonal_inputs<const COUNT: usize>(b: &Builder, op: &Op) -> Lowered<[Value; COUNT]> {
    // It aligns diagonals of different lengths.
    op.ignore(&["align"]);
    let inputs = op.all_inputs()?;
    let Some((&first, rest)) = inputs.split_first_chunk() else { invalid!("an input is missing") };
    if let Some(&offsets) = rest.first()
        && b.known_ints(offsets, "a choice of diagonal")?.iter().any(|&offset| offset != 0)
    {
        unsupported!("a diagonal other than the main one");
    }
    Ok(first)
}

fn from_diagonal(b: &mut Builder, op: &Op) -> Lowered {
    let [diagonal] = main_diagonal_inputs(b, op)?;
    let off = match op.all_inputs()?[..] {
        [_] => b.scalar(b.datatype(diagonal), 0.0),
        [_, _, rows, columns, off] if [rows, columns].map(|side| b.number(side)) == [Some(-1.0); 2] => off,
        _ => unsupported!("a given number of rows or columns"),
    };
    matrix_diag(b, diagonal, off)
}

/// The main diagonal of the last two axes.
pub fn diagonal(b: &mut Builder, x: Value) -> Lowered {
    let ([rows, columns], outer) = (sides(b, x)?, b.axis(x, -2)?);
    let shape = [extents(b, x, 0..outer)?, b.op("Mul", &[rows, columns])?];
    let shape = concat(b, &shape, 0)?;
    let (flat, length) = (reshape(b, x, shape)?, b.op("Min", &[rows, columns])?);
    let (steps, stride) = (count_to(b, length)?, b.op_scalar("Add", columns, 1.0)?);
    let positions = b.op("Mul", &[steps, stride])?;
    gather(b, flat, positions, outer as i64, 0)
}
