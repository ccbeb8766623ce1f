//! One float convolution with its channels last, on AVX-512.

use std::arch::x86_64::{
    __m512, __mmask16, _mm512_add_ps, _mm512_fmadd_ps, _mm512_load_ps, _mm512_loadu_ps,
    _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps, _mm512_max_ps, _mm512_min_ps, _mm512_set1_ps,
};
use std::array;
use std::ops::Range;

pub(super) const LANES: usize = 16;
/// The sums of this many pixels and vectors of channels stay in registers, beside their weights.
const TILE_PIXELS: usize = 7;
const PANEL_VECTORS: usize = 3;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Vector([f32; LANES]);

impl Vector {
    pub(super) fn floats(vectors: &mut [Self]) -> &mut [f32] {
        // SAFETY: a vector is its floats, with no padding.
        unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), vectors.len() * LANES) }
    }

    #[target_feature(enable = "avx512f")]
    fn load(&self) -> __m512 {
        // SAFETY: the type has the register's size and alignment.
        unsafe { _mm512_load_ps(self.0.as_ptr()) }
    }
}

/// How the kernel moves along the height or the width.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    pub(super) fn padded(self, extent: usize) -> usize {
        self.before + extent + self.after
    }

    pub(super) fn output(self, extent: usize) -> Option<usize> {
        Some(self.padded(extent).checked_sub(self.kernel)? / self.stride + 1)
    }

    /// How much of the padded input this many outputs read. There must be one at least.
    pub(super) fn reach(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.kernel
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub down: Axis,
    pub across: Axis,
    pub inputs: usize,
    pub outputs: usize,
    /// Each output channel reads only the input channel of the same number.
    pub depthwise: bool,
}

impl Shape {
    fn inputs_of_a_filter(self) -> usize {
        if self.depthwise { 1 } else { self.inputs }
    }

    fn terms(self) -> usize {
        self.down.kernel * self.across.kernel * self.inputs_of_a_filter()
    }

    /// The output's vectors of channels, in nearly equal groups.
    fn panels(self) -> impl Iterator<Item = Range<usize>> {
        let vectors = self.outputs.div_ceil(LANES);
        let count = vectors.div_ceil(PANEL_VECTORS);
        (0..count).map(move |index| vectors * index / count..vectors * (index + 1) / count)
    }
}

/// Some rows of an image. Each starts `pitch` floats after the last.
pub(super) struct Rows<T> {
    pub floats: T,
    pub pitch: usize,
}

pub(super) struct Layer {
    shape: Shape,
    /// By panel, kernel row, kernel column, input channel and vector.
    weights: Vec<Vector>,
    bias: Vec<Vector>,
    /// What the results are clipped to.
    pub limits: [f32; 2],
}

impl Layer {
    pub(super) const UNLIMITED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

    /// `weights` are in ONNX's order. None if their number is wrong, or the processor lacks AVX-512.
    pub(super) fn new(shape: Shape, weights: &[f32], bias: &[f32]) -> Option<Self> {
        let (terms, inputs) = (shape.terms(), shape.inputs_of_a_filter());
        let fits = terms.checked_mul(shape.outputs) == Some(weights.len())
            && bias.len() == shape.outputs
            && (!shape.depthwise || shape.inputs == shape.outputs);
        if !fits || weights.is_empty() || !is_x86_feature_detected!("avx512f") {
            return None;
        }
        let gather = |values: &[f32], vector: usize, step: usize, offset: usize| {
            let value = |lane| values.get((vector * LANES + lane) * step + offset);
            Vector(array::from_fn(|lane| value(lane).copied().unwrap_or_default()))
        };
        let vectors = shape.outputs.div_ceil(LANES);
        let mut packed = Vec::with_capacity(vectors * terms);
        for panel in shape.panels() {
            for term in 0..terms {
                let offset = term % inputs * (terms / inputs) + term / inputs;
                packed.extend(panel.clone().map(|vector| gather(weights, vector, terms, offset)));
            }
        }
        let bias = (0..vectors).map(|vector| gather(bias, vector, 1, 0)).collect();
        Some(Self { shape, weights: packed, bias, limits: Self::UNLIMITED })
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn weight_bytes(&self) -> usize {
        size_of_val(&self.weights[..])
    }

    /// Writes `height` rows of `width` pixels. `source` is padded already, and has `LANES` floats to spare
    /// at its end. `addend` is laid out as `target` is, and is added before the clip.
    pub(super) fn apply(
        &self,
        source: Rows<&[f32]>,
        target: Rows<&mut [f32]>,
        addend: Option<&[f32]>,
        [height, width]: [usize; 2],
    ) {
        let Shape { down, across, inputs, outputs, depthwise } = self.shape;
        let read = (down.reach(height) - 1) * source.pitch + across.reach(width) * inputs + LANES;
        let written = (height - 1) * target.pitch + width * outputs;
        assert!(read <= source.floats.len() && written <= target.floats.len());
        assert!(addend.is_none_or(|addend| written <= addend.len()));

        let mut pixels = Vec::with_capacity(height * width);
        for row in 0..height {
            pixels.extend((0..width).map(|column| Pixel {
                source: row * down.stride * source.pitch + column * across.stride * inputs,
                target: row * target.pitch + column * outputs,
            }));
        }
        let mut pass = Pass { layer: self, source, target: target.floats, addend };
        let mut compute = |tile: &[Pixel], panel: Range<usize>| {
            // SAFETY: `new` saw AVX-512, and the assertions above cover every pixel and panel.
            unsafe {
                match panel.len() {
                    1 => pass.tile::<1>(tile, panel.start),
                    2 => pass.tile::<2>(tile, panel.start),
                    _ => pass.tile::<PANEL_VECTORS>(tile, panel.start),
                }
            }
        };
        // The inner loop keeps in the cache whichever is read most often: pixels or weights.
        let panels: Vec<_> = self.shape.panels().collect();
        if depthwise {
            for tile in pixels.chunks(TILE_PIXELS) {
                panels.iter().for_each(|panel| compute(tile, panel.clone()));
            }
        } else {
            for panel in panels {
                pixels.chunks(TILE_PIXELS).for_each(|tile| compute(tile, panel.clone()));
            }
        }
    }
}

/// Where an output pixel's window starts, and where it goes.
struct Pixel {
    source: usize,
    target: usize,
}

struct Pass<'a> {
    layer: &'a Layer,
    source: Rows<&'a [f32]>,
    target: &'a mut [f32],
    addend: Option<&'a [f32]>,
}

impl Pass<'_> {
    /// Computes the `VECTORS` vectors of channels from `first` on.
    ///
    /// # Safety
    /// Those vectors are one of the layer's panels. Each pixel's window lies in the source with `LANES`
    /// floats to spare, and its channels lie in the target and the addend.
    #[target_feature(enable = "avx512f")]
    unsafe fn tile<const VECTORS: usize>(&mut self, pixels: &[Pixel], first: usize) {
        let Layer { shape, weights, bias, limits } = self.layer;
        // A short tile repeats its last pixel.
        let pixels: [&Pixel; TILE_PIXELS] = array::from_fn(|index| &pixels[index.min(pixels.len() - 1)]);
        let windows = pixels.map(|pixel| self.source.floats.as_ptr().wrapping_add(pixel.source));
        let weights = weights[first * shape.terms()..][..VECTORS * shape.terms()].as_chunks::<VECTORS>().0;
        let mut sums = [array::from_fn::<_, VECTORS, _>(|vector| bias[first + vector].load()); TILE_PIXELS];

        let terms_of_a_row = shape.across.kernel * shape.inputs_of_a_filter();
        for row in 0..shape.down.kernel {
            let start = row * self.source.pitch;
            let terms = weights[row * terms_of_a_row..][..terms_of_a_row].iter().enumerate();
            if shape.depthwise {
                for (column, weights) in terms {
                    for (vector, weight) in weights.iter().enumerate() {
                        let offset = start + column * shape.inputs + (first + vector) * LANES;
                        for (sums, window) in sums.iter_mut().zip(windows) {
                            // SAFETY: this starts in the window, and ends within the floats to spare.
                            let values = unsafe { _mm512_loadu_ps(window.add(offset)) };
                            sums[vector] = _mm512_fmadd_ps(values, weight.load(), sums[vector]);
                        }
                    }
                }
            } else {
                for (term, weights) in terms {
                    for (sums, window) in sums.iter_mut().zip(windows) {
                        // SAFETY: a row of the window is that many floats long.
                        let value = _mm512_set1_ps(unsafe { *window.add(start + term) });
                        for (sum, weight) in sums.iter_mut().zip(weights) {
                            *sum = _mm512_fmadd_ps(value, weight.load(), *sum);
                        }
                    }
                }
            }
        }

        let (low, high) = (_mm512_set1_ps(limits[0]), _mm512_set1_ps(limits[1]));
        let (target, addend) = (self.target.as_mut_ptr(), self.addend.map(<[f32]>::as_ptr));
        for vector in 0..VECTORS {
            let channel = (first + vector) * LANES;
            let mask = __mmask16::MAX >> (channel + LANES).saturating_sub(shape.outputs);
            for (sums, pixel) in sums.iter().zip(pixels) {
                let (mut sum, at) = (sums[vector], pixel.target + channel);
                // SAFETY: the mask leaves out what lies past the pixel's last channel.
                unsafe {
                    if let Some(addend) = addend {
                        sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, addend.add(at)));
                    }
                    // With the sum as their second operand, these pass a NaN on.
                    _mm512_mask_storeu_ps(target.add(at), mask, _mm512_min_ps(high, _mm512_max_ps(low, sum)));
                }
            }
        }
    }
}
