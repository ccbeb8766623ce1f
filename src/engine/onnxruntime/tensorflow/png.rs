//! A decoded PNG in the channels and type that a model asks for, as libpng converts it for TensorFlow.

use super::arguments::{reserve, shaped};
use super::pictures::refused;
use crate::picture::Encoded;
use crate::tensor::{Data, DataType, Tensor};

/// Places in the file, whose first chunk is always its header.
const BIT_DEPTH: usize = 24;
const COLOUR_TYPE: usize = 25;

pub(super) fn decode(file: &[u8], channels: usize, datatype: DataType) -> ort::Result<Tensor> {
    let encoded = Encoded::open(file).map_err(refused)?;
    reserve(1, encoded.bytes_to_decode())?;
    let picture = encoded.decode_as_stored().map_err(refused)?;
    let stored = usize::from(picture.color().channel_count());
    let bit_depth = u32::from(file[BIT_DEPTH]);
    // A transparent colour makes a channel of its own only in a palette.
    let channels = match (channels, file[COLOUR_TYPE]) {
        (0, 0) => 1,
        (0, 2) => 3,
        (0, _) => stored,
        _ => channels,
    };
    let shape = [picture.height() as usize, picture.width() as usize, channels];
    reserve(shape.iter().product(), datatype.width().unwrap_or(1))?;
    let conversion = Conversion { shape, stored, bit_depth, gamma: gamma(file) };
    let (bytes, is_deep) = (picture.as_bytes(), bit_depth == 16);
    let sixteen_bits = |level: u16| if is_deep { level } else { level * 257 };
    match datatype {
        DataType::U8 => conversion.apply(bytes, |level| (sixteen_bits(level) >> 8) as u8),
        DataType::U16 => conversion.apply(bytes, sixteen_bits),
        _ => conversion.apply(bytes, |level| f32::from(sixteen_bits(level)) * (1.0 / 65535.0)),
    }
}

struct Conversion {
    shape: [usize; 3],
    /// The decoded picture's channels.
    stored: usize,
    bit_depth: u32,
    gamma: Option<f64>,
}

impl Conversion {
    fn apply<T>(&self, bytes: &[u8], cast: impl Fn(u16) -> T) -> ort::Result<Tensor>
    where
        Data: From<Vec<T>>,
    {
        let mut levels = Vec::with_capacity(self.shape.iter().product());
        let width = if self.bit_depth == 16 { 2 } else { 1 };
        for pixel in bytes.chunks_exact(self.stored * width) {
            let level = |channel: usize| match width {
                1 => pixel[channel].into(),
                _ => u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]),
            };
            let colour = if self.stored < 3 { [level(0); 3] } else { [0, 1, 2].map(level) };
            match self.shape[2] {
                1 | 2 => levels.push(cast(self.grey(colour))),
                _ => levels.extend(colour.map(&cast)),
            }
            if self.shape[2].is_multiple_of(2) {
                // TensorFlow's opaque is the highest level of the file's own depth, even where that is 1.
                let opaque = u16::MAX >> (16 - self.bit_depth);
                levels.push(cast(if self.stored.is_multiple_of(2) {
                    level(self.stored - 1)
                } else {
                    opaque
                }));
            }
        }
        shaped(&self.shape, levels)
    }

    /// Mixes in linear light if the file states a gamma.
    fn grey(&self, colour: [u16; 3]) -> u16 {
        /// The shares of red, green and blue, in 32,768ths.
        const SHARES: [u32; 3] = [9797, 19234, 3737];
        let mix = |colour: [u16; 3], rounding: u32| {
            let sum: u32 =
                colour.into_iter().zip(SHARES).map(|(level, share)| u32::from(level) * share).sum();
            ((sum + rounding) >> 15) as u16
        };
        let highest = if self.bit_depth == 16 { 65535.0 } else { 255.0 };
        let raise =
            |level: u16, power: f64| (highest * (f64::from(level) / highest).powf(power)).round() as u16;
        match self.gamma {
            _ if colour == [colour[0]; 3] => colour[0],
            Some(gamma) => raise(mix(colour.map(|level| raise(level, 1.0 / gamma)), 1 << 14), gamma),
            None => mix(colour, if self.bit_depth == 16 { 1 << 14 } else { 0 }),
        }
    }
}

/// The file's gamma, unless it states none or one that is close to 1.
fn gamma(file: &[u8]) -> Option<f64> {
    const SRGB: u32 = 45_455;
    let (mut rest, mut stated) = (file.get(8..)?, None);
    loop {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        match rest.split_off(..length + 12)?[4..].split_at(4) {
            (b"sRGB", _) => stated = Some(SRGB),
            (b"gAMA", content) => stated = stated.or(Some(u32::from_be_bytes(*content.first_chunk()?))),
            (b"IDAT", _) => break,
            _ => {}
        }
    }
    stated.map(|stated| f64::from(stated) / 1e5).filter(|&gamma| gamma > 0.0 && (gamma - 1.0).abs() > 0.05)
}
