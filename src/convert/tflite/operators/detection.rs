//! Non-maximum suppression, and the post-processing of SSD detectors.
//!
//! Their outputs have a fixed length, with zeros after the last box that was chosen.

use super::Family;
use super::Lowering::RealMany;
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::boxes::{Limits, suppress_by_class};
use crate::convert::lower::elementwise::select;
use crate::convert::lower::index::gather;
use crate::convert::lower::reduce::{Reduction, reduce_axes, top_k};
use crate::convert::lower::shape::{
    as_vector, concat, count_to, expand_axes, fill, permute, reshape_to, tile,
};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tflite::flexbuffer::Attributes;
use crate::convert::tflite::op::Op;
use crate::tensor::DataType;

pub const OPERATORS: Family =
    &[("NON_MAX_SUPPRESSION_V4", RealMany(suppress)), ("NON_MAX_SUPPRESSION_V5", RealMany(suppress))];
pub const CUSTOM: Family = &[(POST_PROCESS, RealMany(post_process))];

pub const POST_PROCESS: &str = "TFLite_Detection_PostProcess";
pub const POST_PROCESS_ATTRIBUTES: &str = "detections_per_class h_scale max_classes_per_detection \
    max_detections nms_iou_threshold nms_score_threshold num_classes use_regular_nms w_scale x_scale y_scale";

/// Rows of a class and a box, both INT64. Rows past the last choice hold -1.
struct Choices(Value);

impl Choices {
    /// Exactly `count` rows. `scores` has a row for each class.
    fn make(b: &mut Builder, boxes: Value, scores: Value, limits: Limits, count: Value) -> Lowered<Self> {
        let (chosen, count) = (suppress_by_class(b, boxes, scores, limits)?, as_vector(b, count)?);
        let (three, none) = (b.ints(&[3]), b.int(-1));
        let shape = concat(b, &[count, three], 0)?;
        let filling = fill(b, shape, none)?;
        let (filled, rows) = (concat(b, &[chosen, filling], 0)?, count_to(b, count)?);
        gather(b, filled, rows, 0, 0).map(Self)
    }

    fn are_real(&self, b: &mut Builder) -> Lowered {
        let boxes = pick(b, self.0, 1, 2)?;
        b.op_scalar("GreaterOrEqual", boxes, 0.0)
    }

    fn count(&self, b: &mut Builder, keep_axis: bool) -> Lowered {
        let are_real = self.are_real(b)?;
        let ones = b.cast(are_real, DataType::I32)?;
        reduce_axes(b, Reduction::Sum, ones, &[0], keep_axis)
    }

    fn column(&self, b: &mut Builder, column: i64) -> Lowered {
        let numbers = pick(b, self.0, 1, column)?;
        b.op_scalar("Max", numbers, 0.0)
    }

    fn classes(&self, b: &mut Builder) -> Lowered {
        self.column(b, 1)
    }

    fn boxes(&self, b: &mut Builder) -> Lowered {
        self.column(b, 2)
    }

    /// The rows of `table` at `positions`, with `otherwise` past the last choice.
    fn look_up(&self, b: &mut Builder, table: Value, positions: Value, otherwise: f64) -> Lowered {
        let (rows, are_real) = (gather(b, table, positions, 0, 0)?, self.are_real(b)?);
        let are_real = expand_axes(b, are_real, &(1..b.rank(rows)? as i64).collect::<Vec<_>>())?;
        let otherwise = b.scalar(b.datatype(rows), otherwise);
        select(b, are_real, rows, otherwise)
    }
}

/// ONNX compares with "more than", where these operators compare with "at least".
fn just_below(b: &mut Builder, limit: f64) -> Value {
    b.scalar(DataType::F32, (limit as f32).next_down().into())
}

fn suppress(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let (boxes, scores, count, overlap) = (op.input(0)?, op.input(1)?, op.input(2)?, op.input(3)?);
    if op.has(5) && b.number(op.input(5)?) != Some(0.0) {
        unsupported!("soft suppression");
    }
    let overlap = match b.number(overlap) {
        Some(0.0) => unsupported!("an overlap limit of 0"),
        Some(limit) => just_below(b, limit),
        None => overlap,
    };
    let (limits, one_class) =
        (Limits { count, overlap, score: Some(op.input(4)?) }, expand_axes(b, scores, &[0])?);
    let choices = Choices::make(b, boxes, one_class, limits, count)?;
    let (positions, found) = (choices.boxes(b)?, choices.count(b, false)?);
    let scores = op.has(5).then(|| choices.look_up(b, scores, positions, 0.0)).transpose()?;
    Ok([positions].into_iter().chain(scores).chain([found]).collect())
}

fn post_process(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let attributes = op.attributes(POST_PROCESS_ATTRIBUTES)?;
    let [encodings, scores, anchors] = op.inputs()?;
    let [_, Some(count), Some(columns)] = b.dims_of_rank(scores)? else {
        unsupported!("scores of no fixed shape")
    };
    // A first column that the classes do not account for is the background.
    let Some(background @ (0 | 1)) = columns.checked_sub(attributes.count("num_classes")?) else {
        invalid!("its scores do not fit its number of classes")
    };
    let scores = reshape_to(b, scores, &[count as i64, columns as i64])?;
    let scores = along(b, scores, 1, background as i64, columns as i64)?;
    let boxes = decode(b, &attributes, encodings, anchors, count as i64)?;

    let (most, classes_per_box) =
        (attributes.count("max_detections")?, attributes.count("max_classes_per_detection")?);
    let limits = Limits {
        count: b.int(most as i64),
        overlap: b.scalar(DataType::F32, attributes.number("nms_iou_threshold")?),
        score: Some(just_below(b, attributes.number("nms_score_threshold")?)),
    };
    let is_regular = attributes.number_or("use_regular_nms", 0.0)? != 0.0;
    if classes_per_box > if is_regular { 1 } else { columns - background } {
        unsupported!("more classes for each box than it can fill");
    }
    let (choices, [boxes, classes, scores]) = if is_regular {
        let per_class = (attributes.number_or("detections_per_class", 100.0)? as usize).min(most);
        each_class_apart(b, boxes, scores, limits, per_class)?
    } else {
        best_class_only(b, boxes, scores, limits, classes_per_box as i64)?
    };
    let (classes, found) = (b.cast(classes, DataType::F32)?, choices.count(b, true)?);
    let (boxes, found) = (reshape_to(b, boxes, &[1, -1, 4])?, b.cast(found, DataType::F32)?);
    Ok(vec![boxes, reshape_to(b, classes, &[1, -1])?, reshape_to(b, scores, &[1, -1])?, found])
}

/// Encodings and anchors are a centre and a size, each as y then x. Boxes are two corners.
fn decode(b: &mut Builder, attributes: &Attributes, encodings: Value, anchors: Value, count: i64) -> Lowered {
    let [_, _, Some(width)] = b.dims_of_rank(encodings)? else { unsupported!("boxes of no fixed shape") };
    let encodings = reshape_to(b, encodings, &[count, width as i64])?;
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| Ok(attributes.number(name)? as f32));
    let scales = b.floats(&scales.into_iter().collect::<Lowered<Vec<_>>>()?);
    // Any further columns are key points.
    let encodings = along(b, encodings, 1, 0, 4)?;
    let encodings = b.op("Div", &[encodings, scales])?;
    let (shift, growth) = (along(b, encodings, 1, 0, 2)?, along(b, encodings, 1, 2, 4)?);
    let (origin, size) = (along(b, anchors, 1, 0, 2)?, along(b, anchors, 1, 2, 4)?);
    let (shift, growth) = (b.op("Mul", &[shift, size])?, b.op("Exp", &[growth])?);
    let (centre, half_size) = (b.op("Add", &[shift, origin])?, b.op_scalar("Mul", size, 0.5)?);
    let reach = b.op("Mul", &[growth, half_size])?;
    let corners = [b.op("Sub", &[centre, reach])?, b.op("Add", &[centre, reach])?];
    concat(b, &corners, 1)
}

/// The choices, and their boxes, classes and scores.
type Detections = (Choices, [Value; 3]);

/// Boxes compete by their best score, whatever its class, and each is listed for its best few classes.
fn best_class_only(
    b: &mut Builder,
    boxes: Value,
    scores: Value,
    limits: Limits,
    few: i64,
) -> Lowered<Detections> {
    let best = reduce_axes(b, Reduction::Max, scores, &[1], false)?;
    let best = expand_axes(b, best, &[0])?;
    let choices = Choices::make(b, boxes, best, limits, limits.count)?;
    let (positions, rows) = (choices.boxes(b)?, count_to(b, limits.count)?);
    let (theirs, k, repeats) = (gather(b, scores, positions, 0, 0)?, b.int(few), b.ints(&[1, few]));
    let [scores, classes] = top_k(b, theirs, k)?.map(|table| choices.look_up(b, table, rows, 0.0));
    let boxes = choices.look_up(b, boxes, positions, 0.0)?;
    Ok((choices, [tile(b, boxes, repeats)?, classes?, scores?]))
}

/// Boxes compete within each class, and the best of all that remain are listed.
fn each_class_apart(
    b: &mut Builder,
    boxes: Value,
    scores: Value,
    limits: Limits,
    few: usize,
) -> Lowered<Detections> {
    let [Some(count), Some(classes)] = b.dims_of_rank(scores)? else {
        unsupported!("scores of no fixed shape")
    };
    let scores = permute(b, scores, &[1, 0])?;
    let (per_class, possible) = (b.int(few as i64), b.int((few * classes) as i64));
    let possible = b.op("Max", &[possible, limits.count])?;
    let all = Choices::make(b, boxes, scores, Limits { count: per_class, ..limits }, possible)?;
    let flat = reshape_to(b, scores, &[-1])?;
    let scores_of = |b: &mut Builder, choices: &Choices, otherwise| {
        let (classes, boxes) = (choices.classes(b)?, choices.boxes(b)?);
        let row_starts = b.op_scalar("Mul", classes, count as f64)?;
        let positions = b.op("Add", &[row_starts, boxes])?;
        choices.look_up(b, flat, positions, otherwise)
    };
    let ranked = scores_of(b, &all, f32::MIN.into())?;
    let [_, best] = top_k(b, ranked, limits.count)?;
    let choices = Choices(gather(b, all.0, best, 0, 0)?);
    let positions = choices.boxes(b)?;
    let found =
        [choices.look_up(b, boxes, positions, 0.0)?, choices.classes(b)?, scores_of(b, &choices, 0.0)?];
    Ok((choices, found))
}
