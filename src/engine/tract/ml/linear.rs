//! Linear models, and the scalers around them.

use tract_onnx::tract_hir::internal::*;

use super::op::RowOp;
use super::transform::Transform;
use super::{NodeProto, floats, highest, labels, text};
use crate::onnx::int_attribute;

struct Linear {
    coefficients: Vec<f32>,
    intercepts: Vec<f32>,
}

impl Linear {
    fn read(node: &NodeProto, outputs: usize) -> TractResult<Self> {
        let coefficients = floats(node, "coefficients").to_vec();
        ensure!((1..=coefficients.len()).contains(&outputs), "it has no coefficients for its outputs");
        let mut intercepts = floats(node, "intercepts").to_vec();
        ensure!(
            intercepts.is_empty() || intercepts.len() == outputs,
            "its intercepts do not fit its outputs"
        );
        intercepts.resize(outputs, 0.0);
        Ok(Self { coefficients, intercepts })
    }

    fn score(&self, features: &[f32], scores: &mut [f32]) -> TractResult<()> {
        let fits = features.len() * self.intercepts.len() == self.coefficients.len();
        ensure!(fits, "{} features do not fit its coefficients", features.len());
        let rows = self.coefficients.chunks_exact(features.len()).zip(&self.intercepts);
        scores
            .iter_mut()
            .zip(rows)
            .for_each(|(score, (weights, intercept))| *score = dot(features, weights) + intercept);
        Ok(())
    }
}

/// Separate sums let the compiler use vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

pub(super) fn classifier(node: &NodeProto) -> TractResult<RowOp> {
    let labels = labels(node, "classlabels_ints")?;
    let outputs = floats(node, "intercepts").len();
    let transform = Transform::of(node)?;
    let one_for_two = (outputs, labels.len()) == (1, 2) && transform != Transform::Probit;
    ensure!(
        one_for_two || outputs == labels.len(),
        "it has {outputs} intercepts for {} classes",
        labels.len()
    );
    let linear = Linear::read(node, outputs)?;
    Ok(RowOp::new("LinearClassifier", Some(labels.len()), Some(labels), move |batch| {
        let classify = |(features, scores): (&[f32], &mut [f32])| {
            linear.score(features, scores)?;
            if one_for_two {
                let score = scores[0];
                scores.copy_from_slice(&transform.two_classes(score, true));
                return Ok(usize::from(score > 0.0));
            }
            let class = highest(scores.iter().copied().enumerate()).unwrap_or_default();
            transform.apply(scores);
            Ok(class)
        };
        batch.rows().map(classify).collect()
    }))
}

pub(super) fn regressor(node: &NodeProto) -> TractResult<RowOp> {
    let targets = usize::try_from(int_attribute(node, "targets").unwrap_or(1))?;
    let (linear, transform) = (Linear::read(node, targets)?, Transform::of(node)?);
    Ok(RowOp::new("LinearRegressor", Some(targets), None, move |batch| {
        for (features, scores) in batch.rows() {
            linear.score(features, scores)?;
            transform.apply(scores);
        }
        Ok(Vec::new())
    }))
}

pub(super) fn normalizer(node: &NodeProto) -> TractResult<RowOp> {
    let norm: fn(&[f32]) -> f32 = match text(node, "norm", "MAX")? {
        "MAX" => |row| row.iter().copied().fold(f32::MIN, f32::max),
        "L1" => |row| row.iter().map(|value| value.abs()).sum(),
        "L2" => |row| dot(row, row).sqrt(),
        other => bail!("its norm is {other}"),
    };
    Ok(RowOp::new("Normalizer", None, None, move |batch| {
        for (features, scaled) in batch.rows() {
            let divisor = Some(norm(features)).filter(|&norm| norm != 0.0).unwrap_or(1.0);
            scaled.iter_mut().zip(features).for_each(|(scaled, feature)| *scaled = feature / divisor);
        }
        Ok(Vec::new())
    }))
}

pub(super) fn scaler(node: &NodeProto) -> TractResult<RowOp> {
    let (offsets, scales) = (floats(node, "offset"), floats(node, "scale"));
    ensure!(!scales.is_empty() && scales.len() == offsets.len(), "its scales and offsets differ in number");
    let pairs: Vec<(f32, f32)> = offsets.iter().copied().zip(scales.iter().copied()).collect();
    Ok(RowOp::new("Scaler", None, None, move |batch| {
        ensure!(
            pairs.len() == 1 || pairs.len() == batch.width,
            "{} features do not fit its scales",
            batch.width
        );
        for (features, scaled) in batch.rows() {
            for ((scaled, feature), (offset, scale)) in
                scaled.iter_mut().zip(features).zip(pairs.iter().cycle())
            {
                *scaled = (feature - offset) * scale;
            }
        }
        Ok(Vec::new())
    }))
}
