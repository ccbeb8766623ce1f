//! The two features that TensorFlow's speech models begin with.

use std::f64::consts::PI;

use super::index::gather;
use super::shape::{as_scalar, expand_axes, extent, permute, range};
use super::spectral::{magnitude, rfft, squared_magnitude};
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};

/// Far more than speech needs, and a bound on what a damaged file can make us allocate.
const MAX_WINDOW: usize = 1 << 16;
const MAX_BANDS: usize = 512;

/// From [samples, channels] to [channels, frames, frequencies], through a periodic Hann window.
pub fn spectrogram(b: &mut Builder, sound: Value, window: usize, stride: usize, squared: bool) -> Lowered {
    if !(2..=MAX_WINDOW).contains(&window) || stride == 0 {
        unsupported!("a window of {window} and a stride of {stride}");
    }
    let samples = extent(b, sound, 0)?;
    let (samples, [zero, step]) = (as_scalar(b, samples)?, [0, stride as i64].map(|n| b.int(n)));
    let limit = b.op_scalar("Sub", samples, window as f64 - 1.0)?;
    let starts = range(b, zero, limit, step)?;
    let (starts, offsets) = (expand_axes(b, starts, &[1])?, b.ints(&(0..window as i64).collect::<Vec<_>>()));
    let (positions, channels) = (b.op("Add", &[starts, offsets])?, permute(b, sound, &[1, 0])?);
    let hann = b.tabulate(vec![window], |i| (PI * i as f64 / window as f64).sin().powi(2) as f32)?;
    let frames = [gather(b, channels, positions, 1, 0)?, hann];
    let frames = b.op("Mul", &frames)?;
    let spectrum = rfft(b, frames, &[window.next_power_of_two() as i64])?;
    if squared { squared_magnitude(b, spectrum) } else { magnitude(b, spectrum) }
}

pub struct Cepstrum {
    /// In hertz, like `lowest` and `highest`.
    pub sample_rate: f64,
    pub lowest: f64,
    pub highest: f64,
    pub bands: usize,
    pub coefficients: usize,
}

/// Mel-frequency cepstral coefficients of a spectrogram of squared magnitudes.
pub fn mfcc(b: &mut Builder, power: Value, cepstrum: &Cepstrum) -> Lowered {
    let &Cepstrum { sample_rate, lowest, highest, bands, coefficients } = cepstrum;
    let Some(bins @ 2..=MAX_WINDOW) = b.dim(power, -1) else { unsupported!("a spectrum of no fixed length") };
    let is_range = 0.0 <= lowest && lowest < highest && highest <= sample_rate / 2.0;
    if !is_range || !(1..=bands).contains(&coefficients) || bands > MAX_BANDS {
        invalid!("its frequencies or its numbers of bands and coefficients do not fit together");
    }
    let mel = |hertz: f64| (hertz / 700.0).ln_1p();
    let (bin_width, spacing) =
        (sample_rate / 2.0 / (bins - 1) as f64, (mel(highest) - mel(lowest)) / (bands + 1) as f64);
    let used = (1.5 + lowest / bin_width) as usize..=(highest / bin_width) as usize;
    let triangles = table(b, [bins, bands], |bin, band| {
        let distance = (mel(bin as f64 * bin_width) - mel(lowest)) / spacing - (band + 1) as f64;
        if used.contains(&bin) { (1.0 - distance.abs()).max(0.0) } else { 0.0 }
    })?;
    let cosines = table(b, [bands, coefficients], |band, coefficient| {
        (2.0 / bands as f64).sqrt() * (PI * coefficient as f64 * (band as f64 + 0.5) / bands as f64).cos()
    })?;
    let magnitudes = b.op("Sqrt", &[power])?;
    let energies = b.op("MatMul", &[magnitudes, triangles])?;
    let energies = b.op_scalar("Max", energies, 1e-12)?;
    let levels = b.op("Log", &[energies])?;
    b.op("MatMul", &[levels, cosines])
}

fn table(b: &mut Builder, [rows, columns]: [usize; 2], each: impl Fn(usize, usize) -> f64) -> Lowered {
    b.tabulate(vec![rows, columns], |i| each(i / columns, i % columns) as f32)
}
