//! What `modelet quantize` prints.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::DecimalBytes;

use crate::model::agreement::percent;
use crate::onnx::TENSORFLOW_DOMAIN;
use crate::quantize::{Quantized, SampleCounts, Settings};

/// A smaller gain cannot be told from noise.
const LEAST_GAIN: f64 = 1.05;
const LAYERS_SHOWN: usize = 5;

/// Each pair is the float model's and then the int8 model's.
pub(super) struct Report<'a> {
    pub quantized: &'a Quantized,
    pub settings: Settings,
    pub sizes: [usize; 2],
    pub times: [Duration; 2],
    pub digest: String,
    /// The model and its check.
    pub written: [PathBuf; 2],
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Quantized { layer_count, float_layers, comparison, rejected, .. } = self.quantized;
        let SampleCounts { found, for_calibration, held_out } = self.quantized.samples;
        writeln!(
            f,
            "Samples:   {found}, of which {for_calibration} to calibrate on and {held_out} to compare on"
        )?;
        writeln!(f, "Layers:    {} of {layer_count} in int8", layer_count - float_layers.len())?;
        if !float_layers.is_empty() {
            let more = if float_layers.len() > LAYERS_SHOWN { " and more" } else { "" };
            writeln!(
                f,
                "In floats: {}{more}",
                float_layers[..float_layers.len().min(LAYERS_SHOWN)].join(", ")
            )?;
        }
        writeln!(f, "Agreement: {comparison}")?;
        let [before, after] = self.sizes.map(|size| DecimalBytes(size as u64));
        writeln!(f, "Size:      {before} before, {after} after")?;
        let ([before, after], threads) = (self.times, self.settings.threads);
        let (gain, cores) = (before.div_duration_f64(after), if threads == 1 { "core" } else { "cores" });
        writeln!(
            f,
            "Speed:     {before:.1?} before, {after:.1?} after: {gain:.2} times as fast on {threads} {cores}"
        )?;
        writeln!(f, "sha256:    {}", self.digest)?;
        writeln!(f, "Wrote {} and {}", self.written[0].display(), self.written[1].display())?;

        if gain < LEAST_GAIN {
            writeln!(f, "note: int8 is no faster on this machine")?;
        }
        if let Some(rejected) = rejected {
            let least = percent(self.settings.min_agreement);
            writeln!(
                f,
                "note: layers stay in floats because {least} must agree. With all in int8, {rejected}"
            )?;
        }
        if !self.quantized.is_standard {
            writeln!(
                f,
                "note: only modelet can serve it, since it has operators of the domain {TENSORFLOW_DOMAIN}"
            )?;
        }
        Ok(())
    }
}
