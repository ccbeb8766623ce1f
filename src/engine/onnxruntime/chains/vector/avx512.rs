//! AVX-512 with VNNI.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable};

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(__m512);

// SAFETY: any 64 bytes are a value of this type.
unsafe impl Zeroable for Avx512 {}
// SAFETY: the same.
unsafe impl Pod for Avx512 {}

impl Avx512 {
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn from_integers(integers: __m512i) -> Self {
        Self(_mm512_castsi512_ps(integers))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn integers(self) -> __m512i {
        _mm512_castps_si512(self.0)
    }
}

/// The mask of the first `count` lanes.
#[inline]
fn first(count: usize) -> __mmask16 {
    __mmask16::MAX >> (Avx512::LANES - count)
}

impl Vector for Avx512 {
    const NAME: &str = "avx512";
    const REGISTERS: usize = 32;
    const BAND_BYTES: usize = 512 << 10;
    type Level = u8;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni")
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn enable(work: impl FnOnce()) {
        work();
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn splat(bits: u32) -> Self {
        Self::from_integers(_mm512_set1_epi32(bits as i32))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load(floats: *const f32) -> Self {
        // SAFETY: the caller promises that many elements.
        Self(unsafe { _mm512_loadu_ps(floats) })
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load_first(floats: *const f32, count: usize) -> Self {
        // SAFETY: the caller promises the masked elements.
        Self(unsafe { _mm512_maskz_loadu_ps(first(count), floats) })
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load_levels(levels: *const u8) -> Self {
        // SAFETY: the caller promises that many elements.
        Self::from_integers(_mm512_cvtepu8_epi32(unsafe { _mm_loadu_si128(levels.cast()) }))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn store<T>(self, target: *mut T, count: usize) {
        // SAFETY: the caller promises the masked elements.
        unsafe {
            match size_of::<T>() {
                1 => _mm512_mask_cvtepi32_storeu_epi8(target.cast(), first(count), self.integers()),
                4 => _mm512_mask_storeu_ps(target.cast(), first(count), self.0),
                _ => unreachable!("levels are bytes here"),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm512_add_ps(self.0, other.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn multiply(self, other: Self) -> Self {
        Self(_mm512_mul_ps(self.0, other.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn multiply_add(self, values: Self, weights: Self) -> Self {
        Self(_mm512_fmadd_ps(values.0, weights.0, self.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn clip(self, low: Self, high: Self) -> Self {
        // These pass on a NaN in their second operand.
        Self(_mm512_min_ps(high.0, _mm512_max_ps(low.0, self.0)))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn add_integers(self, other: Self) -> Self {
        Self::from_integers(_mm512_add_epi32(self.integers(), other.integers()))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn dot_add(self, levels: Self, weights: Self) -> Self {
        Self::from_integers(_mm512_dpbusd_epi32(self.integers(), levels.integers(), weights.integers()))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn to_floats(self) -> Self {
        Self(_mm512_cvtepi32_ps(self.integers()))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn to_integers(self) -> Self {
        Self::from_integers(_mm512_cvtps_epi32(self.0))
    }
}
