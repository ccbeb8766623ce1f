//! Operators that combine or rank elements along axes.

use super::Lowering::{Many, One};
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, unsupported};
use crate::convert::lower::reduce::{self, Reduction};
use crate::convert::lower::shape::{as_scalar, expand_axes, extent};
use crate::convert::lower::slice::{along, flip};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("All", One(|b, op| reduced(b, op, Reduction::All))),
    ("Any", One(|b, op| reduced(b, op, Reduction::Any))),
    ("Max", One(|b, op| reduced(b, op, Reduction::Max))),
    ("Mean", One(|b, op| reduced(b, op, Reduction::Mean))),
    ("Min", One(|b, op| reduced(b, op, Reduction::Min))),
    ("Prod", One(|b, op| reduced(b, op, Reduction::Prod))),
    ("Sum", One(|b, op| reduced(b, op, Reduction::Sum))),
    (
        "ArgMax ArgMin",
        One(|b, op| {
            let [x, axis] = op.inputs()?;
            reduce::arg_extreme(b, op.is("ArgMax"), x, axis, op.datatype("output_type", DataType::I64)?)
        }),
    ),
    ("Cumprod", One(cumprod)),
    (
        "Cumsum",
        One(|b, op| {
            let [x, axis] = op.inputs()?;
            reduce::cumsum(b, x, axis, op.flag("exclusive", false)?, op.flag("reverse", false)?)
        }),
    ),
    ("EuclideanNorm", One(euclidean_norm)),
    ("L2Loss", One(l2_loss)),
    ("LowerBound UpperBound", One(search_sorted)),
    (
        "Bucketize",
        One(|b, op| reduce::bucketize(b, op.input()?, op.list("boundaries", |list| &list.floats)?)),
    ),
    ("TopKV2", Many(top_k)),
];

fn reduced(b: &mut Builder, op: &Op, reduction: Reduction) -> Lowered {
    let ([x, axes], keep) = (op.inputs()?, op.flag("keep_dims", false)?);
    if reduction != Reduction::Mean || b.is_float(x) {
        return reduce::reduce(b, reduction, x, axes, keep);
    }
    // The engines disagree on how the mean of integers is rounded, and let its sum overflow.
    let working = if b.datatype(x) == DataType::I64 { DataType::I64 } else { DataType::F64 };
    let (wide, mut count) = (b.cast(x, working)?, b.ints(&[1]));
    for axis in b.known_ints(axes, "axes")? {
        let length = extent(b, x, b.axis(x, axis)?)?;
        count = b.op("Mul", &[count, length])?;
    }
    let (sum, count) = (reduce::reduce(b, Reduction::Sum, wide, axes, keep)?, as_scalar(b, count)?);
    // The mean of no integers is 0.
    let count = b.op_scalar("Max", count, 1.0)?;
    let count = b.cast(count, working)?;
    let mean = b.op("Div", &[sum, count])?;
    b.cast(mean, b.datatype(x))
}

fn euclidean_norm(b: &mut Builder, op: &Op) -> Lowered {
    let [x, axes] = op.inputs()?;
    let squares = b.op("Mul", &[x, x])?;
    let sum = reduce::reduce(b, Reduction::Sum, squares, axes, op.flag("keep_dims", false)?)?;
    b.op("Sqrt", &[sum])
}

fn l2_loss(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input()?;
    let (squares, axes) = (b.op("Mul", &[x, x])?, Vec::from_iter(0..b.rank(x)? as i64));
    let sum = reduce::reduce_axes(b, Reduction::Sum, squares, &axes, false)?;
    b.op_scalar("Mul", sum, 0.5)
}

/// ONNX has no running product. Each round doubles the number of factors in every element.
fn cumprod(b: &mut Builder, op: &Op) -> Lowered {
    let [mut x, axis] = op.inputs()?;
    let (axis, rank) = (b.axis(x, b.known_int(axis, "an axis")?)?, b.rank(x)?);
    let Some(length) = b.dim(x, axis as i64) else { unsupported!("an axis of no fixed extent") };
    let delayed = |b: &mut Builder, x: Value, places: i64| {
        let pads: Vec<_> = (0..2 * rank).map(|side| if side == axis { places } else { 0 }).collect();
        let (pads, one) = (b.ints(&pads), b.scalar(b.datatype(x), 1.0));
        let longer = b.op("Pad", &[x, pads, one])?;
        along(b, longer, axis as i64, 0, length as i64)
    };
    let reverse = op.flag("reverse", false)?;
    if reverse {
        x = flip(b, x, axis as i64)?;
    }
    if op.flag("exclusive", false)? {
        x = delayed(b, x, 1)?;
    }
    for round in 0..length.next_power_of_two().ilog2() {
        let earlier = delayed(b, x, 1 << round)?;
        x = b.op("Mul", &[x, earlier])?;
    }
    if reverse { flip(b, x, axis as i64) } else { Ok(x) }
}

fn search_sorted(b: &mut Builder, op: &Op) -> Lowered {
    let [edges, x] = op.inputs()?;
    let edges = expand_axes(b, edges, &[1])?;
    let places = reduce::edges_passed(b, x, edges, op.is("UpperBound"))?;
    b.cast(places, op.datatype("out_type", DataType::I32)?)
}

fn top_k(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    // If the attribute is false, any order is allowed, so sorted is right too.
    op.ignore(&["sorted"]);
    let [x, k] = op.inputs()?;
    let [values, positions] = reduce::checked_top_k(b, x, k)?;
    Ok(vec![values, b.cast(positions, op.datatype("index_type", DataType::I32)?)?])
}
