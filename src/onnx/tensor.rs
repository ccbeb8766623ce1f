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
pub(super) fn read(stored: &TensorProto, folder: Option<&Path>) -> io::Result<Tensor> {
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
    let width = datatype(stored.data_type).and_then(DataType::width);
    let width = width.ok_or_else(|| invalid("its elements have no fixed width"))?;
    let length = element_count(&shape(stored)?).and_then(|count| count.checked_mul(width));
    let length = length.ok_or_else(|| invalid("it is too large"))?;
    let bytes = if is_external(stored) {
        Cow::Owned(external_bytes(stored, folder, length)?)
    } else if stored.raw_data.is_empty() {
        Cow::Owned(listed_bytes(stored, width))
    } else {
        Cow::Borrowed(&stored.raw_data[..])
    };
    if bytes.len() == length { Ok(bytes) } else { Err(invalid("its data does not fill its shape")) }
}

pub(super) fn is_external(stored: &TensorProto) -> bool {
    stored.data_location == Some(DataLocation::External as i32)
}

fn external_bytes(stored: &TensorProto, folder: Option<&Path>, length: usize) -> io::Result<Vec<u8>> {
    let entry = |key| stored.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let (folder, location) = folder.zip(entry("location")).ok_or_else(|| invalid("it names no file"))?;
    let offset = entry("offset").map_or(Ok(0), |offset| offset.parse()).map_err(io::Error::other)?;
    let mut file = File::open(folder.join(location))?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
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
