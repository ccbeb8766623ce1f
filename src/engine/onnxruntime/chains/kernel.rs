//! The inner loops. They compute a tile at a time: a few pixels of a panel, whose sums stay in registers.
//!
//! Whatever uses a vector instruction is inlined into [`Vector::enable`]. A closure that is not would make
//! each instruction a call, so there are loops here where `map` would read better.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::array;
use std::ops::Range;

use super::arithmetic::Arithmetic;
use super::vector::Vector;

/// Where an output pixel's window starts, and where it goes.
#[derive(Clone, Copy)]
pub(super) struct Pixel {
    pub source: usize,
    pub target: usize,
}

/// The most vectors of channels that a panel may have.
pub(super) fn widest_panel<A: Arithmetic, V: Vector>(depthwise: bool) -> usize {
    // With few registers, three vectors leave none for widened products. In a depthwise layer they
    // would read half of a cache line.
    let is_widened = size_of::<A::Operand<V>>() > size_of::<A::Element>();
    if V::REGISTERS < 32 && (is_widened || depthwise) { 2 } else { 3 }
}

/// The work on one panel, which is a few vectors of a layer's output channels.
pub(super) struct Pass<'a, A: Arithmetic, V: Vector, T> {
    pub arithmetic: &'a A,
    pub depthwise: bool,
    pub channels: Range<usize>,
    /// For each step of a sum, where its operands are in a pixel's window.
    pub offsets: &'a [usize],
    /// By step and vector.
    pub weights: &'a [V],
    pub bias: &'a [V],
    pub limits: [f32; 2],
    pub source: *const A::Operand<V>,
    pub target: *mut T,
    pub addend: Option<*const A::Element>,
}

/// # Safety
/// The unsafe functions need a processor that has `V`. Each pixel's window must lie in the source with `LANES`
/// operands to spare, and its channels in the target and the addend.
impl<A: Arithmetic, V: Vector, T> Pass<'_, A, V, T> {
    pub(super) unsafe fn run(&self, pixels: &[Pixel]) {
        // SAFETY: the caller promises the same.
        unsafe { if self.depthwise { self.divide::<true>(pixels) } else { self.divide::<false>(pixels) } }
    }

    /// Chooses the tiles. One takes a register for each sum, for each vector of weights, and for a value.
    unsafe fn divide<const DEPTHWISE: bool>(&self, pixels: &[Pixel]) {
        // SAFETY: the caller promises the same.
        unsafe {
            match self.bias.len() {
                1 => self.sweep::<7, 1, DEPTHWISE>(pixels),
                2 if const { V::REGISTERS >= 32 } => self.sweep::<7, 2, DEPTHWISE>(pixels),
                _ if const { V::REGISTERS >= 32 } => self.sweep::<7, 3, DEPTHWISE>(pixels),
                2 => {
                    let (sixes, fives) = split(pixels, 6);
                    self.sweep::<6, 2, DEPTHWISE>(sixes);
                    self.sweep::<5, 2, DEPTHWISE>(fives);
                }
                _ => {
                    let (fours, threes) = split(pixels, 4);
                    self.sweep::<4, 3, DEPTHWISE>(fours);
                    self.sweep::<3, 3, DEPTHWISE>(threes);
                }
            }
        }
    }

    unsafe fn sweep<const PIXELS: usize, const VECTORS: usize, const DEPTHWISE: bool>(
        &self,
        pixels: &[Pixel],
    ) {
        let (tiles, rest) = pixels.as_chunks::<PIXELS>();
        // A short tile repeats its last pixel.
        let short = rest.last().map(|last| array::from_fn(|index| *rest.get(index).unwrap_or(last)));
        let last_count = self.channels.len() - (VECTORS - 1) * V::LANES;
        // SAFETY: the caller promises the same.
        unsafe {
            V::enable(
                #[inline(always)]
                || {
                    // Unlike `self`, a copy is known not to change when the target is written.
                    let pass = Self { channels: self.channels.clone(), ..*self };
                    let mut finishes = [pass.arithmetic.finish(pass.channels.start); VECTORS];
                    for (vector, finish) in finishes.iter_mut().enumerate() {
                        *finish = pass.arithmetic.finish(pass.channels.start + vector * V::LANES);
                    }
                    for (number, tile) in tiles.iter().chain(&short).enumerate() {
                        let sums = pass.sum::<PIXELS, VECTORS, DEPTHWISE>(tile, number);
                        // The usual case is compiled by itself, with no mask and no branch.
                        if last_count == V::LANES && pass.addend.is_none() {
                            pass.store(tile, sums, &finishes, None, V::LANES);
                        } else {
                            pass.store(tile, sums, &finishes, pass.addend, last_count);
                        }
                    }
                },
            );
        }
    }

    /// `number` is the tile's, in its sweep.
    #[inline(always)]
    unsafe fn sum<const PIXELS: usize, const VECTORS: usize, const DEPTHWISE: bool>(
        &self,
        tile: &[Pixel; PIXELS],
        number: usize,
    ) -> [[V; VECTORS]; PIXELS] {
        let steps = self.weights.as_chunks::<VECTORS>().0;
        let source = self.source.wrapping_add(if DEPTHWISE { self.channels.start } else { 0 });
        let windows = tile.map(|pixel| source.wrapping_add(pixel.source));
        // Weights come from memory, so the first tiles each ask for a share of the next panel's.
        let ahead = self.weights.as_ptr_range().end.wrapping_add(number % VECTORS * steps.len());
        let mut sums = [*self.bias.first_chunk().expect("each vector has a bias"); PIXELS];
        for (step, (weights, &offset)) in steps.iter().zip(self.offsets).enumerate() {
            if !DEPTHWISE {
                // SAFETY: every x86-64 processor has this instruction, and it takes any address.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(step).cast()) };
            }
            for (sums, window) in sums.iter_mut().zip(windows) {
                for (vector, (sum, &weights)) in sums.iter_mut().zip(weights).enumerate() {
                    // SAFETY: this starts in the window, and ends within the operands to spare.
                    unsafe {
                        let values = if DEPTHWISE {
                            A::load(window.add(offset).add(vector * V::LANES))
                        } else {
                            V::splat(window.add(offset).cast::<u32>().read_unaligned())
                        };
                        *sum = A::multiply_add(*sum, values, weights);
                    }
                }
            }
        }
        sums
    }

    /// `last_count` is how many channels the last vector has.
    #[inline(always)]
    unsafe fn store<const PIXELS: usize, const VECTORS: usize>(
        &self,
        tile: &[Pixel; PIXELS],
        sums: [[V; VECTORS]; PIXELS],
        finishes: &[A::Finish<V>; VECTORS],
        addend: Option<*const A::Element>,
        last_count: usize,
    ) {
        for (sums, pixel) in sums.iter().zip(tile) {
            let start = pixel.target + self.channels.start;
            for (vector, (&sum, &finish)) in sums.iter().zip(finishes).enumerate() {
                let at = start + vector * V::LANES;
                let count = if vector == VECTORS - 1 { last_count } else { V::LANES };
                // SAFETY: the count leaves out what lies past the pixel's last channel.
                unsafe {
                    let (low, high) =
                        (V::splat(self.limits[0].to_bits()), V::splat(self.limits[1].to_bits()));
                    let numbers = A::numbers(finish, sum, addend.map(|addend| addend.add(at)), count);
                    A::results(finish, numbers.clip(low, high)).store(self.target.add(at), count);
                }
            }
        }
    }
}

/// Splits pixels into those for tiles of `size` and those for tiles of one less, so that no tile is short
/// unless there are very few pixels.
fn split(pixels: &[Pixel], size: usize) -> (&[Pixel], &[Pixel]) {
    let smaller_tiles = pixels.len().next_multiple_of(size) - pixels.len();
    pixels.split_at(pixels.len().saturating_sub(smaller_tiles * (size - 1)))
}
