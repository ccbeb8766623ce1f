//! The `post_transform` attribute: what turns raw scores into probabilities.

use std::f32::consts::{PI, SQRT_2};

use tract_onnx::tract_hir::internal::*;

use super::{NodeProto, text};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Logistic,
    Softmax,
    /// A softmax that leaves zeros at zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    pub(super) fn of(node: &NodeProto) -> TractResult<Self> {
        Ok(match text(node, "post_transform", "NONE")? {
            "NONE" => Self::None,
            "LOGISTIC" => Self::Logistic,
            "SOFTMAX" => Self::Softmax,
            "SOFTMAX_ZERO" => Self::SoftmaxZero,
            "PROBIT" => Self::Probit,
            other => bail!("its post_transform is {other}"),
        })
    }

    pub(super) fn apply(self, scores: &mut [f32]) {
        match self {
            Self::Probit => scores.iter_mut().for_each(|score| *score = probit(*score)),
            // ONNX Runtime applies only Probit to a regressor's single score.
            _ if scores.len() == 1 => {}
            Self::None => {}
            Self::Logistic => scores.iter_mut().for_each(|score| *score = logistic(*score)),
            Self::Softmax | Self::SoftmaxZero => {
                let highest = scores.iter().copied().fold(f32::MIN, f32::max);
                for score in scores.iter_mut() {
                    let stays_zero = self == Self::SoftmaxZero && score.abs() <= 1e-7;
                    *score = if stays_zero { *score * (-highest).exp() } else { (*score - highest).exp() };
                }
                let sum: f32 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= sum);
            }
        }
    }

    /// Both classes' scores from the second's, which is a probability or else a margin around zero.
    pub(super) fn two_classes(self, score: f32, is_probability: bool) -> [f32; 2] {
        match self {
            Self::Logistic => [logistic(-score), logistic(score)],
            _ if is_probability => [1.0 - score, score],
            _ => [-score, score],
        }
    }
}

fn logistic(score: f32) -> f32 {
    1.0 / (1.0 + (-score).exp())
}

/// Through Winitzki's approximation of the inverse error function, as in ONNX Runtime.
fn probit(probability: f32) -> f32 {
    const A: f32 = 0.147;
    let x = 2.0 * probability - 1.0;
    let log = ((1.0 - x) * (1.0 + x)).ln();
    let middle = 2.0 / (PI * A) + 0.5 * log;
    SQRT_2 * ((middle * middle - log / A).sqrt() - middle).sqrt().copysign(x)
}
