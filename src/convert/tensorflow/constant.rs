//! TensorFlow's element types, and the tensors that a graph holds.

use half::{bf16, f16};

use super::proto;
use crate::convert::graph::elements::from_bytes;
use crate::convert::graph::{Fault, Lowered, unsupported};
use crate::tensor::{DataType, Tensor, element_count};

/// A list of elements may stop early, and its last one then fills the tensor.
const MAX_IMPLIED_BYTES: usize = 64 << 20;
/// Added to a type's number where the tensor is a TensorFlow 1 variable.
const REFERENCE: i32 = 100;

/// The error names a type that we lack.
pub fn datatype(number: i32) -> Result<DataType, String> {
    let lacking = |name: &str| Err(format!("the type {name}"));
    Ok(match if number > REFERENCE { number - REFERENCE } else { number } {
        1 => DataType::F32,
        2 => DataType::F64,
        3 => DataType::I32,
        4 | 12 => DataType::U8,
        5 => DataType::I16,
        6 => DataType::I8,
        7 => DataType::Bytes,
        9 => DataType::I64,
        10 => DataType::Bool,
        14 => DataType::Bf16,
        17 => DataType::U16,
        19 => DataType::F16,
        22 => DataType::U32,
        23 => DataType::U64,
        8 => return lacking("complex64"),
        18 => return lacking("complex128"),
        11 => return lacking("qint8"),
        13 => return lacking("qint32"),
        20 => return lacking("resource"),
        21 => return lacking("variant"),
        other => return lacking(&format!("numbered {other}")),
    })
}

pub fn read(tensor: &proto::Tensor) -> Lowered<Tensor> {
    let misfit = || Fault::Invalid("its elements do not fit its shape".into());
    let datatype = datatype(tensor.dtype).map_err(Fault::Unsupported)?;
    let shape = tensor.shape.fixed().ok_or_else(misfit)?;
    let count = element_count(&shape).ok_or_else(misfit)?;
    let (ints, halves) = (tensor.ints.iter(), tensor.halves.iter());
    let data = match datatype {
        _ if !tensor.content.is_empty() => from_bytes(datatype, &tensor.content).ok_or_else(misfit)?,
        DataType::Bool => filled(tensor.bools.clone(), count, 0)?.into(),
        DataType::U8 => filled(ints.map(|&int| int as u8).collect(), count, 0)?.into(),
        DataType::U16 => filled(ints.map(|&int| int as u16).collect(), count, 0)?.into(),
        DataType::U32 => filled(tensor.uint32s.clone(), count, 0)?.into(),
        DataType::U64 => filled(tensor.uint64s.clone(), count, 0)?.into(),
        DataType::I8 => filled(ints.map(|&int| int as i8).collect(), count, 0)?.into(),
        DataType::I16 => filled(ints.map(|&int| int as i16).collect(), count, 0)?.into(),
        DataType::I32 => filled(tensor.ints.clone(), count, 0)?.into(),
        DataType::I64 => filled(tensor.int64s.clone(), count, 0)?.into(),
        DataType::F16 => filled(halves.map(|&bits| f16::from_bits(bits as u16)).collect(), count, 0)?.into(),
        DataType::Bf16 => {
            filled(halves.map(|&bits| bf16::from_bits(bits as u16)).collect(), count, 0)?.into()
        }
        DataType::F32 => filled(tensor.floats.clone(), count, 0)?.into(),
        DataType::F64 => filled(tensor.doubles.clone(), count, 0)?.into(),
        DataType::Bytes => {
            filled(tensor.strings.clone(), count, tensor.strings.last().map_or(0, Vec::len))?.into()
        }
    };
    Ok(Tensor::new(shape, data)?)
}

/// Repeats the last element, which owns `heap_bytes`, until there are `count`.
fn filled<T: Clone + Default>(mut listed: Vec<T>, count: usize, heap_bytes: usize) -> Lowered<Vec<T>> {
    if count.saturating_sub(listed.len()) > MAX_IMPLIED_BYTES / (size_of::<T>() + heap_bytes) {
        unsupported!("more than {} MiB of one repeated element", MAX_IMPLIED_BYTES >> 20);
    }
    if listed.len() < count {
        listed.resize(count, listed.last().cloned().unwrap_or_default());
    }
    Ok(listed)
}
