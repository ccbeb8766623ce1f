//! Triton's classification extension: the highest scores, as `score:index[:label]`.

use crate::engine::elements::with_elements;
use crate::server::error::{ApiError, Result, invalid, quote};
use crate::server::wire::element::Element;
use crate::tensor::{Tensor, TensorSpec};

/// Ranks each row of `scores`. The first axis of a tensor of two or more counts the rows, so
/// [N, 1000, 1, 1] has a thousand classes.
pub fn top_classes(scores: &Tensor, spec: &TensorSpec, wanted: usize) -> Result<Tensor> {
    let values: Option<Vec<f64>> =
        with_elements!(scores.data(), all => all.iter().map(Element::score).collect());
    let values = values
        .ok_or_else(|| invalid!("output {} holds strings, which cannot be ranked", quote(&spec.name)))?;
    let (mut shape, classes) = match scores.shape() {
        [rows, inner @ ..] if !inner.is_empty() => (vec![*rows], inner.iter().product()),
        _ => (Vec::new(), values.len()),
    };
    shape.push(wanted.min(classes));

    let rank = |score: f64| if score.is_nan() { f64::NEG_INFINITY } else { score };
    let mut entries = Vec::new();
    for row in values.chunks(classes.max(1)) {
        let mut order: Vec<usize> = (0..classes).collect();
        let best_first = |a: &usize, b: &usize| rank(row[*b]).total_cmp(&rank(row[*a])).then(a.cmp(b));
        if wanted < classes {
            order.select_nth_unstable_by(wanted, best_first);
            order.truncate(wanted);
        }
        order.sort_unstable_by(best_first);
        entries.extend(order.into_iter().map(|class| {
            let label = spec.column_labels.get(class).filter(|label| !label.is_empty());
            let label = label.map(|label| format!(":{label}")).unwrap_or_default();
            format!("{:.6}:{class}{label}", row[class]).into_bytes()
        }));
    }
    Tensor::new(shape, entries).map_err(|error| ApiError::Engine(error.to_string()))
}
