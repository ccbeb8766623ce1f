//! Keeps tensors in a temporary file, so that memory does not grow with the number of samples.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::checked::{CheckedBitPattern, try_pod_read_unaligned};

use crate::engine::elements::with_elements;
use crate::tensor::{Data, DataType, Tensor};

pub(super) struct Spool {
    file: File,
    length: u64,
}

/// Where a tensor lies in its spool.
pub(super) struct Spooled {
    datatype: DataType,
    shape: Vec<usize>,
    offset: u64,
    /// In bytes: of each string, or of all the numbers together.
    lengths: Vec<usize>,
}

impl Spool {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, length: 0 })
    }

    pub fn write(&mut self, tensors: &[Tensor]) -> io::Result<Vec<Spooled>> {
        let write = |tensor: &Tensor| {
            let (offset, pieces) = (self.length, pieces(tensor));
            for piece in &pieces {
                self.file.write_all_at(piece, self.length)?;
                self.length += piece.len() as u64;
            }
            let lengths = pieces.iter().map(|piece| piece.len()).collect();
            Ok(Spooled { datatype: tensor.datatype(), shape: tensor.shape().to_vec(), offset, lengths })
        };
        tensors.iter().map(write).collect()
    }

    pub fn read(&self, tensors: &[Spooled]) -> io::Result<Vec<Tensor>> {
        let read = |spooled: &Spooled| {
            let (mut data, mut offset) = (Data::zeros(spooled.datatype, 0), spooled.offset);
            for &length in &spooled.lengths {
                let mut piece = vec![0; length];
                self.file.read_exact_at(&mut piece, offset)?;
                offset += length as u64;
                with_elements!(&mut data, all => *all = numbers(&piece), texts => texts.push(piece));
            }
            Tensor::new(spooled.shape.clone(), data).map_err(io::Error::other)
        };
        tensors.iter().map(read).collect()
    }
}

/// The bytes of each string, or of all the numbers together.
pub(super) fn pieces(tensor: &Tensor) -> Vec<&[u8]> {
    with_elements!(
        tensor.data(),
        all => vec![bytemuck::cast_slice(all)],
        texts => texts.iter().map(Vec::as_slice).collect()
    )
}

fn numbers<T: CheckedBitPattern>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks(size_of::<T>()).flat_map(try_pod_read_unaligned).collect()
}
