//! NumPy's .npy and .npz files, as tensors.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use npyz::{DType, NpyHeader, Order, TypeChar, TypeRead, TypeStr, WriteOptions, WriterBuilder};

use crate::engine::elements::with_elements;
use crate::engine::rows::slice;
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

/// Writes arrays as `numpy.savez` does. NumPy has no BF16, and BYTES are written as text.
pub fn write_npz(file: impl Write + Seek, arrays: &[(String, Tensor)]) -> io::Result<()> {
    let mut archive = zip::ZipWriter::new(file);
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), stored)?;
        let shape: Vec<_> = array.shape().iter().map(|&extent| extent as u64).collect();
        match array.data() {
            Data::Bool(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::U8(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::U16(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::U32(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::U64(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::I8(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::I16(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::I32(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::I64(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::F16(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::F32(numbers) => write_numbers(&mut archive, &shape, numbers)?,
            Data::F64(numbers) => write_numbers(&mut archive, &shape, numbers)?,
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

fn write_numbers<T: npyz::AutoSerialize>(file: impl Write, shape: &[u64], numbers: &[T]) -> io::Result<()> {
    // The archive computes a checksum at each write.
    let mut file = io::BufWriter::new(file);
    let mut writer = WriteOptions::<T>::new().default_dtype().shape(shape).writer(&mut file).begin_nd()?;
    numbers.iter().try_for_each(|number| writer.push(number))?;
    writer.finish()?;
    file.flush()
}

/// An .npy file that is read a few rows at a time, so that it may be larger than memory.
pub struct Rows<R> {
    reader: R,
    header: NpyHeader,
    /// A column-major array has no row in one piece, so it is read whole.
    whole: Option<Tensor>,
    next: usize,
}

impl<R: Read> Rows<R> {
    pub fn new(mut reader: R) -> io::Result<Self> {
        let header = NpyHeader::from_reader(&mut reader)?;
        element_type(&header)?;
        let mut whole = None;
        if header.order() == Order::Fortran {
            whole = Some(decode(&header, shape_of(&header), &read_within(&mut reader, LIMIT_BYTES)?)?);
        }
        Ok(Self { reader, header, whole, next: 0 })
    }

    pub fn shape(&self) -> Vec<usize> {
        shape_of(&self.header)
    }

    /// The next `count` rows, unless fewer are left.
    pub fn read(&mut self, count: usize) -> io::Result<Option<Tensor>> {
        let (mut shape, rows) = (self.shape(), self.next..self.next + count);
        let Some(total) = shape.first().copied().filter(|&total| rows.end <= total) else { return Ok(None) };
        self.next = rows.end;
        if let Some(whole) = &self.whole {
            return Ok(slice(std::slice::from_ref(whole), total, rows).and_then(|mut part| part.pop()));
        }
        shape[0] = count;
        let length = length(&element_type(&self.header)?, &shape).ok_or_else(too_large)?;
        let bytes = read_within(self.reader.by_ref().take(length as u64), LIMIT_BYTES)?;
        decode(&self.header, shape, &bytes).map(Some)
    }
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
    decode(&header, shape_of(&header), bytes)
}

fn shape_of(header: &NpyHeader) -> Vec<usize> {
    header.shape().iter().map(|&extent| extent as usize).collect()
}

fn element_type(header: &NpyHeader) -> io::Result<TypeStr> {
    if header.uses_pickled_array() {
        return Err(invalid("it holds pickled objects; save strings with .astype(str)"));
    }
    let DType::Plain(kind) = header.dtype() else {
        return Err(invalid("it holds records, not a plain array"));
    };
    Ok(kind)
}

/// In bytes.
fn length(kind: &TypeStr, shape: &[usize]) -> Option<usize> {
    element_count(shape)?.checked_mul(kind.num_bytes()?.max(1))
}

fn elements<T: npyz::Deserialize>(header: &NpyHeader, count: usize, mut bytes: &[u8]) -> io::Result<Vec<T>> {
    let reader = T::reader(&header.dtype()).map_err(io::Error::other)?;
    (0..count).map(|_| reader.read_one(&mut bytes)).collect()
}

/// `shape` is the header's, or that of some of its rows.
fn decode(header: &NpyHeader, shape: Vec<usize>, bytes: &[u8]) -> io::Result<Tensor> {
    let kind = element_type(header)?;
    let fits = length(&kind, &shape).is_some_and(|needed| needed <= bytes.len());
    let Some(count) = element_count(&shape).filter(|_| fits) else {
        return Err(invalid(format!("it is too short for its shape {:?}", header.shape())));
    };
    let mut data = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Bool, _) => Data::Bool(elements(header, count, bytes)?),
        (TypeChar::Uint, 1) => Data::U8(elements(header, count, bytes)?),
        (TypeChar::Uint, 2) => Data::U16(elements(header, count, bytes)?),
        (TypeChar::Uint, 4) => Data::U32(elements(header, count, bytes)?),
        (TypeChar::Uint, 8) => Data::U64(elements(header, count, bytes)?),
        (TypeChar::Int, 1) => Data::I8(elements(header, count, bytes)?),
        (TypeChar::Int, 2) => Data::I16(elements(header, count, bytes)?),
        (TypeChar::Int, 4) => Data::I32(elements(header, count, bytes)?),
        (TypeChar::Int, 8) => Data::I64(elements(header, count, bytes)?),
        (TypeChar::Float, 2) => Data::F16(elements(header, count, bytes)?),
        (TypeChar::Float, 4) => Data::F32(elements(header, count, bytes)?),
        (TypeChar::Float, 8) => Data::F64(elements(header, count, bytes)?),
        (TypeChar::ByteStr, _) => Data::Bytes(elements(header, count, bytes)?),
        (TypeChar::UnicodeStr, _) => Data::Bytes(
            elements::<String>(header, count, bytes)?.into_iter().map(String::into_bytes).collect(),
        ),
        _ => return Err(invalid(format!("no model takes its element type, {kind}"))),
    };
    if header.order() == Order::Fortran {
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
