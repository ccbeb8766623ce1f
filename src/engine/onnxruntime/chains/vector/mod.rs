//! The few vector instructions that chains are written in, and their forms on each processor.

mod avx2;
mod avx512;
#[cfg(test)]
mod plain;

use bytemuck::{Pod, Zeroable};

pub(super) use self::avx2::Avx2;
pub(super) use self::avx512::Avx512;
#[cfg(test)]
pub(super) use self::plain::Plain;

/// The lanes of the widest vector.
pub(super) const MOST_LANES: usize = 16;

/// Memory in which no vector straddles two lines of the cache.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u32; MOST_LANES]);

// SAFETY: it is sixteen integers, which fill its 64 bytes.
unsafe impl Zeroable for CacheLine {}
// SAFETY: the same.
unsafe impl Pod for CacheLine {}

/// A register of 32-bit lanes, which each operation reads as floats or as integers. A lane belongs to one
/// channel.
///
/// # Safety
/// The unsafe functions need a processor for which [`Self::is_available`] holds, and pointers to as many
/// elements as they name. A `count` is from 1 to `LANES`.
pub(super) trait Vector: Pod + Send + Sync {
    const NAME: &str;
    const LANES: usize = size_of::<Self>() / size_of::<u32>();
    /// How many registers the processor has, which decides how many sums are made at once.
    const REGISTERS: usize;
    /// How much of an image a chain may hold between its layers, to stay in such processors' caches.
    const BAND_BYTES: usize;
    /// What a quantized value is widened to, so that [`Self::dot_add`] is exact.
    type Level: Pod + From<u8>;

    fn is_available() -> bool;

    /// Calls `work`, which is compiled for these instructions if it is inlined.
    unsafe fn enable(work: impl FnOnce());

    /// The same bits in every lane.
    unsafe fn splat(bits: u32) -> Self;

    /// `LANES` floats.
    unsafe fn load(floats: *const f32) -> Self;

    /// `count` floats, and zeros after them.
    unsafe fn load_first(floats: *const f32, count: usize) -> Self;

    /// `LANES` levels, one in each lane.
    unsafe fn load_levels(levels: *const Self::Level) -> Self;

    /// Writes the first `count` lanes as floats, levels or bytes. For the last two, lanes must hold 0 to 255.
    unsafe fn store<T>(self, target: *mut T, count: usize);

    unsafe fn add(self, other: Self) -> Self;

    unsafe fn multiply(self, other: Self) -> Self;

    /// `self + values * weights`, rounded once.
    unsafe fn multiply_add(self, values: Self, weights: Self) -> Self;

    /// A NaN stays one.
    unsafe fn clip(self, low: Self, high: Self) -> Self;

    unsafe fn add_integers(self, other: Self) -> Self;

    /// Each lane of `levels` holds as many as fit, and that of `weights` as many signed integers. Adds their
    /// products to the lane's integer.
    unsafe fn dot_add(self, levels: Self, weights: Self) -> Self;

    unsafe fn to_floats(self) -> Self;

    /// The nearest integers, and the even one for a half.
    unsafe fn to_integers(self) -> Self;
}
