//! Tree ensembles: from the leaves' votes to labels and scores.

use tract_onnx::tract_hir::internal::*;

use super::forest::Forest;
use super::op::RowOp;
use super::transform::Transform;
use super::{NodeProto, floats, highest, labels, text};
use crate::onnx::int_attribute;

type Extreme = fn(f32, f32) -> f32;

const CLASSIFIER: &str = "TreeEnsembleClassifier";

pub(super) fn classifier(node: &NodeProto) -> TractResult<RowOp> {
    let labels = labels(node, "classlabels_int64s")?;
    let classes = labels.len();
    let forest = Forest::read(node, "class", classes)?;
    let transform = Transform::of(node)?;
    if classes == 2 {
        return two_classes(node, forest, labels, transform);
    }
    let base = base_values(node, classes)?;
    Ok(RowOp::new(CLASSIFIER, Some(classes), Some(labels), move |batch| {
        // A class for which nothing voted cannot win, even against negative scores.
        let mut voted = vec![false; classes];
        let classify = |(features, scores): (&[f32], &mut [f32])| {
            voted.fill(!base.is_empty());
            forest.poll(features, |vote| {
                scores[vote.column as usize] += vote.weight;
                voted[vote.column as usize] = true;
            })?;
            scores.iter_mut().zip(&base).for_each(|(score, base)| *score += base);
            let class = highest(scores.iter().copied().enumerate().filter(|&(class, _)| voted[class]));
            transform.apply(scores);
            class.context("no leaf voted for any class")
        };
        batch.rows().map(classify).collect()
    }))
}

/// scikit-learn, XGBoost and LightGBM all store one score, that of the second class, in the first column.
fn two_classes(node: &NodeProto, forest: Forest, labels: Tensor, transform: Transform) -> TractResult<RowOp> {
    let base = floats(node, "base_values");
    ensure!(
        forest.votes.iter().all(|vote| vote.column == 0) && base.len() <= 1 && transform != Transform::Probit,
        "it has two classes with a second score, a second base value or PROBIT, which runtimes read differently"
    );
    let base = base.first().copied().unwrap_or_default();
    let is_probability = forest.votes.iter().all(|vote| vote.weight >= 0.0);
    let boundary = if is_probability { 0.5 } else { 0.0 };
    Ok(RowOp::new(CLASSIFIER, Some(2), Some(labels), move |batch| {
        let classify = |(features, scores): (&[f32], &mut [f32])| {
            let mut score = 0.0;
            forest.poll(features, |vote| score += vote.weight)?;
            score += base;
            scores.copy_from_slice(&transform.two_classes(score, is_probability));
            Ok(usize::from(score > boundary))
        };
        batch.rows().map(classify).collect()
    }))
}

pub(super) fn regressor(node: &NodeProto) -> TractResult<RowOp> {
    let targets = usize::try_from(int_attribute(node, "n_targets").unwrap_or_default())?;
    let forest = Forest::read(node, "target", targets)?;
    ensure!((1..=forest.votes.len()).contains(&targets), "its leaves do not fit its {targets} targets");
    let (base, transform) = (base_values(node, targets)?, Transform::of(node)?);
    let (extreme, divisor): (Option<Extreme>, _) = match text(node, "aggregate_function", "SUM")? {
        "SUM" => (None, 1.0),
        "AVERAGE" => (None, forest.trees() as f32),
        "MIN" => (Some(f32::min), 1.0),
        "MAX" => (Some(f32::max), 1.0),
        other => bail!("its aggregate_function is {other}"),
    };
    Ok(RowOp::new("TreeEnsembleRegressor", Some(targets), None, move |batch| {
        for (features, scores) in batch.rows() {
            if let Some(extreme) = extreme {
                // `min` and `max` pass over NaN, so it marks a target that has no vote yet.
                scores.fill(f32::NAN);
                forest.poll(features, |vote| {
                    scores[vote.column as usize] = extreme(scores[vote.column as usize], vote.weight);
                })?;
                scores.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = 0.0);
            } else {
                forest.poll(features, |vote| scores[vote.column as usize] += vote.weight)?;
                scores.iter_mut().for_each(|score| *score /= divisor);
            }
            scores.iter_mut().zip(&base).for_each(|(score, base)| *score += base);
            transform.apply(scores);
        }
        Ok(Vec::new())
    }))
}

fn base_values(node: &NodeProto, columns: usize) -> TractResult<Vec<f32>> {
    let base = floats(node, "base_values");
    ensure!(
        base.is_empty() || base.len() == columns,
        "it has {} base values for {columns} scores",
        base.len()
    );
    Ok(base.to_vec())
}
