//! Works on a constant's elements whatever their type.

use half::{bf16, f16};

use crate::onnx::pb::tensor_proto::DataType as Onnx;
use crate::tensor::{Data, DataType, Tensor};

pub fn is_float(datatype: DataType) -> bool {
    matches!(datatype, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64)
}

/// ONNX's number for a type.
pub fn type_code(datatype: DataType) -> i32 {
    (match datatype {
        DataType::Bool => Onnx::Bool,
        DataType::U8 => Onnx::Uint8,
        DataType::U16 => Onnx::Uint16,
        DataType::U32 => Onnx::Uint32,
        DataType::U64 => Onnx::Uint64,
        DataType::I8 => Onnx::Int8,
        DataType::I16 => Onnx::Int16,
        DataType::I32 => Onnx::Int32,
        DataType::I64 => Onnx::Int64,
        DataType::F16 => Onnx::Float16,
        DataType::Bf16 => Onnx::Bfloat16,
        DataType::F32 => Onnx::Float,
        DataType::F64 => Onnx::Double,
        DataType::Bytes => Onnx::String,
    }) as i32
}

pub fn vector<T>(elements: Vec<T>) -> Tensor
where
    Data: From<Vec<T>>,
{
    Tensor::new(vec![elements.len()], elements).expect("a vector's shape is its length")
}

pub(super) fn scalar(element: Data) -> Tensor {
    Tensor::new(Vec::new(), element).expect("callers pass one element")
}

/// Integers and booleans as i64. `None` for other types, or a UINT64 that does not fit.
pub fn ints(data: &Data) -> Option<Vec<i64>> {
    fn widen<T: Copy + Into<i64>>(elements: &[T]) -> Option<Vec<i64>> {
        Some(elements.iter().map(|&element| element.into()).collect())
    }
    match data {
        Data::Bool(elements) => widen(elements),
        Data::U8(elements) => widen(elements),
        Data::U16(elements) => widen(elements),
        Data::U32(elements) => widen(elements),
        Data::U64(elements) => elements.iter().map(|&element| element.try_into().ok()).collect(),
        Data::I8(elements) => widen(elements),
        Data::I16(elements) => widen(elements),
        Data::I32(elements) => widen(elements),
        Data::I64(elements) => widen(elements),
        _ => None,
    }
}

/// Any numbers as f64.
pub fn floats(data: &Data) -> Option<Vec<f64>> {
    Some(match data {
        Data::F16(elements) => elements.iter().map(|element| element.to_f64()).collect(),
        Data::Bf16(elements) => elements.iter().map(|element| element.to_f64()).collect(),
        Data::F32(elements) => elements.iter().map(|&element| element.into()).collect(),
        Data::F64(elements) => elements.clone(),
        other => ints(other)?.into_iter().map(|element| element as f64).collect(),
    })
}

macro_rules! narrowing {
    ($(#[$doc:meta])* $name:ident($source:ty)) => {
        $(#[$doc])*
        #[allow(clippy::unnecessary_cast)]
        pub fn $name(datatype: DataType, numbers: &[$source]) -> Data {
            fn each<T>(numbers: &[$source], narrow: impl Fn($source) -> T) -> Vec<T> {
                numbers.iter().map(|&number| narrow(number)).collect()
            }
            match datatype {
                DataType::Bool => each(numbers, |n| n != 0 as $source).into(),
                DataType::U8 => each(numbers, |n| n as u8).into(),
                DataType::U16 => each(numbers, |n| n as u16).into(),
                DataType::U32 => each(numbers, |n| n as u32).into(),
                DataType::U64 => each(numbers, |n| n as u64).into(),
                DataType::I8 => each(numbers, |n| n as i8).into(),
                DataType::I16 => each(numbers, |n| n as i16).into(),
                DataType::I32 => each(numbers, |n| n as i32).into(),
                DataType::I64 => each(numbers, |n| n as i64).into(),
                DataType::F16 => each(numbers, |n| f16::from_f64(n as f64)).into(),
                DataType::Bf16 => each(numbers, |n| bf16::from_f64(n as f64)).into(),
                DataType::F32 => each(numbers, |n| n as f32).into(),
                DataType::F64 => each(numbers, |n| n as f64).into(),
                DataType::Bytes => Data::zeros(datatype, numbers.len()),
            }
        }
    };
}

narrowing! {
    /// Narrower integers wrap, as they do in the engines. Strings come out empty.
    from_ints(i64)
}
narrowing! {
    /// Integers are truncated and saturate. Strings come out empty.
    from_floats(f64)
}

/// Evaluates `$body` with `$elements` bound to the vector inside, whatever its type.
macro_rules! for_any {
    ($data:expr, $elements:ident => $body:expr) => {
        for_any!($data, $elements => $body; Bool U8 U16 U32 U64 I8 I16 I32 I64 F16 Bf16 F32 F64 Bytes)
    };
    ($data:expr, $elements:ident => $body:expr; $($variant:ident)*) => {
        match $data { $(Data::$variant($elements) => $body,)* }
    };
}

/// The elements at `positions`, which must all exist.
pub fn take(data: &Data, positions: &[usize]) -> Data {
    fn pick<T: Clone>(elements: &[T], positions: &[usize]) -> Vec<T> {
        positions.iter().map(|&position| elements[position].clone()).collect()
    }
    for_any!(data, elements => pick(elements, positions).into())
}

/// The elements of several tensors of one type, end to end.
pub fn chain(parts: &[&Data]) -> Option<Data> {
    macro_rules! join {
        ($($variant:ident)*) => {
            match parts.first()? {
                $(Data::$variant(_) => {
                    let mut all = Vec::new();
                    for part in parts {
                        let Data::$variant(elements) = part else { return None };
                        all.extend_from_slice(elements);
                    }
                    Some(all.into())
                })*
            }
        };
    }
    join!(Bool U8 U16 U32 U64 I8 I16 I32 I64 F16 Bf16 F32 F64 Bytes)
}

/// Reads little-endian elements, as every format here stores them. `None` for strings, or if the last element
/// is incomplete.
pub fn from_bytes(datatype: DataType, bytes: &[u8]) -> Option<Data> {
    fn read<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
        bytemuck::pod_collect_to_vec(bytes)
    }
    if !bytes.len().is_multiple_of(datatype.width()?) {
        return None;
    }
    Some(match datatype {
        DataType::Bool => Data::Bool(bytes.iter().map(|&byte| byte != 0).collect()),
        DataType::U8 => Data::U8(read(bytes)),
        DataType::U16 => Data::U16(read(bytes)),
        DataType::U32 => Data::U32(read(bytes)),
        DataType::U64 => Data::U64(read(bytes)),
        DataType::I8 => Data::I8(read(bytes)),
        DataType::I16 => Data::I16(read(bytes)),
        DataType::I32 => Data::I32(read(bytes)),
        DataType::I64 => Data::I64(read(bytes)),
        DataType::F16 => Data::F16(read(bytes)),
        DataType::Bf16 => Data::Bf16(read(bytes)),
        DataType::F32 => Data::F32(read(bytes)),
        DataType::F64 => Data::F64(read(bytes)),
        DataType::Bytes => return None,
    })
}

/// The inverse of [`from_bytes`].
pub fn to_bytes(data: &Data) -> Option<Vec<u8>> {
    macro_rules! write {
        ($($variant:ident)*) => {
            match data {
                $(Data::$variant(elements) => Some(bytemuck::cast_slice(elements).to_vec()),)*
                Data::Bytes(_) => None,
            }
        };
    }
    write!(Bool U8 U16 U32 U64 I8 I16 I32 I64 F16 Bf16 F32 F64)
}
