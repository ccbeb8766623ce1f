//! Reads a checkpoint's index, which is a sorted table in LevelDB's layout.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use prost::encoding::decode_varint;

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
/// Keys share prefixes, so a small file can stand for far more.
const MAX_KEY_BYTES: usize = 64 << 20;
const SNAPPY: u8 = 1;
/// Snappy spends three bytes on a copy of at most 64.
const MAX_EXPANSION: usize = 22;
const TRUNCATED: &str = "is truncated";

/// The form in which checksums are stored.
pub fn masked(checksum: u32) -> u32 {
    checksum.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// Every key with its value. An error says what is wrong with the file.
pub fn read(file: &Bytes) -> Result<BTreeMap<Vec<u8>, Bytes>, &'static str> {
    if file.len() < FOOTER_BYTES || !file.ends_with(&MAGIC.to_le_bytes()) {
        return Err("is truncated, or is not a checkpoint's index");
    }
    let mut footer = file.slice(file.len() - FOOTER_BYTES..);
    let _metadata = location(&mut footer)?;
    let mut key_budget = MAX_KEY_BYTES;
    let mut table = BTreeMap::new();
    let mut read_up_to = 0;
    for (_, mut pointer) in entries(block(file, location(&mut footer)?)?, &mut key_budget)? {
        let (offset, size) = location(&mut pointer)?;
        if offset < read_up_to {
            return Err("has overlapping blocks");
        }
        table.extend(entries(block(file, (offset, size))?, &mut key_budget)?);
        read_up_to = offset + size;
    }
    Ok(table)
}

pub fn length(bytes: &mut impl Buf) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

fn location(bytes: &mut Bytes) -> Result<(usize, usize), &'static str> {
    length(bytes).zip(length(bytes)).ok_or(TRUNCATED)
}

/// A block is followed by a byte that names its compression, and by the checksum of both.
fn block(file: &Bytes, (offset, size): (usize, usize)) -> Result<Bytes, &'static str> {
    let (content, rest) = file.get(offset..).and_then(|rest| rest.split_at_checked(size)).ok_or(TRUNCATED)?;
    let [compression, checksum @ ..] = *rest.first_chunk::<5>().ok_or(TRUNCATED)?;
    if masked(crc32c::crc32c_append(crc32c::crc32c(content), &[compression])).to_le_bytes() != checksum {
        return Err("fails its checksum");
    }
    match compression {
        0 => Ok(file.slice_ref(content)),
        SNAPPY if snap::raw::decompress_len(content).is_ok_and(|length| length <= size * MAX_EXPANSION) => {
            let expanded = snap::raw::Decoder::new().decompress_vec(content);
            expanded.map(Bytes::from).map_err(|_| "does not decompress")
        }
        _ => Err("does not decompress"),
    }
}

fn entries(mut block: Bytes, key_budget: &mut usize) -> Result<Vec<(Vec<u8>, Bytes)>, &'static str> {
    // The block ends with offsets for binary search, and their count.
    let offsets = u32::from_le_bytes(*block.last_chunk().ok_or(TRUNCATED)?) as usize;
    block.truncate(block.len().checked_sub(offsets.saturating_add(1).saturating_mul(4)).ok_or(TRUNCATED)?);
    let (mut key, mut entries) = (Vec::new(), Vec::new());
    while block.has_remaining() {
        let shared = length(&mut block).ok_or(TRUNCATED)?;
        let (own, size) = location(&mut block)?;
        if shared > key.len() || own.saturating_add(size) > block.len() {
            return Err(TRUNCATED);
        }
        key.truncate(shared);
        key.extend_from_slice(&block.split_to(own));
        *key_budget = key_budget.checked_sub(key.len()).ok_or("holds more than 64 MiB of names")?;
        entries.push((key.clone(), block.split_to(size)));
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(content: &[u8], compression: u8) -> Bytes {
        let stored = [content, &[compression]].concat();
        [&stored[..], &masked(crc32c::crc32c(&stored)).to_le_bytes()].concat().into()
    }

    #[test]
    fn a_compressed_block_is_expanded_unless_it_claims_an_impossible_size() {
        let text = b"kernel".repeat(100);
        let compressed = snap::raw::Encoder::new().compress_vec(&text).unwrap();
        assert_eq!(block(&sealed(&compressed, SNAPPY), (0, compressed.len())), Ok(text.into()));
        assert!(block(&sealed(&[0xff, 0xff, 0xff, 0xff, 0x0f], SNAPPY), (0, 5)).is_err());
    }
}
