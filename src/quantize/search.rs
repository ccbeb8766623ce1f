//! Leaves the most sensitive layers in floats, until enough answers agree.

use super::calls::Calls;
use super::compare::{Comparison, Reference, relative_error};
use super::rewrite::Calibrated;
use super::{QuantizeError, Result, float_graph, progress};
use crate::engine::Run;
use crate::model::Model;
use crate::tensor::Tensor;

/// How many calibration samples each layer is tried on by itself.
const SAMPLES_PER_LAYER: usize = 6;

pub(super) struct Choice {
    /// Every layer's position. The first `floats` of them stay in floats, and are in the order of their harm.
    pub layers: Vec<usize>,
    pub floats: usize,
    pub comparison: Comparison,
    /// How the answers were with every layer in int8, if that was not good enough.
    pub rejected: Option<Comparison>,
}

pub(super) fn choose(calibrated: &Calibrated, reference: &Reference, calls: &Calls) -> Result<Choice> {
    let (count, settings) = (calibrated.layers().len(), reference.settings);
    let compare = |chosen: &[usize]| {
        let candidate = float_graph::load(calibrated.with_int8(chosen), settings.threads)?;
        let what = format!("trying {} of {count} layers in int8", chosen.len());
        reference.compare(&candidate, &what, chosen.len() < count)
    };
    let passes = |found: &Comparison| found.agreement.reaches(settings.min_agreement);

    let layers: Vec<_> = (0..count).collect();
    let all_layers = compare(&layers)?;
    if passes(&all_layers) {
        return Ok(Choice { layers, floats: 0, comparison: all_layers, rejected: None });
    }
    // A bisection between a number of float layers that is too few and one that is enough.
    let (layers, mut too_few, mut enough, mut best) =
        (by_harm(calibrated, reference, calls)?, 0, count, None);
    while enough - too_few > 1 {
        let floats = usize::midpoint(too_few, enough);
        match compare(&layers[floats..])? {
            found if passes(&found) => (enough, best) = (floats, Some(found)),
            _ => too_few = floats,
        }
    }
    match best {
        Some(comparison) => Ok(Choice { layers, floats: enough, comparison, rejected: Some(all_layers) }),
        None => Err(QuantizeError::Disagrees { min_agreement: settings.min_agreement, all_layers }),
    }
}

/// The layers' positions, first the one that changes the graph's outputs most when it alone is in int8.
fn by_harm(calibrated: &Calibrated, reference: &Reference, calls: &Calls) -> Result<Vec<usize>> {
    let inputs = calls.iter().take(SAMPLES_PER_LAYER).collect::<Result<Vec<_>>>()?;
    let outputs = |model: &Model| -> Result<Vec<Tensor>> {
        let each = inputs.iter().map(|inputs| model.network().run(inputs, &Run::for_load()));
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    };
    let (expected, count, mut harms) = (outputs(reference.model)?, calibrated.layers().len(), Vec::new());
    for layer in progress::stage("finding the most sensitive layers", Some(count)).wrap_iter(0..count) {
        let got = outputs(&float_graph::load(calibrated.with_int8(&[layer]), reference.settings.threads)?)?;
        let harm =
            |(old, new): (&Tensor, &Tensor)| relative_error(old, new).unwrap_or(u8::from(old != new).into());
        harms.push(expected.iter().zip(&got).map(harm).sum::<f64>());
    }
    let mut layers: Vec<_> = (0..count).collect();
    layers.sort_by(|&a, &b| harms[b].total_cmp(&harms[a]));
    Ok(layers)
}
