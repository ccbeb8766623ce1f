//! Reads a ModelInferRequest. The numbers here are its fields' in proto/inference.proto.

use super::fields::{each, malformed, text, varint};
use crate::server::error::{Result, invalid, quote};
use crate::server::inference::inputs::{Inputs, MAX_RANK};
use crate::server::inference::request::{Parameters, Request, Value};
use crate::server::wire::element::Element;
use crate::server::wire::nested::Room;
use crate::tensor::{Data, DataType, TensorSpec};

/// What must be known before the rest can be read.
#[derive(Default)]
pub struct Header<'a> {
    pub model: &'a str,
    pub version: &'a str,
    pub id: &'a str,
    pub raw_count: usize,
}

pub fn read_header(message: &[u8]) -> Result<Header<'_>> {
    let mut header = Header::default();
    each(message, |number, payload| {
        match number {
            1 => header.model = text(payload)?,
            2 => header.version = text(payload)?,
            3 => header.id = text(payload)?,
            7 => header.raw_count += 1,
            _ => {}
        }
        Ok(())
    })?;
    Ok(header)
}

pub fn read(message: &[u8], outputs: &[TensorSpec], mut inputs: Inputs) -> Result<Request> {
    let mut request = Request { parameters: inputs.default_parameters(), ..Request::default() };
    let (mut tensors, mut raw) = (Vec::new(), Vec::new());
    // Keep one input more than the model takes, which is enough to report that there are too many.
    let most = inputs.specs().count() + 1;
    each(message, |number, payload| {
        match number {
            4 => read_parameter(payload, &mut request.parameters)?,
            5 if tensors.len() < most => tensors.push(payload),
            6 => read_output(payload, outputs, &mut request)?,
            7 if raw.len() <= most => raw.push(payload),
            _ => {}
        }
        Ok(())
    })?;
    if !raw.is_empty() && raw.len() != tensors.len() && tensors.len() < most {
        return Err(invalid!("raw_input_contents needs one entry for each of the {} inputs", tensors.len()));
    }
    for (position, tensor) in tensors.into_iter().enumerate() {
        read_input(tensor, raw.get(position).copied(), &mut inputs)?;
    }
    request.inputs = inputs.finish()?;
    Ok(request)
}

fn read_parameter(entry: &[u8], parameters: &mut Parameters) -> Result<()> {
    let (mut key, mut value) = ("", Value::Other);
    each(entry, |number, payload| match number {
        1 => text(payload).map(|text| key = text),
        2 => each(payload, |choice, mut payload| {
            value = match choice {
                1 => Value::Bool(varint(&mut payload)? != 0),
                2 => Value::Integer((varint(&mut payload)? as i64).into()),
                3 => Value::Text(text(payload)?.into()),
                4 => Value::Float(f64::from_le_bytes(payload.try_into().map_err(|_| malformed())?)),
                5 => Value::Integer(varint(&mut payload)?.into()),
                _ => Value::Other,
            };
            Ok(())
        }),
        _ => Ok(()),
    })?;
    parameters.set(key, value)
}

fn read_output(output: &[u8], specs: &[TensorSpec], request: &mut Request) -> Result<()> {
    let (mut name, mut parameters) = ("", Parameters::default());
    each(output, |number, payload| match number {
        1 => text(payload).map(|text| name = text),
        2 => read_parameter(payload, &mut parameters),
        _ => Ok(()),
    })?;
    request.want(specs, name, parameters)
}

fn read_input(tensor: &[u8], raw: Option<&[u8]>, inputs: &mut Inputs) -> Result<()> {
    const CONTENTS: u32 = 5;
    let (mut name, mut datatype, mut shape, mut has_contents, mut negative) =
        ("", "", Vec::new(), false, None);
    each(tensor, |number, mut payload| {
        match number {
            1 => name = text(payload)?,
            2 => datatype = text(payload)?,
            3 => {
                while !payload.is_empty() && shape.len() <= MAX_RANK {
                    let extent = varint(&mut payload)? as i64;
                    match usize::try_from(extent) {
                        Ok(extent) => shape.push(extent),
                        Err(_) => negative = Some(extent),
                    }
                }
            }
            4 => read_parameter(payload, &mut Parameters::default())?,
            CONTENTS => has_contents |= !payload.is_empty(),
            _ => {}
        }
        Ok(())
    })?;
    if let Some(extent) = negative {
        return Err(invalid!("a size in its shape must be 0 or more, not {extent}").in_input(name));
    }
    let input = inputs.declare(name, datatype, shape)?;
    match raw {
        Some(raw) if !has_contents => inputs.fill_raw(input, raw),
        Some(_) => Err(invalid!("input {} has both contents and raw_input_contents", quote(name))),
        None => {
            // Protobuf merges a message that comes in several pieces, so their values are appended.
            let mut data = Data::zeros(input.datatype, 0);
            each(tensor, |number, payload| match number {
                CONTENTS => {
                    read_contents(payload, &mut data, &mut inputs.room).map_err(|error| error.in_input(name))
                }
                _ => Ok(()),
            })?;
            inputs.fill(input, data)
        }
    }
}

/// The field of InferTensorContents that carries a datatype. Those that have none travel only raw.
fn contents_field(datatype: DataType) -> (Option<u32>, &'static str) {
    match datatype {
        DataType::Bool => (Some(1), "bool_contents"),
        DataType::I8 | DataType::I16 | DataType::I32 => (Some(2), "int_contents"),
        DataType::I64 => (Some(3), "int64_contents"),
        DataType::U8 | DataType::U16 | DataType::U32 => (Some(4), "uint_contents"),
        DataType::U64 => (Some(5), "uint64_contents"),
        DataType::F32 => (Some(6), "fp32_contents"),
        DataType::F64 => (Some(7), "fp64_contents"),
        DataType::Bytes => (Some(8), "bytes_contents"),
        DataType::F16 | DataType::Bf16 => (None, "raw_input_contents"),
    }
}

fn read_contents(contents: &[u8], data: &mut Data, room: &mut Room) -> Result<()> {
    let datatype = data.datatype();
    let (wanted, field_name) = contents_field(datatype);
    let misplaced = || invalid!("{datatype} values belong in {field_name}");
    each(contents, |number, payload| match &mut *data {
        _ if Some(number) != wanted => Err(misplaced()),
        Data::Bool(elements) => read_varints(payload, elements, room, |bits| Some(bits != 0)),
        Data::I8(elements) => read_varints(payload, elements, room, |bits| (bits as i32).try_into().ok()),
        Data::I16(elements) => read_varints(payload, elements, room, |bits| (bits as i32).try_into().ok()),
        Data::I32(elements) => read_varints(payload, elements, room, |bits| Some(bits as i32)),
        Data::I64(elements) => read_varints(payload, elements, room, |bits| Some(bits as i64)),
        Data::U8(elements) => read_varints(payload, elements, room, |bits| bits.try_into().ok()),
        Data::U16(elements) => read_varints(payload, elements, room, |bits| bits.try_into().ok()),
        Data::U32(elements) => read_varints(payload, elements, room, |bits| bits.try_into().ok()),
        Data::U64(elements) => read_varints(payload, elements, room, Some),
        Data::F32(elements) => read_fixed(payload, elements, room, f32::from_le_bytes),
        Data::F64(elements) => read_fixed(payload, elements, room, f64::from_le_bytes),
        Data::Bytes(elements) => {
            let string = payload.to_vec();
            room.take(string.held_bytes()).map(|()| elements.push(string))
        }
        Data::F16(_) | Data::Bf16(_) => Err(misplaced()),
    })
}

fn read_varints<T>(
    mut payload: &[u8],
    elements: &mut Vec<T>,
    room: &mut Room,
    narrow: impl Fn(u64) -> Option<T>,
) -> Result<()> {
    while !payload.is_empty() {
        let bits = varint(&mut payload)?;
        room.take(size_of::<T>())?;
        elements.push(narrow(bits).ok_or_else(|| invalid!("{} does not fit its datatype", bits as i64))?);
    }
    Ok(())
}

fn read_fixed<T, const WIDTH: usize>(
    payload: &[u8],
    elements: &mut Vec<T>,
    room: &mut Room,
    read: impl Fn([u8; WIDTH]) -> T,
) -> Result<()> {
    let (chunks, []) = payload.as_chunks() else { return Err(malformed()) };
    room.take(payload.len())?;
    elements.extend(chunks.iter().copied().map(read));
    Ok(())
}
