//! Reads a stored tensor's elements, in whichever of ONNX's three ways they are stored: as raw bytes,
//! as a list of numbers, or in an external file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use bytemuck::pod_collect_to_vec as cast;

use super::pb::TensorProto;
use super::pb::tensor_proto::{DataLocation, DataType as OnnxType};
use crate::tensor::{Data, DataType, Tensor, element_count};

/// `folder` is where external data lies.
pub fn read(stored: &TensorProto, folder: Option<&Path>) -> io::Result<Tensor> {
    let datatype = datatype(stored.data_type).ok_or_else(|| invalid("its element type is not supported"))?;
    let bytes = || bytes(stored, folder);
    let data = match datatype {
        DataType::Bool => Data::Bool(bytes()?.iter().map(|&byte| byte != 0).collect()),
        DataType::U8 => Data::U8(bytes()?.into_owned()),
        DataType::U16 => Data::U16(cast(&bytes()?)),
        DataType::U32 => Data::U32(cast(&bytes()?)),
        DataType::U64 => Data::U64(cast(&bytes()?)),
        DataType::I8 => Data::I8(cast(&bytes()?)),
        DataType::I16 => Data::I16(cast(&bytes()?)),
        DataType::I32 => Data::I32(cast(&bytes()?)),
        DataType::I64 => Data::I64(cast(&bytes()?)),
        DataType::F16 => Data::F16(cast(&bytes()?)),
        DataType::Bf16 => Data::Bf16(cast(&bytes()?)),
        DataType::F32 => Data::F32(cast(&bytes()?)),
        DataType::F64 => Data::F64(cast(&bytes()?)),
        DataType::Bytes => Data::Bytes(stored.string_data.clone()),
    };
    Tensor::new(shape(stored)?, data).map_err(io::Error::other)
}

/// The elements as little-endian bytes, for a type of fixed width.
fn bytes<'a>(stored: &'a TensorProto, folder: Option<&Path>) -> io::Result<Cow<'a, [u8]>> {
    let bytes = if is_external(stored) {
        Cow::Owned(external_bytes(stored, folder)?)
    } else if stored.raw_data.is_empty() {
        Cow::Owned(listed_bytes(stored, bits(stored.data_type).unwrap_or(0) / 8))
    } else {
        Cow::Borrowed(&stored.raw_data[..])
    };
    let fits = stored_length(stored) == Some(bytes.len());
    if fits { Ok(bytes) } else { Err(invalid("its data does not fit its shape")) }
}

/// How many raw bytes a tensor of this type and shape has. None for strings and unknown types.
pub fn stored_length(stored: &TensorProto) -> Option<usize> {
    Some(element_count(&shape(stored).ok()?)?.checked_mul(bits(stored.data_type)?)?.div_ceil(8))
}

fn bits(code: i32) -> Option<usize> {
    use OnnxType::{Float4e2m1, Float8e4m3fn, Float8e4m3fnuz, Float8e5m2, Float8e5m2fnuz, Int4, Uint4};
    match OnnxType::try_from(code).ok()? {
        Int4 | Uint4 | Float4e2m1 => Some(4),
        Float8e4m3fn | Float8e4m3fnuz | Float8e5m2 | Float8e5m2fnuz => Some(8),
        _ => Some(datatype(code)?.width()? * 8),
    }
}

pub(super) fn is_external(stored: &TensorProto) -> bool {
    stored.data_location == Some(DataLocation::External as i32)
}

pub(super) fn external_entry<'a>(stored: &'a TensorProto, key: &str) -> Option<&'a str> {
    stored.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

pub(super) fn external_bytes(stored: &TensorProto, folder: Option<&Path>) -> io::Result<Vec<u8>> {
    let number =
        |key| external_entry(stored, key).map(str::parse::<u64>).transpose().map_err(io::Error::other);
    let (folder, location) =
        folder.zip(external_entry(stored, "location")).ok_or_else(|| invalid("it names no file"))?;
    let mut file = File::open(folder.join(location))?;
    let offset = file.seek(SeekFrom::Start(number("offset")?.unwrap_or(0)))?;
    let rest = file.metadata()?.len().saturating_sub(offset);
    let length = stored_length(stored).map(|length| length as u64).or(number("length")?).unwrap_or(rest);

    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.min(rest) as usize)?;
    if file.take(length).read_to_end(&mut bytes)? as u64 == length {
        Ok(bytes)
    } else {
        Err(invalid(&format!("it ends before tensor {:?} does", stored.name)))
    }
}

/// A type with no list of its own is stored in the low bytes of a wider type's list.
fn listed_bytes(stored: &TensorProto, width: usize) -> Vec<u8> {
    let words = (stored.int32_data.iter().map(|&number| number as u64))
        .chain(stored.int64_data.iter().map(|&number| number as u64))
        .chain(stored.uint64_data.iter().copied())
        .chain(stored.float_data.iter().map(|number| number.to_bits().into()))
        .chain(stored.double_data.iter().map(|number| number.to_bits()));
    words.flat_map(|word| word.to_le_bytes().into_iter().take(width)).collect()
}

fn shape(stored: &TensorProto) -> io::Result<Vec<usize>> {
    let extents = stored.dims.iter().map(|&extent| usize::try_from(extent));
    extents.collect::<Result<_, _>>().map_err(|_| invalid("its shape has a negative extent"))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

pub(super) fn datatype(code: i32) -> Option<DataType> {
    Some(match OnnxType::try_from(code).ok()? {
        OnnxType::Bool => DataType::Bool,
        OnnxType::Uint8 => DataType::U8,
        OnnxType::Uint16 => DataType::U16,
        OnnxType::Uint32 => DataType::U32,
        OnnxType::Uint64 => DataType::U64,
        OnnxType::Int8 => DataType::I8,
        OnnxType::Int16 => DataType::I16,
        OnnxType::Int32 => DataType::I32,
        OnnxType::Int64 => DataType::I64,
        OnnxType::Float16 => DataType::F16,
        OnnxType::Bfloat16 => DataType::Bf16,
        OnnxType::Float => DataType::F32,
        OnnxType::Double => DataType::F64,
        OnnxType::String => DataType::Bytes,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::onnx::pb::StringStringEntryProto;

    #[test]
    fn raw_listed_and_external_elements_read_alike() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("data"), [9, 0xfe, 0xff, 3, 0, 9]).unwrap();
        let entry = |key: &str, value: &str| StringStringEntryProto { key: key.into(), value: value.into() };
        let empty = TensorProto { dims: vec![2], data_type: OnnxType::Int16 as i32, ..Default::default() };
        let raw = TensorProto { raw_data: vec![0xfe, 0xff, 3, 0], ..empty.clone() };
        let listed = TensorProto { int32_data: vec![-2, 3], ..empty.clone() };
        let external = TensorProto {
            data_location: Some(DataLocation::External as i32),
            external_data: vec![entry("location", "data"), entry("offset", "1")],
            ..empty.clone()
        };
        for stored in [raw, listed, external] {
            assert_eq!(read(&stored, Some(folder.path())).unwrap().data(), &Data::I16(vec![-2, 3]));
        }
        assert!(read(&empty, None).is_err());
    }
}
