//! Pillow's and OpenCV's resizes. Pillow averages all the pixels that a new one covers. OpenCV reads only
//! the few nearest to its centre, so the two can differ by half the range of levels.

use std::ops::Range;

use bytemuck::Pod;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3, U16, U16x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::pixels::{Pixels, Samples};
use crate::contract::Interpolation;

/// One axis of a resize. Only the part that a crop keeps is computed.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The whole axis's new length.
    pub length: usize,
    /// The part of that to compute. It is not empty.
    pub kept: Range<usize>,
}

/// Which axis Pillow's filters take first. Levels are clipped between the two, so at a sharp edge the order
/// changes them by tens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    /// The width, unless the height shrinks much more. This is Pillow's since its release 13.
    #[default]
    Pillow,
    /// Always the width, which is how torchvision resizes a tensor.
    WidthFirst,
}

impl Pixels {
    /// The most memory that [`Self::resize`] takes.
    pub fn bytes_to_resize(&self, x: &Span, y: &Span) -> usize {
        let between = (x.kept.len() * self.height).max(self.width * y.kept.len());
        self.channels * (2 * between + 6 * x.kept.len() * y.kept.len())
    }

    /// Rows of pixels with the same channels, and levels from 0 to 255.
    pub fn resize(&self, filter: Interpolation, order: Order, x: &Span, y: &Span) -> Vec<f32> {
        let convolution = match filter {
            Interpolation::PillowBilinear => Some((FilterType::Bilinear, order)),
            Interpolation::PillowBicubic => Some((FilterType::CatmullRom, order)),
            Interpolation::PillowLanczos => Some((FilterType::Lanczos3, order)),
            _ => None,
        };
        let mut levels = match (&self.samples, convolution, self.channels) {
            (Samples::Eight(samples), Some(how), 1) => self.convolve::<U8, _>(samples, how, x, y),
            (Samples::Eight(samples), Some(how), _) => self.convolve::<U8x3, _>(samples, how, x, y),
            (Samples::Sixteen(samples), Some(how), 1) => self.convolve::<U16, _>(samples, how, x, y),
            (Samples::Sixteen(samples), Some(how), _) => self.convolve::<U16x3, _>(samples, how, x, y),
            (Samples::Eight(samples), None, _) if filter == Interpolation::OpencvBilinear => {
                self.bilinear_in_integers(samples, x, y)
            }
            (Samples::Eight(samples), None, _) => self.interpolate(samples, u8::MAX, filter, x, y),
            (Samples::Sixteen(samples), None, _) => self.interpolate(samples, u16::MAX, filter, x, y),
        };
        if matches!(self.samples, Samples::Sixteen(_)) {
            levels.iter_mut().for_each(|level| *level /= 257.0);
        }
        levels
    }

    /// The library has an order of its own, so it is called once for each axis.
    fn convolve<P: PixelTrait, T: Pod + Into<f32>>(
        &self,
        samples: &[T],
        (kind, order): (FilterType, Order),
        x: &Span,
        y: &Span,
    ) -> Vec<f32> {
        /// How far the widest filter, Lanczos, reads from a pixel's centre.
        const REACH: f64 = 3.0;
        let (across, down) = (source_bounds(x, self.width), source_bounds(y, self.height));
        let (new_width, new_height) = (x.kept.len(), y.kept.len());
        let whole = |length: usize| (0.0, length as f64);
        // Resizes what lies between these bounds of `from`, whose rows have `width` pixels.
        let pass = |from: &[T], width: usize, bounds: [(f64, f64); 2], size: [usize; 2]| {
            let [(left, right), (top, bottom)] = bounds;
            let height = from.len() / self.channels / width;
            let mut to = vec![T::zeroed(); size[0] * size[1] * self.channels];
            let source =
                TypedImageRef::<P>::from_buffer(width as u32, height as u32, bytemuck::cast_slice(from));
            let target = TypedImage::<P>::from_buffer(
                size[0] as u32,
                size[1] as u32,
                bytemuck::cast_slice_mut(&mut to),
            );
            let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(kind));
            Resizer::new()
                .resize_typed(
                    &source.expect("the samples are whole rows"),
                    &mut target.expect("it was made for this size"),
                    &options.crop(left, top, right - left, bottom - top),
                )
                .expect("the bounds lie within the picture");
            to
        };
        let height_shrinks_more =
            self.height.saturating_sub(y.length) > 2 * self.width.saturating_sub(x.length);
        let resized = if order == Order::Pillow && height_shrinks_more {
            let lowered = pass(samples, self.width, [whole(self.width), down], [self.width, new_height]);
            pass(&lowered, self.width, [across, whole(new_height)], [new_width, new_height])
        } else {
            let margin = REACH * (self.height as f64 / y.length as f64).max(1.0) + 1.0;
            let rows = (down.0 - margin) as usize..self.height.min((down.1 + margin).ceil() as usize);
            let needed =
                &samples[rows.start * self.width * self.channels..rows.end * self.width * self.channels];
            let narrowed = pass(needed, self.width, [across, whole(rows.len())], [new_width, rows.len()]);
            let down = (down.0 - rows.start as f64, down.1 - rows.start as f64);
            pass(&narrowed, new_width, [whole(new_width), down], [new_width, new_height])
        };
        resized.into_iter().map(Into::into).collect()
    }

    /// The resize of most detectors, with OpenCV's own rounding. One level can move a quantized model's boxes.
    fn bilinear_in_integers(&self, samples: &[u8], x: &Span, y: &Span) -> Vec<f32> {
        // Each kept pixel's two neighbours in the source, with their shares in 2,048ths.
        let neighbours = |source: usize, span: &Span| -> Vec<[(usize, i32); 2]> {
            let step = 1.0 / (span.length as f64 / source as f64);
            let of_pixel = |pixel: usize| {
                let centre = ((pixel as f64 + 0.5) * step - 0.5) as f32;
                let (first, share) = (centre.floor(), centre - centre.floor());
                [(first, 1.0 - share), (first + 1.0, share)].map(|(at, share)| {
                    ((at as usize).min(source - 1), (share * 2048.0).round_ties_even() as i32)
                })
            };
            span.kept.clone().map(of_pixel).collect()
        };
        let (columns, channels) = (neighbours(self.width, x), self.channels);
        let mut levels = Vec::with_capacity(columns.len() * y.kept.len() * channels);
        for rows in neighbours(self.height, y) {
            let rows = rows.map(|(row, share)| (&samples[row * self.width * channels..], share));
            for &[(left, left_share), (right, right_share)] in &columns {
                levels.extend((0..channels).map(|channel| {
                    let part = |(row, share): (&[u8], i32)| {
                        let level = |column: usize| i32::from(row[column * channels + channel]);
                        (share * ((level(left) * left_share + level(right) * right_share) >> 4)) >> 16
                    };
                    ((part(rows[0]) + part(rows[1]) + 2) >> 2) as f32
                }));
            }
        }
        levels
    }

    fn interpolate<T: Copy + Into<f32>>(
        &self,
        samples: &[T],
        brightest: T,
        filter: Interpolation,
        x: &Span,
        y: &Span,
    ) -> Vec<f32> {
        let shrinks = x.length <= self.width && y.length <= self.height;
        let (columns, rows) = (taps(filter, self.width, x, shrinks), taps(filter, self.height, y, shrinks));
        let stride = self.width * self.channels;
        let mut blended = vec![0.0; stride];
        let mut levels = Vec::with_capacity(columns.len() * rows.len() * self.channels);
        for row_taps in &rows {
            blended.fill(0.0);
            for &(row, weight) in row_taps {
                for (sum, &sample) in blended.iter_mut().zip(&samples[row * stride..]) {
                    *sum += weight * sample.into();
                }
            }
            for column_taps in &columns {
                for channel in 0..self.channels {
                    let part = |&(column, weight): &Tap| weight * blended[column * self.channels + channel];
                    let level: f32 = column_taps.iter().map(part).sum();
                    // The cast rounds down, and turns a negative level into 0.
                    levels.push(f32::from((level.min(brightest.into()) + 0.5) as u16));
                }
            }
        }
        levels
    }
}

/// Where the kept part begins and ends on an axis of `source` pixels. Both are multiples of a power of two,
/// so that no later sum is rounded to beyond the picture's edge.
fn source_bounds(span: &Span, source: usize) -> (f64, f64) {
    const GRID: f64 = (1u64 << 32) as f64;
    let at = |position: usize| (position as f64 * source as f64 / span.length as f64 * GRID).round() / GRID;
    (at(span.kept.start), at(span.kept.end))
}

/// A source pixel, and its share in a new one.
type Tap = (usize, f32);

/// The taps of each kept pixel. `shrinks` says that neither axis grows.
fn taps(filter: Interpolation, source: usize, span: &Span, shrinks: bool) -> Vec<Vec<Tap>> {
    // Each library's own arithmetic, since its rounding decides which of two pixels is the nearest.
    let growth = span.length as f64 / source as f64;
    let step = if filter == Interpolation::PillowNearest {
        source as f64 / span.length as f64
    } else {
        1.0 / growth
    };
    let tap = |position: f64, weight: f64| ((position as usize).min(source - 1), weight as f32);
    if filter == Interpolation::PillowNearest {
        let centres = std::iter::successors(Some(step / 2.0), |centre| Some(centre + step));
        return centres
            .take(span.kept.end)
            .skip(span.kept.start)
            .map(|centre| vec![tap(centre, 1.0)])
            .collect();
    }
    let of_pixel = |pixel: f64| {
        let (start, centre) = (pixel * step, (pixel + 0.5) * step - 0.5);
        let between = |first: f64, share: f64| vec![tap(first, 1.0 - share), tap(first + 1.0, share)];
        match filter {
            Interpolation::OpencvBilinear => between(centre.floor(), centre - centre.floor()),
            Interpolation::OpencvBicubic => {
                let positions = [-1.0, 0.0, 1.0, 2.0].map(|offset| centre.floor() + offset);
                positions.map(|position| tap(position, cubic((position - centre).abs()))).into()
            }
            Interpolation::OpencvArea if shrinks => {
                let covered =
                    (start as usize..(start + step).ceil() as usize).map(|position| position as f64);
                let overlap = |position: f64| (position + 1.0).min(start + step) - position.max(start);
                covered.map(|position| tap(position, overlap(position) / step)).collect()
            }
            Interpolation::OpencvArea => {
                between(start.floor(), (pixel + 1.0 - (start.floor() + 1.0) * growth).max(0.0).fract())
            }
            _ => vec![tap(start, 1.0)],
        }
    };
    span.kept.clone().map(|pixel| of_pixel(pixel as f64)).collect()
}

/// Keys' cubic kernel, with OpenCV's choice of its parameter.
fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    if distance <= 1.0 {
        ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0
    } else {
        A * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}
