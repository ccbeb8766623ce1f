//! The arithmetic that follows a graph in several tasks.

use crate::contract::Activation;

pub(super) fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

pub(super) fn activate(activation: Activation, logits: &[f32]) -> Vec<f32> {
    match activation {
        Activation::None => logits.to_vec(),
        Activation::Sigmoid => logits.iter().copied().map(sigmoid).collect(),
        Activation::Softmax => {
            let largest = logits[best(logits)];
            let powers = || logits.iter().map(|logit| (logit - largest).exp());
            let sum: f32 = powers().sum();
            powers().map(|power| power / sum).collect()
        }
    }
}

/// The position of the first of the highest scores.
pub(super) fn best(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, index| if scores[index] > scores[best] { index } else { best })
}

/// Scales a vector to a length of 1. A vector of zeros stays as it is.
pub(super) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}

/// Keeps eight separate sums, so that the compiler may use vector instructions.
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b)).sum()
}
