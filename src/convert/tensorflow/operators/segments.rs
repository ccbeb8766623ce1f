//! Operators that combine the rows which share an id.

use super::Lowering::One;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::checks;
use crate::convert::lower::elementwise::select;
use crate::convert::lower::index::checked_gather;
use crate::convert::lower::reduce::{Reduction, checked_segment, segment};
use crate::convert::lower::shape::{as_scalar, concat, count_to, expand_axes, extent, filled_like, reshape};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("Bincount DenseBincount", One(count_bins)),
    (
        "SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum",
        One(|b, op| {
            let [x, ids] = op.inputs()?;
            sorted(b, op, x, ids, None)
        }),
    ),
    (
        "SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN \
         SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments",
        One(|b, op| {
            let [x, rows, ids, ref count @ ..] = op.all_inputs()?[..] else {
                invalid!("an input is missing")
            };
            let x = checked_gather(b, x, rows, 0, 0)?;
            sorted(b, op, x, ids, count.first().copied())
        }),
    ),
    (
        "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
        One(|b, op| {
            let [x, ids, count] = op.inputs()?;
            checked_segment(b, reduction(op), x, ids, Some(count))
        }),
    ),
];

fn reduction(op: &Op) -> Reduction {
    let endings = [("Max", Reduction::Max), ("Min", Reduction::Min), ("Prod", Reduction::Prod)];
    endings
        .into_iter()
        .find(|(ending, _)| op.operator().ends_with(ending))
        .map_or(Reduction::Sum, |(_, way)| way)
}

/// With sorted ids, the largest, smallest or mean of an empty segment is zero.
fn sorted(b: &mut Builder, op: &Op, x: Value, ids: Value, count: Option<Value>) -> Lowered {
    if count.is_some() {
        checks::segment_ids(b, ids, None)?;
    }
    let combined = checked_segment(b, reduction(op), x, ids, count)?;
    let ones = filled_like(b, ids, 1.0)?;
    let ones = b.cast(ones, b.datatype(x))?;
    let sizes = segment(b, Reduction::Sum, ones, ids, count)?;
    let sizes = expand_axes(b, sizes, &Vec::from_iter(1..b.rank(x)? as i64))?;
    let divisors = b.op_scalar("Max", sizes, 1.0)?;
    match op.operator().trim_end_matches("WithNumSegments") {
        "SegmentMean" | "SparseSegmentMean" => b.op("Div", &[combined, divisors]),
        "SparseSegmentSqrtN" => {
            let roots = b.op("Sqrt", &[divisors])?;
            b.op("Div", &[combined, roots])
        }
        "SegmentMax" | "SegmentMin" => {
            let (is_empty, zero) = (b.op_scalar("Equal", sizes, 0.0)?, b.scalar(b.datatype(x), 0.0));
            select(b, is_empty, zero, combined)
        }
        _ => Ok(combined),
    }
}

/// Numbers past the last bin are dropped. DenseBincount counts each row of a matrix on its own.
fn count_bins(b: &mut Builder, op: &Op) -> Lowered {
    let [numbers, bins, mut weights] = op.inputs()?;
    checks::not_negative(b, numbers, "a number to count")?;
    let binary = op.flag("binary_output", false)?;
    if binary || b.dims(weights)?.contains(&Some(0)) {
        let ones = filled_like(b, numbers, 1.0)?;
        weights = b.cast(ones, b.datatype(weights))?;
    } else if b.rank(weights)? != b.rank(numbers)? {
        unsupported!("weights that are not shaped like its input");
    }
    let (mut ids, bins) = (b.cast(numbers, DataType::I64)?, b.cast(bins, DataType::I64)?);
    let (bins, dropped) = (as_scalar(b, bins)?, b.int(-1));
    let (fits, mut total) = (b.op("Less", &[ids, bins])?, expand_axes(b, bins, &[0])?);
    let mut shape = total;
    if op.is("DenseBincount") && b.rank(ids)? == 2 {
        let rows = extent(b, ids, 0)?;
        let each_row = count_to(b, rows)?;
        let starts = b.op("Mul", &[each_row, bins])?;
        let starts = expand_axes(b, starts, &[1])?;
        ids = b.op("Add", &[ids, starts])?;
        (shape, total) = (concat(b, &[rows, total], 0)?, b.op("Mul", &[rows, total])?);
    }
    let ids = select(b, fits, ids, dropped)?;
    let counts = segment(b, Reduction::Sum, weights, ids, Some(total))?;
    let counts = reshape(b, counts, shape)?;
    if binary { b.op_scalar("Min", counts, 1.0) } else { Ok(counts) }
}
