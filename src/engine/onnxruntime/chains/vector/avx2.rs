//! AVX2 with FMA.

use std::arch::x86_64::*;
use std::ptr;

use bytemuck::{Pod, Zeroable};

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(__m256);

// SAFETY: any 32 bytes are a value of this type.
unsafe impl Zeroable for Avx2 {}
// SAFETY: the same.
unsafe impl Pod for Avx2 {}

impl Avx2 {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn from_integers(integers: __m256i) -> Self {
        Self(_mm256_castsi256_ps(integers))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn integers(self) -> __m256i {
        _mm256_castps_si256(self.0)
    }

    /// The lanes as elements of this size, at the register's start.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn narrowed(self, size: usize) -> __m256i {
        let lanes = self.integers();
        let words = _mm_packus_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
        match size {
            1 => _mm256_zextsi128_si256(_mm_packus_epi16(words, words)),
            2 => _mm256_zextsi128_si256(words),
            _ => lanes,
        }
    }
}

impl Vector for Avx2 {
    const NAME: &str = "avx2";
    const REGISTERS: usize = 16;
    const BAND_BYTES: usize = 384 << 10;
    /// The instruction that multiplies bytes would saturate.
    type Level = u16;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
    }

    #[target_feature(enable = "avx2,fma")]
    unsafe fn enable(work: impl FnOnce()) {
        work();
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn splat(bits: u32) -> Self {
        Self::from_integers(_mm256_set1_epi32(bits as i32))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(floats: *const f32) -> Self {
        // SAFETY: the caller promises that many elements.
        Self(unsafe { _mm256_loadu_ps(floats) })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load_first(floats: *const f32, count: usize) -> Self {
        let mask =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        // SAFETY: the caller promises the masked elements.
        Self(unsafe { _mm256_maskload_ps(floats, mask) })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load_levels(levels: *const u16) -> Self {
        // SAFETY: the caller promises that many elements.
        Self::from_integers(_mm256_cvtepu16_epi32(unsafe { _mm_loadu_si128(levels.cast()) }))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store<T>(self, target: *mut T, count: usize) {
        let elements = self.narrowed(size_of::<T>());
        // SAFETY: the register holds `LANES` elements, and the caller promises room for `count`.
        unsafe {
            let elements = (&raw const elements).cast();
            // A copy of a constant length is one instruction.
            if count == Self::LANES {
                ptr::copy_nonoverlapping(elements, target, Self::LANES)
            } else {
                ptr::copy_nonoverlapping(elements, target, count)
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm256_add_ps(self.0, other.0))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn multiply(self, other: Self) -> Self {
        Self(_mm256_mul_ps(self.0, other.0))
    }

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn multiply_add(self, values: Self, weights: Self) -> Self {
        Self(_mm256_fmadd_ps(values.0, weights.0, self.0))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn clip(self, low: Self, high: Self) -> Self {
        // These pass on a NaN in their second operand.
        Self(_mm256_min_ps(high.0, _mm256_max_ps(low.0, self.0)))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_integers(self, other: Self) -> Self {
        Self::from_integers(_mm256_add_epi32(self.integers(), other.integers()))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn dot_add(self, levels: Self, weights: Self) -> Self {
        let products = _mm256_madd_epi16(levels.integers(), weights.integers());
        Self::from_integers(_mm256_add_epi32(self.integers(), products))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn to_floats(self) -> Self {
        Self(_mm256_cvtepi32_ps(self.integers()))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn to_integers(self) -> Self {
        Self::from_integers(_mm256_cvtps_epi32(self.0))
    }
}
