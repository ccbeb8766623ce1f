//! A decoded picture with only the channels that a model reads.

use image::DynamicImage;

/// Rows of grey or RGB pixels. Sixteen bits are kept, since a 12-bit camera fills only 16 of 256 levels.
pub struct Pixels {
    pub width: usize,
    pub height: usize,
    /// 1 or 3.
    pub channels: usize,
    pub(super) samples: Samples,
}

pub(super) enum Samples {
    Eight(Vec<u8>),
    Sixteen(Vec<u16>),
}

impl Pixels {
    /// Drops alpha, and colour too if `to_grey` is set, as Pillow's `convert` does. Grey stays grey.
    pub fn new(picture: DynamicImage, to_grey: bool) -> Self {
        let (width, height) = (picture.width() as usize, picture.height() as usize);
        let stored = usize::from(picture.color().channel_count());
        let channels = if to_grey || stored < 3 { 1 } else { 3 };
        let eight = |samples| Samples::Eight(narrow(samples, stored, channels, |level| level as u8));
        let sixteen = |samples| Samples::Sixteen(narrow(samples, stored, channels, |level| level as u16));
        let samples = match picture {
            DynamicImage::ImageLuma8(buffer) => eight(buffer.into_raw()),
            DynamicImage::ImageLumaA8(buffer) => eight(buffer.into_raw()),
            DynamicImage::ImageRgb8(buffer) => eight(buffer.into_raw()),
            DynamicImage::ImageRgba8(buffer) => eight(buffer.into_raw()),
            DynamicImage::ImageLuma16(buffer) => sixteen(buffer.into_raw()),
            DynamicImage::ImageLumaA16(buffer) => sixteen(buffer.into_raw()),
            DynamicImage::ImageRgb16(buffer) => sixteen(buffer.into_raw()),
            DynamicImage::ImageRgba16(buffer) => sixteen(buffer.into_raw()),
            other => return Self::new(other.into_rgb16().into(), to_grey),
        };
        Self { width, height, channels, samples }
    }
}

/// Goes from `stored` channels to `kept` ones in place, so that a large picture is not held twice.
fn narrow<T: Copy + Into<u64>>(
    mut samples: Vec<T>,
    stored: usize,
    kept: usize,
    cast: fn(u64) -> T,
) -> Vec<T> {
    /// ITU-R 601's shares of red, green and blue, in 65,536ths.
    const LUMA: [u64; 3] = [19595, 38470, 7471];
    if stored == kept {
        return samples;
    }
    let count = samples.len() / stored;
    for pixel in 0..count {
        let from = pixel * stored;
        if stored >= 3 && kept == 1 {
            let sum: u64 = samples[from..].iter().zip(LUMA).map(|(&level, share)| level.into() * share).sum();
            samples[pixel] = cast((sum + 0x8000) >> 16);
        } else {
            for channel in 0..kept {
                samples[pixel * kept + channel] = samples[from + channel];
            }
        }
    }
    samples.truncate(count * kept);
    samples
}
