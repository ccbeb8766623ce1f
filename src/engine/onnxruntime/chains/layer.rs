//! One convolution with its channels last.

use std::arch::x86_64::{
    __mmask16, _MM_HINT_T1, _mm_prefetch, _mm512_max_ps, _mm512_min_ps, _mm512_set1_epi32, _mm512_set1_ps,
};
use std::array;
use std::ops::Range;

use super::arithmetic::{Arithmetic, LANES, Vector, is_available};

pub(super) const UNLIMITED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
/// The sums of this many pixels and vectors of channels stay in registers, beside their weights.
const TILE_PIXELS: usize = 7;
const PANEL_VECTORS: usize = 3;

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

    pub(super) fn terms(self) -> usize {
        self.down.kernel * self.across.kernel * self.inputs_of_a_filter()
    }

    /// The output's vectors of channels, in nearly equal groups.
    fn panels(self) -> impl Iterator<Item = Range<usize>> {
        let vectors = self.outputs.div_ceil(LANES);
        let count = vectors.div_ceil(PANEL_VECTORS);
        (0..count).map(move |index| vectors * index / count..vectors * (index + 1) / count)
    }
}

/// Some rows of an image. Each starts `pitch` elements after the last.
pub(super) struct Rows<T> {
    pub elements: T,
    pub pitch: usize,
}

pub(super) struct Layer<A> {
    shape: Shape,
    arithmetic: A,
    /// By panel, kernel row, step along that row, and vector.
    weights: Vec<Vector>,
    bias: Vec<Vector>,
    /// What the results are clipped to.
    pub limits: [f32; 2],
}

impl<A: Arithmetic> Layer<A> {
    /// `weights` are their bits, in ONNX's order. None if their number is wrong, or the processor is.
    pub(super) fn new(
        shape: Shape,
        arithmetic: A,
        weights: &[u32],
        bias: &[u32],
        limits: [f32; 2],
    ) -> Option<Self> {
        let fits = weights.len() == shape.terms() * shape.outputs
            && bias.len() == shape.outputs
            && (!shape.depthwise || shape.inputs == shape.outputs);
        if !fits || weights.is_empty() || !is_available() {
            return None;
        }
        let (inputs, [rows, columns]) =
            (shape.inputs_of_a_filter(), [shape.down.kernel, shape.across.kernel]);
        let group = if shape.depthwise { 1 } else { A::GROUP };
        let steps = (columns * inputs).div_ceil(group);
        let lane = |filter: usize, row: usize, step: usize| {
            let terms = (step * group..(columns * inputs).min((step + 1) * group)).rev();
            let weight =
                |term| weights[((filter * inputs + term % inputs) * rows + row) * columns + term / inputs];
            if filter < shape.outputs {
                terms.fold(0, |lane, term| lane << u8::BITS | weight(term))
            } else {
                0
            }
        };
        let mut packed = Vec::with_capacity(shape.outputs.div_ceil(LANES) * rows * steps);
        for panel in shape.panels() {
            for (row, step) in (0..rows * steps).map(|index| (index / steps, index % steps)) {
                let vector =
                    |vector| Vector(array::from_fn(|filter| lane(vector * LANES + filter, row, step)));
                packed.extend(panel.clone().map(vector));
            }
        }
        Some(Self { shape, arithmetic, weights: packed, bias: Vector::all(bias.iter().copied()), limits })
    }

    pub(super) fn padding(&self) -> A::Element {
        self.arithmetic.padding()
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn weight_bytes(&self) -> usize {
        size_of_val(&self.weights[..])
    }

    /// Writes `height` rows of `width` pixels. `source` is padded already, and has `LANES` elements to spare
    /// at its end. `addend` is laid out as `target` is, and is added before the clip.
    pub(super) fn apply(
        &self,
        source: Rows<&[A::Element]>,
        target: Rows<&mut [A::Element]>,
        addend: Option<&[A::Element]>,
        [height, width]: [usize; 2],
    ) {
        let Shape { down, across, inputs, outputs, depthwise } = self.shape;
        let read = (down.reach(height) - 1) * source.pitch + across.reach(width) * inputs + LANES;
        let written = (height - 1) * target.pitch + width * outputs;
        assert!(read <= source.elements.len() && written <= target.elements.len());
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

        let mut pass = Pass { layer: self, source, target: target.elements, addend };
        for panel in self.shape.panels() {
            let compute = match (panel.len(), depthwise) {
                (1, false) => Pass::panel::<1, false>,
                (2, false) => Pass::panel::<2, false>,
                (_, false) => Pass::panel::<PANEL_VECTORS, false>,
                (1, true) => Pass::panel::<1, true>,
                (2, true) => Pass::panel::<2, true>,
                (_, true) => Pass::panel::<PANEL_VECTORS, true>,
            };
            // SAFETY: `new` checked the processor, and the assertions above cover every pixel.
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

struct Pass<'a, A: Arithmetic> {
    layer: &'a Layer<A>,
    source: Rows<&'a [A::Element]>,
    target: &'a mut [A::Element],
    addend: Option<&'a [A::Element]>,
}

impl<A: Arithmetic> Pass<'_, A> {
    /// Computes the `VECTORS` vectors of channels from `first` on.
    ///
    /// # Safety
    /// Those vectors are one of the layer's panels, and `DEPTHWISE` is true of it. Each pixel's window lies
    /// in the source with `LANES` elements to spare, and its channels lie in the target and the addend.
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn panel<const VECTORS: usize, const DEPTHWISE: bool>(
        &mut self,
        tiles: &[[Pixel; TILE_PIXELS]],
        first: usize,
    ) {
        let Layer { shape, arithmetic, weights, bias, limits } = self.layer;
        let steps = weights.len() / bias.len();
        let weights = weights[first * steps..][..VECTORS * steps].as_chunks::<VECTORS>().0;
        let rows = weights.chunks_exact(steps / shape.down.kernel);
        let bias: &[Vector; VECTORS] = bias[first..].first_chunk().expect("each vector has a bias");
        // SAFETY: this function asks the same of the processor.
        let finishes: [_; VECTORS] = array::from_fn(|vector| unsafe { arithmetic.finish(first + vector) });
        let channel = first * LANES;
        let last_mask = __mmask16::MAX >> (channel + VECTORS * LANES).saturating_sub(shape.outputs);
        let (low, high) = (_mm512_set1_ps(limits[0]), _mm512_set1_ps(limits[1]));
        let (source, pitch, inputs) = (self.source.elements.as_ptr(), self.source.pitch, shape.inputs);
        let (target, addend) = (self.target.as_mut_ptr(), self.addend.map(<[_]>::as_ptr));

        for (number, pixels) in tiles.iter().enumerate() {
            let mut sums = [bias.each_ref().map(|bias| bias.load()); TILE_PIXELS];
            // Weights come from memory, so the first tiles each ask for a share of the next panel's.
            let ahead =
                weights.as_ptr_range().end.cast::<Vector>().wrapping_add(number % VECTORS * weights.len());
            for (row, steps) in rows.clone().enumerate() {
                for (step, weights) in steps.iter().enumerate() {
                    if !DEPTHWISE {
                        _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(step).cast());
                    }
                    let offset =
                        row * pitch + if DEPTHWISE { step * inputs + channel } else { step * A::GROUP };
                    for (sums, pixel) in sums.iter_mut().zip(pixels) {
                        for (vector, (sum, weight)) in sums.iter_mut().zip(weights).enumerate() {
                            // SAFETY: this starts in the window, and ends within the elements to spare.
                            unsafe {
                                let at = source.add(offset).add(pixel.source);
                                let values = if DEPTHWISE {
                                    A::spread(at.add(vector * LANES))
                                } else {
                                    _mm512_set1_epi32(at.cast::<i32>().read_unaligned())
                                };
                                *sum = A::multiply_add(*sum, values, weight.load());
                            }
                        }
                    }
                }
            }
            for (sums, pixel) in sums.iter().zip(pixels) {
                for (vector, (&sum, &finish)) in sums.iter().zip(&finishes).enumerate() {
                    let at = pixel.target + channel + vector * LANES;
                    let mask = if vector == VECTORS - 1 { last_mask } else { __mmask16::MAX };
                    // SAFETY: the mask leaves out what lies past the pixel's last channel.
                    unsafe {
                        let numbers = A::numbers(finish, sum, addend.map(|addend| addend.add(at)), mask);
                        // With the numbers as their second operand, these pass a NaN on.
                        A::store(
                            finish,
                            _mm512_min_ps(high, _mm512_max_ps(low, numbers)),
                            target.add(at),
                            mask,
                        );
                    }
                }
            }
        }
    }
}
