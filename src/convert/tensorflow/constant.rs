//! TensorFlow's element types, and the tensors that a graph holds.

use half::{bf16, f16};

use super::proto;
use crate::convert::graph::elements::{from_bytes, from_ints};
use crate::convert::graph::{Builder, LowerError, Lowered, MAX_EXTENT, invalid, signed};
use crate::convert::lower::shape::{concat, fill, reshape_to};
use crate::convert::lower::slice::pick;
use crate::tensor::{Data, DataType, Tensor, element_count};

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

/// A list of elements may be shorter than the tensor, and its last one then fills the rest. A large tensor is
/// filled by the engine, so that a small file cannot make the converter allocate much.
pub fn lower(b: &mut Builder, tensor: &proto::Tensor) -> Lowered {
    let datatype = datatype(tensor.dtype).map_err(LowerError::Unsupported)?;
    let shape = tensor.shape.fixed();
    let count = shape.as_deref().and_then(element_count).filter(|&count| count <= MAX_EXTENT);
    let (Some(shape), Some(count), Some(given)) = (shape, count, given(tensor, datatype)) else {
        invalid!("its elements do not fit its shape")
    };
    // An empty tensor may still list the element that it would be filled with.
    let given = if count == 0 { Data::zeros(datatype, 0) } else { given };
    if given.len() >= count || !tensor.content.is_empty() {
        return Ok(b.constant(Tensor::new(shape, given)?));
    }
    let given = if given.is_empty() { Data::zeros(datatype, 1) } else { given };
    let missing = b.ints(&[(count - given.len()) as i64]);
    let given = b.constant(Tensor::new(vec![given.len()], given)?);
    let last = pick(b, given, 0, -1)?;
    let rest = fill(b, missing, last)?;
    let all = concat(b, &[given, rest], 0)?;
    reshape_to(b, all, &signed(&shape))
}

fn given(tensor: &proto::Tensor, datatype: DataType) -> Option<Data> {
    let halves = tensor.halves.iter().map(|&bits| bits as u16);
    Some(match datatype {
        _ if !tensor.content.is_empty() => from_bytes(datatype, &tensor.content)?,
        DataType::Bool => tensor.bools.clone().into(),
        DataType::U8 | DataType::U16 | DataType::I8 | DataType::I16 | DataType::I32 => {
            from_ints(datatype, &tensor.ints.iter().map(|&int| int.into()).collect::<Vec<_>>())
        }
        DataType::U32 => tensor.uint32s.clone().into(),
        DataType::U64 => tensor.uint64s.clone().into(),
        DataType::I64 => tensor.int64s.clone().into(),
        DataType::F16 => Data::F16(halves.map(f16::from_bits).collect()),
        DataType::Bf16 => Data::Bf16(halves.map(bf16::from_bits).collect()),
        DataType::F32 => tensor.floats.clone().into(),
        DataType::F64 => tensor.doubles.clone().into(),
        DataType::Bytes => tensor.strings.clone().into(),
    })
}
