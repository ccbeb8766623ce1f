//! Where a picture lies in a model's input, with each library's own rounding.

use crate::contract::Resize;
use crate::picture::Span;

/// Pairs are of x and y, or of width and height.
#[derive(Clone, Debug)]
pub(super) struct Geometry {
    pub resize: Resize,
    pub size: [usize; 2],
    pub crop_fraction: f64,
    pub rounds_crop_to_even: bool,
    /// A letterbox is padded only to a multiple of this, instead of to the whole size.
    pub stride: Option<usize>,
}

/// How one axis of a picture is scaled, and then cropped or padded.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Axis {
    /// The picture's own length.
    pub source: usize,
    pub span: Span,
    /// The padding before the picture.
    pub offset: usize,
    /// The input's length.
    pub input: usize,
}

impl Axis {
    /// From the input's pixels to the picture's.
    pub fn to_picture(&self, position: f32) -> f32 {
        let scaled = position - self.offset as f32 + self.span.kept.start as f32;
        (scaled * self.source as f32 / self.span.length as f32).clamp(0.0, self.source as f32)
    }
}

impl Geometry {
    pub fn place(&self, picture: [usize; 2]) -> [Axis; 2] {
        let before_crop = self.size.map(|side| (side as f64 / self.crop_fraction) as usize);
        let scaled = match self.resize {
            Resize::Stretch => before_crop,
            Resize::Crop if before_crop[0] == before_crop[1] => {
                let shortest = picture[0].min(picture[1]);
                picture.map(|side| before_crop[0] * side / shortest)
            }
            Resize::Crop => scale_by(f64::max, picture, before_crop),
            Resize::Letterbox => scale_by(f64::min, picture, self.size),
            Resize::Fit => fit(picture, self.size),
        };
        [0, 1].map(|axis| {
            let (length, side) = (scaled[axis].max(1), self.size[axis]);
            let input = match (self.resize, self.stride) {
                (Resize::Fit, _) => length,
                (Resize::Letterbox, Some(stride)) => length + side.saturating_sub(length) % stride,
                _ => side,
            };
            let half = length.saturating_sub(input) as f64 / 2.0;
            let start = (if self.rounds_crop_to_even { half.round_ties_even() } else { half }) as usize;
            let span = Span { length, kept: start..start + length.min(input) };
            Axis { source: picture[axis], span, offset: input.saturating_sub(length) / 2, input }
        })
    }
}

/// Scales both axes by the ratio that `choose` picks of the two.
fn scale_by(choose: fn(f64, f64) -> f64, picture: [usize; 2], size: [usize; 2]) -> [usize; 2] {
    let ratio = choose(size[0] as f64 / picture[0] as f64, size[1] as f64 / picture[1] as f64);
    picture.map(|side| (side as f64 * ratio).round_ties_even() as usize)
}

/// DETR's rule: the short side gets the shorter of the two lengths, unless the long side would pass the longer.
fn fit(picture: [usize; 2], size: [usize; 2]) -> [usize; 2] {
    let sorted = |[a, b]: [usize; 2]| (a.min(b) as f64, a.max(b) as f64);
    let ((short, long), (shortest, longest)) = (sorted(picture), sorted(size));
    let exact = if long / short * shortest > longest { longest * short / long } else { shortest };
    let rounded = exact.round_ties_even();
    // transformers leaves a picture as it is if its short side is right. A very thin one could be far too long.
    if rounded == short && long <= 2.0 * longest {
        return picture;
    }
    let (new_short, new_long) = (rounded as usize, (exact * long / short) as usize);
    if picture[0] < picture[1] { [new_short, new_long] } else { [new_long, new_short] }
}
