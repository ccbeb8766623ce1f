//! Fourier transforms, the complex numbers that they make, and speech features.

use super::Family;
use super::Lowering::{Held, Items, Real};
use crate::convert::graph::{Builder, LowerError, Lowered, Value, invalid};
use crate::convert::lower::audio::{self, Cepstrum};
use crate::convert::lower::spectral::{magnitude, rfft};
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::session::Session;

pub const OPERATORS: Family = &[
    ("COMPLEX_ABS", Held(|b, op| magnitude(b, parts(op)?))),
    ("IMAG", Held(|_, op| Ok(parts(op)?[1]))),
    ("REAL", Held(|_, op| Ok(parts(op)?[0]))),
    ("RFFT2D", Items(rfft_2d)),
];
pub const CUSTOM: Family = &[("AudioSpectrogram", Real(spectrogram)), ("Mfcc", Real(mfcc))];

fn parts(op: &Op) -> Lowered<[Value; 2]> {
    match op.operand(0)?.item {
        Item::Complex(parts) => Ok(parts),
        Item::Blocked => Err(LowerError::Blocked),
        _ => invalid!("its input is not complex"),
    }
}

fn rfft_2d(b: &mut Builder, _: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let [x, lengths] = op.inputs()?;
    let lengths @ [_, _] = &b.known_ints(lengths, "lengths")?[..] else { invalid!("it needs two lengths") };
    Ok(vec![Item::Complex(rfft(b, x, lengths)?)])
}

fn spectrogram(b: &mut Builder, op: &Op) -> Lowered {
    let attributes = op.attributes("magnitude_squared stride window_size")?;
    let squared = attributes.number_or("magnitude_squared", 0.0)? != 0.0;
    audio::spectrogram(
        b,
        op.input(0)?,
        attributes.count("window_size")?,
        attributes.count("stride")?,
        squared,
    )
}

fn mfcc(b: &mut Builder, op: &Op) -> Lowered {
    let attributes = op.attributes(
        "dct_coefficient_count filterbank_channel_count lower_frequency_limit upper_frequency_limit",
    )?;
    let cepstrum = Cepstrum {
        sample_rate: b.known_int(op.input(1)?, "a sample rate")? as f64,
        // LiteRT reads these as whole numbers.
        lowest: attributes.number("lower_frequency_limit")?.trunc(),
        highest: attributes.number("upper_frequency_limit")?.trunc(),
        bands: attributes.count("filterbank_channel_count")?,
        coefficients: attributes.count("dct_coefficient_count")?,
    };
    audio::mfcc(b, op.input(0)?, &cepstrum)
}
