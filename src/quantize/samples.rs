//! Chooses the samples to calibrate on, and others to judge the result by.

use std::collections::BTreeMap;
use std::path::Path;

use super::spool::{self, Spool, Spooled};
use super::{QuantizeError, Result, progress, sources};
use crate::model::Model;
use crate::tensor::Tensor;

/// One sample in this many is for calibration.
const CALIBRATION_PART: usize = 4;
/// Ranges hardly change with more.
const MOST_FOR_CALIBRATION: usize = 256;
const FEWEST_HELD_OUT: usize = 24;
pub const MOST_HELD_OUT: usize = 1000;

pub(super) struct Samples {
    spool: Spool,
    /// In an order that has nothing to do with the source's.
    chosen: Vec<Sample>,
    pub found: usize,
}

pub(super) struct Sample {
    pub name: String,
    inputs: Vec<Spooled>,
}

impl Samples {
    /// Keeps those with the lowest checksums. That is a random choice which is the same at every run, and a
    /// repeated sample is kept once, so it cannot be both calibrated on and judged by.
    pub fn choose(source: &Path, model: &Model, min_agreement: f64) -> Result<Self> {
        let (mut spool, mut chosen) = (Spool::new()?, BTreeMap::new());
        let bar = progress::stage("reading the samples", None);
        sources::read(source, model, &mut |name, inputs| {
            bar.inc(1);
            let checksum = checksum(&inputs);
            let is_full = chosen.len() == MOST_FOR_CALIBRATION + MOST_HELD_OUT;
            let is_wanted = !is_full || chosen.last_key_value().is_some_and(|(&last, _)| checksum < last);
            if is_wanted && !chosen.contains_key(&checksum) {
                if is_full {
                    chosen.pop_last();
                }
                chosen.insert(checksum, Sample { name, inputs: spool.write(&inputs)? });
            }
            Ok(())
        })?;
        let (found, needed) = (chosen.len(), needed(min_agreement));
        if found < needed {
            return Err(QuantizeError::TooFewSamples { found, needed, min_agreement });
        }
        Ok(Self { spool, chosen: chosen.into_values().collect(), found: bar.position() as usize })
    }

    pub fn for_calibration(&self) -> &[Sample] {
        &self.chosen[..calibration_count(self.chosen.len())]
    }

    pub fn held_out(&self) -> &[Sample] {
        &self.chosen[calibration_count(self.chosen.len())..]
    }

    pub fn inputs(&self, sample: &Sample) -> Result<Vec<Tensor>> {
        Ok(self.spool.read(&sample.inputs)?)
    }
}

fn checksum(inputs: &[Tensor]) -> u32 {
    let checksum = inputs.iter().flat_map(spool::pieces).fold(0, crc32c::crc32c_append);
    // Similar samples have related checksums. A generator's first number is spread evenly.
    fastrand::Rng::with_seed(checksum.into()).u32(..)
}

fn calibration_count(samples: usize) -> usize {
    (samples / CALIBRATION_PART).min(MOST_FOR_CALIBRATION)
}

/// So many must be held out that a model which is wrong too often can be expected to be wrong on one of them.
fn needed(min_agreement: f64) -> usize {
    let held_out = ((1.0 - min_agreement).recip().round() as usize).clamp(FEWEST_HELD_OUT, MOST_HELD_OUT);
    (held_out..).find(|&all| all - calibration_count(all) >= held_out).unwrap_or(usize::MAX)
}
