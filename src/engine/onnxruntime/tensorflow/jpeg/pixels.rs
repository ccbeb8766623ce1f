//! From each component's coefficients to rows of grey or RGB pixels, with libjpeg's rounding.

use std::ops::Range;

use super::transform::{Method, Transform};
use super::{Component, Jpeg, damaged};
use crate::picture::PictureError;

/// A part of the picture that is not empty.
pub(in super::super) struct Window {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

#[derive(Clone, Copy)]
enum Colours {
    Grey,
    Rgb,
    YCbCr,
    /// Adobe's programs store the amounts of ink inverted.
    Cmyk {
        is_inverted: bool,
    },
    Ycck,
}

impl Jpeg<'_> {
    fn colours(&self) -> Colours {
        let is_named_rgb = self.components.iter().map(|component| component.id).eq(*b"RGB");
        match (self.components.len(), self.adobe_transform) {
            (1, _) => Colours::Grey,
            (3, _) if self.is_jfif => Colours::YCbCr,
            (3, Some(0)) => Colours::Rgb,
            (3, None) if is_named_rgb => Colours::Rgb,
            (3, _) => Colours::YCbCr,
            (_, Some(1..)) => Colours::Ycck,
            (_, transform) => Colours::Cmyk { is_inverted: transform.is_some() },
        }
    }

    /// The pixels of `window`, with 1 or 3 `channels`, once every scan is read. Unless `is_smooth`, subsampled
    /// colours are just repeated.
    pub fn into_pixels(
        self,
        window: &Window,
        channels: usize,
        method: Method,
        is_smooth: bool,
    ) -> Result<Vec<u8>, PictureError> {
        let colours = self.colours();
        let planes = self.components.into_iter().map(|component| Plane::new(component, method));
        let planes = planes.collect::<Option<Vec<_>>>().ok_or_else(|| damaged("a channel has no scan"))?;
        let mut pixels = Vec::with_capacity(window.rows.len() * window.columns.len() * channels);
        let mut rows = [(); 4].map(|()| vec![0; window.columns.len()]);
        for y in window.rows.clone() {
            planes
                .iter()
                .zip(&mut rows)
                .for_each(|(plane, row)| plane.fill(row, y, &window.columns, is_smooth));
            for x in 0..window.columns.len() {
                let stored = rows.each_ref().map(|row| i32::from(row[x]));
                match (channels, colours) {
                    (1, Colours::Grey | Colours::YCbCr) => pixels.push(stored[0] as u8),
                    (1, _) => pixels.push(grey(rgb(colours, stored))),
                    _ => pixels.extend(rgb(colours, stored).map(|level| level as u8)),
                }
            }
        }
        Ok(pixels)
    }
}

fn rgb(colours: Colours, [a, b, c, black]: [i32; 4]) -> [i32; 3] {
    let from_ycbcr = || {
        let (blue, red) = (b - 128, c - 128);
        let differences = [91881 * red, -22554 * blue - 46802 * red, 116_130 * blue];
        differences.map(|difference| (a + ((difference + 0x8000) >> 16)).clamp(0, 255))
    };
    match colours {
        Colours::Grey => [a; 3],
        Colours::Rgb => [a, b, c],
        Colours::YCbCr => from_ycbcr(),
        Colours::Cmyk { is_inverted: true } => [a, b, c].map(|light| light * black / 255),
        Colours::Cmyk { is_inverted: false } => [a, b, c].map(|ink| (255 - ink) * (255 - black) / 255),
        Colours::Ycck => from_ycbcr().map(|ink| (255 - ink) * black / 255),
    }
}

fn grey([red, green, blue]: [i32; 3]) -> u8 {
    ((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16) as u8
}

/// One component's samples.
struct Plane {
    samples: Vec<u8>,
    stride: usize,
    component: Component,
}

impl Plane {
    fn new(mut component: Component, method: Method) -> Option<Self> {
        let (transform, blocks) =
            (Transform::new(method, component.quantization?), std::mem::take(&mut component.blocks));
        let (stride, mut samples) = (8 * component.blocks_per_row, vec![0; 64 * blocks.len()]);
        for (band, blocks) in samples.chunks_mut(8 * stride).zip(blocks.chunks(component.blocks_per_row)) {
            for (x, block) in blocks.iter().enumerate() {
                for (y, row) in transform.apply(block).iter().enumerate() {
                    band[y * stride + 8 * x..][..8].copy_from_slice(row);
                }
            }
        }
        Some(Self { samples, stride, component })
    }

    /// Gives each pixel of a row its sample. Where two pixels share one, smoothing gives each a quarter of the
    /// neighbour on its side.
    fn fill(&self, row: &mut [u8], y: usize, columns: &Range<usize>, is_smooth: bool) {
        let Component { subsampling: [across, down], size: [width, height], blocks_per_unit, .. } =
            self.component;
        let neighbour = |at: usize, first: usize, last: usize| {
            if at.is_multiple_of(2) { (at / 2).saturating_sub(1).max(first) } else { (at / 2 + 1).min(last) }
        };
        let [near, far] = [y / down, neighbour(y, 0, height - 1)].map(|y| &self.samples[y * self.stride..]);
        // libjpeg sees nothing right of a window, nor left of the unit in which it begins.
        let unit = 8 * blocks_per_unit[0];
        let (first, last) = (columns.start / across / unit * unit, (columns.end - 1) / across);
        let blend = |near: u16, far: u16| 3 * near + far;
        let vertical = |x: usize| blend(near[x].into(), far[x].into());
        for (pixel, x) in row.iter_mut().zip(columns.clone()) {
            let (own, side, is_odd) = (x / across, neighbour(x, first, last), (x % 2) as u16);
            *pixel = match (is_smooth, across, down) {
                (true, 2, 1) if width > 2 => (blend(near[own].into(), near[side].into()) + 1 + is_odd) >> 2,
                (true, 2, 2) if width > 2 => (blend(vertical(own), vertical(side)) + 8 - is_odd) >> 4,
                (true, 1, 2) => (vertical(own) + 1 + (y % 2) as u16) >> 2,
                _ => near[own].into(),
            } as u8;
        }
    }
}
