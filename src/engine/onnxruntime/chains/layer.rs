//! One convolution with its channels last: how its weights are packed, and how its work is divided.

use std::ops::Range;

use super::arithmetic::Arithmetic;
use super::kernel::{Pass, Pixel, widest_panel};
use super::shape::Shape;
use super::vector::Vector;

pub(super) const UNLIMITED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// A layer as the graph has it.
pub(super) struct Convolution<A: Arithmetic> {
    pub shape: Shape,
    pub arithmetic: A,
    /// In ONNX's order.
    pub weights: Vec<A::Weight>,
    /// The bits that each channel's sum starts from.
    pub bias: Vec<u32>,
    /// What the results are clipped to.
    pub limits: [f32; 2],
}

/// Some rows of an image. Each starts `pitch` elements after the last.
pub(super) struct Rows<T> {
    pub elements: T,
    pub pitch: usize,
}

/// A convolution that is packed for one kind of vector.
pub(super) struct Layer<A, V> {
    shape: Shape,
    arithmetic: A,
    /// The vectors of output channels, in the groups that are computed together.
    panels: Vec<Range<usize>>,
    /// By panel, kernel row, step along that row, and vector.
    weights: Vec<V>,
    bias: Vec<V>,
    limits: [f32; 2],
}

impl<A: Arithmetic, V: Vector> Layer<A, V> {
    const OPERANDS_IN_A_LANE: usize = size_of::<u32>() / size_of::<A::Operand<V>>();

    /// The processor must have `V`.
    pub(super) fn pack(Convolution { shape, arithmetic, weights, bias, limits }: Convolution<A>) -> Self {
        assert!(V::is_available() && (!shape.depthwise || shape.inputs == shape.outputs));
        let (inputs, [rows, columns]) =
            (shape.inputs_of_a_filter(), [shape.down.kernel, shape.across.kernel]);
        // A weight is as wide as an operand, and one step multiplies as many as share a lane.
        let weight_bits = u8::BITS as usize * size_of::<A::Operand<V>>();
        let mask = u32::MAX >> (u32::BITS as usize - weight_bits);
        let terms_in_a_lane = if shape.depthwise { 1 } else { Self::OPERANDS_IN_A_LANE };
        let steps = (columns * inputs).div_ceil(terms_in_a_lane);
        let lane = |filter: usize, row: usize, step: usize| {
            let terms = (step * terms_in_a_lane..columns * inputs).take(terms_in_a_lane);
            let weight =
                |term| weights[((filter * inputs + term % inputs) * rows + row) * columns + term / inputs];
            let placed = terms
                .enumerate()
                .map(|(place, term)| (A::bits(weight(term)) & mask) << (place * weight_bits));
            placed.fold(0, |lane, bits| lane | bits)
        };

        let vectors = shape.outputs.div_ceil(V::LANES);
        let panels = panels(vectors, widest_panel::<A, V>(shape.depthwise));
        let mut packed = Vec::with_capacity(vectors * rows * steps);
        for panel in &panels {
            for (row, step) in (0..rows * steps).map(|index| (index / steps, index % steps)) {
                let vector = |index| vector_of::<V>(index, shape.outputs, |filter| lane(filter, row, step));
                packed.extend(panel.clone().map(vector));
            }
        }
        let bias = (0..vectors).map(|index| vector_of(index, shape.outputs, |filter| bias[filter])).collect();
        Self { shape, arithmetic, panels, weights: packed, bias, limits }
    }

    pub(super) fn padding(&self) -> A::Operand<V> {
        self.arithmetic.padding().into()
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn weight_bytes(&self) -> usize {
        size_of_val(&self.weights[..])
    }

    /// Writes `height` rows of `width` pixels, as elements or as operands. `source` is padded already, and has
    /// `LANES` operands to spare at its end. `addend` is laid out as `target` is, and is added before the clip.
    pub(super) fn apply<T>(
        &self,
        source: Rows<&[A::Operand<V>]>,
        target: Rows<&mut [T]>,
        addend: Option<&[A::Element]>,
        [height, width]: [usize; 2],
    ) {
        let Shape { down, across, inputs, outputs, depthwise } = self.shape;
        let read = (down.reach(height) - 1) * source.pitch + across.reach(width) * inputs + V::LANES;
        let written = (height - 1) * target.pitch + width * outputs;
        assert!(read <= source.elements.len() && written <= target.elements.len());
        assert!(addend.is_none_or(|addend| written <= addend.len()));

        let mut pixels = Vec::with_capacity(height * width);
        for row in 0..height {
            pixels.extend((0..width).map(|column| Pixel {
                source: row * down.stride * source.pitch + column * across.stride * inputs,
                target: row * target.pitch + column * outputs,
            }));
        }
        let steps = self.weights.len() / self.bias.len();
        let step_size = if depthwise { inputs } else { Self::OPERANDS_IN_A_LANE };
        let mut offsets = Vec::with_capacity(steps);
        for row in 0..down.kernel {
            offsets.extend((0..steps / down.kernel).map(|step| row * source.pitch + step * step_size));
        }
        for panel in &self.panels {
            let pass = Pass {
                arithmetic: &self.arithmetic,
                depthwise,
                channels: panel.start * V::LANES..outputs.min(panel.end * V::LANES),
                offsets: &offsets,
                weights: &self.weights[panel.start * steps..panel.end * steps],
                bias: &self.bias[panel.clone()],
                limits: self.limits,
                source: source.elements.as_ptr(),
                target: target.elements.as_mut_ptr(),
                addend: addend.map(<[_]>::as_ptr),
            };
            // SAFETY: `pack` checked the processor, and the assertions above cover every pixel.
            unsafe { pass.run(&pixels) };
        }
    }
}

/// Divides the vectors of channels into nearly equal groups.
fn panels(vectors: usize, most: usize) -> Vec<Range<usize>> {
    let count = vectors.div_ceil(most);
    (0..count).map(|index| vectors * index / count..vectors * (index + 1) / count).collect()
}

/// The vector of this index among `channels`, with zeros past the last channel.
fn vector_of<V: Vector>(index: usize, channels: usize, bits: impl Fn(usize) -> u32) -> V {
    let mut vector = [V::zeroed()];
    for (lane, channel) in bytemuck::cast_slice_mut(&mut vector).iter_mut().zip(index * V::LANES..channels) {
        *lane = bits(channel);
    }
    vector[0]
}
