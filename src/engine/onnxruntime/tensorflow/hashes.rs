//! TensorFlow's three ways to put a string in a bucket. Each takes strings and the number of buckets.

use siphasher::sip::SipHasher24;

use super::arguments::{Inputs, Outputs, misused};
use super::fingerprint::fingerprint;

const MURMUR_FACTOR: u64 = 0xc6a4_a793_5bd1_e995;

fn in_buckets(inputs: &Inputs, hash: impl Fn(&[u8]) -> u64) -> Outputs {
    let buckets = inputs.size(1)? as u64;
    inputs.map_texts(|text| Ok(hash(text).checked_rem(buckets).ok_or_else(misused)? as i64))
}

pub(super) fn farm(inputs: &Inputs) -> Outputs {
    in_buckets(inputs, fingerprint)
}

/// Also takes the two halves of a key.
pub(super) fn sip(inputs: &Inputs) -> Outputs {
    let hasher = SipHasher24::new_with_keys(inputs.int(2)? as u64, inputs.int(3)? as u64);
    in_buckets(inputs, |text| hasher.hash(text))
}

/// MurmurHash64A, with TensorFlow's seed.
pub(super) fn murmur(inputs: &Inputs) -> Outputs {
    const SEED: u64 = 0xde_cafc_affe;
    in_buckets(inputs, |text| {
        let (words, tail) = text.as_chunks::<8>();
        let start = SEED ^ (text.len() as u64).wrapping_mul(MURMUR_FACTOR);
        let mut hash = words.iter().fold(start, |hash, &word| absorb(hash, u64::from_le_bytes(word)));
        if !tail.is_empty() {
            let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            hash = (hash ^ word).wrapping_mul(MURMUR_FACTOR);
        }
        finish(hash)
    })
}

/// One hash of two, as a feature cross makes it.
pub(super) fn chain(first: u64, second: u64) -> u64 {
    finish(absorb(first ^ MURMUR_FACTOR, second))
}

fn absorb(hash: u64, word: u64) -> u64 {
    (hash ^ shift_mix(word.wrapping_mul(MURMUR_FACTOR)).wrapping_mul(MURMUR_FACTOR))
        .wrapping_mul(MURMUR_FACTOR)
}

fn finish(hash: u64) -> u64 {
    shift_mix(shift_mix(hash).wrapping_mul(MURMUR_FACTOR))
}

fn shift_mix(word: u64) -> u64 {
    word ^ (word >> 47)
}
