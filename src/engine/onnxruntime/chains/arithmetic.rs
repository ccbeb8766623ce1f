//! The two kinds of sums that a layer can make.

use bytemuck::Pod;

use super::vector::{MOST_LANES, Vector};

/// # Safety
/// The unsafe functions ask what those of [`Vector`] do.
pub(super) trait Arithmetic: Send + Sync + 'static {
    /// What a chain takes and gives.
    type Element: Pod + Send + Sync;
    /// What an element is held as between layers.
    type Operand<V: Vector>: Pod + From<Self::Element>;
    type Weight: Copy;
    type Finish<V: Vector>: Copy;

    fn padding(&self) -> Self::Element;

    /// A weight as a lane. Where several share a lane, each keeps its low bits.
    fn bits(weight: Self::Weight) -> u32;

    /// `LANES` operands, one in each lane.
    unsafe fn load<V: Vector>(operands: *const Self::Operand<V>) -> V;

    /// Each lane of `values` holds as many operands as fit, and all their products are added.
    unsafe fn multiply_add<V: Vector>(sums: V, values: V, weights: V) -> V;

    /// What the next two need for the vector that starts at `channel`, fetched once for all pixels.
    unsafe fn finish<V: Vector>(&self, channel: usize) -> Self::Finish<V>;

    /// The sums as the floats to clip, plus `count` elements of `addend`.
    unsafe fn numbers<V: Vector>(
        finish: Self::Finish<V>,
        sums: V,
        addend: Option<*const Self::Element>,
        count: usize,
    ) -> V;

    /// The clipped floats as the lanes to store.
    unsafe fn results<V: Vector>(finish: Self::Finish<V>, numbers: V) -> V;
}

pub(super) struct Float;

impl Arithmetic for Float {
    type Element = f32;
    type Operand<V: Vector> = f32;
    type Weight = f32;
    type Finish<V: Vector> = ();

    fn padding(&self) -> f32 {
        0.0
    }

    fn bits(weight: f32) -> u32 {
        weight.to_bits()
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(operands: *const f32) -> V {
        // SAFETY: the caller promises the same.
        unsafe { V::load(operands) }
    }

    #[inline(always)]
    unsafe fn multiply_add<V: Vector>(sums: V, values: V, weights: V) -> V {
        // SAFETY: the caller promises the same.
        unsafe { sums.multiply_add(values, weights) }
    }

    #[inline(always)]
    unsafe fn finish<V: Vector>(&self, _: usize) {}

    #[inline(always)]
    unsafe fn numbers<V: Vector>((): (), sums: V, addend: Option<*const f32>, count: usize) -> V {
        let Some(addend) = addend else { return sums };
        // SAFETY: the caller promises the same.
        unsafe { sums.add(V::load_first(addend, count)) }
    }

    #[inline(always)]
    unsafe fn results<V: Vector>((): (), numbers: V) -> V {
        numbers
    }
}

/// Unsigned values and signed weights. It rounds where the library does, so it gives the same bytes.
pub(super) struct Quantized {
    input_zero: u8,
    output_zero: u8,
    /// From a channel's sum to steps of the output, with zeros to fill the last vector.
    scales: Vec<f32>,
}

impl Quantized {
    pub(super) fn new(input_zero: u8, output_zero: u8, mut scales: Vec<f32>) -> Self {
        scales.resize(scales.len().next_multiple_of(MOST_LANES), 0.0);
        Self { input_zero, output_zero, scales }
    }

    /// The steps from the zero point that a byte can hold.
    pub(super) fn limits(&self) -> [f32; 2] {
        [u8::MIN, u8::MAX].map(|end| f32::from(end) - f32::from(self.output_zero))
    }
}

impl Arithmetic for Quantized {
    type Element = u8;
    type Operand<V: Vector> = V::Level;
    type Weight = i8;
    /// The scales and the zero point.
    type Finish<V: Vector> = (V, V);

    fn padding(&self) -> u8 {
        self.input_zero
    }

    fn bits(weight: i8) -> u32 {
        i32::from(weight) as u32
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(operands: *const V::Level) -> V {
        // SAFETY: the caller promises the same.
        unsafe { V::load_levels(operands) }
    }

    #[inline(always)]
    unsafe fn multiply_add<V: Vector>(sums: V, values: V, weights: V) -> V {
        // SAFETY: the caller promises the same.
        unsafe { sums.dot_add(values, weights) }
    }

    #[inline(always)]
    unsafe fn finish<V: Vector>(&self, channel: usize) -> (V, V) {
        // SAFETY: the caller promises the processor, and the slice fills a vector.
        unsafe { (V::load(self.scales[channel..][..V::LANES].as_ptr()), V::splat(self.output_zero.into())) }
    }

    /// A quantized chain takes in no sum, which has scales of its own.
    #[inline(always)]
    unsafe fn numbers<V: Vector>((scales, _): (V, V), sums: V, _: Option<*const u8>, _: usize) -> V {
        // SAFETY: the caller promises the same.
        unsafe { sums.to_floats().multiply(scales) }
    }

    #[inline(always)]
    unsafe fn results<V: Vector>((_, zero): (V, V), numbers: V) -> V {
        // SAFETY: the caller promises the same.
        unsafe { numbers.to_integers().add_integers(zero) }
    }
}
