//! The two kinds of sums that a layer can make, as AVX-512 instructions.

use std::arch::x86_64::{
    __m512, __m512i, __mmask16, _mm_loadu_si128, _mm512_add_epi32, _mm512_add_ps, _mm512_castps_si512,
    _mm512_castsi512_ps, _mm512_cvtepi32_ps, _mm512_cvtepu8_epi32, _mm512_cvtps_epi32, _mm512_dpbusd_epi32,
    _mm512_fmadd_ps, _mm512_load_si512, _mm512_loadu_si512, _mm512_mask_cvtepi32_storeu_epi8,
    _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps, _mm512_mul_ps, _mm512_set1_epi32,
};

use bytemuck::{Pod, Zeroable};
use ort::value::PrimitiveTensorElementType;

use crate::onnx::pb::tensor_proto::DataType;

pub(super) const LANES: usize = 16;

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni")
}

/// A register's bits. Each lane belongs to one channel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Vector(pub [u32; LANES]);

// SAFETY: it is sixteen integers, which fill its 64 bytes.
unsafe impl Zeroable for Vector {}
// SAFETY: the same.
unsafe impl Pod for Vector {}

impl Vector {
    /// One for each sixteen channels, with zeros past the last.
    pub(super) fn all(channels: impl Iterator<Item = u32>) -> Vec<Self> {
        let channels: Vec<_> = channels.collect();
        let vector = |lanes: &[u32]| Self(std::array::from_fn(|lane| *lanes.get(lane).unwrap_or(&0)));
        channels.chunks(LANES).map(vector).collect()
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) fn load(&self) -> __m512i {
        // SAFETY: the type has the register's size and alignment.
        unsafe { _mm512_load_si512(self.0.as_ptr().cast()) }
    }
}

/// # Safety
/// The unsafe functions need a processor for which [`is_available`] holds, and pointers to as many
/// elements as they name.
pub(super) trait Arithmetic: Send + Sync + 'static {
    type Element: Pod + Send + Sync + PrimitiveTensorElementType;
    type Finish: Copy;
    const DATATYPE: DataType;
    const OPERATOR: &str;
    /// How many elements fill a lane. One instruction multiplies and sums them all.
    const GROUP: usize = size_of::<u32>() / size_of::<Self::Element>();

    fn padding(&self) -> Self::Element;

    /// [`LANES`] elements, one in each lane.
    unsafe fn spread(elements: *const Self::Element) -> __m512i;

    unsafe fn multiply_add(sums: __m512i, values: __m512i, weights: __m512i) -> __m512i;

    /// What the next two need for that vector of channels, fetched once so that it stays in registers.
    unsafe fn finish(&self, vector: usize) -> Self::Finish;

    /// The sums as the numbers to clip, plus the masked elements of `addend`.
    unsafe fn numbers(
        finish: Self::Finish,
        sums: __m512i,
        addend: Option<*const Self::Element>,
        mask: __mmask16,
    ) -> __m512;

    /// Writes the masked elements.
    unsafe fn store(finish: Self::Finish, numbers: __m512, target: *mut Self::Element, mask: __mmask16);
}

pub(super) struct Float;

impl Arithmetic for Float {
    type Element = f32;
    type Finish = ();
    const DATATYPE: DataType = DataType::Float;
    const OPERATOR: &str = "FloatChain";

    fn padding(&self) -> f32 {
        0.0
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn spread(elements: *const f32) -> __m512i {
        // SAFETY: the caller promises that many elements.
        unsafe { _mm512_loadu_si512(elements.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn multiply_add(sums: __m512i, values: __m512i, weights: __m512i) -> __m512i {
        let (values, weights) = (_mm512_castsi512_ps(values), _mm512_castsi512_ps(weights));
        _mm512_castps_si512(_mm512_fmadd_ps(values, weights, _mm512_castsi512_ps(sums)))
    }

    unsafe fn finish(&self, _: usize) {}

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn numbers((): (), sums: __m512i, addend: Option<*const f32>, mask: __mmask16) -> __m512 {
        let sums = _mm512_castsi512_ps(sums);
        // SAFETY: the caller promises the masked elements.
        addend.map_or(sums, |addend| _mm512_add_ps(sums, unsafe { _mm512_maskz_loadu_ps(mask, addend) }))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn store((): (), numbers: __m512, target: *mut f32, mask: __mmask16) {
        // SAFETY: the caller promises the masked elements.
        unsafe { _mm512_mask_storeu_ps(target, mask, numbers) }
    }
}

/// Unsigned values and signed weights. It rounds where the library does, so it gives the same bytes.
pub(super) struct Quantized {
    pub input_zero: u8,
    pub output_zero: u8,
    /// From a channel's sum to steps of the output.
    pub scales: Vec<Vector>,
}

impl Arithmetic for Quantized {
    type Element = u8;
    /// The scales and the zero point.
    type Finish = (__m512, __m512i);
    const DATATYPE: DataType = DataType::Uint8;
    const OPERATOR: &str = "QuantizedChain";

    fn padding(&self) -> u8 {
        self.input_zero
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn spread(elements: *const u8) -> __m512i {
        // SAFETY: the caller promises that many elements.
        _mm512_cvtepu8_epi32(unsafe { _mm_loadu_si128(elements.cast()) })
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn multiply_add(sums: __m512i, values: __m512i, weights: __m512i) -> __m512i {
        _mm512_dpbusd_epi32(sums, values, weights)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn finish(&self, vector: usize) -> Self::Finish {
        (_mm512_castsi512_ps(self.scales[vector].load()), _mm512_set1_epi32(self.output_zero.into()))
    }

    /// A quantized chain takes in no sum, which has scales of its own.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn numbers(
        (scales, _): Self::Finish,
        sums: __m512i,
        _: Option<*const u8>,
        _: __mmask16,
    ) -> __m512 {
        _mm512_mul_ps(_mm512_cvtepi32_ps(sums), scales)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn store((_, zero): Self::Finish, numbers: __m512, target: *mut u8, mask: __mmask16) {
        let steps = _mm512_add_epi32(_mm512_cvtps_epi32(numbers), zero);
        // SAFETY: the caller promises the masked elements.
        unsafe { _mm512_mask_cvtepi32_storeu_epi8(target.cast(), mask, steps) }
    }
}
