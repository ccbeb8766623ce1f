//! Real Fourier transforms, as audio models use them, and the complex numbers in between.

use std::f64::consts::TAU;

use super::Lowering::{Items, One};
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, unsupported};
use crate::convert::lower::audio::{self, Cepstrum};
use crate::convert::lower::elementwise::{Binary, binary};
use crate::convert::lower::shape::{count_to, expand_axes, squeeze};
use crate::convert::lower::slice::along;
use crate::convert::lower::{index, spectral};
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::{Session, know_rank};

pub const OPERATORS: Table = &[
    ("Angle ComplexAbs Imag Real", Items(part)),
    ("AudioSpectrogram", One(spectrogram)),
    (
        "Complex",
        Items(|s, b, op| {
            op.ignore(&["Tout"]);
            Ok(vec![Item::Complex(s.tensors(b, op.items()?.each_ref())?)])
        }),
    ),
    ("IRFFT", Items(inverse)),
    ("Mfcc", One(mfcc)),
    (
        "RFFT RFFT2D",
        Items(|s, b, op| {
            let [x, lengths] = op.items()?;
            let (x, lengths) = (s.tensor(b, x)?, lengths_of(s, b, op, lengths)?);
            Ok(vec![Item::Complex(spectral::rfft(b, x, &lengths)?)])
        }),
    ),
];

/// These only move the elements of their first input, so they can do each part of a complex one in turn.
pub const PART_BY_PART: &[&str] =
    &["ExpandDims", "Pad", "Reshape", "Slice", "Squeeze", "StridedSlice", "Transpose"];

fn parts(s: &mut Session, item: &Item) -> Lowered<[Value; 2]> {
    s.require([item])?;
    let Item::Complex(parts) = item else { invalid!("its input is not complex") };
    Ok(*parts)
}

fn part(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["Tout"]);
    let [real, imaginary] = parts(s, &op.items::<1>()?[0])?;
    Ok(vec![Item::Tensor(match op.operator() {
        "Real" => real,
        "Imag" => imaginary,
        "Angle" => binary(b, Binary::Atan2, imaginary, real)?,
        _ => spectral::magnitude(b, [real, imaginary])?,
    })])
}

fn lengths_of(s: &mut Session, b: &mut Builder, op: &Op, item: &Item) -> Lowered<Vec<i64>> {
    op.ignore(&["Treal", "Tcomplex"]);
    let lengths = s.tensor(b, item)?;
    b.known_ints(lengths, "a length")
}

/// A sum of two matrix products, since this operator set's DFT does not invert half a spectrum.
fn inverse(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    /// The engine then holds two matrices of 32 MiB.
    const MAX_LENGTH: i64 = 4096;
    let [x, length] = op.items()?;
    let (parts, &[n @ 1..=MAX_LENGTH]) = (parts(s, x)?, &lengths_of(s, b, op, length)?[..]) else {
        unsupported!("a length outside 1 to {MAX_LENGTH}")
    };
    let (bins, length) = (b.int(n / 2 + 1), b.int(n));
    let (bins, times) = (count_to(b, bins)?, count_to(b, length)?);
    let bins = expand_axes(b, bins, &[1])?;
    let steps = b.op("Mul", &[bins, times])?;
    let steps = b.op("Mod", &[steps, length])?;
    // All bins but the first and the middle one also stand for their mirror image.
    let weight = |bin| (if bin == 0 || 2 * bin == n { 1.0 } else { 2.0 }) / n as f32;
    let weights = b.floats(&(0..=n / 2).map(weight).collect::<Vec<_>>());

    let mut terms = Vec::new();
    for (part, phase) in parts.into_iter().zip([0.0, 0.25]) {
        let wave = (0..n).map(|step| (TAU * (step as f64 / n as f64 + phase)).cos() as f32);
        let (wave, part) = (b.floats(&wave.collect::<Vec<_>>()), along(b, part, -1, 0, n / 2 + 1)?);
        let weighted = b.op("Mul", &[part, weights])?;
        let factors = [expand_axes(b, weighted, &[0])?, index::gather(b, wave, steps, 0, 0)?];
        terms.push(b.op("MatMul", &factors)?);
    }
    let sum = b.op("Add", &terms)?;
    Ok(vec![Item::Tensor(squeeze(b, sum, &[0])?)])
}

fn spectrogram(b: &mut Builder, op: &Op) -> Lowered {
    let (window, stride) = (extent(op.int("window_size", None)?)?, extent(op.int("stride", None)?)?);
    let sound = op.input()?;
    know_rank(b, sound, 2);
    audio::spectrogram(b, sound, window, stride, op.flag("magnitude_squared", false)?)
}

fn mfcc(b: &mut Builder, op: &Op) -> Lowered {
    let [power, rate] = op.inputs()?;
    let cepstrum = Cepstrum {
        sample_rate: b.known_int(rate, "a sample rate")? as f64,
        lowest: op.float("lower_frequency_limit", 20.0)?.into(),
        highest: op.float("upper_frequency_limit", 4000.0)?.into(),
        bands: extent(op.int("filterbank_channel_count", 40)?)?,
        coefficients: extent(op.int("dct_coefficient_count", 13)?)?,
    };
    audio::mfcc(b, power, &cepstrum)
}
