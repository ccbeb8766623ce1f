//! AVX-512's lanes, registers and sums as plain arrays, so that any processor tests the code at that width.

use std::array;

use bytemuck::{Pod, Zeroable};

use super::{Avx512, Vector};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain([u32; Avx512::LANES]);

// SAFETY: it is an array of integers.
unsafe impl Zeroable for Plain {}
// SAFETY: the same.
unsafe impl Pod for Plain {}

impl Plain {
    fn from_floats(float: impl Fn(usize) -> f32) -> Self {
        Self(array::from_fn(|lane| float(lane).to_bits()))
    }

    fn float(&self, lane: usize) -> f32 {
        f32::from_bits(self.0[lane])
    }
}

impl Vector for Plain {
    const NAME: &str = "plain";
    const REGISTERS: usize = Avx512::REGISTERS;
    const BAND_BYTES: usize = Avx512::BAND_BYTES;
    type Level = <Avx512 as Vector>::Level;

    fn is_available() -> bool {
        true
    }

    unsafe fn enable(work: impl FnOnce()) {
        work();
    }

    unsafe fn splat(bits: u32) -> Self {
        Self([bits; _])
    }

    unsafe fn load(floats: *const f32) -> Self {
        // SAFETY: the caller promises that many elements.
        unsafe { Self::load_first(floats, Self::LANES) }
    }

    unsafe fn load_first(floats: *const f32, count: usize) -> Self {
        // SAFETY: the caller promises that many elements.
        Self::from_floats(|lane| if lane < count { unsafe { *floats.add(lane) } } else { 0.0 })
    }

    unsafe fn load_levels(levels: *const u8) -> Self {
        // SAFETY: the caller promises that many elements.
        Self(array::from_fn(|lane| unsafe { *levels.add(lane) }.into()))
    }

    unsafe fn store<T>(self, target: *mut T, count: usize) {
        for (index, lane) in self.0[..count].iter().enumerate() {
            // SAFETY: the caller promises that many elements, and a lane's low bytes come first.
            unsafe { target.add(index).copy_from((&raw const *lane).cast(), 1) };
        }
    }

    unsafe fn add(self, other: Self) -> Self {
        Self::from_floats(|lane| self.float(lane) + other.float(lane))
    }

    unsafe fn multiply(self, other: Self) -> Self {
        Self::from_floats(|lane| self.float(lane) * other.float(lane))
    }

    unsafe fn multiply_add(self, values: Self, weights: Self) -> Self {
        Self::from_floats(|lane| values.float(lane).mul_add(weights.float(lane), self.float(lane)))
    }

    unsafe fn clip(self, low: Self, high: Self) -> Self {
        Self::from_floats(|lane| self.float(lane).clamp(low.float(lane), high.float(lane)))
    }

    unsafe fn add_integers(self, other: Self) -> Self {
        Self(array::from_fn(|lane| self.0[lane].wrapping_add(other.0[lane])))
    }

    unsafe fn dot_add(self, levels: Self, weights: Self) -> Self {
        Self(array::from_fn(|lane| {
            let pairs = levels.0[lane].to_le_bytes().into_iter().zip(weights.0[lane].to_le_bytes());
            let products = pairs.map(|(level, weight)| i32::from(level) * i32::from(weight as i8));
            self.0[lane].wrapping_add_signed(products.sum())
        }))
    }

    unsafe fn to_floats(self) -> Self {
        Self::from_floats(|lane| self.0[lane] as i32 as f32)
    }

    unsafe fn to_integers(self) -> Self {
        Self(array::from_fn(|lane| self.float(lane).round_ties_even() as i32 as u32))
    }
}
