//! Chains against the definition of a convolution, on every kind of vector that can run here.

use std::fmt::Debug;
use std::iter::repeat_with;

use fastrand::Rng;

use super::arithmetic::{Arithmetic, Float, Quantized};
use super::chain::Chain;
use super::layer::{Convolution, UNLIMITED};
use super::shape::{Axis, Shape};
use super::vector::{Avx2, Avx512, Plain, Vector};

const INPUT_ZERO: u8 = 77;
const OUTPUT_ZERO: u8 = 131;

trait Reference: Arithmetic<Element: Debug> + Sized {
    fn random_layer(shape: Shape, rng: &mut Rng) -> Convolution<Self>;

    fn random_element(rng: &mut Rng) -> Self::Element;

    /// One output, from its products' operands in the order of rows, columns and channels.
    fn output(
        layer: &Convolution<Self>,
        channel: usize,
        terms: impl Iterator<Item = (Self::Element, Self::Weight)>,
        addend: Option<Self::Element>,
    ) -> Self::Element;
}

impl Reference for Float {
    fn random_layer(shape: Shape, rng: &mut Rng) -> Convolution<Self> {
        let weights = repeat_with(|| rng.f32() - 0.5).take(shape.terms() * shape.outputs).collect();
        let bias = repeat_with(|| rng.f32().to_bits()).take(shape.outputs).collect();
        let limits = if rng.bool() { UNLIMITED } else { [-0.5, 2.0] };
        Convolution { shape, arithmetic: Self, weights, bias, limits }
    }

    fn random_element(rng: &mut Rng) -> f32 {
        if rng.u16(..2000) == 0 { f32::NAN } else { rng.f32() - 0.5 }
    }

    fn output(
        layer: &Convolution<Self>,
        channel: usize,
        terms: impl Iterator<Item = (f32, f32)>,
        addend: Option<f32>,
    ) -> f32 {
        let sum = terms.fold(f32::from_bits(layer.bias[channel]), |sum, (x, weight)| x.mul_add(weight, sum));
        addend.map_or(sum, |addend| sum + addend).clamp(layer.limits[0], layer.limits[1])
    }
}

/// Some outputs are clipped with these, and most are not.
fn scale(shape: Shape, channel: usize) -> f32 {
    (1 + channel % 5) as f32 / 512.0 / (shape.terms() as f32).sqrt()
}

impl Reference for Quantized {
    fn random_layer(shape: Shape, rng: &mut Rng) -> Convolution<Self> {
        let weights = repeat_with(|| rng.i8(..)).take(shape.terms() * shape.outputs).collect();
        let bias = repeat_with(|| rng.i32(-3000..3000) as u32).take(shape.outputs).collect();
        let scales = (0..shape.outputs).map(|channel| scale(shape, channel)).collect();
        let arithmetic = Self::new(INPUT_ZERO, OUTPUT_ZERO, scales);
        Convolution { shape, limits: arithmetic.limits(), arithmetic, weights, bias }
    }

    fn random_element(rng: &mut Rng) -> u8 {
        rng.u8(..)
    }

    fn output(
        layer: &Convolution<Self>,
        channel: usize,
        terms: impl Iterator<Item = (u8, i8)>,
        _: Option<u8>,
    ) -> u8 {
        let products: i32 = terms.map(|(level, weight)| i32::from(level) * i32::from(weight)).sum();
        let steps = (layer.bias[channel] as i32 + products) as f32 * scale(layer.shape, channel);
        (steps.round_ties_even() + f32::from(OUTPUT_ZERO)) as u8
    }
}

fn convolve<A: Reference>(
    layer: &Convolution<A>,
    image: &[A::Element],
    [height, width]: [usize; 2],
    addend: Option<&[A::Element]>,
) -> Vec<A::Element> {
    let Shape { down, across, inputs, outputs, depthwise } = layer.shape;
    let (depth, output_width) = (layer.shape.inputs_of_a_filter(), across.output(width).unwrap());
    let output = |index: usize| {
        let (pixel, channel) = (index / outputs, index % outputs);
        let terms = (0..layer.shape.terms()).map(|term| {
            let (row, column, input) =
                (term / depth / across.kernel, term / depth % across.kernel, term % depth);
            let y = (pixel / output_width * down.stride + row).wrapping_sub(down.before);
            let x = (pixel % output_width * across.stride + column).wrapping_sub(across.before);
            let value = if y < height && x < width {
                image[(y * width + x) * inputs + if depthwise { channel } else { input }]
            } else {
                layer.arithmetic.padding()
            };
            (value, layer.weights[((channel * depth + input) * down.kernel + row) * across.kernel + column])
        });
        A::output(layer, channel, terms, addend.map(|addend| addend[index]))
    };
    (0..down.output(height).unwrap() * output_width * outputs).map(output).collect()
}

struct Case {
    shapes: Vec<Shape>,
    extents: [usize; 2],
    adds_input: bool,
    seed: u64,
}

impl Case {
    /// An ordinary layer, a depthwise one and another ordinary one.
    fn block([inputs, wide, outputs]: [usize; 3], mut axis: impl FnMut(bool) -> Axis) -> Vec<Shape> {
        let layers = [(inputs, wide, false), (wide, wide, true), (wide, outputs, false)];
        let shape = |(inputs, outputs, depthwise)| Shape {
            down: axis(depthwise),
            across: axis(depthwise),
            inputs,
            outputs,
            depthwise,
        };
        layers.map(shape).into()
    }

    fn check<A: Reference>(&self) {
        self.check_on::<A, Plain>();
        self.check_on::<A, Avx2>();
        self.check_on::<A, Avx512>();
    }

    fn check_on<A: Reference, V: Vector>(&self) {
        if !V::is_available() {
            return;
        }
        let rng = &mut Rng::with_seed(self.seed);
        let layers: Vec<_> = self.shapes.iter().map(|&shape| A::random_layer(shape, rng)).collect();
        let size = self.extents[0] * self.extents[1] * self.shapes[0].inputs;
        let image: Vec<_> = repeat_with(|| A::random_element(rng)).take(size).collect();

        let (mut expected, mut extents) = (image.clone(), self.extents);
        for (index, layer) in layers.iter().enumerate() {
            let addend = (self.adds_input && index == layers.len() - 1).then_some(&image[..]);
            expected = convolve(layer, &expected, extents, addend);
            let Shape { down, across, .. } = layer.shape;
            extents = [down.output(extents[0]).unwrap(), across.output(extents[1]).unwrap()];
        }

        // In two shares, as two threads would, and the later one first so that a stray write shows.
        let chain = Chain::<A, V>::pack(layers, self.adds_input);
        let (all_extents, height) = (chain.extents(self.extents).unwrap(), extents[0]);
        let (mut got, pitch) = (vec![bytemuck::Zeroable::zeroed(); expected.len()], expected.len() / height);
        for rows in [height / 4..height, 0..height / 4].into_iter().filter(|rows| !rows.is_empty()) {
            let target = &mut got[rows.start * pitch..rows.end * pitch];
            chain.run(&all_extents, &image, rows, target).unwrap();
        }
        // As text, every NaN is equal.
        let differs = |(got, expected)| format!("{got:?}") != format!("{expected:?}");
        let wrong = got.iter().zip(&expected).position(differs);
        assert_eq!(wrong, None, "{} with seed {} on {:?}", V::NAME, self.seed, self.shapes);
    }
}

fn same_padding(depthwise: bool) -> Axis {
    let pad = usize::from(depthwise);
    Axis { kernel: 1 + 2 * pad, stride: 1, before: pad, after: pad }
}

#[test]
fn any_kernels_strides_pads_and_channels() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let channels = [rng.usize(1..8), rng.usize(1..70), rng.usize(1..70)];
        let extents = [rng.usize(1..10), rng.usize(1..10)];
        let shapes = Case::block(channels, |depthwise| {
            let kernel = rng.usize(1..=if depthwise { 5 } else { 2 });
            let before = rng.usize(..kernel);
            Axis {
                kernel,
                stride: rng.usize(..4).max(1),
                before,
                after: rng.usize(kernel - 1 - before..kernel),
            }
        });
        let case = Case { shapes, extents, adds_input: false, seed };
        case.check::<Float>();
        case.check::<Quantized>();
    }
}

#[test]
fn every_number_of_pixels_and_of_channels_in_a_last_tile() {
    for count in 1..=50 {
        let shapes = Case::block([count, 51 - count, count], same_padding);
        let case = Case { shapes, extents: [1, count], adds_input: true, seed: count as u64 };
        case.check::<Float>();
        Case { adds_input: false, ..case }.check::<Quantized>();
    }
}

#[test]
fn an_image_of_several_bands() {
    let shapes = Case::block([3, 16, 3], same_padding);
    let case = Case { shapes, extents: [12, 1200], adds_input: true, seed: 0 };
    case.check::<Float>();
    Case { extents: [12, 3000], adds_input: false, ..case }.check::<Quantized>();
}

#[test]
fn a_taller_image_takes_no_more_memory_than_a_band() {
    let rng = &mut Rng::with_seed(0);
    let strided = |depthwise| Axis { stride: 1 + usize::from(depthwise), ..same_padding(depthwise) };
    let layers = Case::block([16, 96, 24], strided).into_iter().map(|shape| Float::random_layer(shape, rng));
    let chain = Chain::<_, Plain>::pack(layers.collect(), false);
    let bytes = chain.scratch_bytes(&chain.extents([10_000, 56]).unwrap(), 5_000);
    assert!((Plain::BAND_BYTES * 3 / 4..Plain::BAND_BYTES + 1024).contains(&bytes), "{bytes}");
}
