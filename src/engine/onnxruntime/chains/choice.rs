//! Which instructions chains use, given the processor and the network.

use super::arithmetic::{Float, Quantized};
use super::find::Found;
use super::read::{Read, has_only_small_weights};
use super::vector::{Avx2, Avx512, Vector};
use crate::contract::Convolutions;
use crate::onnx::pb::GraphProto;

#[derive(Clone, Copy)]
pub(super) struct Processor {
    has_avx2: bool,
    has_avx_vnni: bool,
    has_avx512: bool,
    has_avx512_vnni: bool,
}

impl Processor {
    pub(super) fn detect() -> Self {
        Self {
            has_avx2: Avx2::is_available(),
            has_avx_vnni: is_x86_feature_detected!("avxvnni"),
            has_avx512: is_x86_feature_detected!("avx512f"),
            has_avx512_vnni: Avx512::is_available(),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Instructions {
    Avx512,
    Avx2,
}

pub(super) fn choose(
    wanted: Convolutions,
    processor: Processor,
    gains_with_avx2: bool,
) -> Option<Instructions> {
    match wanted {
        Convolutions::None => None,
        Convolutions::Avx2 => processor.has_avx2.then_some(Instructions::Avx2),
        Convolutions::Auto if processor.has_avx512_vnni => Some(Instructions::Avx512),
        // The library would use vectors twice as wide as ours.
        Convolutions::Auto if processor.has_avx512 => None,
        Convolutions::Auto => (processor.has_avx2 && gains_with_avx2).then_some(Instructions::Avx2),
    }
}

pub(super) trait Gain: Read {
    /// Whether such chains were measured to be a tenth faster than the library. With AVX2, arithmetic takes
    /// most of the time, so fewer networks gain than with AVX-512.
    fn gains_with_avx2(found: &[Found<Self>], graph: &GraphProto, processor: Processor) -> bool;
}

impl Gain for Float {
    /// Most layers must be in MobileNetV2's blocks: a widening layer, a depthwise one that ends in `Clip`, and a
    /// narrowing one. The library fuses `Relu` by itself.
    fn gains_with_avx2(found: &[Found<Self>], _: &GraphProto, _: Processor) -> bool {
        let is_block = |found: &&Found<Self>| matches!(&found.layers[..], [_, middle, _] if middle.limits[1].is_finite());
        let layers = |found: &Found<Self>| found.layers.len();
        2 * found.iter().filter(is_block).map(layers).sum::<usize>() > found.iter().map(layers).sum()
    }
}

impl Gain for Quantized {
    /// The library is as fast where it need not widen bytes before it multiplies them.
    fn gains_with_avx2(_: &[Found<Self>], graph: &GraphProto, processor: Processor) -> bool {
        !processor.has_avx_vnni && !has_only_small_weights(graph)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_processor_gets_only_instructions_that_it_has() {
        let old =
            Processor { has_avx2: false, has_avx_vnni: false, has_avx512: false, has_avx512_vnni: false };
        let haswell = Processor { has_avx2: true, ..old };
        let skylake = Processor { has_avx512: true, ..haswell };
        let ice_lake = Processor { has_avx512_vnni: true, ..skylake };
        let all = |wanted, gains| [old, haswell, skylake, ice_lake].map(|each| choose(wanted, each, gains));

        use Instructions::{Avx2, Avx512};
        assert_eq!(all(Convolutions::Auto, true), [None, Some(Avx2), None, Some(Avx512)]);
        assert_eq!(all(Convolutions::Auto, false), [None, None, None, Some(Avx512)]);
        assert_eq!(all(Convolutions::Avx2, false), [None, Some(Avx2), Some(Avx2), Some(Avx2)]);
        assert_eq!(all(Convolutions::None, true), [None, None, None, None]);
    }
}
