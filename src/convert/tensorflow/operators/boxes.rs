//! Choosing among overlapping boxes.

use super::Lowering::Many;
use super::Table;
use crate::convert::graph::{self, Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::boxes::{Limits, non_max_suppression};
use crate::convert::lower::elementwise::{clip, select};
use crate::convert::lower::index::{gather, gather_nd, scatter_into};
use crate::convert::lower::reduce::{Reduction, reduce_axes, top_k};
use crate::convert::lower::shape::{
    as_vector, concat, expand_axes, extent, filled_like, permute, reshape, reshape_to, size_of,
};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::DataType::{F32, I32};

pub const OPERATORS: Table = &[
    ("CombinedNonMaxSuppression", Many(combined)),
    ("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", Many(suppress)),
    ("NonMaxSuppressionV4 NonMaxSuppressionV5", Many(suppress)),
];

fn suppress(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [boxes, scores, count, ref optional @ ..] = op.all_inputs()?[..] else {
        invalid!("an input is missing")
    };
    know_rank(b, boxes, 2);
    know_rank(b, scores, 1);
    if optional.get(2).is_some_and(|&sigma| b.number(sigma) != Some(0.0)) {
        unsupported!("a soft_nms_sigma other than 0");
    }
    let overlap = match optional.first() {
        Some(&overlap) => overlap,
        None => b.scalar(F32, op.float("iou_threshold", 0.5)?.into()),
    };
    let limits = Limits { count, overlap, score: optional.get(1).copied() };
    let chosen = non_max_suppression(b, boxes, scores, limits)?;
    let mut outputs = vec![chosen];
    if op.is("NonMaxSuppressionV5") {
        outputs.push(gather(b, scores, chosen, 0, 0)?);
    }
    let valid = size_of(b, chosen, I32)?;
    if op.flag("pad_to_max_output_size", false)? {
        for output in &mut outputs {
            let missing = b.op("Sub", &[count, valid])?;
            *output = extended(b, *output, missing, 0.0)?;
            b.refine(*output, &[b.number(count).and_then(|count| graph::extent(count as i64).ok())]);
        }
    }
    if matches!(op.operator(), "NonMaxSuppressionV4" | "NonMaxSuppressionV5") {
        outputs.push(valid);
    }
    Ok(outputs)
}

/// Appends `count` copies of `filling` along the last axis.
fn extended(b: &mut Builder, x: Value, count: Value, filling: f64) -> Lowered {
    let pads = [b.ints(&vec![0; (2 * b.rank(x)?).saturating_sub(1)]), as_vector(b, count)?];
    let (pads, filling) = (concat(b, &pads, 0)?, b.scalar(b.datatype(x), filling));
    b.op("Pad", &[x, pads, filling])
}

fn reshaped(b: &mut Builder, x: Value, extents: &[Value]) -> Lowered {
    let shape = concat(b, extents, 0)?;
    reshape(b, x, shape)
}

/// Suppresses within each class of each image, then keeps each image's best, padded with zeros.
fn combined(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [boxes, scores, per_class, total, overlap, least] = op.inputs()?;
    // Now boxes are [images, 1 or classes, candidates, 4], and scores [images, classes, candidates].
    let (boxes, scores) = (permute(b, boxes, &[0, 2, 1, 3])?, permute(b, scores, &[0, 2, 1])?);
    let [images, classes, candidates] = [extent(b, scores, 0)?, extent(b, scores, 1)?, extent(b, scores, 2)?];
    let (sets, four) = (extent(b, boxes, 1)?, b.ints(&[4]));
    let (groups, sharing) = (b.op("Mul", &[images, sets])?, b.op("Div", &[classes, sets])?);
    let grouped_boxes = reshaped(b, boxes, &[groups, candidates, four])?;
    let grouped = reshaped(b, scores, &[groups, sharing, candidates])?;
    let (per_class, mut total) = (as_vector(b, per_class)?, as_vector(b, total)?);
    let (overlap, least) = (reshape_to(b, overlap, &[1])?, reshape_to(b, least, &[1])?);
    let chosen = b.op("NonMaxSuppression", &[grouped_boxes, grouped, per_class, overlap, least])?;

    let (none, kept) = (filled_like(b, grouped, f64::NEG_INFINITY)?, gather_nd(b, grouped, chosen)?);
    let (kept, all) = (scatter_into(b, none, chosen, kept, "none")?, b.op("Mul", &[classes, candidates])?);
    let kept = reshaped(b, kept, &[images, all])?;
    if op.flag("pad_per_class", false)? {
        let most = b.op("Mul", &[per_class, classes])?;
        total = b.op("Min", &[total, most])?;
    }
    let kept = extended(b, kept, total, f64::NEG_INFINITY)?;
    let [best, places] = top_k(b, kept, total)?;

    let (valid, zero) = (b.op_scalar("Greater", best, f64::NEG_INFINITY)?, b.scalar(F32, 0.0));
    let (candidates, stored) = (b.cast(candidates, I32)?, b.op("Mul", &[sets, candidates])?);
    let (labels, boxes) = (b.op("Div", &[places, candidates])?, reshaped(b, boxes, &[images, stored, four])?);
    let stored = b.cast(stored, I32)?;
    let places = b.op("Mod", &[places, stored])?;
    let mut boxes = gather(b, boxes, places, 1, 1)?;
    if op.flag("clip_boxes", true)? {
        boxes = clip(b, boxes, 0.0, 1.0)?;
    }
    let (valid_boxes, labels, ones) =
        (expand_axes(b, valid, &[2])?, b.cast(labels, F32)?, b.cast(valid, I32)?);
    Ok(vec![
        select(b, valid_boxes, boxes, zero)?,
        select(b, valid, best, zero)?,
        select(b, valid, labels, zero)?,
        reduce_axes(b, Reduction::Sum, ones, &[1], false)?,
    ])
}
