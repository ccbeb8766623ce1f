//! One float convolution with its channels last, on AVX-512.

use std::arch::x86_64::{
    __m512, __mmask16, _MM_HINT_T1, _mm_prefetch, _mm512_add_ps, _mm512_fmadd_ps, _mm512_load_ps,
    _mm512_loadu_ps, _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps, _mm512_max_ps, _mm512_min_ps,
    _mm512_set1_ps,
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

        let mut pixels = Vec::with_capacity(height * width + TILE_PIXELS);
        for row in 0..height {
            pixels.extend((0..width).map(|column| Pixel {
                source: row * down.stride * source.pitch + column * across.stride * inputs,
                target: row * target.pitch + column * outputs,
            }));
        }
        // A short tile repeats its last pixel.
        pixels.resize(pixels.len().next_multiple_of(TILE_PIXELS), pixels[pixels.len() - 1]);
        let tiles = pixels.as_chunks().0;

        let mut pass = Pass { layer: self, source, target: target.floats, addend };
        for panel in self.shape.panels() {
            let compute = match (panel.len(), depthwise) {
                (1, false) => Pass::panel::<1, false>,
                (2, false) => Pass::panel::<2, false>,
                (_, false) => Pass::panel::<PANEL_VECTORS, false>,
                (1, true) => Pass::panel::<1, true>,
                (2, true) => Pass::panel::<2, true>,
                (_, true) => Pass::panel::<PANEL_VECTORS, true>,
            };
            // SAFETY: `new` saw AVX-512, and the assertions above cover every pixel.
            unsafe { compute(&mut pass, tiles, panel.start) };
        }
    }
}

/// Where an output pixel's window starts, and where it goes.
#[derive(Clone, Copy)]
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
    /// Those vectors are one of the layer's panels, and `DEPTHWISE` is true of it. Each pixel's window lies
    /// in the source with `LANES` floats to spare, and its channels lie in the target and the addend.
    #[target_feature(enable = "avx512f")]
    unsafe fn panel<const VECTORS: usize, const DEPTHWISE: bool>(
        &mut self,
        tiles: &[[Pixel; TILE_PIXELS]],
        first: usize,
    ) {
        let Layer { shape, weights, bias, limits } = self.layer;
        let weights = weights[first * shape.terms()..][..VECTORS * shape.terms()].as_chunks::<VECTORS>().0;
        let rows = weights.chunks_exact(shape.terms() / shape.down.kernel);
        let bias: &[Vector; VECTORS] = bias[first..].first_chunk().expect("each vector has a bias");
        let channel = first * LANES;
        let last_mask = __mmask16::MAX >> (channel + VECTORS * LANES).saturating_sub(shape.outputs);
        let (low, high) = (_mm512_set1_ps(limits[0]), _mm512_set1_ps(limits[1]));
        let (source, pitch, inputs) = (self.source.floats.as_ptr(), self.source.pitch, shape.inputs);
        let (target, addend) = (self.target.as_mut_ptr(), self.addend.map(<[f32]>::as_ptr));

        for (number, pixels) in tiles.iter().enumerate() {
            let mut sums = [bias.each_ref().map(|bias| bias.load()); TILE_PIXELS];
            // Weights come from memory, so the first tiles each ask for a share of the next panel's.
            let ahead =
                weights.as_ptr_range().end.cast::<Vector>().wrapping_add(number % VECTORS * weights.len());
            for (row, terms) in rows.clone().enumerate() {
                for (term, weights) in terms.iter().enumerate() {
                    if !DEPTHWISE {
                        _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(term).cast());
                    }
                    let offset = row * pitch + if DEPTHWISE { term * inputs + channel } else { term };
                    for (sums, pixel) in sums.iter_mut().zip(pixels) {
                        for (vector, (sum, weight)) in sums.iter_mut().zip(weights).enumerate() {
                            // SAFETY: this starts in the window, and ends within the floats to spare.
                            let values = unsafe {
                                let at = source.add(offset).add(pixel.source);
                                if DEPTHWISE {
                                    _mm512_loadu_ps(at.add(vector * LANES))
                                } else {
                                    _mm512_set1_ps(*at)
                                }
                            };
                            *sum = _mm512_fmadd_ps(values, weight.load(), *sum);
                        }
                    }
                }
            }
            for (sums, pixel) in sums.into_iter().zip(pixels) {
                for (vector, mut sum) in sums.into_iter().enumerate() {
                    let at = pixel.target + channel + vector * LANES;
                    let mask = if vector == VECTORS - 1 { last_mask } else { __mmask16::MAX };
                    // SAFETY: the mask leaves out what lies past the pixel's last channel.
                    unsafe {
                        if let Some(addend) = addend {
                            sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, addend.add(at)));
                        }
                        // With the sum as their second operand, these pass a NaN on.
                        _mm512_mask_storeu_ps(
                            target.add(at),
                            mask,
                            _mm512_min_ps(high, _mm512_max_ps(low, sum)),
                        );
                    }
                }
            }
        }
    }
}
