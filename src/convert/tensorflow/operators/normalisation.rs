//! Biases and normalisation. A pass merges their arithmetic into the convolution before them.

use super::Lowering::{Many, One};
use super::Table;
use super::windows::Layout;
use crate::convert::graph::{Builder, Lowered, Value, extent};
use crate::convert::lower::conv::local_response_norm;
use crate::convert::lower::elementwise::{Binary, binary};
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::{expand_axes, size_of};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;

pub const OPERATORS: Table = &[
    (
        "BiasAdd BiasAddV1",
        One(|b, op| {
            let [x, bias] = op.inputs()?;
            per_channel(b, Layout::of(op)?, "Add", x, bias)
        }),
    ),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", Many(batch_norm)),
    (
        "LRN",
        One(|b, op| {
            let (layout, radius) = (Layout::of(op)?, extent(op.int("depth_radius", 5)?)?);
            let factors = [op.float("bias", 1.0)?, op.float("alpha", 1.0)?, op.float("beta", 0.5)?];
            let x = layout.enter(b, op.input()?)?;
            let y = local_response_norm(b, x, radius, factors)?;
            layout.leave(b, y)
        }),
    ),
];

/// `vector` with the trailing axes that line it up with the channels of `x`.
fn aligned(b: &mut Builder, layout: Layout, x: Value, vector: Value) -> Lowered {
    let vector = b.cast(vector, b.datatype(x))?;
    if layout.channels_last {
        Ok(vector)
    } else {
        expand_axes(b, vector, &Vec::from_iter(1..b.rank(x)? as i64 - 1))
    }
}

fn per_channel(b: &mut Builder, layout: Layout, operation: &'static str, x: Value, vector: Value) -> Lowered {
    let vector = aligned(b, layout, x, vector)?;
    b.op(operation, &[x, vector])
}

fn batch_norm(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let ([given, scale, offset, kept_mean, kept_variance], layout) = (op.inputs()?, Layout::of(op)?);
    know_rank(b, given, op.text("data_format", "NHWC")?.len());
    let (x, share) = (b.cast(given, b.datatype(scale))?, op.float("exponential_avg_factor", 1.0)?);
    let (mut used, mut reported) = ([kept_mean, kept_variance], [kept_mean, kept_variance]);
    if op.flag("is_training", true)? {
        let unbiased;
        (used, unbiased) = moments(b, layout, x)?;
        for (kept, fresh) in reported.iter_mut().zip([used[0], unbiased]) {
            *kept = blend(b, *kept, fresh, share.into())?;
        }
    }
    let [mean, variance] = used;
    let variance = b.op_scalar("Add", variance, op.float("epsilon", 0.0001)?.into())?;
    let deviation = b.op("Sqrt", &[variance])?;
    let factor = b.op("Div", &[scale, deviation])?;
    let shift = b.op("Mul", &[mean, factor])?;
    let shift = b.op("Sub", &[offset, shift])?;
    let y = per_channel(b, layout, "Mul", x, factor)?;
    let y = per_channel(b, layout, "Add", y, shift)?;
    Ok(vec![b.cast(y, b.datatype(given))?, reported[0], reported[1]])
}

/// Each channel's mean and variance, and its variance with Bessel's correction.
fn moments(b: &mut Builder, layout: Layout, x: Value) -> Lowered<([Value; 2], Value)> {
    let rank = b.rank(x)? as i64;
    let channel_axis = if layout.channels_last { rank - 1 } else { 1 };
    let axes: Vec<_> = (0..rank).filter(|&axis| axis != channel_axis).collect();
    let mean = reduce_axes(b, Reduction::Mean, x, &axes, false)?;
    let centre = aligned(b, layout, x, mean)?;
    let squares = binary(b, Binary::SquaredDifference, x, centre)?;
    let variance = reduce_axes(b, Reduction::Mean, squares, &axes, false)?;

    let sizes = [size_of(b, x, b.datatype(x))?, size_of(b, mean, b.datatype(x))?];
    let count = b.op("Div", &sizes)?;
    let freedom = b.op_scalar("Sub", count, 1.0)?;
    let freedom = b.op_scalar("Max", freedom, 1.0)?;
    let correction = b.op("Div", &[count, freedom])?;
    Ok(([mean, variance], b.op("Mul", &[variance, correction])?))
}

/// A weighted mean. If `share`, the weight of `fresh`, is 1, then `kept` may be empty.
fn blend(b: &mut Builder, kept: Value, fresh: Value, share: f64) -> Lowered {
    if share == 1.0 {
        return Ok(fresh);
    }
    let terms = [b.op_scalar("Mul", kept, 1.0 - share)?, b.op_scalar("Mul", fresh, share)?];
    b.op("Add", &terms)
}
