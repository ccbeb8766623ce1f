//! Choosing among overlapping boxes.

use super::shape::{as_vector, expand_axes, reshape_to};
use super::slice::pick;
use crate::convert::graph::{Builder, Lowered, Value};
use crate::tensor::DataType;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub count: Value,
    /// A box is dropped if its intersection over union with a better one is more than this.
    pub overlap: Value,
    /// A box must score more than this.
    pub score: Option<Value>,
}

/// The INT32 positions of the boxes that remain, best first. `boxes` is [n, 4] and `scores` is [n].
pub fn non_max_suppression(b: &mut Builder, boxes: Value, scores: Value, limits: Limits) -> Lowered {
    let scores = expand_axes(b, scores, &[0])?;
    let chosen = suppress_by_class(b, boxes, scores, limits)?;
    let positions = pick(b, chosen, 1, 2)?;
    b.cast(positions, DataType::I32)
}

/// Suppresses within each row of `scores`. Each row of the result is 0, a class and a box.
pub fn suppress_by_class(b: &mut Builder, boxes: Value, scores: Value, limits: Limits) -> Lowered {
    let (boxes, scores) = (expand_axes(b, boxes, &[0])?, expand_axes(b, scores, &[0])?);
    let (count, overlap) = (as_vector(b, limits.count)?, reshape_to(b, limits.overlap, &[1])?);
    let score = limits.score.map_or(Ok(Value::ABSENT), |score| reshape_to(b, score, &[1]))?;
    b.op("NonMaxSuppression", &[boxes, scores, count, overlap, score])
}
