//! Operators that combine or rank elements along axes.

use super::checks;
use super::elementwise::{clip, select};
use super::shape::{as_scalar, as_vector, concat, expand_axes, extents, fill, reshape_to};
use super::slice::{between, pick};
use crate::convert::graph::{Builder, ELEMENTWISE, Fact, Lowered, Value, extent, invalid, unsupported};
use crate::tensor::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    All,
    Any,
    Max,
    Mean,
    Min,
    Prod,
    Sum,
}

pub fn reduce(b: &mut Builder, reduction: Reduction, x: Value, axes: Value, keep: bool) -> Lowered {
    let axes = b.known_ints(axes, "axes")?;
    reduce_axes(b, reduction, x, &axes, keep)
}

/// Axes may repeat, and none at all means that nothing is reduced.
pub fn reduce_axes(b: &mut Builder, reduction: Reduction, x: Value, axes: &[i64], keep: bool) -> Lowered {
    if axes.is_empty() || b.shape(x) == Some(&[]) {
        return Ok(x);
    }
    let op = match reduction {
        Reduction::All => {
            let fails = b.op("Not", &[x])?;
            let any = reduce_axes(b, Reduction::Any, fails, axes, keep)?;
            return b.op("Not", &[any]);
        }
        Reduction::Any => {
            let ones = b.cast(x, DataType::I32)?;
            let count = reduce_axes(b, Reduction::Sum, ones, axes, keep)?;
            return b.op_scalar("Greater", count, 0.0);
        }
        Reduction::Max => "ReduceMax",
        Reduction::Mean => "ReduceMean",
        Reduction::Min => "ReduceMin",
        Reduction::Prod => "ReduceProd",
        Reduction::Sum => "ReduceSum",
    };
    let mut axes = axes.to_vec();
    if b.shape(x).is_some() {
        axes = axes.iter().map(|&axis| Ok(b.axis(x, axis)? as i64)).collect::<Lowered<_>>()?;
    }
    axes.sort_unstable();
    axes.dedup();
    let may_be_empty = axes.iter().any(|&axis| b.dim(x, axis).is_none_or(|extent| extent == 0));
    let axes = b.ints(&axes);
    let over_axes = |b: &mut Builder, op, x| b.op_with(op, &[x, axes], [("keepdims", keep.into())]);
    let reduced = over_axes(b, op, x)?;
    if !b.is_float(x) || b.tensor(reduced).is_some() {
        return Ok(reduced);
    }
    // Each correction is zero, or NaN where that is the right result.
    let correction = match reduction {
        // The engines pass over NaN in some places. Clipping keeps it, and so does a sum.
        Reduction::Max | Reduction::Min if b.made_by(x, "DequantizeLinear").is_none() => {
            let holes = clip(b, x, 0.0, 0.0)?;
            over_axes(b, "ReduceSum", holes)?
        }
        // ONNX Runtime takes the mean of nothing to be 0. The largest of nothing is minus infinity.
        Reduction::Mean if may_be_empty && !comes_from(b, x, &["Conv", "QLinearConv"]) => {
            let zeros = clip(b, x, 0.0, 0.0)?;
            let largest = over_axes(b, "ReduceMax", zeros)?;
            b.op("Sub", &[largest, largest])?
        }
        _ => return Ok(reduced),
    };
    b.op("Add", &[reduced, correction])
}

/// Whether `x` is the result of one of these layers, with only a bias, an activation or the like after it.
fn comes_from(b: &Builder, x: Value, layers: &[&str]) -> bool {
    let passes =
        |op: &str| ELEMENTWISE.contains(&op) || matches!(op, "Add" | "Mul" | "Resize" | "Sub" | "Transpose");
    let source = b.source(x, passes);
    layers.iter().any(|layer| b.made_by(source, layer).is_some())
}

/// The position of the first largest, or smallest, element along an axis.
pub fn arg_extreme(b: &mut Builder, largest: bool, x: Value, axis: Value, datatype: DataType) -> Lowered {
    let axis = b.known_int(axis, "an axis")?;
    let (attrs, mut x) = ([("axis", axis.into()), ("keepdims", false.into())], widened(b, x)?);
    // NaN never wins, but in ONNX Runtime it does when it comes first. These layers give NaN in all of a row or
    // in none of it, which makes no difference.
    let is_last = axis == -1 || b.rank(x).is_ok_and(|rank| axis + 1 == rank as i64);
    if b.is_float(x) && !(is_last && comes_from(b, x, &["Conv", "MatMul", "Softmax"])) {
        let worst = b.scalar(b.datatype(x), if largest { f64::NEG_INFINITY } else { f64::INFINITY });
        let is_number = b.op("Equal", &[x, x])?;
        x = select(b, is_number, x, worst)?;
    }
    let position = b.op_with(if largest { "ArgMax" } else { "ArgMin" }, &[x], attrs)?;
    b.cast(position, datatype)
}

/// The engines rank only the wider types.
fn widened(b: &mut Builder, x: Value) -> Lowered {
    match b.datatype(x) {
        DataType::Bool | DataType::U8 | DataType::I8 | DataType::I16 | DataType::U16 => {
            b.cast(x, DataType::I32)
        }
        _ => Ok(x),
    }
}

pub fn cumsum(b: &mut Builder, x: Value, axis: Value, exclusive: bool, reverse: bool) -> Lowered {
    let axis = b.axis(x, b.known_int(axis, "an axis")?)?;
    let axis = b.int(axis as i64);
    b.op_with("CumSum", &[x, axis], [("exclusive", exclusive.into()), ("reverse", reverse.into())])
}

/// [`top_k`], for numbers that the model gives. No runtime has a fixed place for NaN among them.
pub fn checked_top_k(b: &mut Builder, x: Value, k: Value) -> Lowered<[Value; 2]> {
    if b.is_float(x) && b.made_by(x, "DequantizeLinear").is_none() {
        let is_number = b.op("Equal", &[x, x])?;
        b.require(is_number, "NaN cannot be ranked")?;
    }
    top_k(b, x, k)
}

/// The `k` largest elements along the last axis, largest first, and their positions as INT32.
pub fn top_k(b: &mut Builder, x: Value, k: Value) -> Lowered<[Value; 2]> {
    let mut shape = b.dims(x)?;
    let Some(last) = shape.last_mut() else { invalid!("its input is a scalar") };
    *last = b.number(k).map(|k| extent(k as i64)).transpose()?;
    let axis = shape.len() - 1;
    let (wide, k) = (widened(b, x)?, as_vector(b, k)?);
    let facts = [b.datatype(wide), DataType::I64].map(|datatype| Fact::new(datatype, Some(shape.clone())));
    let found = b.op_typed("TopK", &[wide, k], [("axis", axis.into())], facts.into())?;
    Ok([b.cast(found[0], b.datatype(x))?, b.cast(found[1], DataType::I32)?])
}

/// How many of `edges`, along their last axis, lie below each element, or with `inclusive` not above it.
pub fn edges_passed(b: &mut Builder, x: Value, edges: Value, inclusive: bool) -> Lowered {
    let x = expand_axes(b, x, &[-1])?;
    let passed = if inclusive {
        let ahead = b.op("Less", &[x, edges])?;
        b.op("Not", &[ahead])?
    } else {
        b.op("Less", &[edges, x])?
    };
    let passed = b.cast(passed, DataType::I32)?;
    reduce_axes(b, Reduction::Sum, passed, &[-1], false)
}

/// The INT32 number of each element's bucket. A boundary belongs to the bucket above it.
pub fn bucketize(b: &mut Builder, x: Value, boundaries: &[f32]) -> Lowered {
    let common = if b.datatype(x) == DataType::F64 { DataType::F64 } else { DataType::F32 };
    let edges = b.floats(boundaries);
    let (x, edges) = (b.cast(x, common)?, b.cast(edges, common)?);
    edges_passed(b, x, edges, true)
}

/// A vector's distinct elements in order of appearance, and where each element is among them.
pub fn unique(b: &mut Builder, x: Value, index_type: DataType) -> Lowered<[Value; 2]> {
    let (datatype, [length]) = (b.datatype(x), b.dims_of_rank(x)?);
    let wide = if b.is_float(x) || datatype == DataType::Bytes { x } else { b.cast(x, DataType::I64)? };
    let facts = [(b.datatype(wide), None), (DataType::I64, None), (DataType::I64, length)];
    let facts = facts.map(|(datatype, dim)| Fact::new(datatype, Some(vec![dim])));
    let found = b.op_typed("Unique", &[wide], [("sorted", false.into())], facts.into())?;
    Ok([b.cast(found[0], datatype)?, b.cast(found[2], index_type)?])
}

/// [`segment`], for ids that the model gives.
pub fn checked_segment(
    b: &mut Builder,
    reduction: Reduction,
    x: Value,
    ids: Value,
    count: Option<Value>,
) -> Lowered {
    checks::segment_ids(b, ids, count)?;
    segment(b, reduction, x, ids, count)
}

/// Combines the rows that share an id, and drops those with a negative one. With no `count`, the ids
/// are sorted and the last decides it. An empty segment holds the reduction's neutral element.
pub fn segment(b: &mut Builder, reduction: Reduction, x: Value, ids: Value, count: Option<Value>) -> Lowered {
    let (lowest, highest) = match b.datatype(x) {
        // Sorted segments start from their first element, so an infinity can be their extreme.
        _ if count.is_none() => (f64::NEG_INFINITY, f64::INFINITY),
        DataType::F32 => (f32::MIN.into(), f32::MAX.into()),
        _ => (f64::MIN, f64::MAX),
    };
    let (name, neutral) = match reduction {
        Reduction::Sum => ("add", 0.0),
        Reduction::Prod => ("mul", 1.0),
        Reduction::Max => ("max", lowest),
        Reduction::Min => ("min", highest),
        other => unsupported!("the {other:?} of segments"),
    };
    let ids = b.cast(ids, DataType::I64)?;
    let count = match count {
        Some(count) => {
            let count = b.cast(count, DataType::I64)?;
            reshape_to(b, count, &[1])?
        }
        None => {
            let before_any = b.ints(&[-1]);
            let ids = concat(b, &[before_any, ids], 0)?;
            let last = pick(b, ids, 0, -1)?;
            let last = expand_axes(b, last, &[0])?;
            b.op_scalar("Add", last, 1.0)?
        }
    };
    // Dropped rows go to a spare segment at the end.
    let (rows, spare) = (b.op_scalar("Add", count, 1.0)?, as_scalar(b, count)?);
    let dropped = b.op_scalar("Less", ids, 0.0)?;
    let ids = select(b, dropped, spare, ids)?;
    let row = extents(b, x, b.rank(ids)?..b.rank(x)?)?;
    let (shape, neutral) = (concat(b, &[rows, row], 0)?, b.scalar(b.datatype(x), neutral));
    let (empty, ids) = (fill(b, shape, neutral)?, expand_axes(b, ids, &[b.rank(ids)? as i64])?);
    let all = b.op_with("ScatterND", &[empty, ids, x], [("reduction", name.into())])?;
    let start = b.ints(&[0]);
    between(b, all, &[0], start, count, &[1])
}
