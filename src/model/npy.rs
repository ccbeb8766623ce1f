//! NumPy's .npy and .npz files, as tensors.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use crate::engine::elements::with_elements;
use crate::tensor::{Data, Tensor, element_count};

/// The most that one file may hold once it is decompressed.
pub const LIMIT_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {source}", path.display())]
pub struct NpyError {
    path: PathBuf,
    source: io::Error,
}

/// The array in a file that `numpy.save` wrote.
pub fn read_npy(path: &Path) -> Result<Tensor, NpyError> {
    let read = || parse(&read_within(std::fs::File::open(path)?, LIMIT_BYTES)?);
    read().map_err(|source| NpyError { path: path.to_owned(), source })
}

/// The named arrays in a file that `numpy.savez` wrote, in the file's order.
pub fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>, NpyError> {
    let read = || {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(std::fs::File::open(path)?))
            .map_err(|error| invalid(format!("it is not an .npz file, as numpy.savez writes: {error}")))?;
        let mut arrays = Vec::new();
        let mut room = LIMIT_BYTES;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let Some(name) = entry.name()?.strip_suffix(".npy").map(str::to_owned) else { continue };
            if entry.size() > room {
                return Err(too_large());
            }
            let bytes = read_within(entry, room)?;
            room -= bytes.len() as u64;
            let tensor = parse(&bytes).map_err(|error| invalid(format!("array {name:?}: {error}")))?;
            arrays.push((name, tensor));
        }
        Ok(arrays)
    };
    read().map_err(|source| NpyError { path: path.to_owned(), source })
}

/// Writes arrays of UINT8 or of text as `numpy.savez` does.
pub fn write_npz(file: impl Write + Seek, arrays: &[(String, Tensor)]) -> io::Result<()> {
    let mut archive = zip::ZipWriter::new(file);
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), stored)?;
        let shape: Vec<_> = array.shape().iter().map(|&extent| extent as u64).collect();
        match array.data() {
            Data::U8(bytes) => {
                let mut writer = WriteOptions::<u8>::new()
                    .default_dtype()
                    .shape(&shape)
                    .writer(&mut archive)
                    .begin_nd()?;
                writer.extend(bytes.iter().copied())?;
                writer.finish()?;
            }
            Data::Bytes(texts) => {
                let texts: Vec<_> = texts.iter().map(|text| String::from_utf8_lossy(text)).collect();
                let longest = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
                let kind = DType::Plain(format!("<U{longest}").parse().map_err(io::Error::other)?);
                let mut writer =
                    WriteOptions::<str>::new().dtype(kind).shape(&shape).writer(&mut archive).begin_nd()?;
                texts.iter().try_for_each(|text| writer.push(text))?;
                writer.finish()?;
            }
            other => return Err(invalid(format!("an array of {} cannot be written", other.datatype()))),
        }
    }
    archive.finish()?.flush()
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn too_large() -> io::Error {
    invalid(format!("it holds more than {} MiB", LIMIT_BYTES >> 20))
}

fn read_within(reader: impl Read, room: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(room + 1).read_to_end(&mut bytes)? as u64 > room { Err(too_large()) } else { Ok(bytes) }
}

fn parse(mut bytes: &[u8]) -> io::Result<Tensor> {
    let header = NpyHeader::from_reader(&mut bytes)?;
    if header.uses_pickled_array() {
        return Err(invalid("it holds pickled objects; save strings with .astype(str)"));
    }
    let DType::Plain(kind) = header.dtype() else {
        return Err(invalid("it holds records, not a plain array"));
    };
    let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
    let needed = element_count(&shape)
        .zip(kind.num_bytes())
        .and_then(|(count, width)| count.checked_mul(width.max(1)));
    if needed.is_none_or(|needed| needed > bytes.len()) {
        return Err(invalid(format!("it is too short for its shape {shape:?}")));
    }
    let order = header.order();
    let file = NpyFile::with_header(header, bytes);
    let mut data = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Bool, _) => Data::Bool(file.into_vec()?),
        (TypeChar::Uint, 1) => Data::U8(file.into_vec()?),
        (TypeChar::Uint, 2) => Data::U16(file.into_vec()?),
        (TypeChar::Uint, 4) => Data::U32(file.into_vec()?),
        (TypeChar::Uint, 8) => Data::U64(file.into_vec()?),
        (TypeChar::Int, 1) => Data::I8(file.into_vec()?),
        (TypeChar::Int, 2) => Data::I16(file.into_vec()?),
        (TypeChar::Int, 4) => Data::I32(file.into_vec()?),
        (TypeChar::Int, 8) => Data::I64(file.into_vec()?),
        (TypeChar::Float, 2) => Data::F16(file.into_vec()?),
        (TypeChar::Float, 4) => Data::F32(file.into_vec()?),
        (TypeChar::Float, 8) => Data::F64(file.into_vec()?),
        (TypeChar::ByteStr, _) => Data::Bytes(file.into_vec()?),
        (TypeChar::UnicodeStr, _) => {
            Data::Bytes(file.into_vec::<String>()?.into_iter().map(String::into_bytes).collect())
        }
        _ => return Err(invalid(format!("no model takes its element type, {kind}"))),
    };
    if order == Order::Fortran {
        with_elements!(&mut data, elements => *elements = to_row_major(elements, &shape));
    }
    Tensor::new(shape, data).map_err(io::Error::other)
}

/// `numpy.save` keeps column-major order, which transposed arrays and data frames often have.
fn to_row_major<T: Clone>(elements: &[T], shape: &[usize]) -> Vec<T> {
    let stored_at = |mut index: usize| {
        shape.iter().rev().fold(0, |position, &extent| {
            let coordinate = index % extent;
            index /= extent;
            position * extent + coordinate
        })
    };
    (0..elements.len()).map(|index| elements[stored_at(index)].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn npy(header: &str, data: &[u8]) -> Vec<u8> {
        let header = format!("{header}\n");
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
    }

    #[test]
    fn column_major_arrays_come_out_in_row_major_order() {
        let file = npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", &[1, 4, 2, 5, 3, 6]);
        assert_eq!(parse(&file).unwrap(), Tensor::new(vec![2, 3], vec![1u8, 2, 3, 4, 5, 6]).unwrap());
    }

    #[test]
    fn a_claimed_shape_allocates_nothing() {
        let file = npy("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000, 1000000)}", &[0; 4]);
        assert!(parse(&file).unwrap_err().to_string().contains("too short"));
    }
}
