//! Reads variables from a checkpoint: an index, and the shards that hold the data.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::{constant, proto, table};
use crate::convert::ConvertError;
use crate::convert::graph::elements::from_bytes;
use crate::tensor::{DataType, Tensor, element_count};

pub struct Checkpoint {
    folder: PathBuf,
    shards: u32,
    entries: BTreeMap<Vec<u8>, Bytes>,
}

/// A box within a tensor.
type Region = Vec<Range<usize>>;

impl Checkpoint {
    /// `None` where `folder` has no index, as with a model that has no variables.
    pub fn open(folder: &Path) -> Result<Option<Self>, ConvertError> {
        let index = folder.join("variables.index");
        if !index.is_file() {
            return Ok(None);
        }
        let damaged = |problem| ConvertError::Corrupt(format!("variables.index {problem}"));
        let file = fs::read(&index).map_err(ConvertError::io(&index))?;
        let mut entries = table::read(&file.into()).map_err(damaged)?;
        let header = entries.remove(b"".as_slice()).ok_or_else(|| damaged("has no header"))?;
        let header: proto::BundleHeader = proto::decode(header, "variables.index")?;
        if header.big_endian {
            return Err(damaged("was written on a big-endian machine"));
        }
        Ok(Some(Self { folder: folder.to_owned(), shards: header.shards, entries }))
    }

    /// `part` is empty for the whole tensor, or is its shape and a part of it, as in `10 4 0,5:-`.
    pub fn tensor(&self, name: &str, part: &str) -> Result<Tensor, ConvertError> {
        let misfit = || damaged(name, "does not fit its shape");
        let entry = self.entry(name, name.as_bytes())?;
        let shape = entry.shape.fixed().ok_or_else(misfit)?;
        let datatype =
            constant::datatype(entry.dtype).map_err(|what| damaged(name, &format!("has {what}")))?;
        if entry.parts.is_empty() && part.is_empty() {
            let bytes = self.stored(name, &entry)?;
            let data = match datatype {
                DataType::Bytes => strings(&bytes, &shape, entry.checksum).map(Into::into),
                _ => from_bytes(datatype, &bytes),
            };
            return data.and_then(|data| Tensor::new(shape, data).ok()).ok_or_else(misfit);
        }
        let whole: Region = shape.iter().map(|&extent| 0..extent).collect();
        let wanted = match part {
            "" => whole.clone(),
            _ => parse_part(part).and_then(|part| region(&part, &shape)).ok_or_else(misfit)?,
        };
        let mut pieces = Vec::new();
        if entry.parts.is_empty() {
            pieces.push((whole, self.stored(name, &entry)?));
        }
        for part in &entry.parts {
            let held = region(part, &shape).ok_or_else(misfit)?;
            if volume(&overlap(&held, &wanted)) != Some(0) {
                if pieces.iter().any(|(other, _)| volume(&overlap(&held, other)) != Some(0)) {
                    return Err(damaged(name, "is saved in parts that overlap"));
                }
                pieces.push((held, self.stored(name, &self.entry(name, &part_key(name, part))?)?));
            }
        }
        let bytes = datatype.width().and_then(|width| assemble(&wanted, &pieces, width));
        let data = bytes.and_then(|bytes| from_bytes(datatype, &bytes));
        data.and_then(|data| Tensor::new(extents(&wanted), data).ok()).ok_or_else(misfit)
    }

    fn entry(&self, name: &str, key: &[u8]) -> Result<proto::BundleEntry, ConvertError> {
        let entry = self.entries.get(key).ok_or_else(|| damaged(name, "is missing"))?;
        proto::decode(entry.clone(), "variables.index")
    }

    fn stored(&self, name: &str, entry: &proto::BundleEntry) -> Result<Vec<u8>, ConvertError> {
        let shard = format!("variables.data-{:05}-of-{:05}", entry.shard, self.shards);
        let path = self.folder.join(&shard);
        if !path.is_file() {
            return Err(ConvertError::Corrupt(format!("variables/{shard} is missing")));
        }
        let mut file = File::open(&path).map_err(ConvertError::io(&path))?;
        if entry.offset.saturating_add(entry.size) > file.metadata().map_err(ConvertError::io(&path))?.len() {
            return Err(ConvertError::Corrupt(format!("variables/{shard} is truncated")));
        }
        let mut bytes = vec![0; entry.size as usize];
        let read = file.seek(SeekFrom::Start(entry.offset)).and_then(|_| file.read_exact(&mut bytes));
        read.map_err(ConvertError::io(&path))?;
        let is_text = constant::datatype(entry.dtype) == Ok(DataType::Bytes);
        if !is_text && table::masked(crc32c::crc32c(&bytes)) != entry.checksum {
            return Err(damaged(name, "fails its checksum"));
        }
        Ok(bytes)
    }
}

fn damaged(name: &str, problem: &str) -> ConvertError {
    ConvertError::Corrupt(format!("the checkpoint's {name:?} {problem}"))
}

/// All the lengths come first, as varints, but the checksum counts each as four bytes.
fn strings(mut bytes: &[u8], shape: &[usize], checksum: u32) -> Option<Vec<Vec<u8>>> {
    let lengths: Vec<_> =
        (0..element_count(shape)?).map(|_| table::length(&mut bytes)).collect::<Option<_>>()?;
    let widened: Vec<_> = lengths.iter().flat_map(|&length| (length as u32).to_le_bytes()).collect();
    if table::masked(crc32c::crc32c_append(crc32c::crc32c(&widened), bytes)) != checksum {
        return None;
    }
    let mut texts = bytes.get(4..)?;
    lengths.into_iter().map(|length| texts.split_off(..length).map(<[u8]>::to_vec)).collect()
}

fn parse_part(text: &str) -> Option<proto::Part> {
    let span = |text: &str| match text.split_once(',') {
        Some((start, length)) => {
            Some(proto::Span { start: start.parse().ok()?, length: Some(length.parse().ok()?) })
        }
        None => (text == "-").then(proto::Span::default),
    };
    Some(proto::Part { spans: text.rsplit(' ').next()?.split(':').map(span).collect::<Option<_>>()? })
}

fn region(part: &proto::Part, shape: &[usize]) -> Option<Region> {
    let range = |(span, &extent): (&proto::Span, &usize)| {
        let start = usize::try_from(span.start).ok()?;
        let end = start.checked_add(span.length.map_or(Some(extent), |length| length.try_into().ok())?)?;
        (end <= extent).then_some(start..end)
    };
    (part.spans.len() == shape.len()).then(|| part.spans.iter().zip(shape).map(range).collect())?
}

fn extents(region: &Region) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

fn volume(region: &Region) -> Option<usize> {
    element_count(&extents(region))
}

fn overlap(a: &Region, b: &Region) -> Region {
    a.iter().zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
}

/// Copies `wanted` out of pieces that do not overlap. `None` if they do not cover it.
fn assemble(wanted: &Region, pieces: &[(Region, Vec<u8>)], width: usize) -> Option<Vec<u8>> {
    let mut covered = 0;
    for (held, bytes) in pieces {
        (volume(held)?.checked_mul(width)? == bytes.len()).then_some(())?;
        covered += volume(&overlap(held, wanted))?;
    }
    let mut whole = (volume(wanted)? == covered).then(|| vec![0; covered * width])?;
    for (held, bytes) in pieces {
        let common = overlap(held, wanted);
        let offset = |within: &Region, mut element: usize| {
            let (mut offset, mut stride) = (0, width);
            for (common, within) in common.iter().zip(within).rev() {
                offset += (common.start - within.start + element % common.len()) * stride;
                element /= common.len();
                stride *= within.len();
            }
            offset
        };
        let row = common.last().map_or(1, Range::len).max(1);
        for first in (0..volume(&common)?).step_by(row) {
            whole[offset(wanted, first)..][..row * width]
                .copy_from_slice(&bytes[offset(held, first)..][..row * width]);
        }
    }
    Some(whole)
}

/// A part's key: zero, the name, the rank and each span, in an encoding that sorts as the values do.
fn part_key(name: &str, part: &proto::Part) -> Vec<u8> {
    let mut key = [b"\0", name.as_bytes(), b"\0\x01"].concat();
    match part.spans.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in part.spans.iter().flat_map(|span| [span.start, span.length.unwrap_or(-1)]) {
        // As many leading ones as there are bytes, inverted for a negative number.
        let bytes = (64 - number.max(!number).leading_zeros() as usize) / 7 + 1;
        let encoded = i128::from(number) ^ (((1 << bytes) - 1) << (7 * bytes));
        key.extend(&encoded.to_be_bytes()[16 - bytes..]);
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_assembled_across_pieces_only_if_they_cover_it() {
        let pieces = [(vec![0..2, 0..2], vec![1, 2, 4, 5]), (vec![0..2, 2..3], vec![3, 6])];
        assert_eq!(assemble(&vec![0..2, 1..3], &pieces, 1), Some(vec![2, 3, 5, 6]));
        assert_eq!(assemble(&vec![0..2, 1..3], &pieces[..1], 1), None);
        assert_eq!(assemble(&vec![0..1 << 40, 0..3], &pieces, 1), None);
    }
}
