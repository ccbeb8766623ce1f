//! FarmHash's `Fingerprint64`, which is frozen so that a string's bucket never changes.
//!
//! The `farmhash` crate gives other values for lengths of 128, 192 and so on.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const BLOCK: usize = 64;

pub(super) fn fingerprint(text: &[u8]) -> u64 {
    let (size, length) = (text.len(), Wrapping(text.len() as u64));
    let factor = K2 + length + length;
    let (front, back) = (|at| read::<8>(text, at), |at| read::<8>(text, size - at));
    let hash = match size {
        0 => K2,
        1..4 => {
            let [first, middle, last] = [0, size / 2, size - 1].map(|at| read::<1>(text, at));
            shift_mix(((first + (middle << 8)) * K2) ^ ((length + (last << 2)) * K0)) * K2
        }
        4..8 => combine(length + (read::<4>(text, 0) << 3), read::<4>(text, size - 4), factor),
        8..=16 => {
            let (a, b) = (front(0) + K2, back(8));
            combine(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor)
        }
        17..=32 => {
            let (u, v) = stir([front(0) * K1, front(8), back(8) * factor, back(16) * K2], K2);
            combine(u, v, factor)
        }
        33..=64 => {
            let a = front(0) * K2;
            let (y, v) = stir([a, front(8), back(8) * factor, back(16) * K2], K2);
            let z = combine(y, v, factor);
            let rest = [front(16) * factor, front(24), (y + back(32)) * factor, (z + back(24)) * factor];
            let (u, v) = stir(rest, a);
            combine(u, v, factor)
        }
        _ => of_blocks(text),
    };
    hash.0
}

fn of_blocks(text: &[u8]) -> Word {
    const SEED: Word = Wrapping(81);
    let (x, y) = (SEED * K2 + read::<8>(text, 0), SEED * K1 + Wrapping(113));
    let mut state = State { x, y, z: shift_mix(y * K2 + Wrapping(113)) * K2, ..State::default() };
    // The last block is always the text's last 64 bytes, which may overlap the block before.
    let (blocks, remainder) = text[..text.len() - 1].as_chunks::<BLOCK>();
    blocks.iter().for_each(|block| state.absorb(block, K1, Wrapping(1)));
    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.w.0 += Wrapping(remainder.len() as u64);
    state.v.0 += state.w.0;
    state.w.0 += state.v.0;
    state.absorb(&text[text.len() - BLOCK..], factor, Wrapping(9));
    let State { x, y, z, v, w } = state;
    combine(combine(v.0, w.0, factor) + shift_mix(y) * K0 + z, combine(v.1, w.1, factor) + x, factor)
}

#[derive(Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: (Word, Word),
    w: (Word, Word),
}

impl State {
    fn absorb(&mut self, block: &[u8], factor: Word, weight: Word) {
        let (Self { x, y, z, v, w }, word) = (&*self, |at| read::<8>(block, at));
        let x = (rotate(x + y + v.0 + word(8), 37) * factor) ^ (w.1 * weight);
        let y = rotate(y + v.1 + word(48), 42) * factor + v.0 * weight + word(40);
        let z = rotate(z + w.0, 33) * factor;
        let (v, w) = (half(block, v.1 * factor, x + w.0), half(&block[32..], z + w.1, y + word(16)));
        *self = Self { x: z, y, z: x, v, w };
    }
}

/// Hashes 32 bytes with two seeds.
fn half(bytes: &[u8], a: Word, b: Word) -> (Word, Word) {
    let [first, second, third, fourth] = [0, 8, 16, 24].map(|at| read::<8>(bytes, at));
    let (start, sum) = (a + first, a + first + second + third);
    (sum + fourth, rotate(b + start + fourth, 21) + rotate(sum, 44) + start)
}

fn stir([a, b, c, d]: [Word; 4], offset: Word) -> (Word, Word) {
    (rotate(a + b, 43) + rotate(c, 30) + d, a + rotate(b + offset, 18) + c)
}

fn combine(u: Word, v: Word, factor: Word) -> Word {
    shift_mix((v ^ shift_mix((u ^ v) * factor)) * factor) * factor
}

fn shift_mix(word: Word) -> Word {
    word ^ (word >> 47)
}

fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn read<const BYTES: usize>(text: &[u8], at: usize) -> Word {
    let mut word = [0; 8];
    word[..BYTES].copy_from_slice(&text[at..at + BYTES]);
    Wrapping(u64::from_le_bytes(word))
}
